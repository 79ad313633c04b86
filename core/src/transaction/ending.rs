//! How far the end of a transaction has come, and what each answer of its coordinator means for it.

use geminga_proto::ErrorCode;

use crate::error::{Error, ErrorKind};
use crate::ids::OperationId;
use crate::participation::aborted;
use crate::quirks::{self, TransactionStatus};

/// A commit or an abort that is under way.
pub(super) struct Ending {
    /// What the application has asked for. A commit becomes an abort if the transaction is doomed before it is sent.
    wanted: Action,
    /// Those who wait for the outcome.
    operations: Vec<OperationId>,
    commit: Commit,
}

/// The two ways to end a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Commit,
    Abort,
}

/// How far a commit is known to have come.
#[derive(Clone, Copy, PartialEq)]
enum Commit {
    /// Only this client commits the transaction, so it cannot be committed.
    NotSent,
    /// No refusal shows that it had no effect. A coordinator that moves in mid-commit answers
    /// `TransactionCoordinatorNotFound` or `TransactionNotFound`, and its successor completes the commit.
    Sent,
    /// The coordinator has logged its decision to commit, which nothing can undo.
    Decided,
}

impl Ending {
    pub(super) fn new(wanted: Action, operation: Option<OperationId>) -> Self {
        Self { wanted, operations: operation.into_iter().collect(), commit: Commit::NotSent }
    }

    /// The application has asked again. It can wait for the same end, but cannot change it.
    pub(super) fn ask_again(&mut self, action: Action, operation: Option<OperationId>) -> Result<(), Error> {
        if action != self.wanted {
            return Err(Error::closed("transaction"));
        }
        self.operations.extend(operation);
        Ok(())
    }

    /// What the next END_TXN asks for. Once a commit has been sent it may have taken effect, so no abort follows it.
    pub(super) fn send(&mut self, doom: Option<&Error>) -> Action {
        if self.commit == Commit::NotSent {
            if self.wanted == Action::Abort || doom.is_some() {
                return Action::Abort;
            }
            self.commit = Commit::Sent;
        }
        Action::Commit
    }

    /// The coordinator has done what the last END_TXN asked for.
    pub(super) fn confirmed(&self, doom: Option<&Error>) -> Outcome {
        if self.commit == Commit::NotSent { self.aborted(doom) } else { Outcome::Committed }
    }

    /// The transaction is aborted. That is a failure only for a caller who wanted a commit.
    pub(super) fn aborted(&self, doom: Option<&Error>) -> Outcome {
        match (self.wanted, doom) {
            (Action::Commit, Some(cause)) => Outcome::Failed(aborted(cause)),
            _ => Outcome::Aborted,
        }
    }

    /// The coordinator has refused the last END_TXN, with a code that is not worth a retry as such.
    pub(super) fn refused(&mut self, refusal: Error, doom: Option<&Error>) -> Verdict {
        if self.commit == Commit::NotSent {
            return Verdict::End(self.abort_refused(refusal, doom));
        }
        match quirks::transaction_status(&refusal) {
            Some(TransactionStatus::Committed) => Verdict::End(Outcome::Committed),
            // Two commits have met. The next is answered when the messages are released.
            Some(TransactionStatus::Committing) => {
                self.commit = Commit::Decided;
                Verdict::AskAgain(refusal)
            }
            Some(TransactionStatus::Aborted) => Verdict::AbortedByCoordinator(refusal),
            // The coordinator forgets a transaction that has ended, whichever way it went.
            None if self.commit == Commit::Decided && refusal.code() == Some(ErrorCode::TransactionNotFound) => {
                Verdict::End(Outcome::Committed)
            }
            None => Verdict::Unknown(refusal),
        }
    }

    fn abort_refused(&self, refusal: Error, doom: Option<&Error>) -> Outcome {
        match (refusal.code(), quirks::transaction_status(&refusal)) {
            // It has ended, and no commit was ever sent.
            (Some(ErrorCode::TransactionNotFound), _) | (_, Some(TransactionStatus::Aborted)) => self.aborted(doom),
            (Some(ErrorCode::InvalidTxnStatus), _) => {
                let text = "the coordinator would not abort the transaction, and its outcome is unknown";
                Outcome::Failed(Error::new(ErrorKind::OutcomeUnknown, text).because(refusal))
            }
            _ => self.given_up(refusal, doom),
        }
    }

    /// The coordinator is no longer asked. It aborts the transaction at its timeout, unless a commit got through.
    pub(super) fn given_up(&self, error: Error, doom: Option<&Error>) -> Outcome {
        Outcome::Failed(match (self.commit, self.wanted) {
            (Commit::Sent | Commit::Decided, _) => unknown(error),
            (Commit::NotSent, Action::Commit) => aborted(doom.unwrap_or(&error)),
            (Commit::NotSent, Action::Abort) => error,
        })
    }

    pub(super) fn into_operations(self) -> Vec<OperationId> {
        self.operations
    }
}

/// How a transaction has ended, for those who wait for it.
pub(super) enum Outcome {
    Committed,
    /// It is aborted, as was asked.
    Aborted,
    Failed(Error),
}

/// What a refusal of END_TXN leads to.
pub(super) enum Verdict {
    End(Outcome),
    AskAgain(Error),
    /// The transaction's timeout or an administrator got there before the commit.
    AbortedByCoordinator(Error),
    /// The refusal does not show whether an earlier try of the commit got through.
    Unknown(Error),
}

pub(super) fn unknown(cause: Error) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, "the commit was sent, and its outcome is unknown").because(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn not_found() -> Error {
        Error::new(ErrorKind::Refused(ErrorCode::TransactionNotFound), "")
    }

    fn failure(outcome: Outcome) -> Option<ErrorKind> {
        match outcome {
            Outcome::Failed(error) => Some(error.kind()),
            Outcome::Committed | Outcome::Aborted => None,
        }
    }

    #[test]
    fn a_doom_turns_a_commit_into_an_abort_only_before_it_is_sent() {
        let doom = Error::timeout("sending");
        let mut ending = Ending::new(Action::Commit, None);
        assert_eq!(ending.send(Some(&doom)), Action::Abort);
        assert_eq!(failure(ending.confirmed(Some(&doom))), Some(ErrorKind::TransactionAborted));

        let mut ending = Ending::new(Action::Commit, None);
        assert_eq!(ending.send(None), Action::Commit);
        assert_eq!(ending.send(Some(&doom)), Action::Commit);
        assert!(matches!(ending.confirmed(Some(&doom)), Outcome::Committed));
        assert_eq!(failure(ending.given_up(doom, None)), Some(ErrorKind::OutcomeUnknown));
    }

    #[test]
    fn a_forgotten_transaction_counts_as_committed_only_after_that_was_decided() {
        let mut ending = Ending::new(Action::Commit, None);
        ending.send(None);
        assert!(matches!(ending.refused(not_found(), None), Verdict::Unknown(_)));
        let text = "Expect Txn `(1,2)` to be in OPEN status but it is in COMMITTING status";
        let committing = Error::new(ErrorKind::Refused(ErrorCode::InvalidTxnStatus), text);
        assert!(matches!(ending.refused(committing, None), Verdict::AskAgain(_)));
        assert!(matches!(ending.refused(not_found(), None), Verdict::End(Outcome::Committed)));
    }

    #[test]
    fn an_abort_stays_an_abort() {
        let mut ending = Ending::new(Action::Abort, Some(OperationId(1)));
        assert!(ending.ask_again(Action::Commit, Some(OperationId(2))).is_err());
        assert!(ending.ask_again(Action::Abort, Some(OperationId(3))).is_ok());
        assert_eq!(ending.send(None), Action::Abort);
        assert!(matches!(ending.refused(not_found(), None), Verdict::End(Outcome::Aborted)));
        assert_eq!(ending.into_operations(), [OperationId(1), OperationId(3)]);
    }
}
