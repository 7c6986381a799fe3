//! Modal overlays. They form a stack, and the top overlay receives all input.

mod pager;
mod picker;
mod text_input;

use crossterm::event::{Event, KeyCode, KeyModifiers};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::widgets::{Clear, Paragraph, Wrap};

pub(crate) use text_input::TextInput;

use super::shared_state::SharedState;
use super::widgets;
use crate::tui::component::dialog::{Dialog, DialogAnswer};
use crate::tui::style::keymap::Binding;
use pager::Pager;
use picker::Picker;

pub(crate) struct Overlay {
    title: String,
    /// Text shown above the content.
    description: String,
    kind: Kind,
}

enum Kind {
    Text(Box<TextInput>),
    Confirm(Box<Pager>),
    Pick(Box<Picker>),
    Page(Box<Pager>),
}

pub(crate) enum OverlayResult {
    KeepOpen,
    Close,
    Answer(DialogAnswer),
}

impl Overlay {
    pub(crate) fn from_dialog(dialog: Dialog, shared: &SharedState) -> Self {
        let without_annotations = |choices: Vec<String>| {
            choices
                .into_iter()
                .map(|choice| (choice, String::new()))
                .collect()
        };
        let (title, description, kind) = match dialog {
            Dialog::Text {
                title,
                description,
                initial: initial_text,
            } => (
                title,
                description,
                Kind::Text(Box::new(TextInput::new(&initial_text, &shared.theme))),
            ),
            Dialog::Confirm { title, question } => {
                let pager = Pager::new(widgets::sanitize_lines(&question, Default::default()));
                (title, String::new(), Kind::Confirm(Box::new(pager)))
            }
            Dialog::Pick { title, choices } => (
                title,
                String::new(),
                Kind::Pick(Box::new(Picker::new_filtered(
                    without_annotations(choices),
                    &shared.theme,
                ))),
            ),
            Dialog::Choose {
                title,
                description,
                choices,
            } => (
                title,
                description,
                Kind::Pick(Box::new(Picker::new_numbered(without_annotations(choices)))),
            ),
        };
        Self {
            title,
            description,
            kind,
        }
    }

    pub(crate) fn new_palette(bindings: &[Binding], shared: &SharedState) -> Self {
        let choices = bindings.iter().map(|binding| {
            (
                binding.help.clone(),
                binding.iter_key_names().next().unwrap_or_default(),
            )
        });
        Self::from_kind(
            "Commands",
            Kind::Pick(Box::new(Picker::new_filtered(
                choices.collect(),
                &shared.theme,
            ))),
        )
    }

    /// Creates a pager that shows `text`.
    pub(crate) fn new_pager(title: &str, text: &str) -> Self {
        Self::from_lines(title, widgets::sanitize_lines(text, Default::default()))
    }

    /// Creates a pager that shows `lines`.
    pub(crate) fn from_lines(title: &str, lines: Vec<ratatui::text::Line<'static>>) -> Self {
        Self::from_kind(title, Kind::Page(Box::new(Pager::new(lines))))
    }

    fn from_kind(title: &str, kind: Kind) -> Self {
        Self {
            title: title.to_owned(),
            description: String::new(),
            kind,
        }
    }

    pub(crate) fn handle_input(&mut self, input: &Event, shared: &SharedState) -> OverlayResult {
        let key = input.as_key_event().map(|key| (key.code, key.modifiers));
        if matches!(
            key,
            Some((KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL))
        ) {
            return OverlayResult::Close;
        }
        let area = self.compute_layout(shared).2;
        match &mut self.kind {
            Kind::Text(field) => field
                .handle_input(input)
                .map_or(OverlayResult::KeepOpen, |text| {
                    OverlayResult::Answer(DialogAnswer::Text(text))
                }),
            // Enter does not confirm, because it may be a repeat of the key that opened the dialog.
            Kind::Confirm(question_pager) => match key {
                Some((KeyCode::Char('y' | 'Y'), _)) => OverlayResult::Answer(DialogAnswer::Yes),
                Some((KeyCode::Char('n' | 'N' | 'q'), _)) => OverlayResult::Close,
                _ => {
                    question_pager.handle_input(input, split_confirmation_area(area)[0], shared);
                    OverlayResult::KeepOpen
                }
            },
            Kind::Pick(picker) => picker.handle_input(input, area, shared),
            Kind::Page(pager) => pager.handle_input(input, area, shared),
        }
    }

    pub(crate) fn get_footer_hints(&self) -> &'static [(&'static str, &'static str)] {
        match &self.kind {
            Kind::Text(_) => &[
                ("enter", "done"),
                ("alt-enter", "new line"),
                ("esc", "cancel"),
            ],
            Kind::Confirm(_) => &[("y", "yes"), ("n", "no")],
            Kind::Pick(_) => &[("enter", "choose"), ("↑↓", "move"), ("esc", "cancel")],
            Kind::Page(_) => &[("↑↓", "scroll"), ("esc", "close")],
        }
    }

    pub(crate) fn render_overlay(&self, shared: &SharedState, frame: &mut Frame) {
        let theme = &shared.theme;
        let (overlay_area, description_area, content_area) = self.compute_layout(shared);
        frame.render_widget(Clear, overlay_area);
        frame.render_widget(widgets::build_panel(&self.title, true, theme), overlay_area);
        frame.render_widget(self.build_description(), description_area);
        match &self.kind {
            Kind::Text(field) => field.render_input(content_area, theme, frame),
            Kind::Confirm(question_pager) => {
                let [question_area, hints_area] = split_confirmation_area(content_area);
                question_pager.render_page(question_area, frame);
                let format_key = |key| ratatui::text::Span::styled(key, theme.get_style("key"));
                frame.render_widget(
                    ratatui::text::Line::from_iter([
                        format_key("y"),
                        " yes   ".into(),
                        format_key("n"),
                        " no".into(),
                    ]),
                    hints_area,
                );
            }
            Kind::Pick(picker) => picker.render_picker(content_area, theme, frame),
            Kind::Page(pager) => pager.render_page(content_area, frame),
        }
    }

    fn build_description(&self) -> Paragraph<'static> {
        Paragraph::new(widgets::sanitize_lines(
            &self.description,
            Default::default(),
        ))
        .wrap(Wrap { trim: false })
    }

    /// Returns the areas of the overlay, of its description and of its content.
    fn compute_layout(&self, shared: &SharedState) -> (Rect, Rect, Rect) {
        let body = shared.get_body_area();
        let width = body.width.saturating_sub(4).min(76);
        let content_height = match &self.kind {
            Kind::Text(field) => field.get_height(width.saturating_sub(4)),
            Kind::Confirm(question_pager) => question_pager.get_height(width.saturating_sub(4)) + 2,
            Kind::Pick(picker) => picker.get_height(),
            Kind::Page(pager) => pager.get_height(width.saturating_sub(4)),
        };
        let available_height = body.height.saturating_sub(2);
        let content_height = content_height.min(if self.description.is_empty() {
            available_height
        } else {
            available_height.saturating_sub(3)
        });
        let description_height = if self.description.is_empty() {
            0
        } else {
            self.build_description()
                .line_count(width.saturating_sub(4))
                .min(200) as u16
                + 1
        };
        let description_height = description_height.min(available_height - content_height);
        let overlay_area = body.centered(
            Constraint::Length(width),
            Constraint::Length(description_height + content_height + 2),
        );
        let inner_area = widgets::get_inner_area(overlay_area);
        (
            overlay_area,
            Rect {
                height: description_height,
                ..inner_area
            },
            Rect {
                y: inner_area.y + description_height,
                height: content_height,
                ..inner_area
            },
        )
    }
}

/// Splits `area` between a confirmation's question and its key hints.
fn split_confirmation_area(area: Rect) -> [Rect; 2] {
    let layout = Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]);
    layout.spacing(1).areas(area)
}
