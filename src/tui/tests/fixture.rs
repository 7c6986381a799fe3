//! A test repository, with runs that the real state machine produces.

use std::path::Path;

use crate::base::id::{CommitId, TaskId};
use crate::base::terminal::TerminalEmulator;
use crate::base::transcript::{FileEdit, TranscriptEntry};
use crate::client::{SettingsOverrides, Workspace};
use crate::domain::run::{StepError, StepResult, *};
use crate::ipc;
use crate::ipc::{PaneContent, PaneViewport, TranscriptBlock};
use crate::tui::Message;

pub(super) const NOW: Millis = 600_000;

const SPEC: &str = "# Dark mode

## Overview

People who work at night want a **dark** theme.

## Requirements

- **FR-001**: There are light, dark and system themes.
- **FR-002**: The choice survives a reload.
- **FR-003**: A toggle in the header switches it.
- **FR-004**: Printing always uses the light theme.
";

const PLAN: &str = "phases:
  - {id: core, name: Core, tasks: [theme-types, theme-store]}
  - {id: ui, name: Interface, tasks: [toggle, colours, settings-page, docs]}
tasks:
  - {id: theme-types, description: Add the theme types, requirements: [FR-001], files: [theme-types.ts]}
  - {id: theme-store, description: Keep the choice, dependencies: [theme-types], requirements: [FR-002]}
  - {id: toggle, description: Add the toggle, dependencies: [theme-types], requirements: [FR-003]}
  - {id: colours, description: Choose the dark colours, gate: true}
  - {id: settings-page, description: Add it to the settings page, dependencies: [theme-types]}
  - {id: docs, description: Document the themes, dependencies: [toggle, theme-store]}
";

pub(super) struct Fixture {
    pub workspace: Workspace,
    pub state: Option<RunState>,
    now: Millis,
    _directory: tempfile::TempDir,
}

impl Fixture {
    pub(super) fn new_empty() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let checkout = directory.path().join("shop");
        std::fs::create_dir(&checkout).unwrap();
        std::fs::write(checkout.join("dark-mode.md"), SPEC).unwrap();
        std::fs::write(checkout.join("dark-mode.plan.yaml"), PLAN).unwrap();
        for arguments in [
            "init -q -b main --object-format=sha1",
            "add -A",
            "commit -qm start",
        ] {
            run_git(&checkout, arguments);
        }
        Self {
            workspace: Workspace::discover_workspace(&checkout).unwrap(),
            state: None,
            now: 0,
            _directory: directory,
        }
    }

    /// Creates a run with one task each landed, working, checking, at its gate and awaiting an
    /// answer.
    pub(super) fn with_active_run() -> Self {
        let mut fixture = Self::with_started_run(3);
        fixture.finish_task("colours", Some(Ok(StepOutput::Passed)));
        fixture.finish_task("toggle", None);
        let step_id = fixture.get_task_step("settings-page").0;
        let subject = InboxSubject::Question {
            request: "1".into(),
            options: vec!["Yes".into(), "No, light".into()],
        };
        fixture.submit_input(Input::AgentAsked {
            step_id,
            text: "Should the default follow the system?".into(),
            subject,
        });
        fixture
    }

    pub(super) fn with_failed_run() -> Self {
        let mut fixture = Self::with_started_run(1);
        let output = " ✓ toggles the mode\n ✗ follows the system setting\n   expected \"dark\", got \"light\"\n[exit status 1]";
        let failure = Err(StepError::Failed(TaskFailure::from_check(
            "npm test".into(),
            output.into(),
        )));
        fixture.finish_task("toggle", Some(failure.clone()));
        let (retry_step_id, _) =
            fixture.state.as_ref().unwrap().steps.running[&ConcurrencyGroup::Task("toggle".into())];
        fixture.submit_input(Input::StepEnded {
            step_id: retry_step_id,
            result: failure,
        });
        fixture.finish_task("theme-store", Some(Ok(StepOutput::Passed)));
        fixture.finish_task("settings-page", Some(Ok(StepOutput::Passed)));
        fixture.finish_task(
            "colours",
            Some(Err(StepError::Failed(TaskFailure::Conflict {
                files: vec!["colours.ts".into()],
            }))),
        );
        fixture
    }

    fn with_started_run(attempts: u32) -> Self {
        let mut fixture = Self::new_empty();
        let checkout = fixture.workspace.get_checkout().to_owned();
        let request = fixture
            .workspace
            .draft_plan(
                &checkout.join("dark-mode.plan.yaml"),
                None,
                &SettingsOverrides::default(),
            )
            .unwrap()
            .request;
        let settings = Settings {
            agent: "claude".into(),
            jobs: 4,
            attempts,
            checks: vec!["npm test".into()],
            budget_usd: Some(20.0),
            ..Settings::default()
        };
        let base = run_git(&checkout, "rev-parse HEAD").into();
        let definition = RunDefinition {
            checkout,
            branch: Some("main".into()),
            base,
            plan: request.plan,
            plan_file: request.plan_file,
            spec: request.spec,
            settings,
        };
        fixture.state = Some(RunState::new("dark-mode".into(), definition.clone(), 0).unwrap());
        fixture
            .workspace
            .store
            .add_run(
                &"dark-mode".into(),
                &EventRecord {
                    event: Event::RunStarted {
                        run: "dark-mode".into(),
                        definition: Box::new(definition),
                    },
                    timestamp: 0,
                },
            )
            .unwrap();
        fixture.submit_input(Input::Tick);
        fixture.finish_task("theme-types", Some(Ok(StepOutput::Passed)));
        fixture
    }

    /// Completes the turn of `task`, and then its checks if `check_result` is `Some`.
    fn finish_task(&mut self, task: &str, check_result: Option<StepResult>) {
        self.now += 90_000;
        self.submit_input(Input::Cost {
            task: task.into(),
            usd: 0.41,
        });
        for result in [Ok(StepOutput::TurnEnded(TurnOutcome::Finished {
            summary: String::new(),
            delivered_count: 0,
        }))]
        .into_iter()
        .chain(check_result)
        {
            self.submit_input(Input::StepEnded {
                step_id: self.get_task_step(task).0,
                result,
            });
        }
    }

    fn get_task_step(&self, task: &str) -> &(StepId, Step) {
        &self.state.as_ref().unwrap().steps.running[&ConcurrencyGroup::Task(task.into())]
    }

    /// Applies `input`, and completes every resulting step that needs no agent and no check.
    fn submit_input(&mut self, input: Input) {
        for effect in decide(self.state.as_mut().unwrap(), self.now, input)
            .unwrap()
            .effects
        {
            let Effect::Start { step_id, step } = effect else {
                continue;
            };
            let output = match step {
                Step::Task(TaskStep::Prepare { onto, .. }) => StepOutput::Prepared {
                    working_copy: WorkingCopy {
                        path: "/worktree".into(),
                        base: onto,
                        tree: "t".into(),
                    },
                    conflicts: Vec::new(),
                },
                Step::Task(TaskStep::Save { task, base }) => StepOutput::Saved {
                    tree: "t".into(),
                    work: Some((base, format!("refs/cantata/dark-mode/tasks/{task}/1"))),
                },
                Step::Task(TaskStep::Commit { task, onto, .. }) => {
                    StepOutput::Committed(self.commit_task(&task, &onto))
                }
                Step::Publish { .. } => StepOutput::Published,
                _ => continue,
            };
            self.submit_input(Input::StepEnded {
                step_id,
                result: Ok(output),
            });
        }
    }

    fn commit_task(&self, task: &TaskId, onto: &CommitId) -> TaskCommit {
        let checkout = self.workspace.get_checkout();
        let path = format!("{task}.ts");
        run_git(checkout, &format!("checkout -q {onto}"));
        std::fs::write(
            checkout.join(&path),
            format!("// {task}\nexport const ready = true;\n"),
        )
        .unwrap();
        for arguments in ["add -A", "commit -qm task"] {
            run_git(checkout, arguments);
        }
        let commit = run_git(checkout, "rev-parse HEAD");
        let files = vec![ChangedFile {
            path,
            added: 2,
            ..ChangedFile::default()
        }];
        TaskCommit {
            tree: commit.as_str().into(),
            commit: commit.into(),
            hash: task.as_str().into(),
            discovered_commands: None,
            document: None,
            files,
        }
    }

    /// Returns the message that the engine would send for the pane.
    pub(super) fn build_pane_message(&self, viewport: &PaneViewport) -> Message {
        let content = if viewport.task.as_str() == "toggle" {
            let mut terminal = TerminalEmulator::new(viewport.size);
            terminal.process_output(
                "$ npm test\r\n \x1b[32m✓\x1b[m toggles the mode (12 ms)\r\n".as_bytes(),
            );
            PaneContent::Terminal {
                view: terminal.get_viewport(viewport.scroll, viewport.size),
                accepts_input: false,
            }
        } else {
            let create_tool_entry = |name: &str, edit| TranscriptEntry::Tool {
                id: name.into(),
                name: name.into(),
                subject: "src/store.ts".into(),
                edit,
            };
            let edit = FileEdit {
                old: "let theme;".into(),
                new: "let theme = load();\nsave(theme);".into(),
            };
            let entries = [
                create_tool_entry("Read", None),
                create_tool_entry("Edit", Some(edit)),
                TranscriptEntry::Text {
                    text: "The choice has to survive a **reload**.".into(),
                },
            ];
            PaneContent::Transcript {
                retained_count: 0,
                added: entries.map(TranscriptBlock::Entry).to_vec(),
            }
        };
        Message::Engine(ipc::EngineMessage::Pane {
            run: "dark-mode".into(),
            task: viewport.task.clone(),
            content,
        })
    }
}

/// Runs git with a fixed author and date, so that commit hashes are reproducible.
fn run_git(directory: &Path, arguments: &str) -> String {
    let mut command = std::process::Command::new("git");
    command
        .args(arguments.split(' '))
        .current_dir(directory)
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        command.envs(
            [
                ("NAME", "Tester"),
                ("EMAIL", "t@example.invalid"),
                ("DATE", "@0 +0000"),
            ]
            .map(|(field, value)| (format!("GIT_{role}_{field}"), value)),
        );
    }
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
