//! Group commit: what waits to be stored, and the replies that wait for it.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use geminga_proto::ErrorCode;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::{Position, ReceiptHead};

use super::commands::Request;
use super::connection::Handle;
use super::timers::Tick;
use super::{Engine, Entry, Refusal};
use crate::store::{Commit, Key, LogId, StoreError, TxnId};

#[derive(Default)]
pub(super) struct Journal {
    appends: Vec<Append>,
    bytes: usize,
    sends: u32,
    trims: Vec<(LogId, u64)>,
    /// Records whose stored value is out of date.
    dirty: BTreeSet<Key>,
    replies: Vec<Reply>,
    /// The steady time by which changes that nobody waits for are stored.
    lazy_until: Option<u64>,
    /// After a failure: the steady time until which the store is left alone and producers are refused.
    pub(super) failed_until: Option<u64>,
}

pub(super) struct Append {
    pub(super) topic: LogId,
    pub(super) entry: Entry,
    pub(super) origin: Origin,
}

pub(super) enum Origin {
    /// If it cannot be stored, the producer is told.
    Producer {
        txn: Option<TxnId>,
        deduplicated: Option<Arc<str>>,
    },
    /// This and the next are retried until they are stored, with the records that changed beside them.
    Marker {
        txn: TxnId,
        aborted: bool,
    },
    Function,
}

pub(super) enum Reply {
    /// Without a position, it is for the next of the producers' appends.
    Receipt { request: Request, head: ReceiptHead },
    /// `promises` means that it may be given only if the commit succeeds. `opens` is ready once it is.
    Answer { request: Request, answer: Box<Command>, promises: bool, opens: Option<Handle> },
}

impl Journal {
    pub(super) fn touch(&mut self, key: Key) {
        self.dirty.insert(key);
    }

    pub(super) fn is_dirty(&self, key: &Key) -> bool {
        self.dirty.contains(key)
    }

    pub(super) fn append(&mut self, append: Append) {
        self.bytes += append.entry.data.len() + mem::size_of::<Append>();
        self.appends.push(append);
    }

    /// Whether the marker of `txn` on `topic` waits to be stored.
    pub(super) fn ends(&self, topic: LogId, txn: TxnId) -> bool {
        self.appends
            .iter()
            .any(|it| it.topic == topic && matches!(it.origin, Origin::Marker { txn: of, .. } if of == txn))
    }

    pub(super) fn trim(&mut self, log: LogId, below: u64) {
        self.trims.push((log, below));
    }

    pub(super) fn reply(&mut self, reply: Reply) {
        self.bytes += mem::size_of::<Reply>();
        self.sends += u32::from(matches!(reply, Reply::Receipt { .. }));
        self.replies.push(reply);
    }

    pub(super) fn due(&self, now: u64) -> Option<u64> {
        if !self.replies.is_empty() {
            return Some(now);
        }
        let due = if self.appends.is_empty() { self.lazy_until } else { Some(now) };
        due.map(|due| due.max(self.failed_until.unwrap_or(0)))
    }
}

impl Engine {
    /// Whether so much waits that the driver should settle before it reads more.
    pub(crate) fn commit_is_full(&self) -> bool {
        self.journal.bytes >= COMMIT_BYTES
    }

    pub(crate) fn fail_commits(&mut self, count: u32) {
        self.failing_commits = count;
    }

    /// How many sends wait for the next commit, and how many commits have been made.
    pub(crate) fn commit_progress(&self) -> (u32, u64) {
        (self.journal.sends, self.totals.commits)
    }

    /// Gives the plain answer to a request after the next commit, behind every earlier receipt.
    pub(super) fn answer_in_turn(&mut self, request: Request, promises: bool) {
        if let Some(answer) = request.reply(None) {
            self.answer_with(request, answer, promises, None);
        }
    }

    pub(super) fn answer_with(
        &mut self,
        request: Request,
        answer: impl Into<Command>,
        promises: bool,
        opens: Option<Handle>,
    ) {
        self.journal.reply(Reply::Answer { request, answer: Box::new(answer.into()), promises, opens });
    }

    pub(super) fn commit_if_due(&mut self) {
        if self.journal.due(self.now.steady).is_some_and(|due| due <= self.now.steady) {
            self.commit();
        }
        self.schedule_lazy_commit();
    }

    pub(super) fn schedule_lazy_commit(&mut self) {
        if !self.journal.dirty.is_empty() || !self.journal.trims.is_empty() {
            self.journal.lazy_until.get_or_insert(self.now.steady + LAZY_COMMIT);
        }
    }

    /// Stores everything that waits, and gives the replies. Clients are told of a failure, so it is not returned.
    pub(crate) fn commit(&mut self) {
        _ = self.try_commit();
    }

    pub(crate) fn try_commit(&mut self) -> Result<(), StoreError> {
        let mut appends = mem::take(&mut self.journal.appends);
        let replies = mem::take(&mut self.journal.replies);
        (self.journal.bytes, self.journal.sends) = (0, 0);
        appends.retain(|append| self.topics.contains_key(&append.topic) || is_from_producer(append));

        let everything = self.write(&mut appends);
        let mut records = everything.clone();
        if let Err(error) = &everything {
            tracing::error!(%error, "the store refused a commit");
            self.totals.store_failures += 1;
            self.journal.failed_until = Some(self.now.steady + RETRY_AFTER);
            for sequence in self.topics.values_mut().flat_map(|topic| topic.sequences.values_mut()) {
                sequence.accepted = sequence.stored;
            }
            // Acks and deletions may fit where messages did not, and they are what frees space.
            if appends.iter().any(is_from_producer) {
                appends.retain(|append| !is_from_producer(append));
                records = self.write(&mut appends);
            }
        }
        if records.is_ok() {
            self.publish(&appends);
        }

        let mut stored = appends.iter().filter(|append| is_from_producer(append));
        for reply in replies {
            match reply {
                Reply::Receipt { request, mut head } => {
                    if let Err(error) = &everything {
                        self.refuse_unstored(request, error);
                        continue;
                    }
                    head.position = head.position.or_else(|| stored.next().map(|append| self.position(append)));
                    if let Some(outbox) = self.conns.outbox(request.conn) {
                        head.write_head(0, outbox.tail());
                    }
                }
                Reply::Answer { request, answer, promises, opens } => {
                    let failure = records.as_ref().err().filter(|_| promises);
                    self.give_answer(request, *answer, opens, failure);
                }
            }
        }
        if records.is_err() {
            self.journal.appends.splice(..0, appends);
        }
        records
    }

    fn position(&self, append: &Append) -> Position {
        self.topics[&append.topic].log.position(append.entry.offset)
    }

    /// Gives the appends their offsets and commits them with the dirty records. On failure the logs are as before.
    fn write(&mut self, appends: &mut [Append]) -> Result<(), StoreError> {
        let mut before = BTreeMap::new();
        let mut commit = Commit { appends: Vec::with_capacity(appends.len()), ..Commit::default() };
        for Append { topic: id, entry, origin } in appends {
            let topic = self.topics.get_mut(id).expect("a topic's sends are committed before it is deleted");
            let log = &mut topic.log;
            before.entry(*id).or_insert_with(|| {
                self.journal.dirty.insert(Key::Topic(*id));
                log.clone()
            });
            if !mem::replace(&mut log.ledger_open, true) {
                self.counters.ledger += 1;
                self.journal.dirty.insert(Key::Counters);
                log.ledgers.push((self.counters.ledger, log.end));
            }
            (entry.offset, entry.messages_before, entry.bytes_before) = (log.end, log.messages, log.bytes);
            entry.stored_at = self.now.calendar;
            log.end += 1;
            log.messages += u64::from(entry.facts.members);
            log.bytes += entry.data.len() as u64;
            match *origin {
                Origin::Producer { txn: Some(txn), .. } => _ = log.open_txns.entry(txn).or_insert(entry.offset),
                Origin::Marker { txn, aborted } => {
                    if let Some(first) = log.open_txns.remove(&txn).filter(|_| aborted) {
                        topic.aborted.entry(txn).or_insert((first, 0)).1 = entry.offset;
                        self.journal.dirty.insert(Key::Aborted(*id, txn));
                    }
                }
                _ => {}
            }
            commit.appends.push((*id, entry.clone()));
        }
        commit.trims.clone_from(&self.journal.trims);
        commit.records = self.journal.dirty.iter().map(|key| (key.clone(), self.encode_record(key))).collect();

        let outcome = if commit.is_empty() {
            Ok(())
        } else if self.failing_commits > 0 {
            self.failing_commits -= 1;
            Err(StoreError("a test has made this commit fail".into()))
        } else {
            self.store.commit(&commit)
        };
        if outcome.is_err() {
            for (id, log) in before {
                self.topics.get_mut(&id).expect("it was just written to").log = log;
            }
            self.journal.lazy_until = Some(self.now.steady);
            return outcome;
        }
        self.totals.commits += u64::from(!commit.is_empty());
        if !commit.trims.is_empty() {
            self.timers.set_tick(self.now.steady, Tick::Tidy);
        }
        self.journal.dirty.clear();
        self.journal.trims.clear();
        self.journal.lazy_until = None;
        Ok(())
    }

    /// Lets consumers and de-duplication know what has been stored.
    fn publish(&mut self, appends: &[Append]) {
        let mut grown = BTreeSet::new();
        for append in appends {
            grown.insert(append.topic);
            let Origin::Producer { deduplicated: Some(name), .. } = &append.origin else { continue };
            if let Some(sequence) = self.topics.get_mut(&append.topic).and_then(|topic| topic.sequences.get_mut(name)) {
                sequence.stored = sequence.accepted;
            }
        }
        for id in grown {
            self.wake_topic(id);
        }
    }

    /// Fails a send, and closes its producer so that no later send can overtake it.
    pub(super) fn refuse_unstored(&mut self, request: Request, error: &StoreError) {
        self.answer_refusal(request, Refusal { code: ErrorCode::PersistenceError, message: error.to_string() });
        self.evict_producer(request.handle(request.owner), None);
    }

    fn give_answer(&mut self, request: Request, answer: Command, opens: Option<Handle>, failure: Option<&StoreError>) {
        let for_producer = matches!(answer, Command::ProducerSuccess(_));
        match (failure, opens) {
            (Some(error), _) => {
                match opens {
                    Some(handle) if for_producer => self.detach_producer(handle),
                    Some(handle) => self.detach_consumer(handle),
                    None => {}
                }
                return self.answer_refusal(request, error.clone().into());
            }
            (None, Some(handle)) => {
                let alive =
                    if for_producer { self.mark_producer_ready(handle) } else { self.mark_consumer_ready(handle) };
                if !alive {
                    let message = "It was closed while it was being opened".into();
                    return self.answer_refusal(request, Refusal { code: ErrorCode::ServiceNotReady, message });
                }
            }
            (None, None) => {}
        }
        self.conns.send(request.conn, answer);
    }

    /// Whether the store takes new messages.
    pub(super) fn check_room(&mut self) -> Result<(), StoreError> {
        if self.journal.failed_until.is_some_and(|until| self.now.steady < until) {
            return Err(StoreError("the broker cannot write to its store".into()));
        }
        if self.store.has_room() { Ok(()) } else { Err(StoreError("the broker's disk is full".into())) }
    }
}

fn is_from_producer(append: &Append) -> bool {
    matches!(append.origin, Origin::Producer { .. })
}

const COMMIT_BYTES: usize = 4 * 1024 * 1024;
/// How long, in milliseconds, an ack that asked for no reply may wait for a commit to share.
const LAZY_COMMIT: u64 = 100;
const RETRY_AFTER: u64 = 1000;
