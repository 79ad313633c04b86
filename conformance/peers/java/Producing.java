package peer;

import java.io.*;
import java.util.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.transaction.Transaction;

/** The verbs {@code produce} and {@code produce-keyed}. */
final class Producing {
    static void produce(PulsarClient client, Args args) throws Exception {
        produce(client, args, Values.of(args));
    }

    static void produceKeyed(PulsarClient client, Args args) throws Exception {
        produceKeyed(client, args, Values.of(args));
    }

    private static <T> void produce(PulsarClient client, Args args, Values<T> values) throws Exception {
        if (!List.of("receipt", "none").contains(args.at(2))) throw new IllegalArgumentException("ACK is receipt or none");
        boolean receipts = args.at(2).equals("receipt");
        var records = new ArrayList<T>();
        var items = args.at(3).equals("-")
            ? new BufferedReader(new InputStreamReader(System.in)).lines().toList()
            : List.of(args.at(3).split(",", -1));
        for (String item : items) records.add(values.parse().convert(HexFormat.of().parseHex(item)));

        ProducerBuilder<T> builder = builder(client, args, values);
        String topic = args.at(1).equals("-1") ? args.at(0) : Reading.partitions(client, args).get(0);
        Producer<T> producer = builder.topic(topic).create();
        Transaction txn = Transactions.begin(client, args);
        var sends = new ArrayList<CompletableFuture<MessageId>>();
        for (T record : records) {
            var message = (txn == null ? producer.newMessage() : producer.newMessage(txn)).value(record);
            if (args.has("key")) message.key(Args.text(args.get("key")));
            sends.add(message.properties(args.pairs("property")).sendAsync());
        }
        producer.flushAsync();
        if (!receipts && txn == null) {
            // The client does not tell when a message is written.
            Thread.sleep(500);
            for (var send : sends) send.getNow(null);
            return;
        }
        for (var send : sends) {
            MessageId id = send.get();
            if (receipts) Output.line("id", Output.id(id, topic));
        }
        Transactions.end(txn, args);
        producer.close();
    }

    private static <T> void produceKeyed(PulsarClient client, Args args, Values<T> values) throws Exception {
        T record = values.parse().convert(HexFormat.of().parseHex(args.at(2)));
        try (Producer<T> producer = builder(client, args, values).topic(args.at(0)).create()) {
            var message = producer.newMessage().key(Args.text(args.at(1))).properties(args.pairs("property"));
            String id = Output.id(message.value(record).send(), args.at(0));
            Output.line("partition", id.split(":")[2]);
            Output.line("id", id);
        }
    }

    private static <T> ProducerBuilder<T> builder(PulsarClient client, Args args, Values<T> values) throws IOException {
        String codec = args.choice("compression", "none", "lz4", "zlib", "zstd", "snappy");
        boolean java = args.choice("hash", "java", "murmur3").equals("java");
        ProducerBuilder<T> builder = client.newProducer(values.schema())
            .blockIfQueueFull(true)
            .sendTimeout(args.timeoutMillis(), TimeUnit.MILLISECONDS)
            .hashingScheme(java ? HashingScheme.JavaStringHash : HashingScheme.Murmur3_32Hash)
            .compressionType(CompressionType.valueOf(codec.toUpperCase(Locale.ROOT)))
            // By default, payloads of up to 4 KiB are left uncompressed.
            .compressionMinMsgBodySize(0);
        if (args.has("batch") && args.number("batch") > 0) {
            if (args.has("chunk")) throw new IllegalArgumentException("--chunk and --batch clash");
            builder.batchingMaxMessages(args.number("batch"));
        } else if (args.has("batch") || args.has("chunk")) {
            builder.enableBatching(false);
        }
        if (args.has("chunk")) builder.enableChunking(true).chunkMaxMessageSize(args.number("chunk"));
        if (args.has("encrypt")) {
            builder.cryptoKeyReader(args.keys("encrypt"));
            args.pairs("encrypt").keySet().forEach(builder::addEncryptionKey);
        }
        return builder;
    }
}
