//! Geminga under each of its three drivers, with the official Java client at the other end, on Apache Pulsar.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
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
    Pulsar::get().alone(|pulsar, restart| {
        let (restarted, (progress, reports)) = (AtomicBool::new(false), mpsc::channel());
        thread::scope(|scope| {
            for driver in DRIVERS {
                let (progress, restarted) = (progress.clone(), &restarted);
                scope.spawn(move || produce_until(pulsar, driver, restarted));
                scope.spawn(move || consume_in_order(pulsar, driver, progress));
            }
            drop(progress);
            let under_way = reports.into_iter().take(DRIVERS.len()).count();
            restart();
            restarted.store(true, SeqCst);
            assert_eq!(under_way, DRIVERS.len());
        });
    });
}

const END: usize = 0xffff_ffff;

/// Sends rising numbers, round after round, until one whole round has followed the restart. Then sends the end.
fn produce_until(pulsar: &Pulsar, driver: &str, restarted: &AtomicBool) {
    const ROUND: usize = 2000;
    let (topic, mut sent, mut last) = (topic(driver), Vec::new(), false);
    while !last {
        last = restarted.load(SeqCst);
        let round: Vec<_> =
            (sent.len()..).take(ROUND).chain(last.then_some(END)).map(|number| format!("{number:08x}")).collect();
        let lines =
            finish(start(pulsar, driver, &format!("produce {topic} -1 receipt - --batch 4 --timeout 300"), &round));
        assert_eq!(values(&lines, "id").len(), round.len(), "{driver}");
        sent.extend(round);
    }
    let stored = finish(start(pulsar, driver, &format!("fetch {topic} -1 earliest {}", u64::MAX), &[]));
    assert!(values(&stored, "record") == sent, "{driver}: the topic holds each record once, in order");
}

/// Unloads the topic early on, and reports once messages flow again.
fn consume_in_order(pulsar: &Pulsar, driver: &str, progress: mpsc::Sender<()>) {
    let topic = topic(driver);
    let mut consumer = start(pulsar, driver, &format!("consume {topic} sub {END} --idle 300 --timeout 300"), &[]);
    let lines = BufReader::new(consumer.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut numbers = lines.filter_map(|line| Some(usize::from_str_radix(line.strip_prefix("record=")?, 16).unwrap()));
    let (mut next, mut progress) = (0, Some(progress));
    let stopper = numbers.find(|&number| {
        if number == next {
            next += 1;
            match next {
                100 => drop(pulsar.admin("PUT", &format!("{}/unload", topic.replace("://", "/")), "")),
                2500 => progress.take().into_iter().for_each(|progress| _ = progress.send(())),
                _ => {}
            }
        }
        number >= next
    });
    consumer.kill().and_then(|()| consumer.wait()).unwrap();
    assert_eq!(stopper, Some(END), "{driver}: this came where {next} was due");
}
