//! Quoted blocks and two-column tables.

use unicode_width::UnicodeWidthStr;

use super::console::{BOLD, DIM};
use crate::base::text::{strip_control_characters, to_single_line, truncate_to_width};

/// Formats the last `max_lines` lines of `output` as an indented quote.
pub(crate) fn format_quoted_tail(output: &str, max_lines: usize) -> String {
    let output = strip_control_characters(output);
    let lines: Vec<&str> = output.lines().collect();
    let tail = &lines[lines.len().saturating_sub(max_lines)..];
    tail.iter()
        .map(|line| format_quoted_line(&truncate_to_width(line, 240)))
        .collect()
}

pub(crate) fn format_quoted_line(line: &str) -> String {
    format!("    {DIM}│{DIM:#} {line}\n")
}

/// Formats pairs of a command and its description as two aligned columns.
pub(crate) fn format_table(commands: &[(String, &str)]) -> String {
    let width = commands
        .iter()
        .map(|(command, _)| command.width())
        .max()
        .unwrap_or_default();
    let format_row = |(command, description): &(String, &str)| {
        format!(
            "  {BOLD}{}{BOLD:#}{}  {description}\n",
            to_single_line(command),
            " ".repeat(width - command.width())
        )
    };
    commands.iter().map(format_row).collect()
}
