//! A scripted peer that redirects lookups and proxies connections. The Java client shows that the script is right.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;

use geminga_conformance::Pulsar;
use geminga_proto::FrameParser;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::pb;

use crate::interop::{DRIVERS, finish, start_at, topic, values};

/// Redirects a first lookup to itself, and answers the second with a broker that only it can reach, as a proxy does.
fn serve(mut client: TcpStream, broker: &str) -> io::Result<()> {
    let (mut parser, own) = (FrameParser::new(1 << 20), format!("pulsar://{}", client.local_addr()?));
    loop {
        let Some(frame) = parser.next_frame().unwrap() else {
            match client.read(parser.buffer())? {
                0 => return Ok(()),
                count => parser.filled(count),
            }
            continue;
        };
        let reply: Command = match Command::decode(frame.command()).unwrap() {
            Command::Connect(connect) if connect.proxy_to_broker_url.is_some() => {
                assert_eq!(connect.proxy_to_broker_url(), HIDDEN);
                let mut upstream = TcpStream::connect(broker)?;
                upstream.write_all(frame.as_bytes())?;
                let (mut back, mut from) = (client.try_clone()?, upstream.try_clone()?);
                thread::spawn(move || io::copy(&mut from, &mut back));
                let _ = io::copy(&mut client, &mut upstream);
                return upstream.shutdown(Shutdown::Both);
            }
            Command::Connect(_) => pb::CommandConnected { protocol_version: Some(21), ..Default::default() }.into(),
            Command::PartitionedMetadata(ask) => {
                let (request_id, partitions) = (ask.request_id, Some(0));
                pb::CommandPartitionedTopicMetadataResponse {
                    request_id,
                    partitions,
                    response: Some(0),
                    ..Default::default()
                }
                .into()
            }
            Command::Lookup(ask) => pb::CommandLookupTopicResponse {
                request_id: ask.request_id,
                response: Some(ask.authoritative().into()),
                authoritative: Some(true),
                broker_service_url: Some(if ask.authoritative() { format!("pulsar://{HIDDEN}") } else { own.clone() }),
                proxy_through_service_url: Some(ask.authoritative()),
                ..Default::default()
            }
            .into(),
            Command::Ping => Command::Pong,
            other => panic!("{} belongs on a proxied connection", other.name()),
        };
        let mut bytes = Vec::new();
        reply.write_frame(&mut bytes);
        client.write_all(&bytes)?;
    }
}

/// Nothing listens there.
const HIDDEN: &str = "127.0.0.1:1";

#[test]
#[ignore = "needs Apache Pulsar and the Java client: run conformance/run"]
fn a_redirect_and_a_proxy_work_as_they_do_for_the_java_client() {
    let (pulsar, topic, listener) = (Pulsar::get(), topic("front-door"), TcpListener::bind("127.0.0.1:0").unwrap());
    let (url, broker) = (format!("pulsar://{}", listener.local_addr().unwrap()), pulsar.url().replace("pulsar://", ""));
    // The script asks the broker nothing, and only a real lookup makes it take the topic.
    finish(start_at(&pulsar.url(), "loop", &format!("metadata {topic}"), &[]));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let broker = broker.clone();
            thread::spawn(move || serve(client, &broker));
        }
    });
    for (who, count) in ["java"].into_iter().chain(DRIVERS).zip(1..) {
        finish(start_at(&url, who, &format!("produce {topic} -1 receipt 0{count}"), &[]));
        let lines = finish(start_at(&url, who, &format!("consume {topic} {who} {count} --idle 60"), &[]));
        assert_eq!(values(&lines, "record"), ["01", "02", "03", "04"][..count], "{who}");
    }
}
