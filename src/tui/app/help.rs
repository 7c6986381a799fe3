//! The text of the key help and of the notification history.

use ratatui::text::{Line, Span};

use super::model::Model;
use crate::base::text::format_duration;
use crate::domain::run::TaskStatus;
use crate::tui::component::widgets;
use crate::tui::style::action::KeymapSection;

const KEY_COLUMN_WIDTH: usize = 20;

pub(super) fn format_key_help(model: &Model) -> Vec<Line<'static>> {
    let theme = &model.shared.theme;
    let keymap = &model.shared.keymap;
    let sections = [
        (
            model.current_screen.get_title(),
            model
                .screens
                .get_screen(model.current_screen)
                .get_keymap_section(),
        ),
        ("Everywhere", KeymapSection::Global),
        ("Moving", KeymapSection::Move),
    ];
    let mut lines = Vec::new();
    for (title, section) in sections
        .into_iter()
        .filter(|(_, section)| keymap.iter_section_bindings(*section).next().is_some())
    {
        lines.push(Line::styled(title, theme.get_style("title")));
        for binding in keymap.iter_section_bindings(section) {
            let keys = binding.iter_key_names().collect::<Vec<_>>().join(" ");
            let keys = if keys.is_empty() {
                Span::styled(
                    format!("  {:KEY_COLUMN_WIDTH$}", "in the palette"),
                    theme.get_style("muted"),
                )
            } else {
                Span::styled(
                    format!("  {keys:KEY_COLUMN_WIDTH$}"),
                    theme.get_style("key"),
                )
            };
            lines.push(Line::from_iter([keys, Span::raw(binding.help.clone())]));
        }
        lines.push(Line::default());
    }
    use TaskStatus::{
        Blocked, Cancelled, Checking, Failed, Landed, NeedsYou, Paused, Waiting, Working,
    };
    let legend = [
        Waiting,
        Working,
        Checking,
        NeedsYou,
        Paused,
        Landed,
        Failed,
        Blocked,
        TaskStatus::Stale,
        Cancelled,
    ];
    lines.push(Line::styled("A task's state", theme.get_style("title")));
    let format_legend_entry = |status: &TaskStatus| {
        Span::styled(
            format!("  {} {:10}", status.get_symbol(), status.as_str()),
            theme.get_status_style(*status).not_crossed_out(),
        )
    };
    lines.extend(
        legend
            .chunks(3)
            .map(|row| Line::from_iter(row.iter().map(format_legend_entry))),
    );
    lines
}

pub(super) fn format_notifications(model: &Model) -> Vec<Line<'static>> {
    let shared = &model.shared;
    let mut lines = Vec::new();
    for toast in model.toasts.iter().rev() {
        lines.push(Line::styled(
            format!(
                "{} ago",
                format_duration(shared.now.saturating_sub(toast.created_at))
            ),
            shared.theme.get_style("muted"),
        ));
        lines.extend(widgets::sanitize_lines(
            &toast.text,
            shared.theme.get_level_style(toast.level),
        ));
    }
    if lines.is_empty() {
        lines.push(Line::raw("No notifications."));
    }
    lines
}
