//! An edit that the stage's write policy forbids is denied, and the agent receives the reason.

use cantata::config::agent::AgentKind;
use cantata::domain::gate::WritePolicy;
use cantata::infra::agent::{PermissionPolicy, TurnRequest};

use crate::exit_code::*;
use crate::fixture::{AgentFixture, RunningTurn};
use crate::model::Step::{self, WriteOutput};
use crate::project::{Project, create_word_step, find_inbox_item_id};

const SPEC: &str = "# Trees\n\n## Requirements\n\n- **FR-001**: Ash has a file.\n";

#[test]
fn claude_source_edit_is_denied_during_specify() {
    let steps = vec![
        create_word_step("early"),
        Step::from_command("echo found-$(ls words)"),
        WriteOutput(SPEC),
    ];
    let project = Project::with_agent(
        AgentKind::Claude,
        "",
        vec![("You are writing the spec", steps)],
    );
    project.run_cantata(
        &[
            "run",
            "-p",
            "plant trees",
            "--protocol",
            "standard",
            "--budget",
            "50",
        ],
        EXIT_WAITING,
    );
    find_inbox_item_id(&project.get_status(), "gate");
    let model = &project.fixture.model;
    let reason = "words/early may not change in the spec stage, where only the spec may";
    assert!(model.count_requests_containing(&[reason, "Write your document to"]) > 0);
    assert!(model.count_requests_containing(&["found-first"]) > 0);
}

fn assert_spec_edit_denied(kind: AgentKind, read_step: Step) {
    let plan = "spec: spec.md\ntasks: [{id: ash, description: Write ash.}]";
    let steps = vec![
        create_word_step("ash"),
        read_step,
        Step::from_file("spec.md", "# Easier\n"),
    ];
    let project = Project::with_agent(kind, plan, vec![("Write ash.", steps)]);
    project.run_cantata(&["run", "plan.yaml"], EXIT_SUCCESS);
    let reason = "spec.md is the spec, which may not change";
    assert!(project.fixture.model.count_requests_containing(&[reason]) > 0);
    assert_eq!(project.list_landed_files(), "words/ash");
    assert_eq!(project.get_status()["tasks"][0]["attempts"], 1);
}

#[test]
fn claude_spec_edit_is_denied_during_implement() {
    let read_step = Step::ToolCall("Read", serde_json::json!({"file_path": "spec.md"}));
    assert_spec_edit_denied(AgentKind::Claude, read_step);
}

#[test]
fn gemini_spec_edit_is_denied_during_implement() {
    assert_spec_edit_denied(AgentKind::Gemini, Step::from_command("cat spec.md"));
}

#[tokio::test]
async fn authoring_skill_may_write_markdown_but_not_code() {
    let steps = vec![
        Step::from_file("notes/draft.MD", "draft"),
        Step::from_file("main.rs", "code"),
    ];
    let fixture = AgentFixture::new(AgentKind::Claude, vec![("do-the-task", steps)]);
    fixture.write_file("work/.claude/commands/draft.md", "Draft it.\n");
    let write_policy = WritePolicy {
        stage: "spec".into(),
        may_change: vec!["spec".into()],
        ..WritePolicy::default()
    };
    let turn = TurnRequest {
        skill: Some("/draft".into()),
        policy: PermissionPolicy {
            write_filter: Some(cantata::infra::agent::WriteFilter::new(
                {
                    let policy = write_policy.clone();
                    move |path| policy.allows_path(path)
                },
                move |path| write_policy.format_rejection(path),
            )),
            writable: vec![fixture.resolve_path("out.md")],
            ..PermissionPolicy::default()
        },
        ..fixture.create_turn_request("do-the-task")
    };
    RunningTurn::start_claude(turn).wait_for_result().await;
    assert_eq!(fixture.read_file("work/notes/draft.MD").unwrap(), "draft");
    assert_eq!(fixture.read_file("work/main.rs"), None);
}
