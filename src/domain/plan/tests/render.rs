use unicode_width::UnicodeWidthStr;

use super::*;

const PLAN: &str = "
name: dark-mode
phases:
  - {id: core, name: Core, tasks: [types, 主题存储, palette]}
  - {id: ship, strategy: sequential, tasks: [switch, docs], requires: core}
tasks:
  - {id: types, description: Theme types, estimated_hours: 0.5}
  - {id: 主题存储, description: Store the choice, dependencies: types, estimated_hours: 2}
  - {id: palette, description: Dark colours, dependencies: types, estimated_hours: 1}
  - {id: switch, description: A switch in the settings, gate: true}
  - {id: docs, description: Describe it}
";

fn render_with_width(plan: &Plan, columns: usize) -> String {
    render_plan(plan, &Graph::new(plan).unwrap(), columns)
}

#[test]
fn narrow_plan_renders_diagram() {
    insta::assert_snapshot!(render_with_width(&read_plan_text(PLAN).unwrap(), 80));
}

#[test]
fn wide_plan_renders_list_only() {
    let plan = build_plan((0..12).map(|task| Vec::from_iter(0..if task == 11 { 11 } else { 0 })));
    insta::assert_snapshot!(render_with_width(&plan, 36));
}

#[test]
fn rendered_plan_is_printable_and_fits_width() {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..200 {
        let mut plan = generate_plan(&mut random);
        let unusual_text = [
            "\x1b[2Jx",
            "主题🎉",
            "e\u{301}",
            "\u{e000}",
            "a\nb",
            "\u{200b}",
        ][random.usize(..6)];
        plan.name = Some(unusual_text.to_owned());
        plan.tasks.push(Task {
            dependencies: vec![make_task_id(0)],
            ..Task::new(unusual_text.into(), unusual_text)
        });
        let columns = random.usize(..100);
        let text = render_with_width(&plan, columns);
        assert_eq!(text, crate::base::text::strip_control_characters(&text));
        assert!(text.lines().all(|line| line.width() <= columns), "{text}");
    }
}
