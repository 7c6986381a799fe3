//! The footer, which lists the keys of the enabled actions.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use super::model::Model;
use crate::domain::run::{RunMode, RunStatus};
use crate::tui::component::screen_id::ScreenId;
use crate::tui::style::action::{Action, GlobalAction};
use crate::tui::style::keymap::Binding;

const GAP: &str = "  ";

pub(crate) fn render_footer(model: &Model, frame: &mut Frame) {
    let theme = &model.shared.theme;
    let size = model.shared.size;
    let hints = match model.overlays.last() {
        Some((overlay, _)) => overlay
            .get_footer_hints()
            .iter()
            .map(|(key, label)| ((*key).to_owned(), (*label).to_owned()))
            .collect(),
        None => get_footer_hints(model),
    };
    let spans = hints.into_iter().flat_map(|(key, label)| {
        [
            Span::styled(key, theme.get_style("key")),
            Span::raw(format!(" {label}{GAP}")),
        ]
    });
    frame.render_widget(
        Line::from_iter(spans),
        Rect::new(1, size.height - 1, size.width - 1, 1),
    );
}

/// Returns (key, label) pairs, omitting those of lowest priority until the rest fit the width.
fn get_footer_hints(model: &Model) -> Vec<(String, String)> {
    let shared = &model.shared;
    let screen = model.screens.get_screen(model.current_screen);
    let (screen_bindings, global_bindings) = model.get_enabled_bindings();
    let is_finished =
        (shared.get_run_state()).is_some_and(|state| state.status == RunStatus::Finished);
    let build_hint = |binding: &Binding, rank: usize| {
        let label = match (binding.action, shared.get_run_state()) {
            (Action::Global(GlobalAction::Pause), Some(state)) if state.mode != RunMode::Active => {
                Some("resume")
            }
            (Action::Global(GlobalAction::Quit), Some(state))
                if state.is_busy() && shared.size.width >= 120 =>
            {
                Some("leave (agents continue)")
            }
            (Action::Global(GlobalAction::Review), _)
                if is_finished && model.current_screen != ScreenId::Review =>
            {
                Some("review")
            }
            (Action::Global(GlobalAction::Stack), _) if is_finished => Some("pull requests"),
            (Action::Global(_), _) => None,
            (action, _) => screen.get_footer_hint(action, shared),
        };
        Some((
            binding.iter_key_names().next()?,
            label.or(binding.hint.as_deref())?.to_owned(),
            rank,
        ))
    };
    // Hints with the highest rank are removed first.
    let get_global_rank = |binding: &Binding| match binding.action {
        Action::Global(GlobalAction::Help | GlobalAction::Quit) => 0,
        Action::Global(
            GlobalAction::NextDecision | GlobalAction::Accept | GlobalAction::Review,
        ) => 3,
        Action::Global(GlobalAction::Stack) => 6,
        _ => 7,
    };
    let screen_hints = screen_bindings
        .iter()
        .filter_map(|binding| build_hint(binding, 0))
        .enumerate()
        .map(|(index, (key, label, _))| (key, label, 2 * index + 1));
    let mut hints: Vec<_> = screen_hints
        .chain(
            global_bindings
                .iter()
                .filter_map(|binding| build_hint(binding, get_global_rank(binding))),
        )
        .collect();
    let measure_width = |hints: &[(String, String, usize)]| {
        hints
            .iter()
            .map(|(key, label, _)| key.width() + 1 + label.width() + GAP.len())
            .sum::<usize>()
    };
    while measure_width(&hints) > usize::from(shared.size.width) + 1 && hints.len() > 1 {
        let lowest_priority_index = (0..hints.len())
            .max_by_key(|&index| hints[index].2)
            .unwrap_or_default();
        hints.remove(lowest_priority_index);
    }
    hints
        .into_iter()
        .map(|(key, label, _)| (key, label))
        .collect()
}
