//! The output of `cantata plan --json`.

use serde_json::{Value, json};

use super::{Graph, Plan, Task};

/// Builds the JSON summary of `plan`. A task's `dependencies` are only the explicit ones; `phases`,
/// `strategy` and `layers` specify the additional ordering.
pub fn build_summary_json(plan: &Plan, graph: &Graph) -> Value {
    let serialize_ids = |tasks: &[usize]| {
        json!(Vec::from_iter(
            tasks.iter().map(|&task| &plan.tasks[task].id)
        ))
    };
    let serialize_task = |task: &Task| {
        json!({
            "id": task.id,
            "name": task.name,
            "done": task.done,
            "verify_only": task.verify_only,
            "dependencies": task.dependencies,
            "files": task.files,
            "steps": task.steps,
        })
    };
    json!({
        "format": plan.format,
        "name": plan.name,
        "strategy": plan.strategy,
        "tasks": Vec::from_iter(plan.tasks.iter().map(serialize_task)),
        "phases": plan.phases,
        "layers": Vec::from_iter(graph.compute_layers().iter().map(|layer| serialize_ids(layer))),
        "critical_path": serialize_ids(&graph.find_critical_path()),
    })
}
