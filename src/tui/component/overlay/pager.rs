//! A scrollable read-only text overlay.

use crossterm::event::Event;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};

use super::OverlayResult;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;

pub(super) struct Pager {
    text: Paragraph<'static>,
    scroll: u16,
}

impl Pager {
    pub(super) fn new(lines: Vec<Line<'static>>) -> Self {
        Self {
            text: Paragraph::new(lines).wrap(Wrap { trim: false }),
            scroll: 0,
        }
    }

    pub(super) fn handle_input(
        &mut self,
        input: &Event,
        area: Rect,
        shared: &SharedState,
    ) -> OverlayResult {
        let step = match input {
            Event::Mouse(mouse) => widgets::get_wheel_action(*mouse),
            Event::Key(key) => match shared.keymap.find_navigation_action(*key) {
                None => return OverlayResult::Close,
                step => step,
            },
            _ => None,
        };
        let max_scroll = self.get_height(area.width).saturating_sub(area.height);
        if let Some(step) = step {
            self.scroll =
                widgets::move_index(self.scroll.into(), step, max_scroll.into(), area.height)
                    as u16;
        }
        OverlayResult::KeepOpen
    }

    pub(super) fn get_height(&self, width: u16) -> u16 {
        u16::try_from(self.text.line_count(width)).unwrap_or(u16::MAX / 2)
    }

    pub(super) fn render_page(&self, area: Rect, frame: &mut Frame) {
        frame.render_widget(self.text.clone().scroll((self.scroll, 0)), area);
        if self.scroll + area.height < self.get_height(area.width) {
            frame.render_widget(
                Line::raw(" more ↓ ").right_aligned(),
                Rect {
                    y: area.bottom(),
                    height: 1,
                    ..area
                },
            );
        }
    }
}
