mod editing;
mod formats;
mod graph;
mod reading;
mod render;
mod schema;

use super::*;
use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;

fn read_plan_text(text: &str) -> Result<Plan, Diagnostic> {
    read_plan(&SourceFile::new("plan.yaml", text))
}

/// A plan whose task `n` has the id `tn` and depends on the tasks at `dependencies[n]`.
fn build_plan(dependencies: impl IntoIterator<Item = Vec<usize>>) -> Plan {
    let build_task = |(index, parents): (usize, Vec<usize>)| Task {
        dependencies: parents.into_iter().map(make_task_id).collect(),
        ..Task::new(make_task_id(index), "A task")
    };
    Plan {
        tasks: dependencies
            .into_iter()
            .enumerate()
            .map(build_task)
            .collect(),
        ..Plan::default()
    }
}

fn build_phase(name: &str, tasks: impl IntoIterator<Item = usize>, requires: &[&str]) -> Phase {
    Phase {
        id: name.to_owned(),
        name: name.to_owned(),
        strategy: Strategy::Parallel,
        tasks: tasks.into_iter().map(make_task_id).collect(),
        gate: false,
        requires: requires.iter().map(|id| id.to_string()).collect(),
    }
}

fn make_task_id(index: usize) -> crate::base::id::TaskId {
    format!("t{index}").into()
}

/// An acyclic plan whose dependencies and phases point both forward and backward in the list of
/// tasks.
fn generate_plan(random: &mut fastrand::Rng) -> Plan {
    let mut order = Vec::from_iter(0..random.usize(1..14));
    random.shuffle(&mut order);
    let mut dependencies = vec![Vec::new(); order.len()];
    for (position, &task) in order.iter().enumerate() {
        dependencies[task].extend(order[..position].iter().filter(|_| random.u8(..5) == 0));
    }
    let mut plan = build_plan(dependencies);
    let strategies = [
        Strategy::Parallel,
        Strategy::PhasedParallel,
        Strategy::Sequential,
    ];
    plan.strategy = strategies[random.usize(..3)];
    for (phase_index, members) in order.chunks_mut(4).enumerate() {
        random.shuffle(members);
        let mut phase = build_phase(
            &format!("p{phase_index}"),
            members[random.usize(..=members.len())..].to_vec(),
            &[],
        );
        phase.requires.extend(
            (0..phase_index)
                .filter(|_| random.bool())
                .map(|required_index| format!("p{required_index}")),
        );
        phase.strategy = strategies[random.usize(..3)];
        plan.phases.push(phase);
    }
    for task in &mut plan.tasks {
        task.estimated_hours = random.bool().then(|| f64::from(random.u8(..8)) / 2.0);
    }
    plan
}
