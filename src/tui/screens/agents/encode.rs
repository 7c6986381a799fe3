//! Encodes key, paste and mouse events as the bytes that a terminal sends to a program.

use crossterm::event::Event as Input;
use ratatui::layout::{Position, Rect};
use terminput::{
    Encoding, Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, KittyFlags, MouseEvent,
    MouseEventKind, ScrollDirection,
};

use crate::base::terminal::{Modes, MouseEncoding, MouseReporting};

/// Encodes `input` for a program with `modes` whose screen is rendered in `area`. Returns `None` if
/// the program has not enabled that kind of input.
pub(super) fn encode_input(input: Input, modes: Modes, area: Rect) -> Option<Vec<u8>> {
    match terminput_crossterm::to_terminput(input).ok()? {
        Event::Key(key) => encode_key(key, modes),
        Event::Paste(text) => Some(encode_paste(&text, modes)),
        Event::Mouse(event) => encode_mouse(event, modes, area),
        focus_event => encode_event(&focus_event, Encoding::Xterm).filter(|_| modes.focus),
    }
}

fn encode_key(mut key: KeyEvent, modes: Modes) -> Option<Vec<u8>> {
    key.kind = KeyEventKind::Press;
    let flags = KittyFlags::from_bits_truncate(modes.kitty_keyboard << 1);
    let reports_all_keys = flags.contains(KittyFlags::REPORT_ALL_KEYS_AS_ESCAPE_CODES);
    let uses_kitty_protocol =
        reports_all_keys || flags.contains(KittyFlags::DISAMBIGUATE_ESCAPE_CODES);
    let is_unmodified = key.modifiers.is_empty();
    let uses_legacy_encoding = match key.code {
        KeyCode::Enter | KeyCode::Tab | KeyCode::Backspace => is_unmodified && !reports_all_keys,
        KeyCode::PageUp | KeyCode::PageDown => true,
        _ => false,
    };
    if uses_kitty_protocol && !uses_legacy_encoding {
        return encode_event(&Event::Key(key), Encoding::Kitty(flags));
    }
    if let KeyCode::Char(character) = key.code
        && key.modifiers.contains(KeyModifiers::CTRL)
    {
        key.modifiers -= KeyModifiers::CTRL | KeyModifiers::SHIFT;
        key.code = KeyCode::Char(to_control_character(character));
    }
    let mut encoded = encode_event(&Event::Key(key), Encoding::Xterm)?;
    if let [0x1b, introducer @ b'[', b'A'..=b'D' | b'H' | b'F'] = &mut encoded[..]
        && modes.application_cursor
    {
        *introducer = b'O';
    }
    Some(encoded)
}

/// Returns the control code for Ctrl plus `character`. The encoder maps only letters.
fn to_control_character(character: char) -> char {
    match character {
        '@'..='_' | 'a'..='z' | ' ' => char::from(character as u8 & 0x1f),
        '2' => '\0',
        '3'..='7' => char::from(character as u8 - b'3' + 0x1b),
        '/' | '-' => '\x1f',
        '8' | '?' => '\x7f',
        other => other,
    }
}

/// Strips ESC and ETX from a bracketed paste, because they could terminate it early and the rest
/// would be interpreted as key presses.
fn encode_paste(text: &str, modes: Modes) -> Vec<u8> {
    let text = text.replace("\r\n", "\r").replace('\n', "\r");
    if modes.bracketed_paste {
        format!("\x1b[200~{}\x1b[201~", text.replace(['\x1b', '\x03'], "")).into_bytes()
    } else {
        text.into_bytes()
    }
}

fn encode_mouse(mut event: MouseEvent, modes: Modes, area: Rect) -> Option<Vec<u8>> {
    let encode_arrow_key =
        |code| encode_key(KeyEvent::new(code), modes).filter(|_| modes.alternate_screen);
    let is_inside = area.contains(Position::new(event.column, event.row));
    let is_reported = match (event.kind, modes.mouse) {
        (MouseEventKind::Scroll(ScrollDirection::Up), MouseReporting::Off) => {
            return encode_arrow_key(KeyCode::Up);
        }
        (MouseEventKind::Scroll(ScrollDirection::Down), MouseReporting::Off) => {
            return encode_arrow_key(KeyCode::Down);
        }
        (_, MouseReporting::Off) => false,
        (MouseEventKind::Moved, reporting) => is_inside && reporting == MouseReporting::Motion,
        (MouseEventKind::Drag(_), reporting) => reporting != MouseReporting::Click,
        (MouseEventKind::Up(_), _) => true,
        _ => is_inside,
    };
    event.column = event
        .column
        .saturating_sub(area.x)
        .min(area.width.saturating_sub(1));
    event.row = event
        .row
        .saturating_sub(area.y)
        .min(area.height.saturating_sub(1));
    let sgr_sequence =
        encode_event(&Event::Mouse(event), Encoding::Xterm).filter(|_| is_reported)?;
    if modes.mouse_encoding == MouseEncoding::Sgr {
        return Some(sgr_sequence);
    }
    // The legacy encodings have the same three parameters, and use button 3 for every release.
    let button: u32 = str::from_utf8(&sgr_sequence[3..])
        .ok()?
        .split(';')
        .next()?
        .parse()
        .ok()?;
    let release_bits = if matches!(event.kind, MouseEventKind::Up(_)) {
        3
    } else {
        0
    };
    let mut encoded = b"\x1b[M".to_vec();
    for parameter in [
        button | release_bits,
        u32::from(event.column) + 1,
        u32::from(event.row) + 1,
    ] {
        match modes.mouse_encoding {
            MouseEncoding::Utf8 => {
                encoded.extend(char::from_u32(parameter + 32)?.to_string().bytes())
            }
            _ => encoded.push(u8::try_from(parameter + 32).ok()?),
        }
    }
    Some(encoded)
}

fn encode_event(event: &Event, encoding: Encoding) -> Option<Vec<u8>> {
    let mut buffer = [0; 64];
    let length = event.encode(&mut buffer, encoding).ok()?;
    Some(buffer[..length].to_vec())
}

#[cfg(test)]
mod tests {
    use crossterm::event::{
        KeyCode as Key, KeyModifiers as Modifiers, MouseButton, MouseEventKind as Kind,
    };

    use super::*;
    use crate::base::terminal::{Size, TerminalEmulator};

    /// Returns the encoding of `input` for a program that has printed the sequence `setup`.
    fn encode_after_setup(setup: &str, input: Input) -> String {
        let mut terminal = TerminalEmulator::new(Size::default());
        terminal.process_output(setup.as_bytes());
        String::from_utf8(
            encode_input(input, terminal.get_modes(), Rect::new(0, 3, 80, 20)).unwrap_or_default(),
        )
        .unwrap()
    }

    #[test]
    fn key_encoding_follows_terminal_modes() {
        let application_cursor_setup = "\x1b[?1h";
        let kitty_setup = "\x1b[>1u";
        for (setup, code, modifiers, expected) in [
            ("", Key::Char('é'), Modifiers::NONE, "é"),
            ("", Key::Char('A'), Modifiers::SHIFT, "A"),
            ("", Key::Char('c'), Modifiers::CONTROL, "\x03"),
            ("", Key::Char('\\'), Modifiers::CONTROL, "\x1c"),
            ("", Key::Char('4'), Modifiers::CONTROL, "\x1c"),
            ("", Key::Char(' '), Modifiers::CONTROL, "\0"),
            ("", Key::Char('b'), Modifiers::ALT, "\x1bb"),
            (
                "",
                Key::Char('b'),
                Modifiers::ALT | Modifiers::CONTROL,
                "\x1b\x02",
            ),
            ("", Key::Esc, Modifiers::NONE, "\x1b"),
            ("", Key::Enter, Modifiers::SHIFT, "\r"),
            ("", Key::Enter, Modifiers::ALT, "\x1b\r"),
            ("", Key::BackTab, Modifiers::SHIFT, "\x1b[Z"),
            ("", Key::Backspace, Modifiers::NONE, "\x7f"),
            ("", Key::Up, Modifiers::NONE, "\x1b[A"),
            ("", Key::F(5), Modifiers::SHIFT, "\x1b[15;2~"),
            (application_cursor_setup, Key::Up, Modifiers::NONE, "\x1bOA"),
            (
                application_cursor_setup,
                Key::Left,
                Modifiers::CONTROL,
                "\x1b[1;5D",
            ),
            (kitty_setup, Key::Enter, Modifiers::SHIFT, "\x1b[13;2u"),
            (kitty_setup, Key::Enter, Modifiers::NONE, "\r"),
            (kitty_setup, Key::Esc, Modifiers::NONE, "\x1b[27u"),
            (
                kitty_setup,
                Key::Char('c'),
                Modifiers::CONTROL,
                "\x1b[99;5u",
            ),
            (kitty_setup, Key::PageUp, Modifiers::NONE, "\x1b[5~"),
        ] {
            let key = Input::Key(crossterm::event::KeyEvent::new(code, modifiers));
            assert_eq!(
                encode_after_setup(setup, key),
                expected,
                "{code:?} {modifiers:?} after {setup:?}"
            );
        }
    }

    #[test]
    fn bracketed_paste_strips_escape_bytes() {
        let create_paste_event = || Input::Paste("a\nb\x1b[201~".into());
        assert_eq!(
            encode_after_setup("\x1b[?2004h", create_paste_event()),
            "\x1b[200~a\rb[201~\x1b[201~"
        );
        assert_eq!(
            encode_after_setup("", create_paste_event()),
            "a\rb\x1b[201~"
        );
    }

    #[test]
    fn mouse_and_focus_events_require_reporting_mode() {
        let create_mouse_event = |kind| {
            Input::Mouse(crossterm::event::MouseEvent {
                kind,
                column: 4,
                row: 5,
                modifiers: Modifiers::NONE,
            })
        };
        let left_button = MouseButton::Left;
        assert_eq!(
            encode_after_setup("", create_mouse_event(Kind::Down(left_button))),
            ""
        );
        assert_eq!(
            encode_after_setup(
                "\x1b[?1000;1006h",
                create_mouse_event(Kind::Down(left_button))
            ),
            "\x1b[<0;5;3M"
        );
        assert_eq!(
            encode_after_setup(
                "\x1b[?1000;1006h",
                create_mouse_event(Kind::Drag(left_button))
            ),
            ""
        );
        assert_eq!(
            encode_after_setup("\x1b[?1000h", create_mouse_event(Kind::Up(left_button))),
            "\x1b[M#%#"
        );
        assert_eq!(
            encode_after_setup("\x1b[?1049h", create_mouse_event(Kind::ScrollUp)),
            "\x1b[A"
        );
        assert_eq!(encode_after_setup("", Input::FocusGained), "");
        assert_eq!(
            encode_after_setup("\x1b[?1004h", Input::FocusGained),
            "\x1b[I"
        );
    }
}
