//! The verb `fetch`.

use super::call::Trial;
use super::printed::loosely;
use super::produce::{noise, numbered};
use crate::outcome::{Outcome, holds, same};
use crate::relay::{Action, on_each, on_nth};
use crate::runner::cases;
use crate::wire::numbers::{kind, meta, subscribe};
use crate::wire::{Codec, Entry, Mode, Position, Record};

cases!(
    /// Every byte value is read as it was stored.
    fn every_byte(trial: &Trial) -> Outcome {
        reads(trial, [Entry::of((0..=255).collect::<Vec<u8>>())])
    }

    /// Empty records are read, alone and in a batch.
    fn empty_records(trial: &Trial) -> Outcome {
        reads(trial, [Entry::of(""), Entry::batch(&["", "a", ""].map(Record::new)), Entry::of("b")])
    }

    /// 3,000 records in batches and alone are read in order, each under its id.
    fn order(trial: &Trial) -> Outcome {
        let records = numbered(3000);
        reads(trial, records.chunks(30).flat_map(|run| [Entry::batch(&run[..29]), Entry::plain(&run[29])]))
    }

    /// A message outside a batch has the batch index -1, and the member of a batch of one has 0.
    fn batch_indexes(trial: &Trial) -> Outcome {
        trial.store([Entry::of("a"), Entry::batch_of("b"), Entry::batch_of("cd")])?;
        same("the messages", trial.fetch("").run()?.stored()?, trial.stored()?)
    }

    /// Keys and properties are each message's own, and never those of its batch's first member.
    fn keys_and_properties(trial: &Trial) -> Outcome {
        let labelled = Record::new("a").keyed("clé").labelled("名", "a=b").labelled("empty", "");
        reads(
            trial,
            [Entry::plain(&labelled), Entry::batch(&[labelled, Record::new("b"), Record::new("c").keyed("k")])],
        )
    }

    /// The high watermark is the last message's id.
    fn high_watermark(trial: &Trial) -> Outcome {
        let at = trial.store([Entry::of("a"), Entry::batch_of("bcd")])?;
        trial.fetch("").run()?.expect("highWatermark", &[&at[1].text(-1, 2)])
    }

    /// An empty topic has the high watermark `none`, and no messages.
    fn empty_topic(trial: &Trial) -> Outcome {
        trial.publish("")?;
        let printed = trial.fetch("").run()?;
        printed.expect("highWatermark", &["none"])?;
        printed.expect("record", &[])
    }

    /// The message at START is included.
    fn from_an_id(trial: &Trial) -> Outcome {
        let at = trial.publish("abcd")?;
        from(trial, &at[1].text(-1, -1), "", "bcd")?;
        from(trial, &at[3].text(-1, -1), "", "d")
    }

    /// With `--start exclusive` it is not, and nothing follows the last.
    fn after_an_id(trial: &Trial) -> Outcome {
        let at = trial.publish("abcd")?;
        from(trial, &at[1].text(-1, -1), "--start exclusive", "cd")?;
        from(trial, &at[3].text(-1, -1), "--start exclusive", "")
    }

    /// From a member of a batch, the members before it are left out.
    fn from_inside_a_batch(trial: &Trial) -> Outcome {
        let at = trial.store([Entry::batch_of("abcd"), Entry::batch_of("efg")])?;
        from(trial, &at[0].text(-1, 2), "", "cdefg")
    }

    /// After a member of a batch, that member is left out too.
    fn after_a_member(trial: &Trial) -> Outcome {
        let at = trial.store([Entry::batch_of("abcd"), Entry::batch_of("efg")])?;
        from(trial, &at[0].text(-1, 2), "--start exclusive", "defg")
    }

    /// One partition is read alone, and its ids carry its index.
    fn one_partition(trial: &Trial) -> Outcome {
        let topic = trial.partitioned(3)?;
        trial.producer_on(&format!("{topic}-partition-0"))?.publish("x")?;
        trial.producer_on(&format!("{topic}-partition-2"))?.publish("ab")?;
        same(
            "the messages",
            loosely(trial.call(format!("fetch {topic} 2 earliest 100")).run()?.stored()?),
            loosely(trial.stored_in(&topic, 2)?),
        )
    }

    /// A record that would pass MAX_BYTES is announced with its size, and nothing follows.
    fn truncation(trial: &Trial) -> Outcome {
        trial.store(["aaa", "bbb", "ccccc", "d"].map(Entry::of))?;
        limited(trial, 10, "aaabbb", &["5"])?;
        limited(trial, 2, "", &["3"])
    }

    /// Records that fill MAX_BYTES exactly are not cut.
    fn exact_fit(trial: &Trial) -> Outcome {
        trial.store(["aaa", "bbb"].map(Entry::of))?;
        limited(trial, 6, "aaabbb", &[])
    }

    /// What is stored after the call has learnt the end is not read.
    fn stops_at_the_end(trial: &Trial) -> Outcome {
        trial.publish("ab")?;
        let mut producer = trial.producer()?;
        let relay = trial.relay(on_nth(kind::LAST_ID_RESPONSE, 1, move |_| {
            producer.publish("c").map_or(Action::Cut, |_| Action::Pass)
        }))?;
        let printed = trial.fetch("").via(&relay).run()?;
        // A client may ask twice before it starts, so the watermark that it printed decides.
        let watermark = printed.list("highWatermark").concat();
        let stored = trial.stored()?;
        let is_late =
            stored.get(2).is_some_and(|late| late.id.rsplit_once(':').is_some_and(|(at, _)| watermark.starts_with(at)));
        printed.expect_letters(if is_late { "abc" } else { "ab" })
    }

    /// No subscription is moved, and none is left behind.
    fn leaves_no_trace(trial: &Trial) -> Outcome {
        trial.consumer(Mode::Exclusive)?.close()?;
        trial.publish("abc")?;
        let tap = trial.tap()?;
        trial.fetch("").via(&tap).run()?.expect_letters("abc")?;
        let durable =
            tap.seen(kind::SUBSCRIBE).iter().filter(|frame| frame.body.number(subscribe::DURABLE) != Some(0)).count();
        holds(durable <= tap.seen(kind::UNSUBSCRIBE).len(), "no durable subscription to remain", durable)?;
        trial.consumer(Mode::Exclusive)?.take("abc").map(drop)
    }

    /// Chunks are joined, and the id names the first and the last.
    fn chunks(trial: &Trial) -> Outcome {
        reads(trial, [Entry::plain(&noise(2500)).chunks(1000, 0), vec![Entry::of("a")]].concat())
    }

    /// The chunks of two messages may interleave.
    fn interleaved_chunks(trial: &Trial) -> Outcome {
        let (first, second) = (Entry::plain(&noise(300)).chunks(100, 0), Entry::plain(&noise(299)).chunks(100, 1));
        reads(trial, first.into_iter().zip(second).flat_map(<[Entry; 2]>::from))
    }

    /// An entry that does not decompress is named on standard error, and the next is read.
    fn undecodable_entry(trial: &Trial) -> Outcome {
        trial.store([Entry::of("a"), Entry::of("junk").with(meta::COMPRESSION, Codec::Zstd as u32), Entry::of("c")])?;
        let printed = trial.fetch("").run()?;
        printed.expect_letters("ac")?;
        holds(printed.has_stderr(), "the message to be named on standard error", printed)
    }

    /// An entry that was damaged on the way is not printed, and the next is.
    fn bad_checksum(trial: &Trial) -> Outcome {
        let at = trial.publish("abc")?;
        let relay = trial.relay(on_each(kind::MESSAGE, move |frame| {
            if Position::of(frame.body.message(2)).is_ok_and(|position| position == at[1]) {
                frame.trailer.iter_mut().rev().take(1).for_each(|byte| *byte = b'X');
            }
            Action::Pass
        }))?;
        trial.fetch("").via(&relay).run()?.expect_letters("ac")
    }
);

/// Succeeds if the client reads from these entries what the harness reads.
pub(super) fn reads(trial: &Trial, entries: impl IntoIterator<Item = Entry>) -> Outcome {
    trial.store(entries)?;
    let (printed, stored) = (loosely(trial.fetch("").run()?.stored()?), loosely(trial.stored()?));
    same(
        "the records",
        printed.iter().map(|one| &one.record).collect::<Vec<_>>(),
        stored.iter().map(|one| &one.record).collect::<Vec<_>>(),
    )?;
    same(
        "the ids",
        printed.iter().map(|one| &one.id).collect::<Vec<_>>(),
        stored.iter().map(|one| &one.id).collect::<Vec<_>>(),
    )
}

fn from(trial: &Trial, start: &str, options: &str, expected: &str) -> Outcome {
    trial.call(format!("fetch TOPIC -1 {start} 1000 {options}")).run()?.expect_letters(expected)
}

fn limited(trial: &Trial, max_bytes: usize, expected: &str, cut: &[&str]) -> Outcome {
    let printed = trial.call(format!("fetch TOPIC -1 earliest {max_bytes}")).run()?;
    printed.expect_letters(expected)?;
    printed.expect("truncatedRecordBytes", cut)
}
