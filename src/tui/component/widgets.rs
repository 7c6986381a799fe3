//! Widgets and layout helpers that all screens share.

use std::ops::Range;

use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::Frame;
use ratatui::layout::{Constraint, Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Padding, Paragraph, Wrap};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::shared_state::SharedState;
use crate::base::text::{strip_control_characters, to_single_line};
use crate::tui::style::action::{GlobalAction, NavigationAction};
use crate::tui::style::theme::Theme;

/// The number of rows that one step of the mouse wheel scrolls.
pub(crate) const WHEEL_ROWS: usize = 3;

/// Returns a block with a rounded border, a title and one cell of horizontal padding.
pub(crate) fn build_panel<'a>(title: &str, is_focused: bool, theme: &Theme) -> Block<'a> {
    let border_style = theme.get_style(if is_focused { "border.focus" } else { "border" });
    let title = Span::styled(
        format!(" {} ", to_single_line(title)),
        theme.get_style("title").not_dim(),
    );
    let block = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(border_style)
        .padding(Padding::horizontal(1));
    if title.width() > 2 {
        block.title(title)
    } else {
        block
    }
}

/// Returns the content area of a [`build_panel`] that fills `area`.
pub(crate) fn get_inner_area(area: Rect) -> Rect {
    area.inner(ratatui::layout::Margin::new(2, 1))
}

/// Renders `headline` and `hint`, centered in `area`.
pub(crate) fn render_empty_state(
    frame: &mut Frame,
    area: Rect,
    shared: &SharedState,
    headline: &str,
    hint: &str,
) {
    let theme = &shared.theme;
    let lines = vec![
        Line::styled(to_single_line(headline), theme.get_style("strong")),
        Line::default(),
        Line::styled(to_single_line(hint), theme.get_style("muted")),
    ];
    let text = Paragraph::new(lines).centered().wrap(Wrap { trim: true });
    let width = area.width.min(64);
    let height = text.line_count(width) as u16;
    frame.render_widget(
        text,
        area.centered(Constraint::Length(width), Constraint::Length(height)),
    );
}

/// Renders the placeholder of a screen that requires an open run.
pub(crate) fn render_no_run_state(frame: &mut Frame, shared: &SharedState, title: &str) {
    frame.render_widget(
        build_panel(title, false, &shared.theme),
        shared.get_body_area(),
    );
    let (headline, hint) = match shared.draft {
        Some(_) => (
            "The plan has not been started",
            format!(
                "Press {} to review and approve it.",
                shared.keymap.get_key_label(GlobalAction::Plan)
            ),
        ),
        None => (
            "No run is open",
            format!(
                "Press {} to start one, or to return to one.",
                shared.keymap.get_key_label(GlobalAction::Runs)
            ),
        ),
    };
    render_empty_state(
        frame,
        get_inner_area(shared.get_body_area()),
        shared,
        headline,
        &hint,
    );
}

/// Wraps `line` to `width` at word boundaries, or at graphemes for a word wider than a row. List
/// items and indented code have a hanging indent.
pub(crate) fn wrap_line(line: &Line, width: u16) -> Vec<Line<'static>> {
    let width = usize::from(width).max(2);
    let text = line.to_string();
    let trimmed_text = text.trim_start();
    let after_digits =
        trimmed_text.trim_start_matches(|character: char| character.is_ascii_digit());
    let item_text = trimmed_text
        .strip_prefix("- ")
        .or(after_digits.strip_prefix(". "))
        .unwrap_or(trimmed_text);
    let hanging_indent_width = (text.len() - item_text.len()).min(width / 2);
    let mut rows = Vec::new();
    let mut row = Vec::<Span>::new();
    let mut row_width = 0;
    for span in &line.spans {
        // Markdown can encode a control character as an entity.
        let style = line.style.patch(span.style);
        let content = strip_control_characters(&span.content);
        for word in content.split_inclusive(' ') {
            let fits_in_row = word.trim_end().width() <= width - hanging_indent_width;
            let segments: Vec<&str> = if fits_in_row {
                vec![word]
            } else {
                word.graphemes(true).collect()
            };
            for segment in segments {
                let segment_width = segment.trim_end().width();
                if segment_width > 0 && row_width + segment_width > width {
                    rows.push(Line::from(std::mem::replace(
                        &mut row,
                        vec![Span::raw(" ".repeat(hanging_indent_width))],
                    )));
                    row_width = hanging_indent_width;
                }
                row_width += segment.width();
                match row.last_mut().filter(|last_span| last_span.style == style) {
                    Some(last_span) => last_span.content.to_mut().push_str(segment),
                    None => row.push(Span::styled(segment.to_owned(), style)),
                }
            }
        }
    }
    rows.push(Line::from(row));
    rows
}

/// Splits untrusted `text` into lines, with control characters removed and tabs expanded.
pub(crate) fn sanitize_lines(text: &str, style: Style) -> Vec<Line<'static>> {
    strip_control_characters(text)
        .lines()
        .map(|line| Line::styled(line.replace('\t', "    "), style))
        .collect()
}

pub(crate) fn build_progress_bar(
    completed_count: usize,
    total_count: usize,
    width: usize,
    theme: &Theme,
) -> [Span<'static>; 2] {
    let filled_width = (completed_count * width)
        .checked_div(total_count)
        .unwrap_or_default()
        .min(width);
    [
        Span::styled("█".repeat(filled_width), theme.get_style("good")),
        Span::styled("░".repeat(width - filled_width), theme.get_style("muted")),
    ]
}

/// Maps a scroll wheel event to a navigation action.
pub(crate) fn get_wheel_action(mouse: MouseEvent) -> Option<NavigationAction> {
    match mouse.kind {
        MouseEventKind::ScrollUp => Some(NavigationAction::Up),
        MouseEventKind::ScrollDown => Some(NavigationAction::Down),
        MouseEventKind::ScrollLeft => Some(NavigationAction::Left),
        MouseEventKind::ScrollRight => Some(NavigationAction::Right),
        _ => None,
    }
}

/// Returns the position of `mouse` if it is a left button press.
pub(crate) fn get_click_position(mouse: MouseEvent) -> Option<Position> {
    (mouse.kind == MouseEventKind::Down(MouseButton::Left))
        .then_some(Position::new(mouse.column, mouse.row))
}

/// Returns `index` after the vertical move `step`, clamped to `0..=last_index`.
pub(crate) fn move_index(
    index: usize,
    step: NavigationAction,
    last_index: usize,
    page_height: u16,
) -> usize {
    let page_height = usize::from(page_height.max(2)) - 1;
    let new_index = match step {
        NavigationAction::Up => index.min(last_index).saturating_sub(1),
        NavigationAction::Down => index + 1,
        NavigationAction::PageUp => index.min(last_index).saturating_sub(page_height),
        NavigationAction::PageDown => index + page_height,
        NavigationAction::Top => 0,
        NavigationAction::Bottom => last_index,
        NavigationAction::Left | NavigationAction::Right => index,
    };
    new_index.min(last_index)
}

/// Returns the range of rows that is visible in `height` lines, centered on `selected_index`.
pub(crate) fn get_visible_range(
    selected_index: usize,
    row_count: usize,
    height: u16,
) -> Range<usize> {
    let height = usize::from(height);
    let first_index = selected_index
        .saturating_sub(height / 2)
        .min(row_count.saturating_sub(height));
    first_index..row_count.min(first_index + height)
}

/// Renders a list in `area`, calling `format_row` only for the visible rows.
pub(crate) fn render_list<'a>(
    frame: &mut Frame,
    area: Rect,
    theme: &Theme,
    selected_index: Option<usize>,
    row_count: usize,
    format_row: impl Fn(usize) -> Line<'a>,
) {
    for (index, y) in
        get_visible_range(selected_index.unwrap_or_default(), row_count, area.height).zip(area.y..)
    {
        let row_area = Rect {
            y,
            height: 1,
            ..area
        };
        frame.render_widget(format_row(index), row_area);
        if selected_index == Some(index) {
            highlight_selection(frame, row_area, theme);
        }
    }
}

/// Applies the selection style to `area`. Without colours, it uses reverse video.
pub(crate) fn highlight_selection(frame: &mut Frame, area: Rect, theme: &Theme) {
    let style = if theme.colourless {
        Style::new().reversed()
    } else {
        theme.get_style("selection")
    };
    // In reverse video, each foreground colour of the row would become a different background.
    let uniform_foreground = style
        .add_modifier
        .contains(ratatui::style::Modifier::REVERSED)
        .then(|| theme.get_style("text").fg.unwrap_or_default());
    frame.buffer_mut().set_style(
        area,
        Style {
            fg: style.fg.or(uniform_foreground),
            ..style
        }
        .not_dim(),
    );
}

/// Returns the index of the [`render_list`] row that `mouse` clicks.
pub(crate) fn find_clicked_row(
    mouse: MouseEvent,
    area: Rect,
    selected_index: usize,
    row_count: usize,
) -> Option<usize> {
    let position = get_click_position(mouse).filter(|position| area.contains(*position))?;
    get_visible_range(selected_index, row_count, area.height).nth(usize::from(position.y - area.y))
}

/// Returns a line of `width` cells, with `left` truncated to fit and `right` right-aligned.
pub(crate) fn justify_spans<'a>(
    mut left: Vec<Span<'a>>,
    right: Vec<Span<'a>>,
    width: u16,
) -> Line<'a> {
    let right_width: usize = right.iter().map(Span::width).sum();
    let mut available_width =
        usize::from(width).saturating_sub(right_width + usize::from(right_width > 0));
    for span in &mut left {
        if span.width() > available_width {
            span.content =
                crate::base::text::truncate_to_width(&span.content, available_width).into();
        }
        available_width -= span.width();
    }
    left.push(Span::raw(
        " ".repeat(available_width + usize::from(right_width > 0)),
    ));
    left.extend(right);
    Line::from(left)
}
