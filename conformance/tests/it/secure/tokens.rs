use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use geminga::auth::{AuthContext, AuthStep, Authentication, Token, from_plugin};
use geminga::runtime::{BoxFuture, Socket};
use geminga::*;
use geminga_broker::{Broker, sign_token};
use geminga_conformance::{Lab, embedded};
use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;

use super::pki::Pki;
use super::servers::{forward, listen, serve};
use super::{
    HOUR, SECRET, UNAUTHENTICATED, UNAUTHORIZED, assert_error, builder, guarded, options, refusal, round_trip, token,
};
use crate::ms;

embedded! {
    a_token_comes_from_text_a_file_or_plugin_parameters, a_bad_token_fails_the_first_open_at_once,
    a_refresh_keeps_the_connection_through_an_outage, a_supplier_that_never_answers_is_dropped,
    a_method_of_several_steps_keeps_its_state_per_connection, plugins_send_what_the_java_client_sends,
}

async fn a_token_comes_from_text_a_file_or_plugin_parameters(lab: Lab) {
    let (broker, pki, token) = (guarded().start().unwrap(), Pki::empty(), token(HOUR));
    let file = pki.write("a token", format!("\u{feff}{token}\r\n"));
    round_trip(builder(&lab, broker.url()).authentication(Token::text(&token))).await;
    round_trip(builder(&lab, broker.url()).authentication(Token::file(&file))).await;
    let url = format!("file://{}", file.display());
    for parameters in [&token, &format!("token:{token}"), &url, &format!(r#"{{"token":"{token}"}}"#)] {
        let plugin = from_plugin("org.apache.pulsar.client.impl.auth.AuthenticationToken", parameters).unwrap();
        round_trip(builder(&lab, broker.url()).authentication(plugin)).await;
    }
}

async fn a_bad_token_fails_the_first_open_at_once(lab: Lab) {
    let (broker, pki, rejected) = (guarded().start().unwrap(), Pki::empty(), ErrorKind::CredentialsRejected);
    for (token, kind, text) in [
        (Token::text(sign_token("another secret", "admin", None)), UNAUTHENTICATED, "AuthenticationError"),
        (Token::text(sign_token(SECRET, "nobody", None)), UNAUTHORIZED, "AuthorizationError"),
        (Token::file(pki.path("nowhere")), rejected, "nowhere"),
        (Token::file(pki.write("empty", "\n")), rejected, "is empty"),
        (Token::file(pki.write("lines", "a\nb")), rejected, "one line"),
        (Token::supplier(move || async move { Err(Error::new(rejected, "no such user")) }), rejected, "no such user"),
    ] {
        assert_error(&refusal(builder(&lab, broker.url()).authentication(token)).await, kind, text);
    }
}

async fn a_refresh_keeps_the_connection_through_an_outage(lab: Lab) {
    let (broker, calls) = (guarded().start().unwrap(), Arc::new(AtomicU32::new(0)));
    let counter = calls.clone();
    let supplier = Token::supplier(move || {
        std::future::ready(match counter.fetch_add(1, Relaxed) {
            2 => Ok(token(HOUR)),
            5.. => Ok(token(9 * HOUR)),
            _ => Err(Error::new(ErrorKind::CredentialsUnavailable, "the vault is down")),
        })
    });
    let client = builder(&lab, broker.url()).authentication(supplier).build().unwrap();
    let producer = client.producer("t").await.unwrap();
    let connections = broker.totals().connections;
    broker.advance_clock(HOUR);
    lab.eventually(|| calls.load(Relaxed) == 6).await;
    lab.sleep(ms(50)).await;
    producer.send("before the broker's next check").await.unwrap();
    broker.advance_clock(ms(61_000));
    producer.send("after it").await.unwrap();
    assert_eq!((broker.totals().connections, calls.load(Relaxed)), (connections, 6));
}

async fn a_supplier_that_never_answers_is_dropped(lab: Lab) {
    let held = Arc::new(());
    let weak = Arc::downgrade(&held);
    let supplier = Token::supplier(move || {
        let held = weak.upgrade();
        async move { (std::future::pending::<Result<String, Error>>().await, held).0 }
    });
    let options = lab.options().connect_timeout(ms(300)).operation_timeout(ms(2000));
    let client = Client::builder(lab.runtime.clone(), options).authentication(supplier).build().unwrap();
    assert_error(&client.producer("t").await.unwrap_err(), ErrorKind::Timeout, "waiting for credentials");
    lab.eventually(|| Arc::strong_count(&held) == 1).await;
}

/// A broker behind a server that challenges twice, and records each connection's method and data.
pub(super) struct Challenger {
    pub(super) url: String,
    pub(super) heard: Arc<Mutex<Vec<Vec<String>>>>,
    _running: (Broker, smol::Task<()>),
}

impl Challenger {
    pub(super) fn start() -> Self {
        let ((listener, port), heard) = (listen(), Arc::<Mutex<Vec<_>>>::default());
        let url = format!("pulsar://127.0.0.1:{port}");
        let broker = Broker::builder().advertised_url(&url).start().unwrap();
        let (address, log) = (broker.address().unwrap(), heard.clone());
        let task = serve(listener, None, move |mut socket, _| {
            let log = log.clone();
            async move {
                let Command::Connect(connect) = read(&mut socket).await? else { panic!("no CONNECT") };
                let said = |method: &str, data: &[u8]| format!("{method} {}", String::from_utf8_lossy(data));
                let mut heard = vec![said(connect.auth_method_name(), connect.auth_data())];
                for nonce in ["a", "b"] {
                    let challenge = Some(pb::AuthData { auth_method_name: None, auth_data: Some(nonce.into()) });
                    socket.write_all(&frame(pb::CommandAuthChallenge { challenge, ..Default::default() })).await?;
                    let Command::AuthResponse(answer) = read(&mut socket).await? else { panic!("no AUTH_RESPONSE") };
                    let answer = answer.response.unwrap();
                    heard.push(said(answer.auth_method_name(), answer.auth_data()));
                }
                log.lock().unwrap().push(heard);
                let anonymous = pb::CommandConnect { auth_method_name: None, auth_data: None, ..connect };
                forward(socket, address, &frame(anonymous)).await
            }
        });
        Self { url, heard, _running: (broker, task) }
    }
}

async fn read(socket: &mut Box<dyn Socket>) -> std::io::Result<Command> {
    let mut size = [0; 4];
    socket.read_exact(&mut size).await?;
    let mut frame = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut frame).await?;
    Ok(Command::decode(&frame[4..]).unwrap())
}

fn frame(command: impl Into<Command>) -> Vec<u8> {
    let mut bytes = Vec::new();
    command.into().write_frame(&mut bytes);
    bytes
}

async fn a_method_of_several_steps_keeps_its_state_per_connection(lab: Lab) {
    struct Transcript;
    impl Authentication for Transcript {
        fn credentials<'a>(&'a self, context: &'a mut AuthContext) -> BoxFuture<'a, Result<Credentials, Error>> {
            Box::pin(async move {
                let news = if let AuthStep::Challenge(data) = context.step() { data.clone() } else { ">".into() };
                futures_lite::future::yield_now().await;
                let so_far = context.state::<Vec<u8>>();
                so_far.extend(news);
                Ok(Credentials::new("steps", so_far.clone()))
            })
        }
    }
    let server = Challenger::start();
    let options = options(&server.url).connections_per_broker(2);
    round_trip(Client::builder(lab.runtime.clone(), options).authentication(Transcript)).await;
    assert_eq!(*server.heard.lock().unwrap(), [["steps >", "steps >a", "steps >ab"]; 2]);
}

async fn plugins_send_what_the_java_client_sends(lab: Lab) {
    let (server, basic) = (Challenger::start(), "org.apache.pulsar.client.impl.auth.AuthenticationBasic");
    for (name, parameters, sent) in [
        (basic, r#"{"userId":"ann","password":"a,b:c"}"#, "basic ann:a,b:c"),
        (basic, "userId:ann,password:a,b", "basic ann:a,b"),
        ("", "", "none "),
    ] {
        round_trip(builder(&lab, &server.url).authentication(from_plugin(name, parameters).unwrap())).await;
        assert_eq!(server.heard.lock().unwrap().pop().unwrap(), [sent; 3]);
    }
    for (name, parameters, text) in [
        (basic, "userId:ann", "lack password"),
        (basic, "{", "not JSON"),
        ("token", "", "no token"),
        ("org.apache.pulsar.client.impl.auth.AuthenticationSasl", "", "not supported"),
    ] {
        assert_error(&from_plugin(name, parameters).err().unwrap(), ErrorKind::InvalidSettings, text);
    }
}
