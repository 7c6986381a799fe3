//! Snapshot and input tests of every screen, at two sizes, with no run, an active run and a failed
//! run.

mod fixture;

use crossterm::event::{Event, KeyCode, KeyEvent};
use ratatui::backend::TestBackend;
use ratatui::layout::Size;

use super::{Effect, Message, Model};
use crate::domain::run::{InboxSubject, Input, Resolution, UserAction};
use crate::ipc::EngineRequest;
use crate::tui::component::screen_id::ScreenId;
use fixture::{Fixture, NOW};

struct TuiHarness {
    model: Model,
    fixture: Fixture,
}

impl TuiHarness {
    fn new(fixture: Fixture, width: u16, height: u16) -> Self {
        let model = Model::new(
            fixture.workspace.get_checkout().to_owned(),
            Size::new(width, height),
            None,
        );
        let initial_message = fixture
            .state
            .clone()
            .map_or(Message::Tick, |state| Message::RunOpened(Box::new(state)));
        let mut harness = Self { model, fixture };
        harness.send_message(initial_message);
        harness
    }

    /// Sends `message`, executes the resulting jobs, supplies pane content, and returns the other
    /// engine requests.
    fn send_message(&mut self, message: Message) -> Vec<EngineRequest> {
        let mut requests = Vec::new();
        for effect in self.model.handle_message(NOW, message) {
            let follow_up_messages = match effect {
                Effect::Job(job) => vec![Message::JobFinished(
                    job.execute_job(&self.fixture.workspace),
                )],
                Effect::Call {
                    request: EngineRequest::SetViewports { viewports, .. },
                    ..
                } => viewports
                    .iter()
                    .map(|viewport| self.fixture.build_pane_message(viewport))
                    .collect(),
                Effect::Call { request, .. } => {
                    requests.push(request);
                    continue;
                }
                _ => continue,
            };
            for message in follow_up_messages {
                requests.extend(self.send_message(message));
            }
        }
        requests
    }

    fn press_keys(&mut self, keys: &str) -> Vec<EngineRequest> {
        let to_key_code = |key| {
            if key == '\r' {
                KeyCode::Enter
            } else {
                KeyCode::Char(key)
            }
        };
        keys.chars()
            .flat_map(|key| {
                self.send_message(Message::Terminal(Event::Key(KeyEvent::from(to_key_code(
                    key,
                )))))
            })
            .collect()
    }

    fn render_to_string(&self) -> String {
        let size = self.model.shared.size;
        let mut terminal =
            ratatui::Terminal::new(TestBackend::new(size.width, size.height)).unwrap();
        let frame = terminal
            .draw(|frame| self.model.render_frame(frame))
            .unwrap();
        let format_row = |cells: &[ratatui::buffer::Cell]| {
            cells
                .iter()
                .map(|cell| cell.symbol())
                .collect::<String>()
                .trim_end()
                .to_owned()
                + "\n"
        };
        frame
            .buffer
            .content
            .chunks(size.width.into())
            .map(format_row)
            .collect()
    }
}

#[test]
fn screens_match_snapshots() {
    let fixtures = [
        ("empty", Fixture::new_empty as fn() -> Fixture),
        ("busy", Fixture::with_active_run),
        ("failed", Fixture::with_failed_run),
    ];
    for (name, create_fixture) in fixtures {
        for (width, height) in [(80, 24), (160, 48)] {
            let mut harness = TuiHarness::new(create_fixture(), width, height);
            let render_screen = |screen_number: usize| {
                harness.press_keys(&screen_number.to_string());
                harness.render_to_string()
            };
            let screens: Vec<String> = (1..=ScreenId::ALL.len()).map(render_screen).collect();
            insta::assert_snapshot!(format!("{name}-{width}x{height}"), screens.join("\n"));
        }
    }
}

#[test]
fn random_input_at_any_size_does_not_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut harness = TuiHarness::new(Fixture::with_active_run(), 80, 24);
    let codes = [
        KeyCode::Enter,
        KeyCode::Esc,
        KeyCode::Esc,
        KeyCode::Tab,
        KeyCode::PageDown,
        KeyCode::End,
        KeyCode::Up,
        KeyCode::Right,
    ];
    for _ in 0..1_500 {
        let event = match random.u8(0..20) {
            0 => Event::Resize(random.u16(1..130), random.u16(1..40)),
            1 => Event::Paste("主题\r\x1b[2J🎉".into()),
            2..8 => Event::Key(random.choice(codes).unwrap().into()),
            8..11 => Event::Key(KeyCode::Char(random.char('1'..='8')).into()),
            _ => Event::Key(KeyCode::Char(random.char(' '..='z')).into()),
        };
        harness.send_message(Message::Terminal(event));
        assert!(!harness.render_to_string().contains('\x1b'));
    }
}

#[test]
fn digit_keys_answer_only_open_question_dialog() {
    let mut harness = TuiHarness::new(Fixture::with_active_run(), 80, 24);
    assert_eq!(harness.press_keys("626j"), []);
    let requests = harness.press_keys("\r2");
    let answer = Resolution::Answered("No, light".into());
    assert!(
        matches!(&requests[..], [EngineRequest::ApplyAction { action: UserAction::Resolve { resolution, .. }, .. }] if *resolution == answer)
    );
}

#[test]
fn input_is_ignored_after_selected_item_is_withdrawn() {
    let mut harness = TuiHarness::new(Fixture::with_active_run(), 80, 24);
    harness.press_keys("6j");
    let state = harness.fixture.state.as_mut().unwrap();
    let InboxSubject::Question { request, .. } = state.inbox.items[1].subject.clone() else {
        panic!("the second item is a question")
    };
    let input = Input::RequestWithdrawn {
        task: "settings-page".into(),
        request,
    };
    let message = Message::Records(
        state.id.clone(),
        crate::domain::run::decide(state, NOW, input)
            .unwrap()
            .records,
    );
    harness.send_message(message);
    assert_eq!(harness.press_keys("a"), []);
}

#[test]
fn failed_claim_shows_evidence_and_creates_follow_up_task() {
    let mut harness = TuiHarness::new(Fixture::with_failed_run(), 80, 24);
    let submit_input = |harness: &mut TuiHarness, input| {
        let state = harness.fixture.state.as_mut().unwrap();
        let records = crate::domain::run::decide(state, NOW, input)
            .unwrap()
            .records;
        let message = Message::Records(state.id.clone(), records);
        harness.send_message(message);
    };
    let press_and_apply = |harness: &mut TuiHarness, keys| match &harness.press_keys(keys)[..] {
        [EngineRequest::ApplyAction { action, .. }] => {
            submit_input(harness, Input::User(action.clone()))
        }
        requests => panic!("{requests:?}"),
    };
    press_and_apply(&mut harness, "8v");
    assert!(harness.render_to_string().contains("Validating"));
    let state = harness.fixture.state.as_ref().unwrap();
    let validation_input = state.build_validation_input();
    let step_id = state.steps.running[&crate::domain::run::ConcurrencyGroup::Validation].0;
    let answer = r#"{"claims": [{"id": "C1", "verdict": "fail", "file": "a.ts", "line": 1}]}"#;
    let observed = crate::domain::validation::ObservedResults {
        files: [("a.ts".into(), "light | dark".into())].into(),
        ..Default::default()
    };
    let report = validation_input.evaluate_response(
        &validation_input.parse_answers(vec![Ok(answer.into())]),
        &observed,
    );
    let output = crate::domain::run::StepOutput::Validated(Box::new(report));
    submit_input(
        &mut harness,
        Input::StepEnded {
            step_id,
            result: Ok(output),
        },
    );
    let screen = harness.render_to_string();
    for text in [
        "✗ FR-001",
        "fails by reading",
        "a reviewer read: a.ts:1",
        "│ light | dark",
    ] {
        assert!(screen.contains(text), "{screen}");
    }
    press_and_apply(&mut harness, "f");
    let added_task = harness.fixture.state.as_ref().unwrap().get_task(6);
    assert_eq!(added_task.name, "Mend: Add the theme types");
    assert_eq!(harness.press_keys("f"), []);
}
