//! Which of SQLite's two journals suits the commits that are coming in.
//!
//! The write-ahead log costs one sync but writes each byte twice. The rollback journal costs several syncs but writes
//! new pages once, so it takes over while commits are large. Both are equally safe.

/// Watches the sizes of commits. Changing the journal is costly itself, so it takes several in a row to ask for that.
#[derive(Debug, Default)]
pub(super) struct JournalChoice {
    current: JournalMode,
    /// How many commits in a row would have suited the other journal.
    misfits: u32,
}

impl JournalChoice {
    /// Notes a commit of `bytes`, and returns the journal to change to before it, if any.
    pub(super) fn on_commit(&mut self, bytes: usize) -> Option<JournalMode> {
        let (is_misfit, patience, other) = match self.current {
            JournalMode::WriteAhead => (bytes >= BULK_BYTES, 4, JournalMode::Rollback),
            JournalMode::Rollback => (bytes < BULK_BYTES / 4, 16, JournalMode::WriteAhead),
        };
        debug_assert!(self.misfits < patience);
        self.misfits = if is_misfit { self.misfits + 1 } else { 0 };
        if self.misfits < patience {
            return None;
        }
        self.misfits = 0;
        Some(other)
    }

    /// Takes SQLite's answer to a change, which names the journal that it uses from now on.
    pub(super) fn on_changed(&mut self, pragma: &str) {
        let is_write_ahead = pragma == JournalMode::WriteAhead.pragma();
        self.current = if is_write_ahead { JournalMode::WriteAhead } else { JournalMode::Rollback };
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum JournalMode {
    #[default]
    WriteAhead,
    Rollback,
}

impl JournalMode {
    /// Its value for `PRAGMA journal_mode`.
    pub(super) fn pragma(self) -> &'static str {
        match self {
            Self::WriteAhead => "wal",
            Self::Rollback => "persist",
        }
    }
}

const BULK_BYTES: usize = 512 * 1024;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_commits_changes_the_journal() {
        let mut choice = JournalChoice::default();
        let sizes = [BULK_BYTES, BULK_BYTES, 0, BULK_BYTES, BULK_BYTES, BULK_BYTES];
        assert!(sizes.iter().all(|&bytes| choice.on_commit(bytes).is_none()));
        assert_eq!(choice.on_commit(BULK_BYTES), Some(JournalMode::Rollback));
        choice.on_changed("persist");
        assert!((0..100).all(|_| choice.on_commit(BULK_BYTES / 4).is_none()));
        assert_eq!((0..100).position(|_| choice.on_commit(0).is_some()), Some(15));
    }
}
