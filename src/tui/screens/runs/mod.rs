//! The Runs screen: enter a brief, open a plan or a spec, or reopen a run.

mod view;

use crossterm::event::MouseEvent;
use ratatui::Frame;

use crate::domain::run::DocumentKind;
use crate::tui::component::dialog::{Dialog, DialogAnswer};
use crate::tui::component::message::{Effect, ScreenRequest};
use crate::tui::component::screen_id::ScreenId;
use crate::tui::jobs::ScreenJob;
use crate::tui::jobs::runs::{RunSummary, RunsEntry, RunsJob, RunsJobResult};
use crate::tui::style::action::{Action, KeymapSection, NavigationAction, RunsAction};

use crate::client::questions::{BRIEF, QUICK, WORKFLOW};
use crate::tui::component::context::ScreenContext;
use crate::tui::component::screen::Screen;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;

#[derive(Default)]
pub(crate) struct RunsScreen {
    runs: Vec<RunsEntry>,
    documents: Vec<RunsEntry>,
    /// An index into [`Self::list_entries`].
    selected: usize,
    /// Whether the lists were requested since the screen was entered.
    is_loaded: bool,
    pending_action: Option<RunsAction>,
    /// The last brief entered. It prefills the dialog until a run or a file is opened.
    brief: String,
    /// The value of [`SharedState::open_count`] when `brief` was entered.
    brief_open_count: u64,
    /// The first lines of the selected file, or the read error.
    preview: Option<(std::path::PathBuf, Result<String, String>)>,
}

impl RunsScreen {
    fn list_entries(&self) -> Vec<&RunsEntry> {
        [&RunsEntry::Brief]
            .into_iter()
            .chain(&self.runs)
            .chain(&self.documents)
            .collect()
    }

    fn get_selected_entry(&self) -> &RunsEntry {
        self.list_entries()
            .get(self.selected)
            .unwrap_or(&&RunsEntry::Brief)
    }

    pub(crate) fn handle_job_result(&mut self, result: RunsJobResult, cx: &mut ScreenContext) {
        let selected = self.get_selected_entry().clone();
        match result {
            RunsJobResult::Runs(runs) => self.runs = runs,
            RunsJobResult::Documents(documents) => self.documents = documents,
            RunsJobResult::Preview(path, text) => return self.preview = Some((path, text)),
        }
        self.update_open_run_summary(cx.shared);
        self.select_entry(
            self.list_entries()
                .iter()
                .position(|entry| entry.is_same_entry(&selected))
                .unwrap_or_default(),
            cx,
        );
    }

    /// Updates the open run's entry from its live state, which is newer than the list.
    fn update_open_run_summary(&mut self, shared: &SharedState) {
        let Some(state) = shared.get_run_state() else {
            return;
        };
        if let Some(RunsEntry::Run(run)) = self
            .runs
            .iter_mut()
            .find(|entry| matches!(entry, RunsEntry::Run(run) if run.id == state.id))
        {
            *run = RunSummary::from_state(state);
        }
    }

    fn select_entry(&mut self, index: usize, cx: &mut ScreenContext) {
        self.selected = index;
        if let RunsEntry::Document(kind, path) = self.get_selected_entry() {
            let columns = widgets::get_inner_area(view::compute_panel_areas(cx.shared).1)
                .width
                .into();
            cx.start_job(ScreenJob::Runs(RunsJob::Preview {
                kind: *kind,
                path: path.clone(),
                columns,
            }));
        }
    }

    fn execute_action(&mut self, action: RunsAction, cx: &mut ScreenContext) {
        self.pending_action = Some(action);
        match (action, self.get_selected_entry()) {
            (RunsAction::Brief, _) | (RunsAction::Open, RunsEntry::Brief) => {
                self.pending_action = Some(RunsAction::Brief);
                let mut dialog = Dialog::from_question(&BRIEF, "");
                if let Dialog::Text { initial, .. } = &mut dialog
                    && self.brief_open_count == cx.shared.open_count
                {
                    initial.clone_from(&self.brief);
                }
                cx.open_dialog(dialog);
            }
            (RunsAction::Open, RunsEntry::Run(run))
                if cx
                    .shared
                    .get_run_state()
                    .is_some_and(|state| state.id == run.id) =>
            {
                cx.show_screen(ScreenId::Agents, None)
            }
            (RunsAction::Open, RunsEntry::Run(run)) => {
                cx.push_effect(Effect::OpenRun(run.id.clone()))
            }
            (RunsAction::Open, RunsEntry::Unreadable(_, error)) => cx.show_error(error),
            (RunsAction::Open, RunsEntry::Document(kind, path)) => {
                open_document(*kind, path.clone(), cx)
            }
            (RunsAction::OpenFile, _) => {
                let description = "The path of a plan, or of a spec in Markdown. \
                             A new spec is created when you save it.";
                cx.open_dialog(Dialog::new_text_input("Open", description));
            }
            (RunsAction::Refresh, _) => {
                for job in [RunsJob::Runs, RunsJob::Documents] {
                    cx.start_job(ScreenJob::Runs(job));
                }
            }
        }
    }
}

fn open_document(kind: DocumentKind, path: std::path::PathBuf, cx: &mut ScreenContext) {
    match kind {
        DocumentKind::Plan => cx.push_effect(Effect::OpenPlan(path)),
        DocumentKind::Spec => cx.push_request(ScreenRequest::OpenSpec(path)),
    }
}

impl Screen for RunsScreen {
    fn get_keymap_section(&self) -> KeymapSection {
        KeymapSection::Runs
    }

    fn handle_action(&mut self, action: Action, cx: &mut ScreenContext) {
        if let Action::Runs(action) = action {
            self.execute_action(action, cx);
        }
    }

    fn get_footer_hint(&self, action: Action, _: &SharedState) -> Option<&'static str> {
        (action == RunsAction::Open.into() && *self.get_selected_entry() == RunsEntry::Brief)
            .then_some("type a brief")
    }

    fn handle_navigation(&mut self, step: NavigationAction, cx: &mut ScreenContext) {
        self.select_entry(
            widgets::move_index(
                self.selected,
                step,
                self.list_entries().len() - 1,
                cx.shared.get_body_area().height,
            ),
            cx,
        );
    }

    fn handle_mouse(&mut self, mouse: MouseEvent, cx: &mut ScreenContext) {
        match (
            view::find_clicked_entry(self, mouse, cx.shared),
            widgets::get_wheel_action(mouse),
        ) {
            (Some(index), _) if index == self.selected => self.execute_action(RunsAction::Open, cx),
            (Some(index), _) => self.select_entry(index, cx),
            (_, Some(step)) => self.handle_navigation(step, cx),
            _ => {}
        }
    }

    fn refresh_state(&mut self, cx: &mut ScreenContext) {
        if !std::mem::replace(&mut self.is_loaded, true) {
            for job in [RunsJob::Runs, RunsJob::Documents] {
                cx.start_job(ScreenJob::Runs(job));
            }
        }
        self.update_open_run_summary(cx.shared);
    }

    fn handle_leave(&mut self, _: &mut ScreenContext) {
        self.is_loaded = false;
    }

    fn handle_answer(&mut self, answer: DialogAnswer, cx: &mut ScreenContext) {
        match (self.pending_action.take(), answer) {
            (Some(RunsAction::Brief), answer)
                if let Some(brief) = answer.to_answer_value(&BRIEF) =>
            {
                self.brief = brief.into_text();
                self.brief_open_count = cx.shared.open_count;
                cx.open_dialog(Dialog::from_question(&WORKFLOW, &self.brief));
            }
            (_, workflow @ DialogAnswer::Picked(_)) => cx.push_effect(Effect::DraftBrief {
                text: self.brief.clone(),
                quick: workflow
                    .to_answer_value(&WORKFLOW)
                    .is_some_and(|workflow| workflow.into_text() == QUICK.id),
            }),
            (Some(RunsAction::OpenFile), DialogAnswer::Text(path)) if !path.trim().is_empty() => {
                let kind = if path.trim().to_lowercase().ends_with(".md") {
                    DocumentKind::Spec
                } else {
                    DocumentKind::Plan
                };
                open_document(kind, cx.shared.checkout.join(path.trim()), cx);
            }
            _ => {}
        }
    }

    fn render_screen(&self, shared: &SharedState, frame: &mut Frame) {
        view::render_runs(self, shared, frame);
    }
}
