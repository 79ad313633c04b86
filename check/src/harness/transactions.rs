//! The option `--txn`.

use super::call::Trial;
use super::consume::left;
use crate::outcome::{Outcome, answer, eventually, holds, same};
use crate::runner::cases;
use crate::wire::numbers::kind;
use crate::wire::{Coordinator, Entry, Mode};

cases!(
    /// Committed sends are delivered, and each was sent in the transaction.
    fn commits_sends(trial: &Trial) -> Outcome {
        sends(trial, "commit", "abc.")
    }

    /// Aborted sends are not delivered, and do not hold later messages back.
    fn aborts_sends(trial: &Trial) -> Outcome {
        sends(trial, "abort", ".")
    }

    /// Committed acks apply, also to the members of a batch.
    fn commits_acks(trial: &Trial) -> Outcome {
        acks(trial, "commit")?;
        let backlog = || trial.subscription(Mode::Exclusive).attach(&trial.dialer)?.expect_backlog(1);
        eventually(trial.patience(), "the answer to the next consumer", "accepted", || answer(backlog()))?;
        left(trial, "e")
    }

    /// Aborted acks do not apply.
    fn aborts_acks(trial: &Trial) -> Outcome {
        acks(trial, "abort")?;
        left(trial, "abcde")
    }
);

fn sends(trial: &Trial, end: &str, expected: &str) -> Outcome {
    Coordinator::connect(&trial.dialer)?;
    let tap = trial.tap()?;
    trial.call(format!("produce TOPIC -1 receipt 61,62,63 --txn {end}")).via(&tap).run()?;
    let outside = tap.seen(kind::SEND).iter().filter(|frame| frame.body.number(4).is_none()).count();
    same("sends outside the transaction", outside, 0)?;
    trial.publish(".")?;
    trial.consumer(Mode::Exclusive)?.take(expected).map(drop)
}

fn acks(trial: &Trial, end: &str) -> Outcome {
    Coordinator::connect(&trial.dialer)?;
    trial.store([Entry::of("a"), Entry::batch_of("bcd"), Entry::of("e")])?;
    let tap = trial.tap()?;
    trial.call(format!("consume TOPIC s 4 --txn {end}")).via(&tap).run()?.expect_letters("abcd")?;
    let inside: Vec<_> = tap.seen(kind::ACK).iter().map(|frame| frame.body.number(6).is_some()).collect();
    let endings: Vec<_> = tap.seen(kind::END_TXN).iter().map(|frame| frame.body.number(4) == Some(1)).collect();
    holds(endings.first() == Some(&(end == "abort")), &format!("the transaction to {end}"), endings)?;
    // A client need not send the acks of a transaction that it aborts first.
    holds(
        (end == "abort" || !inside.is_empty()) && !inside.contains(&false),
        "every ack to be in the transaction",
        inside,
    )
}
