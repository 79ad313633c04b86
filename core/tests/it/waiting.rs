//! Waiting for room, and what an event loop with a lock needs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use geminga_core::*;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;

use crate::script::*;

/// Joins the line, and finds no room.
fn wait(script: &mut Script, producer: ProducerId, message: &Outgoing<'_>) -> WaiterId {
    let waiter = script.client.producer(producer).unwrap().join_line();
    assert!(is_full(&script.client.send_in_turn(&script.clock, waiter, message)));
    waiter
}

fn retry(script: &mut Script, waiter: WaiterId, message: &Outgoing<'_>) -> Result<Ticket, NotAccepted> {
    script.client.send_in_turn(&script.clock, waiter, message)
}

fn try_send(script: &mut Script, producer: ProducerId) -> Result<Ticket, NotAccepted> {
    script.client.producer(producer).unwrap().send(&script.clock, &"small".into())
}

fn is_full(result: &Result<Ticket, NotAccepted>) -> bool {
    matches!(result, Err(NotAccepted::ProducerFull | NotAccepted::BudgetFull))
}

fn failure(result: Result<Ticket, NotAccepted>) -> Error {
    match result {
        Err(NotAccepted::Failed(error)) => error,
        other => panic!("{other:?}"),
    }
}

/// The waiters that have been called since this was last asked.
fn turns(script: &mut Script) -> Vec<WaiterId> {
    script.run();
    let mut turns = Vec::new();
    script.events.retain(|event| {
        let Event::Turn(waiter) = event else { return true };
        turns.push(*waiter);
        false
    });
    turns
}

fn has_room_event(script: &mut Script, producer: ProducerId) -> bool {
    script.run();
    script.events.iter().any(|event| matches!(event, Event::Room(own) if *own == producer))
}

/// A producer that takes one message at a time, and has one in flight.
fn full_producer(script: &mut Script, options: ProducerOptions) -> ProducerId {
    let producer = script.producer(options.max_pending(1));
    script.send(producer, Outgoing::new("in flight").timeout(seconds(600)));
    script.run();
    producer
}

#[test]
fn waiters_are_served_in_the_order_that_they_came() {
    let mut script = Script::new(URL);
    let producer = full_producer(&mut script, "t".into());
    let message = Outgoing::new("x");
    let [first, given_up, last] = [(); 3].map(|()| wait(&mut script, producer, &message));
    script.client.leave_line(&script.clock, given_up);
    assert_eq!(turns(&mut script), []);

    script.receipt(0, 0);
    assert_eq!(turns(&mut script), [first]);
    assert!(is_full(&retry(&mut script, last, &message)), "there is room, but it is not this one's turn");
    retry(&mut script, first, &message).unwrap();
    assert_eq!(turns(&mut script), [last]);
    assert!(is_full(&retry(&mut script, last, &message)));
    script.receipt(1, 1);
    assert_eq!(turns(&mut script), [last]);
    retry(&mut script, last, &message).unwrap();
    assert_eq!(failure(retry(&mut script, last, &message)).kind(), ErrorKind::InvalidCall);
}

#[test]
fn a_small_send_does_not_overtake_a_large_one_that_waits_for_the_budget() {
    let mut script = Script::new(ClientOptions::new(URL).send_budget(20_000));
    let other = script.producer(ProducerOptions::new("other").batching(Batching::default().linger(true)));
    let producer = script.producer("t");
    let large = Outgoing::new(vec![0; 15_000]);
    script.send(producer, &large);
    script.run();
    let waiter = wait(&mut script, producer, &large);
    assert!(matches!(try_send(&mut script, other), Err(NotAccepted::BudgetFull)));
    assert!(matches!(try_send(&mut script, producer), Err(NotAccepted::ProducerFull)));

    script.receipt(0, 0);
    assert!(!has_room_event(&mut script, other));
    assert_eq!(turns(&mut script), [waiter]);
    retry(&mut script, waiter, &large).unwrap();
    assert!(has_room_event(&mut script, other));
    try_send(&mut script, other).unwrap();
}

#[test]
fn a_send_does_not_overtake_a_waiter_by_joining_an_open_batch() {
    let mut script = Script::new(URL);
    let producer = script.producer("t");
    for _ in 0..3 {
        try_send(&mut script, producer).unwrap();
    }
    let waiter = script.client.producer(producer).unwrap().join_line();
    assert!(is_full(&try_send(&mut script, producer)));
    assert_eq!(retry(&mut script, waiter, &"x".into()).unwrap().index(), 3);
}

#[test]
fn a_waiter_for_one_producers_own_limit_holds_up_no_other() {
    let mut script = Script::new(URL);
    let other = script.producer("other");
    let producer = full_producer(&mut script, "t".into());
    wait(&mut script, producer, &"x".into());
    try_send(&mut script, other).unwrap();
}

#[test]
fn a_wait_ends_at_the_send_timeout_and_makes_way() {
    let mut script = Script::new(URL);
    let producer = full_producer(&mut script, ProducerOptions::new("t").send_timeout(seconds(2)));
    let timers = script.client.usage().waiting;
    let first = wait(&mut script, producer, &"x".into());
    let hasty = wait(&mut script, producer, &Outgoing::new("x").timeout(seconds(1)));
    script.pass(seconds(1));
    assert_eq!(turns(&mut script), [hasty]);
    assert_eq!(failure(retry(&mut script, hasty, &Outgoing::new("x").timeout(seconds(1)))).kind(), ErrorKind::Timeout);
    let last = wait(&mut script, producer, &"x".into());
    script.pass(seconds(1));
    assert_eq!(turns(&mut script), [first]);
    assert_eq!(failure(retry(&mut script, first, &"x".into())).kind(), ErrorKind::Timeout);
    assert_eq!(turns(&mut script), [last]);
    script.client.leave_line(&script.clock, last);
    assert_eq!(script.client.usage().waiting, timers);
}

#[test]
fn the_wait_comes_off_a_messages_own_timeout_and_not_off_the_producers() {
    for (message, is_over) in [(Outgoing::new("x").timeout(seconds(3)), true), (Outgoing::new("x"), false)] {
        let mut script = Script::new(URL);
        let producer = full_producer(&mut script, ProducerOptions::new("t").send_timeout(seconds(3)));
        let waiter = wait(&mut script, producer, &message);
        script.pass(seconds(2));
        script.receipt(0, 0);
        let ticket = retry(&mut script, waiter, &message).unwrap();
        script.pass(seconds(1));
        assert_eq!(script.outcome(ticket).is_some(), is_over);
    }
}

#[test]
fn a_close_calls_every_waiter_at_once() {
    let mut script = Script::new(URL);
    let producer = full_producer(&mut script, "t".into());
    let waiters = [(); 2].map(|()| wait(&mut script, producer, &"x".into()));
    script.client.producer(producer).unwrap().close(&script.clock);
    assert_eq!(turns(&mut script), waiters);
    assert_eq!(failure(retry(&mut script, waiters[1], &"x".into())).kind(), ErrorKind::Closed);
}

#[test]
fn a_waiter_learns_why_its_producer_could_not_be_opened() {
    let mut script = Script::new(URL);
    script.answer = Box::new(|heard| {
        let Command::Producer(open) = &heard.command else { return None };
        let error = ErrorCode::AuthorizationError.to_wire();
        Some(vec![pb::CommandError { request_id: open.request_id, error, message: "no".into() }.into()])
    });
    let producer = script.client.open_producer(&script.clock, "t").unwrap();
    let waiter = wait(&mut script, producer, &"x".into());
    assert_eq!(turns(&mut script), [waiter]);
    assert!(script.client.producer(producer).is_err());
    assert_eq!(failure(retry(&mut script, waiter, &"x".into())).code(), Some(ErrorCode::AuthorizationError));
}

#[test]
fn a_set_keeps_a_producer_that_has_a_waiter() {
    let mut script = Script::new(URL);
    let set = script.client.open_producer_set(ProducerOptions::default(), 1).unwrap();
    let open = |script: &mut Script, topic| {
        let producer = script.client.producer_for(&script.clock, set, &TopicName::parse(topic).unwrap()).unwrap();
        script.opened().unwrap();
        producer
    };
    let awaited = open(&mut script, "a");
    script.client.producer(awaited).unwrap().join_line();
    open(&mut script, "b");
    let newest = open(&mut script, "c");
    assert_eq!(script.client.producers_of(set), [awaited, newest]);
}

#[test]
fn only_a_client_behind_a_lock_says_when_it_has_armed_a_timer() {
    for behind_lock in [false, true] {
        let mut script = Script::new(ClientOptions::new(URL).behind_lock(behind_lock));
        let producer = script.producer(ProducerOptions::new("t").batching(Batching::default().linger(true)));
        assert!(!script.client.has_output());
        script.send(producer, "x");
        assert_eq!(script.client.has_output(), behind_lock);
        assert_eq!(matches!(script.client.poll_event(), Some(Event::Rescheduled)), behind_lock);
        assert_eq!(script.client.poll_timeout(), Some(script.clock.0 + Duration::from_millis(1)));
        script.send(producer, "x");
        assert!(!script.client.has_output());
    }
}

#[test]
fn a_client_behind_a_lock_leaves_the_drop_of_a_payload_to_its_event_loop() {
    let mut script = Script::new(ClientOptions::new(URL).behind_lock(true));
    let producer = script.producer(ProducerOptions::new("t").batching(None));
    let owner: Arc<[u8]> = vec![0; 4096].into();
    script.send(producer, Bytes::from_owner(owner.clone()));
    script.run();
    let (link, producer_id) = script.attached();
    script.tell(link, pb::CommandSendReceipt { producer_id, ..Default::default() });
    let Some(Request::Deferred(deferred)) = script.client.poll_request() else { panic!("nothing is deferred") };
    assert_eq!(Arc::strong_count(&owner), 2);
    deferred.run();
    assert_eq!(Arc::strong_count(&owner), 1);
}
