package peer;

import java.net.*;
import java.util.concurrent.*;
import org.apache.pulsar.client.api.*;

/** Loads the classes that a run needs, for the class-data archive, by talking to a socket of its own that is silent. */
public final class WarmUp {
    public static void main(String[] ignored) throws Exception {
        try (var silent = new ServerSocket(0, 8, InetAddress.getByName("127.0.0.1"))) {
            PulsarClient client = PulsarClient.builder().serviceUrl("pulsar://127.0.0.1:" + silent.getLocalPort()).build();
            client.newProducer().topic("t").createAsync();
            client.newConsumer().topic("t").subscriptionName("s").subscribeAsync();
            client.newReader().topic("t").startMessageId(MessageId.earliest).createAsync();
            silent.accept().getInputStream().read();
        }
        for (String name : new String[] {"ProducerImpl", "ConsumerImpl", "ReaderImpl", "PartitionedProducerImpl",
                "MultiTopicsConsumerImpl", "MessageImpl", "BatchMessageContainerImpl", "TypedMessageBuilderImpl"}) {
            Class.forName("org.apache.pulsar.client.impl." + name);
        }
        System.exit(0);
    }
}
