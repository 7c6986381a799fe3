//! Renders the visible rows of the spec, and its outline.

use std::ops::Range;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::document::SpecBuffer;
use super::editor::{SpecEditor, WrappedRow};
use super::{Focus, SpecScreen, finding_style};
use crate::base::text::{escape_control_characters, format_count};
use crate::tui::component::screen::Screen;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::style::action::{GlobalAction, KeymapSection, SpecAction};
use crate::tui::style::theme::Theme;

impl SpecScreen {
    /// Returns the areas of the text and of the outline.
    pub(super) fn compute_panel_areas(&self, shared: &SharedState) -> [Rect; 2] {
        let outline_width = (shared.size.width / 4).clamp(22, 52);
        let outline_width = if shared.size.width < 100 && self.focus != Focus::Outline {
            0
        } else {
            outline_width
        };
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(outline_width)])
            .areas(shared.get_body_area())
    }

    /// Updates the editor's area, and scrolls to keep the cursor visible.
    pub(super) fn update_layout(&mut self, shared: &SharedState) {
        let inner_area = widgets::get_inner_area(self.compute_panel_areas(shared)[0]);
        if let Some(SpecBuffer { editor, .. }) = &mut self.document {
            let gutter = Constraint::Length(get_line_number_width(editor) as u16 + 3);
            [_, editor.area] = Layout::horizontal([gutter, Constraint::Fill(1)]).areas(inner_area);
            editor.scroll_to_cursor();
        }
    }

    pub(super) fn render_panels(&self, shared: &SharedState, frame: &mut Frame) {
        let theme = &shared.theme;
        let Some(document) = &self.document else {
            return self.render_empty_state(shared, frame);
        };
        let [text_panel, outline_panel] = self.compute_panel_areas(shared);
        let (line, column) = document.editor.text.cursor();
        let mut status = Vec::new();
        if !self.query.is_empty() {
            let query = crate::base::text::truncate_to_width(&self.query, 16);
            status.push(Span::styled(
                format!(" /{query} "),
                theme.get_style("accent"),
            ));
        }
        status.extend(
            self.get_analysis()
                .map(|analysis| finding_style::format_score(analysis, theme)),
        );
        if document.is_edited {
            status.push(Span::styled(" ● unsaved ", theme.get_style("warning")));
        }
        if self.is_typing() {
            status.push(Span::styled(
                " typing ",
                theme.get_style("accent").reversed(),
            ));
        }
        status.push(Span::styled(
            format!(" {}:{} ", line + 1, column + 1),
            theme.get_style("muted"),
        ));
        let panel = widgets::build_panel(
            &self.get_display_name(shared),
            self.focus != Focus::Outline,
            theme,
        )
        .title(Line::from(status).right_aligned())
        .title_bottom(
            self.format_notice(document, text_panel.width, shared)
                .unwrap_or_default(),
        );
        frame.render_widget(panel, text_panel);
        self.render_text(
            &document.editor,
            widgets::get_inner_area(text_panel).x,
            theme,
            frame,
        );
        self.render_outline(line, outline_panel, theme, frame);
    }

    pub(crate) fn render_empty_state(&self, shared: &SharedState, frame: &mut Frame) {
        frame.render_widget(
            widgets::build_panel(&self.get_display_name(shared), false, &shared.theme),
            shared.get_body_area(),
        );
        let runs_key = shared.keymap.get_key_label(GlobalAction::Runs);
        let (headline, description) = match (&self.path, &self.open_error) {
            (_, Some(error)) => {
                let hint = error.hint.as_ref().map(|hint| format!("; {hint}"));
                (
                    "The spec cannot be opened",
                    format!("{}{}.", error.message, hint.unwrap_or_default()),
                )
            }
            (Some(_), None) => return,
            (None, _) if shared.run.is_some() => (
                "This run has no spec",
                format!("Press {runs_key} to open one from the repository."),
            ),
            (None, _) => (
                "No spec is open",
                format!("Press {runs_key} to open one from the repository."),
            ),
        };
        widgets::render_empty_state(
            frame,
            widgets::get_inner_area(shared.get_body_area()),
            shared,
            headline,
            &description,
        );
    }

    fn format_notice(
        &self,
        document: &SpecBuffer,
        width: u16,
        shared: &SharedState,
    ) -> Option<Span<'static>> {
        let resolve_key = if self.is_typing() {
            shared
                .keymap
                .get_key_label_in(KeymapSection::Editor, SpecAction::Save)
        } else {
            shared.keymap.get_key_label(SpecAction::Resolve)
        };
        let (role, text) = match document {
            SpecBuffer {
                recovered_draft: Some(_),
                ..
            } => (
                "attention",
                format!("● Unsaved edits were kept: {resolve_key} restores them"),
            ),
            SpecBuffer {
                external_edit: Some(_),
                ..
            } => (
                "attention",
                format!("● The file changed on disk: {resolve_key} to choose"),
            ),
            _ if let Some(finding) = self
                .outline
                .get_line_finding(document.editor.get_cursor().0) =>
            {
                let (symbol, role) = finding_style::get_severity_symbol(finding.severity);
                let text = format!(
                    "{symbol} {}: {}. {}",
                    finding.severity.as_str(),
                    finding.message,
                    finding.remediation
                );
                (
                    role,
                    crate::base::text::truncate_to_width(
                        &text,
                        usize::from(width).saturating_sub(4),
                    ),
                )
            }
            SpecBuffer { base: None, .. } if super::get_approved_text(shared).is_some() => (
                "warning",
                "The file is not in the checkout; this is the approved text".to_owned(),
            ),
            SpecBuffer { base: None, .. } => (
                "warning",
                "There is no such file; saving creates it".to_owned(),
            ),
            _ if shared.run.is_some() => (
                "muted",
                "During the run, a saved edit comes to the inbox as a revision".to_owned(),
            ),
            _ => return None,
        };
        Some(Span::styled(
            format!(" {text} "),
            Style::new().not_dim().patch(shared.theme.get_style(role)),
        ))
    }

    /// Returns the one-cell marker between the number and the text of `line`.
    fn format_gutter_marker(&self, line: usize, theme: &Theme) -> Span<'static> {
        if let Some(finding) = self.outline.get_line_finding(line) {
            let (symbol, role) = finding_style::get_severity_symbol(finding.severity);
            return Span::styled(symbol, theme.get_style(role));
        }
        let symbol = if self.outline.is_requirement_line(line) {
            "▪"
        } else {
            " "
        };
        Span::styled(symbol, theme.get_style("accent"))
    }

    fn render_text(&self, editor: &SpecEditor, gutter_x: u16, theme: &Theme, frame: &mut Frame) {
        let lines = editor.text.lines();
        let cursor = editor.get_cursor();
        let number_width = get_line_number_width(editor);
        let selection = editor.text.selection_range();
        let selection = selection
            .map(|(start, end)| (editor.to_byte_position(start), editor.to_byte_position(end)));
        let mut fence = None;
        let mut scanned_line_count = 0;
        for (row, row_area) in editor.iter_visible_rows().zip(editor.area.rows()) {
            let line = &lines[row.line];
            fence = lines[scanned_line_count..row.line]
                .iter()
                .fold(fence, |open_fence, line| {
                    advance_fence_state(open_fence, line)
                });
            scanned_line_count = row.line;
            if row.bytes.start == 0 {
                let style = theme.get_style(if row.line == cursor.0 {
                    "strong"
                } else {
                    "muted"
                });
                let number = Span::styled(format!("{:>number_width$} ", row.line + 1), style);
                let gutter = Rect {
                    x: gutter_x,
                    width: row_area.x - gutter_x,
                    ..row_area
                };
                frame.render_widget(
                    Line::from(vec![number, self.format_gutter_marker(row.line, theme)]),
                    gutter,
                );
            }
            let get_range_area = |byte_range: Range<usize>| {
                let get_column = |byte_offset: usize| {
                    editor.get_cell_column(&row, byte_offset.clamp(row.bytes.start, row.bytes.end))
                        as u16
                };
                let start = get_column(byte_range.start);
                let end = get_column(byte_range.end);
                Rect {
                    x: row_area.x + start,
                    width: end.saturating_sub(start),
                    ..row_area
                }
                .intersection(row_area)
            };
            frame.render_widget(self.highlight_row(line, &row, fence, theme), row_area);
            for search_match in editor
                .text
                .search_pattern()
                .into_iter()
                .flat_map(|pattern| pattern.find_iter(line))
            {
                let style = if theme.colourless {
                    Style::new().underlined()
                } else {
                    theme.get_style("match")
                };
                frame
                    .buffer_mut()
                    .set_style(get_range_area(search_match.range()), style);
            }
            if let Some((start, end)) =
                selection.filter(|(start, end)| (start.0..=end.0).contains(&row.line))
            {
                let byte_range = start.max((row.line, 0)).1..end.min((row.line, line.len())).1;
                widgets::highlight_selection(frame, get_range_area(byte_range), theme);
            }
            if row.contains_position(cursor) {
                let cursor_area = Rect {
                    x: row_area.x + editor.get_cell_column(&row, cursor.1) as u16,
                    width: 1,
                    ..row_area
                };
                match self.focus {
                    Focus::Typing => frame.set_cursor_position(cursor_area.as_position()),
                    _ => frame
                        .buffer_mut()
                        .set_style(cursor_area, Style::new().reversed()),
                }
            }
        }
    }

    /// Highlights each line independently, so that an edit invalidates only one line.
    fn highlight_row(
        &self,
        line: &str,
        row: &WrappedRow,
        fence: Option<CodeFence>,
        theme: &Theme,
    ) -> Line<'static> {
        let code_fence = fence.filter(|_| advance_fence_state(fence, line).is_some());
        let text = line.trim_start();
        let offset = line.len() - text.len();
        let styled_lines = self.highlighter.get_styled_ranges(
            code_fence.map_or("md", |fence| fence.language),
            text,
            theme,
        );
        let styled_ranges = styled_lines[0].iter().map(|(byte_range, style)| {
            (byte_range.start + offset..byte_range.end + offset, *style)
        });
        let spans = [(0..offset, Style::new())]
            .into_iter()
            .chain(styled_ranges)
            .filter_map(|(byte_range, style)| {
                let segment = line.get(
                    byte_range.start.max(row.bytes.start)..byte_range.end.min(row.bytes.end),
                )?;
                Some(Span::styled(escape_control_characters(segment), style))
            });
        [Span::raw(" ".repeat(row.indent))]
            .into_iter()
            .chain(spans)
            .collect()
    }

    fn render_outline(&self, line: usize, outline_panel: Rect, theme: &Theme, frame: &mut Frame) {
        let entries = &self.outline.entries;
        let area = widgets::get_inner_area(outline_panel);
        let requirement_count = entries.iter().filter(|entry| entry.id.is_some()).count();
        let count_label = Line::styled(
            format!(" {} ", format_count(requirement_count, "requirement")),
            theme.get_style("muted"),
        );
        let panel = widgets::build_panel("Outline", self.focus == Focus::Outline, theme);
        frame.render_widget(
            panel.title_bottom(count_label.right_aligned()),
            outline_panel,
        );
        if entries.is_empty() {
            frame.render_widget(
                Line::styled("No headings yet", theme.get_style("muted")),
                area,
            );
        }
        widgets::render_list(
            frame,
            area,
            theme,
            self.outline.find_entry_index(line),
            entries.len(),
            |index| {
                let entry = &entries[index];
                let mut spans = vec![Span::raw("  ".repeat(entry.depth))];
                spans.extend(
                    entry
                        .id
                        .iter()
                        .map(|id| Span::styled(format!("{id} "), theme.get_style("accent"))),
                );
                spans.push(Span::styled(
                    &*entry.label,
                    theme.get_style(if entry.id.is_some() { "muted" } else { "text" }),
                ));
                widgets::justify_spans(spans, Vec::new(), area.width)
            },
        );
    }
}

fn get_line_number_width(editor: &SpecEditor) -> usize {
    editor.text.lines().len().to_string().len().max(2)
}

/// The opening fence of a code block.
#[derive(Clone, Copy)]
struct CodeFence<'a> {
    delimiter: &'a str,
    language: &'a str,
}

/// Returns the fence that is open after `line`, given `open_fence` before it.
fn advance_fence_state<'a>(
    open_fence: Option<CodeFence<'a>>,
    line: &'a str,
) -> Option<CodeFence<'a>> {
    let line = line.trim_start();
    if !line.starts_with("```") && !line.starts_with("~~~") {
        return open_fence;
    }
    let info_string = line.trim_start_matches(['`', '~']);
    let delimiter = &line[..line.len() - info_string.len()];
    match open_fence {
        Some(fence) if delimiter.starts_with(fence.delimiter) && info_string.trim().is_empty() => {
            None
        }
        None if !info_string.contains('`') => Some(CodeFence {
            delimiter,
            language: info_string.split_whitespace().next().unwrap_or("txt"),
        }),
        _ => open_fence,
    }
}
