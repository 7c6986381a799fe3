//! Descriptions of the plan keys, for the JSON Schema and the reference page. A test checks that
//! they match the parser's keys.

use serde_json::{Value, json};

use super::{MAX_PHASES, MAX_TASKS};
use crate::base::json_schema::ValueSchema::{
    Choice, Constrained, List, OneOrList, OpenTable, Scalar, Table,
};
use crate::base::json_schema::{KeySchema, ValueSchema};

/// The JSON Schema of a plan in cantata's own format.
pub fn build_schema() -> Value {
    crate::base::json_schema::build_document_schema("A cantata plan", KEYS)
}

#[rustfmt::skip]
pub const KEYS: &[KeySchema] = &[
    KeySchema::new("name", TEXT, "The plan's name"),
    KeySchema::new("spec", TEXT, "The spec's path, relative to the plan's file").with_default("`NAME.md` beside `NAME.plan.yaml`"),
    KeySchema::new("strategy", STRATEGY, "`sequential` runs the tasks one at a time").with_default("`parallel`").with_page("plans.md#order"),
    KeySchema::new("tasks", TASKS, "The work. Each task lands as one commit").mark_key_required(),
    KeySchema::new("phases", PHASES, "Groups of tasks. A task need not be in one"),
    KeySchema::new("success_metrics", Table(METRICS), "How the finished feature is evaluated").with_page("validation.md#claims"),
];

#[rustfmt::skip]
pub(super) const TASK: &[KeySchema] = &[
    KeySchema::new("id", NON_BLANK, "Unique in the plan").mark_key_required(),
    KeySchema::new("description", NON_BLANK, "What the agent is to do").mark_key_required(),
    KeySchema::new("name", TEXT, "A one-line title").with_default("the description's first line"),
    KeySchema::new("files", OneOrList(&NON_BLANK), "The files, directories and globs that it is expected to change").with_page("plans.md#files"),
    KeySchema::new("dependencies", OneOrList(&NON_BLANK), "Ids of the tasks that land first"),
    KeySchema::new("requirements", OneOrList(&NON_BLANK), "Ids in the spec").with_page("plans.md#requirements"),
    KeySchema::new("acceptance_criteria", OneOrList(&SENTENCE), "What holds when the work is right"),
    KeySchema::new("estimated_hours", HOURS, "Decides which ready task goes first").with_default("the median of the plan's estimates, or 1"),
    KeySchema::new("checks", OneOrList(&NON_BLANK), "Shell commands that must pass on top of the repository's"),
    KeySchema::new("agent", TEXT, "Who does it").with_default("the role's").with_page("agents.md#choosing-one"),
    KeySchema::new("model", TEXT, "The agent's model").with_default("the role's"),
    KeySchema::new("args", OneOrList(&NON_BLANK), "More arguments for the agent"),
    KeySchema::new("skill", TEXT, "A skill or slash command that opens the prompt").with_default("the role's"),
    KeySchema::new("gate", FLAG, "Whether you approve its diff before it lands").with_default("`false`").with_page("gates.md"),
    KeySchema::new("verify_only", FLAG, "Whether it lands with no commit when its agent changes nothing and the checks pass").with_default("`false`").with_page("plans.md#tasks-that-only-verify"),
    KeySchema::new("size", LINES, "The planner's estimate of the changed lines. A run ignores it").with_page("writing.md#decompose"),
    KeySchema::new("reasons", OpenTable("ID", &TEXT), "The planner's reason for each dependency. A run ignores it"),
];

#[rustfmt::skip]
pub(super) const PHASE: &[KeySchema] = &[
    KeySchema::new("id", NON_BLANK, "Unique among phases").mark_key_required(),
    KeySchema::new("name", TEXT, "A one-line title").with_default("the id"),
    KeySchema::new("tasks", OneOrList(&NON_BLANK), "Ids of its tasks"),
    KeySchema::new("requires", OneOrList(&NON_BLANK), "Ids of the phases whose tasks all come first"),
    KeySchema::new("strategy", STRATEGY, "`sequential` runs its tasks one at a time").with_default("`parallel`"),
    KeySchema::new("gate", FLAG, "Whether you approve its work before anything builds on it").with_default("`false`").with_page("gates.md"),
];

#[rustfmt::skip]
pub(super) const METRICS: &[KeySchema] = &[
    KeySchema::new("quantitative", OneOrList(&SENTENCE), "Those that are measured"),
    KeySchema::new("qualitative", OneOrList(&SENTENCE), "Those that are assessed by review"),
];

const TASKS: ValueSchema = Constrained(
    &List(&Table(TASK)),
    || json!({"minItems": 1, "maxItems": MAX_TASKS}),
);
const PHASES: ValueSchema = Constrained(&List(&Table(PHASE)), || json!({"maxItems": MAX_PHASES}));
const STRATEGY: ValueSchema = Choice(|| vec!["parallel", "sequential", "phased-parallel"]);
const TEXT: ValueSchema = Scalar("text", build_text_schema);
const NON_BLANK: ValueSchema = Scalar("text", build_non_blank_schema);
/// YAML parses a sentence that contains a colon as a mapping.
const SENTENCE: ValueSchema = Scalar(
    "a sentence",
    || json!({"anyOf": [build_non_blank_schema(), {"type": "object", "additionalProperties": build_non_blank_schema()}]}),
);
const FLAG: ValueSchema = Scalar(
    "`true` or `false`",
    || json!({"enum": [true, false, "yes", "no", "on", "off"]}),
);
const HOURS: ValueSchema = Scalar(
    "0 or more",
    || json!({"type": "number", "minimum": 0, "maximum": 1e6}),
);
const LINES: ValueSchema = Scalar("0 or more", || json!({"type": "number", "minimum": 0}));

/// The parser keeps the source text of any scalar, so an id may be `1.10`.
fn build_text_schema() -> Value {
    json!({"type": ["string", "number", "boolean"]})
}

fn build_non_blank_schema() -> Value {
    let mut schema = build_text_schema();
    schema["pattern"] = r"\S".into();
    schema
}
