//! The suite against brokers that are wrong on purpose: one thing is distorted, and its belief must go red.

mod table;
mod wrong;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::wrong::Wrong;
use super::GROUPS;
use crate::outcome::{Outcome, Stop};
use crate::probe::Probe;
use crate::relay::{Action, Relay, locked, on_each};
use crate::runner::{Case, explain};
use crate::target::Target;

#[test]
fn each_belief_goes_red_without_what_it_guards() {
    let (mut table, survivors) = (table::all(), Mutex::new(Vec::new()));
    let paired = GROUPS.iter().copied().flatten().map(|case| {
        let row = table.iter().position(|(name, _)| *name == case.name());
        (case, table.remove(row.unwrap_or_else(|| panic!("{} has no distortion", case.name()))).1)
    });
    let queue = Mutex::new(paired.collect::<Vec<_>>().into_iter());
    assert!(table.is_empty(), "{} is no belief", table[0].0);
    let next = || locked(&queue).next();
    let work = || {
        while let Some((case, wrong)) = next() {
            let verdict = goes_red(case, wrong).map_err(|why| format!("{}: {why}", case.name()));
            locked(&survivors).extend(verdict.err());
        }
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(work))));
    assert!(locked(&survivors).is_empty(), "{:#?}", locked(&survivors));
}

fn goes_red(case: &Case<Probe>, wrong: Wrong) -> Result<(), String> {
    // These two turn on where bytes are cut, which no relay leaves as it was.
    let direct = matches!(&*case.name(), "dispatch/early-flow-is-lost" | "connection/ping-without-body-closes");
    let faithful = (!direct).then(|| Wrong::Frames(0, Box::new(|_| Action::Pass)));
    run(case, faithful, Duration::from_secs(10)).map_err(|stop| format!("undistorted, {:?}", explain(stop)))?;

    let (wrong, took_effect) = watched(wrong);
    match run(case, Some(wrong), Duration::from_secs(3)) {
        Ok(()) | Err(Stop::NotApplicable(_)) => Err("it does not notice".into()),
        Err(stop) if !took_effect.load(Relaxed) => Err(format!("before its distortion, {:?}", explain(stop))),
        Err(stop) => {
            println!("{}: {:?}", case.name(), explain(stop));
            Ok(())
        }
    }
}

/// The flag says whether a frame was changed.
fn watched(wrong: Wrong) -> (Wrong, Arc<AtomicBool>) {
    let Wrong::Frames(kind, mut act) = wrong else { return (wrong, Arc::new(true.into())) };
    let flag = Arc::new(AtomicBool::new(false));
    let changed = flag.clone();
    let act = move |frame: &mut _| {
        let (before, action) = (crate::wire::Frame::encode(frame), act(frame));
        changed.fetch_or(!matches!(action, Action::Pass) || frame.encode() != before, Relaxed);
        action
    };
    (Wrong::Frames(kind, Box::new(act)), flag)
}

fn run(case: &Case<Probe>, wrong: Option<Wrong>, patience: Duration) -> Outcome {
    let target =
        Target { remote: None, namespace: "public/default".into(), patience, server_version: Default::default() };
    let mut probe = Probe::new(&target, &case.name())?;
    let mut relay = None;
    match wrong {
        Some(Wrong::Frames(kind, act)) => {
            // A relay shows the broker its own credentials.
            if case.name().starts_with("liveness/token") {
                probe.dialer.auth = ("token", probe.short_token()?);
            }
            probe.dialer = relay.insert(Relay::start(&probe.dialer, None, on_each(kind, act))?).dialer()?;
        }
        Some(Wrong::Admin(tampering)) => drop(probe.admin()?.tampering.set(tampering)),
        Some(Wrong::Deaf) => probe.dialer.service = wrong::deaf_server(),
        None => {}
    }
    (case.run)(&probe)
}
