//! CircleCI configurations. Orbs are not resolved.

use serde_json::Value;

use super::{Job, Step, format_scalar, list_entries, list_items, read_variables};
use crate::infra::detect::ci::catalog::CATALOG;
use crate::infra::detect::ci::shell::{Shell, UNKNOWN, Variables, resolve_path};
use crate::infra::detect::scan::FileTree;

const CONFIG_FILE: &str = ".circleci/config.yml";
const MAX_CALL_DEPTH: usize = 3;

pub(super) fn read_jobs(tree: &FileTree) -> Vec<Job> {
    if !tree.contains_file(CONFIG_FILE) {
        return Vec::new();
    }
    let config = tree.get_document(CONFIG_FILE);
    let workflows =
        list_entries(&config["workflows"]).filter(|(_, workflow)| workflow["triggers"].is_null());
    let mut calls: Vec<_> = workflows
        .flat_map(|(_, workflow)| list_items(&workflow["jobs"]))
        .map(split_call)
        .collect();
    if config["workflows"].is_null() {
        calls.push(("build", &Value::Null));
    }
    let mut jobs = Vec::new();
    for (name, arguments) in calls {
        let branches = &arguments["filters"]["branches"];
        if branches["ignore"] == "/.*/"
            || !arguments["context"].is_null()
            || CATALOG.is_excluded_job(name)
        {
            continue;
        }
        let definition = &config["jobs"][name];
        let environment = read_variables(&definition["environment"]);
        jobs.push(Job {
            source: CONFIG_FILE.into(),
            name: name.into(),
            steps: read_steps(&config, definition, arguments, &environment, 0),
            needs_services: list_items(&definition["docker"]).len() > 1,
            follows_build: !arguments["requires"].is_null(),
            is_external: definition.is_null(),
            ..Job::default()
        });
    }
    jobs
}

/// Returns the name and arguments of `name` or `{name: arguments}`.
fn split_call(call: &Value) -> (&str, &Value) {
    match list_entries(call).next() {
        Some((name, arguments)) => (name, arguments),
        None => (call.as_str().unwrap_or_default(), &Value::Null),
    }
}

fn read_steps(
    config: &Value,
    definition: &Value,
    arguments: &Value,
    environment: &Variables,
    depth: usize,
) -> Vec<Step> {
    let interpolate = |value: &Value| {
        let mut text = format_scalar(value);
        for (name, parameter) in list_entries(&definition["parameters"]) {
            let value = format_scalar(arguments.get(name).unwrap_or(&parameter["default"]));
            for reference in [
                format!("<< parameters.{name} >>"),
                format!("<<parameters.{name}>>"),
            ] {
                text = text.replace(&reference, &value);
            }
        }
        text.replace("<< pipeline.", UNKNOWN)
            .replace("<< parameters.", UNKNOWN)
    };
    let mut steps = Vec::new();
    for (name, step) in list_items(&definition["steps"]).iter().map(split_call) {
        if name == "run" && step["when"] != "on_fail" {
            let mut environment = environment.clone();
            environment.extend(read_variables(&step["environment"]));
            let directory = resolve_path(".", &interpolate(&step["working_directory"]));
            let script = interpolate(step.get("command").unwrap_or(step));
            steps.push(Step {
                name: format_scalar(&step["name"]),
                commands: Shell::new(&directory, &environment).interpret_script(&script),
            });
        } else if depth < MAX_CALL_DEPTH {
            steps.extend(read_steps(
                config,
                &config["commands"][name],
                step,
                environment,
                depth + 1,
            ));
        }
    }
    steps
}
