use serde_json::{Value, json};

use super::*;
use crate::base::mutation::check_mutations;
use crate::domain::plan::SuccessMetrics;
use crate::domain::spec::Spec;

fn create_done_task(id: &str, description: &str) -> Task {
    Task {
        done: true,
        ..Task::new(id.into(), description)
    }
}

fn build_input(tasks: Vec<Task>) -> ValidationInput {
    ValidationInput {
        commit: "0123456789".into(),
        spec: String::new(),
        claims: collect_claims(&Spec::parse(""), &tasks, &SuccessMetrics::default()),
        tasks,
        commits: BTreeMap::new(),
        checks: vec!["all".into()],
        principles: [("AGENTS.md".into(), "# Rules\nNo globals\n".into())].into(),
        is_sandboxed: true,
    }
}

fn build_observed_results() -> ObservedResults {
    ObservedResults {
        command_results: [("all", None), ("good", None), ("bad", Some("boom".into()))]
            .map(|(command, failure)| (command.to_owned(), failure))
            .into(),
        setup_failure: None,
        files: [("a.rs".into(), "one\r\ntwo\r\n".into())].into(),
    }
}

fn evaluate_answer(input: &ValidationInput, answer: &str) -> ValidationReport {
    input.evaluate_response(
        &input.parse_answers(vec![Ok(answer.to_owned())]),
        &build_observed_results(),
    )
}

#[test]
fn verdict_requires_valid_evidence() {
    let input = build_input(vec![create_done_task("a", "Do it")]);
    let cases = [
        ("pass", "a.rs", 2, "", "passes by reading"),
        ("PASS", "./a.rs", 1, "", "passes by reading"),
        ("fail", "a.rs", 2, "", "fails by reading"),
        ("pass", "a.rs", 3, "", "unverified"),
        ("pass", "a.rs", 0, "", "unverified"),
        ("fail", "b.rs", 1, "", "unverified"),
        ("pass", "", 0, "", "unverified"),
        ("maybe", "a.rs", 1, "", "unverified"),
        ("pass", "", 0, "good", "passes by command"),
        ("unverified", "", 0, "good", "passes by command"),
        ("pass", "a.rs", 1, "bad", "fails by command"),
        ("pass", "", 0, "never run", "unverified"),
        ("pass", "", 0, "all", "unverified"),
        ("pass", "a.rs", 1, "all", "passes by reading"),
        ("fail", "", 0, "good", "unverified"),
        ("fail", "a.rs", 1, "good", "fails by reading"),
    ];
    for (verdict, file, line, command, expected_status) in cases {
        let entry =
            json!({"id": "c1", "verdict": verdict, "file": file, "line": line, "command": command});
        let report = evaluate_answer(&input, &json!({"claims": [entry]}).to_string());
        assert_eq!(
            report.claims[0].describe_status(),
            expected_status,
            "{entry}"
        );
        assert_eq!(
            report.has_failures(),
            expected_status.starts_with("fails"),
            "{entry}"
        );
    }
}

#[test]
fn violation_requires_valid_citations() {
    let build_violation = |principle: &str, principle_line: usize, line: usize| json!({"principle_file": principle, "principle_line": principle_line, "file": "a.rs", "line": line});
    let violations = [
        build_violation("AGENTS.md", 2, 1),
        build_violation("AGENTS.md", 2, 1),
        build_violation("AGENTS.md", 3, 1),
        build_violation("a.rs", 1, 1),
        build_violation("AGENTS.md", 2, 9),
    ];
    let answer = json!({ "breaches": violations }).to_string();
    let report = evaluate_answer(&build_input(vec![create_done_task("a", "Do it")]), &answer);
    assert_eq!((report.violations.len(), report.notes.len()), (1, 3));
    assert_eq!(report.violations[0].principle.quote, "No globals");
    assert!(report.has_failures());
}

#[test]
fn answers_apply_per_batch_and_pending_tasks_are_skipped() {
    let mut tasks: Vec<Task> = (0..26)
        .map(|index| create_done_task(&format!("t{index}"), &format!("Do {index}")))
        .collect();
    tasks[25].done = false;
    let input = build_input(tasks);
    let prompts = input.build_prompts();
    let search_prompts = |text| Vec::from_iter(prompts.iter().map(|prompt| prompt.contains(text)));
    assert_eq!(search_prompts("2\tNo globals"), [true, false]);
    assert_eq!(search_prompts("C25 (task t24): Do 24"), [false, true]);
    assert_eq!(search_prompts("Do 25"), [false, false]);
    let assessments = (1..=26).map(|index| json!({"id": format!("C{index}"), "command": "good"}));
    let answer = json!({"claims": Vec::from_iter(assessments)}).to_string();
    let report = input.evaluate_response(
        &input.parse_answers(vec![Ok(answer), Err("gone".into())]),
        &build_observed_results(),
    );
    let counts = report.count_verdicts();
    assert_eq!(
        (counts.passed_by_command, counts.unverified, counts.percent),
        (20, 6, 76)
    );
    assert_eq!(report.notes, ["No reviewer was available: gone"]);
}

#[test]
fn claims_are_extracted_from_each_spec_style() {
    let spec = "# Thing\n\n## Requirements\n\n### Requirement: Saving\nIt SHALL save.\n\n\
        #### Scenario: Full disk\n- **WHEN** the disk is full\n- **THEN** `save` says so\n\n\
        ## Acceptance criteria\n\nAll of these hold.\n\n- [ ] It starts\n  at once\n- [ ] It stops\n\n\
        ```gherkin\nGiven a list\nWhen it is empty\nThen it says so\n```\n\n\
        ## Success metrics\n\n- **SC-001**: Under 2 s\n";
    let tasks = [Task {
        acceptance_criteria: vec!["It stops.".into()],
        ..create_done_task("a", "Do it")
    }];
    let metrics = SuccessMetrics {
        quantitative: vec!["under 2 s".into()],
        qualitative: vec!["Calm".into()],
    };
    for spec in [
        spec.to_owned(),
        format!("\u{feff}{}", spec.replace('\n', "\r\n")),
    ] {
        let claims = collect_claims(&Spec::parse(&spec), &tasks, &metrics);
        let format_claim = |claim: &Claim| {
            let kind = claim.kind;
            let origin = claim.format_origin();
            format!(
                "{kind:?}, {origin}, {:?}: {}",
                claim.requirements, claim.text
            )
        };
        assert_eq!(
            Vec::from_iter(claims.iter().map(format_claim)),
            [
                "Criterion, task a, []: It stops.",
                "Criterion, spec line 9, [\"Saving\"]: WHEN the disk is full THEN `save` says so",
                "Criterion, spec line 16, []: It starts at once",
                "Criterion, spec line 21, []: Given a list When it is empty Then it says so",
                "Metric, spec line 28, []: Under 2 s",
                "Metric, the plan, []: Calm",
            ]
        );
    }
}

#[test]
fn coverage_includes_uncovered_and_unknown_requirements() {
    let create_task_with_requirements = |id: &str, requirement_ids: &[&str]| Task {
        requirements: requirement_ids.iter().map(|&id| id.to_owned()).collect(),
        ..create_done_task(id, id)
    };
    let uncovered = UncoveredRequirement {
        id: "FR-003".into(),
        text: "three".into(),
    };
    let tasks = [
        create_task_with_requirements("a", &["fr1", "FR-001", "X-9"]),
        create_task_with_requirements("b", &["x-9"]),
        create_done_task("c", &uncovered.describe_follow_up()),
    ];
    let spec = Spec::parse("- FR-001: one\n- FR-002: two\n- FR-003: three\n");
    let coverage = compute_coverage(&spec, &tasks);
    let actual = coverage
        .iter()
        .map(|entry| (&*entry.id, entry.text.as_deref(), &*entry.tasks));
    assert_eq!(
        Vec::from_iter(actual),
        [
            ("FR-001", Some("one"), &[0][..]),
            ("FR-002", Some("two"), &[]),
            ("FR-003", Some("three"), &[2]),
            ("X-9", None, &[0, 1])
        ]
    );
}

#[test]
fn duplicates_require_same_text_and_files() {
    let create_task_with_file = |id, description, file: &str, criterion: &str| Task {
        files: vec![file.to_owned()],
        acceptance_criteria: vec![criterion.to_owned()],
        ..create_done_task(id, description)
    };
    let tasks = [
        create_done_task("a", "Add the toggle"),
        create_done_task("b", "add toggle."),
        create_task_with_file("c", "Add tests", "x.rs", "They pass"),
        create_task_with_file("d", "Add tests", "y.rs", "They pass"),
        create_task_with_file("e", "Cover it", "y.rs", "they pass"),
    ];
    let groups = coverage::find_duplicate_tasks(&tasks);
    assert_eq!(json!(groups), json!([["a", "b"], ["d", "e"]]));
}

#[test]
fn random_answers_require_evidence_and_are_sanitized() {
    let mut rng = fastrand::Rng::with_seed(7);
    let input = build_input(vec![
        create_done_task("a", "Do a"),
        create_done_task("b", "Do b"),
    ]);
    let values = json!([
        "C1",
        "C2",
        "pass",
        "fail",
        "a.rs",
        "../a.rs",
        "/a.rs",
        "a.rs\u{0}",
        "AGENTS.md",
        "good",
        "bad",
        "all",
        1,
        2,
        3,
        -1,
        1e40,
        "1-2",
        null,
        [],
        {},
        "\u{1b}[2J主题",
        ""
    ]);
    let valid_entry = json!({"id": "C1", "verdict": "pass", "file": "a.rs", "line": 1, "command": "good",
                       "reason": "So", "principle_file": "AGENTS.md", "principle_line": 2});
    let mut statuses = std::collections::BTreeSet::new();
    for _ in 0..800 {
        let mut generate_entry = || {
            let mut entry = valid_entry.clone();
            for value in entry.as_object_mut().unwrap().values_mut() {
                if rng.u8(..3) == 0 {
                    *value = rng.choice(values.as_array().unwrap()).unwrap().clone();
                }
            }
            entry
        };
        let json_text =
            json!({"claims": [generate_entry(), generate_entry()], "breaches": [generate_entry()]})
                .to_string();
        let mut answer =
            format!("In `fn f() {{}}` I see {{this}}:\n```json\n{json_text}\n```\nDone }}");
        assert_eq!(
            evaluate_answer(&input, &answer),
            evaluate_answer(&input, &json_text)
        );
        if rng.u8(..4) == 0 {
            answer.remove(answer.floor_char_boundary(rng.usize(..answer.len())));
        }
        let response = input.parse_answers(vec![Ok(answer.clone())]);
        let is_outside_repository =
            |file: &String| file.starts_with('/') || file.starts_with("../");
        assert!(
            !response
                .list_cited_files()
                .iter()
                .any(is_outside_repository),
            "{answer}"
        );
        let report = input.evaluate_response(&response, &build_observed_results());
        for claim in &report.claims {
            statuses.insert(claim.describe_status());
            let is_supported = match (claim.verdict, claim.evidence.first()) {
                (ClaimVerdict::Unverified, evidence) => evidence.is_none() && claim.note.is_some(),
                (_, Some(ClaimEvidence::Review { location, .. })) => {
                    location.file == "a.rs" && location.quote == ["one", "two"][location.line - 1]
                }
                (ClaimVerdict::Pass, Some(ClaimEvidence::Command { command, .. })) => {
                    command == "good"
                }
                (ClaimVerdict::Fail, Some(ClaimEvidence::Command { command, .. })) => {
                    command == "bad"
                }
                (_, None) => false,
            };
            assert!(is_supported, "{answer}\n{claim:?}");
        }
        assert!(!report.format_text().contains(['\u{1b}', '\0']), "{answer}");
        let stored: Value = json!(report);
        assert_eq!(
            serde_json::from_value::<ValidationReport>(stored).unwrap(),
            report
        );
    }
    assert_eq!(statuses.len(), 5);
}

#[test]
fn mutated_answers_preserve_claim_count() {
    let input = build_input(vec![create_done_task("a", "Do it")]);
    let sample = "Here:\n```json\n{\"claims\": [{\"id\": \"c1\", \"verdict\": \"pass\", \"file\": \"a.rs\", \"line\": 2, \"command\": \"good\", \"reason\": \"x\"}]}\n```";
    check_mutations(&[sample], |text| {
        assert_eq!(evaluate_answer(&input, text).claims.len(), 1)
    });
}
