package peer;

import java.io.IOException;
import java.util.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.impl.*;
import org.apache.pulsar.common.naming.TopicName;

/** The verbs {@code metadata} and {@code fetch}. */
final class Reading {
    static void metadata(PulsarClient client, Args args) throws Exception {
        List<String> names = names(client, args.at(0));
        Output.line("partitions", isPlain(names, args.at(0)) ? 0 : names.size());
        for (String name : names) {
            Output.line("partition", TopicName.getPartitionIndex(name) + " " + text(last(client, name), name));
        }
    }

    static void fetch(PulsarClient client, Args args) throws Exception {
        fetch(client, args, Values.of(args));
    }

    /** The partitions that the arguments TOPIC and PARTITION stand for. */
    static List<String> partitions(PulsarClient client, Args args) throws Exception {
        int index = Integer.parseInt(args.at(1));
        if (index < -1) throw new IllegalArgumentException("PARTITION is an index or -1");
        List<String> names = names(client, args.at(0));
        if (index == -1) return names;
        if (isPlain(names, args.at(0)) || index >= names.size()) {
            throw new PulsarClientException.TopicDoesNotExistException("there is no partition " + index);
        }
        return List.of(names.get(index));
    }

    private static <T> void fetch(PulsarClient client, Args args, Values<T> values) throws Exception {
        MessageId start = start(args.at(2));
        long room = Long.parseLong(args.at(3));
        boolean inclusive = args.choice("start", "inclusive", "exclusive").equals("inclusive");
        var ends = new LinkedHashMap<String, MessageIdAdv>();
        for (String name : partitions(client, args)) {
            ends.put(name, last(client, name));
            Output.line("highWatermark", text(ends.get(name), name));
        }
        for (var end : ends.entrySet()) {
            // Not hasMessageAvailable(), which fails if the connection is lost meanwhile.
            if (end.getValue() == null || compare((MessageIdAdv) start, end.getValue()) >= (inclusive ? 1 : 0)) continue;
            ReaderBuilder<T> builder = client.newReader(values.schema()).topic(end.getKey()).startMessageId(start)
                .cryptoFailureAction(ConsumerCryptoFailureAction.CONSUME);
            if (inclusive) builder.startMessageIdInclusive();
            if (args.has("decrypt")) builder.cryptoKeyReader(args.keys("decrypt"));
            Reader<T> reader = builder.create();
            while (true) {
                Message<T> message = reader.readNext(args.timeoutMillis(), TimeUnit.MILLISECONDS);
                if (message == null) throw new TimeoutException("a message that is stored did not come");
                int order = compare((MessageIdAdv) message.getMessageId(), end.getValue());
                if (order > 0) break;
                byte[] record = Output.record(message, values);
                if (record != null) {
                    if ((room -= record.length) < 0) {
                        Output.line("truncatedRecordBytes", record.length);
                        return;
                    }
                    Output.message(message, record);
                }
                if (order == 0) break;
            }
        }
    }

    private static List<String> names(PulsarClient client, String topic) throws Exception {
        return client.getPartitionsForTopic(topic, true).get();
    }

    private static boolean isPlain(List<String> names, String topic) {
        return TopicName.get(names.get(0)).equals(TopicName.get(topic));
    }

    /** The partition's last id, or null if it is empty. */
    private static MessageIdAdv last(PulsarClient client, String name) throws IOException {
        try (var reader = client.newReader().topic(name).startMessageId(MessageId.latest).create()) {
            var last = (MessageIdAdv) reader.getLastMessageIds().get(0);
            return last.getEntryId() < 0 ? null : last;
        }
    }

    private static String text(MessageId id, String topic) {
        return id == null ? "none" : Output.id(id, topic);
    }

    /** The client reports the last id of a batch of one without an index. */
    private static int compare(MessageIdAdv id, MessageIdAdv last) {
        return Arrays.compare(new long[] {id.getLedgerId(), id.getEntryId(), Math.max(id.getBatchIndex(), 0)},
            new long[] {last.getLedgerId(), last.getEntryId(), Math.max(last.getBatchIndex(), 0)});
    }

    private static MessageId start(String text) {
        if (text.equals("earliest")) return MessageId.earliest;
        String[] chunks = text.split(";");
        return chunks.length == 2 ? new ChunkMessageIdImpl(id(chunks[0]), id(chunks[1])) : id(text);
    }

    private static MessageIdImpl id(String text) {
        long[] parts = Arrays.stream(text.split(":")).mapToLong(Long::parseLong).toArray();
        if (parts.length != 4) throw new IllegalArgumentException(text + " is not an id");
        return parts[3] < 0
            ? new MessageIdImpl(parts[0], parts[1], (int) parts[2])
            : new BatchMessageIdImpl(parts[0], parts[1], (int) parts[2], (int) parts[3]);
    }
}
