//! The admin routes of schemas.

use geminga_proto::TopicName;
use geminga_proto::internal::pb;
use geminga_proto::internal::pb::schema::Type;
use serde_json::{Map, Value, json};

use super::api::{Context, Outcome, Reply};
use super::json;
use crate::Error;
use crate::engine::schemas::{pair_parts, type_name, type_named};
use crate::policy::Action;

pub(super) fn route(context: &mut Context<'_>, topic: &TopicName, path: &[&str]) -> Outcome {
    let call = context.call;
    let action = match &*call.method {
        "GET" => Action::Look,
        "POST" => Action::Produce,
        _ => Action::Manage,
    };
    context.allow_on(topic, action)?;
    let engine = &mut *context.engine;
    let version = |version| {
        let (version, found) = engine.schema(topic, version)?;
        let properties = found.schema.properties.iter().map(|pair| (pair.key.clone(), pair.value.as_str().into()));
        Some(json!({
            "version": version,
            "type": type_name(found.schema.r#type()),
            "timestamp": found.created_at,
            "data": data_as_text(&found.schema),
            "properties": properties.collect::<Map<_, _>>(),
        }))
    };
    let missing = || Reply::error(404, "Schema not found");
    let value = match (&*call.method, path) {
        ("GET", ["schema"]) => version(None).ok_or_else(missing)?,
        ("GET", ["schema", number]) => {
            number.parse().ok().and_then(|number| version(Some(number))).ok_or_else(missing)?
        }
        ("GET", ["schemas"]) => {
            json!({ "getSchemaResponses": (0..).map_while(|number| version(Some(number))).collect::<Value>() })
        }
        ("POST", ["schema"]) => {
            let version = engine.upload_schema(topic, uploaded(&call.json()?)?).map_err(|error| match error {
                Error::InvalidName(reason) => Reply::error(422, reason),
                other => Reply::not_allowed_as(409)(other),
            })?;
            json!({ "version": { "version": version } })
        }
        ("DELETE", ["schema"]) => {
            let next = engine.schema(topic, None).map(|(version, _)| version + 1).ok_or_else(missing)?;
            engine.delete_schemas(topic)?;
            json!({ "version": next })
        }
        _ => return Err(call.unknown()),
    };
    Ok(Reply::json(&value))
}

/// A key-value schema's two parts are an object here, and a length-prefixed pair on the wire.
fn data_as_text(schema: &pb::Schema) -> String {
    let Some(parts) = pair_parts(&schema.schema_data).filter(|_| schema.r#type() == Type::KeyValue) else {
        return String::from_utf8_lossy(&schema.schema_data).into();
    };
    let [key, value] = parts.map(|part| serde_json::from_slice(&part).unwrap_or(json!("")));
    json!({ "key": key, "value": value }).to_string()
}

fn uploaded(body: &Value) -> Result<pb::Schema, Reply> {
    let kind = body["type"]
        .as_str()
        .and_then(type_named)
        .ok_or_else(|| Reply::error(400, "The schema's type is not known"))?;
    let mut data = body["schema"].as_str().unwrap_or_default().as_bytes().to_vec();
    if kind == Type::KeyValue {
        let pair: Value =
            serde_json::from_slice(&data).map_err(|_| Reply::error(422, "A key-value schema is a JSON object"))?;
        let parts = [&pair["key"], &pair["value"]]
            .map(|part| if part == "" || part.is_null() { String::new() } else { part.to_string() });
        data =
            parts.iter().flat_map(|part| (part.len() as u32).to_be_bytes().into_iter().chain(part.bytes())).collect();
    }
    let properties = json::strings(&body["properties"])?.into_iter().map(|(key, value)| pb::KeyValue { key, value });
    Ok(pb::Schema {
        name: String::new(),
        schema_data: data.into(),
        r#type: kind as i32,
        properties: properties.collect(),
    })
}
