//! The contract's own rules: capabilities, bad arguments, and brokers that are not there.

use std::io::Write as _;
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::call::Trial;
use crate::outcome::{Expecting as _, Outcome, holds, same};
use crate::runner::cases;
use crate::wire::numbers::kind;

cases!(
    /// `capabilities` gives a name and at least one role, without touching the network.
    fn capabilities(trial: &Trial) -> Outcome {
        let tap = trial.tap()?;
        let printed = trial.call("capabilities").via(&tap).run()?;
        holds(printed.values("name").any(|name| !name.is_empty()), "a `name=`", &printed)?;
        let roles: Vec<_> = printed.values("roles").flat_map(|roles| roles.split(',')).collect();
        holds(
            !roles.is_empty() && roles.iter().all(|role| ["producer", "consumer"].contains(role)),
            "known roles",
            roles,
        )?;
        same("connections made", tap.seen(kind::CONNECT).len(), 0)
    }

    /// An unknown verb and a missing argument are failures.
    fn bad_arguments_fail(trial: &Trial) -> Outcome {
        trial.call("pulsate TOPIC").fails()?;
        trial.call("metadata").fails().map(drop)
    }

    /// A record that is not hex is a failure, and nothing is sent.
    fn bad_record_fails(trial: &Trial) -> Outcome {
        trial.call("produce TOPIC -1 receipt 6z").fails()?;
        same("messages stored", trial.stored()?.len(), 0)
    }

    /// Options that clash are a failure.
    fn clashing_options_fail(trial: &Trial) -> Outcome {
        trial.call("produce TOPIC -1 receipt 61 --chunk 100 --batch 5").fails().map(drop)
    }

    /// A server that closes every connection is a failure, not a refusal.
    fn closing_server_fails(trial: &Trial) -> Outcome {
        against(trial, |_| None)
    }

    /// A server that never answers is a failure, within the time limit.
    fn silent_server_fails(trial: &Trial) -> Outcome {
        against(trial, Some)
    }

    /// A server that speaks another protocol is a failure.
    fn foreign_server_fails(trial: &Trial) -> Outcome {
        against(trial, |mut socket| socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").ok().map(|()| socket))
    }
);

/// Calls the client against a server of our own, which keeps open the connections that `greet` gives back.
fn against(trial: &Trial, greet: fn(TcpStream) -> Option<TcpStream>) -> Outcome {
    let listener = TcpListener::bind("127.0.0.1:0").expecting("a free port")?;
    listener.set_nonblocking(true).expecting("a listener")?;
    let url = format!("pulsar://{}", listener.local_addr().expecting("a listener")?);
    let (_running, stopped) = mpsc::channel::<()>();
    thread::spawn(move || {
        let mut open = Vec::new();
        while stopped.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
            open.extend(listener.accept().ok().and_then(|(socket, _)| greet(socket)));
        }
    });
    trial.call("metadata TOPIC --timeout 2").at(&url).fails().map(drop)
}
