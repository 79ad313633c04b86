//! Delayed messages that come before their time.

use std::time::{Duration, UNIX_EPOCH};

use geminga_core::*;
use geminga_proto::internal::metadata::Metadata;

use crate::script::*;

#[test]
fn a_message_says_how_early_it_was_handed_over() {
    let mut script = Script::new(URL);
    let consumer = script.consumer(ConsumerOptions::new("t", "s"));
    let now = |script: &Script| script.clock.1.duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    // Each waits two seconds in the queue.
    for (entry, (delay, early)) in
        (0..).zip([(None, None), (Some(2000), None), (Some(-1), None), (Some(9500), Some(7500))])
    {
        let deliver_at = delay.map(|delay| now(&script) + delay);
        script.deliver(entry, &stored(Metadata { deliver_at, ..Metadata::default() }, b"x"));
        script.pass(seconds(2));
        let message = script.receive(consumer).unwrap().unwrap();
        assert_eq!(message.early_by(), early.map(Duration::from_millis), "{delay:?}");
    }
}
