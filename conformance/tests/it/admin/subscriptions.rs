//! The calls on subscriptions.

use std::time::{Duration, SystemTime};

use geminga::admin::Admin;
use geminga::*;
use geminga_conformance::{Lab, everywhere, take, texts};

use super::{admin, becomes, status};
use crate::{ms, numbers};

everywhere! {
    a_subscription_starts_where_it_is_told, cursors_are_skipped_and_reset, a_reset_finds_its_partition,
    old_messages_expire, peeking_shows_messages_and_takes_none, peeking_keeps_to_what_is_committed,
}

async fn backlog(admin: &Admin, topic: &str, subscription: &str) -> Result<Vec<String>, Error> {
    let messages = admin.peek(topic, subscription, 100).await?.into_iter();
    Ok(messages.map(|message| String::from_utf8(message.payload.unwrap().into()).unwrap()).collect())
}

async fn a_subscription_starts_where_it_is_told(lab: Lab) {
    let (client, admin, topic) = (lab.client(), admin(&lab), lab.topic("t"));
    let middle = lab.publish(&topic, 1, numbers(0..3)).await[1].id().unwrap();
    let starts = [("earliest", MessageId::EARLIEST, "0"), ("latest", MessageId::LATEST, "3"), ("middle", middle, "1")];
    for (name, start, _) in starts {
        admin.create_subscription(&topic, name, start).await.unwrap();
    }
    assert_eq!(status(admin.create_subscription(&topic, "middle", middle).await), 409);
    assert_eq!(admin.subscriptions(&topic).await.unwrap(), starts.map(|(name, ..)| name));
    lab.publish(&topic, 1, ["3"]).await;
    for (name, _, first) in starts {
        let consumer = client.consumer(ConsumerOptions::new(&topic, name)).await.unwrap();
        assert_eq!(texts(&take(&consumer, 1).await), [first]);
        assert_eq!(status(admin.delete_subscription(&topic, name, false).await), 412);
        consumer.close().await.unwrap();
        admin.delete_subscription(&topic, name, name == "latest").await.unwrap();
        assert_eq!(status(admin.delete_subscription(&topic, name, false).await), 404);
    }
    assert_eq!(admin.subscriptions(&topic).await.unwrap(), [""; 0]);
}

async fn cursors_are_skipped_and_reset(lab: Lab) {
    let (admin, topic) = (admin(&lab), lab.topic("t"));
    admin.create_subscription(&topic, "sub", MessageId::EARLIEST).await.unwrap();
    let second = lab.publish(&topic, 1, numbers(0..3)).await[1].id().unwrap();
    lab.sleep(ms(5)).await;
    let between = SystemTime::now();
    lab.sleep(ms(5)).await;
    lab.publish(&topic, 1, numbers(3..5)).await;
    let left = async || backlog(&admin, &topic, "sub").await.unwrap();

    admin.skip(&topic, "sub", 2).await.unwrap();
    assert_eq!(left().await, numbers(2..5));
    admin.skip_all(&topic, "sub").await.unwrap();
    assert_eq!(left().await, [""; 0]);
    admin.reset_to_time(&topic, "sub", between).await.unwrap();
    assert_eq!(left().await, numbers(3..5));
    admin.reset_to_id(&topic, "sub", second).await.unwrap();
    assert_eq!(texts(&take(&lab.client().consumer(lab.subscription(&topic)).await.unwrap(), 4).await), numbers(1..5));
    assert_eq!(status(admin.skip(&topic, "missing", 1).await), 404);
}

async fn a_reset_finds_its_partition(lab: Lab) {
    let (admin, topic) = (admin(&lab), lab.partitioned("t", 2));
    let sent = lab.publish(&topic, 1, [0, 0, 1, 1].map(|index| Outgoing::new("x").partition(index))).await;
    let (last, first_partition) = (sent[3].id().unwrap(), format!("{topic}-partition-0"));
    admin.create_subscription(&topic, "sub", MessageId::LATEST).await.unwrap();
    for (id, backlogs) in [(last, [0, 1]), (MessageId::EARLIEST, [2, 2]), (MessageId::LATEST, [0, 0])] {
        admin.reset_to_id(&topic, "sub", id).await.unwrap();
        let partitions = admin.stats(&topic).await.unwrap().partitions;
        assert_eq!(partitions.values().map(|it| it.subscriptions["sub"].backlog).collect::<Vec<_>>(), backlogs, "{id}");
    }
    for misplaced in [
        admin.reset_to_id(&first_partition, "sub", last).await,
        admin.reset_to_id(&topic, "sub", last.with_partition(None)).await,
        admin.create_subscription(&topic, "other", last).await,
    ] {
        assert_eq!(misplaced.unwrap_err().kind(), ErrorKind::InvalidCall);
    }
    assert_eq!(status(admin.skip(&topic, "sub", 1).await), 405);
    assert_eq!(status(admin.peek(&topic, "sub", 1).await), 405);
}

async fn old_messages_expire(lab: Lab) {
    let (admin, topic) = (admin(&lab), lab.topic("t"));
    admin.create_subscription(&topic, "sub", MessageId::EARLIEST).await.unwrap();
    assert_eq!(status(admin.expire(&topic, "sub", ms(1000)).await), 409);
    lab.publish(&topic, 1, ["old"]).await;
    admin.expire(&topic, "sub", ms(3_600_000)).await.unwrap();
    lab.sleep(ms(1100)).await;
    assert_eq!(backlog(&admin, &topic, "sub").await.unwrap(), ["old"]);
    admin.expire(&topic, "sub", ms(1000)).await.unwrap();
    becomes(&lab, vec![], async || backlog(&admin, &topic, "sub").await).await;
    assert_eq!(admin.expire(&topic, "sub", Duration::MAX).await.unwrap_err().kind(), ErrorKind::InvalidCall);
}

async fn peeking_shows_messages_and_takes_none(lab: Lab) {
    let (client, admin, topic) = (lab.client(), admin(&lab), lab.topic("t"));
    admin.create_subscription(&topic, "sub", MessageId::EARLIEST).await.unwrap();
    let then = SystemTime::UNIX_EPOCH - ms(1_234_567_890_123);
    let messages = [
        Outgoing::new(vec![0, 255]).key("café Ã©").property("Name", "a \"größe\"").event_time(then),
        Outgoing::null().binary_key(vec![255, 0]),
    ];
    // Only its count ends the batch, however slow the machine is.
    let both = Batching::default().linger(true).keys(KeyBatching::Mixed).max_messages(2).max_delay(ms(20_000));
    for batching in [None, Some(both)] {
        let options = ProducerOptions::new(&topic).batching(batching).compression(Compression::Lz4).compress_from(0);
        assert!(client.producer(options).await.unwrap().send_all(&messages).await.iter().all(Result::is_ok));
    }
    let peeked = admin.peek(&topic, "sub", 9).await.unwrap();
    assert_eq!((peeked.len(), peeked[3].id.batch_index()), (4, Some(1)));
    assert_eq!(admin.peek(&topic, "sub", 3).await.unwrap(), peeked[..3]);
    let consumer = client.consumer(lab.subscription(&topic)).await.unwrap();
    for (peeked, received) in peeked.iter().zip(take(&consumer, 4).await) {
        assert_eq!(
            (peeked.id, peeked.payload.clone()),
            (received.id(), (!received.is_null()).then(|| received.payload_bytes()))
        );
        assert_eq!((peeked.key.as_deref(), &*peeked.producer_name), (received.key(), received.producer_name()));
        assert_eq!(peeked.has_binary_key, received.has_binary_key());
        assert_eq!((peeked.publish_time, peeked.event_time), (Some(received.publish_time()), received.event_time()));
        assert!(peeked.properties.iter().map(|(name, value)| (&**name, &**value)).eq(received.properties()));
    }

    let chunking = ProducerOptions::new(&topic).batching(None).chunking(Chunking::AtSize(1000));
    client.producer(chunking).await.unwrap().send(vec![7; 1500]).await.unwrap();
    let chunks: Vec<_> = admin.peek(&topic, "sub", 9).await.unwrap()[4..].iter().map(|it| it.chunk).collect();
    assert_eq!(chunks, [Some((0, 2)), Some((1, 2))]);
    assert_eq!(status(admin.peek(&topic, "missing", 1).await), 404);
    assert_eq!(admin.subscriptions(&topic).await.unwrap(), ["sub"], "a peek creates nothing");
}

async fn peeking_keeps_to_what_is_committed(lab: Lab) {
    let (client, admin, topic) = (lab.client_with(lab.options().transactions(true)), admin(&lab), lab.topic("t"));
    admin.create_subscription(&topic, "sub", MessageId::EARLIEST).await.unwrap();
    let (producer, mut open) = (client.producer(&topic).await.unwrap(), Vec::new());
    for ending in ["aborted", "committed", "open"] {
        let transaction = client.begin(ms(60_000)).await.unwrap();
        producer.send(Outgoing::new(ending).transaction(&transaction)).await.unwrap();
        match ending {
            "aborted" => transaction.abort().await.unwrap(),
            "committed" => transaction.commit().await.unwrap(),
            _ => open.push(transaction),
        }
    }
    producer.send("behind").await.unwrap();
    becomes(&lab, vec!["committed".to_owned()], async || backlog(&admin, &topic, "sub").await).await;
}
