use geminga_broker::{Broker, ErrorCode};
use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;
use geminga_proto::internal::pb::command_subscribe::SubType;
use geminga_proto::internal::pb::schema::Type;

use crate::wire::Wire;

fn avro(fields: &str) -> pb::Schema {
    let text = format!(r#"{{"type":"record","name":"R","fields":[{{"name":"a","type":"int"}}{fields}]}}"#);
    pb::Schema { r#type: Type::Avro as i32, schema_data: text.into(), ..Default::default() }
}

fn register(wire: &mut Wire, schema: pb::Schema) -> Result<u8, ErrorCode> {
    wire.try_producer("t", |open| open.schema = Some(schema)).map(|(_, success)| success.schema_version.unwrap()[7])
}

#[test]
fn versions_must_read_each_other_and_survive_a_restart() {
    let broker = Broker::start().unwrap();
    let mut wire = Wire::connect(broker.url());
    let optional = avro(r#",{"name":"b","type":"int","default":0}"#);
    assert_eq!(register(&mut wire, avro("")), Ok(0));
    assert_eq!(register(&mut wire, optional.clone()), Ok(1));
    assert_eq!(register(&mut wire, avro("  ")), Ok(0));
    let string = pb::Schema { r#type: Type::String as i32, ..Default::default() };
    for bad in [avro(r#",{"name":"c","type":"int"}"#), avro("not json"), string] {
        assert_eq!(register(&mut wire, bad.clone()), Err(ErrorCode::IncompatibleSchema));
        assert_eq!(
            wire.try_subscribe("t", SubType::Shared, |open| open.schema = Some(bad)),
            Err(ErrorCode::IncompatibleSchema)
        );
    }

    broker.restart().unwrap();
    let mut wire = Wire::connect(broker.url());
    let get = |topic: &str| pb::CommandGetSchema { topic: topic.into(), ..Default::default() };
    let Ok(Command::GetSchemaResponse(latest)) = wire.ask(get("t")) else { panic!("no schema") };
    assert_eq!(latest.schema.unwrap().schema_data, optional.schema_data);
    assert_eq!(wire.ask(get("other")), Err(ErrorCode::TopicNotFound));
}

#[test]
fn a_consumer_registers_its_schema_only_on_an_unused_topic() {
    let broker = Broker::start().unwrap();
    let mut wire = Wire::connect(broker.url());
    wire.fill("used", &["a"]);
    let typed = |open: &mut pb::CommandSubscribe| open.schema = Some(avro(""));
    assert_eq!(wire.try_subscribe("used", SubType::Shared, typed), Err(ErrorCode::IncompatibleSchema));
    wire.try_subscribe("t", SubType::Shared, typed).unwrap();
    assert_eq!(register(&mut wire, avro(r#",{"name":"c","type":"int"}"#)), Err(ErrorCode::IncompatibleSchema));
}
