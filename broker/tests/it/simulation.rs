use std::time::Duration;

use geminga_broker::internal::{Attached, Cluster, ConnId, Features};
use geminga_broker::{Broker, ErrorCode};
use geminga_proto::FrameParser;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;

use crate::wire::{self, frame};

struct World {
    cluster: Cluster,
    millis: u64,
}

impl World {
    fn new() -> Self {
        let builder = Broker::builder().deduplication(true);
        Self { cluster: Cluster::new(builder, &["pulsar://a:1", "pulsar://b:1"], 0), millis: 0 }
    }

    fn connect(&mut self, broker: usize) -> ConnId {
        let conn = self.cluster.connect(broker).unwrap();
        self.exchange(conn, &frame(wire::connect(None)));
        conn
    }

    fn exchange(&mut self, conn: ConnId, bytes: &[u8]) -> Vec<Command> {
        bytes.chunks(3).for_each(|piece| self.cluster.handle_input(conn, piece));
        self.cluster.advance(Duration::from_millis(self.millis), self.millis);
        let mut parser = FrameParser::new(1 << 20);
        parser.extend(&self.cluster.take_output(conn, usize::MAX));
        std::iter::from_fn(|| parser.next_frame().unwrap())
            .map(|frame| Command::decode(frame.command()).unwrap())
            .collect()
    }
}

fn producer() -> Vec<u8> {
    frame(pb::CommandProducer { topic: "t".into(), producer_name: Some("p".into()), ..Default::default() })
}

#[test]
fn a_topic_is_handed_from_one_broker_to_another() {
    let mut world = World::new();
    let [a, b] = [0, 1].map(|broker| world.connect(broker));
    let refused = world.exchange(b, &producer());
    assert!(matches!(&refused[..], [Command::Error(it)] if it.error == ErrorCode::ServiceNotReady.to_wire()));
    world.exchange(a, &producer());
    world.exchange(a, &wire::send(0, wire::metadata(4), b"x"));

    world.cluster.hand_over("t", 1, true).unwrap();
    let replies = world.exchange(a, &frame(pb::CommandLookupTopic { topic: "t".into(), ..Default::default() }));
    let [Command::CloseProducer(close), Command::LookupResponse(lookup)] = &replies[..] else { panic!("{replies:?}") };
    assert_eq!([close.assigned_broker_service_url(), lookup.broker_service_url()], ["pulsar://b:1"; 2]);
    assert_eq!(lookup.response(), pb::command_lookup_topic_response::LookupType::Redirect);
    assert!(
        matches!(&world.exchange(b, &producer())[..], [Command::ProducerSuccess(it)] if it.last_sequence_id() == 4)
    );

    world.cluster.set_up(1, false);
    assert!(world.cluster.is_closing(b) && world.cluster.connect(1).is_none());
    assert_eq!(world.cluster.owner("t"), Ok(0));
    assert_eq!(world.cluster.attached(), Attached { connections: 1, ..Attached::default() });
}

#[test]
fn a_crash_keeps_exactly_what_was_committed() {
    let mut world = World::new();
    let conn = world.connect(0);
    world.exchange(conn, &producer());
    world.exchange(conn, &wire::send(0, wire::metadata(0), b"receipted"));
    world.cluster.handle_input(conn, &wire::send(0, wire::metadata(1), b"pending"));
    world.cluster.crash();
    assert!(world.exchange(conn, &[]).is_empty());
    assert_eq!(world.cluster.stored("t").unwrap().iter().map(|it| it.payload()).collect::<Vec<_>>(), [b"receipted"]);
}

#[test]
fn a_failed_commit_refuses_its_sends_and_does_not_move_the_mark() {
    let mut world = World::new();
    let conn = world.connect(0);
    world.exchange(conn, &producer());
    world.cluster.fail_commits(1);
    let send = wire::send(0, wire::metadata(0), b"x");
    assert!(matches!(world.exchange(conn, &send)[..], [Command::SendError(_), Command::CloseProducer(_)]));
    world.millis += 1000;
    world.exchange(conn, &[]);
    world.exchange(conn, &producer());
    assert!(
        matches!(&world.exchange(conn, &send)[..], [Command::SendReceipt(it)] if it.message_id.as_ref().unwrap().entry_id == 0)
    );
    assert_eq!(world.cluster.stored("t").unwrap().len(), 1);
}

#[test]
fn an_older_broker_hangs_up_on_newer_commands() {
    let mut world = World::new();
    world.cluster.set_features(0, Features { protocol_version: 18, ..Features::default() });
    let conn = world.connect(0);
    world.exchange(conn, &frame(pb::CommandTcClientConnectRequest::default()));
    assert!(world.cluster.is_closing(conn));
}

#[test]
fn a_name_goes_to_a_newcomer_only_if_its_holder_is_silent() {
    let mut world = World::new();
    let [holder, newcomer] = [0, 0].map(|broker| world.connect(broker));
    world.exchange(holder, &producer());
    assert!(world.exchange(newcomer, &producer()).is_empty());
    assert_eq!(world.exchange(holder, &frame(Command::Pong)), [Command::Ping]);
    let refused = world.exchange(newcomer, &[]);
    assert!(matches!(&refused[..], [Command::Error(it)] if it.error == ErrorCode::ProducerBusy.to_wire()));

    world.exchange(newcomer, &producer());
    world.millis += 5000;
    assert!(matches!(world.exchange(newcomer, &[])[..], [Command::ProducerSuccess(_)]));
    assert!(world.cluster.is_closing(holder));
}

#[test]
fn a_connection_that_closes_before_its_producers_are_answered_leaves_the_topic_free() {
    let mut world = World::new();
    let leaving = world.connect(0);
    for (producer_id, mode) in [(1, pb::ProducerAccessMode::Exclusive), (2, pb::ProducerAccessMode::WaitForExclusive)] {
        let producer_access_mode = Some(mode as i32);
        let open = pb::CommandProducer { topic: "t".into(), producer_id, producer_access_mode, ..Default::default() };
        world.cluster.handle_input(leaving, &frame(open));
    }
    world.cluster.disconnect(leaving);
    assert_eq!(world.cluster.stats("t").unwrap().producers, []);

    let next = world.connect(0);
    assert!(matches!(&world.exchange(next, &producer())[..], [Command::ProducerSuccess(_)]));
}
