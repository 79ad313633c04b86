//! What a run can do and meet, and how often it did.

use std::fmt;

macro_rules! counted {
    ($($(#[$doc:meta])* $kind:ident { $($name:ident $(= $weight:literal)?,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub(super) enum $kind { $($name,)* }

            impl $kind {
                /// Each, with how likely it is beside the others.
                pub(super) const ALL: &[(Self, usize)] = &[$((Self::$name, 0 $(+ $weight)?),)*];
            }
        )*
    };
}

counted! {
    /// What the world does to a client.
    Fault {
        Cut = 6, CutAtAByte = 6, HalfOpen = 2, BlackHole = 2, StalledWrites = 3, StalledReads = 3, LostReceipts = 3,
        LateReplies = 4, RefusedDials = 2, SilentDials = 1, BrokerDown = 2, Crash = 2, Unload = 5, HandOver = 5,
        ErrorReply = 10, RefusedSend = 5, FailedCommits = 2, Quota = 1, Challenge = 2, CalendarJump = 1,
        UnreliableRequests = 2, ClientKilled = 1, PartitionsAdded = 1, TopicCreated = 1, Terminate = 1,
        PublishLimit = 3, CoordinatorMoves = 4, NotReady = 2, SchemasRefused = 2, Fenced = 3,
    }
    /// What an application does.
    Call {
        Send = 40, Burst = 8, Flush = 3, CloseProducer = 1, Receive = 40, Ack = 20, AckMany = 4, AckCumulative = 4,
        AckConfirmed = 3, Nack = 6, RedeliverAll = 1, Pause = 1, Seek = 2, Ask = 3, Drain = 1, CloseConsumer = 1,
        Begin = 3, AckInTransaction = 4, EndTransaction = 3, DeadLetter = 2,
    }
    /// The rare branches that runs must reach between them.
    Seen {
        PartialWrite, Proxy, Redirect, OlderBroker, ReorderedReply, RequestDeclined, RequestLate, RequestLost, JobRun,
        OpenFailed, OpenCancelled, Stored, Duplicate, NeverSent, Refused, Unknown, SilentRefusal, Resent,
        ProducerFull, BudgetFull, ProducerFailed, Batch, Chunked, Compressed, Received, Redelivered,
        IncompleteReported, DeadLettered, Retried, SeekDone, SeekFailed, ReaderResumed, EndOfTopic, TableChecked,
        AckConfirmed, AcksCheckedAtClose, PermitsCompared, Committed, Aborted, CommitUnknown, CalmRun,
        ProxyRefusal, CoordinatorMoved, NotReady, SchemaRefused, Fenced, BlockNamed, LossToldLater, DeadLetterChecked,
        SchemaCarried, Latin1Copied, KeptBytesChecked, LateSend,
    }
}

/// How often each fault, call and rare branch came up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counters {
    pub(super) faults: [u64; Fault::ALL.len()],
    pub(super) calls: [u64; Call::ALL.len()],
    pub(super) seen: [u64; Seen::ALL.len()],
    /// Refusals that reached a client, by their code on the wire. The last is a code that is not known yet.
    pub(super) codes: [u64; CODES],
}

pub(super) const CODES: usize = 27;

impl Counters {
    /// Adds another run's counts.
    pub fn add(&mut self, other: &Self) {
        let own = self.faults.iter_mut().chain(&mut self.calls).chain(&mut self.seen).chain(&mut self.codes);
        own.zip(other.counts()).for_each(|(own, other)| *own += other);
    }

    /// The names of those that never came up.
    pub fn unreached(&self) -> Vec<String> {
        self.named().filter(|(_, count)| *count == 0).map(|(name, _)| name).collect()
    }

    fn counts(&self) -> impl Iterator<Item = u64> {
        self.faults.iter().chain(&self.calls).chain(&self.seen).chain(&self.codes).copied()
    }

    fn named(&self) -> impl Iterator<Item = (String, u64)> {
        let faults = Fault::ALL.iter().map(|(fault, _)| format!("fault {fault:?}"));
        let calls = Call::ALL.iter().map(|(call, _)| format!("call {call:?}"));
        let seen = Seen::ALL.iter().map(|(seen, _)| format!("seen {seen:?}"));
        let codes = (0..CODES as i32).map(|code| format!("code {}", geminga_core::ErrorCode::from_wire(code)));
        faults.chain(calls).chain(seen).chain(codes).zip(self.counts())
    }
}

impl Default for Counters {
    fn default() -> Self {
        Self { faults: [0; _], calls: [0; _], seen: [0; _], codes: [0; _] }
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named().try_for_each(|(name, count)| writeln!(f, "{count:>12}  {name}"))
    }
}
