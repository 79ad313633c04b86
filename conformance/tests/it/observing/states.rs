use futures_lite::StreamExt;
use geminga::observe::{HandleKind, StateChange};
use geminga::*;
use geminga_conformance::{Lab, embedded, everywhere};

use super::reach;

everywhere!(a_handles_whole_life_is_in_the_stream);
embedded!(a_late_or_slow_follower_knows_where_it_stands);

fn states<'a>(changes: impl IntoIterator<Item = &'a StateChange>) -> Vec<State> {
    changes.into_iter().map(|change| change.status().state()).collect()
}

async fn a_handles_whole_life_is_in_the_stream(lab: Lab) {
    use State::*;
    let (topic, (relay, options)) = (lab.topic("t"), lab.relayed());
    let client = lab.client_with(options);
    let (all, mut progress) = (client.state_changes(), client.state_changes());
    let consumer = client.consumer(lab.subscription(&topic)).await.unwrap();
    let refusal = client.consumer(lab.subscription(&topic)).await.unwrap_err();
    relay.cut();
    reach(&mut progress, Ready, 2).await;
    drop((consumer, client));

    let all: Vec<_> = all.collect().await;
    let (first, second): (Vec<_>, Vec<_>) = all.iter().partition(|change| change.handle() == all[0].handle());
    assert_eq!(states(first.iter().copied()), [Opening, Ready, Reconnecting, Ready, Closing, Closed]);
    assert_eq!(first[1].to_string(), format!("consumer of {topic} through sub: Ready"));
    assert_eq!(first[2].status().cause().unwrap().kind(), ErrorKind::Connection);
    assert_eq!(first[2].status().detached()[0].as_str(), topic);
    assert_eq!((first[0].previous(), first[3].previous().unwrap().0), (None, Reconnecting));
    assert_eq!(states(second.iter().copied()), [Opening, Failed]);
    assert_eq!(second[1].status().cause().unwrap().kind(), refusal.kind());
}

async fn a_late_or_slow_follower_knows_where_it_stands(lab: Lab) {
    let client = lab.client();
    client.reader("gone").await.unwrap().close().await.unwrap();
    let set = client.producer_set(ProducerOptions::default(), 1).unwrap();
    set.send("t", "x").await.unwrap();
    let _view = client.table_view(ReaderOptions::topics(["t", "u"])).await.unwrap();
    let mut changes = client.state_changes();
    for (kind, name) in [(HandleKind::Producer, "t"), (HandleKind::TableView, "t,persistent://public/default/u")] {
        let change = changes.recv().await.unwrap();
        assert_eq!((change.handle().kind(), change.status().state()), (kind, State::Ready));
        assert_eq!(change.handle().destination(), format!("persistent://public/default/{name}"));
    }
    // Each of these opens is undone at once, which makes at least two changes.
    for _ in 0..600 {
        futures_lite::future::poll_once(client.producer("t")).await;
    }
    client.close().await.unwrap();
    let (missed, rest) = (changes.missed(), changes.collect::<Vec<_>>().await);
    assert!(missed > 0 && missed as usize + rest.len() >= 1200, "{missed} and {}", rest.len());
    assert_eq!(states(rest.last()), [State::Closed]);
}
