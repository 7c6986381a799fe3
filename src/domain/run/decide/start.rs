//! The approval gate of a run that a program has proposed.

use super::Decider;
use crate::domain::run::{InboxItem, InboxSubject, RunMode};

const QUESTION: &str =
    "A program has proposed this run, and none of it has begun. Should it start?";

impl Decider<'_> {
    /// Keeps one inbox item open with the run's current summary. A changed summary is assigned a
    /// new item id, so an approval always refers to what was shown.
    pub(super) fn request_start_approval(&mut self) {
        if !self.state.is_proposed() || self.state.mode == RunMode::Rejected {
            return;
        }
        let summary = self.state.format_proposal_summary();
        let is_shown =
            |item: &InboxItem| item.subject == InboxSubject::Start && item.evidence == summary;
        if !self.state.inbox.items.iter().any(is_shown) {
            self.withdraw_items(|item| item.subject == InboxSubject::Start);
            self.open_item(None, QUESTION.to_owned(), &summary, InboxSubject::Start);
        }
    }
}
