//! Formats checklist items.

use super::console::{DIM, get_level_style};
use crate::base::id::TaskId;
use crate::base::text::{to_single_line, truncate_to_width};
use crate::client::MessageLevel;
use crate::domain::gate::{EvaluatedItem, ItemStatus};

/// Formats each item in `items` with its status symbol, its id, and its evidence or required
/// action.
pub(crate) fn format_items(items: &[EvaluatedItem]) -> String {
    let width = items
        .iter()
        .map(|evaluated_item| evaluated_item.item.id.chars().count())
        .max()
        .unwrap_or_default();
    let format_item = |evaluated_item: &EvaluatedItem| {
        let level_style = get_level_style(match evaluated_item.status {
            ItemStatus::Proven(_) => MessageLevel::Success,
            ItemStatus::Attested(_) => MessageLevel::Warning,
            ItemStatus::Open(_) if evaluated_item.is_blocking() => MessageLevel::Error,
            ItemStatus::Open(_) => MessageLevel::Info,
        });
        let detail = match truncate_to_width(&evaluated_item.format_detail(), 200) {
            detail if detail.is_empty() => detail,
            detail => format!("{DIM} · {detail}{DIM:#}"),
        };
        format!(
            "  {level_style}{}{level_style:#} {:width$}  {}{detail}\n",
            evaluated_item.get_symbol(),
            evaluated_item.item.id,
            to_single_line(&evaluated_item.item.text)
        )
    };
    items.iter().map(format_item).collect()
}

/// Formats the command that records evidence for `evaluated_item` at the gate of `task`.
pub(crate) fn format_complete_command(evaluated_item: &EvaluatedItem, task: &TaskId) -> String {
    let item = &evaluated_item.item.id;
    let task = shell_words::quote(task.as_str());
    format!("cantata checklist complete {item} --task {task} --evidence TEXT")
}
