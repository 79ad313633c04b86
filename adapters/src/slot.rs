//! A value that is set once, and that any number of tasks wait for without the client's lock.

use std::future::poll_fn;
use std::sync::OnceLock;
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;

use crate::sync::{Mutex, lock};

pub(crate) struct Slot<T> {
    value: OnceLock<T>,
    wakers: Mutex<SmallVec<[Waker; 1]>>,
}

impl<T> Slot<T> {
    pub(crate) fn fill(&self, value: T) {
        let mut woken = Vec::new();
        self.fill_quietly(value, &mut woken);
        woken.into_iter().for_each(Waker::wake);
    }

    /// Leaves the waking to the caller.
    #[inline]
    pub(crate) fn fill_quietly(&self, value: T, woken: &mut Vec<Waker>) {
        let _ = self.value.set(value);
        let mut wakers = lock(&self.wakers);
        if !wakers.is_empty() {
            woken.extend(std::mem::take(&mut *wakers));
        }
    }

    pub(crate) fn empty(&mut self) {
        self.value = OnceLock::new();
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// `seat` is the caller's place among the wakers, so that polling again adds none.
    #[inline]
    pub(crate) fn poll(&self, cx: &mut Context<'_>, seat: &mut Option<u32>) -> Poll<&T> {
        match self.value.get() {
            Some(value) => Poll::Ready(value),
            None => self.register(cx, seat),
        }
    }

    pub(crate) async fn filled(&self) -> &T {
        let mut seat = None;
        poll_fn(|cx| self.poll(cx, &mut seat)).await
    }

    fn register(&self, cx: &mut Context<'_>, seat: &mut Option<u32>) -> Poll<&T> {
        let mut wakers = lock(&self.wakers);
        // The value is set before the wakers are taken, so either it shows here or this waker is among them.
        if let Some(value) = self.value.get() {
            return Poll::Ready(value);
        }
        match seat.and_then(|seat| wakers.get_mut(seat as usize)) {
            Some(waker) => waker.clone_from(cx.waker()),
            None => {
                *seat = Some(wakers.len() as u32);
                wakers.push(cx.waker().clone());
            }
        }
        Poll::Pending
    }
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self { value: OnceLock::new(), wakers: Mutex::default() }
    }
}
