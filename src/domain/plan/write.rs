//! Serializes a plan to YAML.

use serde_yaml::{Mapping, Value, to_value};

use super::{Phase, Plan, Strategy, Task};

/// Serializes `plan` to YAML that [`super::read_plan`] parses to an equal plan. Default values are
/// omitted.
pub fn serialize_plan(plan: &Plan) -> String {
    let metrics = build_mapping([
        (
            "quantitative",
            serialize_strings(&plan.success_metrics.quantitative),
        ),
        (
            "qualitative",
            serialize_strings(&plan.success_metrics.qualitative),
        ),
    ]);
    let root = build_mapping([
        ("name", serialize_optional_value(plan.name.as_deref())),
        ("spec", serialize_optional_value(plan.spec.as_deref())),
        ("strategy", serialize_strategy(plan.strategy)),
        ("phases", plan.phases.iter().map(serialize_phase).collect()),
        ("tasks", plan.tasks.iter().map(serialize_task).collect()),
        ("success_metrics", metrics),
    ]);
    serde_yaml::to_string(&root).expect("text, numbers and lists can be written as YAML")
}

fn serialize_phase(phase: &Phase) -> Value {
    build_mapping([
        ("id", phase.id.as_str().into()),
        (
            "name",
            serialize_optional_value((phase.name != phase.id).then_some(&*phase.name)),
        ),
        ("strategy", serialize_strategy(phase.strategy)),
        ("tasks", serialize_strings(&phase.tasks)),
        ("requires", serialize_strings(&phase.requires)),
        ("gate", serialize_optional_value(phase.gate.then_some(true))),
    ])
}

fn serialize_task(task: &Task) -> Value {
    build_mapping([
        ("id", task.id.as_str().into()),
        (
            "name",
            serialize_optional_value((task.name != task.get_default_name()).then_some(&*task.name)),
        ),
        ("description", task.description.as_str().into()),
        ("files", serialize_strings(&task.files)),
        ("dependencies", serialize_strings(&task.dependencies)),
        ("requirements", serialize_strings(&task.requirements)),
        (
            "acceptance_criteria",
            serialize_strings(&task.acceptance_criteria),
        ),
        (
            "estimated_hours",
            serialize_optional_value(task.estimated_hours),
        ),
        ("checks", serialize_strings(&task.checks)),
        (
            "agent",
            serialize_optional_value(task.agent_selection.agent.as_deref()),
        ),
        (
            "model",
            serialize_optional_value(task.agent_selection.model.as_deref()),
        ),
        ("args", serialize_strings(&task.agent_selection.args)),
        (
            "skill",
            serialize_optional_value(task.agent_selection.skill.as_deref()),
        ),
        ("gate", serialize_optional_value(task.gate.then_some(true))),
        (
            "verify_only",
            serialize_optional_value(task.verify_only.then_some(true)),
        ),
    ])
}

fn serialize_strategy(strategy: Strategy) -> Value {
    serialize_optional_value(
        to_value(strategy)
            .ok()
            .filter(|_| strategy != Strategy::default()),
    )
}

fn serialize_optional_value(value: Option<impl Into<Value>>) -> Value {
    value.map_or(Value::Null, Into::into)
}

fn serialize_strings(list: &[impl ToString]) -> Value {
    list.iter().map(ToString::to_string).collect()
}

fn build_mapping<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let non_empty = fields.into_iter().filter(|(_, value)| match value {
        Value::Null => false,
        Value::Sequence(list) => !list.is_empty(),
        Value::Mapping(map) => !map.is_empty(),
        _ => true,
    });
    Mapping::from_iter(non_empty.map(|(key, value)| (key.into(), value))).into()
}
