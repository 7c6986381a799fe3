//! Input at and above the limits in `docs/limits.md`, with resource limits on memory and CPU time.

use crate::support::exit_code::*;
use crate::support::project::*;

/// macOS cannot limit the address space, so only CPU time is limited there.
#[track_caller]
fn run_with_resource_limits(
    project: &Project,
    expected_code: i32,
    arguments: &str,
) -> CommandOutput {
    let script =
        format!("ulimit -v 2000000 2>/dev/null; ulimit -t 20; exec \"$CANTATA\" {arguments}");
    let mut shell = project.create_command("sh");
    // Each thread reserves address space, and the default is one thread per core.
    shell
        .env("TOKIO_WORKER_THREADS", "2")
        .env("MALLOC_ARENA_MAX", "2");
    CommandOutput::from(shell.args(["-c", &script]).output().unwrap())
        .assert_exit_code(expected_code)
}

fn create_yaml_alias_bomb() -> String {
    format!(
        "a: &a {}\ntasks: [{}]\n",
        "x".repeat(200_000),
        "*a, ".repeat(50_000)
    )
}

#[test]
fn oversized_spec_or_plan_is_rejected() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let tasks = (0..10_001).map(|index| format!("- {{id: t{index}, description: x}}\n"));
    for (text, expected_error) in [
        ("x".repeat((8 << 20) + 1), "8 MiB"),
        (format!("tasks: {}", "[".repeat(100_000)), "64 levels"),
        (format!("{{\"tasks\": {}", "[".repeat(100_000)), "64 levels"),
        (create_yaml_alias_bomb(), "alias"),
        (format!("tasks:\n{}", tasks.collect::<String>()), "limit"),
    ] {
        project.write_file("big.yaml", &text);
        run_with_resource_limits(&project, EXIT_ERROR, "plan big.yaml")
            .assert_output_contains(expected_error);
    }
    run_with_resource_limits(&project, EXIT_ERROR, "analyze /dev/zero")
        .assert_output_contains("8 MiB");
}

#[test]
fn oversized_settings_are_rejected() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    run_with_resource_limits(&project, EXIT_ERROR, "run feature.plan.yaml --jobs 257")
        .assert_output_contains("256");
    project.write_file(".cantata/protocols/big.toml", &"#\n".repeat(200_000));
    for (settings, expected_error) in [
        ("jobs = 257".to_owned(), "at most 256"),
        ("#\n".repeat(200_000), "256 KiB"),
        ("protocol = 'big'".to_owned(), "256 KiB"),
        (
            format!("copy = {}{}", "[".repeat(50_000), "]".repeat(50_000)),
            "recurs",
        ),
    ] {
        project.write_config(&settings);
        run_with_resource_limits(&project, EXIT_ERROR, "run feature.plan.yaml")
            .assert_output_contains(expected_error);
    }
}

#[test]
fn pathological_markdown_stays_within_resource_limits() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    for fragment in [">", "- ", "[", "*a ", "TBD "] {
        let text = format!("# Tasks\n\n- [ ] 1. One\n  {}a\n", fragment.repeat(50_000));
        project.write_file("tasks.md", &text);
        run_with_resource_limits(&project, EXIT_SUCCESS, "plan tasks.md");
        run_with_resource_limits(&project, EXIT_SUCCESS, "analyze tasks.md");
        assert!(project.read_file("gap-report.md").len() < 1 << 20);
    }
}

#[test]
fn oversized_manifest_is_skipped() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_file("package.json", "{}");
    for text in [create_yaml_alias_bomb(), "[".repeat(500_000)] {
        project.write_file("pnpm-workspace.yaml", &text);
        run_with_resource_limits(&project, EXIT_SUCCESS, "detect")
            .assert_output_contains("pnpm-workspace.yaml")
            .assert_output_contains("limit");
    }
}
