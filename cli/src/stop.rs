//! What ends a command before its work is done: a signal, or a reader of its output that has gone.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use tokio::time::sleep;

use crate::failure::{Exit, Failure, Outcome};
use crate::output;

#[derive(Clone)]
pub(crate) struct Stop(Arc<AtomicUsize>);

impl Stop {
    /// From now on, the first signal is only noted, and a second ends the process.
    pub(crate) fn catch() -> Outcome<Self> {
        let (stop, impatient) = (Self(Arc::default()), Arc::new(AtomicBool::new(false)));
        for (signal, exit) in SIGNALS {
            flag::register_conditional_shutdown(signal, exit as i32, impatient.clone()).map_err(Failure::other)?;
            flag::register_usize(signal, stop.0.clone(), exit as usize).map_err(Failure::other)?;
        }
        let watched = stop.clone();
        tokio::spawn(async move {
            watched.signal().await;
            // `timeout` and `sudo` can deliver one signal twice.
            sleep(Duration::from_millis(250)).await;
            impatient.store(true, Ordering::Relaxed);
        });
        Ok(stop)
    }

    pub(crate) fn signalled(&self) -> Option<Exit> {
        SIGNALS.into_iter().map(|(_, exit)| exit).find(|&exit| exit as usize == self.0.load(Ordering::Relaxed))
    }

    pub(crate) async fn signal(&self) -> Exit {
        until(|| self.signalled()).await
    }

    pub(crate) async fn signal_or_closed_pipe(&self) -> Exit {
        until(|| self.signalled().or_else(|| output::is_closed().then_some(Exit::PipeClosed))).await
    }
}

async fn until(look: impl Fn() -> Option<Exit>) -> Exit {
    loop {
        match look() {
            Some(exit) => return exit,
            None => sleep(Duration::from_millis(50)).await,
        }
    }
}

const SIGNALS: [(i32, Exit); 2] = [(SIGINT, Exit::Interrupted), (SIGTERM, Exit::Terminated)];
