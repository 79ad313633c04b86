//! The verb `produce`.

use std::collections::BTreeSet;

use super::call::Trial;
use super::printed::loosely;
use crate::outcome::{Outcome, eventually, holds, same};
use crate::relay::{Action, on_each};
use crate::runner::cases;
use crate::wire::numbers::{kind, meta};
use crate::wire::{Delivery, Record, Stored};

cases!(
    /// Every byte value is stored as it was given.
    fn every_byte(trial: &Trial) -> Outcome {
        let record = Record::new((0..=255).collect::<Vec<u8>>());
        trial.call(format!("produce TOPIC -1 receipt {}", hex::encode(&record.value))).run()?;
        same("the records stored", records(trial.stored()?), [record])
    }

    /// An empty item of the list is an empty record, wherever it stands.
    fn empty_items(trial: &Trial) -> Outcome {
        trial.call("produce TOPIC -1 receipt ,61,,62,").run()?;
        same("the records stored", records(trial.stored()?), ["", "a", "", "b", ""].map(Record::new))
    }

    /// An empty line of standard input is an empty record.
    fn empty_lines(trial: &Trial) -> Outcome {
        stores(trial, &["", "a", "", ""].map(Record::new), "").map(drop)
    }

    /// 2,000 records are stored once each, in order.
    fn order(trial: &Trial) -> Outcome {
        stores(trial, &numbered(2000), "").map(drop)
    }

    /// A record of 1 MiB is stored whole.
    fn large_record(trial: &Trial) -> Outcome {
        stores(trial, &[Record::new("a"), noise(1 << 20), Record::new("b")], "").map(drop)
    }

    /// The ids printed are those of the stored messages, in order.
    fn ids(trial: &Trial) -> Outcome {
        ids_match(trial, &numbered(50), "")
    }

    /// Unbatched messages have the batch index -1.
    fn ids_without_batching(trial: &Trial) -> Outcome {
        let printed = trial.produce(&numbered(3), "--batch 0").run()?;
        same("the ids", printed.list("id"), trial.stored()?.into_iter().map(|message| message.id).collect::<Vec<_>>())
    }

    /// Entries carry a checksum, and sequence ids that rise.
    fn checksums_and_sequence_ids(trial: &Trial) -> Outcome {
        let entries = stores(trial, &numbered(20), trial.if_supported("--batch 3"))?;
        holds(
            entries.iter().all(|entry| entry.bytes.starts_with(&[0x0e, 0x01])),
            "a checksum on each entry",
            "one without",
        )?;
        let ids: Vec<_> = entries.iter().map(|delivery| delivery.entry.metadata.number(meta::SEQUENCE)).collect();
        holds(ids.is_sorted_by(|a, b| a < b), "rising sequence ids", ids)
    }

    /// Records for one partition go there and nowhere else, and their ids carry its index.
    fn one_partition(trial: &Trial) -> Outcome {
        let topic = trial.partitioned(3)?;
        let printed = trial.call(format!("produce {topic} 2 receipt 61,62")).run()?;
        let stored = (0..3).map(|partition| trial.stored_in(&topic, partition)).collect::<Outcome<Vec<_>>>()?;
        same("messages in each partition", stored.iter().map(Vec::len).collect::<Vec<_>>(), [0, 0, 2])?;
        same("the ids", printed.list("id"), stored[2].iter().map(|message| &message.id[..]).collect::<Vec<_>>())
    }

    /// Records for a partitioned topic as a whole are each stored once, where their ids say.
    fn whole_partitioned_topic(trial: &Trial) -> Outcome {
        let (topic, sent) = (trial.partitioned(3)?, numbered(30));
        let printed = trial.call(format!("produce {topic} -1 receipt -")).input(&sent).run()?;
        let stored = (0..3).map(|partition| trial.stored_in(&topic, partition)).collect::<Outcome<Vec<_>>>()?.concat();
        let stored: BTreeSet<_> = stored.iter().map(|message| (&message.record.value, &message.id[..])).collect();
        same(
            "records and their ids",
            sent.iter().map(|record| &record.value).zip(printed.values("id")).collect::<BTreeSet<_>>(),
            stored,
        )
    }

    /// Sends are pipelined: all are written while no receipt comes.
    fn pipelined(trial: &Trial) -> Outcome {
        let relay = trial.relay(on_each(kind::SEND_RECEIPT, |_| Action::Lose))?;
        let _running = trial.produce(&numbered(20), "--batch 0").via(&relay).spawn()?;
        eventually(trial.patience() * 2, "sends without a receipt", true, || Ok(relay.seen(kind::SEND).len() >= 20))
    }

    /// With ACK `none`, every record is written, and no id is printed.
    fn ack_none_writes_all(trial: &Trial) -> Outcome {
        let sent = numbered(7);
        trial.call("produce TOPIC -1 none -").input(&sent).run()?.expect("id", &[])?;
        eventually(trial.patience(), "the records stored", sent, || trial.stored().map(records))
    }

    /// With ACK `none`, the command ends although no receipt ever comes.
    fn ack_none_does_not_wait(trial: &Trial) -> Outcome {
        let relay = trial.relay(on_each(kind::SEND_RECEIPT, |_| Action::Lose))?;
        trial
            .call(format!("produce TOPIC -1 none 61,62 {}", trial.if_supported("--timeout 3600")))
            .via(&relay)
            .run()?;
        eventually(trial.patience(), "the records stored", Record::each("ab"), || trial.stored().map(records))
    }

    /// With ACK `receipt`, a receipt that never comes is a failure, and no id is made up.
    fn missing_receipt_fails(trial: &Trial) -> Outcome {
        let relay = trial.relay(on_each(kind::SEND_RECEIPT, |_| Action::Lose))?;
        trial.call("produce TOPIC -1 receipt 61 --timeout 2").via(&relay).fails()?.expect("id", &[])
    }

    /// The key is on every record, as text.
    fn key(trial: &Trial) -> Outcome {
        let sent: Vec<_> = numbered(5).into_iter().map(|record| record.keyed("clé 🌠")).collect();
        let entries = stores(trial, &sent, &format!("--key {}", hex::encode("clé 🌠")))?;
        // The broker dispatches and compacts by the outer key.
        let outer = |delivery: &Delivery| {
            (delivery.entry.metadata.text(meta::KEY), delivery.entry.metadata.number(meta::KEY_IS_BASE64) == Some(1))
        };
        same(
            "the entries' keys, and their base64 flag",
            entries.iter().map(outer).collect::<BTreeSet<_>>(),
            BTreeSet::from([(sent[0].key.clone(), false)]),
        )
    }

    /// Properties are on every record, split at the first `=`.
    fn properties(trial: &Trial) -> Outcome {
        let label = |record: Record| record.labelled("a", "b=c").labelled("empty", "").labelled("名", "値");
        let sent: Vec<_> = numbered(3).into_iter().map(label).collect();
        stores(trial, &sent, "--property a=b=c --property empty= --property 名=値").map(drop)
    }

    /// Batches form, and none is above the limit.
    fn batch_limit(trial: &Trial) -> Outcome {
        let entries = stores(trial, &numbered(700), "--batch 7")?;
        let largest = entries.iter().filter_map(|delivery| delivery.entry.count()).max();
        holds(matches!(largest, Some(2..=7)), "a largest batch of 2 to 7", largest)
    }

    /// A last batch that is not full is sent too.
    fn last_batch(trial: &Trial) -> Outcome {
        stores(trial, &numbered(13), "--batch 5").map(drop)
    }

    /// With `--batch 0`, no entry is a batch.
    fn no_batching(trial: &Trial) -> Outcome {
        let entries = stores(trial, &numbered(20), "--batch 0")?;
        same("batches", entries.iter().filter(|delivery| delivery.entry.count().is_some()).count(), 0)
    }

    /// A large message is cut into chunks within the size, a small one is not, and the id names both ends.
    fn chunks(trial: &Trial) -> Outcome {
        ids_match(trial, &[noise(2500), Record::new("a"), noise(2000)], "--chunk 1000")?;
        let sizes: Vec<_> = trial.entries(&trial.topic)?.iter().map(|delivery| delivery.entry.payload.len()).collect();
        holds(sizes.len() >= 6 && sizes.iter().all(|size| *size <= 1000), "payloads of at most 1,000 bytes", sizes)
    }

    /// A record above the broker's limit is not reported as sent, and does not hang the command.
    fn oversized_record(trial: &Trial) -> Outcome {
        let size = trial.dialer.service_link()?.max_message_size() + 20_000;
        let printed = trial.produce(&[noise(size)], trial.if_supported("--timeout 5")).spawn()?.finish()?;
        holds(!printed.exited_zero() || printed.values("error").count() == 1, "a failure or a refusal", &printed)?;
        printed.expect("id", &[])
    }
);

/// Records that all differ, and sort in their order.
pub(super) fn numbered(count: usize) -> Vec<Record> {
    (0..count).map(|number| Record::new(format!("{number:04}"))).collect()
}

/// A record that no codec can shrink, and in which any misplaced piece shows.
pub(super) fn noise(len: usize) -> Record {
    let states = std::iter::successors(Some(len as u64), |state| {
        Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1))
    });
    Record::new(states.skip(1).take(len).map(|state| (state >> 56) as u8).collect::<Vec<_>>())
}

pub(super) fn records(stored: Vec<Stored>) -> Vec<Record> {
    stored.into_iter().map(|message| message.record).collect()
}

/// Succeeds if the client stores exactly these records, and gives their entries.
pub(super) fn stores(trial: &Trial, sent: &[Record], options: &str) -> Outcome<Vec<Delivery>> {
    let printed = trial.produce(sent, options).run()?;
    let entries = trial.entries(&trial.topic)?;
    same("the records stored", records(Stored::from_entries(&entries, -1)?), sent)?;
    same("ids printed", printed.values("id").count(), sent.len())?;
    Ok(entries)
}

fn ids_match(trial: &Trial, sent: &[Record], options: &str) -> Outcome {
    let printed = trial.produce(sent, options).run()?;
    let claimed = printed.values("id").zip(sent).map(|(id, record)| Stored { id: id.into(), record: record.clone() });
    same("the messages under their ids", loosely(claimed.collect()), loosely(trial.stored()?))
}
