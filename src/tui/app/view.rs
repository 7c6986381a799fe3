//! Renders a frame.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Color;
use ratatui::widgets::{Clear, Paragraph, Wrap};

use super::model::Model;
use super::{footer, header};
use crate::client::MessageLevel;
use crate::tui::component::screen_id::ScreenId;
use crate::tui::component::widgets;

const MIN_TERMINAL_SIZE: (u16, u16) = (60, 14);
const MAX_VISIBLE_TOASTS: usize = 3;

impl Model {
    pub fn render_frame(&self, frame: &mut Frame) {
        let shared = &self.shared;
        let area = frame.area();
        if area.width < MIN_TERMINAL_SIZE.0 || area.height < MIN_TERMINAL_SIZE.1 {
            let text = format!(
                "The terminal is too small: {}×{}. cantata needs {}×{}.",
                area.width, area.height, MIN_TERMINAL_SIZE.0, MIN_TERMINAL_SIZE.1
            );
            frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: true }), area);
        } else if area.as_size() == shared.size {
            header::render_header(shared, self.current_screen, frame);
            self.screens
                .get_screen(self.current_screen)
                .render_screen(shared, frame);
            footer::render_footer(self, frame);
            self.render_toasts(frame);
            for (overlay, _) in &self.overlays {
                frame.buffer_mut().set_style(
                    shared.get_body_area(),
                    shared.theme.get_style("muted").not_bold(),
                );
                overlay.render_overlay(shared, frame);
            }
        }
        let text_style = shared.theme.get_style("text");
        for cell in &mut frame.buffer_mut().content {
            let resolve_colour = |colour: Color, default: Option<Color>| match colour {
                _ if shared.theme.colourless => Color::Reset,
                Color::Reset => default.unwrap_or_default(),
                colour => colour,
            };
            cell.fg = resolve_colour(cell.fg, text_style.fg);
            cell.bg = resolve_colour(cell.bg, text_style.bg);
        }
    }

    /// Renders the most recent notifications in the lower right corner of the body.
    fn render_toasts(&self, frame: &mut Frame) {
        let theme = &self.shared.theme;
        let body = self.shared.get_body_area();
        let mut bottom = body.bottom() - 1;
        for toast in self
            .toasts
            .iter()
            .rev()
            .filter(|toast| toast.is_visible)
            // The Inbox screen already lists these items, and a toast would cover its evidence.
            .filter(|toast| {
                toast.level != MessageLevel::ActionRequired
                    || self.current_screen != ScreenId::Inbox
            })
            .take(MAX_VISIBLE_TOASTS)
        {
            let paragraph = Paragraph::new(widgets::sanitize_lines(
                &toast.text,
                theme.get_style("text"),
            ))
            .wrap(Wrap { trim: false });
            let width = paragraph
                .line_width()
                .min(usize::from((body.width - 8).min(72))) as u16;
            let height = paragraph.line_count(width).min(8) as u16 + 2;
            let Some(y) = bottom.checked_sub(height).filter(|y| *y >= body.y) else {
                break;
            };
            let area = Rect::new(body.right() - width - 6, y, width + 4, height);
            frame.render_widget(Clear, area);
            frame.render_widget(
                paragraph.block(
                    widgets::build_panel("", false, theme)
                        .border_style(theme.get_level_style(toast.level)),
                ),
                area,
            );
            bottom = y;
        }
    }
}
