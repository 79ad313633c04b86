//! The loop that moves messages from a consumer or a reader to the output.

use std::future::pending;
use std::time::Duration;

use geminga::{Error, ErrorKind, Message, MessageId, State, Status};
use tokio::select;
use tokio::time::sleep;

use super::intake::Limits;
use super::sink::Sink;
use crate::failure::Outcome;

pub(super) trait Feed {
    /// Adds to `out` what is at hand, and waits if that is nothing. If the future is dropped, no message is lost.
    async fn receive(&mut self, out: &mut Vec<Message>, limit: usize) -> Result<(), Error>;

    /// Hears of messages only once they are written out.
    fn written(&self, _ids: &[MessageId]) -> Result<(), Error> {
        Ok(())
    }

    fn status(&self) -> Status;
}

pub(super) async fn pump(feed: &mut impl Feed, sink: &mut Sink, limits: &Limits) -> Outcome {
    let (mut batch, mut ids) = (Vec::new(), Vec::new());
    loop {
        let limit = limits.count.map_or(BATCH, |count| (count - sink.written).min(BATCH));
        if limit == 0 {
            return Ok(());
        }
        let received = select! {
            biased;
            exit = sink.stop.signal_or_closed_pipe() => return Err(exit.into()),
            received = feed.receive(&mut batch, limit as usize) => Some(received),
            () = quiet_for(limits.idle) => None,
        };
        let is_idle = received.is_none() && batch.is_empty();
        ids.clear();
        ids.extend(batch.drain(..).filter(|message| sink.push(message)).map(|message| message.id()));
        sink.flush().await?;
        if let Err(error) = feed.written(&ids) {
            sink.report(&error);
        }
        match received {
            None if is_idle => {
                // An outage is no proof that the topic is quiet.
                let status = feed.status();
                return status
                    .cause()
                    .filter(|_| !status.detached().is_empty())
                    .map_or(Ok(()), |cause| Err(cause.clone().into()));
            }
            None | Some(Ok(())) => {}
            Some(Err(error)) if error.kind() == ErrorKind::EndOfTopic => return Ok(()),
            Some(Err(error)) if is_final(&error, &feed.status()) => return Err(error.into()),
            Some(Err(error)) => sink.report(&error),
        }
    }
}

/// Whether receiving cannot go on after this error.
pub(super) fn is_final(error: &Error, status: &Status) -> bool {
    error.unreadable().is_none() && matches!(status.state(), State::Failed | State::Closed)
}

async fn quiet_for(idle: Option<Duration>) {
    match idle {
        Some(idle) => sleep(idle).await,
        None => pending().await,
    }
}

const BATCH: u64 = 4096;
