//! Formats the details of one task.

use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::view_model::{GATE_SYMBOL, PlanViewModel, format_hours};
use crate::base::text::{format_count, format_duration, to_single_line};
use crate::domain::run::RunState;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;

/// If `is_compact` is true, each list is on one line and blank lines are omitted.
pub(super) fn format_task_details(
    view_model: &PlanViewModel,
    index: usize,
    is_compact: bool,
    shared: &SharedState,
) -> Paragraph<'static> {
    let task = &view_model.plan.tasks[index];
    let theme = &shared.theme;
    let mut lines = Vec::new();
    if !task
        .description
        .starts_with(task.name.trim_end_matches('…'))
    {
        lines.push(Line::styled(
            to_single_line(&task.name),
            theme.get_style("strong"),
        ));
    }
    lines.push(format_task_summary(view_model, index, shared));
    lines.extend((!is_compact).then(Line::default));
    lines.extend(widgets::sanitize_lines(
        &task.description,
        theme.get_style("text"),
    ));

    let format_tasks = |tasks: &[usize]| {
        Vec::from_iter(tasks.iter().map(|&other| {
            let node = view_model.format_node(other, shared);
            Span::styled(node.content.trim().to_owned(), node.style)
        }))
    };
    let format_texts = |texts: &[String], prefix: &str, role: &str| {
        Vec::from_iter(texts.iter().map(|text| {
            Span::styled(
                format!("{prefix}{}", to_single_line(text)),
                theme.get_style(role),
            )
        }))
    };
    let writes_document =
        |state: &RunState| Some(state.tasks[state.graph.get_index(&task.id)?].writes_document);
    let settings = super::get_settings(shared)
        .filter(|_| shared.get_run_state().and_then(writes_document) != Some(true));
    let checks = settings.map(|settings| settings.get_checks_for_task(task, None));
    for (heading, entries) in [
        (
            "Waits for",
            format_tasks(view_model.graph.get_parents(index)),
        ),
        ("Feeds", format_tasks(view_model.graph.get_children(index))),
        ("Files", format_texts(&task.files, "", "code")),
        (
            "Criteria",
            format_texts(&task.acceptance_criteria, "• ", "text"),
        ),
        (
            "Checks",
            format_texts(&checks.unwrap_or_default(), "$ ", "code"),
        ),
        ("Covers", format_texts(&task.requirements, "", "text")),
    ] {
        if entries.is_empty() {
            continue;
        }
        let heading = Span::styled(format!("{heading:<10}"), theme.get_style("muted"));
        if is_compact {
            let entries = entries.into_iter().flat_map(|entry| [entry, "  ".into()]);
            let mut spans = Vec::from_iter([heading].into_iter().chain(entries));
            spans.pop();
            lines.push(spans.into());
        } else {
            lines.extend([Line::default(), heading.into()]);
            lines.extend(entries.into_iter().map(Line::from));
        }
    }
    Paragraph::new(lines).wrap(Wrap { trim: false })
}

fn format_task_summary(
    view_model: &PlanViewModel,
    index: usize,
    shared: &SharedState,
) -> Line<'static> {
    let task = &view_model.plan.tasks[index];
    let theme = &shared.theme;
    let mut fields: Vec<Span> = Vec::new();
    if let Some(task_state) = shared.get_run_state().and_then(|state| {
        state
            .tasks
            .get(state.graph.get_index(&view_model.plan.tasks[index].id)?)
    }) {
        let status = view_model.get_task_status(index, shared);
        let status_label = status.as_str().replace(['-', '_'], " ");
        fields.push(Span::styled(
            format!("{} {status_label}", status.get_symbol()),
            theme.get_status_style(status),
        ));
        fields.extend(
            (task_state.attempts.count > 0)
                .then(|| format_count(task_state.attempts.count as usize, "attempt").into()),
        );
        let time_span = task_state
            .metrics
            .started_at
            .zip(task_state.metrics.ended_at);
        fields.extend(time_span.map(|(start, end)| {
            format!("took {}", format_duration(end.saturating_sub(start))).into()
        }));
        fields.extend(task_state.metrics.usage.format_summary().map(Into::into));
    }
    fields.push(match task.estimated_hours {
        Some(hours) => format!("{} estimated", format_hours(hours)).into(),
        None => Span::styled("no estimate", theme.get_style("muted")),
    });
    let agent =
        super::get_settings(shared).map(|settings| to_single_line(settings.get_task_agent(task)));
    fields.extend(agent.filter(|agent| !agent.is_empty()).map(Span::from));
    fields.extend(
        view_model.is_critical[index]
            .then(|| Span::styled("critical", theme.get_style("edge.critical"))),
    );
    fields.extend(task.gate.then(|| {
        Span::styled(
            format!("{GATE_SYMBOL} you approve its diff"),
            theme.get_style("attention"),
        )
    }));
    let separator = Span::styled(" · ", theme.get_style("muted"));
    fields
        .into_iter()
        .flat_map(|field| [separator.clone(), field])
        .skip(1)
        .collect()
}
