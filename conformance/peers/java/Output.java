package peer;

import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.common.api.EncryptionContext;
import org.apache.pulsar.common.naming.TopicName;

/** The contract's lines on standard output. */
final class Output {
    static void line(String key, Object value) {
        System.out.println(key + "=" + value);
    }

    /** The client knows the partition only where it chose it; otherwise it is in the topic's name. */
    static String id(MessageId id, String topic) {
        var parts = (MessageIdAdv) id;
        int partition = Math.max(parts.getPartitionIndex(), TopicName.getPartitionIndex(topic));
        String last = parts.getLedgerId() + ":" + parts.getEntryId() + ":" + partition + ":" + parts.getBatchIndex();
        return parts.getFirstChunkMessageId() == null ? last : id(parts.getFirstChunkMessageId(), topic) + ";" + last;
    }

    /** The message's record, or null, with a word on standard error, if it cannot be read. */
    static <T> byte[] record(Message<T> message, Values<T> values) {
        try {
            if (message.getEncryptionCtx().filter(EncryptionContext::isEncrypted).isPresent()) {
                throw new IllegalStateException("no key decrypts it");
            }
            T value = message.getValue();
            return value == null ? new byte[0] : values.print().convert(value);
        } catch (Exception unreadable) {
            System.err.println("cannot read " + id(message.getMessageId(), message.getTopicName()) + ": " + unreadable);
            return null;
        }
    }

    static void message(Message<?> message, byte[] record) {
        line("id", id(message.getMessageId(), message.getTopicName()));
        if (message.hasKey()) line("key", message.hasBase64EncodedKey() ? hex(message.getKeyBytes()) : hex(message.getKey()));
        message.getProperties().forEach((name, value) -> line("property", hex(name) + "=" + hex(value)));
        if (message.getRedeliveryCount() > 0) line("redeliveries", message.getRedeliveryCount());
        line("record", hex(record));
    }

    private static String hex(String text) {
        return hex(text.getBytes(StandardCharsets.UTF_8));
    }

    private static String hex(byte[] bytes) {
        return HexFormat.of().formatHex(bytes);
    }
}
