use super::catalog::CATALOG;
use super::lexer::list_simple_commands;
use super::providers::interpolate_template;
use super::shell::{Shell, UNKNOWN, Variables};

#[test]
fn expressions_follow_github_semantics() {
    let contexts = serde_json::json!({"matrix": {"os": "Ubuntu", "go": 22, "flags": ""}});
    for (expression, expected) in [
        ("matrix.os == 'ubuntu' && 'a' || 'b'", "a"),
        ("matrix.go < 9", "false"),
        ("matrix.absent || format('py{0}', matrix.go)", "py22"),
        ("!matrix.flags", "true"),
        ("contains(fromJSON('[21, 22]'), matrix['go'])", "true"),
        ("'it''s'", "it's"),
        ("steps.cache.outputs.hit", UNKNOWN),
        ("steps.cache.outputs.hit && matrix.go == 1", "false"),
    ] {
        let template = format!("${{{{ {expression} }}}}");
        assert_eq!(
            interpolate_template(&template, &contexts),
            expected,
            "{expression}"
        );
    }
}

#[test]
fn substituted_variable_is_not_parsed_as_shell_syntax() {
    let value = "a; touch 'b' $(c) \"d\"";
    let variables = Variables::from([("VALUE".into(), value.into())]);
    let commands =
        Shell::new(".", &variables).interpret_script("run \"$VALUE\" '$VALUE'\nrun $VALUE");
    let words = commands
        .iter()
        .map(|command| shell_words::split(&command.text).unwrap());
    let expected = [
        vec!["run", value, "$VALUE"],
        vec!["run", "a;", "touch", "'b'", "$(c)", "\"d\""],
    ];
    assert_eq!(words.collect::<Vec<_>>(), expected);
}

#[test]
fn fuzz_scripts_and_expressions() {
    let seeds = [
        "A=1; export B=\"$A x\"\nif [ \"$A\" = 1 ]; then (cd a && b $(c `d`) | tee e); else f || true; fi\ncat <<'E'\ng\nE\nuv run --with h i ${B:-j}",
        "${{ matrix.a == 'b''c' && format('{0}', fromJSON('[1]')) || !env['d'] }} ${{ (1 < 2) }}",
    ];
    crate::base::mutation::check_mutations(&seeds, |text| {
        for command in Shell::new(".", &Variables::new()).interpret_script(text) {
            assert!(
                command
                    .text
                    .ends_with(CATALOG.strip_launchers(&command.text))
            );
        }
        assert!(
            list_simple_commands(text)
                .iter()
                .all(|command| text.contains(command))
        );
        assert!(!interpolate_template(text, &serde_json::json!({})).starts_with("${{"));
    });
}
