//! Messages that failed: nacks, ack timeouts, dead letters, and having them handed over again.

use std::time::Duration;

use geminga_proto::MessageId;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::Position;
use geminga_proto::internal::pb;

use super::{Source, Step, to_wire};
use crate::consumer::acks::IDS_PER_FRAME;
use crate::consumer::cursor::position_of;
use crate::consumer::held::{Held, HeldEntries, Member};
use crate::consumer::letters::Letter;
use crate::consumer::redelivery::Attempt;
use crate::consumer::{Common, Note};
use crate::context::Cx;
use crate::time::Time;
use crate::{Error, Message};

impl Source {
    /// Counts a failure of a message that the application has. `delay` stands in for the consumer's own.
    pub(in crate::consumer) fn nack(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        id: MessageId,
        delay: Option<Duration>,
    ) {
        let position = position_of(id);
        let Some(size) = self.held.named_by(id).map(Held::size) else {
            return;
        };
        for index in id.batch_index().map_or(0..size, |index| index..index + 1) {
            self.failed(cx, common, position, index, delay);
        }
        self.arm_redelivery(cx);
    }

    /// Gives up an unacknowledged message, whatever attempts it has left. An id without a batch index names all the
    /// unacknowledged members of its entry. Either all of them are copied, or none is.
    pub(in crate::consumer) fn dead_letter(&mut self, common: &mut Common, id: MessageId) -> Result<(), Error> {
        let refuse = |why: &str| Error::call(format_args!("{id} cannot be dead-lettered: {why}"));
        let not_held = || refuse("it is acknowledged, or this consumer does not hold it");
        let held = self.held.named_by(id).ok_or_else(not_held)?;
        let (mut messages, mut is_under_way) = (Vec::new(), false);
        for index in id.batch_index().map_or(0..held.size(), |index| index..index.saturating_add(1)) {
            match held.state(index) {
                Member::Acked | Member::Withheld => {}
                Member::GivenUp => is_under_way = true,
                Member::Retrying => return Err(refuse("it is on its way to the retry topic, and will come again")),
                Member::Open | Member::Working | Member::Recalled | Member::Waiting => {
                    let message = held.message(index).ok_or_else(|| {
                        refuse("it was dropped, and the receive budget had no room for a copy; nack it instead")
                    })?;
                    if let Some(why) = message.why_not_copyable() {
                        return Err(refuse(why));
                    }
                    messages.push(message);
                }
            }
        }
        if messages.is_empty() && !is_under_way {
            return Err(not_held());
        }
        for message in &messages {
            self.forward(common, message, None);
        }
        Ok(())
    }

    fn failed(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        position: Position,
        index: u32,
        delay: Option<Duration>,
    ) {
        let Some(held) = self.held.entries.get(&position) else { return };
        if !matches!(held.state(index), Member::Working | Member::Recalled) {
            return;
        }
        // A message that cannot be copied now comes again, and is given up on arrival if its attempts are over.
        let policy = common.options.dead_letter.as_ref();
        let message = policy.and_then(|_| held.message(index)).filter(|it| it.why_not_copyable().is_none());
        let earlier_failures = message.as_ref().map_or(held.failures(index), |message| message.attempt() - 1);
        let delay = delay.unwrap_or_else(|| common.options.nack_delay.delay(earlier_failures));
        match policy.zip(message) {
            Some((policy, message)) if message.attempt() >= policy.max_attempts => self.forward(common, &message, None),
            // A copy gets a new checksum, so damaged bytes would come back from the retry topic as a sound message.
            Some((policy, message)) if policy.through_retry_topic && !message.is_damaged() => {
                self.forward(common, &message, Some(delay));
            }
            _ => self.wait_to_redeliver(cx, common, position, index, delay),
        }
    }

    fn wait_to_redeliver(&mut self, cx: &mut Cx<'_>, common: &Common, position: Position, index: u32, delay: Duration) {
        let Some(held) = self.held.entries.get_mut(&position) else { return };
        held.count_failure(index);
        held.set_failed(index, Member::Waiting);
        self.clocks.nack(cx.io.now(), delay, position, index);
        // One nack is seldom the last, and with the bytes at hand the next need not rewind the whole subscription.
        self.keeps_originals |= !common.options.kind.is_shared();
    }

    /// Has a copy published: to the retry topic with a delay, or else to the dead-letter topic.
    pub(super) fn forward(&mut self, common: &mut Common, message: &Message, delay: Option<Duration>) {
        let Some(held) = self.held.entries.get_mut(&position_of(message.id())) else { return };
        held.set_failed(message.index(), if delay.is_some() { Member::Retrying } else { Member::GivenUp });
        common.notes.push_back(Note::Forward(Box::new(Letter::new(message, delay))));
    }

    /// The copy is stored, so the original can go.
    pub(in crate::consumer) fn forwarded(&mut self, cx: &mut Cx<'_>, common: &Common, id: MessageId) {
        if self.is_forwarding(id) {
            self.ack(cx, common, id, false);
        }
    }

    /// The retry topic cannot take the copy, so the failure is treated as without one.
    pub(in crate::consumer) fn not_forwarded(
        &mut self,
        cx: &mut Cx<'_>,
        common: &Common,
        id: MessageId,
        delay: Duration,
    ) {
        if self.is_forwarding(id) {
            self.wait_to_redeliver(cx, common, position_of(id), id.batch_index().unwrap_or(0), delay);
            self.arm_redelivery(cx);
        }
    }

    /// It is not if a seek has made the message new again.
    fn is_forwarding(&self, id: MessageId) -> bool {
        let held = self.held.entries.get(&position_of(id));
        held.is_some_and(|held| matches!(held.state(id.batch_index().unwrap_or(0)), Member::Retrying | Member::GivenUp))
    }

    /// The consumer is closing. A drain waits for what the application has, so no timeout may take that from it.
    pub(in crate::consumer) fn stop_delivering(&mut self, cx: &mut Cx<'_>) {
        self.drop_queue(cx);
        self.clocks.forget_timeouts();
    }

    pub(super) fn start_ack_timeout(&mut self, cx: &mut Cx<'_>, timeout: Duration, attempt: Attempt) {
        self.clocks.trim(|attempt| is_running(&self.held, attempt));
        self.clocks.hand_over(cx.io.now(), timeout, attempt);
        cx.io.timers().set_no_later(&mut self.redelivery_timer, self.clocks.next(), self.target);
    }

    pub(super) fn arm_redelivery(&mut self, cx: &mut Cx<'_>) {
        self.clocks.trim(|attempt| is_running(&self.held, attempt));
        let next_look = if self.rewind_pace.is_wanted() { cx.io.now() + REWIND_LOOK } else { Time::NEVER };
        match self.clocks.next().min(next_look) {
            Time::NEVER => cx.io.timers().cancel(&mut self.redelivery_timer),
            at => cx.io.timers().set_no_later(&mut self.redelivery_timer, at, self.target),
        }
    }

    pub(super) fn redeliver_due(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        let now = cx.io.now();
        while let Some(attempt) = self.clocks.pop_timeout(now) {
            if is_running(&self.held, &attempt) {
                self.failed(cx, common, attempt.position, attempt.index, Some(Duration::ZERO));
            }
        }
        // Only this consumer can get the messages of an Exclusive subscription, or of a Failover one on which it is
        // active. So it hands them over again by itself, if it has them and they were not unreadable.
        let can_deliver = self.attachment.binding().is_some() && matches!(self.step, Step::Live) && !common.draining;
        let is_sole_consumer = !common.options.kind.is_shared() && self.active != Some(false);
        let mut from_broker = Vec::new();
        while let Some((position, index)) = self.clocks.pop_nack(now) {
            let Some(held) = self.held.entries.get_mut(&position) else { continue };
            if held.state(index) != Member::Waiting {
                continue;
            }
            held.set(index, Member::Open);
            let at_hand = if can_deliver && is_sole_consumer { held.message(index) } else { None };
            match at_hand.filter(Message::is_sound) {
                Some(message) => self.again.push_back(message),
                None => from_broker.push(position),
            }
        }
        if common.options.kind.is_shared() {
            self.redeliver(cx, common, from_broker);
        } else if can_deliver {
            if !from_broker.is_empty() {
                self.rewind_pace.want();
            }
            if self.rewind_pace.is_due(self.has_queued()) {
                self.held.expect_all();
                self.rewind(cx, common);
            }
        }
        self.offer(cx, common);
        self.arm_redelivery(cx);
    }

    /// The next nacked message that is handed over again without the broker.
    pub(super) fn next_again(&mut self, cx: &mut Cx<'_>, common: &mut Common) -> Option<Message> {
        while let Some(message) = self.again.pop_front() {
            let (position, index) = (position_of(message.id()), message.index());
            // It may have been acknowledged while it waited, or have come from the broker after all.
            let Some(held) = self.held.entries.get_mut(&position).filter(|it| it.state(index) == Member::Open) else {
                continue;
            };
            let failures = held.hand_over(index);
            if let Some(timeout) = common.options.ack_timeout {
                self.start_ack_timeout(cx, timeout, Attempt { position, index, failures });
            }
            return Some(message.after_failures(failures));
        }
        None
    }

    /// Asks for these entries again. While detached there is no need: the next attachment gets them anyway.
    pub(super) fn redeliver(&mut self, cx: &mut Cx<'_>, common: &mut Common, mut entries: Vec<Position>) {
        if entries.is_empty() || self.attachment.binding().is_none() || common.draining {
            return;
        }
        if !common.options.kind.is_shared() {
            self.held.expect_all();
            return self.rewind(cx, common);
        }
        entries.sort_unstable();
        entries.dedup();
        let mut all = Vec::with_capacity(entries.len());
        for last in entries {
            if let Some(held) = self.held.entries.get_mut(&last) {
                held.expect();
            }
            all.extend(self.chunks.spans.get(&last).map_or(&[last][..], Vec::as_slice));
        }
        self.flush_acks(cx);
        for some in all.chunks(IDS_PER_FRAME) {
            self.request_redelivery(cx, some, None);
        }
    }

    /// Has everything unacknowledged handed over again, whoever has it.
    pub(in crate::consumer) fn redeliver_all(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        if !self.tracked {
            return;
        }
        self.held.reopen_all(Member::Open);
        self.clocks.forget_timeouts();
        // On a shared subscription the broker counts the request as a failure of each entry, even of those that were
        // only fetched ahead, and that count leads to dead letters. It counts nothing for a consumer that leaves.
        let counts_failures = common.options.kind.is_shared() && common.options.dead_letter.is_some();
        if counts_failures && common.options.durable && self.attachment.binding().is_some() {
            self.flush_acks(cx);
            self.reattach(cx, common);
        } else {
            self.rewind(cx, common);
        }
    }

    /// A new epoch tells what was in flight from what comes after. A cumulative ack of the former would skip messages.
    fn rewind(&mut self, cx: &mut Cx<'_>, common: &Common) {
        let single = !common.options.kind.is_shared();
        self.rewind_pace.rewound(self.permits.bytes_ahead());
        self.flush_acks(cx);
        self.drop_queue(cx);
        if self.attachment.binding().is_some() {
            self.epoch += u64::from(single);
            self.request_redelivery(cx, &[], single.then_some(self.epoch));
            self.top_up(cx, common);
        }
    }

    /// No positions at all means everything.
    fn request_redelivery(&self, cx: &mut Cx<'_>, positions: &[Position], consumer_epoch: Option<u64>) {
        let Some(binding) = self.attachment.binding() else { return };
        let message_ids = positions.iter().copied().map(to_wire).collect();
        let command =
            pb::CommandRedeliverUnacknowledgedMessages { consumer_id: binding.wire.0, message_ids, consumer_epoch };
        cx.write(binding.link, |out| Command::from(command).write_frame(out));
    }
}

fn is_running(held: &HeldEntries, attempt: &Attempt) -> bool {
    let own = held.entries.get(&attempt.position);
    own.is_some_and(|held| {
        held.state(attempt.index) == Member::Working && held.failures(attempt.index) == attempt.failures
    })
}

/// How long a rewind that must wait does so before it is weighed again.
const REWIND_LOOK: Duration = Duration::from_millis(100);
