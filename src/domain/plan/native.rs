//! The parser for cantata's YAML plans and for chopstack's, which have the same structure.

use super::check::ParsedPlan;
use super::chopstack::{self, ChopstackVersion};
use super::{Format, Phase, Plan, PlanLocation, Strategy, SuccessMetrics, Task};
use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;
use crate::base::text;
use crate::base::yaml::{Fields, KeySpec, Value, YamlDocument, YamlNode};
use crate::config::agent::{AgentSelection, to_slash_command};

/// Task keys that are errors on a plan or phase, where ignoring them would silently disable a check
/// or gate.
const TASK_ONLY_KEYS: [KeySpec; 2] = [("checks", &[]), ("gate", &[])];

pub(super) const PLAN_KEYS: &[KeySpec] = &[
    ("name", &[]),
    ("tasks", &["task_list"]),
    ("spec", &["spec_file", "spec_path"]),
    ("strategy", &[]),
    ("phases", &["stages"]),
    ("success_metrics", &["metrics"]),
    TASK_ONLY_KEYS[0],
    TASK_ONLY_KEYS[1],
];

pub(super) const PHASE_KEYS: &[KeySpec] = &[
    ("id", &[]),
    ("tasks", &["task_ids"]),
    ("gate", &[]),
    ("name", &[]),
    ("strategy", &[]),
    (
        "requires",
        &[
            "dependencies",
            "depends_on",
            "depends",
            "deps",
            "needs",
            "after",
        ],
    ),
    TASK_ONLY_KEYS[0],
];

pub(super) const TASK_KEYS: &[KeySpec] = &[
    ("id", &["task_id"]),
    ("description", &["desc"]),
    ("name", &[]),
    ("files", &["paths", "touches"]),
    (
        "dependencies",
        &[
            "dependency",
            "depends_on",
            "depend_on",
            "depends",
            "deps",
            "dep",
            "requires",
            "needs",
            "after",
            "blocked_by",
            "prerequisites",
        ],
    ),
    ("requirements", &["reqs"]),
    ("acceptance_criteria", &["acceptance", "criteria"]),
    ("estimated_hours", &["estimate", "hours"]),
    ("checks", &[]),
    ("agent", &[]),
    ("model", &[]),
    ("args", &["arguments"]),
    ("skill", &[]),
    ("gate", &[]),
    ("verify_only", &[]),
];

pub(super) const METRIC_KEYS: &[KeySpec] = &[("quantitative", &[]), ("qualitative", &[])];

pub(super) struct YamlPlanReader<'a> {
    document: YamlDocument<'a>,
    chopstack_version: Option<ChopstackVersion>,
    plan_keys: Vec<KeySpec>,
    task_keys: Vec<KeySpec>,
}

pub(super) fn parse_yaml_plan(source: &SourceFile) -> Result<YamlPlanReader<'_>, Diagnostic> {
    let document = YamlDocument::parse_source(source)?;
    if matches!(document.root.value, Value::Null) {
        return Err(source
            .create_error("the file is empty, so the plan has no tasks")
            .with_hint("start it with `tasks:`, each with an `id` and a `description`"));
    }
    let version = chopstack::detect_version(&document.root);
    Ok(YamlPlanReader {
        plan_keys: PLAN_KEYS
            .iter()
            .copied()
            .chain(version.map(|_| chopstack::SPEC_KEY))
            .collect(),
        task_keys: match version {
            Some(ChopstackVersion::V1) => chopstack::build_v1_task_keys(TASK_KEYS),
            _ => TASK_KEYS.to_vec(),
        },
        document,
        chopstack_version: version,
    })
}

impl ParsedPlan for YamlPlanReader<'_> {
    fn build_plan(&self) -> Result<Plan, Diagnostic> {
        let fields = self.parse_group_fields(&self.document.root, "the plan", &self.plan_keys)?;
        let tasks = self
            .get_records(&fields, "tasks")?
            .iter()
            .map(|node| self.parse_task(node));
        let phases = self
            .get_records(&fields, "phases")?
            .iter()
            .map(|node| self.parse_phase(node));
        Ok(Plan {
            format: self
                .chopstack_version
                .map_or(Format::Cantata, |_| Format::Chopstack),
            name: fields.get_text("name")?,
            spec: fields
                .get_text("spec")?
                .or(fields.get_text(chopstack::SPEC_KEY.0)?),
            strategy: parse_strategy(&fields)?,
            phases: phases.collect::<Result<_, _>>()?,
            tasks: tasks.collect::<Result<_, _>>()?,
            success_metrics: self.parse_metrics(fields.get_value("success_metrics"))?,
        })
    }

    fn create_error_at(&self, location: PlanLocation, message: String) -> Diagnostic {
        self.document.create_error(
            self.find_node(location).unwrap_or(&self.document.root),
            message,
        )
    }
}

impl YamlPlanReader<'_> {
    fn parse_task(&self, node: &YamlNode) -> Result<Task, Diagnostic> {
        let fields = Fields::new(&self.document, node, "a task", &self.task_keys)?;
        let id = self.get_required_text(&fields, node, "id", "this task")?;
        let description =
            self.get_required_text(&fields, node, "description", &format!("task `{id}`"))?;
        let task = Task::new(id.into(), &description);
        let task = Task {
            name: fields
                .get_text("name")?
                .map_or(task.name, |name| text::to_single_line(&name)),
            files: fields.get_list("files")?,
            dependencies: fields.get_list("dependencies")?,
            requirements: fields.get_list("requirements")?,
            acceptance_criteria: fields.get_sentences("acceptance_criteria")?,
            estimated_hours: fields.parse_value(
                "estimated_hours",
                "a number of hours such as 0.5",
                Task::parse_hours,
            )?,
            checks: fields.get_list("checks")?,
            agent_selection: AgentSelection {
                agent: fields.get_text("agent")?,
                model: fields.get_text("model")?,
                args: fields.get_list("args")?,
                skill: fields
                    .get_text("skill")?
                    .map(|skill| to_slash_command(&skill)),
            },
            gate: parse_flag(&fields, "gate")?,
            verify_only: parse_flag(&fields, "verify_only")?,
            ..task
        };
        match self.chopstack_version {
            Some(ChopstackVersion::V1) => chopstack::apply_v1_fields(&fields, task),
            _ => Ok(task),
        }
    }

    fn parse_phase(&self, node: &YamlNode) -> Result<Phase, Diagnostic> {
        let fields = self.parse_group_fields(node, "a phase", PHASE_KEYS)?;
        let id = self.get_required_text(&fields, node, "id", "this phase")?;
        Ok(Phase {
            name: text::to_single_line(fields.get_text("name")?.as_ref().unwrap_or(&id)),
            id,
            strategy: parse_strategy(&fields)?,
            tasks: fields.get_list("tasks")?,
            requires: fields.get_list("requires")?,
            gate: parse_flag(&fields, "gate")?,
        })
    }

    fn parse_metrics(&self, node: Option<&YamlNode>) -> Result<SuccessMetrics, Diagnostic> {
        let Some(node) = node.filter(|node| !node.as_entries().is_empty()) else {
            return Ok(SuccessMetrics::default());
        };
        let fields = Fields::new(&self.document, node, "`success_metrics`", METRIC_KEYS)?;
        Ok(SuccessMetrics {
            quantitative: fields.get_sentences("quantitative")?,
            qualitative: fields.get_sentences("qualitative")?,
        })
    }

    /// Parses the fields of a plan or phase, and rejects task-only keys.
    fn parse_group_fields<'a>(
        &'a self,
        node: &'a YamlNode,
        subject: &str,
        keys: &[KeySpec],
    ) -> Result<Fields<'a>, Diagnostic> {
        let fields = Fields::new(&self.document, node, subject, keys)?;
        for (name, _) in TASK_ONLY_KEYS {
            if let Some(key) = fields
                .get_key(name)
                .filter(|_| !(name == "gate" && keys == PHASE_KEYS))
            {
                let message = format!("`{name}` belongs to a task, not to {subject}");
                return Err(self
                    .document
                    .create_error(key, message)
                    .with_hint("move it into each task that needs it"));
            }
        }
        Ok(fields)
    }

    fn get_records<'a>(
        &self,
        fields: &Fields<'a>,
        name: &str,
    ) -> Result<&'a [YamlNode], Diagnostic> {
        match fields.get_value(name) {
            Some(node) if !matches!(node.value, Value::List(_)) => Err(self
                .document
                .create_error(
                    node,
                    format!(
                        "`{name}` must be a list, but it is {}",
                        node.describe_value()
                    ),
                )
                .with_hint("start each entry with `- id:`")),
            _ => Ok(fields.get_entries(name)),
        }
    }

    fn get_required_text(
        &self,
        fields: &Fields,
        node: &YamlNode,
        name: &str,
        owner: &str,
    ) -> Result<String, Diagnostic> {
        fields
            .get_text(name)?
            .ok_or_else(|| match fields.get_key(name) {
                Some(key) => (self
                    .document
                    .create_error(key, format!("{owner} has a blank `{name}`")))
                .with_hint("give it a value"),
                None => (self
                    .document
                    .create_error(node, format!("{owner} has no `{name}`")))
                .with_hint(format!("add `{name}:` to it")),
            })
    }

    fn find_node(&self, location: PlanLocation) -> Option<&YamlNode> {
        let plan = Fields::new(&self.document, &self.document.root, "", &self.plan_keys).ok()?;
        let get_record = |list, index: usize, keys| {
            Fields::new(&self.document, plan.get_entries(list).get(index)?, "", keys).ok()
        };
        let get_task = |index| get_record("tasks", index, &self.task_keys);
        let get_phase = |index| get_record("phases", index, PHASE_KEYS);
        match location {
            PlanLocation::Tasks => plan.get_key("tasks"),
            PlanLocation::Task(task) => get_task(task)?.get_value("id"),
            PlanLocation::Dependency { task, entry } => {
                let task = get_task(task)?;
                task.get_entries("dependencies")
                    .get(entry)
                    .or(task.get_entries("requires").get(entry))
            }
            PlanLocation::Phase(phase) => get_phase(phase)?.get_value("id"),
            PlanLocation::PhaseTask { phase, entry } => {
                get_phase(phase)?.get_entries("tasks").get(entry)
            }
            PlanLocation::Requires { phase, entry } => {
                get_phase(phase)?.get_entries("requires").get(entry)
            }
        }
    }
}

fn parse_strategy(fields: &Fields) -> Result<Strategy, Diagnostic> {
    let parse_name = |text: &str| match text.replace(['-', '_', ' '], "").as_str() {
        "parallel" => Some(Strategy::Parallel),
        "sequential" => Some(Strategy::Sequential),
        "phasedparallel" => Some(Strategy::PhasedParallel),
        _ => None,
    };
    let expected = "parallel, sequential or phased-parallel";
    Ok(fields
        .parse_value("strategy", expected, parse_name)?
        .unwrap_or_default())
}

fn parse_flag(fields: &Fields, name: &str) -> Result<bool, Diagnostic> {
    let parse_bool = |text: &str| match text {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    };
    Ok(fields
        .parse_value(name, "true or false", parse_bool)?
        .unwrap_or(false))
}
