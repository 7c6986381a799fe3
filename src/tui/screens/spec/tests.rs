use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::layout::Size;

use super::*;
use crate::tui::app::model::Model;
use crate::tui::component::message::Message;
use crate::tui::jobs::{ScreenJob, ScreenJobResult};

/// A model with `spec.md` open. Jobs run synchronously, and timers fire only on request.
struct SpecFixture<'a> {
    directory: &'a Path,
    model: Model,
    pending_effects: Vec<Effect>,
}

impl<'a> SpecFixture<'a> {
    fn open_spec(directory: &'a Path) -> Self {
        let mut model = Model::new(directory.to_owned(), Size::new(80, 24), None);
        model.shared.spec = Some(directory.join("spec.md"));
        model.current_screen = ScreenId::Spec;
        let mut fixture = Self {
            directory,
            model,
            pending_effects: Vec::new(),
        };
        fixture.send_message(Message::Tick);
        fixture
    }

    fn send_message(&mut self, message: Message) {
        let mut messages = VecDeque::from([message]);
        while let Some(message) = messages.pop_front() {
            for effect in self.model.handle_message(0, message) {
                match effect {
                    Effect::Job(ScreenJob::Spec(job)) => {
                        let result = job.execute_in_store(self.directory, || Ok(()));
                        messages.push_back(Message::JobFinished(ScreenJobResult::Spec(result)));
                    }
                    other => self.pending_effects.push(other),
                }
            }
        }
    }

    fn press_keys(&mut self, keys: &str) {
        for key in keys.chars() {
            let code = match key {
                '\x1b' => KeyCode::Esc,
                '\n' => KeyCode::Enter,
                '↓' => KeyCode::Down,
                '↑' => KeyCode::Up,
                '⌫' => KeyCode::Backspace,
                key => KeyCode::Char(key),
            };
            self.send_message(Message::Terminal(Event::Key(code.into())));
        }
    }

    fn fire_timers(&mut self) {
        for effect in std::mem::take(&mut self.pending_effects) {
            if let Effect::Timer(_, result) = effect {
                self.send_message(Message::JobFinished(result));
            }
        }
    }

    fn render_to_string(&self) -> String {
        let mut terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        let completed_frame = terminal
            .draw(|frame| self.model.render_frame(frame))
            .unwrap();
        completed_frame
            .buffer
            .content
            .iter()
            .map(|cell| cell.symbol())
            .collect()
    }

    fn read_spec(&self) -> String {
        fs::read_to_string(self.directory.join("spec.md")).unwrap()
    }
}

fn create_spec_directory(spec: impl AsRef<[u8]>) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("spec.md"), spec).unwrap();
    directory
}

#[test]
fn save_preserves_line_endings_bom_permissions_and_symlink() {
    let directory = tempfile::tempdir().unwrap();
    let target_path = directory.path().join("real.md");
    let symlink_path = directory.path().join("spec.md");
    fs::write(&target_path, "\u{feff}one\r\ntwo\nthree").unwrap();
    fs::set_permissions(&target_path, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("real.md", &symlink_path).unwrap();
    let mut fixture = SpecFixture::open_spec(directory.path());
    fixture.press_keys("i1q\n\x1bs");
    assert_eq!(fixture.read_spec(), "\u{feff}1q\r\none\r\ntwo\nthree");
    assert!(symlink_path.is_symlink());
    assert_eq!(
        fs::metadata(target_path).unwrap().permissions().mode() & 0o777,
        0o640
    );
}

#[test]
fn save_preserves_utf_16_encoding() {
    let encode_utf_16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let directory = create_spec_directory(encode_utf_16("\u{feff}主题\r\n"));
    SpecFixture::open_spec(directory.path()).press_keys("ix\x1bs");
    assert_eq!(
        fs::read(directory.path().join("spec.md")).unwrap(),
        encode_utf_16("\u{feff}x主题\r\n")
    );
}

#[test]
fn external_edit_is_reloaded_or_backed_up() {
    let directory = create_spec_directory("first\n");
    let mut fixture = SpecFixture::open_spec(directory.path());
    fs::write(directory.path().join("spec.md"), "second\n").unwrap();
    fixture.fire_timers();
    fixture.press_keys("imy \x1b");
    fs::write(directory.path().join("spec.md"), "theirs\n").unwrap();
    fixture.press_keys("s");
    assert_eq!(fixture.read_spec(), "theirs\n");
    fixture.press_keys("↓\n");
    assert_eq!(fixture.read_spec(), "my second\n");
    let backups = fs::read_dir(directory.path().join("drafts")).unwrap();
    let backups: Vec<_> = backups
        .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    assert_eq!(backups, ["theirs\n"]);
}

#[test]
fn draft_is_recoverable_after_crash_until_saved() {
    let directory = create_spec_directory("text\n");
    let mut crashed_fixture = SpecFixture::open_spec(directory.path());
    crashed_fixture.press_keys("imore ");
    crashed_fixture.fire_timers();
    SpecFixture::open_spec(directory.path()).press_keys("i\x1b3");
    let mut fixture = SpecFixture::open_spec(directory.path());
    assert!(
        fixture
            .render_to_string()
            .contains("Unsaved edits were kept")
    );
    fixture.press_keys("r\ns");
    assert_eq!(fixture.read_spec(), "more text\n");
    assert_eq!(
        fs::read_dir(directory.path().join("drafts"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn stale_draft_does_not_overwrite_newer_file() {
    let directory = create_spec_directory("old\n");
    SpecFixture::open_spec(directory.path()).press_keys("imine \x1b3");
    fs::write(directory.path().join("spec.md"), "newer\n").unwrap();
    let mut fixture = SpecFixture::open_spec(directory.path());
    fixture.press_keys("r\ns\x1b");
    assert_eq!(fixture.read_spec(), "newer\n");
    assert!(fixture.render_to_string().contains("mine old"));
}

#[test]
fn external_editor_opens_saved_text_at_cursor_line() {
    let directory = create_spec_directory("a.b\naxb\nA.B\n");
    let mut fixture = SpecFixture::open_spec(directory.path());
    fixture.press_keys("/a.b\nmi!\x1buUe");
    assert_eq!(fixture.read_spec(), "a.b\naxb\n!A.B\n");
    assert!(fixture.pending_effects.contains(&Effect::Edit {
        path: directory.path().join("spec.md"),
        line: 3
    }));
}

#[test]
fn random_text_and_keys_do_not_corrupt_rendering() {
    let mut random = fastrand::Rng::with_seed(1);
    let fragments = [
        "\n",
        "\t",
        "主题",
        "e\u{301}",
        "\x1b[2J",
        "- word ",
        "```\n",
        "# ",
        "👩‍💻",
        &"x".repeat(70),
    ];
    for _ in 0..10 {
        let directory = create_spec_directory(String::from_iter(
            (0..150).map(|_| fragments[random.usize(..fragments.len())]),
        ));
        let mut fixture = SpecFixture::open_spec(directory.path());
        fixture.press_keys("i");
        for _ in 0..15 {
            fixture.press_keys(["↓↓↓↓↓", "↑", "⌫⌫", "\n", "长"][random.usize(..5)]);
            let screen = fixture.render_to_string();
            assert!(!screen.contains(char::is_control));
            assert_eq!(screen.matches('│').count(), 19 * 2);
        }
    }
}

const SPEC_WITH_GAPS: &str = "# Search\n\n## Overview\n\nFinds notes.\n\n## Problem\n\nNotes get lost.\n\n\
    ## Requirements\n\n- FR-1: Results come within TBD.\n";

impl SpecFixture<'_> {
    /// Delivers `answer` as the result of the latest fix job.
    fn send_fix_result(&mut self, answer: &str) {
        let request_id = self
            .pending_effects
            .iter()
            .rev()
            .find_map(|effect| match effect {
                Effect::Job(ScreenJob::Gaps(job)) => Some(job.request_id),
                _ => None,
            });
        let result = crate::tui::jobs::fix::FixJobResult {
            request_id: request_id.unwrap(),
            answer: Ok(answer.to_owned()),
        };
        self.send_message(Message::JobFinished(ScreenJobResult::Gaps(result)));
    }
}

#[test]
fn score_updates_on_edit_and_finding_jumps_to_line() {
    let directory = create_spec_directory(SPEC_WITH_GAPS);
    let mut fixture = SpecFixture::open_spec(directory.path());
    assert!(fixture.render_to_string().contains("score 70"));
    fixture.press_keys("3↓↓↓\n");
    assert!(fixture.render_to_string().contains("13 ? - FR-1"));
    assert!(
        fixture
            .render_to_string()
            .contains("MEDIUM: “TBD.” is still open")
    );
    fixture.press_keys("i## Usage\nType a word.\n\n");
    fixture.fire_timers();
    assert!(fixture.render_to_string().contains("score 75"));
    fixture.press_keys("\x1b3");
    assert!(fixture.render_to_string().contains("3 findings"));
}

#[test]
fn waiver_is_saved_and_undone() {
    let directory = create_spec_directory(SPEC_WITH_GAPS);
    let mut fixture = SpecFixture::open_spec(directory.path());
    fixture.press_keys("3wa spike\n");
    assert!(
        fixture
            .read_spec()
            .contains("<!-- waive no-acceptance-criteria: a spike -->")
    );
    assert!(fixture.render_to_string().contains("3 findings, 1 waived"));
    fixture.press_keys("u");
    assert_eq!(fixture.read_spec(), SPEC_WITH_GAPS);
}

#[test]
fn fix_requires_confirmation_and_is_one_undo_step() {
    let fix = r#"{"edits": [{"old": "lost", "new": "mislaid"}, {"old": "TBD", "new": "2 s"}]}"#;
    let directory = create_spec_directory(SPEC_WITH_GAPS);
    let mut fixture = SpecFixture::open_spec(directory.path());
    fixture.press_keys("3f\x1b");
    fixture.send_fix_result(fix);
    fixture.press_keys("yf");
    let cancellation_flags = fixture
        .pending_effects
        .iter()
        .filter_map(|effect| match effect {
            Effect::Job(ScreenJob::Gaps(job)) => Some(job.cancellation.is_cancelled()),
            _ => None,
        });
    assert_eq!(Vec::from_iter(cancellation_flags), [true, false]);
    fixture.send_fix_result(fix);
    assert!(
        fixture
            .render_to_string()
            .contains("+- FR-1: Results come within 2 s.")
    );
    fixture.press_keys("\n\x1byf");
    assert_eq!(fixture.read_spec(), SPEC_WITH_GAPS);
    fixture.send_fix_result(fix);
    fixture.press_keys("y");
    assert_eq!(
        fixture.read_spec(),
        SPEC_WITH_GAPS
            .replace("TBD", "2 s")
            .replace("lost", "mislaid")
    );
    fixture.press_keys("2us");
    assert_eq!(fixture.read_spec(), SPEC_WITH_GAPS);
}
