//! The Apache Pulsar that `conformance/run` has started.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::{Once, PoisonError, RwLock, RwLockReadGuard};

/// A share in the running broker. While anyone has one, it is not restarted.
#[derive(Debug)]
pub struct Pulsar {
    share: Option<RwLockReadGuard<'static, ()>>,
}

static RUNNING: RwLock<()> = RwLock::new(());

impl Pulsar {
    /// The namespace that tests use. It keeps messages, and has de-duplication on.
    pub const NAMESPACE: &str = "public/geminga";

    /// Waits until the broker is not being restarted.
    pub fn get() -> Self {
        static PREPARED: Once = Once::new();
        let pulsar = Self { share: Some(RUNNING.read().unwrap_or_else(PoisonError::into_inner)) };
        PREPARED.call_once(|| {
            let path = format!("namespaces/{}", Self::NAMESPACE);
            pulsar.try_admin("PUT", &path, r#"{"bundles":{"numBundles":1},"replication_clusters":["standalone"]}"#);
            pulsar.admin(
                "POST",
                &format!("{path}/retention"),
                r#"{"retentionTimeInMinutes":60,"retentionSizeInMB":-1}"#,
            );
            pulsar.admin("POST", &format!("{path}/deduplication"), "true");
        });
        pulsar
    }

    /// Its service URL.
    pub fn url(&self) -> String {
        variable("PULSAR_SERVICE_URL")
    }

    /// The URL of its admin interface.
    pub fn admin_url(&self) -> String {
        variable("PULSAR_ADMIN_URL")
    }

    /// Makes an admin call that must succeed, and gives the reply.
    pub fn admin(&self, method: &str, path: &str, body: &str) -> String {
        let reply = self.try_admin(method, path, body);
        assert!(reply.starts_with("HTTP/1.1 2"), "{method} {path}: {reply}");
        reply
    }

    /// Waits until all other tests have let go of the broker, and runs `test` with a function that restarts it.
    pub fn alone(&mut self, test: impl FnOnce(&Self, &dyn Fn())) {
        self.share = None;
        let _alone = RUNNING.write().unwrap_or_else(PoisonError::into_inner);
        test(self, &|| {
            assert!(
                Command::new("bash")
                    .args(["-c", &variable("PULSAR_RESTART_COMMAND")])
                    .output()
                    .unwrap()
                    .status
                    .success()
            )
        });
    }

    fn try_admin(&self, method: &str, path: &str, body: &str) -> String {
        let host = self.admin_url().trim_start_matches("http://").to_owned();
        let mut socket = TcpStream::connect(&host).unwrap();
        let headers = format!(
            "Host: {host}\r\nConnection: close\r\nContent-Type: application/json\r\nContent-Length: {}",
            body.len()
        );
        socket.write_all(format!("{method} /admin/v2/{path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").as_bytes()).unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        reply
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run conformance/run"))
}
