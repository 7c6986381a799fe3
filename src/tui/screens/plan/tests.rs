use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::layout::{Rect, Size};

use super::edges::EdgeRenderer;
use super::view_model::PlanViewModel;
use crate::base::source_file::SourceFile;
use crate::client::RunDraft;
use crate::domain::plan;
use crate::domain::plan::Task;
use crate::domain::run::{ApprovedDocument, RunDefinition, RunState, Settings};
use crate::ipc::{EngineRequest, StartRequest};
use crate::tui::jobs::{ScreenJob, ScreenJobResult};
use crate::tui::style::theme::Theme;
use crate::tui::{Effect, Message, Model};

const LINEAR_PLAN: &str = "tasks:
- {id: first, description: One}
- {id: second, description: Two, dependencies: [first]}
- {id: third, description: Three, dependencies: [second]}
";

fn generate_random_plan(seed: u64, task_count: usize) -> plan::Plan {
    let mut random = fastrand::Rng::with_seed(seed);
    let create_id = |task: usize| format!("{}{task}", ["task-", "主题🎨"][task % 2]).into();
    let create_task = |index: usize| Task {
        dependencies: (0..random.usize(..4).min(index))
            .map(|_| create_id(random.usize(index.saturating_sub(25)..index)))
            .collect(),
        ..Task::new(create_id(index), "Work")
    };
    plan::Plan {
        tasks: (0..task_count).map(create_task).collect(),
        ..plan::Plan::default()
    }
}

/// Traverses the rendered glyphs rightwards and vertically, continuing straight at crossings.
#[test]
fn edges_connect_each_task_to_exactly_its_children() {
    for seed in 0..120 {
        let view_model =
            PlanViewModel::new(generate_random_plan(seed, 2 + seed as usize % 50)).unwrap();
        let layout = view_model.layout.as_ref().unwrap();
        let area = Rect::new(0, 0, layout.width as u16 + 1, layout.height as u16);
        let mut buffer = Buffer::empty(area);
        EdgeRenderer::new(layout, (0, 0), area, &[], 0)
            .render_edges(&mut buffer, &Theme::default());
        for (task, node) in layout.nodes.iter().enumerate() {
            let mut reached_tasks = BTreeSet::new();
            let mut visited = HashSet::new();
            let mut stack = vec![(node.x + node.width, node.y, (1, 0))];
            while let Some(entry @ (x, y, direction)) = stack.pop() {
                let next_directions: &[(i32, i32)] = match buffer[(x as u16, y as u16)].symbol() {
                    _ if !visited.insert(entry) => &[],
                    "►" => {
                        reached_tasks.extend(
                            layout
                                .nodes
                                .iter()
                                .position(|node| (node.x, node.y) == (x + 1, y)),
                        );
                        &[]
                    }
                    "─" | "│" => &[direction],
                    "╭" | "┬" => &[(1, 0), (0, 1)],
                    "╰" | "┴" => &[(1, 0), (0, -1)],
                    "├" | "┼" => &[(1, 0), (0, 1), (0, -1)],
                    "┤" => &[(0, 1), (0, -1)],
                    "╮" => &[(0, 1)],
                    "╯" => &[(0, -1)],
                    _ => &[],
                };
                stack.extend(
                    next_directions
                        .iter()
                        .map(|&delta| (x + delta.0, y + delta.1, delta)),
                );
            }
            let children = view_model.graph.get_children(task);
            let transitive_children = Vec::from_iter(
                children
                    .iter()
                    .flat_map(|&child| view_model.graph.list_descendants(child)),
            );
            let expected = children
                .iter()
                .copied()
                .filter(|child| !transitive_children.contains(child));
            assert_eq!(
                reached_tasks,
                expected.collect(),
                "seed {seed}, task {task}"
            );
        }
    }
}

struct PlanFixture {
    model: Model,
    directory: tempfile::TempDir,
    git_dir: tempfile::TempDir,
    requests: Vec<EngineRequest>,
}

impl PlanFixture {
    fn from_text(text: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let model = Model::new(directory.path().into(), Size::new(80, 24), None);
        let mut fixture = Self {
            model,
            directory,
            git_dir: tempfile::tempdir().unwrap(),
            requests: Vec::new(),
        };
        fs::write(fixture.get_plan_path(), text).unwrap();
        fixture.open_plan();
        fixture
    }

    fn get_plan_path(&self) -> std::path::PathBuf {
        self.directory.path().join("a.plan.yaml")
    }

    fn open_plan(&mut self) {
        let source = SourceFile::read_file(&self.get_plan_path()).unwrap();
        let request = StartRequest {
            name: "a".into(),
            plan: plan::read_plan(&source).unwrap(),
            plan_file: Some(ApprovedDocument {
                path: self.get_plan_path(),
                text: source.text,
            }),
            spec: None,
            settings: Settings {
                jobs: 2,
                ..Settings::default()
            },
            first_commit: false,
        };
        self.send_message(Message::DraftOpened(Box::new(RunDraft {
            request,
            lacks_checks: false,
            unconfirmed: None,
            has_no_project: false,
        })));
    }

    fn send_message(&mut self, message: Message) {
        for effect in self.model.handle_message(0, message) {
            match effect {
                Effect::Job(ScreenJob::Plan(job)) => self.send_message(Message::JobFinished(
                    ScreenJobResult::Plan(job.execute_in_store(
                        &crate::ipc::journal::RunStore::new(self.git_dir.path()),
                    )),
                )),
                Effect::Call { request, .. } => self.requests.push(request),
                _ => {}
            }
        }
    }

    fn press_keys(&mut self, keys: &str) -> String {
        for key in keys.chars() {
            let code = if key == '\n' {
                KeyCode::Enter
            } else {
                KeyCode::Char(key)
            };
            self.send_message(Message::Terminal(Event::Key(code.into())));
        }
        let mut terminal = Terminal::new(TestBackend::new(80, 24)).unwrap();
        terminal
            .draw(|frame| self.model.render_frame(frame))
            .unwrap();
        terminal.backend().to_string()
    }

    fn get_draft_plan(&self) -> plan::Plan {
        self.model.shared.draft.clone().unwrap().request.plan
    }

    fn count_files(&self) -> usize {
        fs::read_dir(self.directory.path()).unwrap().count()
    }
}

#[test]
fn cycle_error_names_its_tasks() {
    let screen = PlanFixture::from_text(LINEAR_PLAN).press_keys("wthird\n");
    assert!(
        screen.contains("first -> third -> second -> first"),
        "{screen}"
    );
    assert!(!screen.contains("unsaved"));
}

#[test]
fn task_removal_is_confirmed_and_supports_undo_and_redo() {
    let mut fixture = PlanFixture::from_text(LINEAR_PLAN);
    let original_plan = fixture.get_draft_plan();
    assert!(fixture.press_keys("ld").contains("Discard the task second"));
    fixture.press_keys("y");
    assert_eq!(
        fixture.get_draft_plan().tasks[1].dependencies,
        ["first".into()]
    );
    fixture.press_keys("u");
    assert_eq!(
        (fixture.get_draft_plan(), fixture.count_files()),
        (original_plan, 1)
    );
    fixture.press_keys("U");
    assert_eq!(fixture.get_draft_plan().tasks.len(), 2);
}

#[test]
fn save_requires_confirmation_to_drop_comments() {
    let mut fixture = PlanFixture::from_text(&format!("# why\n{LINEAR_PLAN}"));
    assert!(fixture.press_keys("oMore\ns").contains("comments"));
    assert!(
        fs::read_to_string(fixture.get_plan_path())
            .unwrap()
            .starts_with("# why")
    );
    fixture.press_keys("y!s");
    let saved = plan::read_plan(&SourceFile::read_file(&fixture.get_plan_path()).unwrap()).unwrap();
    assert!(saved.tasks[1].gate);
    assert_eq!(
        (saved, fixture.count_files()),
        (fixture.get_draft_plan(), 1)
    );
}

#[test]
fn save_preserves_encoding_and_rejects_read_only_file() {
    let text = format!("\u{feff}{}", LINEAR_PLAN.replace('\n', "\r\n"));
    let mut fixture = PlanFixture::from_text(&text);
    let path = fixture.get_plan_path();
    let chmod = |mode| fs::set_permissions(&path, PermissionsExt::from_mode(mode)).unwrap();
    chmod(0o444);
    assert!(fixture.press_keys("!s").contains("read-only"));
    assert_eq!(fs::read_to_string(&path).unwrap(), text);
    chmod(0o644);
    fixture.press_keys("s");
    let saved = fs::read_to_string(&path).unwrap();
    assert!(
        saved.starts_with('\u{feff}') && saved.contains("gate: true\r\n"),
        "{saved:?}"
    );
}

#[test]
fn external_edit_and_unsaved_edits_are_both_preserved() {
    for should_save in [true, false] {
        let mut fixture = PlanFixture::from_text(LINEAR_PLAN);
        fixture.press_keys("!");
        let external_text = LINEAR_PLAN.replace("One", "Uno");
        fs::write(fixture.get_plan_path(), &external_text).unwrap();
        if should_save {
            fixture.press_keys("s");
        } else {
            fixture.open_plan();
        }
        assert!(fixture.press_keys("").contains("Your edits are in edited-"));
        assert_eq!(
            (
                fs::read_to_string(fixture.get_plan_path()).unwrap(),
                fixture.count_files()
            ),
            (external_text, 2)
        );
    }
}

#[test]
fn unsaved_edits_are_recovered_and_approved() {
    let mut fixture = PlanFixture::from_text(LINEAR_PLAN);
    fixture.press_keys("!");
    assert_eq!(fs::read_dir(fixture.directory.path()).unwrap().count(), 1);
    fixture.open_plan();
    fixture.press_keys("ay");
    let [EngineRequest::Start(request)] = &fixture.requests[..] else {
        panic!("{:?}", fixture.requests);
    };
    let text = &request.plan_file.as_ref().unwrap().text;
    assert!(request.plan.tasks[0].gate);
    assert_eq!(
        plan::read_plan(&SourceFile::new("", text)).unwrap(),
        request.plan
    );
}

#[test]
fn active_run_allows_only_adding_tasks() {
    let mut fixture = PlanFixture::from_text(LINEAR_PLAN);
    let definition = RunDefinition {
        checkout: fixture.directory.path().into(),
        branch: None,
        base: "0".into(),
        plan: fixture.get_draft_plan(),
        plan_file: None,
        spec: None,
        settings: Settings::default(),
    };
    fixture.send_message(Message::RunOpened(Box::new(
        RunState::new("a".into(), definition, 0).unwrap(),
    )));
    let screen = fixture.press_keys("4");
    assert_eq!(fixture.press_keys("edxw!as"), screen);
    fixture.press_keys("loMore\n");
    let action = crate::domain::run::UserAction::Add {
        text: "More".into(),
        after: vec!["second".into()],
    };
    assert!(fixture.requests.contains(&EngineRequest::ApplyAction {
        run: "a".into(),
        action
    }));
}

#[test]
fn viewport_follows_selection_and_mouse_drag() {
    let mut fixture = PlanFixture::from_text(&plan::serialize_plan(&generate_random_plan(1, 500)));
    assert!(!fixture.press_keys("").contains("○ task-498"));
    let screen = fixture.press_keys("/task-498\n");
    assert!(screen.contains("○ task-498"), "{screen}");
    for (kind, column) in [
        (MouseEventKind::Down(MouseButton::Left), 2),
        (MouseEventKind::Drag(MouseButton::Left), 79),
    ] {
        let mouse = MouseEvent {
            kind,
            column,
            row: 3,
            modifiers: KeyModifiers::NONE,
        };
        fixture.send_message(Message::Terminal(Event::Mouse(mouse)));
    }
    assert!(!fixture.press_keys("").contains("○ task-498"));
}
