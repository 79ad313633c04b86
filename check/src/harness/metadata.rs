//! The verb `metadata`.

use super::call::Trial;
use crate::outcome::Outcome;
use crate::runner::cases;
use crate::wire::Entry;

cases!(
    /// A plain topic has 0 partitions, and the last id of its last entry.
    fn plain_topic(trial: &Trial) -> Outcome {
        let at = trial.publish("abc")?;
        let printed = trial.call("metadata TOPIC").run()?;
        printed.expect("partitions", &["0"])?;
        printed.expect("partition", &[&format!("-1 {}", at[2].text(-1, -1))])
    }

    /// An empty topic's last id is `none`.
    fn empty_topic(trial: &Trial) -> Outcome {
        trial.publish("")?;
        trial.call("metadata TOPIC").run()?.expect("partition", &["-1 none"])
    }

    /// Each partition has its own last id, which carries its index and names a batch's last member.
    fn partitioned_topic(trial: &Trial) -> Outcome {
        let topic = trial.partitioned(3)?;
        let at = trial.producer_on(&format!("{topic}-partition-1"))?.send(Entry::batch_of("abcd"))?;
        let printed = trial.call(format!("metadata {topic}")).run()?;
        printed.expect("partitions", &["3"])?;
        printed.expect("partition", &["0 none", &format!("1 {}", at.text(1, 3)), "2 none"])
    }
);
