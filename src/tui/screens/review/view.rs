//! Renders the task list, and the files and the diff of the selected task.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::ReviewScreen;
use crate::base::text::{
    escape_control_characters, format_count, to_single_line, truncate_to_width,
};
use crate::domain::run::{ChangedFile, RunState};
use crate::tui::component::shared_state::{OpenRun, SharedState};
use crate::tui::component::widgets;
use crate::tui::style::action::GlobalAction;
use crate::tui::style::theme::Theme;

impl ReviewScreen {
    /// Returns the areas of the tasks, the files and the diff. On a narrow terminal, a focused diff
    /// uses the full width.
    pub(super) fn compute_panel_areas(&self, shared: &SharedState) -> [Rect; 3] {
        let body = shared.get_body_area();
        let sidebar_width =
            if self.is_diff_focused && body.width < if self.is_split { 200 } else { 110 } {
                0
            } else {
                (body.width / 4).clamp(30, 52)
            };
        let [sidebar_area, diff_area] =
            Layout::horizontal([Constraint::Length(sidebar_width), Constraint::Fill(1)])
                .areas(body);
        let tasks_height = (self.tasks.len() + 2).min(usize::from(body.height) * 3 / 5) as u16;
        let [tasks_area, files_area] =
            Layout::vertical([Constraint::Length(tasks_height), Constraint::Fill(1)])
                .areas(sidebar_area);
        [tasks_area, files_area, diff_area]
    }

    /// Returns the area of the diff's rows, below the warning line.
    pub(super) fn get_diff_area(&self, shared: &SharedState) -> Rect {
        let warning_height = self.format_warning(shared).is_some().into();
        let inner_area = widgets::get_inner_area(self.compute_panel_areas(shared)[2]);
        Layout::vertical([Constraint::Length(warning_height), Constraint::Fill(1)])
            .areas::<2>(inner_area)[1]
    }

    /// Returns the index in `files` of the file at the cursor.
    pub(super) fn find_current_file(&self, files: &[(&ChangedFile, &str)]) -> Option<usize> {
        let path = self.get_navigator()?.get_current_path()?;
        files.iter().position(|(file, _)| file.path == path)
    }

    pub(super) fn render_panels(&self, shared: &SharedState, frame: &mut Frame) {
        let theme = &shared.theme;
        let Some(run) = &shared.run else {
            return widgets::render_no_run_state(frame, shared, "Review");
        };
        let Some(index) = self.selected else {
            frame.render_widget(
                widgets::build_panel("Review", false, theme),
                shared.get_body_area(),
            );
            let hint = format!(
                "A task's diff shows here once it has landed. Press {} to see the agents.",
                shared.keymap.get_key_label(GlobalAction::Agents)
            );
            return widgets::render_empty_state(
                frame,
                widgets::get_inner_area(shared.get_body_area()),
                shared,
                "There is nothing to review yet",
                &hint,
            );
        };
        let [tasks_area, files_area, diff_area] = self.compute_panel_areas(shared);
        let (seen_count, file_count) = run.state.count_seen_files(&self.tasks, &self.review_state);
        let title = format!("Tasks · {seen_count}/{file_count} seen");
        frame.render_widget(
            widgets::build_panel(&title, !self.is_diff_focused, theme),
            tasks_area,
        );
        let list_area = widgets::get_inner_area(tasks_area);
        widgets::render_list(
            frame,
            list_area,
            theme,
            Some(self.get_selected_index()),
            self.tasks.len(),
            |row| self.format_task_row(run, self.tasks[row], list_area.width, theme),
        );
        self.render_files(&run.state, index, files_area, theme, frame);
        self.render_diff_panel(&run.state, index, diff_area, shared, frame);
    }

    fn format_task_row(
        &self,
        run: &OpenRun,
        index: usize,
        width: u16,
        theme: &Theme,
    ) -> Line<'static> {
        let state = &run.state;
        let status = run.task_states[index];
        let (seen_count, file_count) = state.count_seen_files(&[index], &self.review_state);
        let left_spans = vec![
            Span::styled(
                format!("{} ", status.get_symbol()),
                theme.get_status_style(status),
            ),
            Span::raw(to_single_line(state.get_task(index).id.as_str())),
        ];
        let comment_count = self
            .review_state
            .list_task_comments(&state.get_task(index).id)
            .len();
        let mut right_spans =
            format_markers(!state.get_flags(index).is_empty(), comment_count, theme);
        let role = if seen_count == file_count {
            "good"
        } else {
            "muted"
        };
        right_spans.push(Span::styled(
            format!(" {seen_count}/{file_count}"),
            theme.get_style(role),
        ));
        widgets::justify_spans(left_spans, right_spans, width)
    }

    fn render_files(
        &self,
        state: &RunState,
        index: usize,
        area: Rect,
        theme: &Theme,
        frame: &mut Frame,
    ) {
        let files = state.list_review_files(index);
        let flags = state.get_flags(index);
        let seen_files = state.get_seen_files(index, &self.review_state);
        let comments = self
            .review_state
            .list_task_comments(&state.get_task(index).id);
        let line_counts = Line::from(format_line_counts(&files, theme)) + Span::raw(" ");
        let panel = widgets::build_panel(&format_count(files.len(), "file"), false, theme);
        frame.render_widget(panel.title(line_counts.right_aligned()), area);
        let list_area = widgets::get_inner_area(area);
        let current_index = self.find_current_file(&files);
        let visible_range =
            widgets::get_visible_range(current_index.unwrap_or(0), files.len(), list_area.height);
        for (file_index, row_area) in visible_range.zip(list_area.rows()) {
            let file = files[file_index].0;
            let is_current = current_index == Some(file_index);
            let is_seen = seen_files.contains(file.path.as_str());
            let style = theme.get_style(match (is_current, is_seen) {
                (true, _) => "strong",
                (_, true) => "muted",
                _ => "text",
            });
            let style = if file.deleted {
                style.crossed_out()
            } else {
                style
            };
            let path = escape_control_characters(&file.path);
            let (directory, name) = path.split_at(path.rfind('/').map_or(0, |offset| offset + 1));
            let left_spans = vec![
                Span::styled(
                    if is_current { "▸" } else { " " },
                    theme.get_style("accent"),
                ),
                Span::styled(if is_seen { "✓ " } else { "  " }, theme.get_style("good")),
                Span::styled(name, style),
                Span::styled(format!(" {directory}"), theme.get_style("muted")),
            ];
            let is_flagged = flags.iter().any(|flag| flag.path == file.path);
            let file_comments = comments.iter().filter(|comment| comment.path == file.path);
            let mut right_spans = format_markers(is_flagged, file_comments.count(), theme);
            right_spans.extend(format_line_counts(&files[file_index..=file_index], theme));
            frame.render_widget(
                widgets::justify_spans(left_spans, right_spans, list_area.width),
                row_area,
            );
        }
    }

    fn render_diff_panel(
        &self,
        state: &RunState,
        index: usize,
        area: Rect,
        shared: &SharedState,
        frame: &mut Frame,
    ) {
        let theme = &shared.theme;
        let rows_area = self.get_diff_area(shared);
        let format_muted_line = |text: String| Line::styled(text, theme.get_style("muted"));
        let mut review_status = state.format_review_status(index);
        if self.compute_panel_areas(shared)[0].is_empty() {
            let (seen_count, file_count) = state.count_seen_files(&[index], &self.review_state);
            review_status += &format!(" · {seen_count}/{file_count} seen");
        }
        let mut panel =
            widgets::build_panel(&state.get_task(index).name, self.is_diff_focused, theme)
                .title_bottom(format_muted_line(format!(" {review_status} ")));
        if let Some(navigator) = self.get_navigator() {
            let position = format!("{}/{}", navigator.cursor + 1, navigator.view.len());
            let available_width =
                usize::from(area.width).saturating_sub(review_status.len() + position.len() + 8);
            let path = truncate_to_width(
                &escape_control_characters(navigator.get_current_path().unwrap_or_default()),
                available_width,
            );
            panel = panel
                .title_bottom(format_muted_line(format!(" {path} {position} ")).right_aligned());
        }
        frame.render_widget(panel, area);
        if let Some(warning) = self.format_warning(shared) {
            let warning = truncate_to_width(&warning, rows_area.width.into());
            let warning = Line::styled(warning, theme.get_style("warning").bold());
            frame.render_widget(
                warning,
                widgets::get_inner_area(area)
                    .rows()
                    .next()
                    .unwrap_or_default(),
            );
        }
        match &self.navigator {
            Some(Ok(navigator)) => {
                let view = &navigator.view;
                let seen_files = state.get_seen_files(index, &self.review_state);
                view.render_diff_with_seen_marks(
                    rows_area,
                    navigator.scroll,
                    &seen_files,
                    theme,
                    frame,
                );
                let row_area = rows_area.rows().nth(navigator.cursor - navigator.scroll);
                let row = view
                    .rows
                    .get(navigator.cursor)
                    .filter(|_| self.is_diff_focused);
                if let Some((mut row_area, row)) = row_area.zip(row) {
                    // Highlight only the gutter, to preserve the syntax colours.
                    if row.content.iter_line_indexes().next().is_some() && !view.is_hunk(*row) {
                        row_area.width = row_area.width.min(view.get_gutter_width() - 1);
                    }
                    widgets::highlight_selection(frame, row_area, theme);
                    let marker_area = Rect::new(row_area.x - 1, row_area.y, 1, 1);
                    frame.render_widget(Span::styled("▸", theme.get_style("accent")), marker_area);
                }
            }
            Some(Err(error)) => {
                let lines = widgets::sanitize_lines(&error.message, theme.get_style("error"));
                frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: false }), rows_area);
            }
            None => {
                frame.render_widget(format_muted_line("Reading the diff…".to_owned()), rows_area)
            }
        }
    }

    /// Returns a warning if the task ran no check or has review flags, highest severity first.
    fn format_warning(&self, shared: &SharedState) -> Option<String> {
        let (state, index) = shared.get_run_state().zip(self.selected)?;
        let flags = state.get_flags(index);
        let mut kinds: Vec<&str> = flags.iter().map(|flag| flag.kind.as_str()).collect();
        kinds.dedup();
        let is_unchecked = state.tasks[index].is_unchecked();
        let unchecked_warning = is_unchecked.then(|| "No check was run on it".to_owned());
        let flag_warning = (!flags.is_empty()).then(|| {
            format!(
                "{}: {}",
                format_count(flags.len(), "flag"),
                kinds.join("; ")
            )
        });
        let parts: Vec<String> = unchecked_warning.into_iter().chain(flag_warning).collect();
        (!parts.is_empty()).then(|| format!("! {}", parts.join(". ")))
    }
}

fn format_markers(is_flagged: bool, comment_count: usize, theme: &Theme) -> Vec<Span<'static>> {
    let comment_marker = (comment_count > 0).then(|| (format!(" ✎{comment_count}"), "attention"));
    let flag_marker = is_flagged.then(|| (" !".to_owned(), "warning"));
    let markers = comment_marker.into_iter().chain(flag_marker);
    markers
        .map(|(text, role)| Span::styled(text, theme.get_style(role)))
        .collect()
}

fn format_line_counts(files: &[(&ChangedFile, &str)], theme: &Theme) -> Vec<Span<'static>> {
    let sum_lines = |get_count: fn(&ChangedFile) -> u32| -> u64 {
        files
            .iter()
            .map(|(file, _)| u64::from(get_count(file)))
            .sum()
    };
    let totals = [
        ('+', sum_lines(|file| file.added), "good"),
        ('−', sum_lines(|file| file.removed), "error"),
    ];
    let nonzero_totals = totals
        .into_iter()
        .filter(|(_, line_count, _)| *line_count > 0);
    nonzero_totals
        .map(|(sign, line_count, role)| {
            Span::styled(format!(" {sign}{line_count}"), theme.get_style(role))
        })
        .collect()
}
