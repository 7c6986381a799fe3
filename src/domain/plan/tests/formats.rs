use super::*;
use crate::base::id::TaskId;
use crate::base::mutation::check_mutations;

const SPECKIT: &str = "# Tasks: Lending

## Phase 1: Setup
- [X] T001 Create `src/shelf.rs`

## Phase 2: Tests first (TDD)
- [ ] T002 [P] Contract test in tests/loan.rs

## Phase 3: Core
- [ ] T003 Add loans to src/loan.rs (FR-001, 002)
```
- [ ] T099 An example
```

## Phase 4: User Story 1 - Borrow
- [ ] T004 [US1] Borrow a book (depends on T001)

## Phase 5: User Story 2 - Return
- [x] T005 [US2] Return a book
- [ ] T005a [US2] Charge a fine

## Phase 6: User Story 3 - Renew
- [ ] T006 [US3] Renew a loan

## Phase N: Polish
- [ ] T007 Tidy up

## Notes
- US2: may use US1
- US3: depends on US1
- [ ] All stories can be shown
";

const KIRO: &str = "# Implementation Plan

- [x] 1. Model the shelf
  - _Requirements: 1.1-1.3_
- [ ]* 1.1 Property test
- [ ] 2. Write an overdue test
  - It MUST FAIL for now
- [ ] 3. Lend books
  - [x] 3.1 Borrow
  - [ ] 3.2 Return
- [ ] 4. (P) Search
- [ ] 5. (P) Export
";

const OPENSPEC: &str = "## 1. Storage
- [ ] 1.1 Add the table
## 2. Commands
- [x] 2.1 Add `lend`
## 3. Help
### Task 3.1: Describe `lend`
Say what it does.
";

const TASKMASTER: &str = r#"// The library
{"other": {"tasks": [{"id": 9, "title": "Elsewhere"}]}, "master": {"tasks": [
  {"id": 1, "title": "Shelf", "status": "pending", "subtasks": [{"id": 1, "title": "Rows"}]},
  {"id": 2, "title": "Loans", "details": "Use src/loan.rs", "dependencies": ["1.1"]},
  {"id": 3, "title": "Fax", "status": "cancelled"}
]}}"#;

const CODEV: &str = "# Plan: Lending
## Phases
### Phase 1: Shelf
**Status**: pending
### Phase 2: Loans
**Dependencies**: None
- [ ] A loan table
### Phase 3: Fines
### Phase 4: Letters
**Dependencies**: Phases 1-2
## Testing
### Phase 1 Tests:
## Progress
| Phase | Status |
| --- | --- |
| Phase 3: Fines | `pending` |
";

const CHOPSTACK: &str = "tasks:
- {id: a, title: Shelf, description: Rows, produces: [a.rs], agentPrompt: Be brief}
- {id: b, title: Loans, description: Lend, touches: [b.rs], requires: [a]}
";

fn build_sources(text: &str) -> Vec<SourceFile> {
    vec![SourceFile::new("plan", text)]
}

fn build_code_task_sources() -> Vec<SourceFile> {
    [
        ("README.md", "- [ ] 1. Not a task"),
        (
            "task-01-shelf.code-task.md",
            "---\nstatus: pending\n---\n# Task: Shelf\n",
        ),
        (
            "task-02-loans.code-task.md",
            "# Task: Loans\n## Dependencies\n- None\n",
        ),
        (
            "task-03-fines.code-task.md",
            "# Task: Fines\n## Dependencies\n- Types from Tasks 01–02\n",
        ),
        (
            "task-04-fax.code-task.md",
            "> **Status:** Completed\n# Task: Fax\n",
        ),
    ]
    .map(|(name, text)| SourceFile::new(name, text))
    .into()
}

fn build_samples() -> Vec<Vec<SourceFile>> {
    let files = [SPECKIT, KIRO, OPENSPEC, TASKMASTER, CODEV].map(build_sources);
    files
        .into_iter()
        .chain([build_code_task_sources()])
        .collect()
}

/// Formats each task as `id[steps]<dependencies`, with a `+` after each done task or step.
fn format_structure(plan: &Plan) -> String {
    let format_id = |id: &str, is_done| format!("{id}{}", if is_done { "+" } else { "" });
    let format_task = |task: &Task| {
        let steps = Vec::from_iter(task.steps.iter().map(|step| format_id(&step.id, step.done)));
        let dependency_ids = Vec::from_iter(task.dependencies.iter().map(TaskId::as_str));
        format!(
            "{}[{}]<{}",
            format_id(task.id.as_str(), task.done),
            steps.join(","),
            dependency_ids.join(",")
        )
    };
    Vec::from_iter(plan.tasks.iter().map(format_task)).join(" ")
}

#[test]
fn each_format_parses_tasks_steps_and_dependencies() {
    for (sources, format, expected) in [
        (
            build_sources(SPECKIT),
            Format::Speckit,
            "1+[T001+]< 3[T002,T003]<1 4[T004]<3,1 5[T005+,T005a]<3 6[T006]<3,4 N[T007]<4,5,6",
        ),
        (
            build_sources(KIRO),
            Format::Kiro,
            "1+[1+,1.1]< 3[2,3,3.1+,3.2]<1 4[4]<3 5[5]<3",
        ),
        (
            build_sources(OPENSPEC),
            Format::Openspec,
            "1[1.1]< 2+[2.1+]<1 3[3.1]<2",
        ),
        (
            build_sources(TASKMASTER),
            Format::Taskmaster,
            "1[1.1]< 2[]<1 3+[]<",
        ),
        (
            build_sources(CODEV),
            Format::Codev,
            "1[]< 2[2-1]< 3[]<1,2 4[]<1,2",
        ),
        (build_sources(CHOPSTACK), Format::Chopstack, "a[]< b[]<a"),
        (
            build_sources("specification: s.md\ntasks:\n- {id: a, description: A}"),
            Format::Chopstack,
            "a[]<",
        ),
        (
            build_sources("tasks:\n- id: a\n  description: |\n    - [ ] T001 A box"),
            Format::Cantata,
            "a[]<",
        ),
        (
            build_code_task_sources(),
            Format::CodeTask,
            "task-01[]< task-02[]< task-03[]<task-01,task-02 task-04+[]<task-03",
        ),
    ] {
        let plan = read_plan_files(&sources).unwrap();
        assert_eq!((plan.format, &*format_structure(&plan)), (format, expected));
    }
}

#[test]
fn imported_task_has_description_files_and_requirements() {
    let read_task = |text, index: usize| read_plan_text(text).unwrap().tasks.remove(index);
    let speckit_task = read_task(SPECKIT, 1);
    assert_eq!(speckit_task.files, ["tests/loan.rs", "src/loan.rs"]);
    assert_eq!(speckit_task.requirements, ["FR-001", "FR-002"]);
    assert!(
        speckit_task.description.starts_with("## Phase 2")
            && speckit_task.description.ends_with("An example\n```")
    );
    assert_eq!(read_task(KIRO, 0).requirements, ["1.1", "1.2", "1.3"]);
    let chopstack_task = read_task(CHOPSTACK, 0);
    assert_eq!(
        (&*chopstack_task.name, &*chopstack_task.description),
        ("Shelf", "Rows\n\nBe brief")
    );
    assert_eq!(chopstack_task.files, ["a.rs"]);
}

#[test]
fn ansi_codes_do_not_affect_parsing() {
    let coloured = OPENSPEC.replace("\n", "\x1b[0m\n\x1b[32m");
    let structures =
        [&coloured, OPENSPEC].map(|text| format_structure(&read_plan_text(text).unwrap()));
    assert_eq!(structures[0], structures[1]);
}

#[test]
fn done_section_preserves_transitive_order() {
    let graph = Graph::new(&read_plan_text(OPENSPEC).unwrap()).unwrap();
    assert_eq!(graph.get_parents(2), [0, 1]);
}

#[test]
fn import_errors_report_cause_and_line() {
    for (text, old_text, new_text, expected_line, expected_message) in [
        (SPECKIT, "T006", "T004", 23, "two tasks have the id `T004`"),
        (
            SPECKIT,
            "on T001",
            "on T050",
            16,
            "`T050`, which is not a task",
        ),
        (SPECKIT, "`src/shelf.rs`", "(depends on T004)", 4, "cycle"),
        (KIRO, "5. (P)", "4. (P)", 12, "two tasks have the id `4`"),
        (TASKMASTER, "\"1.1\"", "8", 4, "`8`, which is not a task"),
        (
            TASKMASTER,
            "\"dependencies\"",
            "\"dependancies\"",
            4,
            "did you mean",
        ),
        (TASKMASTER, "\"Fax\",", "\"Fax\"", 5, "invalid JSON"),
        (
            CODEV,
            "Phases 1-2",
            "Phase 7",
            10,
            "`7`, which is not a task",
        ),
        (
            CHOPSTACK,
            "requires",
            "reqiures",
            3,
            "did you mean `requires`",
        ),
        (
            CHOPSTACK,
            "requires",
            "dependencies",
            3,
            "did you mean `requires`",
        ),
        (CHOPSTACK, "[a]", "[c]", 3, "`c`, which is not a task"),
    ] {
        let error = read_plan_text(&text.replace(old_text, new_text)).unwrap_err();
        assert!(
            error.line == Some(expected_line) && error.message.contains(expected_message),
            "{new_text}: {error}"
        );
    }
}

fn apply_progress_edits(sources: &[SourceFile], landed: &[TaskId]) -> Vec<SourceFile> {
    let mut sources = sources.to_vec();
    for (file_index, edits) in
        compute_progress_edits(&sources, &read_plan_files(&sources).unwrap().tasks, landed)
    {
        let mut lines = Vec::from_iter(sources[file_index].text.split('\n').map(str::to_owned));
        for (line_number, text) in edits {
            lines[line_number - 1] = text;
        }
        sources[file_index].text = lines.join("\n");
    }
    sources
}

#[test]
fn progress_edits_change_only_status_markers() {
    let compute_edits = |text, id: &str| {
        compute_progress_edits(
            &build_sources(text),
            &read_plan_files(&build_sources(text)).unwrap().tasks,
            &[id.into()],
        )
    };
    let build_single_edit =
        |line_number, text: &str| vec![(0, vec![(line_number, text.to_owned())])];
    assert_eq!(
        compute_edits(SPECKIT, "5"),
        build_single_edit(20, "- [x] T005a [US2] Charge a fine")
    );
    assert_eq!(
        compute_edits(CODEV, "3"),
        build_single_edit(16, "| Phase 3: Fines | `completed` |")
    );
    assert_eq!(compute_edits(CHOPSTACK, "a"), []);
}

#[test]
fn only_approved_items_are_marked_in_an_edited_checklist() {
    let approved = "## 1. A\n- [ ] 1.1 One\n- [ ] 1.2 Two\n## 2. B\n- [ ] 2.1 Three\n";
    let approved = read_plan_files(&build_sources(approved)).unwrap().tasks;
    // Section 1 has landed, and `[?]` denotes each unchecked checkbox that must be checked.
    for edited in [
        "## 1. A\n- [?] 1.1 First\n- [?] 1.2 Two\n- [ ] 1.3 Added\n",
        "## 1. A\n- [ ] 1.1 Added\n- [?] 1.2 One\n- [?] 1.3 Two\n",
        "## 1. Added\n- [ ] 1.1 Added\n## 2. A\n- [?] 2.1 One\n- [?] 2.2 Two\n",
        "## 1. A\n- [?] 1.1 One\n- [ ] 1.2 Three\n## 2. B\n- [?] 2.1 Two\n",
    ] {
        let sources = [SourceFile::new("tasks.md", edited.replace('?', " "))];
        let expected = (1..)
            .zip(edited.lines())
            .filter(|(_, line)| line.contains('?'));
        let expected = expected.map(|(number, line)| (number, line.replace('?', "x")));
        assert_eq!(
            compute_progress_edits(&sources, &approved, &["1".into()]),
            [(0, expected.collect())]
        );
    }
}

#[test]
fn progress_edits_mark_only_landed_tasks() {
    let mut random = fastrand::Rng::with_seed(5);
    for sources in build_samples().iter().cycle().take(120) {
        let original_tasks = read_plan_files(sources).unwrap().tasks;
        let landed = Vec::from_iter(
            original_tasks
                .iter()
                .filter(|_| random.bool())
                .map(|task| task.id.clone()),
        );
        let summarize_task = |task: &Task, is_done| {
            (
                task.id.clone(),
                task.name.clone(),
                task.dependencies.clone(),
                task.steps.len(),
                is_done,
            )
        };
        let edited_tasks = read_plan_files(&apply_progress_edits(sources, &landed))
            .unwrap()
            .tasks;
        assert_eq!(
            Vec::from_iter(
                edited_tasks
                    .iter()
                    .map(|task| summarize_task(task, task.done))
            ),
            Vec::from_iter(
                original_tasks
                    .iter()
                    .map(|task| summarize_task(task, task.done || landed.contains(&task.id)))
            ),
        );
    }
}

#[test]
fn mutated_file_is_rejected_or_accepts_progress_edits() {
    let mut random = fastrand::Rng::with_seed(6);
    let samples = build_samples();
    let lines = Vec::from_iter(
        samples
            .iter()
            .flatten()
            .flat_map(|source| source.text.lines()),
    );
    for sample in samples.iter().cycle().take(900) {
        let mut sources = sample.clone();
        let source = random.choice(&mut sources).unwrap();
        for _ in 0..random.usize(1..4) {
            let offset = source
                .text
                .floor_char_boundary(random.usize(..=source.text.len()));
            let line = format!("\n{}\n", lines[random.usize(..lines.len())]);
            source
                .text
                .insert_str(offset, [&*line, &line, "主", "\n", " "][random.usize(..5)]);
        }
        match read_plan_files(&sources) {
            Ok(plan) => {
                let task_ids = Vec::from_iter(plan.tasks.iter().map(|task| task.id.clone()));
                let edited_plan =
                    read_plan_files(&apply_progress_edits(&sources, &task_ids)).unwrap();
                assert!(
                    edited_plan.tasks.iter().all(|task| task.done),
                    "{sources:?}"
                );
            }
            Err(error) => assert!(error.render_report(false).contains(&error.file)),
        }
    }
}

#[test]
fn mutated_plans_round_trip_or_report_errors() {
    #[rustfmt::skip]
    let samples = [
        ("p.yaml", "name: P\nphases:\n  - id: one\n    tasks: [a, b]\ntasks:\n  - id: a\n    description: &d |\n      Do a\n    files: [src/*]\n  - {id: b, description: *d, dependencies: [a], gate: true}\n"),
        ("tasks.md", "# Tasks\n\n## Phase 1: Setup\n\n- [ ] T001 [P] [US1] Make `a.rs`\n- [x] T002 Use it (depends on T001)\n\n## Phase 2: More\n\n- [ ] T003 End (depends on T001-T002)\n"),
        ("tasks.md", "# Implementation Plan\n\n- [ ] 1. One\n  - [ ] 1.1 Part\n    - _Requirements: 1.1, 2.3_\n  - [ ]* 1.2 Test\n- [-] 2. Two\n"),
        ("tasks.md", "## 1. One\n\n- [ ] 1.1 A\n- [x] 1.2 B\n\n## 2. Two\n\n- [ ] 2.1 C\n"),
        ("plan.md", "# Plan: P\n\n```json\n{\"phases\": [{\"id\": \"phase_1\", \"title\": \"A\"}, {\"id\": \"phase_2\", \"title\": \"B\"}]}\n```\n\n### Phase 1: A\n**Dependencies**: None\n\n#### Acceptance Criteria\n- [ ] Works\n\n### Phase 2: B\n**Dependencies**: Phase 1\n"),
        ("task-01-a.code-task.md", "---\nstatus: pending\n---\n# Task: A\n\n## Description\nDo a\n\n## Dependencies\n- None\n\n## Acceptance Criteria\n1. **Works**\n   - Given a\n"),
        ("tasks.json", "{\"master\": {\"tasks\": [\n{\"id\": 1, \"title\": \"A\", \"description\": \"a\", \"status\": \"pending\", \"subtasks\": [{\"id\": 1, \"title\": \"S\", \"dependencies\": []}]},\n{\"id\": 2, \"title\": \"B\", \"description\": \"b\", \"dependencies\": [1, \"1.1\"]}\n]}}"),
    ];
    for (name, sample) in samples {
        read_plan_files(&[SourceFile::new(name, sample)]).unwrap();
        check_mutations(&[sample], |text| {
            let sources = [SourceFile::new(name, text)];
            match read_plan_files(&sources) {
                Ok(plan) => {
                    render_plan(&plan, &Graph::new(&plan).unwrap(), 80);
                    let ids: Vec<_> = plan.tasks.iter().map(|task| task.id.clone()).collect();
                    compute_progress_edits(&sources, &plan.tasks, &ids);
                    let reparsed =
                        read_plan(&SourceFile::new("p.yaml", serialize_plan(&plan))).unwrap();
                    assert_eq!(reparsed.tasks.len(), plan.tasks.len());
                }
                Err(error) => assert!(!error.render_report(false).contains('\x1b')),
            }
        });
    }
}
