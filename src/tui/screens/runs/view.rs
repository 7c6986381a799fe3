//! Renders the list of runs, plans and specs, and a preview of the selected entry.

use crossterm::event::MouseEvent;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::{RunSummary, RunsEntry, RunsScreen};
use crate::base::text::{format_duration, to_single_line};
use crate::domain::run::{DocumentKind, RunStatus, TaskStatus};
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::component::widgets::{build_panel, get_inner_area, justify_spans};
use crate::tui::style::action::{GlobalAction, NavigationAction, RunsAction};

/// A line of the list.
enum Row<'a> {
    Heading(&'static str),
    Entry(usize, &'a RunsEntry),
}

/// Returns the areas of the list and of the preview.
pub(super) fn compute_panel_areas(shared: &SharedState) -> (Rect, Rect) {
    let width = (shared.size.width * 2 / 5).clamp(34, 64);
    Layout::horizontal([Constraint::Length(width), Constraint::Fill(1)])
        .areas(shared.get_body_area())
        .into()
}

/// Returns the rows, and the index of the selected row.
fn build_rows(runs: &RunsScreen) -> (Vec<Row<'_>>, usize) {
    let mut rows = Vec::new();
    let mut selected_row = 0;
    let mut previous_heading = "";
    for (index, entry) in runs.list_entries().into_iter().enumerate() {
        let heading = match entry {
            RunsEntry::Brief => "",
            RunsEntry::Run(_) | RunsEntry::Unreadable(..) => "Runs",
            RunsEntry::Document(DocumentKind::Plan, _) => "Plans",
            RunsEntry::Document(DocumentKind::Spec, _) => "Specs",
        };
        if std::mem::replace(&mut previous_heading, heading) != heading {
            rows.extend([Row::Heading(""), Row::Heading(heading)]);
        }
        if index == runs.selected {
            selected_row = rows.len();
        }
        rows.push(Row::Entry(index, entry));
    }
    (rows, selected_row)
}

pub(super) fn find_clicked_entry(
    runs: &RunsScreen,
    mouse: MouseEvent,
    shared: &SharedState,
) -> Option<usize> {
    let (rows, selected) = build_rows(runs);
    match rows[widgets::find_clicked_row(
        mouse,
        get_inner_area(compute_panel_areas(shared).0),
        selected,
        rows.len(),
    )?] {
        Row::Entry(index, _) => Some(index),
        Row::Heading(_) => None,
    }
}

pub(super) fn render_runs(runs: &RunsScreen, shared: &SharedState, frame: &mut Frame) {
    let theme = &shared.theme;
    let (list_area, preview_area) = compute_panel_areas(shared);
    let (rows, selected) = build_rows(runs);
    frame.render_widget(build_panel("Start or return", true, theme), list_area);
    widgets::render_list(
        frame,
        get_inner_area(list_area),
        theme,
        Some(selected),
        rows.len(),
        |row| match rows[row] {
            Row::Heading(heading) => Line::styled(heading, theme.get_style("title")),
            Row::Entry(_, entry) => format_entry(entry, get_inner_area(list_area).width, shared),
        },
    );
    let (title, text) = match runs.get_selected_entry() {
        RunsEntry::Brief => (
            "Welcome".to_owned(),
            Paragraph::new(format_welcome_text(shared)).wrap(Wrap { trim: false }),
        ),
        RunsEntry::Run(run) => (
            run.id.to_string(),
            Paragraph::new(format_run_summary(run, preview_area.height.into(), shared)),
        ),
        RunsEntry::Unreadable(run, error) => (
            run.to_string(),
            Paragraph::new(widgets::sanitize_lines(
                &error.message,
                theme.get_style("error"),
            ))
            .wrap(Wrap { trim: false }),
        ),
        RunsEntry::Document(kind, path) => {
            let text = match runs
                .preview
                .as_ref()
                .filter(|(preview_path, _)| preview_path == path)
                .map(|(_, text)| text)
            {
                Some(Ok(text)) if *kind == DocumentKind::Plan => {
                    Paragraph::new(widgets::sanitize_lines(text, theme.get_style("text")))
                }
                Some(Ok(text)) => {
                    Paragraph::new(widgets::sanitize_lines(text, theme.get_style("text")))
                        .wrap(Wrap { trim: false })
                }
                Some(Err(diagnostic)) => Paragraph::new(widgets::sanitize_lines(
                    diagnostic,
                    theme.get_style("error"),
                ))
                .wrap(Wrap { trim: false }),
                None => Paragraph::default(),
            };
            (shared.format_path(path), text)
        }
    };
    frame.render_widget(text.block(build_panel(&title, false, theme)), preview_area);
}

fn format_entry(entry: &RunsEntry, width: u16, shared: &SharedState) -> Line<'static> {
    let theme = &shared.theme;
    match entry {
        RunsEntry::Brief => Line::from_iter([
            Span::styled("+ ", theme.get_style("accent")),
            Span::raw("New run from a brief"),
        ]),
        RunsEntry::Unreadable(run, _) => Line::styled(format!("✗ {run}"), theme.get_style("error")),
        RunsEntry::Document(_, path) => justify_spans(
            vec![Span::raw(format!("  {}", shared.format_path(path)))],
            Vec::new(),
            width,
        ),
        RunsEntry::Run(run) => {
            let status = to_task_status(run);
            let left_spans = vec![
                Span::styled(
                    format!("{} ", status.get_symbol()),
                    theme.get_status_style(status).not_crossed_out(),
                ),
                Span::raw(run.id.to_string()),
            ];
            let progress_label = format!(
                "{} {}/{}",
                run.state.as_str(),
                run.count_landed_tasks(),
                run.tasks.len()
            );
            justify_spans(
                left_spans,
                vec![Span::styled(progress_label, theme.get_style("muted"))],
                width,
            )
        }
    }
}

/// Returns the task status whose symbol and colour represent the status of `run`.
fn to_task_status(run: &RunSummary) -> TaskStatus {
    match run.state {
        RunStatus::Failed => TaskStatus::Failed,
        RunStatus::Rejected => TaskStatus::Cancelled,
        RunStatus::Accepted => TaskStatus::Landed,
        RunStatus::Running if run.open_items == 0 => TaskStatus::Working,
        RunStatus::Running | RunStatus::Waiting | RunStatus::Finished => TaskStatus::NeedsYou,
        RunStatus::Paused | RunStatus::Stopped => TaskStatus::Paused,
    }
}

fn format_run_summary(
    run: &RunSummary,
    max_task_count: usize,
    shared: &SharedState,
) -> Vec<Line<'static>> {
    let theme = &shared.theme;
    let mut fields = vec![format!(
        "{} ago",
        format_duration(shared.now.saturating_sub(run.updated_at))
    )];
    fields.extend(run.spending.format_summary());
    fields.extend((run.open_items > 0).then(|| format!("{} in the inbox", run.open_items)));
    let mut progress =
        widgets::build_progress_bar(run.count_landed_tasks(), run.tasks.len(), 12, theme).to_vec();
    progress.push(Span::raw(format!(
        " {} of {} landed",
        run.count_landed_tasks(),
        run.tasks.len()
    )));
    let status_spans = [
        Span::styled(
            run.state.as_str(),
            theme
                .get_status_style(to_task_status(run))
                .not_crossed_out(),
        ),
        Span::styled(
            format!(" · {}", fields.join(" · ")),
            theme.get_style("muted"),
        ),
    ];
    let format_task = |(name, status): &(String, TaskStatus)| {
        Line::from_iter([
            Span::styled(
                format!("{} ", status.get_symbol()),
                theme.get_status_style(*status),
            ),
            Span::raw(to_single_line(name)),
        ])
    };
    [
        Line::from_iter(status_spans),
        Line::from(progress),
        Line::default(),
    ]
    .into_iter()
    .chain(run.tasks.iter().take(max_task_count).map(format_task))
    .collect()
}

fn format_welcome_text(shared: &SharedState) -> Vec<Line<'static>> {
    let theme = &shared.theme;
    let keymap = &shared.keymap;
    let format_key_hint = |key: String, text: &'static str| {
        Line::from_iter([
            Span::styled(format!("{key:>5}  "), theme.get_style("key")),
            Span::raw(text),
        ])
    };
    vec![
        Line::styled("Agents build; you decide.", theme.get_style("strong")),
        Line::default(),
        Line::raw(
            "Each task is done in a worktree of its own, checked, and landed as one commit. Your checkout does not change until you accept.",
        ),
        Line::default(),
        format_key_hint(keymap.get_key_label(RunsAction::Open), "say what to build"),
        format_key_hint(
            keymap.get_key_label(NavigationAction::Down),
            "pick a run, a plan or a spec",
        ),
        format_key_hint(
            keymap.get_key_label(GlobalAction::Palette),
            "find any command",
        ),
        format_key_hint(keymap.get_key_label(GlobalAction::Help), "see all the keys"),
        Line::default(),
        Line::styled(
            "To watch a whole run first, leave and type `cantata demo`.",
            theme.get_style("muted"),
        ),
    ]
}
