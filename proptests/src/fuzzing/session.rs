//! A client and a broker that talk to each other, while one of them is lied to between calls.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use arbitrary::{Result, Unstructured};
use geminga_broker::Broker;
use geminga_broker::internal::{Attached, Cluster, ConnId};
use geminga_core::{Client, ClientOptions, Credentials, Failover, Inbound, LinkId, Request, Transmit, Usage};
use geminga_proto::internal::pb;

use super::calls::{Application, TOPICS};
use super::forgery::{invent, tamper};

/// A client whose broker sends it hostile bytes. Whatever came, it must close in time and hold nothing afterwards.
pub fn client(input: &[u8]) {
    Session::run(input, Victim::Client);
}

/// A broker whose client sends it hostile bytes. Whatever came, it must be able to load its store again, and hold
/// no handle once the connections are gone.
pub fn broker(input: &[u8]) {
    Session::run(input, Victim::Broker);
}

#[derive(Clone, Copy, PartialEq)]
enum Victim {
    Client,
    Broker,
}

struct Session {
    victim: Victim,
    client: Client,
    cluster: Cluster,
    links: BTreeMap<LinkId, (ConnId, Inbound, Transmit)>,
    application: Application,
    origin: Instant,
    elapsed: Duration,
    /// How many more of the victim's frames arrive as they were sent.
    honest_frames: Option<u8>,
}

impl Session {
    fn run(input: &[u8], victim: Victim) {
        let mut input = Unstructured::new(input);
        let mut session = Self::new(input.arbitrary().unwrap_or_default(), victim);
        for _ in 0..MAX_STEPS {
            if input.is_empty() || session.step(&mut input).is_err() {
                break;
            }
        }
        session.end();
    }

    fn new(flags: u8, victim: Victim) -> Self {
        let (origin, flag) = (Instant::now(), |bit: u8| flags >> bit & 1 == 1);
        let builder = Broker::builder().deduplication(flag(0)).batch_index_acks(!flag(1)).entry_metadata(flags > 230);
        let mut cluster = Cluster::new(builder.max_message_size(4000), &["pulsar://a:6650", "pulsar://b:6650"], EPOCH);
        cluster.create_partitioned_topic(TOPICS[1], 2).unwrap();
        let mut options =
            ClientOptions::new("pulsar://a").transactions(true).offload(flag(2)).operation_timeout(TIMEOUT);
        if flag(3) {
            options =
                options.failover(Failover::to("pulsar://b").after(Duration::from_millis(100)).back_after(TIMEOUT));
        }
        if flag(4) {
            options = options.send_budget(5000).receive_budget(5000).max_attempts(3);
        }
        options =
            if flag(5) { options.request_credentials() } else { options.credentials(Credentials::basic("a", "b")) };
        let client = Client::new(&(origin, UNIX_EPOCH), options, 0).unwrap();
        let (links, application) = (BTreeMap::new(), Application::default());
        Self { victim, client, cluster, links, application, origin, elapsed: Duration::ZERO, honest_frames: None }
    }

    fn step(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        let (clock, choice) = (self.clock(), input.int_in_range(0..=31)?);
        let link = self.links.keys().copied().cycle().nth(choice % 3);
        match (choice, link) {
            (0..=2, _) => self.honest_frames = Some(input.int_in_range(0..=7)?),
            (3, Some(link)) => self.deliver(link, self.victim, &invent(input)?),
            (4, Some(link)) => {
                let count = input.int_in_range(0..=40)?;
                self.deliver(link, self.victim, input.bytes(count)?);
            }
            (5 | 6, _) => self.wait(Duration::from_millis(*input.choose(&[1, 120, 600, 3000, 40_000])?)),
            (7, _) => self.administer(input, link)?,
            _ => self.application.call(&mut self.client, &clock, input)?,
        }
        for _ in 0..if choice >= 30 { 0 } else { MAX_ROUNDS } {
            if !self.exchange(input) {
                break;
            }
        }
        Ok(())
    }

    fn administer(&mut self, input: &mut Unstructured<'_>, link: Option<LinkId>) -> Result<()> {
        let (topic, conn) = (*input.choose(TOPICS)?, link.map(|link| self.links[&link].0));
        match input.int_in_range(0..=10)? {
            0 => drop(self.cluster.unload(topic)),
            1 => drop(self.cluster.delete_topic(topic)),
            2 => drop(self.cluster.terminate(topic)),
            3 => drop(self.cluster.compact(topic)),
            4 => drop(self.cluster.truncate(topic)),
            5 => drop(self.cluster.grow_partitions(topic, 3)),
            6 => drop(self.cluster.hand_over(topic, 1, true)),
            7 => self.cluster.set_up(0, input.arbitrary()?),
            8 => self.cluster.crash(),
            9 => conn.into_iter().for_each(|conn| self.cluster.challenge(conn)),
            _ => {
                let broker_service_url = Some("pulsar://b:6650".to_owned());
                let mut frames = Vec::new();
                for resource_id in 0..input.int_in_range(0..=40)? {
                    let moved = pb::CommandTopicMigrated {
                        resource_id,
                        broker_service_url: broker_service_url.clone(),
                        ..Default::default()
                    };
                    geminga_proto::internal::command::Command::from(moved).write_frame(&mut frames);
                }
                link.into_iter().for_each(|link| self.deliver(link, Victim::Client, &frames));
            }
        }
        Ok(())
    }

    /// Moves what is waiting, once each way. Gives whether there was any.
    fn exchange(&mut self, input: &mut Unstructured<'_>) -> bool {
        let (clock, mut moved) = (self.clock(), false);
        while let Some(request) = self.client.poll_request() {
            moved = true;
            match request {
                Request::Dial(dial) => match self.cluster.connect(usize::from(dial.address().host() == "b")) {
                    Some(conn) => {
                        self.links.insert(dial.link(), (conn, Inbound::new(&dial), Transmit::new()));
                        self.client.handle_connected(&clock, dial.link());
                    }
                    None => self.client.decline(&clock, Request::Dial(dial)),
                },
                Request::Write(link) => {
                    let mut bytes = Vec::new();
                    while let Some((_, _, transmit)) = self.links.get_mut(&link)
                        && self.client.poll_transmit(&clock, link, transmit)
                    {
                        transmit.write_to(&mut bytes).unwrap();
                        self.client.handle_written(&clock, link);
                    }
                    self.carry(input, link, Victim::Broker, &bytes);
                }
                Request::Close(link) => {
                    self.links.remove(&link).into_iter().for_each(|it| self.cluster.disconnect(it.0))
                }
                Request::Credentials(request) => {
                    self.client.handle_credentials(&clock, &request, Ok(Credentials::token("t")))
                }
                Request::Job(job) => self.client.handle_job(&clock, job.run()),
                other => self.client.decline(&clock, other),
            }
        }
        self.cluster.advance(self.elapsed, EPOCH + self.elapsed.as_millis() as u64);
        for (link, conn) in self.links.iter().map(|(&link, it)| (link, it.0)).collect::<Vec<_>>() {
            let bytes = self.cluster.take_output(conn, usize::MAX);
            moved |= !bytes.is_empty();
            self.carry(input, link, Victim::Client, &bytes);
            if self.cluster.is_closing(conn) {
                self.client.handle_closed(&clock, link, io::Error::from(io::ErrorKind::UnexpectedEof));
                moved = true;
            }
        }
        while let Some(event) = self.client.poll_event() {
            self.application.note(event);
        }
        moved
    }

    fn carry(&mut self, input: &mut Unstructured<'_>, link: LinkId, to: Victim, mut bytes: &[u8]) {
        let mut carried = Vec::with_capacity(bytes.len());
        while let Some(&size) = bytes.first_chunk() {
            let mut frame =
                bytes.split_off(..4 + u32::from_be_bytes(size) as usize).expect("a frame is cut short").to_vec();
            if to == self.victim {
                if self.honest_frames == Some(0) {
                    let _ = tamper(input, &mut frame);
                }
                self.honest_frames = self.honest_frames.and_then(|left| left.checked_sub(1));
            }
            carried.append(&mut frame);
        }
        self.deliver(link, to, &carried);
    }

    fn deliver(&mut self, link: LinkId, to: Victim, bytes: &[u8]) {
        let clock = self.clock();
        match (self.links.get_mut(&link).filter(|_| !bytes.is_empty()), to) {
            (Some((conn, ..)), Victim::Broker) => self.cluster.handle_input(*conn, bytes),
            (Some((_, inbound, _)), Victim::Client) => self.client.handle_input(&clock, inbound.extend(bytes)),
            (None, _) => {}
        }
    }

    fn end(&mut self) {
        self.client.close(&self.clock());
        for _ in 0..4 {
            (0..MAX_ROUNDS).all(|_| self.exchange(&mut Unstructured::new(&[])));
            self.wait(TIMEOUT);
        }
        assert!(self.client.is_closed(), "the client does not close: {:?}", self.client);
        assert_eq!(self.client.usage(), Usage::default());
        self.exchange(&mut Unstructured::new(&[]));
        assert_eq!(Attached { transactions: 0, ..self.cluster.attached() }, Attached::default());
        self.cluster.crash();
        self.cluster.topics();
    }

    fn wait(&mut self, span: Duration) {
        self.elapsed += span;
        self.client.handle_timeout(&self.clock());
    }

    fn clock(&self) -> (Instant, SystemTime) {
        (self.origin + self.elapsed, UNIX_EPOCH + Duration::from_millis(EPOCH) + self.elapsed)
    }
}

const EPOCH: u64 = 1_800_000_000_000;
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_STEPS: usize = 300;
const MAX_ROUNDS: usize = 16;
