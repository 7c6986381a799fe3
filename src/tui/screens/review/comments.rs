//! Handlers that mark files as seen, and edit and send review comments.

use super::{ReviewDialog, ReviewJob, ReviewScreen};
use crate::base::id::RunId;
use crate::base::text::{to_single_line, truncate_to_width};
use crate::client::{CommentBatch, MessageLevel};
use crate::domain::review::{Comment, ReviewEdit, ReviewState};
use crate::domain::run::{RunState, UserAction};
use crate::ipc::UserError;
use crate::tui::component::context::ScreenContext;
use crate::tui::component::dialog::Dialog;
use crate::tui::jobs::ScreenJob;

impl ReviewScreen {
    /// Applies `edit` optimistically and starts a job that persists it. With `None`, only reloads
    /// the review state.
    pub(super) fn sync_review_state(&mut self, edit: Option<ReviewEdit>, cx: &mut ScreenContext) {
        let Some(state) = cx.shared.get_run_state() else {
            return;
        };
        if let Some(edit) = &edit {
            self.review_state.apply_edit(edit.clone());
        }
        self.pending_state_jobs += 1;
        cx.start_job(ScreenJob::Review(ReviewJob::Notes(state.id.clone(), edit)));
    }

    pub(super) fn apply_review_state(
        &mut self,
        run: &RunId,
        result: Result<ReviewState, UserError>,
        cx: &mut ScreenContext,
    ) {
        self.pending_state_jobs = self.pending_state_jobs.saturating_sub(1);
        let is_latest = self.pending_state_jobs == 0
            && cx
                .shared
                .get_run_state()
                .is_some_and(|state| state.id == *run);
        match result {
            Ok(review_state) if is_latest => self.review_state = review_state,
            Ok(_) => {}
            Err(error) => cx.show_error(&error),
        }
    }

    /// Toggles the seen mark of the current file. Marking the file moves the cursor to the next
    /// unseen file.
    pub(super) fn toggle_file_seen(
        &mut self,
        state: &RunState,
        index: usize,
        cx: &mut ScreenContext,
    ) {
        let files = state.list_review_files(index);
        let seen_files = state.get_seen_files(index, &self.review_state);
        let Some(file_index) = self.find_current_file(&files) else {
            return;
        };
        let (file, digest) = files[file_index];
        let is_marking_seen = !seen_files.contains(file.path.as_str());
        let mut other_files = files[file_index + 1..].iter().chain(&files[..file_index]);
        let next_file = other_files
            .find(|(file, _)| is_marking_seen && !seen_files.contains(file.path.as_str()));
        if let (Some(Ok(navigator)), Some((next_file, _))) = (&mut self.navigator, next_file) {
            navigator.jump_to_file(&next_file.path);
        }
        let edit = ReviewEdit::SetSeen {
            task: state.get_task_id(index),
            path: file.path.clone(),
            digest: is_marking_seen.then(|| digest.to_owned()),
        };
        self.sync_review_state(Some(edit), cx);
    }

    pub(super) fn open_comment_dialog(
        &mut self,
        state: &RunState,
        index: usize,
        cx: &mut ScreenContext,
    ) {
        let comment = self.get_navigator().and_then(|navigator| {
            let create_comment = || navigator.create_comment(state.get_task_id(index));
            navigator
                .get_current_comment()
                .cloned()
                .or_else(create_comment)
        });
        if let Some(comment) = comment {
            cx.open_dialog(Dialog::Text {
                title: "Comment".into(),
                description: comment.format_heading(),
                initial: comment.text.clone(),
            });
            self.dialog = Some(ReviewDialog::Comment(comment));
        }
    }

    pub(super) fn confirm_comment_deletion(&mut self, cx: &mut ScreenContext) {
        if let Some(comment) = self
            .get_navigator()
            .and_then(|navigator| navigator.get_current_comment().cloned())
        {
            let text = truncate_to_width(&to_single_line(&comment.text), 200);
            cx.open_dialog(Dialog::new_confirmation(
                "Delete",
                format!("Delete the comment “{text}”?"),
            ));
            self.dialog = Some(ReviewDialog::Delete(comment));
        }
    }

    /// Replaces the text of the comment `old_comment`. A blank `text` deletes the comment.
    pub(super) fn replace_comment(
        &mut self,
        old_comment: Comment,
        text: &str,
        cx: &mut ScreenContext,
    ) {
        let add = (!text.trim().is_empty()).then(|| Comment {
            text: text.trim().to_owned(),
            ..old_comment.clone()
        });
        let remove = vec![old_comment];
        self.sync_review_state(Some(ReviewEdit::UpdateComments { remove, add }), cx);
    }

    pub(super) fn confirm_comment_delivery(&mut self, state: &RunState, cx: &mut ScreenContext) {
        let batches = CommentBatch::collect_batches(state, &self.review_state);
        let summaries: Vec<String> = batches
            .iter()
            .map(|batch| batch.format_summary(state))
            .collect();
        let question = format!(
            "Send {}?\nWhat changes is checked again, and comes back here.",
            summaries.join(", and ")
        );
        cx.open_dialog(Dialog::new_confirmation("Send comments", question));
        self.dialog = Some(ReviewDialog::Send(batches));
    }

    /// Handles the engine's reply to `action`. Rejected comments are retained, so they can be
    /// resent.
    pub(super) fn handle_delivery_result(
        &mut self,
        action: &UserAction,
        is_accepted: bool,
        cx: &mut ScreenContext,
    ) {
        let index = self
            .pending_batches
            .iter()
            .position(|pending| pending.action == *action);
        let batch = index
            .map(|index| self.pending_batches.remove(index))
            .filter(|_| is_accepted);
        if let Some((batch, state)) = batch.zip(cx.shared.get_run_state()) {
            cx.show_toast(
                MessageLevel::Success,
                format!("Sent {}", batch.format_summary(state)),
            );
            self.sync_review_state(Some(batch.into_removal_edit()), cx);
        }
    }
}
