//! Lays out and renders the Plan screen's panels.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

use super::view_model::{GATE_SYMBOL, PlanViewModel, format_hours};
use super::{PlanScreen, canvas, detail, get_settings, tree};
use crate::base::text::{format_count, format_duration, truncate_to_width};
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::style::action::PlanAction;

impl PlanScreen {
    /// Returns the areas of the plan and of the task details. The details are beside the plan if
    /// the width allows, and otherwise below it, in the rows that the graph does not use.
    pub(super) fn compute_panel_areas(&self, shared: &SharedState) -> [Rect; 2] {
        let body = shared.get_body_area();
        if self.zoom_scroll.is_some() {
            return [Rect::default(), body];
        }
        let details_width = (body.width / 4).clamp(44, 60);
        let min_height = (body.height / 3).min(12);
        let (width, height) = self
            .get_graph_layout()
            .map_or((70, i32::from(body.height)), |layout| {
                (layout.width + 4, layout.height + 4)
            });
        let free_height = i32::from(body.height) - height;
        let fits_beside = width <= i32::from(body.width) - i32::from(details_width);
        if fits_beside && body.width >= 120
            || body.width >= 150 && free_height < i32::from(min_height)
        {
            return Layout::horizontal([Constraint::Fill(1), Constraint::Length(details_width)])
                .areas(body);
        }
        let details_height = free_height.clamp(min_height.into(), (body.height / 2).into()) as u16;
        Layout::vertical([Constraint::Fill(1), Constraint::Length(details_height)]).areas(body)
    }

    pub(super) fn render_panels(
        &self,
        view_model: &PlanViewModel,
        shared: &SharedState,
        frame: &mut Frame,
    ) {
        let [plan_area, details_area] = self.compute_panel_areas(shared);
        if self.zoom_scroll.is_none() {
            self.render_plan(view_model, plan_area, shared, frame);
        }
        let (text, overflow_count) = self.build_details(view_model, shared);
        let id = view_model.plan.tasks[self.selected].id.as_str();
        let mut panel = widgets::build_panel(id, self.zoom_scroll.is_some(), &shared.theme);
        let scroll = self.zoom_scroll.unwrap_or_default().min(overflow_count);
        if overflow_count > scroll {
            let key_label = match self.zoom_scroll {
                Some(_) => "↓".to_owned(),
                None => shared.keymap.get_key_label(PlanAction::Zoom).to_string(),
            };
            let overflow_label = format!(
                " {key_label} {} ",
                format_count(overflow_count - scroll, "more line")
            );
            panel = panel.title_bottom(Line::from(overflow_label).right_aligned());
        }
        frame.render_widget(text.scroll((scroll as u16, 0)).block(panel), details_area);
    }

    /// Returns the selected task's details, and the number of lines that overflow the panel.
    pub(super) fn build_details(
        &self,
        view_model: &PlanViewModel,
        shared: &SharedState,
    ) -> (Paragraph<'static>, usize) {
        let area = widgets::get_inner_area(self.compute_panel_areas(shared)[1]);
        let text = detail::format_task_details(
            view_model,
            self.selected,
            area.height < shared.get_body_area().height.saturating_sub(2),
            shared,
        );
        let overflow_count = text
            .line_count(area.width)
            .saturating_sub(area.height.into());
        (text, overflow_count)
    }

    fn render_plan(
        &self,
        view_model: &PlanViewModel,
        area: Rect,
        shared: &SharedState,
        frame: &mut Frame,
    ) {
        let theme = &shared.theme;
        let time_estimate = format_time_estimate(view_model, shared);
        let mut title = format_count(view_model.ids.len(), "task");
        if self.is_unsaved() {
            title += " · unsaved";
        }
        if let Some(editor) = &self.editor {
            let available_width =
                usize::from(area.width).saturating_sub(time_estimate.len() + title.len() + 8);
            let name = editor
                .file
                .as_ref()
                .map(|file| shared.format_path(&file.path));
            title = format!(
                "{} · {title}",
                truncate_to_width(name.as_deref().unwrap_or("Draft"), available_width)
            );
        }
        let mut legend = vec![
            Span::styled(" ━━", theme.get_style("edge.critical").not_dim()),
            " critical path ".into(),
        ];
        if view_model.plan.tasks.iter().any(|task| task.gate) {
            legend.push(format!(" {GATE_SYMBOL} gate ").into());
        }
        let mut panel = widgets::build_panel(&title, true, theme)
            .title(Line::styled(time_estimate, theme.get_style("text")).right_aligned());
        let inner_area = widgets::get_inner_area(area);
        let Some(layout) = self.get_graph_layout() else {
            legend[0].content = " ┃".into();
            frame.render_widget(panel.title_bottom(legend), area);
            return tree::render_tree(view_model, self.selected, inner_area, shared, frame);
        };
        // If the graph is wider than the panel, the scrollbar replaces the legend.
        if layout.width <= i32::from(inner_area.width) {
            panel = panel.title_bottom(legend);
        }
        frame.render_widget(panel, area);
        canvas::render_graph(
            view_model,
            layout,
            self.viewport,
            self.selected,
            area,
            shared,
            frame,
        );
    }
}

fn format_time_estimate(view_model: &PlanViewModel, shared: &SharedState) -> String {
    let jobs = get_settings(shared).map_or(1, |settings| settings.jobs);
    let (critical_hours, parallel_hours) = view_model.estimate_hours(jobs);
    let critical_hours = format_hours(critical_hours);
    let agents_label = format_count(jobs as usize, "agent");
    match shared
        .get_run_state()
        .and_then(|state| state.estimate_remaining_time(shared.now))
    {
        Some(remaining_millis) => format!(
            " ~{} left with {agents_label} ",
            format_duration(remaining_millis)
        ),
        None => format!(
            " {critical_hours} critical · ~{} with {agents_label} ",
            format_hours(parallel_hours)
        ),
    }
}
