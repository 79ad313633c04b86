//! No secret shows in `Debug`, in an error or in a log.

use std::sync::Mutex;

use geminga::auth::{Athenz, Authentication, ClientCertificate, OAuth2, Token, from_plugin};
use geminga::keys::KeyRing;
use geminga::*;
use geminga_conformance::{On, Under, run};
use geminga_proto::internal::base64;

use super::servers::{Front, acceptor};
use super::{HOUR, athenz, builder, guarded, oauth2, options, refusal, round_trip, token};

static SHOWN: Mutex<Option<String>> = Mutex::new(None);

struct Log;

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        SHOWN.lock().unwrap().iter_mut().for_each(|shown| shown.push_str(&String::from_utf8_lossy(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn show<T: std::fmt::Debug>(value: T) -> T {
    let text = format!("{value:?}\n");
    SHOWN.lock().unwrap().get_or_insert_default().push_str(&text);
    value
}

#[test]
fn nothing_shows_a_secret() {
    // This also takes what libraries write through the `log` crate.
    tracing_subscriber::fmt().with_max_level(tracing_subscriber::filter::LevelFilter::TRACE).with_writer(|| Log).init();
    show(());
    run(On::Embedded, Under::Tokio, async |lab| {
        let (pki, good, password) = (athenz::pki(), token(HOUR), "correct horse");
        let (front, key) = (Front::start(guarded(), acceptor(&pki, "server", false)), pki.read("service-0.key"));
        let (issuer, zts) = (oauth2::Server::start(&pki), athenz::zts(&pki, false));
        let web = guarded().http_address(Some("127.0.0.1:0".parse().unwrap())).start().unwrap();
        let identity = Identity::new(pki.read("client.pem"), pki.read("client.key"));
        let secure = || builder(&lab, &front.url).tls(pki.trust()).keys(show(KeyRing::new().private("k", &*key)));

        show(round_trip(show(secure().authentication(show(Token::text(&good))))).await);
        show(round_trip(secure().authentication(show(issuer.method(&pki, oauth2::CLIENT_SECRET)))).await);
        let over_http = show(options(web.http_url().unwrap()).credentials(Credentials::token(&good)));
        show(round_trip(show(Client::builder(lab.runtime.clone(), over_http))).await);
        let signing = |service| Athenz::service_key(&zts.url, "pulsar", "shop", service, &*key).tls(pki.trust());
        let refused: [Box<dyn Authentication>; _] = [
            Box::new(show(Token::text(format!("{good}x")))),
            Box::new(show(Token::file(&good))),
            Box::new(show(Credentials::basic("ann", password))),
            Box::new(show(ClientCertificate::new(identity.clone()))),
            Box::new(show(issuer.method(&pki, password))),
            Box::new(show(OAuth2::new(&issuer.http.url, format!(r#"{{"client_secret":"{password}"}}"#)))),
            Box::new(show(OAuth2::new(&issuer.http.url, format!(r#"data:,"{password}""#)))),
            Box::new(show(signing("cart"))),
            Box::new(show(signing("unknown"))),
        ];
        for method in refused {
            show(refusal(secure().authentication(method)).await);
        }
        show(refusal(secure().tls(show(pki.trust().identity(Identity::new(&*key, &key[..400]))))).await);
        show(from_plugin("basic", &format!(r#"{{"password":"{password}"#)).err().unwrap());
        show(refusal(builder(&lab, &format!("pulsar://ann:{password}@localhost"))).await);

        let shown = SHOWN.lock().unwrap().take().unwrap();
        assert!(shown.contains("connection ended") && shown.contains("invalid_client"), "nothing was watched");
        let line = |pem: &str| pem.lines().nth(2).unwrap().to_owned();
        let ntokens = zts.asked("").into_iter().map(|asked| asked.headers["athenz-principal-auth"].clone());
        let secrets =
            [good.rsplit('.').next().unwrap(), password, oauth2::CLIENT_SECRET, athenz::ROLE_TOKEN].map(str::to_owned);
        let others = [line(&key), line(&pki.read("client.key")), base64::encode(format!("ann:{password}").as_bytes())];
        for secret in
            secrets.into_iter().chain(others).chain(ntokens.map(|it| it.rsplit('=').next().unwrap().to_owned()))
        {
            let as_numbers = format!("{:?}", secret.as_bytes());
            let leak =
                shown.lines().find(|line| line.contains(&secret) || line.contains(as_numbers.trim_matches(['[', ']'])));
            assert_eq!(leak, None);
        }
    });
}
