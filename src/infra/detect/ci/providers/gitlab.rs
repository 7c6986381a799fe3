//! GitLab CI pipelines.

use serde_json::{Map, Value};

use super::{Job, Step, format_scalar, list_entries, list_items, read_variables};
use crate::infra::detect::ci::catalog::CATALOG;
use crate::infra::detect::ci::shell::Shell;
use crate::infra::detect::document;
use crate::infra::detect::scan::FileTree;

const PIPELINE_FILE: &str = ".gitlab-ci.yml";
/// The maximum nesting depth of `extends`, `include` and `!reference`.
const MAX_REFERENCE_DEPTH: usize = 4;

pub(super) fn read_jobs(tree: &FileTree) -> Vec<Job> {
    let pipeline = Value::Object(read_pipeline(tree, PIPELINE_FILE, 0));
    let mut jobs = Vec::new();
    for (name, definition) in list_entries(&pipeline) {
        let definition = Value::Object(inherit_keys(&pipeline, definition, 0));
        let is_excluded = [name.clone(), format_scalar(&definition["stage"])]
            .iter()
            .any(|job_name| CATALOG.is_excluded_job(job_name));
        if name.starts_with('.') || is_excluded || !is_gating(&definition) {
            continue;
        }
        let get_setting = |key: &str| {
            let mut values = [&definition, &pipeline["default"], &pipeline]
                .map(|table| &table[key])
                .into_iter();
            values
                .find(|value| !value.is_null())
                .unwrap_or(&Value::Null)
        };
        let mut variables = read_variables(&pipeline["variables"]);
        variables.extend(read_variables(&definition["variables"]));
        // Only the first combination of a matrix is used.
        for (name, values) in list_entries(&definition["parallel"]["matrix"][0]) {
            variables.extend(
                list_items(values)
                    .first()
                    .map(|value| (name.clone(), format_scalar(value))),
            );
        }
        let script = [get_setting("before_script"), &definition["script"]]
            .map(|lines| join_lines(&pipeline, lines, 0));
        jobs.push(Job {
            source: PIPELINE_FILE.into(),
            name: name.clone(),
            steps: vec![Step {
                name: String::new(),
                commands: Shell::new(".", &variables).interpret_script(&script.join("\n")),
            }],
            needs_services: !list_items(get_setting("services")).is_empty(),
            follows_build: definition["stage"] != "build",
            ..Job::default()
        });
    }
    jobs
}

/// Returns the top-level keys of `file`, which override those of its local includes.
fn read_pipeline(tree: &FileTree, file: &str, depth: usize) -> Map<String, Value> {
    let mut pipeline = Map::new();
    if !tree.contains_file(file) || depth > MAX_REFERENCE_DEPTH {
        return pipeline;
    }
    // Without its tag, a reference is a nested list that starts with a job's name.
    let parsed = document::parse_document(file, &tree.get_text(file).replace("!reference ", ""));
    let file_document = parsed.unwrap_or_else(|error| {
        tree.add_note(format!(
            "{file} is not valid, so its checks are missing: {error}"
        ));
        Value::Null
    });
    for include in list_items(&file_document["include"]) {
        let path = format_scalar(include.get("local").unwrap_or(include));
        for included in tree
            .list_matching_paths(path.trim_start_matches('/'))
            .filter(|included| *included != file)
        {
            pipeline.extend(read_pipeline(tree, included, depth + 1));
        }
    }
    pipeline.extend(file_document.as_object().cloned().unwrap_or_default());
    pipeline
}

/// Returns the keys of `definition`, which override those from `extends` and `<<`.
fn inherit_keys(pipeline: &Value, definition: &Value, depth: usize) -> Map<String, Value> {
    let mut keys = Map::new();
    if depth < MAX_REFERENCE_DEPTH {
        let extended = list_items(&definition["extends"]).iter();
        let parents = extended.map(|parent_name| &pipeline[format_scalar(parent_name)]);
        for parent in parents.chain(list_items(&definition["<<"])) {
            keys.extend(inherit_keys(pipeline, parent, depth + 1));
        }
    }
    keys.extend(definition.as_object().cloned().unwrap_or_default());
    keys
}

fn join_lines(pipeline: &Value, lines: &Value, depth: usize) -> String {
    match lines.as_array().map(Vec::as_slice) {
        _ if depth > MAX_REFERENCE_DEPTH => String::new(),
        Some([Value::String(job), Value::String(key)]) if !pipeline[job][key].is_null() => {
            join_lines(pipeline, &pipeline[job][key], depth + 1)
        }
        Some(items) => {
            let lines: Vec<_> = items
                .iter()
                .map(|item| join_lines(pipeline, item, depth + 1))
                .collect();
            lines.join("\n")
        }
        None => format_scalar(lines),
    }
}

/// Whether the job runs automatically for a branch or a merge request, and must succeed.
fn is_gating(definition: &Value) -> bool {
    let is_automatic = |rule: &Value| {
        !matches!(
            rule["when"].as_str(),
            Some("manual" | "never" | "on_failure")
        ) && rule["allow_failure"] != true
    };
    let matches_branch_pipeline = |filter: &Value| {
        let condition = filter.to_string();
        let is_tag_or_schedule = ["CI_COMMIT_TAG", "schedule", "\"tags\""]
            .iter()
            .any(|keyword| condition.contains(keyword));
        !is_tag_or_schedule
            || ["merge_request", "BRANCH", "branches", "== null"]
                .iter()
                .any(|keyword| condition.contains(keyword))
    };
    let rules = list_items(&definition["rules"]);
    !definition["script"].is_null()
        && definition["environment"].is_null()
        && definition["secrets"].is_null()
        && is_automatic(definition)
        && matches_branch_pipeline(&definition["only"])
        && (rules.is_empty()
            || rules
                .iter()
                .any(|rule| is_automatic(rule) && matches_branch_pipeline(&rule["if"])))
}
