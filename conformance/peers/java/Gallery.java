package peer;

import com.google.protobuf.*;
import java.math.BigDecimal;
import java.time.*;
import java.util.*;
import java.util.concurrent.TimeUnit;
import org.apache.avro.reflect.AvroSchema;
import org.apache.avro.reflect.Nullable;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.client.api.schema.SchemaDefinition;
import org.apache.pulsar.common.schema.*;

/**
 * The verb {@code gallery PREFIX}, which is not part of the contract. For each schema type, the topic PREFIX-NAME must
 * begin with the values that are listed here. They are then written to it again, and {@code crossed=NAME} is printed.
 */
final class Gallery {
    /** The other side's version has a field that this one lacks, and lacks {@code distance}. */
    public static class Star {
        public String name;
        public long period;
        public List<Integer> near;
        public Integer distance;

        static Star sample() {
            var star = new Star();
            star.name = "Geminga é";
            star.period = 237;
            star.near = List.of(1, -2);
            return star;
        }

        @Override
        public String toString() {
            return Arrays.asList(name, period, near, distance).toString();
        }
    }

    public static class Invoice {
        public Instant at;
        public LocalDate due;
        @AvroSchema("{\"type\":\"bytes\",\"logicalType\":\"decimal\",\"precision\":9,\"scale\":2}")
        public BigDecimal total;
        @Nullable
        public String note;

        static Invoice sample() {
            var invoice = new Invoice();
            invoice.at = Instant.parse("2023-11-14T22:13:20.123456Z");
            invoice.due = LocalDate.parse("1969-12-31");
            invoice.total = new BigDecimal("-1234.50");
            return invoice;
        }

        @Override
        public String toString() {
            return Arrays.asList(at, due, total, note).toString();
        }
    }

    private final PulsarClient client;
    private final String prefix;

    Gallery(PulsarClient client, Args args) {
        this.client = client;
        this.prefix = args.at(0) + "-";
    }

    void run() throws Exception {
        cross("bytes", Schema.BYTES, new byte[] {0, -1}, null);
        cross("string", Schema.STRING, "é日😀", "", null);
        cross("boolean", Schema.BOOL, true, false);
        cross("int8", Schema.INT8, (byte) -128);
        cross("int16", Schema.INT16, (short) -259);
        cross("int32", Schema.INT32, -16909061);
        cross("int64", Schema.INT64, -72623859790382857L);
        cross("float", Schema.FLOAT, -0.1f);
        cross("double", Schema.DOUBLE, -0.1);
        cross("date", Schema.DATE, new Date(1700000000123L), new Date(-1));
        cross("time", Schema.TIME, new java.sql.Time(1700000000123L), new java.sql.Time(-1));
        cross("timestamp", Schema.TIMESTAMP, new java.sql.Timestamp(1700000000123L), new java.sql.Timestamp(-1));
        cross("instant", Schema.INSTANT, Instant.parse("1969-12-31T23:59:59.999999999Z"));
        cross("local-date", Schema.LOCAL_DATE, LocalDate.parse("2024-02-29"), LocalDate.MIN);
        cross("local-time", Schema.LOCAL_TIME, LocalTime.MAX);
        cross("local-date-time", Schema.LOCAL_DATE_TIME, LocalDateTime.parse("1969-12-31T12:34:56.123456789"));
        cross("json", Schema.JSON(Star.class), Star.sample());
        cross("avro", Schema.AVRO(Star.class), Star.sample());
        var strict = SchemaDefinition.<Invoice>builder().withPojo(Invoice.class).withAlwaysAllowNull(false);
        cross("logical", Schema.AVRO(strict.build()), Invoice.sample());

        var type = Type.newBuilder().setName("é").setSyntax(Syntax.SYNTAX_PROTO3)
            .addFields(Field.newBuilder().setNumber(-1).setKind(Field.Kind.TYPE_BOOL)).build();
        var struct = Struct.newBuilder().putFields("a", Value.newBuilder().setNumberValue(1.5).build()).build();
        cross("protobuf-native", Schema.PROTOBUF_NATIVE(Type.class), type);
        cross("same-protobuf", Schema.PROTOBUF(Struct.class), struct);
        // The generic consumer builds the message from the other side's descriptors alone.
        var described = first("protobuf-native", Schema.AUTO_CONSUME(), 1).get(0).getValue();
        same("descriptors", type.toByteString(), ((DynamicMessage) described.getNativeObject()).toByteString());

        for (var encoding : KeyValueEncodingType.values()) {
            var schema = Schema.KeyValue(Schema.INT32, Schema.AVRO(Star.class), encoding);
            cross(encoding.name().toLowerCase(Locale.ROOT), schema,
                new KeyValue<>(7, Star.sample()), new KeyValue<>(null, Star.sample()), new KeyValue<>(7, null));
        }
        echo("derived");
    }

    @SafeVarargs
    private <T> void cross(String name, Schema<T> schema, T... values) throws Exception {
        var messages = first(name, schema, values.length);
        for (int i = 0; i < values.length; i++) same(name, values[i], messages.get(i).getValue());
        try (var producer = client.newProducer(schema).topic(prefix + name).create()) {
            for (T value : values) producer.newMessage().value(value).sendAsync();
            producer.flush();
        }
        Output.line("crossed", name);
    }

    /** Decodes a record by its own schema, and encodes it again. */
    private void echo(String name) throws Exception {
        var message = first(name, Schema.AUTO_CONSUME(), 1).get(0);
        GenericRecord record = message.getValue();
        var schema = Schema.generic(message.getReaderSchema().orElseThrow().getSchemaInfo());
        try (var producer = client.newProducer(schema).topic(prefix + name).create()) {
            producer.send(record);
        }
        Output.line("crossed", name);
    }

    private <T> List<org.apache.pulsar.client.api.Message<T>> first(String name, Schema<T> schema, int count)
            throws Exception {
        var messages = new ArrayList<org.apache.pulsar.client.api.Message<T>>();
        try (var reader = client.newReader(schema).topic(prefix + name).startMessageId(MessageId.earliest).create()) {
            while (messages.size() < count) {
                messages.add(Objects.requireNonNull(reader.readNext(60, TimeUnit.SECONDS), name + " is too short"));
            }
        }
        return messages;
    }

    private static void same(String name, Object expected, Object found) {
        if (!Objects.deepEquals(comparable(expected), comparable(found))) {
            throw new IllegalStateException(name + ": expected " + expected + ", and found " + found);
        }
    }

    private static Object comparable(Object value) {
        if (value instanceof KeyValue<?, ?> pair) return Arrays.asList(pair.getKey(), comparable(pair.getValue()));
        return value instanceof Star || value instanceof Invoice ? value.toString() : value;
    }
}
