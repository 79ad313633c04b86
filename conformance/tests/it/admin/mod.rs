//! The admin calls, each by its effect.

mod compare;
mod policies;
mod subscriptions;
mod topics;

use std::fmt::Debug;

use geminga::admin::{Admin, Call, Method, Tenant};
use geminga::*;
use geminga_conformance::{Lab, everywhere};

use crate::ms;

everywhere! { tenants_and_namespaces_come_and_go, health_version_and_any_route, schemas_are_kept_by_version }

fn admin(lab: &Lab) -> Admin {
    lab.client().admin(lab.admin_url()).unwrap()
}

/// A name that only this scenario uses.
fn unique(lab: &Lab) -> String {
    TopicName::parse(&lab.topic("admin")).unwrap().local_name().to_owned()
}

/// The status of a refusal, which must come with a reason.
#[track_caller]
fn status<T: Debug>(result: Result<T, Error>) -> u16 {
    let error = result.unwrap_err();
    let ErrorKind::Http(status) = error.kind() else { panic!("{error:?}") };
    assert!(error.text().len() > 20, "{error:?} gives no reason");
    status
}

/// Waits for a change that the broker makes after it has replied.
async fn becomes<T: PartialEq + Debug>(lab: &Lab, wanted: T, mut read: impl AsyncFnMut() -> Result<T, Error>) {
    for _ in 0..1000 {
        if read().await.unwrap() == wanted {
            return;
        }
        lab.sleep(ms(30)).await;
    }
    assert_eq!(read().await.unwrap(), wanted);
}

async fn tenants_and_namespaces_come_and_go(lab: Lab) {
    let (admin, tenant) = (admin(&lab), unique(&lab));
    let namespace = format!("{tenant}/a=b:c");
    assert_eq!(status(admin.create_namespace(&namespace).await), 404);
    admin.create_tenant(&tenant, Tenant::default().admin_role("boss")).await.unwrap();
    assert_eq!(status(admin.create_tenant(&tenant, Tenant::default()).await), 409);
    assert_eq!(status(admin.create_tenant("no spaces", Tenant::default()).await), 412);
    assert_eq!(
        admin.tenant(&tenant).await.unwrap(),
        Tenant::default().admin_role("boss").allowed_cluster("standalone")
    );
    assert!(admin.tenants().await.unwrap().contains(&tenant));

    admin.create_namespace(&namespace).await.unwrap();
    assert_eq!(status(admin.create_namespace(&namespace).await), 409);
    assert_eq!(admin.namespaces(&tenant).await.unwrap(), [namespace.as_str()]);
    assert_eq!(status(admin.delete_tenant(&tenant).await), 409);

    admin.delete_namespace(&namespace).await.unwrap();
    assert_eq!(admin.namespaces(&tenant).await.unwrap(), [""; 0]);
    admin.delete_tenant(&tenant).await.unwrap();
    assert!(!admin.tenants().await.unwrap().contains(&tenant));
    assert_eq!(status(admin.tenant(&tenant).await), 404);
}

async fn health_version_and_any_route(lab: Lab) {
    let (admin, topic) = (admin(&lab), lab.topic("t"));
    admin.health().await.unwrap();
    assert!(admin.version().await.unwrap().contains(|it: char| it.is_ascii_digit()));
    assert_eq!(admin.clusters().await.unwrap(), ["standalone"]);

    let id = lab.publish(&topic, 1, ["a", "b"]).await[1].id().unwrap();
    let reply = admin.call(Call::topic(Method::Get, &topic).path("lastMessageId")).await.unwrap();
    let last: serde_json::Value = reply.json().unwrap();
    assert_eq!((&last["ledgerId"], &last["entryId"]), (&id.ledger().into(), &id.entry().into()));
    assert_eq!((reply.status(), reply.header("Content-Type")), (200, Some("application/json")));
    let unknown = admin.call(Call::new(Method::Get, "/admin/v2/nothing")).await.unwrap_err();
    assert_eq!(unknown.kind(), ErrorKind::Http(404));
}

async fn schemas_are_kept_by_version(lab: Lab) {
    let (client, admin, topic) = (lab.client(), admin(&lab), lab.topic("t"));
    let record = |fields: &str| format!(r#"{{"fields":[{fields}],"name":"R","type":"record"}}"#);
    let avro = |text: String| SchemaInfo::new(SchemaKind::Avro, text);
    let (first, second) = (record(""), record(r#"{"default":1,"name":"é","type":"int"}"#));
    admin.create_topic(&topic).await.unwrap();
    assert_eq!((admin.schema(&topic, None).await.unwrap(), admin.schemas(&topic).await.unwrap()), (None, vec![]));
    assert_eq!(admin.upload_schema(&topic, &avro(format!("\u{feff}{first}\r\n"))).await.unwrap(), 0);
    let second = avro(second).with_property("by", "me");
    assert_eq!(admin.upload_schema(&topic, &second).await.unwrap(), 1);
    assert_eq!(status(admin.upload_schema(&topic, &SchemaInfo::new(SchemaKind::String, "")).await), 409);
    assert_eq!(status(admin.upload_schema(&topic, &avro("{".into())).await), 422);

    assert_eq!(client.schema(&topic, None).await.unwrap().unwrap().data(), second.data());
    let all = admin.schemas(&topic).await.unwrap();
    assert_eq!((all.len(), all[0].schema.data().trim_ascii(), &all[1].schema), (2, first.as_bytes(), &second));
    assert!(all[1].created.is_some());
    for (asked, found) in [(None, all.get(1)), (Some(0), all.first()), (Some(9), None)] {
        assert_eq!(admin.schema(&topic, asked).await.unwrap().as_ref(), found);
    }

    admin.delete_schemas(&topic).await.unwrap();
    assert_eq!(admin.schema(&topic, None).await.unwrap(), None);
    let parts = [&[0; 4][..], &(first.len() as u32).to_be_bytes(), first.as_bytes()].concat();
    let pair = SchemaInfo::new(SchemaKind::KeyValue, parts).with_property("key.schema.type", "STRING");
    let pair = pair.with_property("kv.encoding.type", "INLINE").with_property("value.schema.type", "AVRO");
    admin.upload_schema(&topic, &pair).await.unwrap();
    assert_eq!(client.schema(&topic, None).await.unwrap().unwrap().data(), pair.data());
    assert_eq!(admin.schema(&topic, None).await.unwrap().unwrap().schema, pair);
}
