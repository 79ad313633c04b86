//! The tasks of the links that the core has open.

use std::task::Waker;

use geminga_core::LinkId;
use rustc_hash::FxHashMap;

/// For each link, whether the core has output for it, and how to wake its task. A link that is not here is closed.
#[derive(Default)]
pub(super) struct Links {
    open: FxHashMap<LinkId, Link>,
}

#[derive(Default)]
struct Link {
    waker: Option<Waker>,
    /// The core asks for a write only once, and again only after it has been drained. So this stays set until then.
    has_output: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LinkState {
    Idle,
    HasOutput,
    Closed,
}

impl Links {
    pub(super) fn add(&mut self, link: LinkId) {
        let before = self.open.insert(link, Link::default());
        debug_assert!(before.is_none(), "the core uses no id twice");
    }

    /// The core has closed the link. Gives its task, which must be woken to end.
    pub(super) fn remove(&mut self, link: LinkId) -> Option<Waker> {
        self.open.remove(&link)?.waker
    }

    /// The core has output for the link. Gives its task, if that has to be woken.
    pub(super) fn on_output(&mut self, link: LinkId) -> Option<Waker> {
        let own = self.open.get_mut(&link)?;
        own.has_output = true;
        own.waker.take()
    }

    /// The core has no more output for the link.
    pub(super) fn on_drained(&mut self, link: LinkId) {
        if let Some(own) = self.open.get_mut(&link) {
            own.has_output = false;
        }
    }

    /// Gives the link's state, and has `waker` woken when it has output or is closed.
    #[inline]
    pub(super) fn watch(&mut self, link: LinkId, waker: &Waker) -> LinkState {
        let Some(own) = self.open.get_mut(&link) else { return LinkState::Closed };
        match &mut own.waker {
            Some(known) => known.clone_from(waker),
            None => own.waker = Some(waker.clone()),
        }
        if own.has_output { LinkState::HasOutput } else { LinkState::Idle }
    }

    /// The link's task will [watch](Self::watch) again before it sleeps, and need not be woken until then.
    pub(super) fn unwatch(&mut self, link: LinkId) {
        if let Some(own) = self.open.get_mut(&link) {
            own.waker = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use geminga_core::Request;

    use super::*;
    use crate::driver::fixtures;

    #[test]
    fn output_and_a_close_wake_a_watching_task_once() {
        let (mut core, clock) = fixtures::core();
        core.open_producer(&clock, "t").unwrap();
        let Some(Request::Dial(dial)) = core.poll_request() else { panic!("the core does not dial") };
        let link = dial.link();
        let mut links = Links::default();
        links.add(link);
        assert_eq!(links.watch(link, Waker::noop()), LinkState::Idle);
        assert!(links.on_output(link).is_some());
        assert!(links.on_output(link).is_none());
        assert_eq!(links.watch(link, Waker::noop()), LinkState::HasOutput);
        links.on_drained(link);
        links.unwatch(link);
        assert!(links.on_output(link).is_none());
        links.on_drained(link);
        assert_eq!(links.watch(link, Waker::noop()), LinkState::Idle);
        assert!(links.remove(link).is_some());
        assert_eq!(links.watch(link, Waker::noop()), LinkState::Closed);
    }
}
