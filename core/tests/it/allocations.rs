//! What is allocated, and what is kept.

use allocation_counter::measure;
use geminga_core::*;
use geminga_proto::internal::batch::write_member;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::metadata::{Fields, Metadata};
use geminga_proto::internal::pb;

use crate::script::*;

const BATCH: u64 = 1000;

fn batch() -> Vec<u8> {
    let mut members = Vec::new();
    (0..BATCH).for_each(|id| write_member(&Fields::default(), id, &[0; 100], &mut members));
    stored(Metadata { num_messages: Some(BATCH as i32), ..Metadata::default() }, &members)
}

#[test]
fn batched_sends_allocate_per_batch() {
    let mut script = Script::new(URL);
    let (producer, message) = (script.producer("t"), Outgoing::new(&[0; 100]).key("k").property("a", "b"));
    for round in 0..5 {
        let counted = measure(|| {
            (0..BATCH)
                .for_each(|_| _ = script.client.producer(producer).unwrap().send(&script.clock, &message).unwrap())
        });
        assert!(round == 0 || counted.count_total <= 4, "{counted:?}");
        script.run();
        script.receipt(round * BATCH, 0);
    }
    assert_eq!((script.all("SEND").len(), script.client.usage().send_bytes), (5, 0));
}

#[test]
fn batched_receives_allocate_per_batch_and_the_heap_stays_flat() {
    let mut script = Script::new(URL);
    let (consumer, batch) = (script.consumer(ConsumerOptions::new("t", "s")), batch());
    let ((link, wire), mut entry) = (script.attached(), 0);
    let mut rounds = |count: u64, cumulative: bool| {
        for _ in 0..count {
            entry += 1;
            script.feed(link, &message_frame(wire, entry, &batch));
            let counted = measure(|| {
                let mut consumer = script.client.consumer(consumer).unwrap();
                while let Some(message) = consumer.recv(&script.clock).unwrap() {
                    match cumulative {
                        false => consumer.ack(&script.clock, message.id()).unwrap(),
                        true if message.id().batch_index() == Some(500) => {
                            consumer.ack_cumulative(&script.clock, message.id()).unwrap()
                        }
                        true => {}
                    }
                }
            });
            assert!(counted.count_total <= 10, "{counted:?}");
            script.pass(seconds(1));
            script.events.clear();
            script.heard.clear();
        }
    };
    rounds(5, false);
    rounds(60, true);
    assert!(measure(|| rounds(60, true)).bytes_current <= 0);
}

#[test]
fn an_idle_partition_costs_under_4_kib() {
    const PARTITIONS: u32 = 1000;
    let mut script = Script::new(URL);
    script.answer = Box::new(|heard| {
        let Command::PartitionedMetadata(ask) = &heard.command else { return None };
        let reply = pb::CommandPartitionedTopicMetadataResponse {
            request_id: ask.request_id,
            response: Some(0),
            partitions: Some(PARTITIONS),
            ..Default::default()
        };
        Some(vec![reply.into()])
    });
    let opens: [fn(&mut Script); 2] =
        [|script| _ = script.producer("t"), |script| _ = script.consumer(ConsumerOptions::new("t", "s"))];
    for open in opens {
        let kept = measure(|| {
            open(&mut script);
            script.heard = Vec::new();
        });
        assert!(kept.bytes_current < 4096 * i64::from(PARTITIONS), "{kept:?}");
    }
}

#[test]
fn small_unbatched_sends_share_buffers_and_leave_whole() {
    let mut script = Script::new(URL);
    let producer = script.producer(ProducerOptions::new("t").batching(None));
    let payloads: Vec<_> = (0..BATCH).map(|number| number.to_string().repeat(number as usize % 50)).collect();
    let counted = measure(|| payloads.iter().for_each(|payload| _ = script.send(producer, payload.as_bytes())));
    assert!(counted.count_total < BATCH / 8, "{counted:?}");
    script.run();
    let sent = script.all("SEND");
    assert_eq!(sent.len(), payloads.len());
    assert!(sent.iter().zip(&payloads).all(|(heard, payload)| heard.frame.as_bytes().ends_with(payload.as_bytes())));
}
