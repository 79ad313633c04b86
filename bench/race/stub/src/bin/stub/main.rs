//! `stub PORT`: a Pulsar broker that stores nothing, on 127.0.0.1 (port 0 picks a free one).
//!
//! Prints the port, serves until stdin closes (10 minutes at most), then prints one JSON line of counts per topic.
//! With `tls` after the port it speaks TLS, as `server.pem` and `server.key` in the folder `RACE_FILES`.
//!
//! A topic's name is words joined by `-`:
//! - `feed-SIZE-BATCH-TOTAL` delivers TOTAL messages of SIZE bytes, BATCH to an entry (1: not batched). If a codec's
//!   name follows, they are cut from `logs.jsonl` in that folder, and compressed.
//! - `partsN` gives it N partitions.
//! - With `quickack` at the end, TCP acknowledgements are not delayed, which helps a client that leaves Nagle's
//!   algorithm on.

mod codecs;
mod consumer;
mod producer;

use consumer::Consumer;
use producer::Producer;
use race_stub::{cmd::*, *};
use rustls::pki_types::{pem::PemObject, CertificateDer, PrivateKeyDer};
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::linux::net::TcpStreamExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

const LEDGER: u64 = 1000;

static TOTALS: Mutex<BTreeMap<String, BTreeMap<&str, u64>>> = Mutex::new(BTreeMap::new());
static OPEN: AtomicUsize = AtomicUsize::new(0);

fn record(topic: &str, counts: &[(&'static str, u64)]) {
    let mut totals = TOTALS.lock().unwrap();
    let row = totals.entry(topic.to_owned()).or_default();
    counts.iter().for_each(|(name, n)| *row.entry(name).or_default() += n);
}

#[inline(always)]
fn message_id(out: &mut Vec<u8>, field: u64, entry: u64) {
    nested(out, field, |o| {
        int(o, 1, LEDGER);
        int(o, 2, entry);
    });
}

fn file(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/{name}", std::env::var("RACE_FILES").expect("RACE_FILES"))).expect(name)
}

#[expect(deprecated, reason = "the key exchange is not what is measured, and ring builds in a tenth of the time")]
fn tls_config() -> Arc<rustls::ServerConfig> {
    let chain = vec![CertificateDer::from_pem_slice(&file("server.pem")).expect("a certificate")];
    let key = PrivateKeyDer::from_pem_slice(&file("server.key")).expect("a key");
    // One suite for every client.
    let cipher_suites = vec![rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256];
    let provider = rustls::crypto::CryptoProvider { cipher_suites, ..rustls::crypto::ring::default_provider() };
    let builder = rustls::ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    builder.expect("TLS 1.3").with_no_client_auth().with_single_cert(chain, key).expect("a matching key").into()
}

fn serve(socket: &mut (impl Read + Write), tcp: &TcpStream) -> io::Result<()> {
    tcp.set_nodelay(true)?;
    let address = tcp.local_addr()?;
    let (mut reader, out) = (Reader::default(), &mut Vec::new());
    let (mut producers, mut consumers) = (Vec::<Producer>::new(), Vec::<Consumer>::new());
    while reader.fill(&mut *socket)? {
        while let Some(f) = reader.next_frame() {
            let num = |field| get_int(f.command, field).expect("required field");
            let topic = || String::from_utf8_lossy(get_bytes(f.command, 1).expect("topic")).into_owned();
            match f.kind {
                SEND => {
                    let id = num(1);
                    if let Ok(at) = producers.binary_search_by_key(&id, |p| p.id) {
                        producers[at].on_send(&f, out);
                    }
                }
                ACK => {
                    let id = num(1);
                    consumers.iter_mut().filter(|c| c.id == id).for_each(|c| c.on_ack(f.command, out));
                }
                FLOW => {
                    for c in consumers.iter_mut().filter(|c| c.id == num(1)) {
                        c.permits += num(2) as i64;
                        c.feed(socket, out)?;
                    }
                }
                CONNECT => frame(out, CONNECTED, |o| {
                    bytes(o, 1, b"race-stub");
                    int(o, 2, get_int(f.command, 4).unwrap_or(0).min(21));
                    int(o, 3, 5 << 20);
                }),
                PING => frame(out, PONG, |_| {}),
                PONG => {}
                PARTITIONED_METADATA => frame(out, PARTITIONED_METADATA_RESPONSE, |o| {
                    int(
                        o,
                        1,
                        topic().split('-').find_map(|word| word.strip_prefix("parts")?.parse().ok()).unwrap_or(0),
                    );
                    int(o, 2, num(2));
                    int(o, 3, 0);
                }),
                LOOKUP => frame(out, LOOKUP_RESPONSE, |o| {
                    bytes(o, 1, format!("pulsar://{address}").as_bytes());
                    bytes(o, 2, format!("pulsar+ssl://{address}").as_bytes());
                    int(o, 3, 1);
                    int(o, 4, num(2));
                    int(o, 5, 1);
                }),
                PRODUCER => {
                    let mut p = Producer::default();
                    (p.id, p.topic) = (num(2), topic());
                    producers.insert(producers.partition_point(|other| other.id < p.id), p);
                    frame(out, PRODUCER_SUCCESS, |o| {
                        int(o, 1, num(3));
                        bytes(o, 2, get_bytes(f.command, 4).unwrap_or(PRODUCER_NAME));
                        int(o, 3, u64::MAX); // last_sequence_id -1
                        int(o, 6, 1);
                    });
                }
                SUBSCRIBE => match Consumer::new(num(4), topic()) {
                    Some(c) => {
                        consumers.push(c);
                        frame(out, SUCCESS, |o| int(o, 1, num(5)));
                    }
                    None => frame(out, ERROR, |o| {
                        int(o, 1, num(5));
                        int(o, 2, 17); // InvalidTopicName
                        bytes(o, 3, b"want feed-SIZE-BATCH-TOTAL, TOTAL a multiple of BATCH");
                    }),
                },
                CLOSE_PRODUCER => {
                    producers.retain(|p| p.id != num(1));
                    frame(out, SUCCESS, |o| int(o, 1, num(2)));
                }
                CLOSE_CONSUMER | UNSUBSCRIBE => {
                    consumers.retain(|c| c.id != num(1));
                    frame(out, SUCCESS, |o| int(o, 1, num(2)));
                }
                GET_OR_CREATE_SCHEMA => frame(out, GET_OR_CREATE_SCHEMA_RESPONSE, |o| {
                    int(o, 1, num(1));
                    bytes(o, 4, &[0; 8]);
                }),
                GET_LAST_MESSAGE_ID => frame(out, GET_LAST_MESSAGE_ID_RESPONSE, |o| {
                    let entries = consumers.iter().find(|c| c.id == num(1)).map_or(0, |c| c.entries);
                    message_id(o, 1, entries.wrapping_sub(1));
                    int(o, 2, num(2));
                }),
                other => eprintln!("stub: ignored command {other}"),
            }
        }
        if out.is_empty() && consumers.iter().any(|c| c.quickack) {
            tcp.set_quickack(true)?;
        }
        socket.write_all(out)?;
        socket.flush()?;
        out.clear();
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let port: u16 = std::env::args().nth(1).and_then(|p| p.parse().ok()).expect("usage: stub PORT [tls]");
    let tls = std::env::args().any(|argument| argument == "tls").then(tls_config);
    let listener = TcpListener::bind(("127.0.0.1", port))?;
    println!("{}", listener.local_addr()?.port());
    thread::spawn(move || {
        for socket in listener.incoming().map_while(Result::ok) {
            OPEN.fetch_add(1, SeqCst);
            let tls = tls.clone().map(|config| rustls::ServerConnection::new(config).expect("a TLS session"));
            thread::spawn(move || {
                // A reset at exit is normal; the counts tell if it mattered.
                let _ = match tls {
                    Some(tls) => serve(
                        &mut rustls::StreamOwned::new(tls, Buffered(io::BufReader::with_capacity(256 << 10, &socket))),
                        &socket,
                    ),
                    None => serve(&mut &socket, &socket),
                };
                OPEN.fetch_sub(1, SeqCst);
            });
        }
    });
    thread::spawn(|| {
        thread::sleep(Duration::from_secs(600));
        std::process::exit(2);
    });

    io::copy(&mut io::stdin(), &mut io::sink())?;
    let since = Instant::now();
    while OPEN.load(SeqCst) > 0 && since.elapsed() < Duration::from_secs(2) {
        thread::sleep(Duration::from_millis(1));
    }
    for (topic, row) in TOTALS.lock().unwrap().iter() {
        let counts: String = row.iter().map(|(name, n)| format!(",\"{name}\":{n}")).collect();
        println!("{{\"topic\":{topic:?}{counts}}}");
    }
    Ok(())
}

/// rustls asks for 4 KiB at a time, which would make the stub the limit.
struct Buffered<'a>(io::BufReader<&'a TcpStream>);

impl Read for Buffered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Buffered<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice]) -> io::Result<usize> {
        self.0.get_mut().write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
