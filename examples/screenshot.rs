//! Generates the README's screenshot from the real TUI, during the demo.
//!
//! `cargo build && cargo run --example screenshot > docs/cockpit.svg`

use std::error::Error;
use std::fmt::Write;

use cantata::base::terminal::{Colour, Size, Style, TerminalEmulator, TerminalView};
use cantata::infra::process::{Command, Environment, ProcessSpawner};
use tokio::io::AsyncReadExt;
use unicode_width::UnicodeWidthChar;

const TERMINAL_SIZE: Size = Size {
    columns: 132,
    rows: 30,
};
/// The screenshot is the last frame that contains this text.
const CAPTURE_TEXT: &str = "1/7";
/// Pairs of a trigger text and the keys to send when the screen first contains it.
const KEY_TRIGGERS: [(&str, &str); 5] = [
    ("Press Enter", "\n"),
    ("The spec is written", "n"),
    ("Gate · spec", "a"),
    ("Gate · plan", "a5"),
    ("A accept", "q"),
];
const END_OF_FRAME: &[u8] = b"\x1b[?2026l";
const CELL_SIZE: (usize, usize) = (9, 19);
const MARGIN: usize = 12;
const FOREGROUND: &str = "#d4d8e0";
const BACKGROUND: &str = "#171a21";
const PALETTE: [&str; 8] = [
    "#3d4455", "#f07c84", "#8fce88", "#e6c07b", "#7ab0f5", "#d79bf0", "#62c8d0", FOREGROUND,
];

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let home = tempfile::tempdir()?;
    std::fs::create_dir(home.path().join("cantata"))?;
    std::fs::write(home.path().join("cantata/config.toml"), "theme = 'dark'")?;
    let program = std::env::current_exe()?.with_file_name("../cantata");
    let command = Command::new(program, home.path()).args(["demo", "jot"]);
    let command = command
        .env("XDG_CONFIG_HOME", home.path())
        .env("XDG_DATA_HOME", home.path())
        .env("NO_COLOR", "");
    let mut pty = ProcessSpawner::new(Environment::from_current_process()).spawn_in_pty(
        &command,
        TERMINAL_SIZE.columns,
        TERMINAL_SIZE.rows,
    )?;
    let mut terminal = TerminalEmulator::new(TERMINAL_SIZE);
    let mut buffer = vec![0; 1 << 16];
    let mut screenshot = None;
    let mut triggers = KEY_TRIGGERS.iter().peekable();
    while let Ok(byte_count @ 1..) = pty.reader.read(&mut buffer).await {
        terminal.process_output(&buffer[..byte_count]);
        let screen = terminal.to_text();
        if buffer[..byte_count].ends_with(END_OF_FRAME) && screen.contains(CAPTURE_TEXT) {
            screenshot = Some(terminal.get_view(0));
        }
        if let Some((_, keys)) = triggers.next_if(|(trigger, _)| screen.contains(trigger)) {
            pty.input.send_bytes(keys.as_bytes().into());
        }
    }
    pty.process.terminate_tree().await;
    print!(
        "{}",
        render_svg(&screenshot.ok_or("no frame of the demo contained the capture text")?)?
    );
    Ok(())
}

fn render_svg(view: &TerminalView) -> Result<String, std::fmt::Error> {
    let width = usize::from(TERMINAL_SIZE.columns) * CELL_SIZE.0 + 2 * MARGIN;
    let height = usize::from(TERMINAL_SIZE.rows) * CELL_SIZE.1 + 2 * MARGIN;
    let mut background_layer = String::new();
    let mut text_layer = String::new();
    for (row, spans) in view.rows.iter().enumerate() {
        let mut x = MARGIN;
        let y = MARGIN + row * CELL_SIZE.1;
        for span in spans {
            let (foreground, background) = resolve_colours(span.style);
            let start_x = x;
            let mut words = Vec::<(usize, String)>::new();
            for character in span.text.chars() {
                if let Some(path_attributes) = get_path_attributes(character) {
                    writeln!(
                        text_layer,
                        r#"<path transform="translate({x} {y})" stroke="{foreground}" fill="none" {path_attributes}/>"#
                    )?;
                } else if character != ' ' {
                    // Each word has its own x coordinate, so that the font's glyph widths cannot
                    // shift a column.
                    match words
                        .last_mut()
                        .filter(|(word_x, word)| word_x + word.chars().count() * CELL_SIZE.0 == x)
                    {
                        Some((_, word)) => word.push(character),
                        None => words.push((x, character.to_string())),
                    }
                }
                x += character.width().unwrap_or_default() * CELL_SIZE.0;
            }
            if background != BACKGROUND {
                writeln!(
                    background_layer,
                    r#"<rect x="{start_x}" y="{y}" width="{}" height="{}" fill="{background}"/>"#,
                    x - start_x,
                    CELL_SIZE.1
                )?;
            }
            for (x, text) in words {
                let weight = if span.style.bold {
                    r#" font-weight="bold""#
                } else {
                    ""
                };
                let opacity = if span.style.dim {
                    r#" opacity=".6""#
                } else {
                    ""
                };
                let text = text.replace('&', "&amp;").replace('<', "&lt;");
                writeln!(
                    text_layer,
                    r#"<text x="{x}" y="{}" fill="{foreground}"{weight}{opacity}>{text}</text>"#,
                    y + 14
                )?;
            }
        }
    }
    let font = "font-family=\"'DejaVu Sans Mono',Menlo,Consolas,monospace\" font-size=\"15\"";
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {height}\" width=\"{width}\" {font}>\n\
         <rect width=\"{width}\" height=\"{height}\" rx=\"8\" fill=\"{BACKGROUND}\"/>\n{background_layer}{text_layer}</svg>\n"
    ))
}

/// Returns the SVG path attributes for a box-drawing or block `character`. Font glyphs would leave
/// gaps between cells.
fn get_path_attributes(character: char) -> Option<&'static str> {
    Some(match character {
        '─' => r#"d="M0 9.5H9""#,
        '│' => r#"d="M4.5 0V19""#,
        '╭' => r#"d="M9 9.5Q4.5 9.5 4.5 14V19""#,
        '╮' => r#"d="M0 9.5Q4.5 9.5 4.5 14V19""#,
        '╰' => r#"d="M9 9.5Q4.5 9.5 4.5 5V0""#,
        '╯' => r#"d="M0 9.5Q4.5 9.5 4.5 5V0""#,
        '█' => r#"d="M0 9.5H9.2" stroke-width="11""#,
        '░' => r#"d="M0 9.5H9" stroke-width="11" opacity=".3""#,
        _ => return None,
    })
}

fn resolve_colours(style: Style) -> (String, String) {
    let to_css_colour = |colour: Colour, default: &str| match colour {
        Colour::Default => default.to_owned(),
        Colour::Indexed(index) => PALETTE[usize::from(index) % PALETTE.len()].to_owned(),
        Colour::Rgb(red, green, blue) => format!("#{red:02x}{green:02x}{blue:02x}"),
    };
    let foreground = to_css_colour(style.foreground, FOREGROUND);
    let background = to_css_colour(style.background, BACKGROUND);
    if style.inverse {
        (background, foreground)
    } else {
        (foreground, background)
    }
}
