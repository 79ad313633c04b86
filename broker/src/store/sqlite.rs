//! The store that keeps everything in one SQLite file, synced at every commit.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rusqlite::{OptionalExtension, params};

use super::database::{Database, PAGE_SIZE};
use super::segment::{Cache, Segment};
use super::{Commit, Key, LogId, Store, StoreError, TxnId};
use crate::engine::Entry;

pub(crate) struct SqliteStore {
    open: Database,
    path: PathBuf,
    cache: Cache,
    /// The last answers of `totals_before`. Statistics ask again and again about cursors that have not moved.
    totals: BTreeMap<(LogId, u64), (u64, u64)>,
    /// The most bytes that the data may take.
    max_size: Option<u64>,
    /// Disk space that new messages leave free, so that the log can be checkpointed and acks and deletions written.
    reserve: u64,
    /// The disk's free space after the last commit, and whether that was room enough.
    available: u64,
    room: bool,
    shrinking: bool,
    /// Whether the rollback journal stands in for the write-ahead log, and how many commits in a row suited the other.
    in_bulk: bool,
    misfits: u32,
}

impl SqliteStore {
    pub(crate) fn open(path: &Path, max_size: Option<u64>) -> Result<Self, StoreError> {
        let open = Database::open(path).map_err(|reason| StoreError(format!("{} {reason}", path.display())))?;
        let disk = fs4::total_space(path).unwrap_or(u64::MAX);
        let log_size = LOG_BYTES.min(disk / 16);
        open.db.pragma_update(None, "wal_autocheckpoint", (log_size / u64::from(PAGE_SIZE)).max(1) as i64)?;
        open.db.pragma_update(None, "journal_size_limit", 2 * log_size as i64)?;
        Ok(Self {
            open,
            path: path.into(),
            cache: Cache::default(),
            totals: BTreeMap::new(),
            max_size,
            reserve: 4 * log_size,
            available: u64::MAX,
            room: false,
            shrinking: false,
            in_bulk: false,
            misfits: 0,
        })
    }

    /// The write-ahead log costs one sync but writes each byte twice. The rollback journal costs several syncs but
    /// writes new pages once, so it takes over while commits are large. Both are equally safe.
    fn choose_journal(&mut self, bytes: usize) {
        let suits_bulk = bytes >= if self.in_bulk { BULK_BYTES / 4 } else { BULK_BYTES };
        self.misfits = if suits_bulk == self.in_bulk { 0 } else { self.misfits + 1 };
        if self.misfits < if self.in_bulk { 16 } else { 4 } {
            return;
        }
        self.misfits = 0;
        let mode = if suits_bulk { "persist" } else { "wal" };
        if let Ok(now) = self.open.db.pragma_update_and_check(None, "journal_mode", mode, |row| row.get::<_, String>(0))
        {
            self.in_bulk = now != "wal";
        }
    }

    fn write(&mut self, commit: &Commit, segments: &[(LogId, Segment)]) -> rusqlite::Result<()> {
        let writes = self.open.db.transaction()?;
        for (log, segment) in segments {
            let mut insert = writes.prepare_cached("INSERT INTO segments (log, last, entries) VALUES (?, ?, ?)")?;
            insert.execute(params![signed(log.0), signed(segment.last()), &segment.blob[..]])?;
        }
        // Deleting takes as long as reading, so it is only noted here, and done in small steps by `tidy`.
        for (log, below) in &commit.trims {
            writes.prepare_cached("REPLACE INTO trims VALUES (?, ?)")?.execute([signed(log.0), signed(*below)])?;
        }
        for (key, value) in &commit.records {
            let (kind, owner, name) = columns(key);
            match value {
                Some(value) => writes
                    .prepare_cached("INSERT INTO records VALUES (?, ?, ?, ?4) ON CONFLICT DO UPDATE SET value = ?4")?
                    .execute(params![kind, owner as i64, name, value])?,
                None => writes
                    .prepare_cached("DELETE FROM records WHERE kind = ? AND owner = ? AND name = ?")?
                    .execute(params![kind, owner as i64, name])?,
            };
        }
        writes.commit()
    }

    /// The bytes of the file's pages that are in use, and of those that are free.
    fn usage(&self) -> rusqlite::Result<(u64, u64)> {
        let bytes = |pragma: &str| {
            let pages: u32 = self.open.db.prepare_cached(pragma)?.query_row([], |row| row.get(0))?;
            Ok::<_, rusqlite::Error>(u64::from(pages) * u64::from(PAGE_SIZE))
        };
        let (all, free) = (bytes("PRAGMA page_count")?, bytes("PRAGMA freelist_count")?);
        Ok((all.saturating_sub(free), free))
    }

    fn measure_room(&mut self) {
        self.available = fs4::available_space(&self.path).unwrap_or(u64::MAX);
        let under_limit = self.max_size.is_none_or(|limit| self.usage().is_ok_and(|(used, _)| used < limit));
        let had_room = std::mem::replace(&mut self.room, self.available > self.reserve && under_limit);
        if had_room && !self.room {
            tracing::error!(path = %self.path.display(), "the disk is full or the database at its limit; sends are refused");
        }
    }

    /// Deletes some of the segments that were trimmed, and says whether there were any.
    fn delete_some(&mut self) -> rusqlite::Result<bool> {
        let writes = self.open.db.transaction()?;
        let mut budget = TIDY_SEGMENTS;
        while budget > 0 {
            let mut next = writes.prepare_cached("SELECT log, below FROM trims LIMIT 1")?;
            let Some((log, below)) = next.query_row([], |row| <(i64, i64)>::try_from(row)).optional()? else { break };
            let mut delete = writes.prepare_cached(
                "DELETE FROM segments WHERE id IN (SELECT id FROM segments WHERE log = ? AND last < ? LIMIT ?)",
            )?;
            let deleted = delete.execute([log, below, budget])? as i64;
            if deleted < budget {
                writes.prepare_cached("DELETE FROM trims WHERE log = ?")?.execute([log])?;
            }
            budget -= deleted.max(1);
        }
        writes.commit().map(|()| budget < TIDY_SEGMENTS)
    }

    /// Hands some free pages back to the file system, and says whether it did.
    fn shrink_some(&mut self) -> rusqlite::Result<bool> {
        let (used, free) = self.usage()?;
        // A little free space is left for the next messages, as moving pages to free it costs more than it gives.
        let worth_it = free > used / 4 || !self.room;
        if free > 0 && (self.shrinking || worth_it) {
            self.shrinking = true;
            let pages = (self.reserve / 16 / u64::from(PAGE_SIZE)).max(1);
            self.open.db.pragma(None, "incremental_vacuum", pages as i64, |_| Ok(()))?;
            return Ok(true);
        }
        if std::mem::take(&mut self.shrinking) {
            self.open.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        }
        Ok(false)
    }
}

impl Store for SqliteStore {
    fn records(&mut self) -> Result<Vec<(Key, Vec<u8>)>, StoreError> {
        let mut select = self.open.db.prepare("SELECT kind, owner, name, value FROM records")?;
        let mut records = Vec::new();
        for row in select.query_map([], |row| <(String, i64, String, Vec<u8>)>::try_from(row))? {
            let (kind, owner, name, value) = row?;
            let key =
                key(&kind, owner as u64, name).ok_or_else(|| StoreError(format!("a {kind:?} record is damaged")))?;
            records.push((key, value));
        }
        records.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        Ok(records)
    }

    fn read(&mut self, log: LogId, offset: u64) -> Result<Option<Entry>, StoreError> {
        if let Some(entry) = self.cache.get(log, offset) {
            return Ok(Some(entry.clone()));
        }
        let mut select = self
            .open
            .db
            .prepare_cached("SELECT entries FROM segments WHERE log = ? AND last >= ? ORDER BY last LIMIT 1")?;
        let blob: Option<Vec<u8>> = select.query_row([signed(log.0), signed(offset)], |row| row.get(0)).optional()?;
        let Some(blob) = blob else { return Ok(None) };
        let damaged = || StoreError(format!("the entries of log {} from offset {offset} are damaged", log.0));
        let segment = Segment::decode(blob.into()).ok_or_else(damaged)?;
        let entry = segment.find(offset).ok_or_else(damaged)?.clone();
        self.cache.insert(log, offset, segment);
        Ok(Some(entry))
    }

    fn totals_before(&mut self, log: LogId, offset: u64) -> Option<(u64, u64)> {
        if let Some(&known) = self.totals.get(&(log, offset)) {
            return Some(known);
        }
        let entry = self.read(log, offset).ok()??;
        if self.totals.len() >= TOTALS_KEPT {
            self.totals.clear();
        }
        Some(*self.totals.entry((log, offset)).or_insert((entry.messages_before, entry.bytes_before)))
    }

    fn commit(&mut self, commit: &Commit) -> Result<(), StoreError> {
        let mut by_log: BTreeMap<LogId, Vec<&Entry>> = BTreeMap::new();
        for (log, entry) in &commit.appends {
            by_log.entry(*log).or_default().push(entry);
        }
        let mut segments = Vec::new();
        for (log, entries) in &by_log {
            let mut bytes = 0;
            let fits = |last: &&Entry, next: &&Entry| {
                bytes += last.data.len();
                let fits = bytes + next.data.len() <= SEGMENT_BYTES;
                bytes *= usize::from(fits);
                fits
            };
            segments.extend(entries.chunk_by(fits).map(|run| (*log, Segment::encode(run))));
        }
        let bytes: usize = segments.iter().map(|(_, segment)| segment.blob.len()).sum();
        // On a very small disk one commit, written to the log and then to the file, could eat the whole reserve.
        if bytes as u64 > self.reserve / 8 && 2 * bytes as u64 + self.reserve / 2 > self.available {
            self.measure_room();
            return Err(StoreError(format!("the disk has no room for {bytes} more bytes")));
        }
        self.choose_journal(bytes);
        if let Err(error) = self.write(commit, &segments) {
            // After a checkpoint the log is written from its start again, in space that it already has.
            _ = self.open.db.execute_batch("PRAGMA wal_checkpoint(RESTART)");
            return Err(error.into());
        }
        for (log, segment) in segments {
            self.cache.insert(log, u64::MAX, segment);
        }
        self.measure_room();
        Ok(())
    }

    fn has_room(&mut self) -> bool {
        if !self.room {
            self.measure_room();
        }
        self.room
    }

    fn tidy(&mut self) -> bool {
        let outcome = self.delete_some().and_then(|deleted| Ok(deleted || self.shrink_some()?));
        outcome.inspect_err(|error| tracing::error!(%error, "cannot give space back")).unwrap_or(false)
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self(error.to_string())
    }
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn columns(key: &Key) -> (&'static str, u64, String) {
    match key {
        Key::Counters => ("counters", 0, String::new()),
        Key::Tenant(name) => ("tenant", 0, name.clone()),
        Key::Namespace(name) => ("namespace", 0, name.clone()),
        Key::Partitioned(name) => ("partitioned", 0, name.clone()),
        Key::Topic(log) => ("topic", log.0, String::new()),
        Key::Cursor(log, name) => ("cursor", log.0, name.to_string()),
        Key::Sequence(log, name) => ("sequence", log.0, name.to_string()),
        Key::Aborted(log, TxnId(most, least)) => ("aborted", log.0, format!("{most}:{least}")),
        Key::Schema(topic, version) => ("schema", *version, topic.clone()),
        Key::Transaction(TxnId(most, least)) => ("transaction", 0, format!("{most}:{least}")),
    }
}

fn key(kind: &str, owner: u64, name: String) -> Option<Key> {
    let txn = || name.split_once(':').and_then(|(most, least)| Some(TxnId(most.parse().ok()?, least.parse().ok()?)));
    Some(match kind {
        "counters" => Key::Counters,
        "tenant" => Key::Tenant(name),
        "namespace" => Key::Namespace(name),
        "partitioned" => Key::Partitioned(name),
        "topic" => Key::Topic(LogId(owner)),
        "cursor" => Key::Cursor(LogId(owner), name.into()),
        "sequence" => Key::Sequence(LogId(owner), name.into()),
        "aborted" => Key::Aborted(LogId(owner), txn()?),
        "schema" => Key::Schema(name, owner),
        "transaction" => Key::Transaction(txn()?),
        _ => return None,
    })
}

const SEGMENT_BYTES: usize = 256 * 1024;
/// How large the write-ahead log grows before it is copied into the file.
const LOG_BYTES: u64 = 16 * 1024 * 1024;
const BULK_BYTES: usize = 512 * 1024;
const TIDY_SEGMENTS: i64 = 128;
const TOTALS_KEPT: usize = 50_000;
