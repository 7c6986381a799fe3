//! From a one-line brief to accepted commits, with Claude Code in every role.

use serde_json::json;

use crate::exit_code::*;
use crate::model::Step::{self, Question, ReadOutput, Text, WriteOutput};
use crate::project::{Project, collect_task_field, create_word_step, find_inbox_item_id};

const SPEC: &str = "# Trees

## Requirements

- **FR-001**: Ash has a file.
- **FR-002**: Birch has a file.

<repository-notes>
Each word is a file.
</repository-notes>
";
const CYCLIC_PLAN: &str = "tasks:
  - {id: ash, description: Write ash., requirements: [FR-001], dependencies: [birch]}
  - {id: birch, description: Write birch., requirements: [FR-002], dependencies: [ash]}
";
const PLAN: &str = "tasks:
  - {id: ash, description: Write ash., requirements: [FR-001]}
  - {id: birch, description: Write birch., requirements: [FR-002]}
";

#[test]
fn brief_is_accepted_after_question_invalid_plan_and_dependency_cycle() {
    let project = Project::new(
        "",
        vec![
            (
                "You are writing the spec",
                vec![
                    Question("How many trees?", ["Two", "Ten"]),
                    WriteOutput(SPEC),
                ],
            ),
            (
                "You are planning work",
                vec![
                    create_word_step("stray"),
                    Text("I would plant the ash first."),
                ],
            ),
            (
                "That is not a plan",
                vec![ReadOutput, WriteOutput(CYCLIC_PLAN)],
            ),
            ("dependency cycle", vec![ReadOutput, WriteOutput(PLAN)]),
            ("Your task: ash", vec![create_word_step("ash")]),
            ("Your task: birch", vec![create_word_step("birch")]),
            (
                "Your task: update-docs",
                vec![Step::from_file("README.md", "Two trees.\n")],
            ),
        ],
    );
    let model = &project.fixture.model;
    project.run_cantata(&["run", "-p", "plant trees"], EXIT_WAITING);
    project.run_cantata(
        &[
            "answer",
            find_inbox_item_id(&project.get_status(), "question"),
            "only-a-pair",
        ],
        EXIT_SUCCESS,
    );
    project.run_cantata(&["run", "--resume"], EXIT_WAITING);
    assert!(model.count_requests_containing(&["plant trees", "only-a-pair"]) > 0);
    assert_eq!(
        model.count_requests_containing(&["You are planning work"]),
        0
    );

    project.run_cantata(
        &["approve", find_inbox_item_id(&project.get_status(), "gate")],
        EXIT_SUCCESS,
    );
    project.run_cantata(&["run", "--resume"], EXIT_WAITING);
    let expected_texts = [
        "Each word is a file.",
        "Birch has a file.",
        "That is not a plan",
        "ash -> birch -> ash",
    ];
    assert!(model.count_requests_containing(&expected_texts) > 0);
    assert_eq!(model.count_requests_containing(&["Your task: ash"]), 0);

    project.run_cantata(
        &["approve", find_inbox_item_id(&project.get_status(), "gate")],
        EXIT_SUCCESS,
    );
    project.run_cantata(&["run", "--resume"], EXIT_SUCCESS);
    assert_eq!(
        collect_task_field(&project.get_status(), "attempts"),
        json!([1, 1, 1])
    );
    assert_eq!(project.run_git(&["status", "--porcelain"]), "");
    assert_eq!(project.run_git(&["rev-list", "--count", "main"]), "1");

    project.run_cantata(&["accept"], EXIT_SUCCESS);
    assert_eq!(
        project.run_git(&["ls-files", "README.md", "specs", "words"]),
        "README.md\nspecs/plant-trees.md\nspecs/plant-trees.plan.yaml\nwords/ash\nwords/birch\nwords/first"
    );
    let spec = project
        .fixture
        .read_file("work/specs/plant-trees.md")
        .unwrap();
    assert!(spec.ends_with("Birch has a file.\n"), "{spec}");
}
