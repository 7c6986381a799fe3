//! Tests of sandbox rules and their conversion. The second test tier runs real sandboxes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::*;
use crate::config::agent::AgentKind;

fn create_spawner(variables: &[(&str, &str)]) -> ProcessSpawner {
    let pairs = variables
        .iter()
        .map(|(name, value)| (name.into(), value.into()));
    ProcessSpawner::new(pairs.collect::<Vec<_>>().into())
}

fn format_hidden_variables(rules: &SandboxRules) -> String {
    let names: Vec<_> = rules
        .list_hidden_variables()
        .flat_map(|name| name.to_str())
        .collect();
    names.join(" ")
}

#[test]
fn agent_receives_only_its_provider_key_and_check_receives_none() {
    let names = "ANTHROPIC_API_KEY AWS_PROFILE GH_TOKEN NPM_TOKEN OPENAI_API_KEY TOKENIZER";
    let mut variables: Vec<_> = names.split(' ').map(|name| (name, "dummy")).collect();
    let list_hidden_for = |variables: &[(&str, &str)], kind: Option<AgentKind>| {
        let mut rules = SandboxRules::with_defaults(&create_spawner(variables));
        if let Some(kind) = kind {
            rules.allow_provider(kind);
        }
        format_hidden_variables(&rules)
    };
    let all_secrets = "ANTHROPIC_API_KEY AWS_PROFILE GH_TOKEN OPENAI_API_KEY";
    assert_eq!(list_hidden_for(&variables, None), all_secrets);
    let claude = Some(AgentKind::Claude);
    assert_eq!(
        list_hidden_for(&variables, claude),
        "AWS_PROFILE GH_TOKEN OPENAI_API_KEY"
    );
    variables.push(("CLAUDE_CODE_USE_BEDROCK", "1"));
    assert_eq!(
        list_hidden_for(&variables, claude),
        "GH_TOKEN OPENAI_API_KEY"
    );
    assert_eq!(
        list_hidden_for(&variables, Some(AgentKind::Aider)),
        "AWS_PROFILE GH_TOKEN"
    );
    assert_eq!(list_hidden_for(&variables, None), all_secrets);
}

#[test]
fn paths_expand_environment_variables() {
    let host = create_spawner(&[
        ("HOME", "/h"),
        ("GOPATH", "/go:/more"),
        ("CARGO_HOME", "relative"),
    ]);
    let entries = [
        "~",
        "$GOMODCACHE",
        "$CARGO_HOME/git",
        "$UNSET/x",
        "/etc/",
        "etc",
    ];
    assert_eq!(
        SandboxRules::new(host.get_environment()).expand_paths(&entries),
        ["/h", "/go/pkg/mod", "/h/.cargo/git", "/etc"].map(PathBuf::from)
    );
}

#[test]
fn seatbelt_profile_orders_nested_rules_last_and_parameterizes_paths() {
    let path_rules = BTreeMap::from([
        ("/data/tree/.git".into(), PathAccess::ReadOnly),
        ("/data/tree".into(), PathAccess::Writable),
        ("/data".into(), PathAccess::Hidden),
        ("/odd\") (allow default".into(), PathAccess::Hidden),
    ]);
    let arguments = seatbelt::build_arguments(&path_rules);
    let (profile, parameters) = arguments.split_last().unwrap();
    let expected = [
        "-DP0=/data",
        "-DP1=/data/tree",
        "-DP2=/data/tree/.git",
        "-DP3=/odd\") (allow default",
        "-p",
    ];
    assert_eq!(parameters, expected);
    let expected_suffix = r#"
(deny file-read-data file-write* network-outbound (subpath (param "P0")))
(allow file-read-data file-write* (subpath (param "P1")))
(allow file-read-data network-outbound (subpath (param "P2")))
(deny file-write* (subpath (param "P2")))
(deny file-read-data file-write* network-outbound (subpath (param "P3")))
"#;
    assert!(
        profile.to_str().unwrap().ends_with(expected_suffix),
        "{profile:?}"
    );
}

#[test]
fn view_without_mount_hides_the_checkout_except_for_git_and_the_agents_program() {
    let directory = tempfile::tempdir().unwrap();
    let checkout = directory.path().canonicalize().unwrap();
    let [git_dir, tools] = [".git", "tools"].map(|name| checkout.join(name));
    std::fs::create_dir(&tools).unwrap();
    std::fs::write(tools.join("agent"), "").unwrap();
    let mut rules = SandboxRules::new(create_spawner(&[]).get_environment());
    rules.set_access(PathAccess::ReadOnly, [&checkout]);
    rules.set_view(View {
        checkout: checkout.clone(),
        exposed: vec![git_dir.clone()],
        ..View::default()
    });
    let command = Command::new(tools.join("agent"), Path::new("/"));
    let expected = BTreeMap::from([
        (checkout, PathAccess::Hidden),
        (git_dir, PathAccess::ReadOnly),
        (tools, PathAccess::ReadOnly),
    ]);
    assert_eq!(rules.resolve_for_command(&command), (expected, command));
}

#[test]
fn missing_program_is_reported_before_wrapping() {
    let host = create_spawner(&[]);
    let rules = SandboxRules::new(host.get_environment());
    for program in ["no-such-program", "./no-such-program"] {
        let command = Command::new(program, Path::new("/"));
        let error = rules
            .wrap_command(&command, host.get_environment(), false)
            .unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::NotFound);
        assert!(!error.to_string().contains("bwrap"), "{error}");
    }
}
