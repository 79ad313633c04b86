//! Which acknowledgements apply, and which are confirmed and ignored.

use crate::outcome::{Outcome, answer, same};
use crate::probe::Probe;
use crate::relay::{Action, Relay, on_each};
use crate::runner::cases;
use crate::wire::numbers::{id, kind};
use crate::wire::{Consumer, Entry, Mode, Position, QUIET, letters};

cases!(
    /// An individual ack removes exactly its entry.
    fn individual_removes_one(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Shared)?;
        consumer.ack([at[1].id(), at[3].id()])?;
        left(probe, consumer, Mode::Shared, "ace")
    }

    /// A cumulative ack removes its entry and all before it.
    fn cumulative_includes_its_entry(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Exclusive)?;
        consumer.ack_through([at[2].id()])?;
        left(probe, consumer, Mode::Exclusive, "de")
    }

    /// An ack of a position beyond the end, of another ledger or of nothing is confirmed, and changes nothing.
    fn unknown_position_is_confirmed(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Shared)?;
        consumer.ack([Position(at[4].0, at[4].1 + 50).id()])?;
        consumer.ack([Position(at[0].0 + 1_000_000, at[0].1).id()])?;
        consumer.ack([])?;
        left(probe, consumer, Mode::Shared, "abcde")
    }

    /// An id beyond the end stops its ACK short: the ids before it apply, those after it do not, and all is confirmed.
    fn bad_id_drops_the_ids_after_it(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Shared)?;
        consumer.ack([at[1].id(), Position(at[4].0, at[4].1 + 50).id(), at[3].id()])?;
        consumer.close()?;
        same("the messages left", letters(&probe.consumer(Mode::Shared)?.drain(3)?), "acde")
    }

    /// A cumulative ack on Shared is confirmed and ignored.
    fn cumulative_on_shared_is_ignored(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Shared)?;
        consumer.ack_through([at[2].id()])?;
        left(probe, consumer, Mode::Shared, "abcde")
    }

    /// A cumulative ack on Key_Shared is confirmed and ignored.
    fn cumulative_on_key_shared_is_ignored(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::KeyShared)?;
        consumer.ack_through([at[2].id()])?;
        left(probe, consumer, Mode::KeyShared, "abcde")
    }

    /// A cumulative ack with two ids is confirmed and ignored.
    fn cumulative_with_two_ids_is_ignored(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Exclusive)?;
        consumer.ack_through([at[1].id(), at[2].id()])?;
        left(probe, consumer, Mode::Exclusive, "abcde")
    }

    /// A cumulative ack beyond the end is confirmed and ignored.
    fn cumulative_beyond_the_end_is_ignored(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Exclusive)?;
        consumer.ack_through([Position(at[4].0, at[4].1 + 50).id()])?;
        left(probe, consumer, Mode::Exclusive, "abcde")
    }

    /// An ack from an unknown consumer gets no reply, and the connection stays open.
    fn unknown_consumer_gets_no_reply(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Shared)?;
        consumer.link.ask(kind::ACK, Consumer::acking([at[0].id()]).set(1, 77))?;
        consumer.link.ping()?;
        same("a reply", consumer.link.poll(QUIET, |frame| frame.kind != kind::PING)?.map(|frame| frame.kind), None)?;
        left(probe, consumer, Mode::Shared, "abcde")
    }

    /// A consumer can acknowledge what another one holds.
    fn anothers_message_can_be_acked(probe: &Probe) -> Outcome {
        let (holder, at) = holding_five(probe, Mode::Shared)?;
        let mut other = probe.subscription(Mode::Shared).attach(&probe.dialer)?;
        other.ack([at[2].id()])?;
        other.close()?;
        left(probe, holder, Mode::Shared, "abde")
    }

    /// A message that was never delivered can be acknowledged, and is then never delivered.
    fn undelivered_message_can_be_acked(probe: &Probe) -> Outcome {
        let at = probe.publish("abc")?;
        let mut consumer = probe.subscription(Mode::Exclusive).attach(&probe.dialer)?;
        consumer.ack([at[1].id()])?;
        left(probe, consumer, Mode::Exclusive, "ac")
    }

    /// A connection that is lost before the confirmation looks the same whether or not the ack applied.
    fn lost_confirmation_means_unknown(probe: &Probe) -> Outcome {
        let at = probe.publish("abc")?;
        for (cut_at, position) in [(kind::ACK, at[0]), (kind::ACK_RESPONSE, at[1])] {
            let relay = Relay::start(&probe.dialer, None, on_each(cut_at, |_| Action::Cut))?;
            let mut consumer = probe.subscription(Mode::Shared).attach(&relay.dialer()?)?;
            same("the answer", answer(consumer.ack([position.id()]))?, "closed")?;
        }
        probe.consumer(Mode::Shared)?.expect("ac").map(drop)
    }

    /// One unacknowledged entry holds the mark-delete position, while the backlog counts only that entry.
    fn hole_pins_mark_delete(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Shared)?;
        consumer.ack([0, 2, 3, 4].map(|index| at[index].id()))?;
        consumer.expect_backlog(1)?;
        same("the mark-delete position", consumer.mark_delete()?, at[0])?;
        consumer.ack([at[1].id()])?;
        consumer.expect_backlog(0)?;
        same("the mark-delete position once the hole is filled", consumer.mark_delete()?, at[4])
    }

    /// The backlog counts entries, and a batch stays in it until its last member is acknowledged.
    fn one_member_keeps_its_batch(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_a_batch(probe, Mode::Shared)?;
        consumer.ack([at.keeping(0b00100)])?;
        consumer.expect_backlog(1)?;
        consumer.ack([at.keeping(0b11011)])?;
        consumer.expect_backlog(0)
    }

    /// The broker ignores `batch_index`: an id without an `ack_set` acknowledges the whole batch.
    fn batch_index_alone_acks_the_batch(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_a_batch(probe, Mode::Shared)?;
        consumer.ack([at.id().set(id::BATCH_INDEX, 0)])?;
        left(probe, consumer, Mode::Shared, "")
    }

    /// Partial acks of a batch add up. It comes again whole, with an `ack_set`, and costs only its pending members.
    fn partial_acks_add_up(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_a_batch(probe, Mode::Shared)?;
        consumer.ack([at.keeping(0b11101)])?;
        consumer.ack([at.keeping(0b10111)])?;
        consumer.close()?;
        let mut consumer = probe.consumer(Mode::Shared)?;
        let again = consumer.next()?;
        same("the members and the ack_set", (again.entry.count(), again.ack_set), (Some(5), vec![0b10101]))?;
        consumer.expect_permits(Consumer::PLENTY - 3)
    }

    /// A cumulative ack inside a batch removes the members up to there.
    fn cumulative_inside_a_batch(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_a_batch(probe, Mode::Exclusive)?;
        consumer.ack_through([at.keeping(0b11000)])?;
        left(probe, consumer, Mode::Exclusive, "de")
    }

    /// An ack applies to its own subscription only.
    fn subscriptions_are_independent(probe: &Probe) -> Outcome {
        let mut other = probe.subscription(Mode::Exclusive).named("other").attach(&probe.dialer)?;
        let (mut consumer, at) = holding_five(probe, Mode::Exclusive)?;
        consumer.ack_through([at[3].id()])?;
        consumer.expect_backlog(1)?;
        other.expect_backlog(5)
    }
);

/// A consumer that has been given the five entries `abcde`.
pub(super) fn holding_five(probe: &Probe, mode: Mode) -> Outcome<(Consumer, Vec<Position>)> {
    let at = probe.publish("abcde")?;
    let mut consumer = probe.consumer(mode)?;
    consumer.take("abcde")?;
    Ok((consumer, at))
}

/// A consumer that has been given one batch, `abcde`.
pub(super) fn holding_a_batch(probe: &Probe, mode: Mode) -> Outcome<(Consumer, Position)> {
    let at = probe.store([Entry::batch_of("abcde")])?;
    let mut consumer = probe.consumer(mode)?;
    consumer.take("abcde")?;
    Ok((consumer, at[0]))
}

/// Closes the consumer, and sees what the next one is given.
pub(super) fn left(probe: &Probe, consumer: Consumer, mode: Mode, expected: &str) -> Outcome {
    consumer.close()?;
    probe.consumer(mode)?.expect(expected).map(drop)
}
