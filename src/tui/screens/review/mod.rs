//! The Review screen: each task's commit as a diff, to read, mark and comment on.

mod comments;
mod diff;
mod navigator;
mod render;
mod view;

use crossterm::event::MouseEvent;
use ratatui::Frame;
use ratatui::layout::Position;

pub(crate) use self::diff::DiffView;
use self::diff::DiffViewOptions;
use self::navigator::{DiffNavigator, JumpTarget};
use crate::base::id::TaskId;
use crate::client::CommentBatch;
use crate::domain::review::{Comment, ReviewState};
use crate::domain::run;
use crate::domain::run::{RunMode, RunState, TaskStage};
use crate::ipc::{EngineRequest, EngineResponse, UserError};
use crate::tui::component::context::ScreenContext;
use crate::tui::component::dialog::{Dialog, DialogAnswer};
use crate::tui::component::message::ScreenRequest;
use crate::tui::component::screen::Screen;
use crate::tui::component::screen_id::ScreenId;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::component::widgets::WHEEL_ROWS;
use crate::tui::jobs::ScreenJob;
use crate::tui::jobs::review::{CommitRange, ReviewJob, ReviewJobResult};
use crate::tui::style::action::{Action, KeymapSection, NavigationAction, ReviewAction};

#[derive(Default)]
pub(crate) struct ReviewScreen {
    open_count: u64,
    /// The tasks that have a commit to review, in plan order.
    tasks: Vec<usize>,
    /// An index into the run's tasks.
    selected: Option<usize>,
    /// The commit range of the diff to show. `is_fetching` is true while a diff job runs.
    requested_range: Option<CommitRange>,
    is_fetching: bool,
    navigator: Option<Result<DiffNavigator, UserError>>,
    is_diff_focused: bool,
    is_split: bool,
    review_state: ReviewState,
    /// Whether the review state was requested since the screen was entered.
    has_review_state: bool,
    /// The number of review state jobs in progress.
    pending_state_jobs: usize,
    dialog: Option<ReviewDialog>,
    /// The comment batches that await the engine's reply.
    pending_batches: Vec<CommentBatch>,
}

/// The purpose of the open dialog.
enum ReviewDialog {
    Reject(TaskId),
    Comment(Comment),
    Delete(Comment),
    Send(Vec<CommentBatch>),
}

impl Screen for ReviewScreen {
    fn get_keymap_section(&self) -> KeymapSection {
        KeymapSection::Review
    }

    fn refresh_state(&mut self, cx: &mut ScreenContext) {
        if self.open_count != cx.shared.open_count {
            *self = Self {
                open_count: cx.shared.open_count,
                is_split: self.is_split,
                ..Self::default()
            };
        }
        let Some(state) = cx.shared.get_run_state() else {
            return;
        };
        if !std::mem::replace(&mut self.has_review_state, true) {
            self.sync_review_state(None, cx);
        }
        self.tasks = state.list_reviewable_tasks();
        let retained_selection = self.selected.filter(|task| self.tasks.contains(task));
        self.is_diff_focused &= retained_selection.is_some();
        self.set_selected_task(retained_selection.or(self.tasks.first().copied()), cx);
    }

    fn handle_leave(&mut self, _cx: &mut ScreenContext) {
        self.has_review_state = false;
    }

    fn select_task(&mut self, task: &TaskId, cx: &mut ScreenContext) {
        let first_task = cx.shared.get_run_state().and_then(|state| {
            let tasks = state.list_reviewed_tasks(state.graph.get_index(task)?);
            tasks.first().copied()
        });
        self.set_selected_task(first_task.or(self.selected), cx);
    }

    fn is_action_enabled(&self, action: Action, shared: &SharedState) -> bool {
        let (Some(state), Some(index), Action::Review(action)) =
            (shared.get_run_state(), self.selected, action)
        else {
            return false;
        };
        let stage = &state.tasks[index].stage;
        let is_open = !matches!(state.mode, RunMode::Accepted | RunMode::Rejected);
        let navigator_satisfies =
            |predicate: fn(&DiffNavigator) -> bool| self.get_navigator().is_some_and(predicate);
        match action {
            ReviewAction::Focus | ReviewAction::Shell | ReviewAction::Split => true,
            ReviewAction::Back => self.is_diff_focused,
            ReviewAction::NextFile | ReviewAction::PreviousFile => {
                navigator_satisfies(|navigator| navigator.view.diff.files.len() > 1)
            }
            ReviewAction::NextHunk | ReviewAction::PreviousHunk | ReviewAction::Seen => {
                self.get_navigator().is_some()
            }
            ReviewAction::NextFlag | ReviewAction::PreviousFlag => {
                navigator_satisfies(|navigator| !navigator.view.options.flags.is_empty())
            }
            ReviewAction::Comment => {
                self.is_diff_focused
                    && self.get_navigator().is_some()
                    && state.mode != RunMode::Rejected
            }
            ReviewAction::DeleteComment => {
                self.is_diff_focused
                    && navigator_satisfies(|navigator| navigator.get_current_comment().is_some())
            }
            ReviewAction::Send => {
                self.pending_batches.is_empty()
                    && !CommentBatch::collect_batches(state, &self.review_state).is_empty()
            }
            ReviewAction::AcceptTask => is_open && *stage == TaskStage::Landed,
            ReviewAction::Decide => is_open && *stage == TaskStage::Gate,
            ReviewAction::RejectTask => is_open && *stage != TaskStage::Done,
            ReviewAction::RejectRun => is_open,
        }
    }

    fn get_footer_hint(&self, action: Action, _shared: &SharedState) -> Option<&'static str> {
        let Action::Review(action) = action else {
            return None;
        };
        match action {
            ReviewAction::Focus if self.is_diff_focused => Some("tasks"),
            ReviewAction::Split if self.is_split => Some("unified"),
            ReviewAction::Comment => self.get_navigator()?.get_current_comment().map(|_| "edit"),
            _ => None,
        }
    }

    fn handle_action(&mut self, action: Action, cx: &mut ScreenContext) {
        let (Some(state), Some(index), Action::Review(action)) =
            (cx.shared.get_run_state(), self.selected, action)
        else {
            return;
        };
        let task = state.get_task_id(index);
        match action {
            ReviewAction::Focus | ReviewAction::Back => {
                self.is_diff_focused = !self.is_diff_focused
            }
            ReviewAction::Split => self.is_split = !self.is_split,
            ReviewAction::NextFile => self.jump_to_target(JumpTarget::File, true),
            ReviewAction::PreviousFile => self.jump_to_target(JumpTarget::File, false),
            ReviewAction::NextHunk => self.jump_to_target(JumpTarget::Hunk, true),
            ReviewAction::PreviousHunk => self.jump_to_target(JumpTarget::Hunk, false),
            ReviewAction::NextFlag => self.jump_to_target(JumpTarget::Flag, true),
            ReviewAction::PreviousFlag => self.jump_to_target(JumpTarget::Flag, false),
            ReviewAction::Seen => self.toggle_file_seen(state, index, cx),
            ReviewAction::Comment => self.open_comment_dialog(state, index, cx),
            ReviewAction::DeleteComment => self.confirm_comment_deletion(cx),
            ReviewAction::Send => self.confirm_comment_delivery(state, cx),
            ReviewAction::AcceptTask => cx.push_request(ScreenRequest::Accept(Some(task))),
            ReviewAction::Decide => cx.show_screen(ScreenId::Inbox, Some(task)),
            ReviewAction::RejectTask => {
                self.dialog = Some(ReviewDialog::Reject(task));
                cx.open_dialog(Dialog::new_confirmation(
                    "Reject",
                    format_reject_prompt(state, index),
                ));
            }
            ReviewAction::RejectRun => cx.push_request(ScreenRequest::RejectRun),
            ReviewAction::Shell => cx.open_shell(task),
        }
        self.update_diff_layout(cx.shared);
    }

    fn handle_answer(&mut self, answer: DialogAnswer, cx: &mut ScreenContext) {
        match (self.dialog.take(), answer) {
            (Some(ReviewDialog::Reject(task)), DialogAnswer::Yes) => {
                cx.send_user_action(run::UserAction::Reject { task: Some(task) });
            }
            (Some(ReviewDialog::Comment(comment)), DialogAnswer::Text(text)) => {
                self.replace_comment(comment, &text, cx)
            }
            (Some(ReviewDialog::Delete(comment)), DialogAnswer::Yes) => {
                self.replace_comment(comment, "", cx)
            }
            (Some(ReviewDialog::Send(batches)), DialogAnswer::Yes) => {
                for batch in batches.iter() {
                    cx.send_user_action(batch.action.clone());
                }
                self.pending_batches = batches;
            }
            _ => {}
        }
        self.update_diff_layout(cx.shared);
    }

    fn handle_reply(
        &mut self,
        request: EngineRequest,
        result: Result<EngineResponse, UserError>,
        cx: &mut ScreenContext,
    ) {
        if let EngineRequest::ApplyAction { action, .. } = request {
            self.handle_delivery_result(&action, result.is_ok(), cx);
        }
        if let Err(error) = result {
            cx.show_error(&error);
        }
        self.update_diff_layout(cx.shared);
    }

    fn handle_navigation(&mut self, step: NavigationAction, cx: &mut ScreenContext) {
        match (step, &mut self.navigator) {
            (
                NavigationAction::Up
                | NavigationAction::Down
                | NavigationAction::Top
                | NavigationAction::Bottom,
                _,
            ) if !self.is_diff_focused => self.move_selection(step, cx),
            (_, Some(Ok(navigator))) => navigator.move_cursor(step),
            _ => {}
        }
    }

    fn handle_mouse(&mut self, mouse: MouseEvent, cx: &mut ScreenContext) {
        let Some((state, index)) = cx.shared.get_run_state().zip(self.selected) else {
            return;
        };
        let [tasks_area, files_area, diff_area] = self.compute_panel_areas(cx.shared);
        let rows_area = self.get_diff_area(cx.shared);
        let position = Position::new(mouse.column, mouse.row);
        let find_clicked_row = |area, selected, row_count| {
            widgets::find_clicked_row(mouse, widgets::get_inner_area(area), selected, row_count)
        };
        let files = state.list_review_files(index);
        let task_row = find_clicked_row(tasks_area, self.get_selected_index(), self.tasks.len());
        let file_row = find_clicked_row(
            files_area,
            self.find_current_file(&files).unwrap_or(0),
            files.len(),
        );
        let is_click = widgets::get_click_position(mouse).is_some();
        match (
            widgets::get_wheel_action(mouse),
            task_row,
            file_row,
            &mut self.navigator,
        ) {
            (Some(step), ..) if tasks_area.contains(position) => self.move_selection(step, cx),
            (Some(step), .., Some(Ok(navigator))) => {
                for _ in 0..WHEEL_ROWS {
                    navigator.scroll_by_step(step);
                }
            }
            (_, Some(task_row), ..) => self.set_selected_task(Some(self.tasks[task_row]), cx),
            (_, _, Some(file_row), Some(Ok(navigator))) => {
                navigator.jump_to_file(&files[file_row].0.path)
            }
            (.., Some(Ok(navigator))) if is_click && rows_area.contains(position) => {
                navigator.cursor = (navigator.scroll + usize::from(position.y - rows_area.y))
                    .min(navigator.get_last_row());
            }
            _ => {}
        }
        if is_click {
            self.is_diff_focused = diff_area.contains(position) || files_area.contains(position);
            self.update_diff_layout(cx.shared);
        }
    }

    fn render_screen(&self, shared: &SharedState, frame: &mut Frame) {
        self.render_panels(shared, frame);
    }
}

impl ReviewScreen {
    pub(crate) fn count_unsent_comments(&self, shared: &SharedState) -> usize {
        if self.open_count == shared.open_count {
            self.review_state.comments.len()
        } else {
            0
        }
    }

    pub(crate) fn handle_job_result(&mut self, result: ReviewJobResult, cx: &mut ScreenContext) {
        match result {
            ReviewJobResult::Diff(commit_range, diff) => {
                self.is_fetching = false;
                if self.requested_range == Some(commit_range) {
                    self.navigator = Some(diff.map(DiffNavigator::new));
                }
                self.fetch_diff(cx);
            }
            ReviewJobResult::Notes(run, review_state) => {
                self.apply_review_state(&run, review_state, cx)
            }
        }
        self.update_diff_layout(cx.shared);
    }

    fn set_selected_task(&mut self, task: Option<usize>, cx: &mut ScreenContext) {
        self.selected = task;
        let requested_range = cx
            .shared
            .get_run_state()
            .zip(task)
            .and_then(|(state, task)| {
                let (base, head) = state.get_review_range(task)?;
                Some((base.clone(), head.clone()))
            });
        if requested_range != self.requested_range {
            self.requested_range = requested_range;
            self.navigator = None;
        }
        self.fetch_diff(cx);
        self.update_diff_layout(cx.shared);
    }

    /// Runs at most one diff job at a time, so that key repeat does not queue jobs.
    fn fetch_diff(&mut self, cx: &mut ScreenContext) {
        if let (Some(commit_range), false, None) =
            (&self.requested_range, self.is_fetching, &self.navigator)
        {
            self.is_fetching = true;
            cx.start_job(ScreenJob::Review(ReviewJob::Diff(commit_range.clone())));
        }
    }

    /// Updates the diff's rows for the current comments, layout and terminal size.
    fn update_diff_layout(&mut self, shared: &SharedState) {
        let state = shared
            .get_run_state()
            .filter(|_| self.open_count == shared.open_count);
        let selection = state.zip(self.selected);
        let Some((state, index)) =
            selection.filter(|(state, task_index)| *task_index < state.tasks.len())
        else {
            return;
        };
        let area = self.get_diff_area(shared);
        if let Some(Ok(navigator)) = &mut self.navigator {
            let options = DiffViewOptions {
                is_split: self.is_split,
                width: area.width,
                flags: state.get_flags(index),
                comments: self
                    .review_state
                    .list_task_comments(&state.get_task(index).id),
            };
            navigator.update_layout(options, area.height);
        }
    }

    fn jump_to_target(&mut self, target: JumpTarget, is_forward: bool) {
        if let Some(Ok(navigator)) = &mut self.navigator {
            navigator.jump_to_target(target, is_forward);
            self.is_diff_focused |= !matches!(target, JumpTarget::File);
        }
    }

    fn move_selection(&mut self, step: NavigationAction, cx: &mut ScreenContext) {
        let new_index = widgets::move_index(
            self.get_selected_index(),
            step,
            self.tasks.len().saturating_sub(1),
            1,
        );
        self.set_selected_task(self.tasks.get(new_index).copied(), cx);
    }

    fn get_selected_index(&self) -> usize {
        self.tasks
            .partition_point(|&task| Some(task) < self.selected)
    }

    fn get_navigator(&self) -> Option<&DiffNavigator> {
        self.navigator.as_ref()?.as_ref().ok()
    }
}

/// Returns the confirmation prompt for rejecting task `index`, which lists its dependents.
fn format_reject_prompt(state: &RunState, index: usize) -> String {
    let mut dependents = state.graph.list_descendants(index);
    dependents.retain(|&task| state.tasks[task].stage != TaskStage::Cancelled);
    let dependent_ids: Vec<String> = dependents
        .into_iter()
        .map(|task| state.get_task_id(task).to_string())
        .collect();
    let dependents_suffix = if dependent_ids.is_empty() {
        String::new()
    } else {
        format!(
            ", and what depends on it: {}",
            crate::base::text::truncate_to_width(&dependent_ids.join(", "), 300)
        )
    };
    format!(
        "Remove {} from the run{dependents_suffix}? The work stays under refs.",
        state.get_task(index).id
    )
}
