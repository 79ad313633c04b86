//! Taking a lock that other threads want all the time.
//!
//! Two threads that do little but send hand the client's lock, and the memory behind it, back and forth for each
//! message. Together they are slower than one. So a thread that has found the lock taken several times in a row, with
//! almost no time in between, stands aside for a moment, and the other runs undisturbed.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::sync::{Mutex, MutexGuard, lock};

#[inline(always)]
pub(crate) fn lock_crowded<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    // Under shuttle, time must not decide anything.
    if cfg!(test) {
        return lock(mutex);
    }
    mutex.try_lock().ok().unwrap_or_else(|| after_collision(mutex))
}

#[cold]
fn after_collision<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let mut streak = STREAK.get();
    // Elsewhere the shortest sleep can take milliseconds.
    if streak.collide(Instant::now()) && cfg!(unix) {
        std::thread::sleep(PAUSE);
    }
    let guard = lock(mutex);
    STREAK.set(Streak { last: Some(Instant::now()), ..streak });
    guard
}

/// One thread's collisions in quick succession.
#[derive(Clone, Copy, Default)]
struct Streak {
    count: u32,
    last: Option<Instant>,
}

impl Streak {
    /// Gives whether to stand aside.
    fn collide(&mut self, now: Instant) -> bool {
        self.count = if self.last.is_some_and(|last| now - last < GAP) { self.count + 1 } else { 0 };
        let is_long = self.count >= LONG;
        // A thread that has stood aside starts level with the others, or it would lose every time.
        if is_long {
            self.count = 0;
        }
        is_long
    }
}

thread_local! {
    static STREAK: Cell<Streak> = Cell::default();
}

/// Threads that do a microsecond of other work between calls hardly ever reach this.
const LONG: u32 = 3;
const GAP: Duration = Duration::from_micros(2);
const PAUSE: Duration = Duration::from_micros(20);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_run_of_collisions_makes_a_thread_stand_aside() {
        let mut streak = Streak::default();
        let mut now = Instant::now();
        let pauses = [0, 1, 1, 2, 1, 1, 1, 1, 1, 1, 1, 50, 1].map(|micros| {
            now += Duration::from_micros(micros);
            let pauses = streak.collide(now);
            streak.last = Some(now);
            u8::from(pauses)
        });
        assert_eq!(pauses, [0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0]);
    }
}
