use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use geminga::auth::{Athenz, Token};
use geminga::*;
use geminga_broker::{Broker, Builder, sign_token};
use geminga_conformance::{Lab, embedded, take, texts};
use serde_json::json;

use super::pki::Pki;
use super::servers::{Asked, Front, Http, acceptor, redirect, reply};
use super::{
    HOUR, SECRET, UNAUTHENTICATED, UNAUTHORIZED, assert_error, builder, guarded, options, refusal, round_trip, token,
};
use crate::{ms, numbers};

embedded! {
    every_question_has_an_http_form, redirects_are_followed_with_credentials, nothing_follows_a_redirect_to_plain_text,
    a_stale_token_is_refreshed_once, any_framing_of_a_response_serves, a_bad_web_server_gets_a_clear_error,
    failover_goes_there_and_back_over_http,
}

fn with_http(builder: Builder) -> Broker {
    builder.http_address(Some("127.0.0.1:0".parse().unwrap())).start().unwrap()
}

/// What a broker's web server would say of plain topics at these URLs.
fn as_broker(asked: &Asked, plain: &str, tls: &str) -> serde_json::Value {
    if asked.target.starts_with("/lookup/") {
        json!({ "brokerUrl": plain, "brokerUrlTls": tls })
    } else {
        json!({ "partitions": 0 })
    }
}

/// `wide` has 20 partitions.
pub(super) async fn ask_everything(client: &Client, wide: &str) {
    let odd = format!("{} a+b%é?#", super::unique("odd"));
    let schema = SchemaInfo::new(SchemaKind::Avro, r#"{"type":"record","name":"R","fields":[]}"#);
    let _typed = client.producer(ProducerOptions::new(&odd).schema(schema.clone())).await.unwrap();
    assert_eq!(client.schema(&odd, None).await.unwrap().unwrap().data(), schema.data());
    assert_eq!((client.partitions(&odd, false).await.unwrap(), client.partitions(wide, false).await.unwrap()), (0, 20));
    assert_eq!(client.partitions("missing", false).await.unwrap_err().code(), Some(ErrorCode::TopicNotFound));

    let producer = client.producer(wide).await.unwrap();
    let listed = client.topics("public/default", TopicDomains::Persistent).await.unwrap();
    assert_eq!(listed.iter().filter(|topic| topic.base().local_name() == wide).count(), 20);
    let consumer =
        client.consumer(ConsumerOptions::pattern(format!("persistent://public/default/{wide}"), "sub")).await.unwrap();
    for number in numbers(0..40) {
        producer.enqueue(Outgoing::new(&number).key(&number)).await.unwrap();
    }
    let mut seen = texts(&take(&consumer, 40).await);
    seen.sort_by_key(|text| text.parse::<u32>().unwrap());
    assert_eq!(seen, numbers(0..40));
}

async fn every_question_has_an_http_form(lab: Lab) {
    let broker = with_http(guarded());
    let with = |token: String| builder(&lab, broker.http_url().unwrap()).authentication(Token::text(token));
    broker.create_partitioned_topic("wide", 20).unwrap();
    let client = round_trip(with(token(HOUR))).await;
    ask_everything(&client, "wide").await;
    let producer = client.producer("t").await.unwrap();
    broker.restart().unwrap();
    producer.send("x").await.unwrap();
    assert_eq!(refusal(with("junk".into())).await.kind(), UNAUTHENTICATED);
    assert_eq!(refusal(with(sign_token(SECRET, "nobody", None))).await.kind(), UNAUTHORIZED);
    let with_property = options(broker.http_url().unwrap()).lookup_property("a", "b");
    assert_error(
        &Client::new(lab.runtime.clone(), with_property).unwrap_err(),
        ErrorKind::InvalidSettings,
        "properties",
    );
}

async fn redirects_are_followed_with_credentials(lab: Lab) {
    let pki = Pki::new();
    let tls = || acceptor(&pki, "server", false);
    let front = Front::start(Broker::builder(), tls());
    let (plain, secure) = (front.broker.url().to_owned(), front.url.clone());
    let owner = Http::start(Some(tls()), move |_, asked| reply(200, as_broker(asked, &plain, &secure)));
    let there = owner.url.clone();
    let entrance =
        Http::start(Some(tls()), move |_, asked| redirect(&format!("{there}{}&authoritative=true", asked.target)));
    let client = Client::builder(lab.runtime.clone(), options(&entrance.url).listener_name("in side")).tls(pki.trust());
    round_trip(client.authentication(Athenz::role_token(Token::text("role")))).await;
    let asked = &owner.asked("/lookup/v2/topic/persistent/public/default/trip-")[0];
    assert!(asked.target.ends_with("?listenerName=in%20side&authoritative=true"), "{asked:?}");
    assert_eq!(asked.headers["athenz-role-auth"], "role");
    assert_eq!(front.greetings.lock().unwrap().len() as u64, front.broker.totals().connections);
}

async fn nothing_follows_a_redirect_to_plain_text(lab: Lab) {
    let (pki, plain, url) = (Pki::new(), Http::start(None, |_, _| reply(200, json!({}))), lab.url());
    let there = plain.url.clone();
    let leads_out = Http::start(Some(acceptor(&pki, "server", false)), move |_, _| redirect(&there));
    let lacks_tls =
        Http::start(Some(acceptor(&pki, "server", false)), move |_, asked| reply(200, as_broker(asked, &url, "")));
    for (server, text) in [(&leads_out, "plain text"), (&lacks_tls, "no TLS address")] {
        let error = refusal(builder(&lab, &server.url).tls(pki.trust()).authentication(Token::text("x"))).await;
        assert_error(&error, ErrorKind::InvalidSettings, text);
    }
    assert!(plain.asked("").is_empty() && lab.broker().totals().connections == 0);
}

async fn a_stale_token_is_refreshed_once(lab: Lab) {
    let (broker, calls) = (with_http(guarded()), AtomicU32::new(0));
    let supplier = Token::supplier(move || {
        std::future::ready(Ok(if calls.fetch_add(1, Relaxed) == 0 { "stale".into() } else { token(HOUR) }))
    });
    round_trip(builder(&lab, broker.http_url().unwrap()).authentication(supplier)).await;
    let stubborn = Http::start(None, |_, _| reply(401, json!({})));
    assert_eq!(refusal(builder(&lab, &stubborn.url).authentication(Token::text("x"))).await.kind(), UNAUTHENTICATED);
    assert_eq!(stubborn.asked("").len(), 2);
}

async fn any_framing_of_a_response_serves(lab: Lab) {
    let (url, turn) = (lab.url(), AtomicU32::new(0));
    let wide = lab.partitioned("wide", 20);
    let server = Http::start(None, move |_, asked| {
        let body =
            if asked.target.contains("/partitions") { json!({ "partitions": 20 }) } else { as_broker(asked, &url, "") };
        match turn.fetch_add(1, Relaxed) {
            0 => "HTTP/1.0 503 Starting\r\n\r\n".into(),
            turn if turn % 3 == 0 => format!("HTTP/1.0 200 OK\r\n\r\n{body}"),
            turn if turn % 3 == 1 => reply(200, body).replace(" X\r\n", " X\r\nConnection: close\r\n"),
            _ => reply(200, body),
        }
    });
    let client = builder(&lab, &server.url).build().unwrap();
    assert_eq!(client.producer(wide).await.unwrap().partitions(), 20);
    assert_eq!(server.asked("/lookup/").len(), 20);
}

async fn a_bad_web_server_gets_a_clear_error(lab: Lab) {
    let mut opens = Vec::new();
    for (response, kind, text) in [
        (redirect("/again"), ErrorKind::Timeout, "redirected more than 20 times"),
        (reply(200, json!("welcome")), ErrorKind::Timeout, "not the JSON"),
        (reply(412, json!({ "reason": "no such cluster" })), ErrorKind::Http(412), "no such cluster"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n".into(), ErrorKind::Timeout, "larger than"),
        ("SSH-2.0-OpenSSH\r\n".into(), ErrorKind::Timeout, "not an HTTP response"),
        (String::new(), ErrorKind::Timeout, "timed out waiting"),
    ] {
        let server = Http::start(None, move |_, _| response.clone());
        let client = Client::builder(lab.runtime.clone(), options(&server.url).operation_timeout(ms(4000)));
        opens.push((smol::spawn(refusal(client)), kind, text, server));
    }
    for (open, kind, text, _server) in opens {
        assert_error(&open.await, kind, text);
    }
}

async fn failover_goes_there_and_back_over_http(lab: Lab) {
    let (down, url, spare) = (std::sync::Arc::new(AtomicU32::new(1)), lab.url(), with_http(Broker::builder()));
    let is_down = down.clone();
    let first = Http::start(None, move |_, asked| match is_down.load(Relaxed) {
        0 => reply(200, as_broker(asked, &url, "")),
        _ => reply(503, json!({})),
    });
    let failover = Failover::to(spare.http_url().unwrap()).after(ms(100)).back_after(ms(500));
    let producer =
        lab.client_with(options(&first.url).failover(failover).keep_alive(ms(200))).producer("t").await.unwrap();
    producer.send("there").await.unwrap();
    assert_eq!(spare.stored("t").len(), 1);
    down.store(0, Relaxed);
    lab.eventually(|| lab.broker().connections().iter().any(|connection| connection.producers > 0)).await;
    producer.send("back").await.unwrap();
    assert_eq!(lab.broker().stored("t").len(), 1);
}
