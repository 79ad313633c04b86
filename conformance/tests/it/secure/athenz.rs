use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use geminga::auth::{Athenz, Authentication, Token, from_plugin};
use geminga::*;
use geminga_conformance::{Lab, embedded};
use geminga_proto::internal::base64;
use serde_json::json;

use super::pki::Pki;
use super::servers::{Http, acceptor, reply};
use super::tokens::Challenger;
use super::{assert_error, builder, refusal, round_trip};

embedded! { each_way_to_a_role_token_reaches_the_broker, what_zts_refuses_is_reported }

pub(super) const ROLE_TOKEN: &str = "v=Z1;d=pulsar;r=writers;s=c2lnbmVk";

/// A ZTS that knows the service `shop.cart` by its keys `0` (RSA) and `1` (P-256), and is down for its first request.
pub(super) fn zts(pki: &Arc<Pki>, mutual: bool) -> Http {
    let (own, started) = (pki.clone(), AtomicBool::new(false));
    Http::start(Some(acceptor(pki, "server", mutual)), move |_, asked| {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let ntoken = asked.headers.get("athenz-principal-auth");
        match (&*asked.method, asked.target.strip_suffix("/token?minExpiryTime=7200&maxExpiryTime=86400")) {
            _ if !started.swap(true, Relaxed) => reply(503, json!({ "code": 503, "message": "starting" })),
            _ if asked.greeting.chain.is_empty() && !ntoken.is_some_and(|ntoken| is_valid(&own, ntoken, now)) => {
                reply(401, json!({ "code": 401, "message": format!("Invalid credentials: {ntoken:?}") }))
            }
            ("GET", Some("/zts/v1/domain/pulsar")) => {
                reply(200, json!({ "token": ROLE_TOKEN, "expiryTime": now + 7200 }))
            }
            _ => reply(403, json!({ "code": 403, "message": "not included in the requested role(s)" })),
        }
    })
}

/// OpenSSL checks the signature.
fn is_valid(pki: &Pki, ntoken: &str, now: u64) -> bool {
    let (text, signature) = ntoken.split_once(";s=").unwrap();
    let pairs: Vec<_> = text.split(';').map(|pair| pair.split_once('=').unwrap()).collect();
    let (order, field): (String, BTreeMap<_, _>) =
        (pairs.iter().map(|pair| pair.0).collect(), pairs.into_iter().collect());
    let [issued, expires] = ["t", "e"].map(|name| field[name].parse::<u64>().unwrap());
    assert!(!signature.contains(['+', '/', '=']) && u64::from_str_radix(field["a"], 16).is_ok());
    let signature = base64::decode(&signature.replace('.', "+").replace('_', "/").replace('-', "=")).unwrap();
    let mut verify = Command::new("openssl");
    verify.args(["dgst", "-sha256", "-verify"]).arg(pki.path(&format!("service-{}.pub", field["k"])));
    verify.arg("-signature").arg(pki.write("signature", signature)).arg(pki.write("signed", text));
    (&*order, field["v"], field["d"], field["n"]) == ("vdnhatek", "S1", "shop", "cart")
        && (issued <= now + 300 && now < expires && expires <= now + 30 * 86400)
        && verify.output().unwrap().status.success()
}

pub(super) fn pki() -> Arc<Pki> {
    let pki = Pki::new();
    pki.key_pair("service-0", "rsa");
    pki.key_pair("service-1", "prime256v1");
    Arc::new(pki)
}

async fn each_way_to_a_role_token_reaches_the_broker(lab: Lab) {
    let (pki, broker) = (pki(), Challenger::start());
    let (open, mutual) = (zts(&pki, false), zts(&pki, true));
    let signing = |key: &str| Athenz::service_key(&open.url, "pulsar", "Shop", "cart", pki.path(key)).tls(pki.trust());
    let plugin =
        |parameters: String| from_plugin("org.apache.pulsar.client.impl.auth.AuthenticationAthenz", &parameters);
    let file = |name: &str| format!("file:{}", pki.path(name).display());
    let data = format!("data:application/x-pem-file;base64,{}", base64::encode(pki.read("service-0.key").as_bytes()));
    let common = format!("providerDomain:pulsar,caCert:{}", file("ca.pem"));
    let methods: [Box<dyn Authentication>; _] = [
        Box::new(Athenz::role_token(Token::file(pki.write("role", format!("{ROLE_TOKEN}\n"))))),
        Box::new(Athenz::role_token(Token::supplier(async || Ok(ROLE_TOKEN.to_owned())))),
        Box::new(signing("service-0.key")),
        Box::new(signing("service-1.key").key_id("1")),
        plugin(format!("{common},ztsUrl:{},tenantDomain:shop,tenantService:cart,privateKey:{data}", open.url)).unwrap(),
        Box::new(Athenz::certificate(&mutual.url, "pulsar", pki.identity("client")).tls(pki.trust())),
        plugin(format!(
            "{common},ztsUrl:{},x509CertChain:{},privateKey:{}",
            mutual.url,
            file("client.pem"),
            file("client.key")
        ))
        .unwrap(),
    ];
    let sent = format!("athenz {ROLE_TOKEN}");
    for method in methods {
        round_trip(builder(&lab, &broker.url).authentication(method)).await;
        assert_eq!(broker.heard.lock().unwrap().pop().unwrap(), [&*sent; 3]);
    }
    // One outage each, then one request for each client.
    assert_eq!((open.asked("").len(), mutual.asked("").len()), (1 + 3, 1 + 2));
}

async fn what_zts_refuses_is_reported(lab: Lab) {
    let (pki, rejected, setting) = (pki(), ErrorKind::CredentialsRejected, ErrorKind::InvalidSettings);
    let (open, mutual) = (zts(&pki, false), zts(&pki, true));
    let signing = |provider, service, key| Athenz::service_key(&open.url, provider, "shop", service, pki.path(key));
    for (method, kind, text) in [
        (signing("pulsar", "cart", "client.key"), rejected, "Invalid credentials"),
        (signing("other", "cart", "service-0.key"), rejected, "not included"),
        (signing("pulsar", "cart", "service-0.pub"), rejected, "no PEM private key"),
        (signing("pulsar", "cart;n=admin", "service-0.key"), setting, "not a name"),
        (
            Athenz::certificate(&mutual.url, "pulsar", pki.identity("stranger")),
            ErrorKind::Tls(TlsFault::IdentityRejected),
            "ZTS",
        ),
        (
            Athenz::certificate(mutual.url.replace("https", "http"), "pulsar", pki.identity("client")),
            setting,
            "https://",
        ),
    ] {
        assert_error(&refusal(builder(&lab, &lab.url()).authentication(method.tls(pki.trust()))).await, kind, text);
    }
}
