//! Where a subscription starts, last ids, and compacted reads.

use super::acks::{holding_five, left};
use crate::outcome::{Outcome, answer, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::{id, subscribe};
use crate::wire::{Consumer, Entry, Mode, Position, Record, Subscribe};

cases!(
    /// The initial position applies only when the subscription is created.
    fn initial_position_applies_once(probe: &Probe) -> Outcome {
        probe.publish("ab")?;
        let latest = probe.subscription(Mode::Exclusive).with(subscribe::EARLIEST, false).attach(&probe.dialer)?;
        probe.publish("c")?;
        left(probe, latest, Mode::Exclusive, "c")
    }

    /// A durable subscription ignores a start id.
    fn durable_ignores_a_start_id(probe: &Probe) -> Outcome {
        let at = probe.publish("abcd")?;
        let subscription = probe.subscription(Mode::Exclusive).with(subscribe::START, at[2].id());
        subscription.open(&probe.dialer)?.take("abcd").map(drop)
    }

    /// A reader starts with the entry that it names, so an exclusive start is the client's work.
    fn reader_start_is_inclusive(probe: &Probe) -> Outcome {
        let at = probe.publish("abcd")?;
        probe.reader(at[2])?.expect("cd").map(drop)
    }

    /// A reader that starts inside a batch gets the whole batch.
    fn reader_gets_the_whole_batch(probe: &Probe) -> Outcome {
        let at = probe.store([Entry::of("a"), Entry::batch_of("bcd")])?;
        Subscribe::reader(&probe.topic, at[1].id().set(id::BATCH_INDEX, 2)).open(&probe.dialer)?.expect("bcd").map(drop)
    }

    /// A reader at latest gets only new messages, unless its initial position is Earliest: then it gets them all.
    fn earliest_overrides_latest(probe: &Probe) -> Outcome {
        probe.publish("ab")?;
        let latest = || Subscribe::reader(&probe.topic, Position::LATEST.id());
        let (mut plain, mut overridden) =
            (latest().open(&probe.dialer)?, latest().with(subscribe::EARLIEST, true).open(&probe.dialer)?);
        probe.publish("c")?;
        plain.take("c")?;
        overridden.take("abc").map(drop)
    }

    /// A reader's cursor is forgotten when it closes.
    fn reader_cursor_is_forgotten(probe: &Probe) -> Outcome {
        let at = probe.publish("abc")?;
        let subscription = Subscribe::reader(&probe.topic, Position::EARLIEST.id());
        let mut reader = subscription.open(&probe.dialer)?;
        reader.take("abc")?;
        reader.ack_through([at[1].id()])?;
        reader.close()?;
        subscription.open(&probe.dialer)?.take("abc").map(drop)
    }

    /// A name cannot be both durable and not.
    fn durable_name_is_not_for_readers(probe: &Probe) -> Outcome {
        probe.consumer(Mode::Exclusive)?.close()?;
        let reader = Subscribe::reader(&probe.topic, Position::EARLIEST.id()).named("s");
        same("the answer", answer(reader.attach(&probe.dialer))?, "NotAllowedError")
    }

    /// A rollback duration rewinds even a durable subscription that has acknowledged everything.
    fn rollback_rewinds_a_durable_cursor(probe: &Probe) -> Outcome {
        let (mut consumer, at) = holding_five(probe, Mode::Exclusive)?;
        consumer.ack_through([at[4].id()])?;
        consumer.expect_backlog(0)?;
        consumer.close()?;
        probe.subscription(Mode::Exclusive).with(subscribe::ROLLBACK, 600).open(&probe.dialer)?.take("abcde").map(drop)
    }

    /// The last id has entry -1 on an empty topic, index -1 for a plain entry, and the last member's for a batch.
    fn last_id_names_the_last_member(probe: &Probe) -> Outcome {
        let mut reader = probe.reader(Position::LATEST)?;
        same("the entry of an empty topic", reader.last_id()?.0.1, -1)?;
        for (entry, index) in [(Entry::of("a"), -1), (Entry::batch_of("abcde"), 4), (Entry::batch_of("a"), 0)] {
            let at = probe.store([entry])?[0];
            same("the last id", reader.last_id()?, (at, index))?;
        }
        Ok(())
    }

    /// Compaction keeps each key's last value, and drops deleted keys and messages without a key.
    fn compaction_keeps_the_last_value(probe: &Probe) -> Outcome {
        let records = [("a", "1"), ("b", "2"), ("c", "1"), ("d", "3"), ("", "2")]
            .map(|(value, key)| Record::new(value).keyed(key));
        probe.store([Entry::of("x")].into_iter().chain(records.iter().map(Entry::plain)))?;
        compacted(probe)?.expect("cd")?;
        probe.reader(Position::EARLIEST)?.take("xabcd").map(drop)
    }

    /// The last id of a compacted read is the last survivor, not a later tombstone.
    fn compacted_last_id_skips_tombstones(probe: &Probe) -> Outcome {
        let records = [("a", "1"), ("b", "2"), ("", "2")].map(|(value, key)| Record::new(value).keyed(key));
        let at = probe.store(records.iter().map(Entry::plain))?;
        same("the last position", compacted(probe)?.last_id()?.0, at[0])
    }

    /// A compacted batch keeps all its members, marks those that are gone, and costs a permit for each.
    fn compacted_batch_keeps_its_count(probe: &Probe) -> Outcome {
        let batch = [("a", "1"), ("b", "2"), ("c", "3")].map(|(value, key)| Record::new(value).keyed(key));
        let later = [("d", "1"), ("e", "3")].map(|(value, key)| Entry::plain(&Record::new(value).keyed(key)));
        probe.store([Entry::batch(&batch)].into_iter().chain(later))?;
        let mut reader = compacted(probe)?;
        let members = reader.take("bde")?[0].entry.records()?;
        same(
            "the members that survive",
            members.iter().map(Option::is_some).collect::<Vec<_>>(),
            [false, true, false],
        )?;
        reader.expect_permits(Consumer::PLENTY - 5)
    }

    /// Compacted reads are refused on Shared.
    fn compacted_read_needs_one_consumer(probe: &Probe) -> Outcome {
        let subscription = probe.subscription(Mode::Shared).with(subscribe::READ_COMPACTED, true);
        same("the answer", answer(subscription.attach(&probe.dialer))?, "NotAllowedError")
    }
);

fn compacted(probe: &Probe) -> Outcome<Consumer> {
    probe.compact()?;
    Subscribe::reader(&probe.topic, Position::EARLIEST.id()).with(subscribe::READ_COMPACTED, true).open(&probe.dialer)
}
