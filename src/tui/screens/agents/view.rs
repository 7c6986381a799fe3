//! Renders the task tree and the panes, with their titles and pending inbox items.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Borders, Paragraph};

use super::pane::PaneView;
use super::{AgentsScreen, Mode, Tile, find_inbox_item, is_terminal_task, layout, tree};
use crate::base::text::{format_count, format_duration, to_single_line, truncate_to_width};
use crate::domain::run::{TaskStage, TaskStatus, TaskStep};
use crate::tui::component::shared_state::{OpenRun, SharedState};
use crate::tui::component::widgets;
use crate::tui::style::action::{AgentsAction, NavigationAction};

impl AgentsScreen {
    pub(super) fn render_panels(&self, run: &OpenRun, shared: &SharedState, frame: &mut Frame) {
        if self.mode == Mode::Grid {
            let (page, page_count) = self.page;
            let key_labels = [NavigationAction::Left, NavigationAction::Right]
                .map(|step| shared.keymap.get_key_label(step))
                .concat();
            let footer = if page_count > 1 {
                format!(" {key_labels} panes, page {page}/{page_count} ")
            } else {
                String::new()
            };
            let [area, _] = layout::split_body(shared.get_body_area());
            self.tree
                .render_tree(run, self.selected, &footer, area, &shared.theme, frame);
        }
        for tile in &self.tiles {
            self.render_border(tile, run, shared, frame);
            let pane = self.panes.get(&tile.task);
            match pane.filter(|pane| !pane.is_blank()) {
                Some(pane) => self.render_pane(pane, tile, shared, frame),
                None => render_empty_pane(tile, run, shared, frame),
            }
            let notes_area = Rect {
                y: tile.content.bottom(),
                height: tile.notes.len() as u16,
                ..tile.content
            };
            frame.render_widget(Paragraph::new(tile.notes.clone()), notes_area);
        }
        if let Some((field, area)) = self.message_drafts.get(&self.selected).zip(self.field_area) {
            let title = format!("Message to {}", run.state.get_agent_name(self.selected));
            frame.render_widget(widgets::build_panel(&title, true, &shared.theme), area);
            field.render_input(widgets::get_inner_area(area), &shared.theme, frame);
        }
    }

    fn render_pane(&self, pane: &PaneView, tile: &Tile, shared: &SharedState, frame: &mut Frame) {
        let area = tile.content;
        pane.render_content(area, frame);
        if let Some(search) = &self.search {
            pane.highlight_matches(&search.query, search.row, area, &shared.theme, frame);
        }
        let cursor = pane.terminal.as_ref().and_then(|view| view.cursor);
        if let Some(cursor) = cursor.filter(|_| self.mode == Mode::Typing && pane.accepts_input) {
            frame.set_cursor_position((area.x + cursor.column, area.y + cursor.row));
        }
    }

    fn render_border(&self, tile: &Tile, run: &OpenRun, shared: &SharedState, frame: &mut Frame) {
        let theme = &shared.theme;
        let status = run.task_states[tile.task];
        let is_selected = tile.task == self.selected;
        let mut block = widgets::build_panel("", is_selected, theme);
        if !is_selected && find_inbox_item(&run.state, tile.task).is_some() {
            block = block.border_style(theme.get_style("border.attention"));
        }
        if self.mode != Mode::Grid {
            block = block.borders(Borders::TOP);
        } else if is_selected && theme.colourless {
            block = block.border_type(ratatui::widgets::BorderType::Thick);
        }
        let base_style = theme
            .get_style("text")
            .fg(theme.get_style("text").fg.unwrap_or_default())
            .not_dim();
        let pane_status = self
            .format_pane_status(tile, run)
            .map(|pane_status| format!(" {pane_status} "))
            .unwrap_or_default();
        let pane_status = Span::styled(pane_status, base_style.patch(theme.get_style("warning")));
        let available_width = usize::from(tile.area.width).saturating_sub(pane_status.width() + 7);
        let name = truncate_to_width(
            &to_single_line(run.state.get_task(tile.task).id.as_str()),
            available_width,
        );
        let mut title = Line::from(vec![
            Span::styled(
                format!(" {} ", status.get_symbol()),
                base_style.patch(theme.get_status_style(status)),
            ),
            Span::styled(name, base_style.patch(theme.get_style("title"))),
        ]);
        for (field, style) in format_title_fields(run, tile.task, shared) {
            let field = Span::styled(format!(" · {field}"), base_style.patch(style));
            if title.width() + field.width() <= available_width + 3 {
                title.push_span(field);
            }
        }
        title.push_span(" ");
        frame.render_widget(
            block
                .title(title)
                .title(Line::from(pane_status).right_aligned()),
            tile.area,
        );
    }

    /// Returns the pane's search, scroll or attachment status for its border.
    fn format_pane_status(&self, tile: &Tile, run: &OpenRun) -> Option<String> {
        let pane = self.panes.get(&tile.task)?;
        let task = &run.state.tasks[tile.task];
        Some(match (&self.search, pane.get_scrollback_offset()) {
            (Some(search), _) => format!(
                "/{} {}",
                truncate_to_width(search.query.as_str(), 20),
                search.match_counter
            )
            .trim_end()
            .to_owned(),
            (_, offset @ 1..) => format!("↑ {}", format_count(offset, "line")),
            _ if !self.is_attached() => return None,
            _ if task.awaits_detach() => "finished; detach to have it checked".to_owned(),
            _ if self.mode == Mode::Typing && !pane.accepts_input => {
                "no program is running".to_owned()
            }
            _ => "attached".to_owned(),
        })
    }
}

/// Returns the fields that follow the task name in a pane's title, in priority order.
fn format_title_fields(
    run: &OpenRun,
    index: usize,
    shared: &SharedState,
) -> Vec<(String, ratatui::style::Style)> {
    let task = &run.state.tasks[index];
    let status = run.task_states[index];
    let status_label = match status {
        TaskStatus::Working => None,
        TaskStatus::Paused if task.awaits_detach() => Some("held".to_owned()),
        _ => Some(status.as_str().replace('-', " ")),
    };
    let elapsed_label = task
        .metrics
        .started_at
        .filter(|_| task.metrics.ended_at.is_some() || run.state.is_live())
        .map(|start| {
            match task
                .metrics
                .ended_at
                .unwrap_or(shared.now)
                .saturating_sub(start)
            {
                ..60_000 => "<1 min".to_owned(),
                elapsed_millis => format_duration(elapsed_millis / 60_000 * 60_000),
            }
        });
    let title_fields = [
        Some(to_single_line(&run.state.get_agent_name(index))),
        elapsed_label,
        task.metrics.usage.format_summary(),
        (task.attempts.count > 1).then(|| format!("attempt {}", task.attempts.count)),
    ];
    let muted_fields = title_fields
        .into_iter()
        .flatten()
        .map(|field| (field, shared.theme.get_style("muted")));
    status_label
        .map(|status_label| (status_label, shared.theme.get_status_style(status)))
        .into_iter()
        .chain(muted_fields)
        .collect()
}

/// Renders the status, pending dependencies and description of a task that has no output.
fn render_empty_pane(tile: &Tile, run: &OpenRun, shared: &SharedState, frame: &mut Frame) {
    let state = &run.state;
    let theme = &shared.theme;
    let unlanded_dependencies: Vec<String> =
        tree::list_unlanded_dependencies(state, tile.task).collect();
    let reason = match run.task_states[tile.task] {
        TaskStatus::Waiting | TaskStatus::Blocked if !unlanded_dependencies.is_empty() => {
            format!("Starts after {}.", unlanded_dependencies.join(", "))
        }
        TaskStatus::Waiting => "Waits for its turn.".to_owned(),
        TaskStatus::Working => "Starting…".to_owned(),
        _ => "No output.".to_owned(),
    };
    let mut lines = vec![
        Line::styled(reason, theme.get_style("muted")),
        Line::default(),
    ];
    lines.extend(widgets::sanitize_lines(
        &truncate_to_width(&state.get_task(tile.task).description, 4000),
        theme.get_style("text"),
    ));
    let rows = lines
        .iter()
        .flat_map(|line| widgets::wrap_line(line, tile.content.width));
    frame.render_widget(
        Paragraph::new(rows.take(tile.content.height.into()).collect::<Vec<_>>()),
        tile.content,
    );
}

/// Returns the rows below a pane: undelivered messages and the task's inbox item. `mode` is `Some`
/// only for the selected pane, because no other pane shows key hints.
pub(super) fn format_pane_notes(
    run: &OpenRun,
    index: usize,
    area: Rect,
    mode: Option<Mode>,
    shared: &SharedState,
) -> Vec<Line<'static>> {
    let state = &run.state;
    let theme = &shared.theme;
    let task = &run.state.tasks[index];
    let format_row = |text: String, role: &str, right_text: String| {
        widgets::justify_spans(
            vec![Span::styled(text, theme.get_style(role))],
            vec![Span::styled(right_text, theme.get_style("muted"))],
            area.width,
        )
    };
    let format_key_hint = |action: AgentsAction, label: &str| match mode {
        None => String::new(),
        Some(Mode::Grid | Mode::Zoomed) => {
            format!("{} {label}", shared.keymap.get_key_label(action))
        }
        _ => format!("detach to {label}"),
    };
    let is_delivered = matches!(state.get_step(index), Some(TaskStep::Turn { .. }))
        && !is_terminal_task(state, index);
    let pending_messages = task
        .feedback
        .messages
        .iter()
        .filter(|_| !is_delivered && task.stage != TaskStage::Cancelled);
    let mut rows: Vec<_> = pending_messages
        .map(|text| {
            format_row(
                format!("› {}", to_single_line(text)),
                "accent",
                "next turn".to_owned(),
            )
        })
        .collect();
    if let Some(item) = find_inbox_item(state, index) {
        let text = Line::styled(
            truncate_to_width(&to_single_line(&item.text), 400),
            theme.get_style("attention"),
        );
        rows.extend(
            widgets::wrap_line(&text, area.width)
                .into_iter()
                .take(usize::from(area.height / 3).max(2)),
        );
        let choices = match item.get_options() {
            [] => item
                .get_choices()
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(" · "),
            options => to_single_line(&options.join(" · ")),
        };
        rows.push(format_row(
            choices,
            "text",
            format_key_hint(AgentsAction::Decide, "decide"),
        ));
    } else if task.session.is_paused {
        rows.push(format_row(
            "Stopped; its work is kept.".to_owned(),
            "warning",
            format_key_hint(AgentsAction::Retry, "resume"),
        ));
    }
    rows.split_off(
        rows.len()
            .saturating_sub(usize::from(area.height).saturating_sub(1)),
    )
}
