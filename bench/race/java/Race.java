// Driver for the official Java client; the command line is in docs/performance.md.
// The same work runs on a throw-away topic first, until the JIT compiler is done. The rate and the CPU time are warm
// ones, while the peak memory includes the warm-up. The flag `cold` cuts that to one second.
// Variants: `chain` issues each send from an earlier one's callback; `pooled` reuses message buffers.
import java.io.File;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import org.apache.pulsar.client.api.*;

public class Race {
    static final long PACE_NS = 100_000, SECOND = 1_000_000_000;
    static final String FILES = System.getenv("RACE_FILES");
    static final Map<String, String> flags = new HashMap<>();
    static String mode;
    static int size, window;
    static boolean batching;
    static byte[][] payloads;
    static String[] keys;
    static long start, cpuAtStart;

    public static void main(String[] a) throws Exception {
        unpinCompiler();
        mode = a[0];
        size = Integer.parseInt(a[4]);
        batching = a[5].equals("on");
        window = Integer.parseInt(a[6]);
        for (String flag : (a.length > 7 ? a[7] : "").split("\\+")) {
            String[] parts = flag.split("=", 2);
            flags.put(parts[0], parts[parts.length - 1]);
        }
        byte[] text = flags.containsKey("codec") ? Files.readAllBytes(Path.of(FILES, "logs.jsonl")) : "x".repeat(size).getBytes();
        payloads = new byte[text.length / size][];
        Arrays.setAll(payloads, i -> Arrays.copyOfRange(text, i * size, (i + 1) * size));
        if (flags.containsKey("keys") && !flags.get("keys").equals("all")) {
            keys = new String[Integer.parseInt(flags.get("keys"))];
            Arrays.setAll(keys, i -> "key-" + i);
        }
        var builder = PulsarClient.builder().serviceUrl(a[1]).ioThreads(1).listenerThreads(1).statsInterval(0, TimeUnit.SECONDS);
        var client = (a[1].startsWith("pulsar+ssl") ? builder.tlsTrustCertsFilePath(FILES + "/ca.pem") : builder).build();
        int count = Integer.parseInt(a[3]), slash = a[2].lastIndexOf('/') + 1;
        String warm = a[2].substring(0, slash) + "warm-" + a[2].substring(slash);
        warmUp(client, warm, count);
        System.out.println(run(client, a[2], "race", count));
        client.close();
        System.exit(0);
    }

    /** The compiler may use any core, so that it takes no time from the client. */
    static void unpinCompiler() throws Exception {
        for (var thread : new File("/proc/self/task").listFiles()) {
            if (Files.readString(thread.toPath().resolve("comm")).contains("Compiler")) {
                new ProcessBuilder("taskset", "-p", "ffffffff", thread.getName()).start().waitFor();
            }
        }
    }

    /** Goes on until the compiler has been busy for under 5% of two seconds in a row. */
    static void warmUp(PulsarClient client, String topic, int count) throws Exception {
        var compiler = ManagementFactory.getCompilationMXBean();
        long end = System.nanoTime() + (flags.containsKey("cold") ? 1 : 30) * SECOND;
        for (int round = 0, calm = 0; calm < 2 && System.nanoTime() < end; ) {
            long began = System.nanoTime(), compiled = compiler.getTotalCompilationTime();
            while (System.nanoTime() - began < SECOND) run(client, topic, "warm" + round++, count);
            double share = (compiler.getTotalCompilationTime() - compiled) * 1e6 / (System.nanoTime() - began);
            calm = share < 0.05 ? calm + 1 : 0;
        }
    }

    static String run(PulsarClient client, String topic, String subscription, int count) throws Exception {
        if (mode.equals("consume")) return consume(client, topic, subscription, count);
        try (var producer = producer(client, topic)) {
            if (mode.equals("pace")) return pace(producer, null, count);
            if (!mode.equals("deliver")) return produce(producer, count);
            try (var consumer = subscribe(client, topic, subscription, SubscriptionInitialPosition.Latest)) {
                return pace(producer, consumer, count);
            }
        }
    }

    static Consumer<ByteBuffer> subscribe(PulsarClient client, String topic, String name, SubscriptionInitialPosition from) throws Exception {
        return client.newConsumer(Schema.BYTEBUFFER).topic(topic).subscriptionName(name).subscriptionInitialPosition(from)
                .receiverQueueSize(1000).poolMessages(flags.containsKey("pooled")).subscribe();
    }

    static void take(Consumer<ByteBuffer> consumer) {
        try {
            var message = consumer.receive();
            if (message.size() != size) throw new IllegalStateException("wrong size");
            consumer.acknowledgeAsync(message);
            message.release();
        } catch (PulsarClientException error) {
            throw new IllegalStateException(error);
        }
    }

    static String consume(PulsarClient client, String topic, String subscription, int count) throws Exception {
        startClock();
        var consumer = subscribe(client, topic, subscription, SubscriptionInitialPosition.Earliest);
        var taken = new AtomicLong();
        // Workers that never block on anything else need no more threads than there are cores.
        var workers = new Thread[Integer.parseInt(flags.getOrDefault("threads", "1"))];
        Arrays.setAll(workers, i -> new Thread(() -> {
            while (taken.getAndIncrement() < count) take(consumer);
        }));
        for (var worker : workers) worker.start();
        for (var worker : workers) worker.join();
        consumer.close();
        return report(count, new long[0]);
    }

    static Producer<byte[]> producer(PulsarClient client, String topic) throws Exception {
        return client.newProducer().topic(topic).enableBatching(batching).batchingMaxMessages(1000)
                .batchingMaxBytes(128 << 10).batchingMaxPublishDelay(1, TimeUnit.MILLISECONDS)
                .batcherBuilder("grouped".equals(flags.get("batches")) ? BatcherBuilder.KEY_BASED : BatcherBuilder.DEFAULT)
                .compressionType(CompressionType.valueOf(flags.getOrDefault("codec", "none").toUpperCase()))
                .compressionMinMsgBodySize(0).sendTimeout(0, TimeUnit.SECONDS).create();
    }

    static CompletableFuture<MessageId> send(Producer<byte[]> producer, long place, boolean keyed) {
        byte[] payload = payloads[payloads.length == 1 ? 0 : (int) (place % payloads.length)];
        if (!keyed) return producer.sendAsync(payload);
        return producer.newMessage().key(keys == null ? "key-" + place : keys[(int) (place % keys.length)])
                .property("region", "eu-west").property("source", "checkout").property("version", "3").value(payload).sendAsync();
    }

    /** With `tasks`, each chain of callbacks stands for a task, which is how an asynchronous Java service sends. */
    static String produce(Producer<byte[]> producer, int count) throws Exception {
        boolean rtt = mode.equals("rtt"), chain = flags.containsKey("chain"), keyed = flags.containsKey("keys");
        long[] trips = new long[rtt ? count : 0];
        var finished = new CompletableFuture<Void>();
        AtomicLong issued = new AtomicLong(), done = new AtomicLong();
        var room = new Semaphore(window);
        Runnable next = new Runnable() {
            public void run() {
                long place = issued.getAndIncrement(), sent = rtt ? System.nanoTime() : 0;
                if (place >= count) return;
                send(producer, place, keyed).whenComplete((id, error) -> {
                    if (error != null) finished.completeExceptionally(error);
                    if (rtt) trips[(int) place] = System.nanoTime() - sent;
                    if (done.incrementAndGet() == count) finished.complete(null);
                    if (chain) run(); else room.release();
                });
            }
        };
        startClock();
        for (int n = chain ? window : count; n > 0; n--) {
            if (!chain) room.acquire();
            next.run();
        }
        finished.get();
        return report(done.get(), trips);
    }

    /** Times each message from when it was due, to its receipt, or with a consumer to its delivery. */
    static String pace(Producer<byte[]> producer, Consumer<ByteBuffer> consumer, int count) throws Exception {
        long[] trips = new long[count];
        startClock();
        var receiver = new Thread(() -> {
            for (int place = 0; consumer != null && place < count; place++) {
                take(consumer);
                trips[place] = System.nanoTime() - start - place * PACE_NS;
            }
        });
        receiver.start();
        var receipts = new CompletableFuture<?>[count];
        for (int i = 0; i < count; i++) {
            int place = i;
            long due = start + place * PACE_NS;
            for (long left; (left = due - System.nanoTime()) > 0; ) LockSupport.parkNanos(left);
            receipts[place] = send(producer, place, false).thenRun(() -> {
                if (consumer == null) trips[place] = System.nanoTime() - due;
            });
        }
        CompletableFuture.allOf(receipts).get();
        receiver.join();
        return report(count, trips);
    }

    static long cpu() {
        return ((com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean()).getProcessCpuTime();
    }

    static void startClock() {
        cpuAtStart = cpu();
        start = System.nanoTime();
    }

    static String report(long count, long[] trips) {
        String line = "{\"count\":" + count + ",\"secs\":" + (System.nanoTime() - start) / 1e9 + ",\"cpu_secs\":" + (cpu() - cpuAtStart) / 1e9;
        Arrays.sort(trips);
        if (trips.length == 0) return line + "}";
        return line + ",\"p50_us\":" + trips[trips.length / 2] / 1e3 + ",\"p99_us\":" + trips[(int) (trips.length * 0.99)] / 1e3
                + ",\"p999_us\":" + trips[(int) (trips.length * 0.999)] / 1e3 + "}";
    }
}
