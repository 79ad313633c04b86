//! Geminga under each of its three drivers, with the official Java client at the other end, on Apache Pulsar.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::thread;

use geminga_conformance::Pulsar;

use crate::noise;

pub(crate) const DRIVERS: [&str; 3] = ["tokio", "smol", "loop"];

fn start(pulsar: &Pulsar, who: &str, arguments: &str, records: &[String]) -> Child {
    start_at(&pulsar.url(), who, arguments, records)
}

/// Starts a contract command: the Java client's, or Geminga's under a driver.
pub(crate) fn start_at(url: &str, who: &str, arguments: &str, records: &[String]) -> Child {
    let mut command = match who {
        "java" => Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/peers/java/run")),
        _ => Command::new(std::env::var("GEMINGA").expect("GEMINGA is not set: run conformance/run")),
    };
    if who != "java" {
        command.args(["conform", "--runtime", who]);
    }
    let mut child = command
        .args(arguments.split(' '))
        .env("PULSAR_SERVICE_URL", url)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(records.iter().map(|record| format!("{record}\n")).collect::<String>().as_bytes())
        .unwrap();
    child
}

pub(crate) fn finish(child: Child) -> Vec<String> {
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

pub(crate) fn values<'a>(lines: &'a [String], key: &str) -> Vec<&'a str> {
    lines.iter().filter_map(|line| line.strip_prefix(key)?.strip_prefix('=')).collect()
}

pub(crate) fn topic(name: &str) -> String {
    format!("persistent://{}/{}-{name}", Pulsar::NAMESPACE, std::process::id())
}

/// Has each writer send every codec, plain, batched and chunked, and checks that each reader gets it all.
fn cross(name: &str, writers: &[&str], readers: &[&str]) {
    let (pulsar, topic) = (Pulsar::get(), topic(name));
    let hex = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let records = [hex((0..=255).collect()), String::new(), hex(noise(9000)), hex(noise(3))];
    let mut ids = Vec::new();
    for writer in writers {
        for codec in ["none", "lz4", "zlib", "zstd", "snappy"] {
            for shape in ["--batch 0", "--batch 3", "--chunk 2000"] {
                let arguments =
                    format!("produce {topic} -1 receipt - --compression {codec} {shape} --key 6bc3a9 --property a=b=c");
                ids.extend(
                    values(&finish(start(&pulsar, writer, &arguments, &records)), "id").into_iter().map(str::to_owned),
                );
            }
        }
    }
    assert!(
        ids.iter().any(|id| id.contains(';')) && ids.iter().any(|id| id.ends_with(":-1:2")),
        "chunks and batches were made"
    );
    for reader in readers {
        let lines = finish(start(&pulsar, reader, &format!("consume {topic} {reader} {} --idle 60", ids.len()), &[]));
        assert_eq!(values(&lines, "id"), ids, "{reader}");
        assert!(values(&lines, "record").into_iter().eq(records.iter().cycle().take(ids.len())), "{reader}");
        assert_eq!(
            (values(&lines, "key"), values(&lines, "property")),
            (vec!["6bc3a9"; ids.len()], vec!["61=623d63"; ids.len()])
        );
    }
}

#[test]
#[ignore = "needs Apache Pulsar and the Java client: run conformance/run"]
fn the_java_clients_messages_arrive_intact() {
    cross("from-java", &["java"], &DRIVERS);
}

#[test]
#[ignore = "needs Apache Pulsar and the Java client: run conformance/run"]
fn our_messages_reach_the_java_client_intact() {
    cross("to-java", &DRIVERS, &["java"]);
}

#[test]
#[ignore = "needs Apache Pulsar: run conformance/run"]
fn an_unload_and_a_restart_under_traffic_lose_and_reorder_nothing() {
    const COUNT: usize = 300_000;
    let records: Vec<_> = (0..COUNT).map(|number| format!("{number:08x}")).collect();
    Pulsar::get().alone(|pulsar, restart| {
        let (progress, reports) = std::sync::mpsc::sync_channel(0);
        thread::scope(|scope| {
            for driver in DRIVERS {
                let (topic, records, progress) = (topic(driver), &records, progress.clone());
                scope.spawn(move || {
                    let mut consumer = start(
                        pulsar,
                        driver,
                        &format!("consume {topic} sub {} --idle 300 --timeout 300", usize::MAX),
                        &[],
                    );
                    let producer = start(
                        pulsar,
                        driver,
                        &format!("produce {topic} -1 receipt - --batch 4 --timeout 300"),
                        records,
                    );
                    let mut next = 0;
                    for line in BufReader::new(consumer.stdout.take().unwrap()).lines().map(Result::unwrap) {
                        let Some(number) =
                            line.strip_prefix("record=").map(|hex| usize::from_str_radix(hex, 16).unwrap())
                        else {
                            continue;
                        };
                        assert!(number <= next, "{driver}: {number} came before {next}");
                        next += usize::from(number == next);
                        match (number + 1 == next).then_some(next) {
                            Some(100) => {
                                drop(pulsar.admin("PUT", &format!("{}/unload", topic.replace("://", "/")), ""))
                            }
                            Some(5000) => progress.send(()).unwrap_or_default(),
                            Some(COUNT) => break,
                            _ => {}
                        }
                    }
                    consumer.kill().and_then(|()| consumer.wait()).unwrap();
                    assert_eq!((next, values(&finish(producer), "id").len()), (COUNT, COUNT), "{driver}");
                    let stored = finish(start(pulsar, driver, &format!("fetch {topic} -1 earliest {}", u64::MAX), &[]));
                    assert!(
                        values(&stored, "record") == *records,
                        "{driver}: the topic holds each record once, in order"
                    );
                });
            }
            drop(progress);
            assert_eq!(reports.into_iter().take(DRIVERS.len()).count(), DRIVERS.len());
            restart();
        });
    });
}
