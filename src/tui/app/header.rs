//! The two header lines: run progress, cost, the number of inbox items, and the tabs.

use ratatui::Frame;
use ratatui::layout::{Position, Rect};
use ratatui::text::{Line, Span};

use crate::base::text::{format_duration, to_single_line, truncate_to_width};
use crate::config::agent::format_token_count;
use crate::domain::run::{DocumentKind, RunStatus, TaskStatus};
use crate::tui::component::screen_id::ScreenId;
use crate::tui::component::shared_state::{OpenRun, SharedState};
use crate::tui::component::widgets::{build_progress_bar, justify_spans};
use crate::tui::style::action::KeymapSection;

pub(crate) fn render_header(shared: &SharedState, current_screen: ScreenId, frame: &mut Frame) {
    let theme = &shared.theme;
    let width = shared.size.width;
    let name = match (shared.get_run_state(), &shared.draft, &shared.spec) {
        (Some(state), ..) => state.id.to_string(),
        (_, Some(draft), _) => draft.request.name.clone(),
        _ => shared
            .checkout
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
    };
    let name = truncate_to_width(&to_single_line(&name), usize::from(width) / 5);
    let mut left_spans = vec![
        Span::styled(" cantata  ", theme.get_style("brand")),
        Span::styled(name, theme.get_style("strong")),
    ];
    let mut right_spans = Vec::new();
    if let Some(run) = &shared.run {
        right_spans = format_run_status(run, shared);
        let available_width = usize::from(width).saturating_sub(
            left_spans
                .iter()
                .chain(&right_spans)
                .map(Span::width)
                .sum::<usize>()
                + 5,
        );
        let mut variants = [true, false]
            .into_iter()
            .map(|is_wide| format_stage_progress(run, is_wide, shared));
        left_spans.extend(
            variants
                .clone()
                .find(|spans| spans.iter().map(Span::width).sum::<usize>() <= available_width)
                .or(variants.next_back())
                .unwrap_or_default(),
        );
    } else if shared.draft.is_some() {
        left_spans.push(Span::styled(
            "   the plan waits for your approval",
            theme.get_style("muted"),
        ));
    }
    frame.render_widget(
        justify_spans(left_spans, right_spans, width - 1),
        Rect::new(0, 0, width, 1),
    );
    let tabs = ScreenId::ALL.into_iter().flat_map(|id| {
        let (key, title) = get_tab_label(shared, id);
        let has_pending_items = id == ScreenId::Inbox
            && shared
                .get_run_state()
                .is_some_and(|state| !state.inbox.items.is_empty());
        let role = if id == current_screen {
            "tab.current"
        } else if has_pending_items {
            "attention"
        } else {
            "tab"
        };
        [
            Span::styled(key, theme.get_style("muted")),
            Span::styled(title, theme.get_style(role)),
        ]
    });
    frame.render_widget(Line::from_iter(tabs), Rect::new(0, 1, width, 1));
}

/// Returns the key label of tab `id` with its leading padding, and the tab's title.
fn get_tab_label(shared: &SharedState, id: ScreenId) -> (String, &'static str) {
    let padding = if id == ScreenId::Runs || shared.size.width < 72 {
        " "
    } else {
        "  "
    };
    let binding = shared
        .keymap
        .iter_section_bindings(KeymapSection::Global)
        .find(|binding| binding.action == id.get_switch_action().into());
    let key = binding
        .and_then(|binding| binding.iter_key_names().next())
        .map(|key| key + " ");
    (
        format!("{padding}{}", key.unwrap_or_default()),
        id.get_title(),
    )
}

pub(crate) fn find_tab_at(shared: &SharedState, position: Position) -> Option<ScreenId> {
    let mut end_column = 0;
    ScreenId::ALL
        .into_iter()
        .filter(|_| position.y == 1)
        .find(|id| {
            let (key, title) = get_tab_label(shared, *id);
            end_column += key.chars().count() + title.len();
            usize::from(position.x) < end_column
        })
}

fn format_stage_progress(run: &OpenRun, is_wide: bool, shared: &SharedState) -> Vec<Span<'static>> {
    let theme = &shared.theme;
    let state = &run.state;
    let iter_build_statuses = || {
        (0..state.tasks.len())
            .filter(|&task| state.is_build_task(task))
            .map(|task| run.task_states[task])
    };
    let landed_count = iter_build_statuses()
        .filter(|status| *status == TaskStatus::Landed)
        .count();
    let total_count = iter_build_statuses()
        .filter(|status| *status != TaskStatus::Cancelled)
        .count();
    let format_completed_stage = |name: &str| {
        [
            Span::styled(format!("{name} "), theme.get_style("muted")),
            Span::styled("✓  ", theme.get_style("good")),
        ]
    };
    let mut spans = vec![Span::raw("   ")];
    // Until the plan has tasks, only the status of the spec and the plan can be shown.
    if is_wide || total_count == 0 {
        for (name, writer, is_provided) in [
            (
                "spec",
                state.find_writer(DocumentKind::Spec),
                state.definition.spec.is_some(),
            ),
            ("plan", state.find_writer(DocumentKind::Plan), true),
        ] {
            if let Some(status) = writer
                .map(|task| run.task_states[task])
                .or(is_provided.then_some(TaskStatus::Landed))
            {
                spans.push(Span::styled(format!("{name} "), theme.get_style("muted")));
                spans.push(Span::styled(
                    format!("{}  ", status.get_symbol()),
                    theme.get_status_style(status),
                ));
            }
        }
        if !is_wide {
            return spans;
        }
        spans.push(Span::raw("build "));
    }
    spans.extend(build_progress_bar(
        landed_count,
        total_count,
        if is_wide { 10 } else { 6 },
        theme,
    ));
    spans.push(Span::raw(format!(" {landed_count}/{total_count}  ")));
    match state.status {
        _ if !is_wide => {}
        RunStatus::Accepted => spans.extend(format_completed_stage("review")),
        RunStatus::Finished => spans.push(Span::styled("review", theme.get_style("accent"))),
        _ => spans.push(Span::styled("review", theme.get_style("muted"))),
    }
    spans
}

fn format_run_status(run: &OpenRun, shared: &SharedState) -> Vec<Span<'static>> {
    let theme = &shared.theme;
    let state = &run.state;
    let (label, role) = match (state.status, state.estimate_remaining_time(shared.now)) {
        _ if state.pending_accept.is_some() => {
            let progress = state.describe_accept_progress();
            (
                format!(
                    "accepting{}",
                    progress.map_or_default(|text| format!(": {text}"))
                ),
                "accent",
            )
        }
        (RunStatus::Running, Some(remaining_millis)) if remaining_millis >= 60_000 => (
            format!("~{} left", format_duration(remaining_millis)),
            "muted",
        ),
        (status, _) => (
            status.as_str().to_owned(),
            match status {
                RunStatus::Running | RunStatus::Rejected => "muted",
                RunStatus::Finished | RunStatus::Accepted => "good",
                RunStatus::Waiting | RunStatus::Paused | RunStatus::Stopped => "warning",
                RunStatus::Failed => "error",
            },
        ),
    };
    let mut spans = vec![Span::styled(label, theme.get_style(role))];
    let usage = state.budget.usage;
    let settings = &state.definition.settings;
    let cost = match (settings.budget_usd, settings.budget_tokens) {
        (Some(budget), _) if !usage.unpriced => {
            format!(
                "{} of ${}",
                usage.format_cost(),
                (budget * 100.0).round() / 100.0
            )
        }
        (_, Some(token_limit)) => format!(
            "{} of {}",
            format_token_count(usage.tokens.get_total()).trim_end_matches(" tokens"),
            format_token_count(token_limit)
        ),
        _ => usage.format_cost(),
    };
    // Omit a zero cost: command agents do not report usage.
    if usage.usd > 0.0 || usage.tokens.get_total() > 0 {
        spans.push(Span::raw(format!("   {cost}")));
    }
    match state.inbox.items.len() {
        0 => {}
        1 => spans.push(Span::styled(
            "   ● 1 needs you",
            theme.get_style("attention"),
        )),
        item_count => spans.push(Span::styled(
            format!("   ● {item_count} need you"),
            theme.get_style("attention"),
        )),
    }
    spans
}
