//! Evaluates a planner's answer: extracts the plan, checks it against the options and reports on
//! it.

use pulldown_cmark::{Event, Parser, Tag};
use serde_yaml::Value;

use super::plan_lint::PlanLintReport;
use super::{DecomposeOptions, EvaluatedDocument, plan_lint, reordering};
use crate::base::id::TaskId;
use crate::base::source_file::SourceFile;
use crate::base::text;
use crate::domain::plan;
use crate::domain::plan::{Graph, Plan, Task};
use crate::domain::spec::Spec;

const REPORT_COLUMNS: usize = 78;
/// Task keys that the planner writes and the plan parser ignores.
const EXTRA_KEYS: [&str; 2] = ["size", "reasons"];

pub(super) fn evaluate_plan(
    output: &str,
    options: &DecomposeOptions,
    spec: Option<&str>,
) -> Result<EvaluatedDocument, String> {
    let yaml = extract_plan_yaml(output).ok_or(
        "That is not a plan: it has no `tasks:`. Write the plan, as YAML and nothing else, to the \
         output file.",
    )?;
    let tree: Value = crate::base::yaml::parse_yaml(&yaml).unwrap_or_default();
    let mut lint_report = PlanLintReport::default();
    let proposed_plan = match plan::read_plan(&SourceFile::new("plan", &yaml)) {
        Ok(plan) => plan,
        Err(error) => {
            let hint = error.hint.as_ref().map(|hint| format!(" ({hint})"));
            (lint_report.errors).push(format!("{error}{}", hint.unwrap_or_default()));
            recover_tasks(&tree).ok_or_else(|| format_rejection(&lint_report))?
        }
    };
    let get_raw_task = |id: &TaskId| {
        let index = proposed_plan.tasks.iter().position(|task| task.id == *id);
        index.map_or(&Value::Null, |index| &tree["tasks"][index])
    };
    let plan = apply_options(&proposed_plan, options, &mut lint_report);
    let spec = Spec::parse(spec.unwrap_or_default());
    let graph = plan_lint::lint_plan(&plan, options, &spec, get_raw_task, &mut lint_report);
    let Some(graph) = graph.filter(|_| lint_report.errors.is_empty()) else {
        return Err(format_rejection(&lint_report));
    };
    let done_comments = options
        .from
        .as_ref()
        .map(reordering::format_done_comments)
        .unwrap_or_default();
    let text = if plan == proposed_plan && options.from.is_none() {
        format!("{}\n", yaml.trim_end())
    } else {
        format!(
            "{done_comments}{}",
            serialize_with_extras(&plan, get_raw_task)
        )
    };
    let plan =
        plan::read_plan(&SourceFile::new("plan", &text)).map_err(|error| error.to_string())?;
    Ok(EvaluatedDocument {
        report: format_report(&plan, &graph, &lint_report),
        text,
        plan: Some(plan),
        notes: None,
    })
}

/// Returns `answer` if it is a plan, or else its last fenced block that is one.
fn extract_plan_yaml(answer: &str) -> Option<String> {
    let is_plan = |text: &str| {
        crate::base::yaml::parse_yaml::<Value>(text).is_ok_and(|tree| tree.get("tasks").is_some())
    };
    let resembles_plan =
        |text: &str| is_plan(text) || text.lines().any(|line| line.starts_with("tasks:"));
    if is_plan(answer) {
        return Some(answer.to_owned());
    }
    let mut blocks = vec![answer.to_owned()];
    let mut is_in_block = false;
    for event in Parser::new(answer) {
        match event {
            Event::Start(Tag::CodeBlock(kind)) if kind.is_fenced() => {
                is_in_block = true;
                blocks.push(String::new());
            }
            Event::Text(text) if is_in_block => blocks.last_mut()?.push_str(&text),
            _ => is_in_block = false,
        }
    }
    blocks.into_iter().rfind(|block| resembles_plan(block))
}

/// Recovers the tasks of a plan that failed to parse, so that its other errors are reported in the
/// same reply.
fn recover_tasks(tree: &Value) -> Option<Plan> {
    fn parse_scalar(value: &Value) -> Option<String> {
        match value {
            Value::Number(number) => Some(number.to_string()),
            value => value.as_str().map(str::to_owned),
        }
    }
    fn parse_scalars<T: From<String>>(value: &Value) -> Vec<T> {
        let entries = (value.as_sequence()).map_or(std::slice::from_ref(value), Vec::as_slice);
        entries
            .iter()
            .filter_map(parse_scalar)
            .map(T::from)
            .collect()
    }
    let parse_task = |entry: &Value| {
        Some(Task {
            files: parse_scalars(&entry["files"]),
            dependencies: parse_scalars(&entry["dependencies"]),
            requirements: parse_scalars(&entry["requirements"]),
            ..Task::new(parse_scalar(&entry["id"])?.into(), "")
        })
    };
    let tasks = tree["tasks"].as_sequence()?.iter().map(parse_task);
    Some(Plan {
        tasks: tasks.collect::<Option<_>>()?,
        ..Plan::default()
    })
}

/// Applies the user's `options` directly, which avoids another planner call.
fn apply_options(
    proposed_plan: &Plan,
    options: &DecomposeOptions,
    lint_report: &mut PlanLintReport,
) -> Plan {
    let mut plan = match &options.from {
        Some(existing_plan) => {
            reordering::apply_inferred_order(existing_plan, proposed_plan, lint_report)
        }
        None => proposed_plan.clone(),
    };
    plan.spec = options.spec_name.clone().or(plan.spec);
    plan.strategy = options.strategy.unwrap_or(plan.strategy);
    if !options.phases {
        if plan.phases.iter().any(plan_lint::adds_order) {
            let error = "This plan is to have no phases. State their order as dependencies.";
            lint_report.errors.push(error.to_owned());
        }
        plan.phases.clear();
    }
    plan
}

fn serialize_with_extras<'a>(plan: &Plan, get_raw_task: impl Fn(&TaskId) -> &'a Value) -> String {
    let mut tree: Value =
        serde_yaml::from_str(&plan::serialize_plan(plan)).expect("a plan is YAML");
    for (index, task) in plan.tasks.iter().enumerate() {
        for key in EXTRA_KEYS {
            if let Some(value) = get_raw_task(&task.id).get(key) {
                tree["tasks"][index][key] = value.clone();
            }
        }
    }
    serde_yaml::to_string(&tree).expect("a parsed YAML value is serializable")
}

fn format_rejection(lint_report: &PlanLintReport) -> String {
    format!(
        "The plan did not pass. Fix all of these errors, and write the whole plan again:\n\n{}",
        format_bullets(lint_report.errors.iter().chain(&lint_report.conflicts))
    )
}

fn format_report(plan: &Plan, graph: &Graph, lint_report: &PlanLintReport) -> String {
    let mut report = plan::render_plan(plan, graph, REPORT_COLUMNS);
    for (heading, lines) in [
        ("Approving the plan allows these:", &lint_report.permissions),
        (
            "These run sequentially, as they share a file:",
            &lint_report.conflicts,
        ),
        ("Warnings:", &lint_report.warnings),
    ] {
        if !lines.is_empty() {
            report += &format!("\n{heading}\n{}", format_bullets(lines.iter()));
        }
    }
    report
}

fn format_bullets<'a>(lines: impl Iterator<Item = &'a String>) -> String {
    let format_bullet = |line: &String| {
        format!(
            "- {}\n",
            text::strip_control_characters(line).replace('\n', "\n    ")
        )
    };
    lines.map(format_bullet).collect()
}
