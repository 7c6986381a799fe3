//! The part of a task's first request that a provider can serve from another task's cache.

use cantata::config::agent::AgentKind;
use serde_json::Value;

use crate::exit_code::*;
use crate::model::Step;
use crate::project::Project;

const PLAN: &str =
    "tasks: [{id: ash, description: Write ash.}, {id: elm, description: Write elm.}]";
const LAST_REQUIREMENT: &str = "FR-399";

/// Serializes a request in the order in which providers process it.
fn format_request(body: &Value) -> String {
    let fields = [
        "tools",
        "instructions",
        "systemInstruction",
        "system",
        "messages",
        "input",
        "contents",
    ];
    let parts = fields.iter().filter_map(|field| body.get(field));
    let text = String::from_iter(parts.map(Value::to_string));
    // The id of an input item is not sent to the model.
    let item_id = regex::Regex::new(r#""id":"\w+_[0-9a-f-]+""#).unwrap();
    item_id.replace_all(&text, "").into_owned()
}

/// Runs two tasks with a spec of 28 KB. Returns the cacheable prefix of one's first request, and
/// its share of that request.
fn measure_cacheable_prefix(kind: AgentKind) -> (String, f64) {
    let scripts = [("Write ash.", "words/ash"), ("Write elm.", "words/elm")]
        .map(|(trigger, path)| (trigger, vec![Step::from_file(path, "word\n")]));
    let project = Project::with_agent(kind, PLAN, scripts.into());
    let format_requirement = |index| {
        format!(
            "- FR-{index:03}: The word number {index:03} is stored in a file with its own name.\n"
        )
    };
    let spec = format!(
        "# Words\n\n{}",
        String::from_iter((0..400).map(format_requirement))
    );
    project.fixture.write_file("work/spec.md", &spec);
    project.run_git(&["commit", "--all", "--message=Specify"]);
    project.run_cantata(&["run", "plan.yaml", "--spec", "spec.md"], EXIT_SUCCESS);
    let [first, second] = ["Write ash.", "Write elm."]
        .map(|text| format_request(&project.fixture.model.find_request_body(text)));
    let pairs = first.chars().zip(second.chars());
    let mut prefix =
        String::from_iter(pairs.map_while(|(left, right)| (left == right).then_some(left)));
    // Anthropic's API caches only up to a block that the client has marked.
    if first.contains("cache_control") {
        let body = project.fixture.model.find_request_body("Write ash.");
        let blocks = body["system"].as_array().into_iter().flatten();
        let marked_blocks = blocks.filter(|block| block.get("cache_control").is_some());
        let block_ends = marked_blocks
            .map(Value::to_string)
            .filter_map(|block| Some(prefix.find(&block)? + block.len()));
        prefix.truncate(block_ends.max().unwrap_or(0));
    }
    let share = prefix.len() as f64 / first.len() as f64;
    println!(
        "{}: {:.0}% of {} bytes are cacheable",
        kind.get_name(),
        share * 100.0,
        first.len()
    );
    (prefix, share)
}

#[test]
fn claude_caches_spec_across_tasks() {
    let (prefix, share) = measure_cacheable_prefix(AgentKind::Claude);
    assert!(prefix.contains(LAST_REQUIREMENT) && share >= 0.8, "{share}");
}

#[test]
fn other_agents_have_spec_in_common_prefix() {
    for kind in [AgentKind::Codex, AgentKind::Gemini, AgentKind::OpenCode] {
        let (prefix, _) = measure_cacheable_prefix(kind);
        assert!(prefix.contains(LAST_REQUIREMENT), "{kind:?}");
    }
}
