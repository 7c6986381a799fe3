//! The Trace screen: from each requirement to its tasks, commits, checks, criteria and evidence.

mod evidence;
mod rows;
mod view;

use crossterm::event::MouseEvent;
use ratatui::Frame;
use ratatui::layout::Position;

use self::rows::{TraceRow, TraceStatus, get_tasks};
use super::spec;
use crate::base::text::format_count;
use crate::client::MessageLevel;
use crate::domain::run;
use crate::domain::run::RunMode;
use crate::domain::validation::ClaimVerdict;
use crate::tui::component::context::ScreenContext;
use crate::tui::component::screen::Screen;
use crate::tui::component::screen_id::ScreenId;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::style::action::{Action, KeymapSection, NavigationAction, TraceAction};

#[derive(Default)]
pub(crate) struct TraceScreen {
    /// The inputs of `rows`: the open count, and the run's revision, report and task counts.
    cache_key: (u64, Option<(u32, u32, usize, usize)>),
    rows: Vec<TraceRow>,
    selected: usize,
    /// Whether the evidence panel has the focus. `scroll` is its scroll offset.
    is_evidence_focused: bool,
    scroll: usize,
}

impl Screen for TraceScreen {
    fn get_keymap_section(&self) -> KeymapSection {
        KeymapSection::Trace
    }

    fn refresh_state(&mut self, cx: &mut ScreenContext) {
        let shared = cx.shared;
        let run_key = shared.get_run_state().map(|state| {
            let report_count = state.validation.report_count;
            let feature_count = state.list_feature_tasks().count();
            (
                state.history.document_revision,
                report_count,
                state.tasks.len(),
                feature_count,
            )
        });
        if self.cache_key != (shared.open_count, run_key) || shared.draft.is_some() {
            self.rows = rows::build_rows(shared);
            if self.cache_key.0 != shared.open_count || self.selected >= self.rows.len() {
                self.select_row(0);
            }
            self.cache_key = (shared.open_count, run_key);
        }
    }

    fn is_action_enabled(&self, action: Action, shared: &SharedState) -> bool {
        let state = shared
            .get_run_state()
            .filter(|state| state.mode != RunMode::Rejected);
        let Action::Trace(action) = action else {
            return false;
        };
        match (action, self.rows.get(self.selected)) {
            (TraceAction::Validate, _) => {
                state.is_some_and(|state| state.can_be_validated() || state.is_validating())
            }
            (TraceAction::FollowUp, Some(row)) => {
                state.is_some() && !row.list_follow_up_tasks(shared).is_empty()
            }
            (TraceAction::Open, Some(row)) => row.find_task_index(shared).is_some(),
            (TraceAction::Spec, Some(TraceRow::Requirement(coverage, _))) => {
                coverage.text.is_some()
            }
            (TraceAction::NextOpen, _) => self.find_next_unmet_row(shared).is_some(),
            (TraceAction::Focus, _) => {
                self.is_evidence_focused || self.count_overflow_lines(shared) > 0
            }
            _ => false,
        }
    }

    fn get_footer_hint(&self, action: Action, shared: &SharedState) -> Option<&'static str> {
        let Action::Trace(action) = action else {
            return None;
        };
        match action {
            TraceAction::Validate if shared.get_run_state()?.is_validating() => {
                Some("stop validating")
            }
            TraceAction::Focus if self.is_evidence_focused => Some("list"),
            _ => None,
        }
    }

    fn handle_action(&mut self, action: Action, cx: &mut ScreenContext) {
        let shared = cx.shared;
        let Action::Trace(action) = action else {
            return;
        };
        match (action, self.rows.get(self.selected)) {
            (TraceAction::Validate, _) => cx.send_user_action(
                if shared
                    .get_run_state()
                    .is_some_and(run::RunState::is_validating)
                {
                    run::UserAction::StopValidating
                } else {
                    run::UserAction::Validate { agent: None }
                },
            ),
            (TraceAction::FollowUp, Some(row)) => {
                let descriptions = row.list_follow_up_tasks(shared);
                let count_label = format_count(descriptions.len(), "follow-up task");
                cx.show_toast(MessageLevel::Info, format!("Adding {count_label}"));
                for text in descriptions {
                    let after = Vec::new();
                    cx.send_user_action(run::UserAction::Add { text, after });
                }
            }
            (TraceAction::Open, Some(row)) if let Some(task) = row.find_task_index(shared) => {
                let screen = match shared.get_run_state() {
                    Some(state) if state.tasks[task].get_landed_commit().is_some() => {
                        ScreenId::Review
                    }
                    Some(_) => ScreenId::Agents,
                    None => ScreenId::Plan,
                };
                cx.show_screen(screen, Some(get_tasks(shared)[task].id.clone()));
            }
            (TraceAction::Spec, Some(TraceRow::Requirement(coverage, _))) => {
                spec::show_requirement(&coverage.id, cx)
            }
            (TraceAction::NextOpen, _) => {
                self.select_row(self.find_next_unmet_row(shared).unwrap_or(self.selected))
            }
            (TraceAction::Focus, _) => self.is_evidence_focused = !self.is_evidence_focused,
            _ => {}
        }
    }

    fn handle_navigation(&mut self, step: NavigationAction, cx: &mut ScreenContext) {
        self.move_selection(step, self.is_evidence_focused, cx.shared);
    }

    fn handle_mouse(&mut self, mouse: MouseEvent, cx: &mut ScreenContext) {
        let [_, list_area, evidence_area] = view::compute_panel_areas(cx.shared);
        let list_area = widgets::get_inner_area(list_area);
        let row_count = self.rows.len();
        if let Some(row) = widgets::find_clicked_row(mouse, list_area, self.selected, row_count) {
            self.select_row(row);
        }
        if let Some(step) = widgets::get_wheel_action(mouse) {
            let is_over_evidence = evidence_area.contains(Position::new(mouse.column, mouse.row));
            self.move_selection(step, is_over_evidence, cx.shared);
        }
    }

    fn render_screen(&self, shared: &SharedState, frame: &mut Frame) {
        self.render_panels(shared, frame);
    }
}

impl TraceScreen {
    fn select_row(&mut self, row: usize) {
        self.selected = row;
        self.scroll = 0;
        self.is_evidence_focused = false;
    }

    fn move_selection(
        &mut self,
        step: NavigationAction,
        scrolls_evidence: bool,
        shared: &SharedState,
    ) {
        let [_, list_height, evidence_height] =
            view::compute_panel_areas(shared).map(|area| widgets::get_inner_area(area).height);
        if scrolls_evidence {
            self.scroll = widgets::move_index(
                self.scroll,
                step,
                self.count_overflow_lines(shared),
                evidence_height,
            );
        } else {
            let last_index = self.rows.len().saturating_sub(1);
            self.select_row(widgets::move_index(
                self.selected,
                step,
                last_index,
                list_height,
            ));
        }
    }

    fn find_next_unmet_row(&self, shared: &SharedState) -> Option<usize> {
        let mut other_rows = (self.selected + 1..self.rows.len()).chain(0..self.selected);
        other_rows.find(|&index| {
            let status = self.rows[index].get_status(shared);
            !matches!(
                status,
                TraceStatus::Landed | TraceStatus::Evaluated(ClaimVerdict::Pass)
            )
        })
    }
}
