package peer;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import com.fasterxml.jackson.databind.JsonNode;
import java.nio.ByteBuffer;
import java.util.*;
import org.apache.avro.Schema;
import org.apache.avro.generic.*;

/** Avro values as plain JSON: unions are unwrapped, and bytes are a string of one character each. */
final class PlainJson {
    static Object toAvro(JsonNode node, Schema schema) {
        if (!fits(node, schema)) throw new IllegalArgumentException(node + " is not a " + schema);
        return switch (schema.getType()) {
            case NULL -> null;
            case BOOLEAN -> node.booleanValue();
            case INT -> node.intValue();
            case LONG -> node.longValue();
            case FLOAT -> node.floatValue();
            case DOUBLE -> node.doubleValue();
            case STRING -> node.textValue();
            case BYTES -> ByteBuffer.wrap(node.textValue().getBytes(ISO_8859_1));
            case FIXED -> new GenericData.Fixed(schema, node.textValue().getBytes(ISO_8859_1));
            case ENUM -> new GenericData.EnumSymbol(schema, node.textValue());
            case UNION -> toAvro(node, schema.getTypes().stream().filter(type -> fits(node, type)).findFirst().get());
            case ARRAY -> {
                var items = new ArrayList<Object>();
                node.forEach(item -> items.add(toAvro(item, schema.getElementType())));
                yield items;
            }
            case MAP -> {
                var map = new LinkedHashMap<String, Object>();
                node.properties().forEach(item -> map.put(item.getKey(), toAvro(item.getValue(), schema.getValueType())));
                yield map;
            }
            case RECORD -> {
                var record = new GenericRecordBuilder(schema);
                for (var field : schema.getFields()) {
                    if (node.has(field.name())) record.set(field, toAvro(node.get(field.name()), field.schema()));
                }
                yield record.build();
            }
        };
    }

    /** A value that Jackson prints as plain JSON. */
    static Object fromAvro(Object value) {
        if (value instanceof CharSequence || value instanceof GenericEnumSymbol) return value.toString();
        if (value instanceof ByteBuffer bytes) return ISO_8859_1.decode(bytes.duplicate()).toString();
        if (value instanceof GenericFixed fixed) return new String(fixed.bytes(), ISO_8859_1);
        if (value instanceof Collection<?> items) return items.stream().map(PlainJson::fromAvro).toList();
        var object = new LinkedHashMap<String, Object>();
        if (value instanceof Map<?, ?> map) {
            map.forEach((key, item) -> object.put(key.toString(), fromAvro(item)));
        } else if (value instanceof GenericRecord record) {
            record.getSchema().getFields().forEach(field -> object.put(field.name(), fromAvro(record.get(field.pos()))));
        } else {
            return value;
        }
        return object;
    }

    private static boolean fits(JsonNode node, Schema schema) {
        return switch (schema.getType()) {
            case NULL -> node.isNull();
            case BOOLEAN -> node.isBoolean();
            case INT -> node.isIntegralNumber() && node.canConvertToInt();
            case LONG -> node.isIntegralNumber() && node.canConvertToLong();
            case FLOAT, DOUBLE -> node.isNumber();
            case STRING, BYTES, FIXED -> node.isTextual();
            case ENUM -> node.isTextual() && schema.hasEnumSymbol(node.textValue());
            case ARRAY -> node.isArray();
            case MAP, RECORD -> node.isObject();
            case UNION -> schema.getTypes().stream().anyMatch(type -> fits(node, type));
        };
    }
}
