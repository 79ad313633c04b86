//! De-duplication, and the ways in which it drops messages that are new.

use super::producing::damaged;
use crate::outcome::{Outcome, answer, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::{meta, producer};
use crate::wire::{Consumer, Entry, Pb, Position, Producer};

cases!(
    /// An id at or below the highest stored one gets the receipt -1:-1, even if it was never used.
    fn lower_id_is_dropped(probe: &Probe) -> Outcome {
        let (mut producer, mut reader) = begin(probe)?;
        let sent =
            [("a", 0), ("b", 0), ("c", 5), ("d", 3)].map(|(value, id)| is_dropped(&mut producer, Entry::of(value), id));
        same("dropped", sent.into_iter().collect::<Outcome<Vec<_>>>()?, [false, true, false, true])?;
        reader.expect("ac").map(drop)
    }

    /// A batch that starts with a used id is dropped whole, with its new messages.
    fn overlapping_batch_is_lost_whole(probe: &Probe) -> Outcome {
        let (mut producer, mut reader) = begin(probe)?;
        producer.send(Entry::batch_of("abcde").with(meta::SEQUENCE, 10))?;
        same("ids 13 to 17 dropped", is_dropped(&mut producer, Entry::batch_of("deFGH"), 13)?, true)?;
        reader.expect("abcde").map(drop)
    }

    /// A refused message that is sent again after a later one was stored is dropped, and so lost.
    fn late_resend_is_lost(probe: &Probe) -> Outcome {
        let (mut producer, mut reader) = begin(probe)?;
        let first = damaged(producer.frame(Entry::of("a").with(meta::SEQUENCE, 50)));
        same("the answer", answer(producer.send_frame(&first))?, "ChecksumError")?;
        producer.send(Entry::of("b").with(meta::SEQUENCE, 51))?;
        same("the resend dropped", is_dropped(&mut producer, Entry::of("a"), 50)?, true)?;
        reader.expect("b").map(drop)
    }

    /// Only the last chunk is tested, so a replay stores the others twice.
    fn replayed_chunks_are_stored_twice(probe: &Probe) -> Outcome {
        let (mut producer, mut reader) = begin(probe)?;
        for chunk in [Entry::of("abc").chunks(1, 7), Entry::of("abc").chunks(1, 7)].concat() {
            producer.send(chunk)?;
        }
        reader.expect("abcab").map(drop)
    }

    /// Ids are tracked for each producer name, and a returning name is told its last one.
    fn last_id_belongs_to_the_name(probe: &Probe) -> Outcome {
        let (mut producer, _) = begin(probe)?;
        producer.send(Entry::batch_of("abc").with(meta::SEQUENCE, 40))?;
        producer.close()?;
        let mut stranger = named(probe, "other")?;
        same("last sequence ids", [named(probe, "p")?.last_sequence(), stranger.last_sequence()], [42, -1])?;
        same("another name's id 40 dropped", is_dropped(&mut stranger, Entry::of("d"), 40)?, false)
    }

    /// The highest stored id survives an unload.
    fn survives_an_unload(probe: &Probe) -> Outcome {
        let (mut producer, _) = begin(probe)?;
        producer.send(Entry::of("a").with(meta::SEQUENCE, 9))?;
        probe.unload()?;
        let mut producer = named(probe, "p")?;
        same("last sequence id", producer.last_sequence(), 9)?;
        same("the resend dropped", is_dropped(&mut producer, Entry::of("a"), 9)?, true)
    }
);

/// The producer `p` on a topic with de-duplication, and a reader of what it stores.
fn begin(probe: &Probe) -> Outcome<(Producer, Consumer)> {
    let mut reader = probe.reader(probe.deduplicate()?)?;
    reader.next()?;
    Ok((named(probe, "p")?, reader))
}

fn named(probe: &Probe, name: &str) -> Outcome<Producer> {
    probe.producer_with(Pb::new().set(producer::NAME, name))
}

fn is_dropped(producer: &mut Producer, entry: Entry, sequence: u64) -> Outcome<bool> {
    Ok(producer.send(entry.with(meta::SEQUENCE, sequence))? == Position::DUPLICATE)
}
