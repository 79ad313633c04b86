package peer;

import java.util.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.transaction.Transaction;

/** The verb {@code consume}. */
final class Consuming {
    static void consume(PulsarClient client, Args args) throws Exception {
        consume(client, args, Values.of(args));
    }

    private static <T> void consume(PulsarClient client, Args args, Values<T> values) throws Exception {
        int count = Integer.parseInt(args.at(2));
        String ack = args.has("ack") ? args.get("ack") : "all";
        Set<Integer> places = new HashSet<>();
        if (!List.of("all", "none", "cumulative", "nack").contains(ack)) {
            for (String place : ack.split(",")) places.add(Integer.parseInt(place));
        }
        try (Consumer<T> consumer = builder(client, args, values).subscribe()) {
            Output.line("subscribed", true);
            Transaction txn = Transactions.begin(client, args);
            var acks = new ArrayList<CompletableFuture<Void>>();
            MessageId last = null;
            for (int place = 0; place < count; ) {
                Message<T> message = consumer.receive(args.millis("idle", 10), TimeUnit.MILLISECONDS);
                if (message == null) break;
                byte[] record = Output.record(message, values);
                if (record == null) continue;
                Output.message(message, record);
                last = message.getMessageId();
                if (ack.equals("nack")) consumer.negativeAcknowledge(message);
                if (ack.equals("all") || places.contains(place)) acks.add(consumer.acknowledgeAsync(last, txn));
                place++;
            }
            if (ack.equals("cumulative") && last != null) acks.add(consumer.acknowledgeCumulativeAsync(last, txn));
            for (var sent : acks) sent.get();
            Transactions.end(txn, args);
        }
    }

    private static <T> ConsumerBuilder<T> builder(PulsarClient client, Args args, Values<T> values) throws Exception {
        String type = args.choice("type", "exclusive", "shared", "failover", "key-shared");
        if (type.endsWith("shared") && "cumulative".equals(args.get("ack"))) {
            throw new IllegalArgumentException("--ack cumulative and --type " + type + " clash");
        }
        ConsumerBuilder<T> builder = client.newConsumer(values.schema())
            .subscriptionName(args.at(1))
            .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
            .cryptoFailureAction(ConsumerCryptoFailureAction.CONSUME)
            .subscriptionType(switch (type) {
                case "shared" -> SubscriptionType.Shared;
                case "failover" -> SubscriptionType.Failover;
                case "key-shared" -> SubscriptionType.Key_Shared;
                default -> SubscriptionType.Exclusive;
            });
        if (args.choice("pattern", "false", "true").equals("true")) {
            builder.topicsPattern(args.at(0));
        } else {
            builder.topics(List.of(args.at(0).split(",")));
        }
        if (args.has("queue")) builder.receiverQueueSize(args.number("queue"));
        if (args.has("batch-index-ack")) {
            builder.enableBatchIndexAcknowledgment(args.choice("batch-index-ack", "true", "false").equals("true"));
        }
        if (args.has("nack-delay")) builder.negativeAckRedeliveryDelay(args.number("nack-delay"), TimeUnit.MILLISECONDS);
        if (args.has("dead-letter")) {
            builder.deadLetterPolicy(DeadLetterPolicy.builder().maxRedeliverCount(args.number("dead-letter")).build());
        }
        if (args.has("decrypt")) builder.cryptoKeyReader(args.keys("decrypt"));
        return builder;
    }
}
