//! Checking the place that a reader goes on from, and telling the application what it may have missed.

use geminga_proto::internal::direct::Position;

use super::{LastId, Source, Step};
use crate::consumer::Common;
use crate::consumer::acks::AckGroup;
use crate::consumer::cursor::{Cursor, Mark, Place, Start, position_of};
use crate::consumer::resume::{FirstEntry, Resuming, Verdict, judge};
use crate::context::Cx;
use crate::{Error, ErrorKind};

impl Source {
    /// Takes the broker's answer about the new cursor, or `None` if it gave none, and goes live or starts over.
    pub(super) fn verified(&mut self, cx: &mut Cx<'_>, common: &mut Common, resuming: Resuming, last: Option<LastId>) {
        let place = self.place(common.reader.is_none());
        let answer = last.and_then(|last| Some((last.acked?, last.id.map(position_of))));
        let mut verdict = answer.map_or(Verdict::Intact, |(mark_delete, last)| judge(&place, mark_delete, last));
        // A compacted read goes on in the compacted ledger, whatever has become of the original ones.
        let is_compacted = common.options.intake.read_compacted;
        if is_compacted && verdict != Verdict::Foreign {
            verdict = Verdict::Intact;
        }
        // For a ledger's first entry the mark-delete position shows nothing, which leaves only the last id. That passes
        // over what a transaction or compaction hides, so it cannot disprove a place that this reader has reached.
        let may_be_hidden = place.from.entry == 0 && (is_compacted || !place.seen);
        if verdict == Verdict::Foreign && may_be_hidden && resuming != Resuming::AtId {
            verdict = Verdict::Intact;
        }
        match (verdict, answer) {
            (Verdict::Foreign, Some((end, _))) if resuming == Resuming::AtId => {
                self.report_skip(cx, common, "has no such message id, so reading goes on at its end");
                self.cursor = Cursor::new(Place::at(Mark::after(end)));
            }
            (Verdict::Foreign, _) => return self.start_over(cx, common),
            (Verdict::Lost | Verdict::MaybeLost, Some((gone_through, _))) => {
                let moment = cx.options.operation_timeout;
                if verdict == Verdict::Lost || !resuming.excuses_a_gone_ledger(cx.io.now(), moment) {
                    self.report_loss(cx, common, verdict);
                }
                // The next attachment must not find the same gap again.
                self.cursor = Cursor::new(Place::at(self.cursor.next().max(Mark::after(gone_through))));
            }
            // The entry at the place is gone, but it had been read.
            (_, Some((mark_delete, _))) if mark_delete >= place.from && !is_compacted => {}
            _ => {
                let is_vouched_for = answer.is_some() && !is_compacted;
                // Compaction drops entries all the time, so each reconnect of a table view would look like a gap. And
                // a consumer's acks go out before its permits, so the broker may pass over the entry for that.
                let is_start = !matches!(resuming, Resuming::AfterOutage { .. });
                if is_start || (is_vouched_for && common.reader.is_some()) {
                    // A reader acknowledges the entry again when it comes.
                    self.acks = AckGroup::default();
                    self.first_entry = Some(FirstEntry::new(place, is_vouched_for));
                }
            }
        }
        self.go_live(cx, common);
    }

    /// Looks at the first entry after a start. Gives `false` if it is to be dropped, as the source starts over.
    #[cold]
    pub(super) fn first_arrived(
        &mut self,
        cx: &mut Cx<'_>,
        common: &mut Common,
        position: Position,
        print: u8,
    ) -> bool {
        let print = if common.options.intake.read_compacted { 0 } else { print };
        match self.first_entry.take().map_or(Verdict::Intact, |first| first.judge(position, print)) {
            Verdict::Intact => {}
            Verdict::Foreign => {
                self.start_over(cx, common);
                return false;
            }
            verdict => self.report_loss(cx, common, verdict),
        }
        true
    }

    /// The topic was deleted and made again, or the broker was rebuilt. Its ids have nothing to do with ours.
    fn start_over(&mut self, cx: &mut Cx<'_>, common: &mut Common) {
        self.report_skip(cx, common, "is not the topic that the position is from, so reading starts at its beginning");
        self.step = Step::Seek(Start::At(Place::START));
        self.take_step(cx, common);
    }

    fn report_loss(&self, cx: &mut Cx<'_>, common: &mut Common, verdict: Verdict) {
        let what = match verdict {
            Verdict::Lost => "no longer has the next messages, so they are skipped",
            _ => "no longer has the position to read from, so messages may have been skipped",
        };
        self.report_skip(cx, common, what);
    }

    fn report_skip(&self, cx: &mut Cx<'_>, common: &mut Common, what: &str) {
        common.report(cx, Error::new(ErrorKind::Skipped, format_args!("{} {what}", self.topic())));
    }
}
