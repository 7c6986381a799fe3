use alacritty_terminal::event::VoidListener;
use alacritty_terminal::index::Line as RowIndex;
use alacritty_terminal::term::test::TermSize;
use alacritty_terminal::term::{Config, Term};

use super::*;

fn create_terminal(columns: u16, rows: u16, output: &str) -> TerminalEmulator {
    let mut terminal = TerminalEmulator::new(Size { columns, rows });
    terminal.process_output(output.as_bytes());
    terminal
}

fn get_row_texts(view: &TerminalView) -> Vec<String> {
    let get_text = |row: &TerminalRow| row.iter().map(|span| span.text.as_str()).collect();
    view.rows.iter().map(get_text).collect()
}

#[test]
fn scrollback_preserves_colours() {
    let terminal = create_terminal(
        10,
        2,
        "\x1b[1;31ma\x1b[0;48;2;255;254;3m主\x1b[me\u{301}\r\nb\r\nc",
    );
    assert_eq!(get_row_texts(&terminal.get_view(0)), ["b", "c"]);
    assert_eq!(
        terminal.get_view(0).cursor,
        Some(Cursor { column: 1, row: 1 })
    );
    let view = terminal.get_view(99);
    assert_eq!((view.scroll, view.max_scroll, view.cursor), (1, 1, None));
    let json = serde_json::to_string(&view.rows[0]).unwrap();
    insta::assert_snapshot!(json.replace('\u{301}', "'"), @r#"[{"text":"a","style":{"foreground":{"indexed":1},"bold":true}},{"text":"主","style":{"background":{"rgb":[255,254,3]}}},{"text":"e'"}]"#);
    assert_eq!(
        serde_json::from_str::<TerminalRow>(&json).unwrap(),
        view.rows[0]
    );
}

#[test]
fn text_joins_wrapped_rows() {
    let output = "abcd fghijklmn\r\nabcd主题\r\n\r\nend\r\n";
    assert_eq!(
        create_terminal(5, 3, output).to_text(),
        output.replace('\r', "")
    );
}

#[test]
fn terminal_queries_get_responses() {
    let mut terminal = create_terminal(20, 5, "\r\nab");
    let mut send_query =
        |query: &str| String::from_utf8(terminal.process_output(query.as_bytes())).unwrap();
    assert_eq!(send_query("\x1b[6n"), "\x1b[2;3R");
    assert_eq!(send_query("\x1b[?2026h\x1b[c"), "\x1b[?6c");
    assert_eq!(
        send_query("\x1b]11;?\x07"),
        "\x1b]11;rgb:0000/0000/0000\x07"
    );
    assert_eq!(
        send_query("\x1b]4;196;?\x07"),
        "\x1b]4;196;rgb:ffff/0000/0000\x07"
    );
    assert_eq!(send_query("\x1b[>1u\x1b[?u"), "\x1b[?1u");
    assert_eq!(send_query("\x1b]52;c;?\x07"), "");
}

#[test]
fn escape_sequences_set_input_modes() {
    assert_eq!(create_terminal(9, 3, "").get_modes(), Modes::default());
    let output = format!(
        "\x1b[?1;2004;1002;1006;1004;1049h{}",
        "\x1b[>5u".repeat(5000)
    );
    let expected = Modes {
        application_cursor: true,
        bracketed_paste: true,
        mouse: MouseReporting::Drag,
        mouse_encoding: MouseEncoding::Sgr,
        focus: true,
        kitty_keyboard: 5,
        alternate_screen: true,
    };
    assert_eq!(create_terminal(9, 3, &output).get_view(0).modes, expected);
}

#[test]
fn shrinking_preserves_text_with_alternate_screen() {
    for (enter, leave) in [("", ""), ("\x1b[?1049hx\n\n\n\n\n", "\x1b[?1049l")] {
        let mut terminal = create_terminal(
            20,
            5,
            &format!("first long line\r\ntwo\r\nthree\r\nfour{enter}"),
        );
        terminal.resize_screen(Size {
            columns: 6,
            rows: 2,
        });
        terminal.process_output(format!("{leave}\r\nfive").as_bytes());
        assert_eq!(
            terminal.to_text(),
            "first long line\ntwo\nthree\nfour\nfive\n"
        );
    }
}

#[test]
fn scrollback_is_bounded_in_rows_and_bytes() {
    let numbered_lines: String = (0..HISTORY_LINES + 11)
        .map(|n| format!("{n}\r\n"))
        .collect();
    let view = create_terminal(10, 2, &numbered_lines).get_view(usize::MAX);
    assert_eq!(
        (view.max_scroll, get_row_texts(&view)[0].as_str()),
        (HISTORY_LINES, "10")
    );

    let styled_output = "\x1b[38;2;1;2;3;48;2;1;2;3mx\x1b[38;2;4;5;6mx".repeat(100_000);
    let terminal = create_terminal(200, 2, &styled_output);
    let byte_count: usize = terminal.screen.scrollback.get_byte_count();
    assert!((scrollback::MAX_BYTES / 2..=scrollback::MAX_BYTES).contains(&byte_count));
}

#[test]
fn unterminated_escape_sequence_is_discarded() {
    let output = format!(
        "\x1b]0;{}\r\nback",
        "x".repeat(MAX_SEQUENCE_BYTES + (130 << 10))
    );
    assert!(
        create_terminal(80, 2, &output)
            .to_text()
            .ends_with("x\nback\n")
    );
}

const FRAGMENTS: [&str; 24] = [
    "a",
    "word ",
    "主",
    "e\u{301}",
    "\r\n",
    "\n",
    "\r",
    "\t",
    "\x08",
    "\x1b[32m",
    "\x1b[44m",
    "\x1b[m",
    "\x1b[2S",
    "\x1b[T",
    "\x1bM",
    "\x1bE",
    "\x1b[1;3r",
    "\x1b[2;4r",
    "\x1b[r",
    "\x1b[9;9H",
    "\x1b[K",
    "\x1b[?7l",
    "\x1b[?7h",
    "\x1b[?1049h\n\n\x1b[?1049l",
];

/// The cells of `line` without trailing blanks. The emulator converts the spacer before a wrapped
/// wide character to a blank when that character is overwritten, even in a row that has scrolled
/// off.
fn get_trimmed_cells(line: &PackedLine) -> Vec<(char, Style)> {
    let runs = line
        .iter_runs()
        .flat_map(|(style, text)| text.chars().map(move |c| (c, style)));
    let mut cells: Vec<_> = runs.collect();
    while cells.pop_if(|cell| cell.0 == ' ').is_some() {}
    cells
}

#[test]
fn scrollback_matches_reference_emulator() {
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..300 {
        let output: String = (0..150)
            .map(|_| FRAGMENTS[rng.usize(..FRAGMENTS.len())])
            .collect();
        let mut reference = Term::new(Config::default(), &TermSize::new(7, 4), VoidListener);
        Processor::<Unbuffered>::new().advance(&mut reference, output.as_bytes());
        let rows =
            (-(reference.history_size() as i32)..4).map(|row| &reference.grid()[RowIndex(row)]);
        let expected: Vec<_> = rows
            .map(|row| get_trimmed_cells(&PackedLine::from_cells(&row[..])))
            .collect();

        let screen = create_terminal(7, 4, &output).screen;
        let scrollback_rows = screen
            .scrollback
            .iter_lines(0)
            .map(|line| get_trimmed_cells(&line));
        let actual: Vec<_> = scrollback_rows
            .chain(screen.iter_lines().map(|line| get_trimmed_cells(&line)))
            .collect();
        assert_eq!(actual, expected, "{output:?}");
    }
}

#[test]
fn random_input_produces_printable_text() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut terminal = TerminalEmulator::new(Size::default());
    let mut log = Vec::new();
    for _ in 0..20_000 {
        let bytes = match rng.u8(..8) {
            0 => vec![rng.u8(..)],
            1 | 2 => format!("\x1b[{}{}", rng.u8(..12), rng.char('@'..='u')).into_bytes(),
            3 if rng.u8(..20) == 0 => {
                terminal.resize_screen(Size {
                    columns: rng.u16(..12),
                    rows: rng.u16(..6),
                });
                let view = terminal.get_view(rng.usize(..9));
                assert_eq!(view.rows.len(), usize::from(view.size.rows));
                assert!(!get_row_texts(&view).concat().contains(char::is_control));
                [&b"\x1b[?1049h"[..], b"\x1b[?1049l"][rng.usize(..2)].to_vec()
            }
            _ => FRAGMENTS[rng.usize(..FRAGMENTS.len())].into(),
        };
        terminal.process_output(&bytes);
        log.extend(bytes);
    }
    for text in [terminal.to_text(), to_plain_text(&log)] {
        assert_eq!(text, crate::base::text::strip_control_characters(&text));
    }
}

#[test]
fn plain_text_applies_overwrites() {
    let long_line = format!("{}\n", "x".repeat(5000));
    let many_lines = "line\n".repeat(20_000);
    for (log, expected) in [
        ("", ""),
        (
            "\x1b[31merror\x1b[m:\tbad\r\n\nnext",
            "error:\tbad\n\nnext\n",
        ),
        ("10%\r50%\r100%\r\ndone\r\n", "100%\ndone\n"),
        ("building a long name\r\x1b[Kok\n", "ok\n"),
        ("a 1\nb 1\n\x1b[2A\x1b[2Ka 2\n\x1b[2Kb 2\n", "a 2\nb 2\n"),
        (
            "failed\n\x1b[H\x1b[2J\x1b[3Jagain\x1b[2;3Hmore",
            "failed\nagain\n  more\n",
        ),
        ("\x1b]0;title\x07|\x08/\x08主", "主\n"),
        (&long_line, &long_line),
        (&many_lines, &many_lines),
    ] {
        assert_eq!(to_plain_text(log.as_bytes()), expected);
    }
}

#[test]
fn viewport_follows_output_unless_scrolled() {
    let mut terminal = TerminalEmulator::new(Size {
        columns: 10,
        rows: 6,
    });
    let small_size = Size {
        columns: 10,
        rows: 2,
    };
    terminal.process_output(b"a\r\nb\r\nc\r\n");
    assert_eq!(
        terminal.get_viewport(Scroll::End, small_size).rows[1][0].text,
        "c"
    );
    terminal.process_output(&b"more\r\n".repeat(50));
    assert_eq!(
        terminal.get_viewport(Scroll::At(1), small_size).rows[0][0].text,
        "b"
    );
}

#[test]
fn search_matches_wrapped_rows_and_scrollback() {
    let mut terminal = TerminalEmulator::new(Size {
        columns: 10,
        rows: 2,
    });
    terminal.process_output(b"one\r\n1234567Needle needle\r\n\r\n\r\nneedle");
    assert_eq!(terminal.search_rows(&SearchQuery::new("needle")), [1, 2, 5]);
    assert_eq!(terminal.search_rows(&SearchQuery::new("Needle")), [1]);
}

#[test]
fn reset_clears_modes_of_previous_program() {
    let mut terminal = TerminalEmulator::new(Size::default());
    terminal.process_output(b"half\x1b[?1049h\x1b[?1;1002;1006;2004h\x1b[>1u\x1b]0;unfinished");
    terminal.reset_for_next_program();
    terminal.process_output(b"next");
    assert_eq!(
        (terminal.get_modes(), terminal.to_text().as_str()),
        (Modes::default(), "half\nnext\n")
    );
}
