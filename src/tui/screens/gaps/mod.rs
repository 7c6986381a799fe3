//! The Gaps screen: lists the findings for the Spec screen's text, to fix or waive them.

mod view;

use std::mem::take;
use std::path::PathBuf;

use crossterm::event::MouseEvent;
use ratatui::Frame;
use similar::TextDiff;
use tokio_util::sync::CancellationToken;

use super::spec::SpecScreen;
use crate::client::MessageLevel;
use crate::domain::spec::{AnswerError, SpecFinding, SpecFix, insert_waiver};
use crate::tui::component::context::ScreenContext;
use crate::tui::component::dialog::{Dialog, DialogAnswer};
use crate::tui::component::screen::Screen;
use crate::tui::component::screen_id::ScreenId;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::jobs::ScreenJob;
use crate::tui::jobs::fix::{FixJob, FixJobResult};
use crate::tui::style::action::{Action, GapsAction, KeymapSection, NavigationAction};

#[derive(Default)]
pub(crate) struct GapsScreen {
    pub spec: SpecScreen,
    /// The path of the spec that the other fields refer to.
    path: Option<PathBuf>,
    selected: usize,
    fix_status: FixStatus,
    /// The number of fix requests, which is also the id of the latest one.
    request_count: u64,
    /// Cancels the latest fix request.
    cancellation: CancellationToken,
    /// The id of the finding whose waiver dialog is open.
    waiver_finding_id: Option<String>,
    /// The text after each edit made on this screen. Undo is limited to these edits.
    edit_history: Vec<String>,
}

/// The status of a fix request. `Pending` and `Proposed` hold the finding's message.
#[derive(Default)]
enum FixStatus {
    #[default]
    None,
    Pending(String),
    Proposed {
        description: String,
        fix: SpecFix,
        diff: String,
        top: usize,
    },
}

impl Screen for GapsScreen {
    fn get_keymap_section(&self) -> KeymapSection {
        KeymapSection::Gaps
    }

    fn refresh_state(&mut self, cx: &mut ScreenContext) {
        if self.path != cx.shared.spec {
            self.cancel_fix(cx);
            self.path = cx.shared.spec.clone();
            self.selected = 0;
            self.waiver_finding_id = None;
            self.edit_history = Vec::new();
        }
        self.spec.refresh_state(cx);
    }

    fn handle_leave(&mut self, cx: &mut ScreenContext) {
        // Cancel the request, because the TUI waits for all jobs before it exits or opens an
        // editor.
        if matches!(self.fix_status, FixStatus::Pending(_)) {
            self.cancel_fix(cx);
        }
        self.spec.handle_leave(cx);
    }

    fn is_action_enabled(&self, action: Action, _shared: &SharedState) -> bool {
        let Action::Gaps(action) = action else {
            return false;
        };
        match (action, &self.fix_status) {
            (GapsAction::Apply, FixStatus::Proposed { .. }) => true,
            (GapsAction::Cancel, FixStatus::Proposed { .. } | FixStatus::Pending(_)) => true,
            (GapsAction::Open | GapsAction::Fix | GapsAction::Waive, FixStatus::None) => {
                self.get_selected_finding().is_some()
            }
            (GapsAction::Undo, FixStatus::None) => !self.edit_history.is_empty(),
            _ => false,
        }
    }

    fn get_footer_hint(&self, action: Action, _shared: &SharedState) -> Option<&'static str> {
        (action == GapsAction::Cancel.into() && matches!(self.fix_status, FixStatus::Pending(_)))
            .then_some("stop the agent")
    }

    fn handle_action(&mut self, action: Action, cx: &mut ScreenContext) {
        let (Action::Gaps(action), Some(text)) = (action, self.spec.get_text()) else {
            return;
        };
        match (action, self.get_selected_finding().cloned()) {
            (GapsAction::Cancel, _) => self.cancel_fix(cx),
            (GapsAction::Apply, _) => {
                if let FixStatus::Proposed { fix, .. } = &self.fix_status {
                    match fix.apply_edits(&text) {
                        Ok(fixed_text) => self.rewrite_spec(fixed_text, cx),
                        Err(error) => show_fix_error(&error, cx),
                    }
                }
            }
            (GapsAction::Undo, _) if self.edit_history.pop() == Some(text.clone()) => {
                _ = self.spec.undo_edit(cx)
            }
            (GapsAction::Undo, _) => {
                self.edit_history.clear();
                cx.show_toast(
                    MessageLevel::Warning,
                    "The spec has changed since, so nothing was undone",
                );
            }
            (GapsAction::Open, Some(finding)) => {
                self.spec.jump_to_line(finding.line - 1);
                cx.show_screen(ScreenId::Spec, None);
            }
            (GapsAction::Fix, Some(finding)) => {
                self.request_count += 1;
                self.cancellation = CancellationToken::new();
                let prompt = SpecFix::build_prompt(&text, &finding);
                cx.start_job(ScreenJob::Gaps(FixJob {
                    request_id: self.request_count,
                    prompt,
                    cancellation: self.cancellation.clone(),
                }));
                self.fix_status = FixStatus::Pending(finding.message);
            }
            (GapsAction::Waive, Some(finding)) => {
                let description = format!(
                    "Why is this finding acceptable? The reason is stored in the spec.\n{}",
                    finding.message
                );
                cx.open_dialog(Dialog::new_text_input("Waive", description));
                self.waiver_finding_id = Some(finding.id);
            }
            (_, None) => {}
        }
    }

    fn handle_answer(&mut self, answer: DialogAnswer, cx: &mut ScreenContext) {
        if let (DialogAnswer::Text(reason), Some(id), Some(text)) =
            (answer, self.waiver_finding_id.take(), self.spec.get_text())
        {
            match reason.trim() {
                "" => cx.show_toast(MessageLevel::Warning, "A waiver needs a reason"),
                reason => self.rewrite_spec(insert_waiver(&text, &id, reason), cx),
            }
        }
    }

    fn handle_navigation(&mut self, step: NavigationAction, cx: &mut ScreenContext) {
        let page_height = widgets::get_inner_area(view::compute_panel_areas(cx.shared)[0]).height;
        let finding_count = self.get_findings().len();
        let (index, row_count) = match &mut self.fix_status {
            FixStatus::Proposed { diff, top, .. } => (top, diff.lines().count()),
            _ => (&mut self.selected, finding_count),
        };
        *index = widgets::move_index(*index, step, row_count.saturating_sub(1), page_height);
    }

    fn handle_mouse(&mut self, mouse: MouseEvent, cx: &mut ScreenContext) {
        let list_area = widgets::get_inner_area(view::compute_panel_areas(cx.shared)[0]);
        self.selected = widgets::find_clicked_row(
            mouse,
            list_area,
            self.get_selected_index(),
            self.get_findings().len(),
        )
        .unwrap_or(self.selected);
        if let Some(step) = widgets::get_wheel_action(mouse) {
            self.handle_navigation(step, cx);
        }
    }

    fn render_screen(&self, shared: &SharedState, frame: &mut Frame) {
        self.render_panels(shared, frame);
    }
}

impl GapsScreen {
    pub(crate) fn handle_job_result(&mut self, result: FixJobResult, cx: &mut ScreenContext) {
        if result.request_id != self.request_count {
            return;
        }
        let (FixStatus::Pending(description), Some(text)) =
            (take(&mut self.fix_status), self.spec.get_text())
        else {
            return;
        };
        let build_proposal = |answer: String| {
            let fix = SpecFix::parse_answer(&answer)?;
            let fixed_text = fix.apply_edits(&text)?;
            let diff = TextDiff::from_lines(&text, &fixed_text)
                .unified_diff()
                .missing_newline_hint(false)
                .to_string();
            Ok(FixStatus::Proposed {
                description,
                fix,
                diff,
                top: 0,
            })
        };
        match result.answer.map(build_proposal) {
            Ok(Ok(proposal)) => self.fix_status = proposal,
            Ok(Err(error)) => show_fix_error(&error, cx),
            Err(user_error) => cx.show_error(&user_error),
        }
    }

    fn get_findings(&self) -> &[SpecFinding] {
        self.spec
            .get_analysis()
            .map_or(&[], |analysis| &analysis.findings)
    }

    /// Returns the selected row, clamped because the list shrinks as findings are fixed.
    fn get_selected_index(&self) -> usize {
        self.selected
            .min(self.get_findings().len().saturating_sub(1))
    }

    fn get_selected_finding(&self) -> Option<&SpecFinding> {
        self.get_findings().get(self.get_selected_index())
    }

    fn rewrite_spec(&mut self, text: String, cx: &mut ScreenContext) {
        if self.spec.rewrite_text(&text, cx) {
            self.fix_status = FixStatus::None;
            self.edit_history.push(text);
        }
    }

    fn cancel_fix(&mut self, cx: &mut ScreenContext) {
        if let FixStatus::Pending(_) = take(&mut self.fix_status) {
            self.cancellation.cancel();
            cx.show_toast(MessageLevel::Info, "Stopped asking for a fix");
        }
    }
}

fn show_fix_error(error: &AnswerError, cx: &mut ScreenContext) {
    cx.show_toast(
        MessageLevel::Error,
        format!("The spec is unchanged: {error}"),
    );
}
