//! The workloads on the core, from a plain poll loop.

use std::time::Instant;

use geminga_core::{Client, Event, NotAccepted};

use crate::poller::{Poller, clock};
use crate::workload::Workload;
use crate::{Failure, Tally};

struct Loop {
    client: Client,
    poller: Poller,
}

pub(crate) fn run(workload: &Workload) -> Result<(), Failure> {
    if !["produce", "consume", "rtt"].contains(&workload.mode.as_str()) || workload.flag("tasks").is_some() {
        return Err("the plain loop has no tasks, and keeps no pace".into());
    }
    let mut own = Loop { client: Client::new(&clock, &workload.url, 1)?, poller: Poller::new()? };
    let tally = if workload.mode == "consume" { own.consume(workload) } else { own.produce(workload) }?;
    own.client.close(&clock);
    while !matches!(own.next_event()?, Event::Done(_)) {}
    tally.print();
    Ok(())
}

impl Loop {
    fn produce(&mut self, workload: &Workload) -> Result<Tally, Failure> {
        let (id, mut scratch) = (self.client.open_producer(&clock, workload.producer())?, String::new());
        while !matches!(self.next_event()?, Event::Opened(_)) {}
        let (mut tally, mut sent, mut last_sent) = (Tally::start(), 0, Instant::now());
        while tally.count < workload.count {
            // A quarter of the window at a time, so that the broker works while more is made.
            let (mut producer, before) = (self.client.producer(id)?, sent);
            while sent < workload.count.min(tally.count + workload.window).min(before + workload.window.div_ceil(4)) {
                match producer.send(&clock, &workload.message(sent, &mut scratch)) {
                    Ok(_) => sent += 1,
                    Err(NotAccepted::Failed(error)) => return Err(error.into()),
                    Err(_) => break,
                }
            }
            self.serve();
            if sent == before && !self.client.has_output() {
                self.poller.turn(&mut self.client, None)?;
            }
            while let Some(event) = self.client.poll_event() {
                let Event::Settled(settled) = event else { continue };
                settled.result(0)?;
                tally.count += u64::from(settled.count());
                if workload.mode == "rtt" {
                    tally.round_trips.push(std::mem::replace(&mut last_sent, Instant::now()).elapsed());
                }
            }
        }
        Ok(tally)
    }

    fn consume(&mut self, workload: &Workload) -> Result<Tally, Failure> {
        let (mut tally, id) = (Tally::start(), self.client.open_consumer(&clock, workload.consumer())?);
        while tally.count < workload.count {
            let mut consumer = self.client.consumer(id)?;
            let Some(message) = consumer.recv(&clock)? else {
                self.next_event()?;
                continue;
            };
            assert_eq!(message.payload().len(), workload.size);
            consumer.ack(&clock, message.id())?;
            tally.count += 1;
            self.serve();
        }
        Ok(tally)
    }

    fn next_event(&mut self) -> Result<Event, Failure> {
        loop {
            self.serve();
            match self.client.poll_event() {
                Some(Event::Opened(opened)) => return Ok(opened.result().map(|()| Event::Opened(opened))?),
                Some(event) => return Ok(event),
                None => self.poller.turn(&mut self.client, None)?,
            }
        }
    }

    #[inline]
    fn serve(&mut self) {
        while let Some(request) = self.client.poll_request() {
            if let Some(request) = self.poller.serve(&mut self.client, request) {
                self.client.decline(&clock, request);
            }
        }
    }
}
