//! The checks that can be switched off, what switches them off, and how often that happened.
//!
//! An excuse is a state in which a rule applies and a correct client can still break it, because of something that the
//! client cannot know or prevent, or that the model cannot see. A rule that does not apply needs none: a shared
//! subscription promises no order, and a send of unknown fate has no place in one.

use std::collections::BTreeMap;
use std::fmt;

/// How often each check was made, and how often each excuse switched it off.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    checks: BTreeMap<Check, CheckCounts>,
}

impl Tally {
    /// Adds another run's counts.
    pub fn add(&mut self, other: &Self) {
        for (&check, theirs) in &other.checks {
            let own = self.checks.entry(check).or_default();
            own.made += theirs.made;
            for (&excuse, theirs) in &theirs.excused {
                let own = own.excused.entry(excuse).or_default();
                own.switched_off += theirs.switched_off;
                own.needed += theirs.needed;
            }
        }
    }

    /// The names of the checks that an excuse switched off more often than they were made.
    pub fn mostly_excused(&self) -> Vec<String> {
        let checks = self.checks.iter().filter(|(_, counts)| counts.switched_off() > counts.made);
        checks.map(|(check, _)| format!("{check:?}")).collect()
    }

    /// One line for each check: how often it was made, and how often each excuse switched it off.
    pub fn summary(&self) -> String {
        let mut text = format!("{:<16}{:>10}  switched off\n", "check", "made");
        for (check, counts) in &self.checks {
            let excuses: Vec<_> =
                counts.excused.iter().map(|(excuse, counts)| format!("{excuse:?} {}", counts.switched_off)).collect();
            let excuses = if excuses.is_empty() { "never".into() } else { excuses.join(", ") };
            text += &format!("{:<16}{:>10}  {excuses}\n", format!("{check:?}"), counts.made);
        }
        text
    }

    /// Counts a check, and gives whether the run may go on. Every excuse is used through this call.
    #[must_use]
    pub(super) fn passes(&mut self, check: Check, holds: bool, excuse: Option<Excuse>) -> bool {
        let counts = self.checks.entry(check).or_default();
        let Some(excuse) = excuse else {
            counts.made += 1;
            return holds;
        };
        let counts = counts.excused.entry(excuse).or_default();
        counts.switched_off += 1;
        counts.needed += u64::from(!holds);
        true
    }

    /// Counts a finding, and ends the run if it is a breach that nothing excuses.
    pub(super) fn judge(&mut self, finding: Finding) {
        let passes = self.passes(finding.check, finding.breach.is_none(), finding.excuse);
        assert!(passes, "{}", finding.breach.unwrap_or_default());
    }
}

/// A table in Markdown, with a row for each excuse of each check.
impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "| Check | Made | Excuse | Switched off | Would have failed |")?;
        writeln!(f, "|---|--:|---|--:|--:|")?;
        for (check, counts) in &self.checks {
            let mut head = format!("| `{check:?}` | {} |", counts.made);
            if counts.excused.is_empty() {
                writeln!(f, "{head} | | |")?;
            }
            for (excuse, counts) in &counts.excused {
                writeln!(f, "{head} `{excuse:?}` | {} | {} |", counts.switched_off, counts.needed)?;
                head = "| | |".into();
            }
        }
        Ok(())
    }
}

/// A rule that has an excuse. All other rules are plain assertions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Check {
    /// At the end, each message has been given to each subscription that it is owed to, and finished there.
    Delivered,
    /// A message does not lie before the place that its consumer has reached or has sought.
    NotBehind,
    /// No message is passed over on a subscription that keeps order.
    InOrder,
    /// A message that is handed over again has a cause, and is not early.
    Repeat,
    /// Each message that an ACK covers was given up by an application.
    AckAllowed,
    /// The broker has an ack that was confirmed.
    AckConfirmed,
    /// The broker has each ack that came before a close that succeeded.
    AckAtClose,
    /// Each message that was given up before a close that succeeded has its dead letter.
    DeadLetterMade,
    /// A reader that is told that nothing is available has read all of a log.
    ReadToEnd,
    /// A table view that is refreshed has the latest message of a key.
    TableValue,
    /// `usage` counts the bytes that are kept for dead letters.
    KeptBytes,
    /// A client whose applications have finished is charged for no received message.
    ChargeAtRest,
    /// A send that has succeeded is stored.
    SendStored,
    /// Sends are stored in the order in which they were made.
    SendOrder,
    /// A send fails only for its own size or timeout.
    FailureCaused,
    /// A send goes again only after a refusal.
    ResendCaused,
    /// No error says that a peer has broken the protocol.
    NotStricter,
    /// Once the faults have stopped, each producer is ready again or has failed.
    ProducerReady,
    /// Once the faults have stopped, the same producer sends again.
    SendsAgain,
    /// A log is delivered without the simulator's help. Each use of an excuse counts as a check that would have failed.
    Unaided,
    /// A client's close succeeds.
    ClientCloses,
}

/// Why a check cannot hold. Each says what it covers, and what ends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Excuse {
    /// A seek has failed, and the cursor may be at the old place or at the new one. It covers the messages between the
    /// two, in the logs of that seek, and what those logs handed over before the application heard of the failure. It
    /// ends if no SEEK turns out to have reached the broker, and with the next seek that succeeds.
    SeekFailed,
    /// A seek goes to the end of a log, which moves as long as the seek is under way. It covers that log, and ends when
    /// the seek succeeds or, after a failure, when no SEEK is left in flight.
    SeekToEnd,
    /// A seek has overtaken an ack or a question, and has undone it. It covers what came before the seek, in that log.
    CursorMoved,
    /// A broker was made to refuse an ack, and nothing tells a client of that unless it asked for a reply. It covers the
    /// messages of that ack, for one more copy of each. Only a reload is sure to bring them again, so the simulator
    /// unloads that log when the faults stop.
    AckDropped,
    /// The consumer lost its attachment to a log, and with it the acks that were on their way. It covers the acks that
    /// were made before then, in that log, until the broker has read an ACK for them.
    Detached,
    /// A broker keeps the acks of a batch's members in memory, and stores the others only after a moment. It covers the
    /// former if they are from before their log's last unload, and unconfirmed ones from before the last crash.
    Unloaded,
    /// The application has been told that its consumer or a confirmed ack has failed, so the close need not say so again.
    /// It covers that consumer's dead letters, and those of its acks that the broker has not read.
    FailureTold,
    /// A transaction has acknowledged a message, and may give it back. A broker passes over such a message even after a
    /// seek, and the client asks for it again if the ack fails. It covers that entry, for one more copy.
    AckInTransaction,
    /// A coordinator has aborted a transaction. The store hides its sends. The broker sends the entries that it had
    /// acknowledged again, and on Exclusive and Failover all of their log. It covers one more copy of each.
    Aborted,
    /// A send's transaction is aborted or past its timeout, or something else in it may have failed. It covers that send.
    TransactionDoomed,
    /// A broker holds back all that follows the first send of an open transaction. It covers those messages, for a
    /// question that was asked before the transaction was known to have ended.
    OpenTransaction,
    /// A send left in time, and reached its broker after its transaction had ended. That holds its log back until another
    /// transaction ends there, on Apache Pulsar too, so the simulator ends one. It covers that log, once.
    LateSend,
    /// A shared subscription has no epoch, so after `redeliver_all` an entry that was on its way is not told apart from
    /// its copy. It covers one more copy of what was stored by then, on that attachment.
    RedeliverAll,
    /// An entry was reported as unreadable, which makes the client forget which of its messages it has handed over. It
    /// covers that entry, or the copies of that chunked message, for one more copy.
    Unreadable,
    /// A broker starts over when a Failover consumer becomes the active one again. It covers one more copy of what was
    /// stored by then, on that attachment.
    ActiveAgain,
    /// On a shared subscription, the copy that a new attachment brings and the one that an earlier nack, ack timeout or
    /// transactional ack asks for can both come. It covers the entry of that message.
    CrossedCopies,
    /// A broker has sent an entry to another consumer too, whose nack or departure can bring it back. It covers that entry.
    Rival,
    /// A chunked message is stored twice, and a shared subscription has acknowledged it. If the second copy's chunks go
    /// to several consumers, one that had the first copy acknowledges them as a resend. It covers that second copy.
    SpareChunks,
    /// A broker was made to say that a topic does not exist. A consumer drops what it had of that topic, and a pattern
    /// takes it for a new one when it turns up again. It covers what the subscription had been given by then, and a
    /// pattern's first message from each log.
    TopicDenied,
    /// A consumer keeps an entry that the broker never sends again, because another copy of it was acknowledged or a
    /// failed seek has passed it. It covers the client of an open consumer that may not have acknowledged all of such
    /// an entry. If bytes are in fact kept, it also covers the close, which can time out on their dead letter.
    SettledElsewhere,
    /// A broker has refused a send and the client has not heard of it, so the client cannot know that later sends have
    /// overtaken it. It covers that send, until the refusal is heard.
    RefusalUnheard,
    /// The network has dropped a receipt, which does break the protocol. It covers that client's reports of failed sends.
    ReceiptLost,
    /// A fault other than a publish limit has struck a wire, or its broker has refused or closed something on it. It
    /// covers the sends that left on that wire, for their next copy.
    WireDisturbed,
    /// A fault has struck, and the model does not trace which sends it reaches. A publish limit is no such fault. It ends
    /// when the clients have recovered from the last fault.
    FaultStruck,
    /// A producer has asked for a topic to itself, which can keep the others out for good. It covers that topic.
    ExclusiveProducer,
    /// A partition is terminated, and takes no more messages. It covers that topic.
    Terminated,
}

/// The outcome of one check.
pub(super) struct Finding {
    pub(super) check: Check,
    /// How the rule is broken, if it is.
    pub(super) breach: Option<String>,
    pub(super) excuse: Option<Excuse>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct CheckCounts {
    made: u64,
    excused: BTreeMap<Excuse, ExcuseCounts>,
}

impl CheckCounts {
    fn switched_off(&self) -> u64 {
        self.excused.values().map(|counts| counts.switched_off).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct ExcuseCounts {
    switched_off: u64,
    /// How many of those checks would have failed.
    needed: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_breach_without_an_excuse_fails_and_all_are_counted() {
        let mut run = Tally::default();
        assert!(run.passes(Check::Repeat, true, None));
        assert!(!run.passes(Check::Repeat, false, None));
        assert!(run.passes(Check::Repeat, true, Some(Excuse::Rival)));
        assert!(run.passes(Check::Repeat, false, Some(Excuse::Rival)));
        assert!(run.mostly_excused().is_empty());
        assert!(run.passes(Check::Repeat, true, Some(Excuse::Rival)));
        assert_eq!(run.mostly_excused(), ["Repeat"]);

        let mut both = run.clone();
        both.add(&run);
        assert_eq!(both.to_string().lines().last(), Some("| `Repeat` | 4 | `Rival` | 6 | 2 |"));
        assert!(both.summary().ends_with(" 4  Rival 6\n"));
    }
}
