use super::*;

#[test]
fn documented_example_parses_completely() {
    let page = include_str!("../../../../docs/plans.md");
    let example = page
        .split("```")
        .find_map(|block| block.strip_prefix("yaml"))
        .unwrap();
    let plan = read_plan_text(example).unwrap();
    let expected = Task {
        name: "Theme switch".into(),
        files: vec!["src/settings/".into()],
        dependencies: vec!["theme-types".into()],
        requirements: vec!["FR-002".into()],
        acceptance_criteria: vec!["The choice survives a restart".into()],
        estimated_hours: Some(1.5),
        checks: vec!["npm run test:settings".into()],
        agent_selection: crate::config::agent::AgentSelection {
            agent: Some("codex".into()),
            ..Default::default()
        },
        gate: true,
        ..Task::new("switch".into(), "Add a theme switch to the settings page.")
    };
    assert_eq!(plan.tasks[1], expected);
    assert_eq!(
        (plan.spec.as_deref(), &*plan.phases[1].name),
        (Some("dark-mode.md"), "ui")
    );
    assert_eq!(
        plan.success_metrics.qualitative,
        ["No flash of white on load"]
    );
    assert_eq!(
        build_summary_json(&plan, &Graph::new(&plan).unwrap())["tasks"][1],
        serde_json::json!({"id": "switch", "name": "Theme switch", "done": false, "verify_only": false,
            "dependencies": ["theme-types"], "files": ["src/settings/"], "steps": []})
    );
}

#[test]
fn scalars_and_keys_are_parsed_leniently() {
    let plan = read_plan_text(
        "\u{feff}---\r
Strategy: Phased_Parallel\r
common: &common {gate: Yes, checks: true}\r
TASKS:\r
  - {id: 1.1, description: One, files: ~, date: today, notes: [x]}\r
  - id: 1.10\r
    <<: *common\r
    Description: 0x10\r
    dependencies: 1.1\r
    estimatedHours: '2'\r
    acceptance_criteria:\r
      - Speed: quick\r
  - {<<: *common, id: 007, description: Three, gate: no, dependencies: [1.10]}\r
",
    )
    .unwrap();
    assert_eq!(plan.strategy, Strategy::PhasedParallel);
    let expected = Task {
        dependencies: vec!["1.1".into()],
        estimated_hours: Some(2.0),
        acceptance_criteria: vec!["Speed: quick".into()],
        checks: vec!["true".into()],
        gate: true,
        ..Task::new("1.10".into(), "0x10")
    };
    assert_eq!(plan.tasks[1], expected);
    assert_eq!(
        (plan.tasks[2].id.as_str(), plan.tasks[2].gate),
        ("007", false)
    );
    assert_eq!(Graph::new(&plan).unwrap().get_parents(2), [1]);
}

#[test]
fn errors_report_line_and_cause() {
    // The text of each case starts on line 6.
    let prefix = "tasks:\n- id: 主题\n  description: A\n- id: build\n  description: B\n";
    for (suffix, expected_line, expected_message) in [
        (
            "  dependencies:\n  - 主题\n  - build",
            8,
            "depends on itself",
        ),
        (
            "- id: c\n  description: C\n  dependencies: [biuld]",
            8,
            "did you mean `build`?",
        ),
        ("  dependencies: 主题, c", 6, "as a list"),
        (
            "  dependencies: [c]\n- {id: c, description: C, dependencies: build}",
            6,
            "build -> c -> build",
        ),
        (
            "- description: C\n  id: build",
            7,
            "two tasks have the id `build`",
        ),
        ("  files: []\n  Files: []", 7, "duplicate key `Files`"),
        ("  dependancies: []", 6, "did you mean `dependencies`?"),
        ("  depends_on: []", 6, "did you mean `dependencies`?"),
        ("  deps: []", 6, "did you mean `dependencies`?"),
        ("  check: a", 6, "did you mean `checks`?"),
        ("  file: a", 6, "did you mean `files`?"),
        ("  gated: true", 6, "did you mean `gate`?"),
        ("  gate: maybe", 6, "true or false"),
        ("  estimated_hours: -1", 6, "a number of hours"),
        ("  estimated_hours: .nan", 6, "a number of hours"),
        ("  name: [a]", 6, "`name` must be text, but this is a list"),
        ("  checks:\n  - echo a: b", 7, "in quotes"),
        ("  checks:\n  - ! grep TODO a", 7, "leading `!`"),
        ("  checks: ['']", 6, "empty entry"),
        ("  files:\n  - *.rs", 7, "starts with `*`"),
        ("- c", 6, "a task must be a mapping"),
        ("- description: C", 6, "has no `id`"),
        ("- id: c", 6, "task `c` has no `description`"),
        ("- id: c\n  description: ' '", 7, "blank `description`"),
        ("- description: C\n  id:", 7, "blank `id`"),
        ("  name: a: b", 6, "invalid YAML"),
        ("\tname: a", 6, "not tabs"),
        ("  name: \x07", 6, "control characters"),
        ("---\ntasks: []", 6, "more than one YAML document"),
        (
            "strategy: serial",
            6,
            "parallel, sequential or phased-parallel",
        ),
        ("checks: [make]", 6, "belongs to a task"),
        ("phases: {a: b}", 6, "must be a list"),
        ("phases:\n- id: p\n- id: p", 8, "two phases"),
        (
            "phases:\n- id: p\n  tasks: [built]",
            8,
            "did you mean `build`?",
        ),
        ("phases:\n- id: p\n  requires: q", 8, "not a phase"),
        ("phases:\n- id: p\n  requires: p", 8, "phase p -> phase p"),
        (
            "phases:\n- {id: p, tasks: 主题, requires: q}\n- {id: q, tasks: build, requires: p}",
            7,
            "主题 -> phase p -> phase q -> build -> phase q -> phase p -> 主题",
        ),
    ] {
        let error = read_plan_text(&format!("{prefix}{suffix}\n")).unwrap_err();
        let rendered = error.render_report(false);
        assert_eq!(error.line, Some(expected_line), "{rendered}");
        assert!(rendered.contains(expected_message), "{rendered}");
    }
}

#[test]
fn empty_plans_are_rejected() {
    for text in ["", "# later\n", "name: a\n", "tasks:\n", "tasks: []\n"] {
        assert!(
            read_plan_text(text)
                .unwrap_err()
                .message
                .contains("no tasks"),
            "{text}"
        );
    }
}

#[test]
fn input_over_limits_is_rejected() {
    let format_task = |index| format!("- {{id: t{index}, description: d}}\n");
    let format_doubling_anchor = |index| format!("a{}: &a{0} [*a{index}, *a{index}]\n", index + 1);
    for text in [
        format!(
            "tasks:\n{}",
            String::from_iter((0..=MAX_TASKS).map(format_task))
        ),
        "[".repeat(1_000_000),
        format!("{}a", "- ".repeat(100)),
        "a: &a [*a]".to_owned(),
        format!(
            "a0: &a0 x\n{}",
            String::from_iter((0..40).map(format_doubling_anchor))
        ),
        format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(1000)),
    ] {
        let error = read_plan_text(&text).unwrap_err();
        assert!(error.message.contains("limit"), "{error}");
    }
}

#[test]
fn plan_round_trips_and_corruption_reports_line() {
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..300 {
        let plan = generate_plan(&mut random);
        let mut text = serde_yaml::to_string(&plan).unwrap();
        assert_eq!(read_plan_text(&text), Ok(plan));

        for _ in 0..3 {
            let offset = text.floor_char_boundary(random.usize(..text.len()));
            let insertions = [
                ": ", "\n", "[", "'", "&a ", "*a", "主", "- ", "!", "? ", "1", "#",
            ];
            text.insert_str(offset, insertions[random.usize(..insertions.len())]);
        }
        match read_plan_text(&text) {
            Ok(plan) => assert!(Graph::new(&plan).is_ok()),
            Err(error) => assert!(
                error.line.is_some_and(|line| line <= text.lines().count()),
                "{error}"
            ),
        }
    }
}
