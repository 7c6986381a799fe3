//! Renders and highlights the visible rows of a diff.

use std::collections::HashSet;
use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::diff::{DiffRowKind, DiffView};
use crate::base::text::escape_control_characters;
use crate::domain::review::{DiffLineKind, FileDiff};
use crate::tui::style::theme::Theme;

/// Maximum number of lines per highlighting block. The parser state is reset for each block.
const HIGHLIGHT_BLOCK_LINES: usize = 32;

impl DiffView {
    /// Renders the rows, starting at row `scroll`.
    pub(crate) fn render_diff(&self, area: Rect, scroll: usize, theme: &Theme, frame: &mut Frame) {
        self.render_diff_with_seen_marks(area, scroll, &HashSet::new(), theme, frame);
    }

    /// Renders the rows from `scroll`, and marks the titles of the files in `seen_files`.
    pub(super) fn render_diff_with_seen_marks(
        &self,
        area: Rect,
        scroll: usize,
        seen_files: &HashSet<&str>,
        theme: &Theme,
        frame: &mut Frame,
    ) {
        let create_span =
            |text: &str, role| Span::styled(escape_control_characters(text), theme.get_style(role));
        for (row, row_area) in self.rows.iter().skip(scroll).zip(area.rows()) {
            let file = &self.diff.files[row.file];
            match row.content {
                DiffRowKind::Title => {
                    let is_seen = seen_files.contains(file.path.as_str());
                    let title = [
                        create_span(&file.path, "diff.file"),
                        create_span(if is_seen { " ✓ seen " } else { " " }, "good"),
                        create_span(&"─".repeat(area.width.into()), "border"),
                    ];
                    frame.render_widget(Line::from_iter(title), row_area);
                }
                DiffRowKind::Note(index) => {
                    frame.render_widget(create_span(&file.notes[index], "muted"), row_area)
                }
                DiffRowKind::Flag(index) => {
                    let text = format!("! {}", self.options.flags[index]);
                    frame.render_widget(create_span(&text, "warning"), row_area);
                }
                DiffRowKind::Line(index) => {
                    self.render_line((row.file, index), false, row_area, theme, frame)
                }
                DiffRowKind::Pair(pair) => {
                    let [left, separator, right] = Layout::horizontal([
                        Constraint::Fill(1),
                        Constraint::Length(1),
                        Constraint::Fill(1),
                    ])
                    .areas(row_area);
                    frame.render_widget(create_span("│", "border"), separator);
                    for (line, side_area, is_old) in
                        [(pair[0], left, true), (pair[1], right, false)]
                    {
                        if let Some(index) = line {
                            self.render_line((row.file, index), is_old, side_area, theme, frame);
                        }
                    }
                }
                DiffRowKind::Comment(index, row_index) => {
                    let [gutter_area, text_area] = self.split_gutter(row_area);
                    let marker =
                        create_span(if row_index == 0 { "you ┃ " } else { "┃ " }, "attention");
                    frame.render_widget(Line::from(marker).right_aligned(), gutter_area);
                    let comment = self
                        .format_comment(index)
                        .style(theme.get_style("attention").not_bold());
                    frame.render_widget(comment.scroll((row_index, 0)), text_area);
                }
                DiffRowKind::Gap => {}
            }
        }
    }

    fn render_line(
        &self,
        (file, index): (usize, usize),
        is_old: bool,
        row_area: Rect,
        theme: &Theme,
        frame: &mut Frame,
    ) {
        let line = &self.diff.files[file].lines[index];
        let line_style = theme.get_style(match line.kind {
            DiffLineKind::Added => "diff.added",
            DiffLineKind::Removed => "diff.removed",
            DiffLineKind::Hunk => "diff.hunk",
            DiffLineKind::Context | DiffLineKind::Note => "muted",
        });
        let format_plain_line = || Line::styled(escape_control_characters(&line.text), line_style);
        let Some(location) = line.get_position() else {
            return frame.render_widget(format_plain_line(), row_area);
        };
        let [gutter_area, code_area] = self.split_gutter(row_area);
        let line_number = if is_old { line.old } else { location.line };
        let number_width = self.line_number_width.into();
        let gutter_text = format!(" {line_number:>number_width$} {} ", line.get_sign());
        frame.render_widget(Line::styled(gutter_text, line_style), gutter_area);
        if self.flagged_lines.contains(&(file, index)) {
            frame.render_widget(
                Span::styled("!", theme.get_style("warning").bold()),
                gutter_area,
            );
        }
        // If the theme has no diff background colours, only added lines are syntax-highlighted.
        let code = if line.kind != DiffLineKind::Added && theme.get_style("diff.added").bg.is_none()
        {
            format_plain_line()
        } else {
            self.highlight_line(&self.diff.files[file], index, theme)
        };
        let is_truncated =
            code.width() > usize::from(self.horizontal_scroll) + usize::from(code_area.width);
        let background = Style {
            bg: line_style.bg,
            add_modifier: line_style.add_modifier,
            ..Style::new()
        };
        let code = Paragraph::new(code)
            .style(background)
            .scroll((0, self.horizontal_scroll));
        frame.render_widget(code, code_area);
        if let Some(last_column) = code_area.columns().next_back().filter(|_| is_truncated) {
            frame.render_widget(Span::styled("›", theme.get_style("accent")), last_column);
        }
    }

    fn split_gutter(&self, row_area: Rect) -> [Rect; 2] {
        Layout::horizontal([
            Constraint::Length(self.get_gutter_width()),
            Constraint::Fill(1),
        ])
        .areas(row_area)
    }

    /// Highlights line `index`, using the adjacent lines on the same side of the diff as context.
    fn highlight_line(&self, file: &FileDiff, index: usize, theme: &Theme) -> Line<'static> {
        let side_kind = match file.lines[index].kind {
            DiffLineKind::Removed => DiffLineKind::Removed,
            _ => DiffLineKind::Added,
        };
        let is_same_side =
            |line: &usize| [side_kind, DiffLineKind::Context].contains(&file.lines[*line].kind);
        let line_indexes: Vec<usize> = get_highlight_range(file, index)
            .filter(is_same_side)
            .collect();
        let lines: Vec<&str> = line_indexes
            .iter()
            .map(|&line| &*file.lines[line].text)
            .collect();
        let language = file.path.rsplit(['/', '.']).next().unwrap_or_default();
        let styled_lines = self
            .highlighter
            .get_styled_ranges(language, &lines.join("\n"), theme);
        let styled_ranges = styled_lines[line_indexes.partition_point(|&line| line < index)].iter();
        styled_ranges
            .map(|(byte_range, style)| {
                Span::styled(
                    escape_control_characters(&file.lines[index].text[byte_range.clone()]),
                    *style,
                )
            })
            .collect()
    }
}

fn get_highlight_range(file: &FileDiff, index: usize) -> Range<usize> {
    let is_hunk_header = |line: &usize| file.lines[*line].kind == DiffLineKind::Hunk;
    let start = index - index % HIGHLIGHT_BLOCK_LINES;
    let end = file.lines.len().min(start + HIGHLIGHT_BLOCK_LINES);
    (start..index).rfind(is_hunk_header).unwrap_or(start)
        ..(index..end).find(is_hunk_header).unwrap_or(end)
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;

    use super::super::diff::DiffViewOptions;
    use super::*;
    use crate::domain::review::Diff;

    fn render_rows(diff: &DiffView, width: u16) -> Vec<String> {
        let mut terminal = Terminal::new(TestBackend::new(width, 4)).unwrap();
        let completed_frame =
            terminal.draw(|frame| diff.render_diff(frame.area(), 2, &Theme::default(), frame));
        let rows = completed_frame.unwrap().buffer.content.chunks(width.into());
        rows.map(|row| String::from_iter(row.iter().map(|cell| cell.symbol())))
            .map(|row| row.trim_end().to_owned())
            .collect()
    }

    #[test]
    fn diff_renders_numbered_highlighted_escaped_lines_in_both_layouts() {
        let mut diff = DiffView::new(Diff::parse(
            "diff --git a/a.rs b/a.rs\n@@ -7,3 +9,2 @@\n fn a() {}\n-one\n-two\n+\t\x1b]0;x\n",
        ));
        assert_eq!(
            render_rows(&diff, 20),
            [
                "   9   fn a() {}",
                "   8 - one",
                "   9 - two",
                "  10 +     ␛]0;x"
            ]
        );
        diff.update_layout(DiffViewOptions {
            is_split: true,
            ..DiffViewOptions::default()
        });
        assert_eq!(
            render_rows(&diff, 35),
            [
                "   7   fn a() {} │   9   fn a() {}",
                "   8 - one       │  10 +     ␛]0;x",
                "   9 - two       │",
                ""
            ]
        );
        let highlighted_line = diff.highlight_line(&diff.diff.files[0], 1, &Theme::default());
        assert!(
            highlighted_line.spans[0].content == "fn"
                && highlighted_line.spans[0].style.fg.is_some()
        );
    }
}
