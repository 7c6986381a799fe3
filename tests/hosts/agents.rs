//! A real agent CLI in a container or a pod, against a scripted model.

use cantata::config::agent::AgentKind;
use serde_json::json;

use crate::installed::{UserSettings, create_user_settings};
use crate::model::{MockModel, Script, Step};
use crate::scenarios::read_required_env;
use crate::support::exit_code::*;
use crate::support::project::*;

pub(crate) const API_KEY: &str = "sk-made-up-key-1234";

/// Fails until the agent has repaired its work, and always fails if the agent's key is readable.
pub(crate) const CHECK: &str = "grep -rsl 'made-up-ke[y]' /cantata* /proc/[0-9]*/environ && exit 1
    test -e fixed || ! grep -s bad a.txt || ! echo bad-content";

/// Configures `project` to use the agent `kind`, with user settings that set its endpoint to `url`.
pub(crate) fn configure_agent(
    project: &Project,
    kind: AgentKind,
    url: &str,
    settings: &str,
) -> UserSettings {
    let user_config = project.read_file("../home/.config/cantata/config.toml");
    let [base_image, agents_image] =
        ["CANTATA_TEST_IMAGE", "CANTATA_TEST_AGENTS_IMAGE"].map(read_required_env);
    project.write_user_file(
        "config.toml",
        &user_config.replace(&base_image, &agents_image),
    );
    let name = kind.get_name();
    let config = format!("agent = '{name}'\nchecks = ['sh check.sh']\n{settings}\n");
    project.write_file(".cantata/config.toml", &config);
    let mut user_settings = create_user_settings(kind, url);
    for (_, value) in &mut user_settings.env_vars {
        *value = value.replace("dummy", API_KEY);
    }
    project.write_file(
        &format!("../home/{}", user_settings.file),
        &user_settings.text,
    );
    user_settings
}

pub(crate) fn create_scripts(kind: AgentKind) -> Vec<Script> {
    let mut implement_steps = vec![Step::from_file("a.txt", "bad\n")];
    if kind == AgentKind::Claude {
        implement_steps.push(Step::from_command("echo $ANTHROPIC_API_KEY"));
    }
    let repair_steps = vec![Step::from_file("fixed", "yes\n")];
    vec![("Do a", implement_steps), ("bad-content", repair_steps)]
}

/// Asserts that the task was repaired in the same session, its tokens were counted and its key was
/// redacted.
pub(crate) fn assert_task_landed(project: &Project, kind: AgentKind, model: &MockModel) {
    assert_eq!(project.list_landed_files(), "a.txt check.sh fixed");
    assert_eq!(project.get_task("a")["attempts"], 2);
    assert_eq!(model.count_in_last_request("Your task: a"), 1);
    let logs = project.run_cantata(EXIT_SUCCESS, "logs a");
    assert!(!logs.stdout.contains(API_KEY) && !logs.stdout.contains("cannot be resumed"));
    let mut served_tokens = model.get_served_tokens();
    match kind {
        AgentKind::Claude => drop(logs.assert_output_contains("[secret ANTHROPIC_API_KEY]")),
        // Aider does not report this provider's cached tokens separately.
        AgentKind::Aider => served_tokens.input += std::mem::take(&mut served_tokens.cached),
        _ => {}
    }
    assert_eq!(project.get_status()["tokens"], json!(served_tokens));
}

/// Generates one test of `$scenario` for each agent.
macro_rules! test_each_agent {
    ($scenario:ident) => {
        mod $scenario {
            crate::agents::test_each_agent!($scenario: claude Claude, codex Codex, gemini Gemini, opencode OpenCode, aider Aider);
        }
    };
    ($scenario:ident: $($name:ident $kind:ident),*) => {$(
        #[test]
        fn $name() {
            super::$scenario(cantata::config::agent::AgentKind::$kind);
        }
    )*};
}
pub(crate) use test_each_agent;
