//! The admin client's credentials, TLS and redirects, and what it makes of bad replies.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use geminga::admin::{Admin, AdminOptions, Call, Method};
use geminga::auth::{AuthContext, Authentication, ClientCertificate};
use geminga::runtime::BoxFuture;
use geminga::*;
use geminga_broker::sign_token;
use geminga_conformance::{Lab, embedded};
use serde_json::json;

use super::pki::Pki;
use super::servers::{Http, acceptor, listen, redirect, reply};
use super::{HOUR, SECRET, assert_error, builder, guarded, token};
use crate::ms;

embedded! {
    a_stranger_and_a_role_without_rights_are_told_apart, a_redirect_repeats_the_call_with_its_hosts_credentials,
    credentials_never_leave_tls, a_refused_token_is_refreshed_once, a_host_that_is_down_is_passed_over,
    bad_replies_get_clear_errors, odd_replies_are_understood,
}

fn at(builder: ClientBuilder, options: impl Into<AdminOptions>) -> Admin {
    builder.build().unwrap().admin(options).unwrap()
}

async fn a_stranger_and_a_role_without_rights_are_told_apart(lab: Lab) {
    let broker = guarded().http_address(SocketAddr::from(([127, 0, 0, 1], 0))).start().unwrap();
    let create = async |token: String| {
        let options = ClientOptions::new(broker.url()).credentials(Credentials::token(token));
        lab.client_with(options).admin(broker.http_url().unwrap()).unwrap().create_topic("t").await
    };
    assert_error(&create("forged".into()).await.unwrap_err(), ErrorKind::Http(401), "HTTP 401: ");
    assert_error(
        &create(sign_token(SECRET, "nobody", None)).await.unwrap_err(),
        ErrorKind::Http(403),
        "not authorized",
    );
    create(token(HOUR)).await.unwrap();
    assert_eq!(broker.topics().len(), 1);
}

/// Says whom each token is for, why it was asked for, and how many came before it.
#[derive(Default)]
struct Telling(AtomicU32);

impl Authentication for Telling {
    fn credentials<'a>(&'a self, context: &'a mut AuthContext) -> BoxFuture<'a, Result<Credentials, Error>> {
        let token = format!("{}-{:?}-{}", context.address(), context.step(), self.0.fetch_add(1, Relaxed));
        Box::pin(async { Ok(Credentials::token(token)) })
    }
}

async fn a_redirect_repeats_the_call_with_its_hosts_credentials(lab: Lab) {
    let owner = Http::start(None, |_, asked| match asked.target.contains("other") && asked.method != "GET" {
        true => redirect("/result").replace("307", "303"),
        false => reply(200, json!(null)),
    });
    let owner_url = owner.url.replace("localhost", "127.0.0.1");
    let target = owner_url.clone();
    let front = Http::start(None, move |_, asked| redirect(&format!("{target}{}?authoritative=true", asked.target)));
    let admin = at(builder(&lab, &lab.url()).authentication(Telling::default()), format!("{}/proxy/", front.url));
    admin.grow_partitions("t", 7).await.unwrap();
    let asked = &owner.asked("/proxy/admin/v2/persistent/public/default/t/partitions?authoritative=true")[0];
    assert_eq!((&*asked.method, &*asked.body), ("POST", &b"7"[..]));
    assert_eq!(asked.headers["authorization"], format!("Bearer {}-Connect-1", &owner_url["http://".len()..]));
    assert_eq!(asked.headers["x-pulsar-auth-method-name"], "token");

    admin.call(Call::new(Method::Delete, "/other")).await.unwrap();
    assert_eq!(owner.asked("/result")[0].method, "GET");
}

async fn credentials_never_leave_tls(lab: Lab) {
    let (pki, plain) = (Pki::new(), Http::start(None, |_, _| reply(200, json!([]))));
    let target = plain.url.clone();
    let secure = Http::start(Some(acceptor(&pki, "server", true)), move |_, asked| match &*asked.target {
        "/admin/v2/clusters" => reply(200, json!(["safe"])),
        _ => redirect(&target),
    });
    let over_tls = || builder(&lab, "pulsar+ssl://localhost:1").authentication(Credentials::token("secret"));
    let admin = at(over_tls().tls(pki.trust().identity(pki.identity("client"))), &secure.url);
    assert_eq!(admin.clusters().await.unwrap(), ["safe"]);
    assert_error(&admin.tenants().await.unwrap_err(), ErrorKind::InvalidSettings, "plain text");
    assert_error(&over_tls().build().unwrap().admin(&plain.url).unwrap_err(), ErrorKind::InvalidSettings, "plain text");
    assert!(plain.asked("").is_empty());

    let by_certificate = over_tls().tls(pki.trust()).authentication(ClientCertificate::new(pki.identity("client")));
    assert_eq!(at(by_certificate, &secure.url).clusters().await.unwrap(), ["safe"]);
    let trusting_others = at(over_tls().tls(Tls::new().trust(pki.path("other-ca.pem"))), &secure.url);
    assert_eq!(trusting_others.clusters().await.unwrap_err().kind(), ErrorKind::Tls(TlsFault::UnknownAuthority));
}

async fn a_refused_token_is_refreshed_once(lab: Lab) {
    let server = Http::start(None, |_, asked| match &asked.headers["authorization"] {
        token if token.ends_with("Refresh-1") => reply(200, json!(["in"])),
        token => reply(401, json!({ "reason": format!("{token} is no good") })),
    });
    let admin = at(builder(&lab, &lab.url()).authentication(Telling::default()), &server.url);
    assert_eq!(admin.clusters().await.unwrap(), ["in"]);
    let error = admin.tenants().await.unwrap_err();
    assert_eq!((error.text(), server.asked("tenants").len()), ("HTTP 401: Bearer … is no good", 2));
}

async fn a_host_that_is_down_is_passed_over(lab: Lab) {
    // It takes connections and never shakes hands.
    let ((_silent, port), pki) = (listen(), Pki::new());
    let server = Http::start(Some(acceptor(&pki, "server", false)), |_, _| reply(200, json!(["up"])));
    let options = ClientOptions::new("pulsar+ssl://localhost:1").connect_timeout(ms(2000));
    let client = Client::builder(lab.runtime.clone(), options).tls(pki.trust());
    let admin = at(client, server.url.replace("://", &format!("://localhost:{port},")));
    assert_eq!(admin.clusters().await.unwrap(), ["up"]);
    assert_error(&lab.client().admin(lab.url()).unwrap_err(), ErrorKind::InvalidSettings, "http://");
}

async fn bad_replies_get_clear_errors(lab: Lab) {
    let whole = |status: u16, body: &str| format!("HTTP/1.0 {status} X\r\n\r\n{body}");
    let nested = format!(r#"{{"partitions":1,"unknown":{}{}}}"#, "[".repeat(127), "]".repeat(127));
    for (response, kind, text) in [
        (redirect("/again"), ErrorKind::Protocol, "redirected more than 20 times"),
        (whole(200, "<html>Welcome</html>"), ErrorKind::Protocol, "not what a broker sends"),
        (whole(200, r#"{"partitions":-1}"#), ErrorKind::Protocol, "expected u32"),
        (whole(200, &nested), ErrorKind::Protocol, "recursion limit"),
        (whole(200, &" ".repeat(5001)), ErrorKind::Protocol, "larger than 5000 bytes"),
        ("HTTP/1.1 200 X\r\nContent-Length: 99999999999\r\n\r\n".into(), ErrorKind::Protocol, "larger than"),
        ("HTTP/1.0 200 X\r\nContent-Length: 9\r\n\r\n{".into(), ErrorKind::Connection, "hung up"),
        ("\0\0\0\x09rubbish".into(), ErrorKind::Protocol, "not an HTTP response"),
        (whole(412, r#"{"reason":"in\u001b\nuse"}"#), ErrorKind::Http(412), "HTTP 412: in use"),
        (whole(403, "<html><title>Keep out</title></html>"), ErrorKind::Http(403), "HTTP 403: Keep out"),
        (whole(503, &"é".repeat(2000)), ErrorKind::Http(503), "HTTP 503: éé"),
        (whole(409, ""), ErrorKind::Http(409), "HTTP 409"),
        (String::new(), ErrorKind::Timeout, "GET /admin/v2/persistent/public/default/t/partitions"),
    ] {
        let patience = ms(if response.is_empty() { 200 } else { 30_000 });
        let server = Http::start(None, move |_, _| response.clone());
        let options = AdminOptions::new(&server.url).max_reply_size(5000).timeout(patience);
        let error = at(builder(&lab, &lab.url()), options).partitions("t").await.unwrap_err();
        assert_error(&error, kind, text);
        assert!(error.address().is_some() && error.text().len() < 1100, "{error:?}");
    }
}

async fn odd_replies_are_understood(lab: Lab) {
    let server = Http::start(None, |_, asked| match asked.target.rsplit('/').next().unwrap() {
        "partitions" => {
            format!("HTTP/1.0 200 X\r\n\r\n\u{feff}{{\"partitions\":0,\"new\":{}{}}}", "[".repeat(126), "]".repeat(126))
        }
        "subscriptions" => reply(200, json!(["old", "damaged"])),
        position @ ("1" | "2") => format!(
            "HTTP/1.0 200 X\r\nX-Pulsar-Message-ID: 4:2\r\nX-Pulsar-PROPERTY-a: {position}\r\n{}\r\nhello",
            if asked.target.contains("damaged") { "X-Pulsar-num-batch-message: 2000000000\r\n" } else { "" }
        ),
        _ => reply(200, json!({ "msgRateIn": "NaN", "publishers": null, "storageSize": i64::MAX, "new": [1] })),
    });
    let admin = at(builder(&lab, &lab.url()), &server.url);
    let stats = admin.stats("t").await.unwrap();
    assert_eq!((stats.rate_in, stats.producers.len(), stats.storage_size), (0.0, 0, i64::MAX));
    let peeked = admin.peek("t", "old", usize::MAX).await.unwrap();
    assert_eq!((peeked.len(), &*peeked[0].properties["a"]), (1, "1"), "a backlog that goes nowhere ends");
    assert_error(&admin.peek("t", "damaged", usize::MAX).await.unwrap_err(), ErrorKind::Protocol, "damaged");
}
