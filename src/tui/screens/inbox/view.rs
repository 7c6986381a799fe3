//! Renders the inbox list, and the selected item with its choices and evidence.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::{ChecklistView, InboxScreen, get_inbox_items};
use crate::base::text::{capitalize_first_letter, to_single_line};
use crate::domain::run::{InboxItem, InboxItemKind, InboxSubject, RunState, RunStatus};
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::component::widgets::{build_panel, get_inner_area};
use crate::tui::style::action::{GlobalAction, InboxAction, NavigationAction};

/// Minimum width at which the list is beside the item instead of above it.
const SIDE_BY_SIDE_MIN_WIDTH: u16 = 120;

pub(super) struct InboxLayout {
    pub list: Rect,
    item: Rect,
    text: Rect,
    choices: Rect,
    pub evidence: Rect,
}

pub(super) fn compute_layout(inbox: &InboxScreen, shared: &SharedState) -> InboxLayout {
    let item = inbox.get_selected_item(shared);
    let body = shared.get_body_area();
    let [list_area, item_area] = if body.width >= SIDE_BY_SIDE_MIN_WIDTH {
        Layout::horizontal([Constraint::Length(body.width / 3), Constraint::Fill(1)]).areas(body)
    } else {
        Layout::vertical([
            Constraint::Length(get_inbox_items(shared).len().min(4) as u16 + 2),
            Constraint::Fill(1),
        ])
        .areas(body)
    };
    let inner_area = get_inner_area(item_area);
    let choices_height = item.map_or(0, |item| {
        format_choices(item, shared).line_count(inner_area.width) as u16 + 1
    });
    let text_height = item.map_or(0, |item| {
        format_item_text(inbox, item, inner_area, shared)
            .line_count(inner_area.width)
            .min(999) as u16
            + 1
    });
    // A long request moves to the scrollable evidence area, so the user can read all of it before
    // approving.
    let is_long = item.is_some_and(|item| item.get_request_id().is_some())
        && text_height + choices_height > inner_area.height;
    let text_height = if is_long {
        0
    } else {
        text_height.min(inner_area.height.saturating_sub(choices_height))
    };
    let [text_area, choices_area, evidence_area] = Layout::vertical([
        Constraint::Length(text_height),
        Constraint::Length(choices_height),
        Constraint::Fill(1),
    ])
    .areas(inner_area);
    let has_evidence = is_long
        || item.is_some_and(|item| {
            item.get_kind() == InboxItemKind::Gate || !item.evidence.is_empty()
        });
    InboxLayout {
        list: list_area,
        item: item_area,
        text: text_area,
        choices: choices_area,
        evidence: if has_evidence {
            evidence_area
        } else {
            Rect::ZERO
        },
    }
}

pub(super) fn render_inbox(inbox: &InboxScreen, shared: &SharedState, frame: &mut Frame) {
    let theme = &shared.theme;
    let Some(state) = shared.get_run_state() else {
        return widgets::render_no_run_state(frame, shared, "Inbox");
    };
    let Some(item) = inbox.get_selected_item(shared) else {
        frame.render_widget(build_panel("Inbox", false, theme), shared.get_body_area());
        return widgets::render_empty_state(
            frame,
            get_inner_area(shared.get_body_area()),
            shared,
            "Nothing needs you",
            &format_next_step(state, shared),
        );
    };
    let areas = compute_layout(inbox, shared);
    frame.render_widget(
        build_panel(
            &format!("Inbox · {}", state.inbox.items.len()),
            false,
            theme,
        ),
        areas.list,
    );
    widgets::render_list(
        frame,
        get_inner_area(areas.list),
        theme,
        inbox.get_selected_index(shared),
        state.inbox.items.len(),
        |row| {
            let item = &state.inbox.items[row];
            let (symbol, role) = if item.get_kind() == InboxItemKind::Failure {
                ("✗", "error")
            } else {
                ("●", "attention")
            };
            let task_prefix = item
                .get_request_id()
                .and(item.task.as_ref())
                .map(|task| format!("{task}: "))
                .unwrap_or_default();
            let spans = vec![
                Span::styled(
                    format!("{symbol} {:11}", item.get_kind().as_str()),
                    theme.get_style(role),
                ),
                Span::raw(to_single_line(&(task_prefix + &item.text))),
            ];
            widgets::justify_spans(spans, Vec::new(), get_inner_area(areas.list).width)
        },
    );
    let title = [
        Some(capitalize_first_letter(item.get_kind().as_str())),
        item.task.as_ref().map(ToString::to_string),
    ];
    let mut block = build_panel(
        &title.into_iter().flatten().collect::<Vec<_>>().join(" · "),
        true,
        theme,
    );
    let (rows_above, rows_below) = inbox.evidence.count_hidden_rows(areas.evidence);
    if !areas.evidence.is_empty() && rows_above + rows_below > 0 {
        let key_labels = [NavigationAction::PageUp, NavigationAction::PageDown]
            .map(|step| shared.keymap.get_key_label(step))
            .join(" ");
        block = block.title_bottom(
            Line::styled(
                format!(" ↑{rows_above} ↓{rows_below} · {key_labels} "),
                theme.get_style("muted"),
            )
            .right_aligned(),
        );
    }
    frame.render_widget(block, areas.item);
    frame.render_widget(
        format_item_text(inbox, item, get_inner_area(areas.item), shared),
        areas.text,
    );
    frame.render_widget(format_choices(item, shared), areas.choices);
    inbox.evidence.render_evidence(areas.evidence, theme, frame);
}

fn format_item_text(
    inbox: &InboxScreen,
    item: &InboxItem,
    inner_area: Rect,
    shared: &SharedState,
) -> Paragraph<'static> {
    let theme = &shared.theme;
    let mut lines = widgets::sanitize_lines(&item.text, theme.get_style("strong"));
    lines.extend(
        item.get_options()
            .iter()
            .map(|option| Line::raw(format!("  · {}", to_single_line(option)))),
    );
    let gate_run_state = shared
        .get_run_state()
        .filter(|_| matches!(item.subject, InboxSubject::Gate { .. }));
    if let Some((state, index)) =
        gate_run_state.and_then(|state| Some((state, state.graph.get_index(item.task.as_ref()?)?)))
    {
        let passed_checks = state.tasks[index]
            .get_passed_checks()
            .unwrap_or_default()
            .iter();
        lines.extend(passed_checks.map(|check| {
            Line::styled(
                format!("✓ {}", to_single_line(check)),
                theme.get_style("good"),
            )
        }));
        let checklist = ChecklistView::from_item(item, shared).filter(|_| !inbox.shows_verdicts);
        lines.extend(
            checklist
                .iter()
                .flat_map(|view| view.format_summary_rows(inner_area, shared)),
        );
        lines.extend(
            (state.tasks[index].is_unchecked() && state.get_checkpoint_phase(index).is_none())
                .then(|| Line::styled("! no check was run", theme.get_style("warning"))),
        );
        let format_flag = |flag: &crate::domain::run::ReviewFlag| {
            Line::styled(
                to_single_line(&format!("! {} {}", flag.path, flag.kind.as_str())),
                theme.get_style("warning"),
            )
        };
        lines.extend(state.get_flags(index).iter().take(5).map(format_flag));
    }
    Paragraph::new(lines).wrap(Wrap { trim: false })
}

fn format_choices(item: &InboxItem, shared: &SharedState) -> Paragraph<'static> {
    let [approve, answer, deny] = item.get_choices();
    let allow_for_run =
        (item.get_kind() == InboxItemKind::Permission).then_some("allow for this run");
    let lacks_evidence = ChecklistView::from_item(item, shared)
        .is_some_and(|checklist| !checklist.list_completable_items().is_empty());
    let complete = lacks_evidence.then_some("give evidence");
    let choices = [
        (InboxAction::Complete, complete),
        (InboxAction::Approve, approve),
        (InboxAction::AllowForRun, allow_for_run),
        (InboxAction::Answer, answer),
        (InboxAction::Deny, deny),
    ]
    .into_iter()
    .filter_map(|(action, label)| Some((action, label?)));
    let spans = choices.flat_map(|(action, label)| {
        [
            Span::styled(
                shared.keymap.get_key_label(action),
                shared.theme.get_style("key"),
            ),
            Span::raw(format!(" {label}    ")),
        ]
    });
    Paragraph::new(Line::from_iter(spans)).wrap(Wrap { trim: true })
}

fn format_next_step(state: &RunState, shared: &SharedState) -> String {
    let get_key_label = |action: GlobalAction| shared.keymap.get_key_label(action);
    match state.status {
        RunStatus::Finished => format!(
            "The run has finished. Press {} to read its commits, and {} to accept them.",
            get_key_label(GlobalAction::Review),
            get_key_label(GlobalAction::Accept)
        ),
        RunStatus::Paused | RunStatus::Stopped => format!(
            "The run is {}. Press {} to resume.",
            state.status.as_str(),
            get_key_label(GlobalAction::Pause)
        ),
        RunStatus::Accepted | RunStatus::Rejected => {
            format!(
                "The run has ended. Press {} to start another.",
                get_key_label(GlobalAction::Runs)
            )
        }
        _ => format!(
            "Gates, questions and failures appear here, with one notification each. Press {} to watch the agents.",
            get_key_label(GlobalAction::Agents)
        ),
    }
}
