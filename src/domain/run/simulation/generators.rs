//! Seeded plans and settings for the simulation to run.

use fastrand::Rng;

use super::environment::SimulatedEnvironment;
use crate::base::id::TaskId;
use crate::config::agent::{AgentKind, AgentProfile, StallAction};
use crate::domain::plan::{Phase, Plan, Strategy, Task};
use crate::domain::run::{RunDefinition, SandboxStatus, Settings, Workflow};

pub(super) fn generate_definition(
    rng: &mut Rng,
    environment: &SimulatedEnvironment,
) -> RunDefinition {
    let format_task_id = |number: usize| TaskId::from(format!("t{number}"));
    let tasks = (0..rng.usize(1..9)).map(|number| Task {
        dependencies: (0..number)
            .filter(|_| rng.u32(0..4) == 0)
            .map(format_task_id)
            .collect(),
        files: (0..3)
            .filter(|_| rng.u32(0..5) == 0)
            .map(|file| format!("f{file}"))
            .collect(),
        gate: rng.u32(0..6) == 0,
        checks: Vec::from_iter((rng.u32(0..4) == 0).then(|| format!("test t{number}"))),
        verify_only: rng.u32(0..8) == 0,
        ..Task::new(
            format_task_id(number),
            ["work", "work", "other work"][rng.usize(..3)],
        )
    });
    let tasks: Vec<Task> = tasks.collect();
    let phase_indexes: Vec<usize> = tasks.iter().map(|_| rng.usize(..4)).collect();
    let generate_phase = |number: usize| Phase {
        id: format!("p{number}"),
        tasks: (0..phase_indexes.len())
            .filter(|task| phase_indexes[*task] == number)
            .map(format_task_id)
            .collect(),
        gate: rng.u32(0..4) == 0,
        ..Phase::default()
    };
    let phases: Vec<Phase> = (0..3)
        .map(generate_phase)
        .filter(|phase| !phase.tasks.is_empty())
        .collect();
    let protocol = crate::domain::gate::read_protocol(
        if rng.u32(0..6) == 0 {
            "spir"
        } else {
            "standard"
        },
        None,
    )
    .unwrap();
    let strategy = if rng.u32(0..10) == 0 {
        Strategy::Sequential
    } else {
        Strategy::Parallel
    };
    RunDefinition {
        checkout: "/checkout".into(),
        branch: None,
        base: environment.user_branch.clone(),
        plan: Plan {
            tasks,
            phases,
            strategy,
            ..Plan::default()
        },
        plan_file: None,
        spec: None,
        settings: Settings {
            agent: "claude".into(),
            agents: [
                (
                    "claude",
                    AgentKind::Claude,
                    rng.bool().then(|| "codex".into()),
                ),
                ("codex", AgentKind::Codex, None),
            ]
            .map(|(name, kind, fallback)| {
                (
                    name.into(),
                    AgentProfile {
                        kind,
                        fallback,
                        ..AgentProfile::default()
                    },
                )
            })
            .into(),
            on_stall: [
                StallAction::Restart,
                StallAction::Reassign,
                StallAction::Split,
                StallAction::Ask,
                StallAction::Abort,
            ][rng.usize(..5)],
            sandbox: if rng.u32(0..10) == 0 {
                SandboxStatus::Missing("none".into())
            } else {
                SandboxStatus::On
            },
            jobs: rng.u32(1..5),
            attempts: rng.u32(1..4),
            check_jobs: rng.bool().then(|| rng.u32(1..5)),
            checks: vec!["lint".into(), "test".into()],
            optional_checks: ["lint".into()].into(),
            cache: rng.bool().then(|| "build".into()).into_iter().collect(),
            budget_usd: (rng.u32(0..6) == 0).then_some(4.0),
            workflow: Workflow {
                protocol,
                validate: rng.u32(0..4) == 0,
                ..Workflow::default()
            },
            fail_fast: rng.u32(0..8) == 0,
            ..Settings::default()
        },
    }
}

/// Replaces the plan with `count` independent tasks, and removes all limits on concurrency.
pub(super) fn set_independent_tasks(definition: &mut RunDefinition, count: u32) {
    let create_task = |number| Task::new(TaskId::from(format!("t{number}")), "work");
    definition.plan = Plan {
        tasks: (0..count).map(create_task).collect(),
        ..Plan::default()
    };
    let settings = &mut definition.settings;
    settings.jobs = count;
    settings.budget_usd = None;
    settings.check_jobs = None;
    settings.sandbox = SandboxStatus::On;
    settings.workflow.protocol = crate::domain::gate::read_protocol("standard", None).unwrap();
}
