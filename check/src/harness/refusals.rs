//! What the broker refuses is printed under Pulsar's name for it, with exit status 0.

use super::call::Trial;
use crate::outcome::{Outcome, same};
use crate::relay::{Action, on_each};
use crate::runner::cases;
use crate::wire::numbers::{connect, kind, producer};
use crate::wire::{Mode, Pb};

cases!(
    /// Producing to a partition that the metadata does not list is TopicNotFound.
    fn produce_to_a_missing_partition(trial: &Trial) -> Outcome {
        trial.call(format!("produce {} 3 receipt 61", trial.partitioned(3)?)).refused("TopicNotFound")
    }

    /// Fetching from a partition of a plain topic is TopicNotFound.
    fn fetch_from_a_missing_partition(trial: &Trial) -> Outcome {
        trial.publish("a")?;
        trial.call("fetch TOPIC 1 earliest 100").refused("TopicNotFound")
    }

    /// A namespace that does not exist is TopicNotFound.
    fn missing_namespace(trial: &Trial) -> Outcome {
        let astray = trial.topic.replace("/chk", &format!("{}/chk", crate::unique()));
        trial.call(format!("produce {astray} -1 receipt 61")).refused("TopicNotFound")
    }

    /// An exclusive subscription that is taken is ConsumerBusy.
    fn consumer_busy(trial: &Trial) -> Outcome {
        let call = trial.call(format!("consume TOPIC s 1 {}", trial.if_supported("--type exclusive")));
        trial.consumer(Mode::Exclusive)?.link.answering(|| call.refused("ConsumerBusy"))
    }

    /// A topic that another producer holds exclusively is ProducerBusy.
    fn producer_busy(trial: &Trial) -> Outcome {
        let mut holder = trial.producer_with(Pb::new().set(producer::ACCESS, 1))?;
        holder.link.answering(|| trial.call("produce TOPIC -1 receipt 61").refused("ProducerBusy"))
    }

    /// A terminated topic is TopicTerminatedError.
    fn terminated_topic(trial: &Trial) -> Outcome {
        trial.publish("a")?;
        trial.terminate()?;
        trial.call("produce TOPIC -1 receipt 61").refused("TopicTerminatedError")
    }

    /// A role without the right is AuthorizationError.
    fn unauthorized(trial: &Trial) -> Outcome {
        let relay =
            trial.relay(on_each(kind::PRODUCER, |frame| Action::Answer(frame.refusal("AuthorizationError"))))?;
        trial.call("produce TOPIC -1 receipt 61").via(&relay).refused("AuthorizationError")
    }

    /// A token that is refused in the handshake is AuthenticationError.
    fn bad_token(trial: &Trial) -> Outcome {
        let relay =
            trial.relay(on_each(kind::CONNECT, |frame| Action::Answer(frame.refusal("AuthenticationError"))))?;
        let call = trial.call(format!("metadata TOPIC --token wrong {}", trial.if_supported("--timeout 5")));
        call.via(&relay).refused("AuthenticationError")
    }

    /// A token is presented on every connection, under the method `token`.
    fn good_token(trial: &Trial) -> Outcome {
        trial.publish("a")?;
        let tap = trial.tap()?;
        trial.call("metadata TOPIC --token a.b-c_d").via(&tap).run()?;
        tap.seen(kind::CONNECT).iter().try_for_each(|frame| {
            let presented =
                [connect::AUTH_METHOD, connect::AUTH_DATA].map(|field| frame.body.text(field).unwrap_or_default());
            same("the method and its data", presented, ["token", "a.b-c_d"])
        })
    }

    /// A refusal that is retried until the timeout is a failure, not an `error=`.
    fn endless_retry_is_a_timeout(trial: &Trial) -> Outcome {
        let relay = trial.relay(on_each(kind::PRODUCER, |frame| Action::Answer(frame.refusal("ServiceNotReady"))))?;
        let printed = trial.call("produce TOPIC -1 receipt 61 --timeout 5").via(&relay).spawn()?.finish()?;
        // A client that does not retry at all has met a plain refusal.
        if relay.seen(kind::PRODUCER).len() == 1 && printed.exited_zero() {
            return printed.expect("error", &["ServiceNotReady"]);
        }
        printed.expect("error", &[])?;
        same("exit status 0", printed.exited_zero(), false)
    }
);
