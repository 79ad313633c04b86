//! The option `--schema`. The expected bytes follow from Avro's specification and Java's encodings.

use serde_json::{Value, json};

use super::call::Trial;
use crate::outcome::{Expecting as _, Outcome, same};
use crate::runner::cases;
use crate::wire::numbers::{kind, meta, producer};
use crate::wire::{Entry, Pb, Record};

cases!(
    /// A string is written as UTF-8, under the String schema.
    fn writes_string(trial: &Trial) -> Outcome {
        same("the payload", written(trial, "string".into(), STRING, &json!("é\"\n"))?, "é\"\n".as_bytes())
    }

    /// A string is read.
    fn reads_string(trial: &Trial) -> Outcome {
        same("the value", read(trial, (STRING, ""), "é\"\n".as_bytes(), "string".into())?, json!("é\"\n"))
    }

    /// An int64 is written big-endian, with all its 64 bits.
    fn writes_int64(trial: &Trial) -> Outcome {
        same("the payload", written(trial, "int64".into(), INT64, &json!(LONG))?, LONG.to_be_bytes())
    }

    /// An int64 is read big-endian.
    fn reads_int64(trial: &Trial) -> Outcome {
        same("the value", read(trial, (INT64, ""), &LONG.to_be_bytes(), "int64".into())?, json!(LONG))
    }

    /// An Avro value is written as one bare datum.
    fn writes_avro(trial: &Trial) -> Outcome {
        let payload = written(trial, option(trial, "avro", FIRST)?, AVRO, &value())?;
        if payload == DATUM_WITH_BLOCK_SIZE { Ok(()) } else { same("the payload", payload, DATUM) }
    }

    /// An Avro value is read, with its unions unwrapped.
    fn reads_avro(trial: &Trial) -> Outcome {
        same("the value", read(trial, (AVRO, FIRST), DATUM, option(trial, "avro", FIRST)?)?, value())
    }

    /// An Avro value is read with the writer's schema, and resolved to a reader's that drops a field and adds one.
    fn resolves_avro(trial: &Trial) -> Outcome {
        let resolved = json!({"period": 237, "near": [1, -2], "distance": 250});
        same("the value", read(trial, (AVRO, FIRST), DATUM, option(trial, "avro", SECOND)?)?, resolved)
    }

    /// A JSON value is written as plain JSON.
    fn writes_json(trial: &Trial) -> Outcome {
        let payload = written(trial, option(trial, "json", FIRST)?, JSON, &value())?;
        same("the payload", serde_json::from_slice::<Value>(&payload).expecting("JSON")?, value())
    }

    /// A JSON value is read.
    fn reads_json(trial: &Trial) -> Outcome {
        same(
            "the value",
            read(trial, (JSON, FIRST), value().to_string().as_bytes(), option(trial, "json", FIRST)?)?,
            value(),
        )
    }

    /// A schema that does not fit the topic's is IncompatibleSchema.
    fn incompatible(trial: &Trial) -> Outcome {
        store(trial, (INT64, ""), &LONG.to_be_bytes())?;
        trial.produce(&[Record::new("\"a\"")], "--schema string").refused("IncompatibleSchema")
    }
);

const STRING: u64 = 1;
const JSON: u64 = 2;
const AVRO: u64 = 4;
const INT64: u64 = 9;
/// Not a palindrome, and not exact as a double.
const LONG: i64 = -0x0102_0304_0506_0709;

const FIRST: &str = r#"{"type": "record", "name": "Star", "fields": [
    {"name": "name", "type": ["null", "string"], "default": null},
    {"name": "period", "type": "long"},
    {"name": "near", "type": {"type": "array", "items": "int"}}]}"#;
const SECOND: &str = r#"{"type": "record", "name": "Star", "fields": [
    {"name": "period", "type": "long"},
    {"name": "near", "type": {"type": "array", "items": "int"}},
    {"name": "distance", "type": "int", "default": 250}]}"#;
/// Branch 1, a string of 3, the long 237, and one block of two ints.
const DATUM: &[u8] = b"\x02\x06Gem\xda\x03\x04\x02\x03\x00";
/// Avro also lets a block state its size in bytes, behind a negative count.
const DATUM_WITH_BLOCK_SIZE: &[u8] = b"\x02\x06Gem\xda\x03\x03\x04\x02\x03\x00";

fn value() -> Value {
    json!({"name": "Gem", "period": 237, "near": [1, -2]})
}

fn option(trial: &Trial, kind: &str, definition: &str) -> Outcome<String> {
    Ok(format!("{kind}={}", trial.file("schema.json", definition)?))
}

/// The payload that the client stores for a value. The entry must name the version of a schema of this type.
fn written(trial: &Trial, option: String, schema_type: u64, value: &Value) -> Outcome<Vec<u8>> {
    trial.produce(&[Record::new(value.to_string())], "").option("schema", option).run()?;
    let entry = trial.entries(&trial.topic)?.pop().expecting("an entry")?.entry;
    let version = entry.metadata.blob(meta::SCHEMA_VERSION).expecting("a schema version in the metadata")?;
    let reply = trial
        .dialer
        .service_link()?
        .request(kind::GET_SCHEMA, Pb::new().set(2, trial.topic.as_str()).set(3, version))?;
    same("the schema's type", reply.message(4).and_then(|schema| schema.number(4)), Some(schema_type))?;
    Ok(entry.records()?.pop().flatten().expecting("a record")?.value)
}

fn store(trial: &Trial, (schema_type, definition): (u64, &str), payload: &[u8]) -> Outcome {
    let schema = Pb::new().set(1, "").set(3, definition).set(4, schema_type);
    let mut producer = trial.producer_with(Pb::new().set(producer::SCHEMA, schema))?;
    producer.send(Entry::of(payload).with(meta::SCHEMA_VERSION, producer.schema_version())).map(drop)
}

/// The value that the client reads from a payload.
fn read(trial: &Trial, writer: (u64, &str), payload: &[u8], option: String) -> Outcome<Value> {
    store(trial, writer, payload)?;
    let record = trial.fetch("").option("schema", option).run()?.records()?.pop().expecting("a record")?;
    serde_json::from_slice(&record.value).expecting("a record that is JSON")
}
