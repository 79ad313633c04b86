//! Making a consumer, a reader or a table view from its settings.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use geminga_proto::TopicName;

use super::data_keys::DataKeys;
use super::discovery::Discovery;
use super::letters::{Letters, Names, Stem};
use super::pattern::Pattern;
use super::schemas::WriterSchemas;
use super::source::Origin;
use super::{Common, Consumer, Phase, ReaderMode};
use crate::context::Cx;
use crate::options::{Topics, require};
use crate::registry::Registry;
use crate::signal::Target;
use crate::timers::Timer;
use crate::{ConsumerId, ConsumerOptions, Error, InitialPosition, ReaderOptions, SavedPosition, StartAt, TopicDomains};

pub(crate) enum Kind {
    Consumer(ConsumerOptions),
    Reader(ReaderOptions),
    TableView(ReaderOptions),
}

impl Consumer {
    pub(crate) fn open(cx: &mut Cx<'_>, id: ConsumerId, kind: Kind) -> Result<Self, Error> {
        let is_table = matches!(kind, Kind::TableView(_));
        let (options, start, reader) = settings(cx, kind)?;
        options.check()?;
        let (intake, target) = (&options.intake, Target::Consumer(id));
        let (topics, mut pattern) = match &intake.topics {
            Topics::Listed(names) => {
                (names.iter().map(|name| TopicName::parse(name)).collect::<Result<Vec<_>, _>>()?, None)
            }
            Topics::Pattern(text) => (Vec::new(), Some(Pattern::parse(text, intake.domains)?)),
        };
        let all_persistent = topics.iter().all(TopicName::is_persistent)
            && !matches!(intake.domains, Some(TopicDomains::NonPersistent | TopicDomains::Both))
            && !matches!(&intake.topics, Topics::Pattern(text) if text.contains("non-persistent:"));
        require(all_persistent || !intake.read_compacted || is_table, "compacted reads need persistent topics")?;
        require(
            all_persistent || options.dead_letter.is_none(),
            "a non-persistent topic never redelivers, so it cannot have dead letters",
        )?;
        require(
            all_persistent || !reader.is_some_and(|reader| reader.stop_at_end),
            "a non-persistent topic has no end to stop at",
        )?;
        require(
            pattern.is_none() || !matches!(start, StartAt::Id(_) | StartAt::After(_)),
            "an id is a place in one partition, so not in a pattern",
        )?;
        let mut names = None;
        if let Some(policy) = &options.dead_letter {
            let stem = match &pattern {
                Some(pattern) => Stem::Namespace(&pattern.namespace),
                None => Stem::Topic(&topics[0]),
            };
            let own = names.insert(Names::new(policy, &options.subscription, &stem)?);
            require(
                !own.shared().any(|own| topics.iter().any(|topic| topic.base() == own.base())),
                "a dead-letter or retry topic must not be one of the consumer's topics",
            )?;
            if let Some(pattern) = &mut pattern {
                pattern.exclude(&options.subscription, own.shared().cloned());
            }
        }

        let (deadline, period, by_pattern) = (cx.operation_deadline(), intake.discovery_poll, pattern.is_some());
        let (mut discovery, mut timer) = (Discovery::default(), Timer::default());
        let (mut letters, mut retry_topic) = (None, None);
        if let Some((mut names, policy)) = names.zip(options.dead_letter.clone()) {
            names.probe(cx, Target::Letters(id), &policy, &topics, deadline);
            if names.is_probing() {
                // The consumer is not open until the retry topic is known, and followed.
                discovery.unanswered += 1;
            } else {
                retry_topic = names.retry().map(|topic| (topic.clone(), Origin::Retry));
            }
            letters = Some(Letters::new(Target::Letters(id), policy, names));
        }
        for (topic, origin) in topics.into_iter().map(|topic| (topic, Origin::Listed)).chain(retry_topic) {
            discovery.follow(cx, target, topic, origin, period, deadline);
        }
        pattern.into_iter().for_each(|pattern| discovery.search(cx, target, pattern, period, deadline));
        // Just after the deadlines of the parts, whose own errors say more.
        cx.io.timers().set(&mut timer, deadline + Duration::from_nanos(1), target);
        Ok(Self {
            phase: Phase::Opening,
            last_places: reader
                .map(|_| if let StartAt::Saved(saved) = &start { saved.clone() } else { SavedPosition::default() }),
            start,
            by_pattern,
            discovery,
            discovered: false,
            sources: Registry::default(),
            by_topic: BTreeMap::new(),
            all_started: false,
            retired: VecDeque::new(),
            lost: BTreeMap::new(),
            gathers: BTreeMap::new(),
            catch_ups: Vec::new(),
            probing: false,
            end_marks: BTreeMap::new(),
            at_end: false,
            letters: letters.map(Box::new),
            table: is_table.then(Box::default),
            leaving: Vec::new(),
            open_deadline: deadline,
            timer,
            common: Common {
                id,
                reader,
                name: intake.name.clone().unwrap_or_else(|| format!("{:010x}", cx.io.random().next() >> 24)),
                fetch_schemas: intake.fetch_schemas || options.dead_letter.is_some(),
                paused: intake.start_paused,
                unstarted: 0,
                draining: false,
                letters_backed_up: false,
                wanted: false,
                armed: false,
                confirming: false,
                ready: VecDeque::new(),
                notices: VecDeque::new(),
                notes: VecDeque::new(),
                keys: DataKeys::default(),
                schemas: WriterSchemas::default(),
                options,
            },
        })
    }
}

fn settings(cx: &mut Cx<'_>, kind: Kind) -> Result<(ConsumerOptions, StartAt, Option<ReaderMode>), Error> {
    let reader = match kind {
        Kind::Consumer(options) => {
            let start =
                if options.initial_position == InitialPosition::Earliest { StartAt::Earliest } else { StartAt::Latest };
            return Ok((options, start, None));
        }
        Kind::Reader(reader) => reader,
        Kind::TableView(reader) => {
            let intake = &reader.consumer.intake;
            require(matches!(reader.start, StartAt::Earliest), "a table view reads from the earliest message")?;
            require(
                !reader.stop_at_end && !reader.track_work,
                "a table view neither stops at the end nor tracks work",
            )?;
            require(
                intake.queue_size > 0 && !intake.start_paused,
                "a table view cannot have a zero queue or start paused",
            )?;
            reader.read_compacted(true)
        }
    };
    let ReaderOptions { mut consumer, start, stop_at_end, track_work } = reader;
    if consumer.subscription.is_empty() {
        // The seed may be fixed, and two processes must still not pick one name.
        consumer.subscription = format!("reader-{:016x}", cx.io.random().next() ^ cx.io.calendar());
    }
    Ok((consumer, start, Some(ReaderMode { track_work, stop_at_end })))
}
