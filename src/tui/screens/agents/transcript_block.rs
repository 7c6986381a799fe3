//! Formats one transcript block as rows of a given width.

use std::time::Duration;

use ratatui::style::Style;
use ratatui::text::{Line, Span};
use similar::{ChangeTag, TextDiff};

use crate::base::text::{format_count, strip_control_characters, to_single_line};
use crate::base::transcript::{FileEdit, TranscriptEntry};
use crate::ipc::TranscriptBlock;
use crate::ipc::journal::CommandResult;
use crate::tui::component::widgets::{justify_spans, sanitize_lines, wrap_line};
use crate::tui::style::theme::Theme;

/// After this timeout, the diff is still correct but may not be minimal.
const DIFF_TIMEOUT: Duration = Duration::from_millis(5);
const MIN_OUTPUT_LINES: usize = 2;

type Rows = Vec<Line<'static>>;

/// `max_detail_lines` limits the lines shown of a diff or of a failed command's output.
pub(super) fn format_block(
    block: &TranscriptBlock,
    width: u16,
    max_detail_lines: usize,
    theme: &Theme,
) -> Rows {
    let format_with_prefix = |prefix: &'static str, text: &str, role: &str| -> Rows {
        let style = theme.get_style(role);
        let rows = sanitize_lines(text, style)
            .into_iter()
            .flat_map(|line| wrap_line(&line, width.saturating_sub(2)));
        let prefixes = std::iter::once(prefix).chain(std::iter::repeat("  "));
        rows.zip(prefixes)
            .map(|(row, prefix)| {
                Line::from_iter([Span::styled(prefix, style)].into_iter().chain(row))
            })
            .collect()
    };
    let format_output = |output: &str, role: &str| -> Rows {
        let mut lines = sanitize_lines(output.trim_end(), theme.get_style(role));
        let omitted_count = lines
            .len()
            .saturating_sub(max_detail_lines.max(MIN_OUTPUT_LINES));
        let omission_line = (omitted_count > 0 && max_detail_lines > 0)
            .then(|| format_omitted_count(omitted_count, theme));
        let tail_lines = lines.split_off(omitted_count).into_iter();
        let quote_line = |line: Line<'static>| {
            let row = vec![
                Span::styled("  │ ", theme.get_style("error")),
                Span::styled(line.to_string(), line.style),
            ];
            justify_spans(row, Vec::new(), width)
        };
        omission_line
            .into_iter()
            .chain(tail_lines.map(quote_line))
            .collect()
    };
    match block {
        TranscriptBlock::Entry(TranscriptEntry::Text { text }) => {
            format_markdown(text, width, theme)
        }
        TranscriptBlock::Entry(TranscriptEntry::User { text }) => {
            format_with_prefix("› ", text, "accent")
        }
        TranscriptBlock::Entry(TranscriptEntry::Notice { text }) => {
            format_with_prefix("! ", text, "warning")
        }
        TranscriptBlock::Entry(TranscriptEntry::ToolResult {
            output,
            failed: true,
            ..
        }) => format_output(output, "error"),
        TranscriptBlock::Entry(TranscriptEntry::ToolResult { .. }) => Vec::new(),
        TranscriptBlock::Entry(TranscriptEntry::Tool {
            name,
            subject,
            edit,
            ..
        }) => {
            let (line_counts, diff) = edit
                .as_ref()
                .map(|edit| format_edit(edit, width, max_detail_lines, theme))
                .unwrap_or_default();
            let call_spans = vec![
                Span::styled(
                    format!("{:5} ", to_single_line(name)),
                    theme.get_style("strong"),
                ),
                Span::styled(to_single_line(subject), theme.get_style("muted")),
            ];
            std::iter::once(justify_spans(call_spans, line_counts, width))
                .chain(diff)
                .collect()
        }
        TranscriptBlock::CommandResult(CommandResult {
            command,
            failure: None,
        }) => format_with_prefix("✓ ", &to_single_line(command), "good"),
        TranscriptBlock::CommandResult(CommandResult {
            command,
            failure: Some(output),
        }) => [
            format_with_prefix("✗ ", &to_single_line(command), "error"),
            format_output(output, "text"),
        ]
        .concat(),
    }
}

/// Returns the added and removed line counts of `edit`, and the first `max_detail_lines` rows of
/// its diff.
fn format_edit(
    edit: &FileEdit,
    width: u16,
    max_detail_lines: usize,
    theme: &Theme,
) -> (Vec<Span<'static>>, Rows) {
    let (old_lines, new_lines): (Vec<&str>, Vec<&str>) =
        (edit.old.lines().collect(), edit.new.lines().collect());
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_slices(&old_lines, &new_lines);
    let hunks = diff.grouped_ops(usize::from(max_detail_lines > 10));
    let changes: Vec<_> = hunks
        .iter()
        .flatten()
        .flat_map(|op| diff.iter_changes(op))
        .collect();
    let count_changes = |tag| changes.iter().filter(|change| change.tag() == tag).count();
    let line_counts = vec![
        Span::styled(
            format!("+{}", count_changes(ChangeTag::Insert)),
            theme.get_style("diff.added"),
        ),
        Span::styled(
            format!(" −{}", count_changes(ChangeTag::Delete)),
            theme.get_style("diff.removed"),
        ),
    ];
    let rows = changes.iter().take(max_detail_lines).map(|change| {
        let (sign, role) = match change.tag() {
            ChangeTag::Insert => ('+', "diff.added"),
            ChangeTag::Delete => ('-', "diff.removed"),
            ChangeTag::Equal => (' ', "muted"),
        };
        let text = format!(
            "  {sign} {}",
            strip_control_characters(change.value()).replace('\t', "    ")
        );
        justify_spans(
            vec![Span::styled(text, theme.get_style(role))],
            Vec::new(),
            width,
        )
    });
    let omission_line = (max_detail_lines > 0 && changes.len() > max_detail_lines)
        .then(|| format_omitted_count(changes.len() - max_detail_lines, theme));
    (line_counts, rows.chain(omission_line).collect())
}

fn format_omitted_count(line_count: usize, theme: &Theme) -> Line<'static> {
    Line::styled(
        format!("  … {}", format_count(line_count, "more line")),
        theme.get_style("muted"),
    )
}

#[derive(Clone)]
struct Styles {
    strong: Style,
    code: Style,
    muted: Style,
}

impl tui_markdown::StyleSheet for Styles {
    fn heading(&self, _level: u8) -> Style {
        self.strong
    }

    fn heading_marker(&self, _level: u8) -> &str {
        ""
    }

    fn code(&self) -> Style {
        self.code
    }

    fn code_block_fence(&self) -> &str {
        ""
    }

    fn link(&self) -> Style {
        Style::new().underlined()
    }

    fn blockquote(&self) -> Style {
        self.muted
    }

    fn list_marker(&self) -> Style {
        self.muted
    }

    fn table_header(&self) -> Style {
        self.strong
    }

    fn table_border(&self) -> Style {
        self.muted
    }
}

fn format_markdown(text: &str, width: u16, theme: &Theme) -> Rows {
    let styles = Styles {
        strong: theme.get_style("strong"),
        code: theme.get_style("code"),
        muted: theme.get_style("muted"),
    };
    let options = tui_markdown::Options::new(styles).table_width(width);
    let text = strip_control_characters(text).replace('\t', "    ");
    let rendered_text = tui_markdown::from_str_with_options(&text, &options);
    rendered_text
        .lines
        .iter()
        .flat_map(|line| wrap_line(line, width))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render_entry(entry: TranscriptEntry, width: u16) -> Vec<String> {
        let rows = format_block(&TranscriptBlock::Entry(entry), width, 6, &Theme::default());
        rows.iter()
            .map(|row| row.to_string().trim_end().to_owned())
            .collect()
    }

    #[test]
    fn markdown_wraps_by_cell_width_and_strips_escapes() {
        let text = "- one **two** three\n\n主题主题主题主题\x1b[2J&#27;".to_owned();
        assert_eq!(
            render_entry(TranscriptEntry::Text { text }, 11),
            ["- one two", "  three", "", "主题主题主", "题主题"]
        );
    }

    #[test]
    fn edit_renders_line_counts_and_changed_lines() {
        let edit = Some(FileEdit {
            old: "a\nb".into(),
            new: "a\nc\nd".into(),
        });
        let tool = TranscriptEntry::Tool {
            id: "1".into(),
            name: "Edit".into(),
            subject: "x.rs".into(),
            edit,
        };
        assert_eq!(
            render_entry(tool, 20),
            ["Edit  x.rs     +2 −1", "  - b", "  + c", "  + d"]
        );
    }
}
