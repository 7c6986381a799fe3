//! A list from which one item is selected, by fuzzy filter or by number.

use crossterm::event::{Event, KeyCode, KeyModifiers};
use nucleo_matcher::pattern::{CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Matcher, Utf32Str};
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::text::Span;

use super::{OverlayResult, TextInput};
use crate::base::text::to_single_line;
use crate::tui::component::dialog::DialogAnswer;
use crate::tui::component::shared_state::SharedState;
use crate::tui::component::widgets;
use crate::tui::style::action::NavigationAction;
use crate::tui::style::theme::Theme;

const MAX_ROWS: usize = 14;

pub(super) struct Picker {
    /// The text of each choice, and its right-aligned annotation.
    choices: Vec<(String, String)>,
    /// Indexes of the matching choices, by descending score.
    matches: Vec<usize>,
    selected: usize,
    filter: Option<TextInput>,
}

impl Picker {
    pub(super) fn new_numbered(choices: Vec<(String, String)>) -> Self {
        Self {
            matches: (0..choices.len()).collect(),
            choices,
            selected: 0,
            filter: None,
        }
    }

    pub(super) fn new_filtered(choices: Vec<(String, String)>, theme: &Theme) -> Self {
        Self {
            filter: Some(TextInput::new("", theme)),
            ..Self::new_numbered(choices)
        }
    }

    pub(super) fn handle_input(
        &mut self,
        input: &Event,
        area: Rect,
        shared: &SharedState,
    ) -> OverlayResult {
        let list_area = self.get_list_area(area);
        let to_result = |row: Option<&usize>| {
            row.map_or(OverlayResult::KeepOpen, |choice| {
                OverlayResult::Answer(DialogAnswer::Picked(*choice))
            })
        };
        let step = match input {
            Event::Mouse(mouse) => {
                match widgets::find_clicked_row(
                    *mouse,
                    list_area,
                    self.selected,
                    self.matches.len(),
                ) {
                    Some(row) => return to_result(self.matches.get(row)),
                    None => widgets::get_wheel_action(*mouse),
                }
            }
            Event::Key(key) => match (key.code, key.modifiers, &self.filter) {
                (KeyCode::Enter, ..) => return to_result(self.matches.get(self.selected)),
                (KeyCode::Char(digit @ '1'..='9'), _, None) => {
                    return to_result(self.matches.get(digit as usize - '1' as usize));
                }
                (KeyCode::Tab, ..) | (KeyCode::Char('n'), KeyModifiers::CONTROL, _) => {
                    Some(NavigationAction::Down)
                }
                (KeyCode::BackTab, ..) | (KeyCode::Char('p'), KeyModifiers::CONTROL, _) => {
                    Some(NavigationAction::Up)
                }
                (KeyCode::Char(_) | KeyCode::Left | KeyCode::Right, _, Some(_)) => None,
                _ => shared.keymap.find_navigation_action(*key),
            },
            _ => None,
        };
        if let Some(step) = step {
            self.selected = widgets::move_index(
                self.selected,
                step,
                self.matches.len().saturating_sub(1),
                list_area.height,
            );
        } else if let Some(filter) = &mut self.filter {
            let previous_query = filter.get_text();
            filter.handle_input(input);
            let query = filter.get_text();
            if query != previous_query {
                self.apply_filter(&query);
            }
        }
        OverlayResult::KeepOpen
    }

    fn apply_filter(&mut self, query: &str) {
        let pattern = Pattern::parse(query, CaseMatching::Ignore, Normalization::Smart);
        let mut matcher = Matcher::default();
        let mut buffer = Vec::new();
        let mut compute_score =
            |text: &str| pattern.score(Utf32Str::new(text, &mut buffer), &mut matcher);
        let mut scored_choices: Vec<(usize, u32)> = self
            .choices
            .iter()
            .enumerate()
            .filter_map(|(index, (text, _))| Some((index, compute_score(text)?)))
            .collect();
        scored_choices.sort_by_key(|(_, score)| std::cmp::Reverse(*score));
        self.matches = scored_choices.into_iter().map(|(index, _)| index).collect();
        self.selected = 0;
    }

    pub(super) fn get_height(&self) -> u16 {
        self.choices.len().clamp(1, MAX_ROWS) as u16 + self.get_filter_height()
    }

    fn get_filter_height(&self) -> u16 {
        if self.filter.is_some() { 2 } else { 0 }
    }

    fn get_list_area(&self, area: Rect) -> Rect {
        Rect {
            y: area.y + self.get_filter_height(),
            height: area.height.saturating_sub(self.get_filter_height()),
            ..area
        }
    }

    pub(super) fn render_picker(&self, area: Rect, theme: &Theme, frame: &mut Frame) {
        if let Some(filter) = &self.filter {
            filter.render_input(Rect { height: 1, ..area }, theme, frame);
        }
        let list_area = self.get_list_area(area);
        if self.matches.is_empty() {
            frame.render_widget(
                Span::styled("Nothing matches", theme.get_style("muted")),
                list_area,
            );
        }
        widgets::render_list(
            frame,
            list_area,
            theme,
            Some(self.selected),
            self.matches.len(),
            |row| {
                let (text, annotation) = &self.choices[self.matches[row]];
                let number = if self.filter.is_none() {
                    format!("{} ", row + 1)
                } else {
                    String::new()
                };
                let left_spans = vec![
                    Span::styled(number, theme.get_style("key")),
                    Span::raw(to_single_line(text)),
                ];
                widgets::justify_spans(
                    left_spans,
                    vec![Span::styled(annotation.as_str(), theme.get_style("key"))],
                    list_area.width,
                )
            },
        );
    }
}
