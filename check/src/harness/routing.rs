//! The verb `produce-keyed`. With a power of two of partitions a wrong hash is often right, so there are 3 and 7.

use super::call::Trial;
use crate::outcome::{Outcome, same};
use crate::runner::cases;
use crate::wire::{Record, Stored};

cases!(
    /// With Java's string hash, keys reach the same of 3 partitions as from the Java client.
    fn java_of_3(trial: &Trial) -> Outcome {
        routes(trial, "java", 3, 0)
    }

    /// The same with 7 partitions.
    fn java_of_7(trial: &Trial) -> Outcome {
        routes(trial, "java", 7, 1)
    }

    /// With Murmur3, keys reach the same of 3 partitions as from the Java client.
    fn murmur3_of_3(trial: &Trial) -> Outcome {
        routes(trial, "murmur3", 3, 2)
    }

    /// The same with 7 partitions.
    fn murmur3_of_7(trial: &Trial) -> Outcome {
        routes(trial, "murmur3", 7, 3)
    }

    /// On a plain topic the partition is -1, and the key is stored.
    fn plain_topic(trial: &Trial) -> Outcome {
        let printed = trial.call("produce-keyed TOPIC 6b 61").run()?;
        printed.expect("partition", &["-1"])?;
        same(
            "the messages stored",
            trial.stored()?,
            [Stored { id: printed.list("id").concat(), record: Record::new("a").keyed("k") }],
        )
    }
);

/// Keys, and the partitions that the Java client sent them to: by its string hash of 3 and of 7, then by Murmur3.
///
/// Among them are hashes with the top bit set, and characters of one and of two UTF-16 units.
const VECTORS: &[(&str, [i64; 4])] = &[
    ("hello", [1, 0, 1, 6]),
    ("polygenelubricants", [0, 0, 0, 3]),
    ("order/2031/000417", [1, 1, 1, 4]),
    ("zzzzzzzz", [2, 2, 2, 2]),
    ("Straße", [0, 5, 0, 1]),
    ("a😀", [2, 0, 1, 6]),
];

fn routes(trial: &Trial, hash: &str, count: u32, column: usize) -> Outcome {
    let topic = trial.partitioned(count)?;
    for (key, partitions) in VECTORS {
        let partition = partitions[column];
        let printed = trial.call(format!("produce-keyed {topic} {} 61 --hash {hash}", hex::encode(key))).run()?;
        same(&format!("the partition of {key:?}"), printed.list("partition").concat(), partition.to_string())?;
        let claimed = Stored { id: printed.list("id").concat(), record: Record::new("a").keyed(key) };
        same("that partition's last message", trial.stored_in(&topic, partition)?.pop(), Some(claimed))?;
    }
    Ok(())
}

#[test]
fn the_vectors_are_javas() {
    // A link to the conformance vectors, which a package turns into a copy.
    let table = include_str!("routing.tsv");
    for (key, partitions) in VECTORS {
        let row = table.lines().find(|row| row.starts_with(&format!("text\t{}\t", hex::encode(key)))).unwrap();
        assert_eq!(row.split('\t').skip(4).take(4).map(|cell| cell.parse().unwrap()).collect::<Vec<i64>>(), partitions);
    }
}
