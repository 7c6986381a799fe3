use super::*;

const TEXTS: [&str; 14] = [
    "",
    "null",
    "1.10",
    "2 h",
    "a: b # c",
    "- ! grep x",
    "~",
    "主题 🎨",
    "one\n\n  two\nthree \n",
    "*a",
    "yes",
    "'\"\\",
    "a\tb\u{85}c\u{2028}d",
    "---\n...",
];

#[test]
fn edited_plans_round_trip() {
    let mut edit_count = 0;
    for seed in 0..150 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut plan = generate_plan(random);
        for _ in 0..12 {
            let [id, other_id] =
                [(); 2].map(|()| plan.tasks[random.usize(..plan.tasks.len())].id.clone());
            let text = TEXTS[random.usize(..TEXTS.len())].to_owned();
            let edit = match random.u8(..9) {
                0 => PlanEdit::ToggleGate,
                1 => PlanEdit::AddAfter(text),
                2 => PlanEdit::Split(text),
                3 => PlanEdit::Remove,
                4 => PlanEdit::Link(other_id),
                5 => PlanEdit::Unlink(other_id),
                _ => PlanEdit::Set(TaskField::ALL[random.usize(..TaskField::ALL.len())], text),
            };
            if let Ok(edited_plan) = apply_edit(&plan, &id, &edit) {
                assert_eq!(
                    read_plan_text(&serialize_plan(&edited_plan)).as_ref(),
                    Ok(&edited_plan),
                    "seed {seed}"
                );
                plan = edited_plan;
                edit_count += 1;
            }
        }
        assert!(
            list_dropped_content(&SourceFile::new("", serialize_plan(&plan))).is_empty(),
            "seed {seed}"
        );
    }
    assert!(edit_count > 1200, "{edit_count}");
}

#[test]
fn removal_preserves_transitive_dependencies() {
    for seed in 0..300 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let plan = generate_plan(random);
        let original_graph = Graph::new(&plan).unwrap();
        let removed_index = random.usize(..plan.tasks.len());
        let Ok(edited_plan) = apply_edit(&plan, &make_task_id(removed_index), &PlanEdit::Remove)
        else {
            assert_eq!(plan.tasks.len(), 1);
            continue;
        };
        let edited_graph = Graph::new(&edited_plan).unwrap();
        let get_new_index = |&task: &usize| edited_graph.get_index(&make_task_id(task)).unwrap();
        for child in original_graph
            .get_children(removed_index)
            .iter()
            .map(get_new_index)
        {
            let mut parents = original_graph
                .get_parents(removed_index)
                .iter()
                .map(get_new_index);
            assert!(
                parents.all(|parent| edited_graph.list_ancestors(child).contains(&parent)),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn split_moves_dependents_and_copies_gate() {
    let mut plan = build_plan([vec![], vec![0]]);
    plan.tasks[0].gate = true;
    plan.tasks[0].estimated_hours = Some(3.0);
    let plan = apply_edit(&plan, &make_task_id(0), &PlanEdit::Split("t1".into())).unwrap();
    let second = &plan.tasks[1];
    assert_eq!(
        (second.id.as_str(), second.gate, second.estimated_hours),
        ("t1-2", true, Some(1.5))
    );
    assert_eq!(second.dependencies, [make_task_id(0)]);
    assert_eq!(plan.tasks[2].dependencies, ["t1-2".into()]);
}

#[test]
fn multiline_check_stays_one_entry() {
    let mut plan = build_plan([vec![]]);
    plan.tasks[0].checks = vec!["if a; then\n  b\n\nfi".into(), "c".into()];
    let edit = PlanEdit::Set(
        TaskField::Checks,
        TaskField::Checks.format_value(&plan.tasks[0]),
    );
    assert_eq!(apply_edit(&plan, &make_task_id(0), &edit), Ok(plan));
}

#[test]
fn dropped_content_lists_unknown_keys_and_comments() {
    let text = "owner: me\ntasks:\n- {id: a, description: 'fix #1', notes: x}\n";
    assert_eq!(
        list_dropped_content(&SourceFile::new("", text)),
        ["the key `notes`", "the key `owner`"]
    );
    assert_eq!(
        list_dropped_content(&SourceFile::new("", format!("{text}# why")))[0],
        "comments"
    );
}
