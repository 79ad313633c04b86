package vectors;

import com.google.protobuf.ByteString;
import com.google.protobuf.UnknownFieldSet;
import java.io.*;
import java.net.*;
import java.nio.ByteBuffer;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.function.UnaryOperator;
import org.apache.pulsar.common.api.proto.BaseCommand;

/**
 * A loopback relay between client and broker. It records each frame as its sender wrote it.
 * A standalone broker answers lookups with the proxy flag, so the client never goes round the relay.
 */
final class Tap {
    /** {@code parts} is the frame as hex, then each of its protobuf messages, decoded. */
    record Frame(String type, String from, Map<String, Object> parts, byte[] payload) {}

    /** By command type: a change to the frame's hex, made after recording and before forwarding. */
    final Map<String, UnaryOperator<String>> edits = new ConcurrentHashMap<>();
    final Queue<Frame> seen = new ConcurrentLinkedQueue<>();
    private final Map<String, String[]> fields = new HashMap<>();
    private final ExecutorService threads = Executors.newCachedThreadPool();

    Tap(int port, int brokerPort) throws IOException {
        String message = null;
        for (String line : Files.readAllLines(Path.of("../../proto/pulsar.proto"))) {
            // "message NAME {", or "LABEL TYPE NAME = NUMBER ..."
            String[] words = line.replace(".pulsar.proto.", "").trim().split("[ ;]+");
            if (words[0].equals("message")) message = words[1];
            if (words[0].matches("required|optional|repeated")) fields.put(message + words[4], words);
        }
        var listener = new ServerSocket(port, 8, InetAddress.getLoopbackAddress());
        threads.submit((Callable<Void>) () -> {
            while (true) {
                Socket client = listener.accept(), broker = new Socket(listener.getInetAddress(), brokerPort);
                threads.execute(() -> relay("client", client, broker));
                threads.execute(() -> relay("broker", broker, client));
            }
        });
    }

    /** Removes and returns the recorded frames of one type, after a pause for those still in flight. */
    List<Frame> take(String type) throws InterruptedException {
        Thread.sleep(200);
        List<Frame> taken = seen.stream().filter(frame -> frame.type.equals(type)).toList();
        if (taken.isEmpty()) throw new IllegalStateException("no " + type + " was seen");
        seen.removeAll(taken);
        return taken;
    }

    private void relay(String from, Socket source, Socket sink) {
        try (source; sink) {
            sink.setTcpNoDelay(true);
            var in = new DataInputStream(source.getInputStream());
            while (true) {
                int size = in.readInt();
                byte[] bytes = ByteBuffer.allocate(4 + size).putInt(size).put(in.readNBytes(size)).array();
                Frame frame = parse(from, bytes);
                seen.add(frame);
                String hex = edits.getOrDefault(frame.type, same -> same).apply(HexFormat.of().formatHex(bytes));
                sink.getOutputStream().write(HexFormat.of().parseHex(hex));
            }
        } catch (EOFException | SocketException closed) {
            // One end has gone; both sockets are closed.
        } catch (IOException e) {
            throw new UncheckedIOException(e);
        }
    }

    private Frame parse(String from, byte[] bytes) throws IOException {
        ByteBuffer in = ByteBuffer.wrap(bytes).position(4);
        var command = decode("BaseCommand", ByteString.copyFrom(in, in.getInt()));
        var parts = Generate.object("hex", bytes, "command", command);
        if (in.hasRemaining()) {
            if (in.getShort() == 0x0e02) {
                parts.put("entry_metadata", decode("BrokerEntryMetadata", ByteString.copyFrom(in, in.getInt())));
                in.getShort();
            }
            in.getInt(); // the checksum
            parts.put("metadata", decode("MessageMetadata", ByteString.copyFrom(in, in.getInt())));
        }
        String type = BaseCommand.Type.valueOf(((Long) command.get("type")).intValue()).name();
        return new Frame(type, from, parts, ByteString.copyFrom(in).toByteArray());
    }

    private Map<String, Object> decode(String message, ByteString bytes) throws IOException {
        var decoded = new LinkedHashMap<String, Object>();
        for (var field : UnknownFieldSet.parseFrom(bytes).asMap().entrySet()) {
            String[] row = Objects.requireNonNull(fields.get(message + field.getKey()), message + field.getKey());
            String name = row[2], label = row[0], type = row[1];
            var values = new ArrayList<Object>();
            for (long value : field.getValue().getVarintList()) values.add(type.equals("bool") ? value != 0 : value);
            for (ByteString value : field.getValue().getLengthDelimitedList()) {
                values.add(switch (type) {
                    case "string" -> value.toStringUtf8();
                    case "bytes" -> value.toByteArray();
                    default -> decode(type, value);
                });
            }
            decoded.put(name, label.equals("repeated") ? values : values.get(0));
        }
        return decoded;
    }
}
