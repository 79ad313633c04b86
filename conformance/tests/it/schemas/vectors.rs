//! The schemas and the bytes that the Java client sent.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use geminga::schema::{KeyValueEncoding, LocalDate, LocalDateTime, LocalTime, Schema};
use geminga::{Outgoing, SchemaInfo, SchemaKind};
use geminga_proto::internal::base64;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{read, refused};

pub(super) struct Vector {
    name: String,
    pub(super) info: SchemaInfo,
    /// Each as the file states it, and as it travelled.
    pub(super) samples: Vec<(Value, Outgoing<'static>)>,
}

pub(super) fn all() -> Vec<Vector> {
    let unhex = |hex: &Value| super::unhex(hex.as_str().unwrap_or_default());
    let kinds = "BYTES STRING JSON PROTOBUF AVRO BOOLEAN INT8 INT16 INT32 INT64 FLOAT DOUBLE DATE TIME TIMESTAMP KEY_VALUE \
        INSTANT LOCAL_DATE LOCAL_TIME LOCAL_DATE_TIME PROTOBUF_NATIVE";
    let sample = |sample: &Value| {
        let message = if sample["null_value"] == true { Outgoing::null() } else { unhex(&sample["bytes"]).into() };
        let key = sample["partition_key"].as_str().map(|key| base64::decode(key).unwrap());
        let message = if sample["null_partition_key"] == true { message.null_key() } else { message };
        (sample["value"].clone(), key.into_iter().fold(message, Outgoing::binary_key))
    };
    let vector = |line| {
        let row: Value = serde_json::from_str(line).unwrap();
        let (schema, text) = (&row["schema"], |text: &Value| text.as_str().unwrap_or_default().to_owned());
        let kind = kinds.split_whitespace().nth(schema["type"].as_u64().unwrap_or(0) as usize).unwrap();
        let info = SchemaInfo::new(SchemaKind::from_name(kind).unwrap(), unhex(&schema["schema_data"]));
        let properties = schema["properties"].as_array().into_iter().flatten();
        let info = properties.fold(info, |info, pair| info.with_property(text(&pair["key"]), text(&pair["value"])));
        let samples = row["samples"].as_array().unwrap().iter().map(sample).collect();
        Vector { name: text(&row["name"]), info: info.with_name(text(&schema["name"])), samples }
    };
    include_str!("../../../vectors/schemas.jsonl").lines().map(vector).collect()
}

fn vector(name: &str) -> Vector {
    all().into_iter().find(|vector| vector.name == name).unwrap()
}

/// Checks both ways, and gives what the schema registers beside what Java did.
#[track_caller]
fn bytes_agree<T: Debug + PartialEq + 'static>(
    name: &str,
    schema: Schema<T>,
    values: &[T],
) -> (SchemaInfo, SchemaInfo) {
    let Vector { info, samples, .. } = vector(name);
    assert_eq!(samples.len(), values.len(), "{name}");
    for ((_, sent), value) in samples.iter().zip(values) {
        assert_eq!(&schema.resolve(&info).unwrap().decode_outgoing(sent).unwrap(), value, "{name}");
        let own = schema.encode(value).unwrap();
        assert_eq!(
            (own.payload(), own.get_key(), own.has_binary_key()),
            (sent.payload(), sent.get_key(), sent.has_binary_key()),
            "{name}"
        );
    }
    (schema.info().unwrap_or(SchemaInfo::new(SchemaKind::Bytes, "")), info)
}

#[track_caller]
fn agree<T: Debug + PartialEq + 'static>(name: &str, schema: Schema<T>, values: &[T]) {
    let (own, java) = bytes_agree(name, schema, values);
    let parts = |info: SchemaInfo| {
        let properties: BTreeMap<_, _> = info.properties().iter().cloned().collect();
        (info.kind(), info.name().to_owned(), info.data().clone(), properties)
    };
    assert_eq!(parts(own), parts(java), "{name}");
}

#[test]
fn primitives_are_javas() {
    agree("bytes", Schema::bytes().nullable(), &[Some(vec![0, 255]), Some(vec![]), None]);
    agree("string", Schema::string().nullable(), &[Some("é日😀".into()), Some(String::new()), None]);
    agree("bool", Schema::boolean(), &[true, false]);
    agree("int8", Schema::int8(), &[1, -128]);
    agree("int16", Schema::int16(), &[258, -2]);
    agree("int32", Schema::int32().nullable(), &[Some(16909060), Some(-2), None]);
    agree("int64", Schema::int64(), &[72623859790382856, i64::MIN]);
    agree("float", Schema::float(), &[1.5, -0.1]);
    agree("double", Schema::double(), &[1.5, -0.1]);
    let wide = vector("string, UTF-16BE");
    assert_eq!(Schema::string().resolve(&wide.info).unwrap().decode_outgoing(&wide.samples[0].1).unwrap(), "é日😀");
    assert_eq!(
        (read(&Schema::int32_le(), &[1, 2, 0, 0]).unwrap(), read(&Schema::float_le(), &[0, 0, 0xc0, 0x3f]).unwrap()),
        (513, 1.5)
    );
}

#[test]
fn dates_and_times_are_javas() {
    let (epoch, ms) = (SystemTime::UNIX_EPOCH, Duration::from_millis);
    let moments = [epoch + ms(1700000000123), epoch - ms(1)];
    agree("date", Schema::date(), &moments);
    agree("timestamp", Schema::timestamp(), &moments);
    agree("time", Schema::time(), &[epoch + ms(45296789), moments[0]]);
    agree("instant", Schema::instant(), &[epoch + Duration::new(1700000000, 123456789), epoch - ms(750)]);
    agree("local date", Schema::local_date(), &["2024-02-29", "1969-12-31"].map(|text| text.parse().unwrap()));
    agree("local time", Schema::local_time(), &["12:34:56.123456789", "00:00"].map(|text| text.parse().unwrap()));
    let moments = ["2024-02-29T12:34:56.123456789", "1969-12-31T23:59:59"].map(|text| text.parse().unwrap());
    agree("local date and time", Schema::local_date_time(), &moments);
}

#[test]
fn the_calendar_has_every_day_once() {
    let text = |days| LocalDate::from_days(days).unwrap().to_string();
    // The first and the last are Java's `LocalDate.MIN` and `MAX`.
    let known = [
        (-365243219162, "-999999999-01-01"),
        (-719528, "0000-01-01"),
        (-25508, "1900-03-01"),
        (11016, "2000-02-29"),
        (365241780471, "+999999999-12-31"),
    ];
    for (days, expected) in known {
        assert_eq!(text(days), expected);
    }
    assert!(LocalDate::from_days(known[0].0 - 1).or(LocalDate::from_days(known[4].0 + 1)).is_none());
    for days in (-720_000..-719_000).chain(-30_000..50_000) {
        assert_eq!(text(days).parse::<LocalDate>().unwrap().days(), days);
    }
    for wrong in ["1900-02-29", "2024-13-01", "2024-00-01", "2024-1-01", "24-01-01", "2024-01-00", ""] {
        refused(wrong.parse::<LocalDate>(), "is not like 2024-02-29");
    }
    for wrong in ["24:00", "12:60", "12:00:00.", "12:00:00.1234567890", "+1:00", "12"] {
        refused(wrong.parse::<LocalTime>(), "is not like");
    }
    refused("2024-02-29T12:00Z".parse::<LocalDateTime>(), "is not like");
}

/// Its fields are in the Java class's order, and the schema has them sorted.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Reading<Raw> {
    sensor: String,
    count: i32,
    taken: i64,
    level: f64,
    valid: bool,
    tags: Vec<String>,
    raw: Raw,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Point {
    x: i32,
    label: String,
}

fn point() -> Point {
    Point { x: 1, label: "p".into() }
}

#[test]
fn records_are_javas() {
    fn reading<Raw>(raw: Raw) -> [Reading<Raw>; 1] {
        let (sensor, tags) = ("attic é".into(), vec!["a".into(), "bc".into()]);
        [Reading { sensor, count: -3, taken: 1700000000123, level: 1.5, valid: true, tags, raw, note: None }]
    }
    let text = |name| vector(name).info.data().clone();
    bytes_agree("avro", Schema::avro_with(text("avro")).unwrap(), &reading(vec![0u8, 255]));
    bytes_agree("json", Schema::json_with(text("json")).unwrap(), &reading("AP8=".to_owned()));
    let (own, java) = bytes_agree("avro, no nulls", Schema::avro_with(text("avro, no nulls")).unwrap(), &[point()]);
    assert_eq!((own.kind(), own.data()), (java.kind(), java.data()));
    let Vector { info, samples, .. } = vector("avro");
    let derived = Schema::<Reading<Vec<u8>>>::avro().unwrap().resolve(&info).unwrap();
    assert_eq!([derived.decode_outgoing(&samples[0].1).unwrap()], reading(vec![0, 255]));
}

#[derive(Clone, PartialEq, prost::Message)]
struct Status {
    #[prost(int32, tag = 1)]
    code: i32,
    #[prost(string, tag = 2)]
    message: String,
}

#[test]
fn protobuf_schemas_are_javas() {
    let data: Value = serde_json::from_slice(vector("protobuf, native").info.data()).unwrap();
    let descriptors = base64::decode(data["fileDescriptorSet"].as_str().unwrap()).unwrap();
    for (name, schema) in [
        ("protobuf, native", Schema::protobuf_native(&descriptors, "google.rpc.Status")),
        ("protobuf, legacy", Schema::protobuf(&descriptors, "google.rpc.Status")),
    ] {
        let (own, java) = bytes_agree(name, schema.unwrap(), &[Status { code: 5, message: "é".into() }]);
        let parts = |info: &SchemaInfo| {
            (info.kind(), info.data().clone(), info.property("__PARSING_INFO__").map(str::to_owned))
        };
        assert_eq!(parts(&own), parts(&java));
    }
    refused(Schema::<Status>::protobuf_native(&descriptors, "google.rpc.State"), "no message `google.rpc.State`");
}

#[test]
fn pairs_are_javas() {
    for (encoding, name) in [(KeyValueEncoding::Inline, "INLINE"), (KeyValueEncoding::Separated, "SEPARATED")] {
        let schema = Schema::key_value(Schema::string().nullable(), Schema::int32().nullable(), encoding);
        let values = [(Some("k"), Some(7)), (Some(""), Some(7)), (None, Some(7)), (Some("k"), None)];
        agree(
            &format!("key-value {name}, string and int32"),
            schema,
            &values.map(|(key, value)| (key.map(String::from), value)),
        );

        let name = format!("key-value {name}, json and avro");
        let text = vector(&name).info.data().slice(4..160);
        let schema = Schema::key_value(Schema::json_with(&text).unwrap(), Schema::avro_with(&text).unwrap(), encoding);
        let (own, java) = bytes_agree(&name, schema, &[(point(), point())]);
        assert_eq!((own.data(), own.property("value.schema.type")), (java.data(), Some("AVRO")));
    }
    let bytes = Schema::key_value(Schema::bytes(), Schema::bytes(), KeyValueEncoding::Inline);
    agree("key-value INLINE, bytes", bytes, &[(vec![255], vec![])]);
    // The C++ client gives an empty part the length -1.
    let sparse = SchemaInfo::new(SchemaKind::KeyValue, vec![255; 8]).with_property("key.schema.type", "STRING");
    let value = read(&Schema::<Value>::generic(&sparse).unwrap(), b"\0\0\0\x01k\xff\xff\xff\xff").unwrap();
    assert_eq!(value, json!({"key": "k", "value": null}));
}

/// The generic form of a value that the file states in another.
pub(super) fn generic_form(vector: &Vector, stated: &Value) -> Value {
    let mut value = stated.clone();
    match (vector.name.as_str(), stated.as_str()) {
        ("bytes", Some("00ff")) => value = json!("AP8="),
        ("local time", Some("00:00")) => value = json!("00:00:00"),
        ("key-value INLINE, bytes", _) => value["key"] = json!("/w=="),
        ("avro", _) => value["raw"] = json!("\0ÿ"),
        ("json", _) => (_, value["raw"]) = (value.as_object_mut().unwrap().remove("note"), json!("AP8=")),
        _ => {}
    }
    value
}

#[test]
fn every_type_is_read_and_written_as_json_values() {
    let vectors = all();
    assert_eq!(vectors.len(), 27);
    for vector in vectors {
        let auto = Schema::<Value>::auto().resolve(&vector.info).unwrap();
        let generic = Schema::<Value>::generic(&vector.info).unwrap();
        assert_eq!(generic.info(), Some(vector.info.clone()).filter(|_| vector.name != "bytes"));
        for (stated, sent) in &vector.samples {
            let (value, name) = (generic_form(&vector, stated), &vector.name);
            assert_eq!(auto.decode_outgoing(sent).unwrap(), value, "{name}");
            let own = generic.encode(&value).unwrap();
            // The members of a JSON object have no order.
            if name.contains("json") {
                assert_eq!(auto.decode_outgoing(&own).unwrap(), value, "{name}");
            } else {
                assert_eq!((own.payload(), own.get_key()), (sent.payload(), sent.get_key()), "{name}");
            }
        }
    }
}

#[test]
fn a_payload_of_another_length_or_type_is_refused() {
    refused(read(&Schema::int64(), &[0; 4]), "INT64 takes 8 bytes, and the payload has 4");
    refused(read(&Schema::string(), &[0xff]), "not UTF-8");
    refused(read(&Schema::local_time(), &[0xff; 8]), "out of the range of LOCAL_TIME");
    refused(Schema::int32().decode_outgoing(&Outgoing::null()), "null");
    refused(Schema::int32().resolve(&vector("float").info), "written as FLOAT, not INT32");
    let pairs = |encoding| Schema::key_value(Schema::string(), Schema::string(), encoding);
    for payload in [&b"\x7f\xff\xff\xffk"[..], b"\0\0\0\0\0\0\0\0x", b"\xff\xff\xff\xfe\0\0\0\0", b""] {
        refused(read(&pairs(KeyValueEncoding::Inline), payload), "do not add up");
    }
    let (pair, keyed) = (("k".to_owned(), "v".to_owned()), Outgoing::default().key("other"));
    refused(pairs(KeyValueEncoding::Separated).encode_into(&pair, keyed, &mut Vec::new()), "only source of its key");
    refused(Schema::<Value>::generic(&vector("int8").info).unwrap().encode(&json!(128)), "128");
}
