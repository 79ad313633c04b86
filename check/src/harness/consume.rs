//! The verb `consume`. What a client has acknowledged is measured by what the broker delivers next.

use std::time::Duration;

use super::call::Trial;
use super::printed::loosely;
use super::produce::{noise, numbered, records};
use crate::outcome::{Expecting as _, Outcome, answer, eventually, holds, same};
use crate::runner::cases;
use crate::wire::numbers::{kind, meta, subscribe};
use crate::wire::{Codec, Entry, Mode, Record, Stored, Subscribe, letters};

cases!(
    /// A new subscription starts at the earliest message, and by default each message is acknowledged.
    fn acks_all(trial: &Trial) -> Outcome {
        trial.store([Entry::of("a"), Entry::batch_of("bcd"), Entry::of("e")])?;
        let stored = trial.stored()?;
        let printed = trial.call("consume TOPIC s 5").run()?;
        printed.expect("subscribed", &["true"])?;
        same("the messages", loosely(printed.stored()?), loosely(stored))?;
        left(trial, "")
    }

    /// Messages beyond COUNT are not acknowledged, and the next call starts with them.
    fn stops_at_count(trial: &Trial) -> Outcome {
        trial.publish("abcde")?;
        trial.call("consume TOPIC s 2").run()?.expect_letters("ab")?;
        left(trial, "cde")?;
        trial.call("consume TOPIC s 3").run()?.expect_letters("cde")
    }

    /// After `--idle` seconds without a message, the command ends well.
    fn stops_when_idle(trial: &Trial) -> Outcome {
        trial.publish("ab")?;
        trial.call("consume TOPIC s 9 --idle 2").run()?.expect_letters("ab")
    }

    /// `subscribed=true` and each message are printed as they happen.
    fn prints_as_it_happens(trial: &Trial) -> Outcome {
        let mut running = trial.call("consume TOPIC s 2").spawn()?;
        running.wait_for("subscribed=true", 1)?;
        trial.publish("a")?;
        running.wait_for("record=", 1)?;
        trial.publish("b")?;
        running.succeed()?.expect_letters("ab")
    }

    /// `--ack none` acknowledges nothing.
    fn ack_none(trial: &Trial) -> Outcome {
        trial.publish("abc")?;
        trial.call("consume TOPIC s 3 --ack none").run()?.expect_letters("abc")?;
        left(trial, "abc")
    }

    /// `--ack cumulative` acknowledges up to the last message taken.
    fn ack_cumulative(trial: &Trial) -> Outcome {
        trial.publish("abcde")?;
        trial.call(format!("consume TOPIC s 3 --ack cumulative {}", trial.if_supported("--type exclusive"))).run()?;
        left(trial, "de")
    }

    /// A list of places acknowledges exactly those.
    fn ack_places(trial: &Trial) -> Outcome {
        trial.publish("abcde")?;
        trial.call("consume TOPIC s 5 --ack 1,3").run()?;
        left(trial, "ace")
    }

    /// Acknowledging some members of a batch never loses the others.
    fn partial_batch_is_kept(trial: &Trial) -> Outcome {
        trial.store([Entry::batch_of("abcde")])?;
        trial.call("consume TOPIC s 5 --ack 0,4").run()?;
        let rest = pending(trial)?;
        holds(rest == "abcde" || rest == "bcd", "\"abcde\" or \"bcd\" to come again", rest)
    }

    /// A cumulative ack inside a batch never loses the members after it.
    fn cumulative_inside_a_batch(trial: &Trial) -> Outcome {
        trial.store([Entry::of("a"), Entry::batch_of("bcde")])?;
        trial.call(format!("consume TOPIC s 3 --ack cumulative {}", trial.if_supported("--type exclusive"))).run()?;
        let rest = pending(trial)?;
        holds(rest == "bcde" || rest == "de", "\"bcde\" or \"de\" to come again", rest)
    }

    /// With batch-index acks, exactly the other members come again, also beyond the 64th.
    fn batch_index_acks(trial: &Trial) -> Outcome {
        let members = format!("a{}XYZ", "b".repeat(63));
        trial.store([Entry::batch_of(&members)])?;
        trial.call("consume TOPIC s 67 --ack 0,65 --batch-index-ack true").run()?;
        left(trial, &members.replace(['a', 'Y'], ""))
    }

    /// Members that the broker marks as acknowledged are skipped.
    fn skips_acked_members(trial: &Trial) -> Outcome {
        let at = trial.store([Entry::batch_of("abcde"), Entry::of("f")])?;
        let mut first = trial.subscription(Mode::Exclusive).attach(&trial.dialer)?;
        first.ack([at[0].keeping(0b10101)])?;
        first.close()?;
        trial.call("consume TOPIC s 4").run()?.expect_letters("acef")
    }

    /// Acknowledging a chunked message acknowledges every chunk.
    fn acks_every_chunk(trial: &Trial) -> Outcome {
        trial.store([Entry::plain(&noise(300)).chunks(100, 0), vec![Entry::of("a")]].concat())?;
        same("the records", trial.call("consume TOPIC s 1").run()?.records()?, [noise(300)])?;
        left(trial, "a")
    }

    /// A message that cannot be read is not counted, and does not stop the next.
    fn unreadable_is_not_counted(trial: &Trial) -> Outcome {
        trial.store([Entry::of("a"), Entry::of("junk").with(meta::COMPRESSION, Codec::Zstd as u32), Entry::of("c")])?;
        trial.call("consume TOPIC s 2").run()?.expect_letters("ac")
    }

    /// A nack brings the message back with a rising count, and leaves it unacknowledged.
    fn nack_redelivers(trial: &Trial) -> Outcome {
        trial.publish("a")?;
        let messages = trial.call("consume TOPIC s 3 --type shared --ack nack --nack-delay 200").run()?.messages()?;
        same(
            "the redelivery counts",
            messages.iter().map(|message| message.redeliveries).collect::<Vec<_>>(),
            [0, 1, 2],
        )?;
        left(trial, "a")
    }

    /// The request for redelivery waits for the nack delay.
    fn nack_waits(trial: &Trial) -> Outcome {
        trial.publish("a")?;
        let tap = trial.tap()?;
        trial
            .call("consume TOPIC s 2 --type shared --ack nack --nack-delay 2000")
            .via(&tap)
            .run()?
            .expect_letters("aa")?;
        let first =
            |kind| tap.timed(kind).first().map(|(time, _)| *time).expecting("a delivery and a request for another");
        let waited = first(kind::REDELIVER)?.saturating_duration_since(first(kind::MESSAGE)?);
        // Clients may round the time down, to group requests.
        holds(waited > Duration::from_millis(1500), "a wait of about 2 s", waited)
    }

    /// After N redeliveries a message moves to the dead-letter topic, with its key and properties.
    fn dead_letter(trial: &Trial) -> Outcome {
        let (dead, record) = (trial.other_topic("s-DLQ"), Record::new("a").keyed("k").labelled("n", "v"));
        let mut heir = Subscribe::new(&dead, Mode::Exclusive).open(&trial.dialer)?;
        trial.store([Entry::plain(&record)])?;
        let call = trial.call("consume TOPIC s 9 --type shared --ack nack --nack-delay 200 --dead-letter 2 --idle 3");
        heir.link.answering(|| call.run())?.expect_letters("aaa")?;
        let mut copies = records(Stored::from_entries(&heir.drain(1)?, -1)?);
        copies.iter_mut().for_each(|copy| copy.properties.retain(|name, _| name == "n"));
        same("the dead letters", copies, [record])?;
        left(trial, "")
    }

    /// Each `--type` subscribes with that type.
    fn subscription_types(trial: &Trial) -> Outcome {
        trial.publish("abcd")?;
        let types = [
            ("exclusive", Mode::Exclusive),
            ("shared", Mode::Shared),
            ("failover", Mode::Failover),
            ("key-shared", Mode::KeyShared),
        ];
        for (name, mode) in types {
            let tap = trial.tap()?;
            trial.call(format!("consume TOPIC {name} 4 --type {name}")).via(&tap).run()?.expect_letters("abcd")?;
            same(
                name,
                tap.seen(kind::SUBSCRIBE).pop().and_then(|frame| frame.body.number(subscribe::MODE)),
                Some(mode as u64),
            )?;
        }
        Ok(())
    }

    /// A small queue keeps granting permits, also for batches that are larger than it.
    fn small_queue(trial: &Trial) -> Outcome {
        let sent = numbered(300);
        trial.store(sent.chunks(15).flat_map(|run| [Entry::batch(&run[..14]), Entry::plain(&run[14])]))?;
        same("the records", trial.call("consume TOPIC s 300 --queue 4").run()?.records()?, sent)
    }

    /// All partitions are read, each in order, and each ack goes to its own partition.
    fn partitions(trial: &Trial) -> Outcome {
        let topic = trial.partitioned(3)?;
        let names: Vec<_> = (0..3).map(|index| format!("{topic}-partition-{index}")).collect();
        names
            .iter()
            .zip(["ab", "cde", "f"])
            .try_for_each(|(name, letters)| trial.producer_on(name)?.publish(letters).map(drop))?;
        let stored = (0..3).map(|index| trial.stored_in(&topic, index)).collect::<Outcome<Vec<_>>>()?.concat();
        let mut printed = trial.call(format!("consume {topic} s 6")).run()?.stored()?;
        printed.sort_by_key(|message| message.id.split(':').nth(2).map(String::from));
        same("the messages, by partition", loosely(printed), loosely(stored))?;
        names.iter().try_for_each(|name| Subscribe::new(name, Mode::Exclusive).attach(&trial.dialer)?.expect_backlog(0))
    }

    /// A comma list reads every topic in it.
    fn list_of_topics(trial: &Trial) -> Outcome {
        let other = trial.other_topic("other");
        trial.publish("ab")?;
        trial.producer_on(&other)?.publish("cd")?;
        same(
            "the records, sorted",
            sorted(&trial.call(format!("consume {},{other} s 4", trial.topic)).run()?.letters()?),
            "abcd",
        )
    }

    /// A pattern must match the whole name, and finds partitioned topics by their base name.
    fn pattern(trial: &Trial) -> Outcome {
        let topics = [
            (trial.other_topic("of1"), "a"),
            (trial.partitioned(2)? + "-partition-1", "b"),
            (trial.other_topic("of3-not"), "x"),
        ];
        topics.iter().try_for_each(|(topic, letters)| trial.producer_on(topic)?.publish(letters).map(drop))?;
        let printed = trial.call(format!("consume {}-of[0-9] s 3 --pattern true --idle 2", trial.topic)).run()?;
        same("the records, sorted", sorted(&printed.letters()?), "ab")
    }
);

/// What the subscription `s` would deliver now.
fn pending(trial: &Trial) -> Outcome<String> {
    // The broker may not yet have seen that the command's consumer is gone.
    let mut consumer = None;
    eventually(trial.patience(), "the answer to the next consumer", "accepted", || {
        answer(trial.consumer(Mode::Exclusive).map(|opened| consumer = Some(opened)))
    })?;
    let mut consumer = consumer.expecting("a consumer")?;
    // A last message of our own shows where the pending ones end, with no need to wait for silence.
    let end = trial.publish(".")?[0];
    let mut seen = Vec::new();
    while let Some(delivery) = Some(consumer.next()?).filter(|delivery| delivery.at != end && seen.len() < 1000) {
        seen.push(delivery);
    }
    consumer.ack([end.id()])?;
    consumer.close()?;
    Ok(letters(&seen))
}

pub(super) fn left(trial: &Trial, expected: &str) -> Outcome {
    same("the messages left unacknowledged", pending(trial)?, expected)
}

fn sorted(letters: &str) -> String {
    let mut letters: Vec<_> = letters.chars().collect();
    letters.sort_unstable();
    letters.into_iter().collect()
}
