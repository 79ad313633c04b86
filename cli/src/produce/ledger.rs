//! What became of each record, so that a run that ends early can say what was and was not sent.

use std::collections::VecDeque;
use std::io::Write as _;

use geminga::{Error, Fate, Receipt, SendError, Sent};

use super::input::{Place, Source};
use crate::failure::{Exit, Outcome};
use crate::output::Output;
use crate::terminal::count;

pub(super) struct Ledger<'a> {
    sources: &'a [Source],
    /// What a record is called, if a source has several.
    noun: Option<&'static str>,
    pending: VecDeque<(Place, Receipt)>,
    /// Neighbours that fared alike. Sending stops at the first failure, so there are few.
    runs: Vec<Run>,
    pub(super) sent: u64,
    pub(super) duplicates: u64,
    /// The first send that failed.
    pub(super) failure: Option<(Place, Error)>,
    /// Where ids are printed, if they are.
    pub(super) ids: Option<Output>,
}

struct Run {
    first: Place,
    last: u64,
    messages: u64,
    fate: &'static str,
}

impl<'a> Ledger<'a> {
    pub(super) fn new(sources: &'a [Source], noun: Option<&'static str>, print_ids: bool) -> Self {
        let (pending, runs, ids) = (VecDeque::new(), Vec::new(), print_ids.then(Output::default));
        Self { sources, noun, pending, runs, sent: 0, duplicates: 0, failure: None, ids }
    }

    pub(super) fn push(&mut self, place: Place, receipt: Receipt) {
        self.pending.push_back((place, receipt));
    }

    pub(super) fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Waits until the oldest send has its outcome, which is for ever if there is none. It can be dropped at any time.
    pub(super) async fn oldest(&mut self) {
        match self.pending.front_mut() {
            Some((_, receipt)) => _ = receipt.await,
            None => std::future::pending().await,
        }
    }

    /// Enters the outcomes that are in, and prints their ids.
    pub(super) async fn update(&mut self) -> Outcome {
        while let Some((place, result)) =
            self.pending.front().and_then(|(place, receipt)| Some((*place, receipt.try_result()?)))
        {
            self.pending.pop_front();
            self.enter(place, result);
        }
        let Some(ids) = &mut self.ids else { return Ok(()) };
        let written = ids.flush().await;
        if written.is_err() {
            self.ids = None;
        }
        // The input matters more than a reader of ids who has had enough.
        written.or_else(|failure| if failure.exit == Exit::PipeClosed { Ok(()) } else { Err(failure) })
    }

    fn enter(&mut self, place: Place, result: Result<Sent, SendError>) {
        let fate = match result {
            Ok(sent) => {
                let is_duplicate = matches!(sent, Sent::Duplicate { .. });
                self.sent += 1;
                self.duplicates += u64::from(is_duplicate);
                _ = self.ids.as_mut().map(|ids| match sent.id() {
                    Some(id) => writeln!(ids.buffer, "{id}"),
                    None => writeln!(ids.buffer, "{}", if is_duplicate { "duplicate" } else { "accepted" }),
                });
                "sent"
            }
            Err(error) => {
                self.failure.get_or_insert_with(|| (place, error.error().clone()));
                _ = self.ids.as_mut().map(|ids| writeln!(ids.buffer, "failed"));
                if matches!(error.fate(), Fate::NeverSent | Fate::Refused) {
                    "not sent"
                } else {
                    "may or may not be stored"
                }
            }
        };
        match self.runs.last_mut() {
            Some(run) if run.first.source == place.source && run.fate == fate => {
                (run.last, run.messages) = (place.number, run.messages + 1);
            }
            _ => self.runs.push(Run { first: place, last: place.number, messages: 1, fate }),
        }
    }

    /// A line for each run, and for all from `rest` on, which was not tried.
    pub(super) fn account(&self, rest: Option<Place>) -> String {
        let runs = self.runs.iter().map(|run| {
            format!("\n  {}: {} ({})", self.span(run.first, Some(run.last)), run.fate, count(run.messages, "message"))
        });
        let untried = rest.into_iter().flat_map(|rest| {
            let later = (rest.source + 1..self.sources.len()).map(|source| Place { source, number: 1 });
            [rest].into_iter().chain(later).map(|place| format!("\n  {}: not sent", self.span(place, None)))
        });
        runs.chain(untried).collect()
    }

    pub(super) fn name(&self, place: Place) -> String {
        self.span(place, Some(place.number))
    }

    fn span(&self, first: Place, last: Option<u64>) -> String {
        let (name, noun) = match &self.sources[first.source] {
            Source::Arguments(_) => ("the command line".into(), Some("message")),
            Source::File(path) => (path.to_string_lossy(), self.noun),
            Source::Stdin => ("standard input".into(), self.noun),
        };
        match (noun, first.number, last) {
            (None, ..) | (_, 1, None) => name.into(),
            (Some(noun), first, None) => format!("{name}, from {noun} {first} on"),
            (Some(noun), first, Some(last)) if first == last => format!("{name}, {noun} {first}"),
            (Some(noun), first, Some(last)) => format!("{name}, {noun}s {first} to {last}"),
        }
    }
}
