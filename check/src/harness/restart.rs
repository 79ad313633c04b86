//! A broker that restarts under the client. This runs alone.

use super::call::Trial;
use crate::outcome::Outcome;
use crate::probe::RESTART_LIMIT;
use crate::runner::cases;

cases!(
    /// A waiting consumer outlasts a restart of the broker, and gets what is stored afterwards.
    fn consumer_outlasts_it(trial: &Trial) -> Outcome {
        trial.needs_restarts()?;
        let mut running = trial.call("consume TOPIC s 2 --idle 120").longer(RESTART_LIMIT).spawn()?;
        running.wait_for("subscribed=true", 1)?;
        trial.restart()?;
        trial.publish("ab")?;
        running.succeed()?.expect_letters("ab")
    }
);
