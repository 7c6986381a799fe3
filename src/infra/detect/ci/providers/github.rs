//! Workflows of GitHub Actions, and of Gitea and Forgejo, which share the format.

use serde_json::{Value, json};

use super::expression::{evaluate_condition, interpolate_template, resolve_value};
use super::matrix::expand_matrix;
use super::{Job, Step, format_scalar, list_entries, list_items, read_variables};
use crate::infra::detect::ci::catalog::CATALOG;
use crate::infra::detect::ci::shell::{ROOT, SECRET, Shell, UNKNOWN, resolve_path};
use crate::infra::detect::document::select_values;
use crate::infra::detect::scan::{FileTree, get_file_name, get_relative_path, join_path};

const WORKFLOW_DIRECTORIES: [&str; 3] = [".github", ".gitea", ".forgejo"];
/// The maximum nesting depth of reusable workflows and composite actions.
const MAX_CALL_DEPTH: usize = 3;
const MAX_COMBINATION_COUNT: usize = 32;
const MAX_JOB_COUNT: usize = 512;
const MAX_STEP_COUNT: usize = 256;

pub(super) fn read_jobs(tree: &FileTree) -> Vec<Job> {
    let mut reader = Reader {
        tree,
        jobs: Vec::new(),
    };
    for directory in WORKFLOW_DIRECTORIES {
        for file in tree.list_matching_paths(&format!("{directory}/workflows/*ml")) {
            let stem = get_file_name(file)
                .rsplit_once('.')
                .map_or("", |(stem, _)| stem);
            if !CATALOG.is_excluded_job(stem) {
                let events = list_gating_events(&tree.get_document(file)["on"]);
                reader.read_workflow(file, &events, &Value::Null, 0);
            }
        }
    }
    reader.jobs
}

/// Returns which of the events `pull_request` and `push` trigger the workflow for an ordinary
/// change.
fn list_gating_events(triggers: &Value) -> Vec<&'static str> {
    let mut names = Vec::new();
    select_values(triggers, &[], &mut names);
    let has_trigger = |event: &str| names.iter().any(|name| name == event);
    let types = list_items(&triggers["pull_request"]["types"]);
    let is_pull_request = has_trigger("merge_group")
        || (has_trigger("pull_request")
            && (types.is_empty()
                || types.iter().any(|activity_type| {
                    activity_type == "opened" || activity_type == "synchronize"
                })));
    let push = &triggers["push"];
    let branches = list_items(&push["branches"]);
    let is_push = has_trigger("push")
        && match branches {
            [] => push["tags"].is_null() || !push["branches-ignore"].is_null(),
            _ => branches
                .iter()
                .any(|branch| !CATALOG.is_excluded_job(&format_scalar(branch))),
        };
    let events = [("pull_request", is_pull_request), ("push", is_push)];
    events
        .into_iter()
        .filter(|&(_, is_triggered)| is_triggered)
        .map(|(event, _)| event)
        .collect()
}

fn create_contexts(event: &str, inputs: &Value) -> Value {
    let reference = if event == "push" {
        "refs/heads/main"
    } else {
        "refs/pull/1/merge"
    };
    json!({
        "github": {
            "event_name": event,
            "ref": reference,
            "ref_type": "branch",
            "actor": "developer",
            "workspace": ROOT,
            "repository": "owner/name",
            "event": {"head_commit": {"message": ""}, "pull_request": {"draft": false, "title": ""}},
        },
        "runner": {"workspace": format!("{ROOT}/.."), "temp": format!("{ROOT}/../temp")},
        "inputs": inputs,
        "env": {},
    })
}

/// Returns the values of `declared_inputs`: those in `provided_inputs`, or else their
/// defaults.
fn resolve_inputs(declared_inputs: &Value, provided_inputs: &Value, contexts: &Value) -> Value {
    let defaults = list_entries(declared_inputs).map(|(name, input)| (name, &input["default"]));
    let resolve_input = |value| resolve_value(value, contexts).unwrap_or(UNKNOWN.into());
    let inputs = defaults.chain(list_entries(provided_inputs));
    inputs
        .map(|(name, value)| (name, resolve_input(value)))
        .collect()
}

fn extend_environment(contexts: &mut Value, table: &Value) {
    for (name, value) in read_variables(table) {
        contexts["env"][name] = interpolate_template(&value, contexts).into();
    }
}

/// Whether the job or step `definition` runs and is not `continue-on-error`.
fn is_required(definition: &Value, contexts: &Value) -> bool {
    // The repository's own name is unknown, and conditions on it select the upstream repository.
    let mut contexts = contexts.clone();
    contexts["github"]["repository"] = UNKNOWN.into();
    evaluate_condition(&definition["if"], &contexts) != Some(false)
        && evaluate_condition(&definition["continue-on-error"], &contexts) != Some(true)
}

struct Reader<'a> {
    tree: &'a FileTree,
    jobs: Vec<Job>,
}

impl Reader<'_> {
    fn read_workflow(&mut self, file: &str, events: &[&str], inputs: &Value, depth: usize) {
        let workflow = self.tree.get_document(file);
        for (id, definition) in list_entries(&workflow["jobs"]) {
            if CATALOG.is_excluded_job(id) || !definition["environment"].is_null() {
                continue;
            }
            let mut candidates = events
                .iter()
                .map(|event| (event, create_contexts(event, inputs)));
            let Some((event, mut contexts)) = candidates.find(|(_, contexts)| {
                // `continue-on-error` may depend on the matrix, so it is evaluated later.
                let dependencies = list_items(&definition["needs"]).iter();
                let mut jobs = dependencies.map(|job_id| &workflow["jobs"][format_scalar(job_id)]);
                let is_job_required =
                    |job: &Value| is_required(&json!({"if": job["if"]}), contexts);
                is_job_required(definition)
                    && (!definition["if"].is_null() || jobs.all(is_job_required))
            }) else {
                continue;
            };
            extend_environment(&mut contexts, &workflow["env"]);
            for contexts in select_combinations(definition, &contexts) {
                let mut job = Job {
                    source: file.into(),
                    name: id.clone(),
                    is_secondary: is_secondary(&contexts["matrix"]),
                    ..Job::default()
                };
                let called_workflow = format_scalar(&definition["uses"]);
                match called_workflow.strip_prefix("./") {
                    _ if self.jobs.len() >= MAX_JOB_COUNT => return,
                    Some(path) if depth < MAX_CALL_DEPTH && self.tree.contains_file(path) => {
                        let declared_inputs =
                            &self.tree.get_document(path)["on"]["workflow_call"]["inputs"];
                        let inputs =
                            resolve_inputs(declared_inputs, &definition["with"], &contexts);
                        self.read_workflow(path, &[event], &inputs, depth + 1);
                    }
                    _ => {
                        job.is_external = !called_workflow.is_empty();
                        self.read_job(job, &workflow, definition, contexts);
                    }
                }
            }
        }
    }

    fn read_job(
        &mut self,
        mut job: Job,
        workflow: &Value,
        definition: &Value,
        mut contexts: Value,
    ) {
        extend_environment(&mut contexts, &definition["env"]);
        job.needs_services = list_entries(&definition["services"]).next().is_some()
            || read_variables(&contexts["env"])
                .iter()
                .any(|(name, value)| {
                    value.contains(SECRET) && !CATALOG.names.incidental_secret.is_match(name)
                });
        let mut defaults = [definition, workflow]
            .map(|table| &table["defaults"]["run"]["working-directory"])
            .into_iter();
        let directory = defaults.find_map(Value::as_str).unwrap_or(".");
        let mut reader = StepReader {
            tree: self.tree,
            job,
            checkout_path: ".".into(),
            has_foreign_checkout: false,
        };
        reader.read_steps(&definition["steps"], directory, &mut contexts, 0);
        let StepReader {
            job,
            has_foreign_checkout,
            ..
        } = reader;
        if !has_foreign_checkout && !self.jobs.contains(&job) {
            self.jobs.push(job);
        }
    }
}

/// Returns the script that a well-known `action` runs for `inputs`; empty for any other action.
fn translate_action(action: &str, inputs: Value, mut contexts: Value) -> String {
    let name = action.split('@').next().unwrap_or_default().to_lowercase();
    contexts["inputs"] = inputs;
    interpolate_template(
        CATALOG.actions.get(&name).map_or("", String::as_str),
        &contexts,
    )
}

fn is_secondary(matrix: &Value) -> bool {
    CATALOG
        .names
        .secondary_platform
        .is_match(&matrix.to_string())
}

/// Returns the contexts of each required matrix combination that matches this operating system.
/// Linux jobs are also used on macOS when a job has no combination for macOS.
fn select_combinations(definition: &Value, contexts: &Value) -> Vec<Value> {
    let mut combinations = Vec::new();
    for matrix in expand_matrix(&definition["strategy"]["matrix"], contexts) {
        let mut contexts = contexts.clone();
        contexts["matrix"] = matrix;
        let labels = list_items(&definition["runs-on"]).iter();
        let labels = labels.filter_map(|label| resolve_value(label, &contexts));
        let labels = Value::from_iter(labels).to_string().to_lowercase();
        let system = match labels {
            _ if labels.contains("windows") => continue,
            _ if labels.contains("macos") => "macOS",
            _ => "Linux",
        };
        contexts["runner"]["os"] = system.into();
        if is_required(definition, &contexts) {
            combinations.push(contexts);
        }
    }
    let is_macos = |contexts: &Value| contexts["runner"]["os"] == "macOS";
    let selects_macos = cfg!(target_os = "macos") && combinations.iter().any(is_macos);
    combinations.retain(|combination| is_macos(combination) == selects_macos);

    // Drop the middle combinations: a step's condition usually selects the first or the last.
    let excess_count = combinations.len().saturating_sub(MAX_COMBINATION_COUNT);
    let middle = (MAX_COMBINATION_COUNT / 2).min(combinations.len());
    combinations.drain(middle..middle + excess_count);
    combinations
}

struct StepReader<'a> {
    tree: &'a FileTree,
    job: Job,
    /// The checkout directory of this repository, relative to the job's workspace.
    checkout_path: String,
    /// Whether the workspace's root contains another repository.
    has_foreign_checkout: bool,
}

impl StepReader<'_> {
    fn read_steps(
        &mut self,
        steps: &Value,
        directory: &str,
        job_contexts: &mut Value,
        depth: usize,
    ) {
        for step in list_items(steps) {
            let mut contexts = job_contexts.clone();
            extend_environment(&mut contexts, &step["env"]);
            if !is_required(step, &contexts) || self.job.steps.len() >= MAX_STEP_COUNT {
                continue;
            }
            let read_text = |value: &Value| interpolate_template(&format_scalar(value), &contexts);
            let action = read_text(&step["uses"]);
            let (script, directory) = if let Some(path) = action.strip_prefix("./") {
                let pattern = join_path(path, "action.y*ml");
                if let Some(file) = self
                    .tree
                    .list_matching_paths(&pattern)
                    .next()
                    .filter(|_| depth < MAX_CALL_DEPTH)
                {
                    let document = self.tree.get_document(file);
                    contexts["inputs"] =
                        resolve_inputs(&document["inputs"], &step["with"], &contexts);
                    contexts["github"]["action_path"] = format!("{ROOT}/{path}").into();
                    self.read_steps(&document["runs"]["steps"], ".", &mut contexts, depth + 1);
                }
                continue;
            } else if action.is_empty() {
                let shell = read_text(&step["shell"]);
                if ["python", "node", "cmd", "powershell"]
                    .iter()
                    .any(|interpreter| shell.starts_with(interpreter))
                {
                    continue;
                }
                let directory = step["working-directory"].as_str().unwrap_or(directory);
                (
                    read_text(&step["run"]),
                    interpolate_template(directory, &contexts),
                )
            } else {
                let inputs = resolve_inputs(&Value::Null, &step["with"], &contexts);
                self.inspect_action(&action, &inputs);
                let directory = inputs["working-directory"].as_str().unwrap_or(".");
                (
                    translate_action(&action, inputs.clone(), contexts.clone()),
                    directory.into(),
                )
            };
            let uses_secret = list_entries(&step["env"]).any(|(name, _)| {
                format_scalar(&contexts["env"][name]).contains(SECRET)
                    && !CATALOG.names.incidental_secret.is_match(name)
            });
            if uses_secret {
                continue;
            }
            let mut shell = Shell::new(
                &resolve_path(".", &directory),
                &read_variables(&contexts["env"]),
            );
            let mut commands = shell.interpret_script(&script);
            for (name, value) in shell.persisted {
                job_contexts["env"][name] = value.into();
            }
            for command in &mut commands {
                command.directory = match &command.directory {
                    directory if *directory == self.checkout_path => ".".into(),
                    directory => get_relative_path(&self.checkout_path, directory).into(),
                };
            }
            // Do not interpolate the name, so that identical matrix combinations compare equal.
            let name = format_scalar(&step["name"]);
            self.job.steps.push(Step { name, commands });
        }
    }

    /// Updates the job's properties from an `action` that runs no check.
    fn inspect_action(&mut self, action: &str, inputs: &Value) {
        if action.starts_with("actions/checkout@") {
            let path = resolve_path(".", inputs["path"].as_str().unwrap_or("."));
            match format_scalar(&inputs["repository"]).as_str() {
                "" | "owner/name" | UNKNOWN => self.checkout_path = path,
                _ => self.has_foreign_checkout |= path == ".",
            }
        }
        self.job.follows_build |= action.starts_with("actions/download-artifact@");
        self.job.needs_services |= CATALOG.names.service_action.is_match(action);
        self.job.is_secondary |=
            action.contains("toolchain") && is_secondary(&json!([action, inputs["toolchain"]]));
    }
}
