//! The evidence for an inbox item: a gate's diff or a program's output.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::widgets::{Paragraph, Wrap};

use crate::domain::review::Diff;
use crate::domain::run::{InboxItem, InboxItemKind, InboxSubject};
use crate::tui::component::context::ScreenContext;
use crate::tui::component::widgets;
use crate::tui::jobs::ScreenJob;
use crate::tui::jobs::gate_diff::{GateDiffJob, GateDiffResult};
use crate::tui::screens::review::DiffView;
use crate::tui::style::action::NavigationAction;
use crate::tui::style::theme::Theme;

#[derive(Default)]
pub(super) struct EvidenceView {
    output: Paragraph<'static>,
    diff: Option<DiffView>,
    /// `None` scrolls to the end of the output, where failures are reported.
    scroll: Option<usize>,
}

impl EvidenceView {
    pub(super) fn from_item(item: &InboxItem, cx: &mut ScreenContext) -> Self {
        let find_document = || {
            let state = cx
                .shared
                .get_run_state()
                .filter(|_| item.get_kind() == InboxItemKind::Gate)?;
            state.get_generated_document(state.graph.get_index(item.task.as_ref()?)?)
        };
        if let Some(document) = find_document() {
            return Self::from_text(&format!(
                "{}\n\n{}",
                document.evaluated.report.trim_end(),
                document.evaluated.text
            ));
        } else if item.get_request_id().is_some() {
            // The item panel omits a request that does not fit, so show its full text here.
            return Self::from_text(&item.text);
        } else if matches!(
            item.subject,
            InboxSubject::Revision { .. } | InboxSubject::Start
        ) {
            return Self::from_text(&item.evidence);
        }
        let build_job = || {
            let state = cx
                .shared
                .get_run_state()
                .filter(|_| matches!(item.subject, InboxSubject::Gate { .. }))?;
            let index = state.graph.get_index(item.task.as_ref()?)?;
            let get_commit_range = |task_index: usize| {
                let candidate = state.tasks[task_index].commit.candidate.as_ref()?;
                Some((
                    candidate.onto.clone(),
                    candidate.commit.as_ref()?.commit.clone(),
                ))
            };
            let changes: Vec<_> = state
                .get_members(index)
                .chain([index])
                .filter_map(get_commit_range)
                .collect();
            (!changes.is_empty()).then(|| GateDiffJob {
                item: item.id.clone(),
                changes,
            })
        };
        if let Some(job) = build_job() {
            cx.start_job(ScreenJob::Inbox(job));
        }
        Self {
            scroll: None,
            ..Self::from_text(&item.evidence)
        }
    }

    /// Replaces the text, and preserves the scroll position.
    pub(super) fn replace_text(&mut self, text: &str) {
        self.output = Self::from_text(text).output;
    }

    pub(super) fn from_text(text: &str) -> Self {
        Self {
            output: Paragraph::new(widgets::sanitize_lines(
                text.trim_start_matches('\n'),
                Default::default(),
            ))
            .wrap(Wrap { trim: false }),
            diff: None,
            scroll: Some(0),
        }
    }

    pub(super) fn apply_diff_result(&mut self, result: GateDiffResult, cx: &mut ScreenContext) {
        match result.diff {
            Ok(diff) => {
                self.diff = Some(DiffView::new(Diff::parse(&diff)));
                self.scroll = Some(0);
            }
            Err(error) => cx.show_error(&error),
        }
    }

    /// Returns the current and the maximum scroll offset.
    fn get_scroll_bounds(&self, area: Rect) -> (usize, usize) {
        let row_count = self
            .diff
            .as_ref()
            .map_or_else(|| self.output.line_count(area.width), DiffView::len);
        let max_offset = row_count.saturating_sub(area.height.into());
        (
            self.scroll.unwrap_or(max_offset).min(max_offset),
            max_offset,
        )
    }

    pub(super) fn scroll_by_step(&mut self, step: NavigationAction, area: Rect) {
        let (offset, max_offset) = self.get_scroll_bounds(area);
        self.scroll = Some(widgets::move_index(offset, step, max_offset, area.height));
    }

    /// Returns the number of rows above and below `area`.
    pub(super) fn count_hidden_rows(&self, area: Rect) -> (usize, usize) {
        let (offset, max_offset) = self.get_scroll_bounds(area);
        (offset, max_offset - offset)
    }

    pub(super) fn render_evidence(&self, area: Rect, theme: &Theme, frame: &mut Frame) {
        let (offset, _) = self.get_scroll_bounds(area);
        match &self.diff {
            Some(diff) => diff.render_diff(area, offset, theme, frame),
            None => frame.render_widget(
                self.output
                    .clone()
                    .scroll((offset.min(u16::MAX.into()) as u16, 0)),
                area,
            ),
        }
    }
}
