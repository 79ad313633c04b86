//! The handshake, and what makes a broker close the whole connection.

use crate::outcome::{Outcome, answer, same};
use crate::probe::Probe;
use crate::runner::cases;
use crate::wire::numbers::{connect, kind, producer};
use crate::wire::{Consumer, Entry, Mode, Pb, Producer};

cases!(
    /// A request before CONNECT closes the connection, with no ERROR.
    fn request_before_connect_closes(probe: &Probe) -> Outcome {
        let mut link = probe.dialer.silent_link(&probe.dialer.service_route())?;
        link.ask(kind::LOOKUP, Pb::new().set(1, probe.topic.as_str()))?;
        link.expect_close()
    }

    /// A PING before CONNECT gets its PONG.
    fn early_ping_is_answered(probe: &Probe) -> Outcome {
        probe.dialer.silent_link(&probe.dialer.service_route())?.ping()
    }

    /// A second CONNECT closes the connection.
    fn second_connect_closes(probe: &Probe) -> Outcome {
        let mut link = probe.dialer.service_link()?;
        link.send(kind::CONNECT, probe.dialer.greeting(&probe.dialer.service_route()))?;
        link.expect_close()
    }

    /// CONNECTED carries the lower of the two protocol versions.
    fn lower_protocol_version_wins(probe: &Probe) -> Outcome {
        let route = probe.dialer.service_route();
        let mut link = probe.dialer.silent_link(&route)?;
        link.greet(probe.dialer.greeting(&route).set(connect::PROTOCOL_VERSION, 17))?;
        same("the protocol version", link.connected.number(2), Some(17))
    }

    /// An unknown command type closes the connection.
    fn unknown_command_closes(probe: &Probe) -> Outcome {
        let mut link = probe.dialer.service_link()?;
        link.send(99, Pb::new())?;
        link.expect_close()
    }

    /// A missing required field closes the connection.
    fn missing_field_closes(probe: &Probe) -> Outcome {
        let mut link = probe.dialer.service_link()?;
        link.ask(kind::LOOKUP, Pb::new())?;
        link.expect_close()
    }

    /// A PING without its empty body closes the connection.
    fn ping_without_body_closes(probe: &Probe) -> Outcome {
        let mut link = probe.dialer.service_link()?;
        link.write(&[0, 0, 0, 6, 0, 0, 0, 2, 0x08, 0x12])?;
        link.expect_close()
    }

    /// An unknown field is skipped.
    fn unknown_field_is_skipped(probe: &Probe) -> Outcome {
        let lookup = Pb::new().set(1, probe.topic.as_str()).set(900, "from a later version");
        same("the answer", answer(probe.dialer.service_link()?.request(kind::LOOKUP, lookup))?, "accepted")
    }

    /// A FLOW of 0 permits closes the connection.
    fn flow_of_zero_closes(probe: &Probe) -> Outcome {
        let mut consumer = probe.consumer(Mode::Exclusive)?;
        consumer.link.ping()?;
        consumer.flow(0)?;
        consumer.link.expect_close()
    }

    /// CONSUMER_STATS for an unknown consumer closes the connection.
    fn stats_of_unknown_consumer_close(probe: &Probe) -> Outcome {
        let mut consumer = probe.consumer(Mode::Exclusive)?;
        consumer.link.ask(kind::STATS, Pb::new().set(4, Consumer::ID + 1))?;
        consumer.link.expect_close()
    }

    /// A SEND for an unknown producer closes the connection.
    fn send_of_unknown_producer_closes(probe: &Probe) -> Outcome {
        let mut producer = probe.producer()?;
        let mut frame = producer.frame(Entry::of("a"));
        frame.body = frame.body.set(1, 77);
        producer.link.write(&frame.encode())?;
        producer.link.expect_close()
    }

    /// Closing a producer or consumer that does not exist succeeds.
    fn closing_an_unknown_id_succeeds(probe: &Probe) -> Outcome {
        let mut link = probe.dialer.owner_link(&probe.topic)?;
        let mut close = |kind| answer(link.request(kind, Pb::new().set(1, 77)));
        same("the answers", [close(kind::CLOSE_PRODUCER)?, close(kind::CLOSE_CONSUMER)?], ["accepted"; 2])
    }

    /// Opening a live producer id on another topic succeeds, but the id stays on its first topic.
    fn live_id_stays_on_its_topic(probe: &Probe) -> Outcome {
        let (other, mut producer) = (probe.other_topic("second"), probe.producer()?);
        probe.producer_on(&other)?.close()?;
        let again = Pb::new().set(producer::TOPIC, other.as_str()).set(producer::ID, Producer::ID);
        producer.link.request(kind::PRODUCER, again)?;
        producer.publish("a")?;
        same("entries in each topic", [probe.entries(&probe.topic)?.len(), probe.entries(&other)?.len()], [1, 0])
    }

    /// A frame of more than the message size limit plus 10,240 bytes closes the connection, with no error.
    fn oversized_frame_closes(probe: &Probe) -> Outcome {
        let mut producer = probe.producer()?;
        let limit = producer.link.max_message_size() + 10_240;
        let mut frame = producer.frame(Entry::of(vec![7; limit])).encode();
        frame.truncate(limit + 1);
        frame[..4].copy_from_slice(&(limit as u32 - 3).to_be_bytes());
        same("the answer", answer(producer.link.write(&frame).and_then(|()| producer.receipt()))?, "closed")
    }
);
