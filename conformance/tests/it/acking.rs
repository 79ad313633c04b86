//! Subscriptions, permits and acks.

use futures_lite::future::{or, poll_once};
use geminga::*;
use geminga_conformance::{Lab, embedded, everywhere, take, texts};

use crate::{ms, noise, numbers};

everywhere! {
    only_what_was_acked_is_gone, a_cumulative_ack_inside_a_batch, an_ack_by_a_parsed_id, a_shared_subscription_refuses_cumulative_acks,
    a_standby_takes_over, tiny_queues_survive_an_unload, pausing_stops_the_permits, batch_receive_keeps_its_limits,
    unsubscribing_deletes_the_backlog, a_higher_priority_goes_first, a_non_durable_consumer_gets_its_gap_again,
    a_cumulative_ack_spares_interleaved_chunks,
}
embedded! { labels_reach_the_broker, a_stalled_consumer_stays_within_the_budget }

/// What a new consumer of the subscription gets before a marker that is published now.
pub(crate) async fn remaining(lab: &Lab, options: ConsumerOptions, topic: &str) -> Vec<String> {
    let (consumer, mut seen) = (lab.client().consumer(options).await.unwrap(), Vec::new());
    lab.publish(topic, 1, ["marker"]).await;
    loop {
        let message = consumer.recv().await.unwrap();
        if message.payload() == b"marker" {
            consumer.ack(&message).unwrap();
            consumer.close().await.unwrap();
            return texts(&seen);
        }
        seen.push(message);
    }
}

async fn only_what_was_acked_is_gone(lab: Lab) {
    for (batch, by_index, left) in
        [(1, false, vec![0, 2, 4, 5]), (3, false, vec![0, 1, 2, 3, 4, 5]), (3, true, vec![0, 2, 4, 5])]
    {
        let topic = lab.topic(&format!("{batch}-{by_index}"));
        let options = lab.subscription(&topic).batch_index_acks(by_index).ack_delay(ms(60_000));
        let consumer = lab.client().consumer(options.clone()).await.unwrap();
        lab.publish(&topic, batch, numbers(0..9)).await;
        let got = take(&consumer, 9).await;
        consumer.ack_all([1, 3, 6, 7, 8].map(|index| &got[index])).unwrap();
        consumer.close().await.unwrap();
        assert_eq!(remaining(&lab, options, &topic).await, numbers(left));
    }
}

async fn a_cumulative_ack_inside_a_batch(lab: Lab) {
    for (by_index, first_left) in [(false, 3), (true, 5)] {
        let topic = lab.topic(&by_index.to_string());
        let options = lab.subscription(&topic).batch_index_acks(by_index);
        let consumer = lab.client().consumer(options.clone()).await.unwrap();
        lab.publish(&topic, 3, numbers(0..9)).await;
        consumer.ack_cumulative(&take(&consumer, 5).await[4]).unwrap();
        consumer.close().await.unwrap();
        assert_eq!(remaining(&lab, options, &topic).await, numbers(first_left..9));
    }
}

async fn an_ack_by_a_parsed_id(lab: Lab) {
    let (topic, other, client) = (lab.topic("t"), lab.topic("u"), lab.client());
    let consumer = client.consumer(ConsumerOptions::topics([&topic, &other], "sub")).await.unwrap();
    lab.publish(&topic, 1, ["0", "1"]).await;
    let parsed = MessageId::from_bytes(&take(&consumer, 2).await[0].id().to_bytes()).unwrap();
    assert_eq!(consumer.ack(parsed).unwrap_err().kind(), ErrorKind::InvalidCall);
    for bad in [MessageId::EARLIEST, parsed.with_first_chunk(0, 0), MessageId::new(1, 99).with_batch(3, 0)] {
        assert_eq!(
            consumer.ack(consumer.locate(&topic, bad).unwrap()).unwrap_err().kind(),
            ErrorKind::InvalidCall,
            "{bad}"
        );
    }
    consumer.ack_confirmed([consumer.locate(&topic, parsed).unwrap()]).await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(remaining(&lab, lab.subscription(&topic), &topic).await, ["1"]);
}

async fn a_shared_subscription_refuses_cumulative_acks(lab: Lab) {
    let (topic, client) = (lab.topic("t"), lab.client());
    let options = lab.subscription(&topic).subscription_type(SubscriptionType::Shared).queue_size(1);
    let (one, two) = (client.consumer(options.clone()).await.unwrap(), client.consumer(options).await.unwrap());
    assert_eq!(client.consumer(lab.subscription(&topic)).await.unwrap_err().code(), Some(ErrorCode::ConsumerBusy));
    lab.publish(&topic, 1, numbers(0..4)).await;
    let (mine, theirs) = (take(&one, 1).await, take(&two, 1).await);
    assert_ne!(texts(&mine), texts(&theirs));
    assert_eq!(one.ack_cumulative(&mine[0]).unwrap_err().kind(), ErrorKind::InvalidCall);
    assert_eq!(one.ack(&theirs[0]).unwrap_err().kind(), ErrorKind::InvalidCall);
}

async fn a_standby_takes_over(lab: Lab) {
    let (topic, client) = (lab.partitioned("t", 1), lab.client());
    let options = lab.subscription(&topic).subscription_type(SubscriptionType::Failover);
    let first = client.consumer(options.clone().name("a")).await.unwrap();
    let second = client.consumer(options.name("b").priority(1)).await.unwrap();
    assert_eq!(first.active_topics_changed(&[]).await.unwrap()[0].partition_index(), Some(0));
    lab.publish(&topic, 1, ["0", "1"]).await;
    first.ack(&take(&first, 2).await[0]).unwrap();
    assert!(second.active_topics().is_empty() && second.try_recv().unwrap().is_none());
    first.close().await.unwrap();
    // If Apache Pulsar has just begun a read for the first, it hands over only when a message ends that read.
    lab.publish(&topic, 1, ["2"]).await;
    assert_eq!(second.active_topics_changed(&[]).await.unwrap().len(), 1);
    // That message can then come ahead of the rewind.
    let mut taken = texts(&take(&second, 2).await);
    taken.sort();
    assert_eq!(taken, ["1", "2"]);
}

async fn tiny_queues_survive_an_unload(lab: Lab) {
    for (size, scaled) in [(0, false), (1, false), (4, true)] {
        let topic = lab.topic(&size.to_string());
        let consumer =
            lab.client().consumer(lab.subscription(&topic).queue_size(size).auto_scale_queue(scaled)).await.unwrap();
        lab.publish(&topic, 1, ["before"]).await;
        if size == 0 {
            assert_eq!(consumer.stats().await.unwrap()[0].permits, 0);
        }
        let first = consumer.recv().await.unwrap();
        let mut waiting = Box::pin(consumer.recv());
        assert!(poll_once(&mut waiting).await.is_none());
        lab.unload(&topic);
        lab.publish(&topic, 3, numbers(0..9)).await;
        assert_eq!(waiting.await.unwrap().id(), first.id());
        assert_eq!(texts(&take(&consumer, 9).await), numbers(0..9));
    }
}

async fn pausing_stops_the_permits(lab: Lab) {
    let topic = lab.topic("t");
    let consumer = lab.client().consumer(lab.subscription(&topic).start_paused(true).queue_size(2)).await.unwrap();
    lab.publish(&topic, 1, numbers(0..10)).await;
    assert!(consumer.stats().await.unwrap()[0].permits == 0 && consumer.try_recv().unwrap().is_none());
    consumer.resume();
    let mut got = take(&consumer, 1).await;
    consumer.pause();
    assert!(consumer.recv_batch(&mut got, 10, usize::MAX, ms(200)).await.unwrap() <= 2);
    consumer.resume();
    got.extend(take(&consumer, 10 - got.len()).await);
    assert_eq!(texts(&got), numbers(0..10));
}

async fn batch_receive_keeps_its_limits(lab: Lab) {
    let (topic, mut got) = (lab.topic("t"), Vec::new());
    let consumer = lab.client().consumer(lab.subscription(&topic)).await.unwrap();
    assert_eq!(consumer.recv_batch(&mut got, 5, 100, ms(20)).await.unwrap(), 0);
    lab.publish(&topic, 10, numbers(10..20)).await;
    assert_eq!(consumer.recv_batch(&mut got, 3, 100, ms(60_000)).await.unwrap(), 3);
    assert_eq!(consumer.recv_batch(&mut got, 100, 4, ms(60_000)).await.unwrap(), 2);
    assert_eq!(consumer.recv_many(&mut got, 100).await.unwrap(), 5);
    assert_eq!(texts(&got), numbers(10..20));
}

async fn unsubscribing_deletes_the_backlog(lab: Lab) {
    let (topic, client) = (lab.topic("t"), lab.client());
    let options = ConsumerOptions::new(&topic, "sub").subscription_type(SubscriptionType::Shared);
    let (one, two) = (client.consumer(options.clone()).await.unwrap(), client.consumer(options.clone()).await.unwrap());
    lab.publish(&topic, 1, ["old"]).await;
    assert_eq!(one.unsubscribe(false).await.unwrap_err().code(), Some(ErrorCode::MetadataError));
    two.close().await.unwrap();
    one.unsubscribe(false).await.unwrap();
    assert_eq!(one.recv().await.unwrap_err().kind(), ErrorKind::Closed);
    assert!(remaining(&lab, options, &topic).await.is_empty());
}

async fn a_higher_priority_goes_first(lab: Lab) {
    let (topic, client) = (lab.topic("t"), lab.client());
    let options = lab.subscription(&topic).subscription_type(SubscriptionType::Shared);
    let (low, high) =
        (client.consumer(options.clone().priority(1)).await.unwrap(), client.consumer(options).await.unwrap());
    let producer = client.producer(&topic).await.unwrap();
    for _ in 0..5 {
        high.stats().await.unwrap();
        producer.send("x").await.unwrap();
        assert!(or(async { high.recv().await.is_ok() }, async { low.recv().await.is_err() }).await);
    }
}

async fn a_non_durable_consumer_gets_its_gap_again(lab: Lab) {
    let ((relay, options), topic) = (lab.relayed(), lab.topic("t"));
    lab.publish(&topic, 1, numbers(0..6)).await;
    let consumer = lab.client_with(options).consumer(lab.subscription(&topic).durable(false)).await.unwrap();
    let got = take(&consumer, 6).await;
    consumer.ack_confirmed([0, 1, 3, 4, 5].map(|index| &got[index])).await.unwrap();
    relay.cut();
    lab.publish(&topic, 1, ["new"]).await;
    assert_eq!(texts(&take(&consumer, 2).await), ["2", "new"]);
}

async fn a_cumulative_ack_spares_interleaved_chunks(lab: Lab) {
    let (topic, client, payload) = (lab.topic("t"), lab.client(), noise(2_000_000));
    let consumer = client.consumer(lab.subscription(&topic)).await.unwrap();
    let options = ProducerOptions::new(&topic).chunking(Chunking::AtSize(50_000));
    let (one, two) = (client.producer(options.clone()).await.unwrap(), client.producer(options).await.unwrap());
    let (a, b) = futures_lite::future::zip(one.send(&payload), two.send(&payload)).await;
    let ids = [a, b].map(|sent| sent.unwrap().id().unwrap());
    consumer.ack_cumulative_confirmed(&consumer.recv().await.unwrap()).await.unwrap();
    consumer.close().await.unwrap();
    let again = client.consumer(lab.subscription(&topic)).await.unwrap().recv().await.unwrap();
    assert!(again.id() == ids[0].max(ids[1]) && again.payload() == payload);
}

async fn labels_reach_the_broker(lab: Lab) {
    let (topic, client) = (lab.topic("t"), lab.client_with(lab.options().description("billing")));
    let options = lab
        .subscription(&topic)
        .name("c")
        .property("a", "1")
        .property("a", "2")
        .subscription_property("b", "3")
        .replicated(true);
    let _handles = (
        client.consumer(options).await.unwrap(),
        client.producer(ProducerOptions::new(&topic).property("c", "4")).await.unwrap(),
    );
    let stats = lab.broker().stats(&topic);
    let (subscription, producer) = (&stats.subscriptions[0], &stats.producers[0]);
    assert_eq!(
        [&subscription.consumers[0].properties["a"], &subscription.properties["b"], &producer.properties["c"]],
        ["2", "3", "4"]
    );
    assert!(subscription.consumers[0].name == "c" && producer.client_version.ends_with("-billing"));
}

async fn a_stalled_consumer_stays_within_the_budget(lab: Lab) {
    let (topic, payload, budget) = (lab.partitioned("t", 4), noise(100_000), 1 << 20);
    let client = lab.client_with(lab.options().receive_budget(budget));
    let (stalled, busy) = (
        client.consumer(lab.subscription(&topic)).await.unwrap(),
        client.consumer(ConsumerOptions::new(&topic, "busy")).await.unwrap(),
    );
    lab.publish(&topic, 1, std::iter::repeat_n(&payload, 200)).await;
    for consumer in [busy, stalled] {
        for _ in 0..200 {
            consumer.recv().await.unwrap();
            assert!(client.usage().receive_bytes <= budget + 8 * (256 << 10));
        }
    }
    assert_eq!(client.usage().receive_bytes, 0);
}
