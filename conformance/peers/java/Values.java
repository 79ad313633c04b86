package peer;

import com.fasterxml.jackson.databind.*;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.*;
import org.apache.pulsar.client.impl.schema.generic.*;
import org.apache.pulsar.common.schema.*;

/** The option {@code --schema}: the client's schema, and how its values turn into records and back. */
record Values<T>(Schema<T> schema, Conversion<byte[], T> parse, Conversion<T, byte[]> print) {
    interface Conversion<A, B> {
        B convert(A from) throws IOException;
    }

    static Values<?> of(Args args) throws IOException {
        if (!args.has("schema")) return new Values<>(Schema.BYTES, record -> record, value -> value);
        var json = new ObjectMapper();
        String[] parts = args.get("schema").split("=", 2);
        switch (parts[0] + (parts.length == 2 ? "=FILE" : "")) {
            case "string":
                return new Values<>(Schema.STRING, record -> json.readValue(record, String.class), json::writeValueAsBytes);
            case "int64":
                return new Values<>(Schema.INT64, record -> json.readValue(record, Long.class), json::writeValueAsBytes);
            case "json=FILE": {
                var schema = generic(SchemaType.JSON, parts[1]);
                return new Values<GenericRecord>(schema,
                    record -> new GenericJsonRecord(null, schema.getFields(), json.readTree(record), schema.getSchemaInfo()),
                    value -> json.writeValueAsBytes(value.getNativeObject()));
            }
            case "avro=FILE": {
                var schema = generic(SchemaType.AVRO, parts[1]);
                var avro = ((GenericAvroSchema) schema).getAvroSchema();
                return new Values<GenericRecord>(schema,
                    record -> new GenericAvroRecord(null, avro, schema.getFields(),
                        (org.apache.avro.generic.GenericRecord) PlainJson.toAvro(json.readTree(record), avro)),
                    value -> json.writeValueAsBytes(PlainJson.fromAvro(value.getNativeObject())));
            }
            default:
                throw new IllegalArgumentException("--schema takes string, int64, avro=FILE or json=FILE");
        }
    }

    private static GenericSchema<GenericRecord> generic(SchemaType type, String file) throws IOException {
        byte[] definition = Files.readString(Path.of(file)).getBytes(StandardCharsets.UTF_8);
        return Schema.generic(SchemaInfo.builder().name("").type(type).schema(definition).build());
    }
}
