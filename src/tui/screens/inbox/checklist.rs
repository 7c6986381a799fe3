//! The current checklist of an inbox item's gate.

use std::fmt::Write;

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use crate::base::text::{to_single_line, truncate_to_width};
use crate::domain::gate;
use crate::domain::gate::{GateRecords, ItemCondition, ItemStatus, VerdictKind};
use crate::domain::run::{InboxItem, InboxSubject};
use crate::tui::component::shared_state::SharedState;
use crate::tui::style::action::InboxAction;

pub(super) struct ChecklistView<'a> {
    items: Vec<gate::EvaluatedItem>,
    records: &'a GateRecords,
}

impl<'a> ChecklistView<'a> {
    /// Returns `None` if the gate requires only the user's approval.
    pub(super) fn from_item(item: &InboxItem, shared: &'a SharedState) -> Option<Self> {
        let state = shared
            .get_run_state()
            .filter(|_| matches!(item.subject, InboxSubject::Gate { .. }))?;
        let index = state.graph.get_index(item.task.as_ref()?)?;
        let items = state.get_checklist(index);
        let is_default_item = |evaluated: &gate::EvaluatedItem| {
            matches!(
                evaluated.item.condition,
                ItemCondition::Written | ItemCondition::Approval
            )
        };
        (!items.iter().all(is_default_item)).then(|| Self {
            items,
            records: &state.tasks[index].gate.records,
        })
    }

    /// Returns the items that evidence can complete, blocking items first.
    pub(super) fn list_completable_items(&self) -> Vec<&gate::ChecklistItem> {
        let open_items = self.items.iter().filter(|evaluated| {
            evaluated.get_required_action().is_some()
                && !evaluated.item.condition.requires_user_approval()
        });
        let mut items: Vec<_> = open_items.map(|evaluated| &evaluated.item).collect();
        items.sort_by_key(|item| !item.blocking);
        items
    }

    /// Returns the items that have evidence or verdicts, those with evidence first.
    pub(super) fn list_undoable_items(&self) -> Vec<&gate::ChecklistItem> {
        let mut items: Vec<_> = self.items.iter().map(|evaluated| &evaluated.item).collect();
        let has_evidence =
            |item: &gate::ChecklistItem| self.records.evidence.contains_key(&item.id);
        items.retain(|item| has_evidence(item) || self.records.rounds.contains_key(&item.id));
        items.sort_by_key(|item| !has_evidence(item));
        items
    }

    /// Returns one row per item, using at most half of `area`. Proven items are omitted first.
    pub(super) fn format_summary_rows(
        &self,
        area: Rect,
        shared: &SharedState,
    ) -> Vec<Line<'static>> {
        let theme = &shared.theme;
        let max_rows = usize::from(area.height / 2).max(2);
        let mut visible_items: Vec<&gate::EvaluatedItem> = self.items.iter().collect();
        if visible_items.len() > max_rows {
            visible_items.retain(|evaluated| !matches!(evaluated.status, ItemStatus::Proven(_)));
            visible_items.truncate(max_rows - 1);
        }
        let format_row = |evaluated: &&gate::EvaluatedItem| {
            let role = match evaluated.status {
                ItemStatus::Proven(_) => "good",
                ItemStatus::Attested(_) => "warning",
                ItemStatus::Open(_) if evaluated.item.condition.requires_user_approval() => {
                    "attention"
                }
                ItemStatus::Open(_) if evaluated.is_blocking() => "error",
                ItemStatus::Open(_) => "muted",
            };
            let width = usize::from(area.width);
            let mut row = Line::from(vec![
                Span::styled(
                    format!("{} ", evaluated.get_symbol()),
                    theme.get_style(role),
                ),
                Span::raw(truncate_to_width(
                    &to_single_line(&evaluated.item.text),
                    width.saturating_sub(2),
                )),
            ]);
            let detail = truncate_to_width(
                &format!("  {}", evaluated.format_detail()),
                width.saturating_sub(row.width()),
            );
            row.push_span(Span::styled(
                detail.trim_end().to_owned(),
                theme.get_style("muted"),
            ));
            row
        };
        let mut rows: Vec<Line> = visible_items.iter().map(format_row).collect();
        if visible_items.len() < self.items.len() {
            let proven_count = self
                .items
                .iter()
                .filter(|evaluated| matches!(evaluated.status, ItemStatus::Proven(_)))
                .count();
            let summary = format!(
                "{proven_count} of {} items are proven; {} shows all",
                self.items.len(),
                shared.keymap.get_key_label(InboxAction::Verdicts)
            );
            rows.insert(0, Line::styled(summary, theme.get_style("muted")));
        }
        rows
    }

    /// Returns every item with the full text of each reviewer's verdict.
    pub(super) fn format_full_text(&self) -> String {
        let mut text = String::new();
        for evaluated in &self.items {
            let verdicts = self.records.get_verdicts(&evaluated.item.id);
            let has_verdict_details =
                !verdicts.is_empty() && !matches!(evaluated.status, ItemStatus::Attested(_));
            let detail = if has_verdict_details {
                String::new()
            } else {
                evaluated.format_detail()
            };
            let _ = writeln!(
                text,
                "{} {}  {detail}",
                evaluated.get_symbol(),
                evaluated.item.text
            );
            for verdict in verdicts {
                let verdict_label = match verdict.kind {
                    VerdictKind::Approve => "approves",
                    VerdictKind::Changes => "asks for changes",
                    VerdictKind::Missing => "gave no verdict",
                };
                let _ = writeln!(text, "  {} {verdict_label}", verdict.reviewer);
                text.extend(verdict.text.lines().map(|line| format!("  │ {line}\n")));
            }
        }
        text
    }
}
