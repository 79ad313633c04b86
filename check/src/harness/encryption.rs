//! The options `--encrypt` and `--decrypt`, with an RSA key.

use std::collections::BTreeSet;

use super::call::Trial;
use super::produce::{noise, numbered, records};
use crate::outcome::{Outcome, holds, same};
use crate::runner::cases;
use crate::wire::numbers::meta;
use crate::wire::{Codec, Entry, KeyPair, Record, Stored};

cases!(
    /// Entries are encrypted after compression, each with a nonce of its own.
    fn writes(trial: &Trial) -> Outcome {
        let options = [trial.if_supported("--compression lz4"), trial.if_supported("--batch 3")];
        encrypts(trial, &numbered(10), &options.join(" "))
    }

    /// Each chunk is encrypted by itself.
    fn writes_chunks(trial: &Trial) -> Outcome {
        encrypts(trial, &[noise(2500)], "--chunk 1000")
    }

    /// Plain, batched and compressed entries are decrypted.
    fn reads(trial: &Trial) -> Outcome {
        decrypts(
            trial,
            vec![Entry::of("a"), Entry::batch_of("bc"), Entry::batch_of("de").packed(Codec::Zlib)],
            &Record::each("abcde"),
        )
    }

    /// Chunks are decrypted, and then joined.
    fn reads_chunks(trial: &Trial) -> Outcome {
        decrypts(trial, Entry::plain(&noise(2500)).chunks(1000, 0), &[noise(2500)])
    }

    /// A message for another key is named on standard error, and its ciphertext is not passed off as a record.
    fn wrong_key(trial: &Trial) -> Outcome {
        trial.store([KeyPair::generate()?.seal(Entry::of("a"))?, Entry::of("b")])?;
        let printed = trial.fetch("").option("decrypt", named(trial, &KeyPair::generate()?.private_pem()?)?).run()?;
        printed.expect_letters("b")?;
        holds(printed.has_stderr(), "the message to be named on standard error", printed)
    }
);

fn named(trial: &Trial, pem: &str) -> Outcome<String> {
    Ok(format!("{}={}", KeyPair::NAME, trial.file("key.pem", pem)?))
}

fn encrypts(trial: &Trial, sent: &[Record], options: &str) -> Outcome {
    let keys = KeyPair::generate()?;
    trial.produce(sent, options).option("encrypt", named(trial, &keys.public_pem()?)?).run()?;
    let mut entries = trial.entries(&trial.topic)?;
    for delivery in &mut entries {
        delivery.entry = keys.open(&delivery.entry)?;
    }
    let nonces: BTreeSet<_> = entries.iter().map(|delivery| delivery.entry.metadata.blob(meta::NONCE)).collect();
    same("different nonces", nonces.len(), entries.len())?;
    same("the records stored", records(Stored::from_entries(&entries, -1)?), sent)
}

fn decrypts(trial: &Trial, entries: Vec<Entry>, expected: &[Record]) -> Outcome {
    let keys = KeyPair::generate()?;
    trial.store(entries.into_iter().map(|entry| keys.seal(entry)).collect::<Outcome<Vec<_>>>()?)?;
    same(
        "the records",
        trial.fetch("").option("decrypt", named(trial, &keys.private_pem()?)?).run()?.records()?,
        expected,
    )
}
