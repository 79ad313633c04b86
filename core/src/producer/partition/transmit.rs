//! Packing queued entries, and handing them to the link in order.

use bytes::Bytes;
use geminga_proto::internal::command::Command;
use geminga_proto::internal::direct::{SendHead, Txn};
use geminga_proto::internal::metadata::{EncryptionKeys, Fields, Metadata, Strings};
use geminga_proto::internal::{compress, pb};
use geminga_proto::{Compression, ErrorCode};

use super::Partition;
use crate::attachment::Binding;
use crate::cipher::TAG_LEN;
use crate::context::Cx;
use crate::entry::Label;
use crate::entry::{Pack, Packed};
use crate::ids::CallId;
use crate::job::{Finished, Work};
use crate::producer::Common;
use crate::producer::pending::{Chunks, ENTRY_OVERHEAD, Pending, Stage};
use crate::signal::Reply;
use crate::transaction::Gate;
use crate::{Chunking, Error, ErrorKind, LinkId, SchemaInfo, Transmit};

impl Partition {
    /// Packs entries that are still raw, as far as the limit and the key are known.
    #[inline]
    pub(super) fn pack(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        while self.known && self.queue.unpacked < self.queue.end() {
            let serial = self.queue.unpacked;
            let Some(entry) = self.queue.get(serial) else { return };
            if !entry.settled && matches!(entry.stage, Stage::Raw) {
                if entry.body.envelope.is_none() && self.goes_as_it_is(common, entry.body.len()) {
                    self.queue.get_mut(serial).into_iter().for_each(|entry| entry.stage = Stage::Plain);
                } else if !self.pack_one(cx, common, serial, cx.options.offload) {
                    return;
                }
            }
            self.queue.unpacked += 1;
        }
    }

    /// Whether an entry of this size needs no codec, cipher or chunks, and surely fits a frame.
    #[inline]
    pub(super) fn goes_as_it_is(&self, common: &Common, len: usize) -> bool {
        common.weight == 1 && len <= common.chunk_size.min(self.max_message_size / 2)
    }

    /// Gives `false` if the entry must wait for a key.
    fn pack_one(&mut self, cx: &mut Cx<'_>, common: &mut Common, serial: u64, offload: bool) -> bool {
        let Some(entry) = self.queue.get(serial) else { return true };
        let verbatim = entry.body.envelope.as_ref().is_some_and(|envelope| envelope.encoding.verbatim.is_some());
        let key = match common.sealing.as_mut().filter(|_| !verbatim).map(|sealing| sealing.take(cx)) {
            Some(None) => return false,
            key => key.flatten(),
        };
        let (options, (first, source, range)) = (&common.options, entry.body.view());
        let mut metadata = self.metadata(entry, first.fields, range.len(), None, None);
        metadata.encryption_keys =
            key.as_ref().map_or(metadata.encryption_keys, |(key, _)| EncryptionKeys::from_slice(&key.wrapped));
        // Fields that are not known yet, and those of a chunk, go into the frame's padding.
        let metadata_len = metadata.encoded_len() + metadata.producer_name.as_bytes().len();
        let may_chunk = options.chunking != Chunking::Off && !entry.body.is_batch() && !verbatim;
        let spare = if may_chunk { 0 } else { PADDING_USED };
        let Some(room) = (self.max_message_size + spare).checked_sub(metadata_len) else {
            let text = format_args!(
                "{metadata_len} bytes of metadata are over the broker's limit of {}",
                self.max_message_size
            );
            self.fail(cx, common, serial, Error::new(ErrorKind::TooLarge, text));
            return true;
        };
        let same_size = key.is_some() && options.compression == Compression::None && !may_chunk;
        let pack = Pack {
            spare: if same_size { cx.memory.spares.take(range.len() + TAG_LEN) } else { Vec::new() },
            codec: if range.len() >= options.compress_from && !verbatim {
                options.compression
            } else {
                Compression::None
            },
            level: options.compression_level,
            payload: source.slice(range),
            room: room.min(self.max_message_size),
            chunk: may_chunk.then_some(common.chunk_size),
            key,
        };
        if offload && !pack.is_light() {
            let call = cx.start_job(self.target, Work::Pack(pack));
            self.queue.get_mut(serial).into_iter().for_each(|entry| entry.stage = Stage::Working(call));
        } else {
            self.packed(cx, common, serial, pack.run());
        }
        true
    }

    pub(super) fn job_ended(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        call: CallId,
        reply: Result<Reply, Error>,
    ) {
        let working = |serial: &u64| {
            self.queue.get(*serial).is_some_and(|entry| matches!(entry.stage, Stage::Working(own) if own == call))
        };
        let Some(serial) = (self.queue.unsent..self.queue.end()).find(working) else { return };
        if let Ok(Reply::Job(Finished::Packed(packed))) = reply {
            return self.packed(cx, common, serial, packed);
        }
        self.queue.get_mut(serial).into_iter().for_each(|entry| entry.stage = Stage::Raw);
        if !self.pack_one(cx, common, serial, false) {
            self.queue.unpacked = self.queue.unpacked.min(serial);
        }
    }

    fn packed(&mut self, cx: &mut Cx<'_>, common: &mut Common, serial: u64, packed: Result<Packed, Error>) {
        let Some(entry) = self.queue.get_mut(serial) else { return };
        match packed {
            Ok(packed) => {
                // Acceptance reserved room for a second copy. Give back what that did not need.
                let needed =
                    (entry.charge + ENTRY_OVERHEAD).div_ceil(common.weight).max(entry.body.len() + ENTRY_OVERHEAD)
                        + packed.extra;
                let freed = entry.charge.saturating_sub(needed);
                entry.charge -= freed;
                cx.memory.send.release(freed);
                cx.sending.room_made |= freed > 0;
                entry.stage = Stage::Packed(Box::new(Chunks { packed, first_position: None, duplicate: false }));
            }
            Err(error) => self.fail(cx, common, serial, error),
        }
    }

    /// Takes the partition's turn on a link.
    pub(in crate::producer) fn transmit(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        link: LinkId,
        out: &mut Transmit,
    ) {
        self.scheduled.take_if(|own| *own == link);
        let Some(binding) = self.attachment.binding().filter(|binding| binding.link == link) else { return };
        if self.can_send_open_batch(common) {
            self.seal(cx, common);
            self.pack(cx, common);
        }
        let (before, mut blocked) = (self.queue.in_flight, false);
        while !out.is_full() && !blocked {
            blocked = !self.transmit_next(cx, common, binding, out);
        }
        if self.queue.in_flight > before {
            if !self.watchdog_timer.is_armed() {
                self.watchdog = Default::default();
                self.arm_watchdog(cx);
            }
            if self.wants_written() {
                cx.signal_when_written(link, self.target);
            }
        }
        // Whatever blocks the queue calls for a new turn when it ends. Asking for one now would spin.
        let scheduled = std::mem::replace(&mut self.scheduled, blocked.then_some(link));
        self.advance(cx, common);
        if blocked {
            self.scheduled = scheduled;
            if self.queue.is_settled() {
                self.ask_for_turn(cx, common);
            }
        }
    }

    /// Hands out one frame or passes one entry. Gives `false` if nothing can go now.
    #[inline]
    fn transmit_next(&mut self, cx: &mut Cx<'_>, common: &mut Common, binding: Binding, out: &mut Transmit) -> bool {
        let serial = self.queue.unsent;
        let Some(entry) = self.queue.get(serial).filter(|_| self.draining.is_none()) else { return false };
        if entry.settled {
            self.queue.unsent += 1;
            return true;
        }
        // An answer names its entry only by the sequence id, so an id that does not rise must be alone in flight.
        // A broker can also store a plain send ahead of a transactional one that came before it.
        // It refuses a second copy while it still stores the first, and a new entry must not pass that one.
        let ambiguous = entry.handed == 0
            && self.queue.in_flight > 0
            && (entry.first <= self.last_handed
                || entry.transaction().is_some() != self.last_was_transactional
                || (self.last_handed < self.fresh_from && entry.first >= self.fresh_from));
        if ambiguous || matches!(entry.stage, Stage::Raw | Stage::Working(_)) {
            return false;
        }
        let (mut txn, mut version) = (None, None);
        if let Some(envelope) = &entry.body.envelope {
            match envelope.transaction.map(|id| cx.transaction_gate(id, self.attachment.topic(), None)) {
                Some(Gate::Wait) => return false,
                Some(Gate::Closed(error)) => {
                    self.fail(cx, common, serial, error);
                    return true;
                }
                Some(Gate::Open(id)) => txn = Some(id),
                None => {}
            }
            if let Some(schema) = envelope.own_schema().filter(|&schema| Some(schema) != common.options.schema.as_ref())
            {
                version = common.schema_versions.get(schema);
                if version.is_none() {
                    self.register_schema(cx, binding, schema.clone());
                    return false;
                }
            }
        }
        let Some(entry) = self.queue.get_mut(serial) else { return false };
        entry.publish_time.get_or_insert_with(|| cx.io.calendar());
        entry.handed += 1;
        (self.last_handed, self.last_was_transactional) = (entry.last, txn.is_some());
        let whole = entry.handed == entry.frames();
        self.queue.unsent += u64::from(whole);
        self.queue.in_flight += 1;
        self.queue.get(serial).inspect(|entry| self.write_frame(entry, binding, txn, version, out));
        true
    }

    /// Writes the frame that `entry.handed` has just counted.
    #[inline]
    fn write_frame(
        &self,
        entry: &Pending,
        binding: Binding,
        txn: Option<Txn>,
        version: Option<&Bytes>,
        out: &mut Transmit,
    ) {
        let (first, source, range) = entry.body.view();
        let mut metadata = self.metadata(entry, first.fields, range.len(), txn, version);
        let mut head = SendHead {
            producer_id: binding.wire.0,
            sequence_id: entry.first,
            num_messages: metadata.num_messages.map(|count| count as u32),
            highest_sequence_id: metadata.highest_sequence_id,
            txn,
            is_chunk: false,
        };
        let Stage::Packed(chunks) = &entry.stage else {
            return out.push_send(&head, &metadata, source, range);
        };
        let (packed, index, (uuid, nonce)) = (&chunks.packed, entry.handed - 1, &mut Default::default());
        if packed.codec != Compression::None {
            metadata.compression = compress::to_wire(packed.codec);
        }
        if packed.codec != Compression::None || packed.key.is_some() {
            metadata.uncompressed_size = Some(range.len() as u32);
        }
        if let Some((key, count)) = &packed.key {
            *nonce = key.nonce(*count, index);
            metadata.encryption_keys = EncryptionKeys::from_slice(&key.wrapped);
            metadata.encryption_param = Some(&*nonce as &[u8; 12]);
        }
        if packed.pieces.len() > 1 {
            *uuid = format!("{}-{}", metadata.producer_name, entry.first);
            head.is_chunk = true;
            metadata.uuid = Some(String::as_str(uuid).into());
            metadata.chunk_id = Some(index as i32);
            metadata.num_chunks = Some(packed.pieces.len() as i32);
            metadata.total_chunk_size = Some(packed.total as i32);
        }
        let piece = &packed.pieces[index as usize];
        out.push_send(&head, &metadata, piece, 0..piece.len());
    }

    /// An entry's metadata, less what packing adds, from its first member's fields and its payload's size.
    #[inline(always)]
    fn metadata<'a>(
        &'a self,
        entry: &'a Pending,
        fields: Fields<'a>,
        size: usize,
        txn: Option<Txn>,
        version: Option<&'a Bytes>,
    ) -> Metadata<'a> {
        let mut metadata = Metadata {
            producer_name: self.name().unwrap_or_default().into(),
            sequence_id: entry.first,
            publish_time: entry.publish_time.unwrap_or(u64::MAX),
            fields,
            uncompressed_size: Some(size as u32),
            schema_version: Some(&version.unwrap_or(&self.schema_version)[..]).filter(|version| !version.is_empty()),
            txn,
            ..Metadata::default()
        };
        if entry.body.is_batch() {
            // The broker dispatches by the outer keys. All else stays with its member.
            let Fields { key, key_is_base64, ordering_key, .. } = fields;
            metadata.fields = Fields { key, key_is_base64, ordering_key, ..Fields::default() };
            metadata.num_messages = Some(entry.body.count as i32);
            metadata.highest_sequence_id = Some(entry.last);
            metadata.uncompressed_size = None;
        }
        let Some(envelope) = &entry.body.envelope else { return metadata };
        metadata.replicate_to = Strings::from_slice(&envelope.replicate_to);
        metadata.deliver_at = envelope.deliver_at.map(|at| i64::try_from(at).unwrap_or(i64::MAX));
        metadata.schema_id = envelope.encoding.schema_id.as_deref();
        match (&envelope.schema, &envelope.encoding.label) {
            (None, Label::Absent) => metadata.schema_version = None,
            (None, Label::Empty) => metadata.schema_version = Some(&[]),
            _ => {}
        }
        if let Some(verbatim) = &envelope.encoding.verbatim {
            metadata.compression = verbatim.compression;
            metadata.uncompressed_size = verbatim.uncompressed_size;
            metadata.num_messages = verbatim.num_messages;
            metadata.encryption_keys = EncryptionKeys::from_slice(&verbatim.keys);
            metadata.encryption_param = verbatim.nonce.as_deref();
        }
        metadata
    }

    fn register_schema(&mut self, cx: &mut Cx<'_>, binding: Binding, schema: SchemaInfo) {
        if self.schema_call.is_none() {
            let deadline = cx.operation_deadline();
            let call = cx.call(binding.link, self.target, deadline, |request_id| pb::CommandGetOrCreateSchema {
                request_id,
                topic: self.attachment.topic().to_string(),
                schema: schema.to_wire(),
                producer_name: self.identity.name.clone(),
            });
            self.schema_call = Some((call, schema));
        }
    }

    pub(super) fn schema_registered(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        schema: SchemaInfo,
        reply: Result<Reply, Error>,
    ) {
        let version = match reply {
            Ok(Reply::Command(command)) => match *command {
                Command::GetOrCreateSchemaResponse(reply) => reply.schema_version.unwrap_or_default(),
                _ => return,
            },
            Ok(_) => return,
            // The topic has left this broker. To send without a version would leave readers to guess the schema.
            Err(error) if error.code() == Some(ErrorCode::TopicNotFound) => return self.restart(cx, common, error),
            // Under a publish limit the request waits unread, behind sends that a new attachment would repeat. The entry
            // that needs the schema asks again.
            Err(error) if error.kind() == crate::ErrorKind::Timeout && self.queue.in_flight > 0 => return,
            Err(error) if error.is_retryable() => return self.restart(cx, common, error),
            Err(error) => {
                for serial in self.queue.unsent..self.queue.end() {
                    let envelope = self.queue.get(serial).and_then(|entry| entry.body.envelope.as_ref());
                    if envelope.is_some_and(|envelope| envelope.own_schema() == Some(&schema)) {
                        self.fail(cx, common, serial, error.clone());
                    }
                }
                return;
            }
        };
        common.schema_versions.insert(schema, version);
    }
}

/// How much of the frame's 10 KiB of padding metadata may use. A bookie can refuse a frame that uses it all.
const PADDING_USED: usize = 4096;
