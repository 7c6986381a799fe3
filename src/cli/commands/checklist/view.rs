//! Formats gates and their items as text and JSON.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::base::text::{format_count, to_single_line};
use crate::cli::error::CliExit;
use crate::cli::output::checklist::format_items;
use crate::cli::output::console::{BOLD, Console, DIM, get_level_style};
use crate::cli::output::layout::format_quoted_tail;
use crate::client::MessageLevel;
use crate::client::checklist::StageStatus;
use crate::domain::gate::{EvaluatedItem, GateRecords, ItemStatus, VerdictKind};

const MAX_VERDICT_LINES: usize = 200;

/// A stage of a standalone checklist, or a gate of a run.
pub(super) struct GateView<'a> {
    /// The stage id or the task id.
    pub id: String,
    pub phase: Option<String>,
    pub status: StageStatus,
    pub items: Vec<EvaluatedItem>,
    pub records: &'a GateRecords,
    /// For each entry of `items`, the command that completes it.
    pub fix_commands: Vec<String>,
}

impl GateView<'_> {
    pub(super) fn format_title(&self) -> String {
        let phase = self.phase.as_ref().map(|phase| format!(" (phase {phase})"));
        to_single_line(&format!("{}{}", self.id, phase.unwrap_or_default()))
    }

    fn get_status_display(&self) -> (&'static str, &'static str, MessageLevel) {
        match self.status {
            StageStatus::Passed => ("✓", "passed", MessageLevel::Success),
            StageStatus::Reopened => ("●", "reopened", MessageLevel::Warning),
            StageStatus::Current => ("●", "current", MessageLevel::ActionRequired),
            StageStatus::Waiting => ("○", "waiting", MessageLevel::Info),
        }
    }

    /// Formats the heading, followed by the items if the gate is current or `is_verbose` is set.
    pub(super) fn format_text(&self, is_verbose: bool) -> String {
        let (symbol, label, level) = self.get_status_display();
        let level = get_level_style(level);
        let done_count = self
            .items
            .iter()
            .filter(|evaluated_item| evaluated_item.get_required_action().is_none())
            .count();
        let mut output = format!(
            "{level}{symbol}{level:#} {BOLD}{}{BOLD:#}  {DIM}{label}, {done_count} of {}{DIM:#}\n",
            self.format_title(),
            self.items.len()
        );
        if is_verbose || matches!(self.status, StageStatus::Current | StageStatus::Reopened) {
            output += &format_items(&self.items);
        }
        if is_verbose {
            output += &self.format_verdicts(|_| true);
        }
        output
    }

    fn format_verdicts(&self, is_shown: impl Fn(VerdictKind) -> bool) -> String {
        let mut output = String::new();
        for evaluated_item in &self.items {
            let verdicts = self.records.get_verdicts(&evaluated_item.item.id).iter();
            for verdict in
                verdicts.filter(|verdict| is_shown(verdict.kind) && !verdict.text.is_empty())
            {
                let _ = write!(
                    output,
                    "  {}, {}:\n{}",
                    evaluated_item.item.id,
                    to_single_line(&verdict.reviewer),
                    format_quoted_tail(&verdict.text, MAX_VERDICT_LINES)
                );
            }
        }
        output
    }

    pub(super) fn to_json(&self) -> Value {
        json!({"id": self.id, "phase": self.phase, "state": self.get_status_display().1, "items": self.list_items_json(|_| true)})
    }

    pub(super) fn list_items_json(
        &self,
        is_included: impl Fn(&EvaluatedItem) -> bool,
    ) -> Vec<Value> {
        let build_item_json = |(evaluated_item, fix_command): (&EvaluatedItem, &String)| {
            let state = match evaluated_item.status {
                ItemStatus::Proven(_) => "proven",
                ItemStatus::Attested(_) => "vouched",
                ItemStatus::Open(_) => "open",
            };
            json!({
                "id": evaluated_item.item.id,
                "text": evaluated_item.item.text,
                "proof": evaluated_item.item.condition,
                "blocking": evaluated_item.item.blocking,
                "state": state,
                "detail": evaluated_item.format_detail(),
                "mend": evaluated_item.get_required_action().map(|_| fix_command),
                "verdicts": self.records.rounds.get(&evaluated_item.item.id).map_or(&[][..], |round| &round.verdicts),
            })
        };
        self.items
            .iter()
            .zip(&self.fix_commands)
            .filter(|(evaluated_item, _)| is_included(evaluated_item))
            .map(build_item_json)
            .collect()
    }

    /// Prints the item `id` after a change.
    pub(super) fn report_item(&self, id: &str, console: &Console) -> CliExit {
        let is_target = |evaluated_item: &EvaluatedItem| evaluated_item.item.id == id;
        let text = || {
            format_items(
                &self
                    .items
                    .iter()
                    .filter(|evaluated_item| is_target(evaluated_item))
                    .cloned()
                    .collect::<Vec<_>>(),
            )
        };
        console.print_result(
            text,
            || json!({"item": self.list_items_json(is_target).first()}),
        );
        CliExit::Done
    }

    /// Prints whether the gate is open, each blocking item with its fix command, and then
    /// `next_action`.
    pub(super) fn report_gate(
        &self,
        stage: &str,
        is_open: bool,
        next_action: &str,
        console: &Console,
    ) -> CliExit {
        let missing = || {
            self.items
                .iter()
                .zip(&self.fix_commands)
                .filter(|(evaluated_item, _)| !is_open && evaluated_item.is_blocking())
        };
        let text = || {
            let mut output = format!(
                "The gate of {} is {}.",
                self.format_title(),
                if is_open { "open" } else { "closed" }
            );
            if missing().next().is_some() {
                let _ = writeln!(
                    output,
                    " It lacks {}:",
                    format_count(missing().count(), "item")
                );
                for (evaluated_item, fix_command) in missing() {
                    let _ = writeln!(
                        output,
                        "{}      {BOLD}{}{BOLD:#}",
                        format_items(std::slice::from_ref(evaluated_item)),
                        to_single_line(fix_command)
                    );
                }
                output += &self.format_verdicts(|kind| kind != VerdictKind::Approve);
            }
            format!("{}\n{next_action}", output.trim_end())
        };
        let json = || {
            let missing =
                self.list_items_json(|evaluated_item| !is_open && evaluated_item.is_blocking());
            json!({"stage": stage, "phase": self.phase, "open": is_open, "missing": missing, "next": next_action})
        };
        console.print_result(text, json);
        if is_open {
            CliExit::Done
        } else {
            CliExit::Negative
        }
    }
}
