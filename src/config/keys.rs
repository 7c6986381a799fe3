//! The declarations of all config keys. The parser accepts no other keys, and the JSON Schema and
//! the reference page are generated from them.

use serde_json::{Map, Value, json};

use super::{HostKind, MAX_JOBS, Provider};
use crate::base::json_schema::ValueSchema::{
    Choice, Constrained, Either, List, OneOrList, OpenTable, Scalar, Table,
};
use crate::base::json_schema::{KeySchema, ValueSchema};
use crate::config::agent::{AgentKind, Role, StallAction};

/// The JSON Schema of the user's config. A repository's config may not set the user-only keys.
pub fn build_config_schema() -> Value {
    crate::base::json_schema::build_document_schema("cantata's config.toml", KEYS)
}

#[rustfmt::skip]
pub const KEYS: &[KeySchema] = &[
    KeySchema::new("agent", TEXT, "The agent for tasks that name none: a built-in one, or a name under `agents`")
        .with_default("the only one that you define, or the first that is installed").with_page("agents.md#choosing-one"),
    KeySchema::new("jobs", JOBS, "How many agents work concurrently").with_default("4"),
    KeySchema::new("check_jobs", JOBS, "How many worktrees run checks concurrently").with_default("`jobs`").with_page("checks.md#concurrency"),
    KeySchema::new("attempts", COUNT, "Attempts before a task fails").with_default("3"),
    KeySchema::new("setup", OneOrList(&TEXT), "Shell commands that prepare a worktree, run at its root")
        .with_default("detected").with_page("worktrees.md#setup"),
    KeySchema::new("checks", OneOrList(&TEXT), "Shell commands that must pass before a task lands. With `[]`, tasks land marked unchecked")
        .with_default("detected, or else you are asked").with_page("detection.md#checks"),
    KeySchema::new("cache", OneOrList(&REPOSITORY_PATH), "Ignored directories that a worktree keeps between tasks")
        .with_default("detected").with_page("worktrees.md#ignored-files"),
    KeySchema::new("copy", OneOrList(&REPOSITORY_PATH), "Ignored files that each worktree needs")
        .with_page("worktrees.md#ignored-files"),
    KeySchema::new("timeout", DURATION, "How long one check, hook or setup command may run").with_default("`\"30m\"`"),
    KeySchema::new("protocol", TEXT, "The stages and gates of a run: `quick`, `standard`, `spir` or one of the repository's")
        .with_default("`\"standard\"`").with_page("gates.md#protocols"),
    KeySchema::new("reviewers", OneOrList(&TEXT), "The agents that are consulted at gates")
        .with_default("the `review` role's").with_page("gates.md#protocols"),
    KeySchema::new("budget_usd", DOLLARS, "What a run may spend before it asks, in US dollars")
        .with_page("supervision.md#cost-and-budget"),
    KeySchema::new("budget_tokens", TOKENS, "How many tokens a run may use before it asks"),
    KeySchema::new("permissions", Choice(|| collect_names(PERMISSIONS)), "Whether agents ask even inside the sandbox. `\"ask\"` in either file holds")
        .with_default("`\"auto\"`").with_page("supervision.md#permissions"),
    KeySchema::new("stand_in", FLAG, "Whether a cheap model answers the questions that it can")
        .with_default("`false`").with_page("supervision.md#questions-the-stand-in-and-the-decision-log"),
    KeySchema::new("silence", DURATION, "How long an agent may produce no output").with_default("`\"5m\"`"),
    KeySchema::new("on_stall", Choice(|| collect_names(STALL_ACTIONS)), "The first recovery action for a stalled agent")
        .with_default("`\"restart\"`").with_page("supervision.md#stalled-agents"),
    KeySchema::new("host", Choice(|| collect_names(list_choices::<HostKind>())), "Where agents, setup, hooks and checks run")
        .with_default("`\"local\"`").with_page("hosts.md"),
    KeySchema::new("theme", TEXT, "The cockpit's colours: `terminal`, `dark`, `light`, `high-contrast` or one of your files")
        .with_default("`\"terminal\"`").with_page("cockpit.md#themes-and-keymaps"),
    KeySchema::new("keymap", TEXT, "The cockpit's keys: `default`, `vim` or one of your files")
        .with_default("`\"default\"`").with_page("cockpit.md#themes-and-keymaps"),
    KeySchema::new("agents", Constrained(&OpenTable("NAME", &Table(AGENT)), build_agent_constraint), "Agents of your own, and settings of the built-in ones")
        .with_page("agents.md"),
    KeySchema::new("roles", Constrained(&OpenTable("ROLE", &Either(&TEXT, &Table(ROLE))), build_role_constraint), "The agent of each role. A string is the agent's name")
        .with_page("agents.md#choosing-one"),
    KeySchema::new("sandbox", Either(&Choice(|| vec!["auto", "off"]), &Table(SANDBOX)), "Whether programs run in the sandbox, or its allowlist. `\"off\"` only in your own config")
        .with_default("`\"auto\"`").with_page("sandbox.md#allowing-more"),
    KeySchema::new("container", Table(CONTAINER), "The settings of `host = \"container\"`")
        .with_page("hosts.md#containers"),
    KeySchema::new("kubernetes", Table(KUBERNETES), "The settings of `host = \"kubernetes\"`")
        .with_page("hosts.md#kubernetes"),
    KeySchema::new("model", Constrained(&Table(MODEL), build_model_constraint), "The model for small questions: a `provider` and a `name`, or a local one")
        .mark_key_user_only().with_page("models.md"),
];

#[rustfmt::skip]
pub(super) const AGENT: &[KeySchema] = &[
    KeySchema::new("command", Constrained(&STRING_LIST, build_command_constraint), "A program and its first arguments, run without a shell. A built-in driver needs none"),
    KeySchema::new("driver", Choice(|| AgentKind::list_all().map(AgentKind::get_name).collect()), "The driver that communicates with it")
        .with_default("the built-in agent of that name, or else `\"command\"`"),
    KeySchema::new("model", TEXT, "Its model").with_default("its own setting"),
    KeySchema::new("args", STRING_LIST, "Arguments that follow the driver's own"),
    KeySchema::new("price", Table(PRICE), "Dollars for a million tokens, used in place of any cost that it reports"),
    KeySchema::new("fallback", TEXT, "The agent that takes its tasks when it is at its usage limit or stalled"),
];

#[rustfmt::skip]
pub(super) const PRICE: &[KeySchema] = &[
    KeySchema::new("input", RATE, "Of tokens that it reads").mark_key_required(),
    KeySchema::new("output", RATE, "Of tokens that it writes").mark_key_required(),
    KeySchema::new("cached", RATE, "Of tokens read from the provider's cache").with_default("that of `input`"),
];

#[rustfmt::skip]
pub(super) const ROLE: &[KeySchema] = &[
    KeySchema::new("agent", TEXT, "Its agent").with_default("the run's"),
    KeySchema::new("model", TEXT, "Its model").with_default("the agent's"),
    KeySchema::new("args", STRING_LIST, "More arguments for the agent"),
    KeySchema::new("skill", TEXT, "A skill or slash command that opens the prompt"),
];

#[rustfmt::skip]
pub(super) const SANDBOX: &[KeySchema] = &[
    KeySchema::new("writable", OneOrList(&FULL_PATH), "Files and directories that may be written. They must exist. A hidden path inside one stays hidden").mark_key_user_only(),
    KeySchema::new("readable", OneOrList(&FULL_PATH), "Hidden files, directories and sockets that are shown").mark_key_user_only(),
    KeySchema::new("variables", OneOrList(&VARIABLE), "Hidden environment variables that are passed through. `*` matches any text").mark_key_user_only(),
];

#[rustfmt::skip]
pub(super) const CONTAINER: &[KeySchema] = &[
    KeySchema::new("image", IMAGE, "The image that programs run in").with_default("what `cantata image --dev` builds"),
    KeySchema::new("engine", Choice(|| ENGINES.to_vec()), "What runs the containers").with_default("the first that is installed"),
];

/// Some keys are user-only, because they would give a repository's code the access of the user's
/// kubeconfig.
#[rustfmt::skip]
pub(super) const KUBERNETES: &[KeySchema] = &[
    KeySchema::new("image", IMAGE, "The pods' image, which the cluster must have or be able to pull").with_default("what `cantata image --dev` builds"),
    KeySchema::new("context", TEXT, "The kubeconfig's context").with_default("the current one").mark_key_user_only(),
    KeySchema::new("namespace", TEXT, "The namespace of the Jobs").with_default("the context's").mark_key_user_only(),
    KeySchema::new("secret", TEXT, "The Secret whose keys agents get as environment variables").mark_key_user_only(),
    KeySchema::new("files", OneOrList(&HOME_PATH), "Your files and directories that each pod gets a copy of, such as an agent's settings").mark_key_user_only(),
    KeySchema::new("pull_secret", TEXT, "The Secret with which the image is pulled").mark_key_user_only(),
    KeySchema::new("requests", PAIRS, "What each pod requests, such as `{ cpu = \"2\", memory = \"4Gi\" }`"),
    KeySchema::new("limits", PAIRS, "Each pod's limits, in the same form"),
    KeySchema::new("node_selector", PAIRS, "The labels that a pod's node must have"),
    KeySchema::new("idle", DURATION, "How long an idle pod keeps running").with_default("`\"10m\"`"),
];

#[rustfmt::skip]
pub(super) const MODEL: &[KeySchema] = &[
    KeySchema::new("provider", Choice(|| collect_names(list_provider_choices())), "The provider that serves the model"),
    KeySchema::new("name", TEXT, "The provider's name for the model"),
    KeySchema::new("endpoint", HTTP_URL, "A URL that replaces the provider's default"),
    KeySchema::new("file", FULL_PATH, "The GGUF file of a local model").with_default("one that is downloaded"),
];

/// The values of `permissions`, each with whether agents then always ask for permission.
pub(super) const PERMISSIONS: [(&str, bool); 2] = [("auto", false), ("ask", true)];

pub(super) const ENGINES: [&str; 2] = ["podman", "docker"];

pub(super) const STALL_ACTIONS: [(&str, StallAction); 5] = [
    ("restart", StallAction::Restart),
    ("reassign", StallAction::Reassign),
    ("split", StallAction::Split),
    ("ask", StallAction::Ask),
    ("abort", StallAction::Abort),
];

const TEXT: ValueSchema = Scalar("text", || build_pattern_schema(r"\S"));
const STRING_LIST: ValueSchema = List(&Scalar("text", || json!({"type": "string"})));
const FLAG: ValueSchema = Scalar("`true` or `false`", || json!({"type": "boolean"}));
const COUNT: ValueSchema = Scalar("1 or more", || build_integer_schema(u32::MAX));
const JOBS: ValueSchema = Scalar("1 to 256", || build_integer_schema(MAX_JOBS));
const RATE: ValueSchema = Scalar("0 or more", || json!({"type": "number", "minimum": 0}));
const DOLLARS: ValueSchema = Scalar(
    "above 0",
    || json!({"type": "number", "exclusiveMinimum": 0}),
);
const TOKENS: ValueSchema = Scalar("a number, or text such as `\"5M\"`", || {
    let text = build_pattern_schema("^[0-9][0-9,_.]* *[kKmM]?( *tokens)?$");
    json!({"anyOf": [{"type": "number", "minimum": 1}, text]})
});
const DURATION: ValueSchema = Scalar("a time such as `\"90s\"` or `\"2h\"`", || {
    build_pattern_schema(
        r"^([0-9]+(\.[0-9]+)? *(ms|[smhdwSMHDW]|(sec|second|min|minute|hr|hour|day|week)s?) *)+$",
    )
});
const REPOSITORY_PATH: ValueSchema = Scalar("a path inside the repository", || {
    let forbidden_pattern = r"^\s*$|^~?/|(^|/)(\.\.|\.git)(/|$)|^(\.(/+|$))+$";
    json!({"type": "string", "not": build_pattern_schema(forbidden_pattern)})
});
const FULL_PATH: ValueSchema = Scalar("a path from `/` or `~/`", || {
    build_pattern_schema("^(/|~/|~$)")
});
const HOME_PATH: ValueSchema = Scalar("a path from `~/`", || build_pattern_schema("^~/."));
const VARIABLE: ValueSchema = Scalar("a variable's name", || build_pattern_schema("^[^$= ]+$"));
const IMAGE: ValueSchema = Scalar("an image's name", || build_pattern_schema(r"^[^ -][^ ]*$"));
const HTTP_URL: ValueSchema = Scalar("an HTTP or HTTPS address", || {
    build_pattern_schema("^https?://.")
});
const PAIRS: ValueSchema = OpenTable(
    "KEY",
    &Either(&TEXT, &Scalar("a number", || json!({"type": "number"}))),
);

/// Each variant of `T`, with its name in the config.
pub(super) fn list_choices<T>() -> impl Iterator<Item = (&'static str, T)>
where
    T: Copy + strum::VariantArray + Into<&'static str>,
{
    T::VARIANTS.iter().map(|&variant| (variant.into(), variant))
}

/// The values of `model.provider`. `None` is a model on this machine.
pub(super) fn list_provider_choices() -> impl Iterator<Item = (&'static str, Option<Provider>)> {
    let providers = list_choices().map(|(name, provider)| (name, Some(provider)));
    providers.chain([("local", None)])
}

fn collect_names<T>(choices: impl IntoIterator<Item = (&'static str, T)>) -> Vec<&'static str> {
    choices.into_iter().map(|(name, _)| name).collect()
}

fn build_pattern_schema(pattern: &str) -> Value {
    json!({"type": "string", "pattern": pattern})
}

fn build_integer_schema(maximum: u32) -> Value {
    json!({"type": "integer", "minimum": 1, "maximum": maximum})
}

fn build_command_constraint() -> Value {
    json!({"minItems": 1, "items": [build_pattern_schema(r"\S")]})
}

fn build_role_constraint() -> Value {
    json!({"propertyNames": {"enum": Role::ALL.map(Role::as_str)}})
}

/// An agent requires a `command`, unless its `driver` or, without one, its name is that of a
/// built-in agent.
fn build_agent_constraint() -> Value {
    let names = AgentKind::BUILT_IN.map(AgentKind::get_name);
    let require_command_unless = |required: &[&str]| {
        let built_in = json!({"properties": {"driver": {"enum": names}}, "required": required});
        json!({"anyOf": [{"required": ["command"]}, built_in]})
    };
    json!({
        "properties": Map::from_iter(names.map(|name| (name.to_owned(), require_command_unless(&[])))),
        "additionalProperties": require_command_unless(&["driver"]),
    })
}

/// A model is either hosted by a provider or local, and each kind allows different keys.
fn build_model_constraint() -> Value {
    let local = json!({"const": "local"});
    json!({"anyOf": [
        {"required": ["provider", "name"], "properties": {"provider": {"not": local}, "file": false}},
        {"minProperties": 1, "properties": {"provider": local, "name": false, "endpoint": false}},
    ]})
}
