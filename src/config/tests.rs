use super::*;

fn merge_configs(user: &str, repository: &str) -> Result<Config, Diagnostic> {
    Config::from_sources(
        Some(&SourceFile::new("user", user)),
        Some(&SourceFile::new("repo", repository)),
    )
}

#[test]
fn repository_config_overrides_each_key() {
    let user = r#"
        agent = "claude"
        jobs = 8
        checks = ["make"]
        sandbox = "off"
        budget_usd = 20
        agents.mine.command = ["mine"]
        agents.shared.command = ["users"]
    "#;
    let repository = r#"
        Jobs = 2
        attempts = 1_0
        setup = "npm ci"
        checks = []
        cache = ["node_modules/"]
        copy = ["./.env"]
        host = "Local"
        [agents.shared]
        command = ["./agent.sh", ""]
    "#;
    let to_strings = |values: &[&str]| {
        values
            .iter()
            .map(|value| value.to_string())
            .collect::<Vec<_>>()
    };
    let create_agent = |name: &str, values| {
        (
            name.to_owned(),
            AgentProfile {
                command: to_strings(values),
                ..AgentProfile::default()
            },
        )
    };
    let expected = Config {
        model: None,
        theme: None,
        keymap: None,
        agent: Some("claude".into()),
        jobs: Some(2),
        attempts: Some(10),
        setup: Some(to_strings(&["npm ci"])),
        checks: Some(Vec::new()),
        cache: Some(to_strings(&["node_modules/"])),
        copy: Some(to_strings(&["./.env"])),
        sandbox: Some(SandboxMode::Off),
        budget_usd: Some(20.0),
        agents: [
            create_agent("mine", &["mine"]),
            create_agent("shared", &["./agent.sh", ""]),
        ]
        .into(),
        ..Config::default()
    };
    assert_eq!(merge_configs(user, repository), Ok(expected));
    assert_eq!(merge_configs("", "# nothing\n"), Ok(Config::default()));
    assert_eq!(
        merge_configs("", "budget_usd = 0.5").unwrap().budget_usd,
        Some(0.5)
    );
}

#[test]
fn errors_report_line_and_cause() {
    for (text, line, expected_message) in [
        (
            "\njobs = 0",
            2,
            "`jobs` must be a whole number, 1 or more, not 0",
        ),
        ("attempts = -1", 1, "1 or more"),
        ("jobs = \"4\"", 1, "not \"4\""),
        ("jobs = 1\njobs = 2", 2, "duplicate key"),
        ("jobs = 1\nJOBS = 2", 2, "duplicate key"),
        ("\n\njobs 4", 3, "invalid TOML"),
        ("budget_usd = 0", 1, "above 0"),
        ("budget_usd = nan", 1, "above 0"),
        ("budget = 5", 1, "did you mean `budget_usd`?"),
        ("check = []", 1, "did you mean `checks`?"),
        ("colour = 1", 1, "the keys here are"),
        ("checks = [\n'a',\n' ']", 3, "empty string"),
        ("checks = [1]", 1, "text in quotes"),
        ("cache = ['a',\n'../b']", 2, "leaves the repository"),
        ("copy = ['/etc/hosts']", 1, "leaves the repository"),
        ("copy = ['~/.env']", 1, "leaves the repository"),
        ("cache = ['./']", 1, "whole repository"),
        ("cache = ['.GIT/hooks']", 1, "belongs to git"),
        ("sandbox = 'OFF'", 1, "cannot turn the sandbox off"),
        (
            "[sandbox]\nwritable = ['/']",
            2,
            "cannot loosen the sandbox",
        ),
        ("sandbox = false", 1, "\"auto\" or \"off\""),
        ("host = 'cloud'", 1, "\"kubernetes\""),
        ("[container]\nimage = '--privileged'", 2, "an image's name"),
        ("[kubernetes]\nsecret = 'prod'", 2, "cannot choose"),
        ("[kubernetes]\nfiles = '~/.ssh'", 2, "cannot choose"),
        ("\n[model]\nfile = '/a'", 2, "cannot choose the model"),
        ("silence = 5", 1, "a time such as"),
        ("on_stall = 'retry'", 1, "one of \"restart\""),
        ("budget_tokens = 'lots'", 1, "a number of tokens"),
        ("[roles.reveiw]", 1, "did you mean `review`?"),
        ("[roles.plan]\nskil = 'pdd'", 2, "did you mean `skill`?"),
        ("[agents.a]\ndriver = 'acp'", 1, "has no `command`"),
        (
            "[agents.codex]\nprice = { input = 1 }",
            2,
            "a million tokens",
        ),
        ("[agents.a]\ncommand = []", 2, "`command` is empty"),
        ("[agents.a]\ncommand = 'a b'", 2, "each argument"),
        ("\n[agents.a]", 2, "has no `command`"),
        ("[agents.a]\ncomand = ['a']", 2, "did you mean `command`?"),
        ("[agents.a]\ncommand = ['a']\njobs = 2", 3, "move it above"),
    ] {
        let error = merge_configs("", text).unwrap_err();
        let rendered = error.render_report(false);
        assert_eq!(
            (&*error.file, error.line),
            ("repo", Some(line)),
            "{rendered}"
        );
        assert!(rendered.contains(expected_message), "{rendered}");
    }
}

#[test]
fn model_table_is_provider_or_local() {
    let parse_model =
        |keys: &str| merge_configs(&format!("[model]\n{keys}"), "").map(|config| config.model);
    let hosted = LlmConfig::Provider {
        provider: Provider::OpenAi,
        name: "m".into(),
        endpoint: None,
    };
    assert_eq!(
        parse_model("Provider = 'OpenAI'\nname = 'm'"),
        Ok(Some(hosted))
    );
    let create_local_config = |file: Option<&str>| {
        Ok(Some(LlmConfig::Local {
            file: file.map(Into::into),
        }))
    };
    assert_eq!(parse_model("provider = 'local'"), create_local_config(None));
    assert_eq!(
        parse_model("file = '~/m.gguf'"),
        create_local_config(Some("~/m.gguf"))
    );
    for (keys, expected_message) in [
        ("name = 'm'", "has no `provider`"),
        ("provider = 'groq'", "has no `name`"),
        ("provider = 'grok'", r#""xai", "groq""#),
        ("provider = 'xai'\nfile = '/m'", "only for a local model"),
        ("provider = 'local'\nname = 'm'", "not for a local model"),
        (
            "provider = 'xai'\nname = 'm'\nendpoint = 'box:1'",
            "https://",
        ),
        ("file = 'm.gguf'", "starts with /"),
    ] {
        let rendered = parse_model(keys).unwrap_err().render_report(false);
        assert!(rendered.contains(expected_message), "{rendered}");
    }
}

#[test]
fn missing_file_is_skipped_but_dangling_symlink_fails() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("config.toml");
    assert_eq!(read_file_if_present(&path), Ok(None));
    std::os::unix::fs::symlink("elsewhere", &path).unwrap();
    assert!(read_file_if_present(&path).is_err());
}

#[test]
fn user_config_extends_sandbox_allowlist() {
    let user = "[sandbox]\nWritable = '~/out'\nvariables = ['MY_*']";
    let allowlist = merge_configs(user, "sandbox = 'auto'")
        .unwrap()
        .sandbox_allowlist;
    assert_eq!(allowlist.writable, ["~/out"]);
    assert_eq!(allowlist.variables, ["MY_*"]);
    for (line, expected) in [
        ("readable = 'out'", "starts with `/` or `~/`"),
        ("variables = '$KEY'", "a name such as"),
        ("writeable = []", "did you mean `writable`?"),
    ] {
        let error = format!(
            "{:?}",
            merge_configs(&format!("[sandbox]\n{line}"), "").unwrap_err()
        );
        assert!(error.contains(expected), "{error}");
    }
}
