//! How long a connection lasts: keep-alive, and tokens that expire.

use std::time::Instant;

use crate::outcome::{Expecting as _, Outcome, Stop, answer, holds, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::{connect, kind};
use crate::wire::{Dialer, Link, Pb};

cases!(
    /// A client that can refresh its token is challenged when that expires, and a fresh one lasts until it does too.
    fn token_expiry_brings_a_challenge(probe: &Probe) -> Outcome {
        let dialer = with_short_token(probe)?;
        let route = dialer.service_route();
        let mut link = dialer.silent_link(&route)?;
        link.greet(dialer.greeting(&route).set(connect::FEATURES, Pb::new().set(1, true)))?;
        for _ in 0..2 {
            let challenge = link.poll(probe.patience() * EXPIRY_WAITS, |frame| frame.kind == kind::AUTH_CHALLENGE)?;
            let data = challenge.expecting("AUTH_CHALLENGE")?.body.message(2).and_then(|data| data.text(2));
            same("the challenge", data.as_deref(), Some("PulsarAuthRefresh"))?;
            link.send(kind::AUTH_RESPONSE, Pb::new().set(2, Pb::pair("token", &probe.short_token()?)))?;
        }
        link.ping()
    }

    /// A client that cannot refresh is cut off when its token expires, and that token then gets AuthenticationError.
    fn token_expiry_cuts_off_the_others(probe: &Probe) -> Outcome {
        let dialer = with_short_token(probe)?;
        let mut link = dialer.service_link()?;
        link.patience *= EXPIRY_WAITS;
        link.expect_close()?;
        same("the answer to the old token", answer(dialer.service_link())?, "AuthenticationError")
    }

    /// An idle connection is pinged once in each keep-alive interval, and stays open while it answers.
    fn answered_pings_keep_it_open(probe: &Probe) -> Outcome {
        let (interval, started, mut link) = (probe.keep_alive()?, Instant::now(), probe.dialer.service_link()?);
        for count in 1..=2 {
            link.poll(interval + probe.patience(), |frame| frame.kind == kind::PING)?.expecting("a PING")?;
            holds(started.elapsed() >= interval * count * 9 / 10, "a PING for each interval", started.elapsed())?;
            link.send(kind::PONG, Pb::new())?;
        }
        link.ping()
    }

    /// A connection that leaves a PING unanswered is closed after a second interval, with no further PING.
    fn unanswered_ping_closes(probe: &Probe) -> Outcome {
        let (interval, started, mut link) = (probe.keep_alive()?, Instant::now(), probe.dialer.service_link()?);
        let next = |link: &mut Link| match link.poll(interval + probe.patience(), |_| true) {
            Ok(Some(frame)) if frame.kind == kind::PING => Ok("PING"),
            Ok(frame) => Ok(frame.map_or("nothing", |_| "another command")),
            Err(Stop::Closed) => Ok("closed"),
            Err(other) => Err(other),
        };
        same("what comes", [next(&mut link)?, next(&mut link)?], ["PING", "closed"])?;
        holds(started.elapsed() >= interval * 18 / 10, "a close after two intervals", started.elapsed())
    }
);

/// Apache Pulsar looks for expired tokens once a minute by default, which is within this many default waits.
const EXPIRY_WAITS: u32 = 8;

fn with_short_token(probe: &Probe) -> Outcome<Dialer> {
    Ok(Dialer { auth: ("token", probe.short_token()?), ..probe.dialer.clone() })
}
