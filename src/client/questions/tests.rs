use std::collections::BTreeSet;

use super::*;
use crate::base::source_file::SourceFile;

fn parse_command_answers(command: &str, text: &str) -> Result<PresetAnswers, String> {
    let result = Form::from_command(command).parse_answers(&SourceFile::new("a.json", text));
    result.map_err(|error| format!("{error}; {}", error.hint.as_deref().unwrap()))
}

#[test]
fn forms_have_unique_ids_valid_defaults_and_flags() {
    for form in FORMS {
        let ids: BTreeSet<_> = form.questions.iter().map(|question| question.id).collect();
        assert_eq!(ids.len(), form.questions.len(), "{}", form.command);
        for question in form.questions {
            assert_eq!(
                question.default.is_some(),
                question.get_default_answer().is_some()
            );
            assert!(
                question.is_interactive_only
                    || question.flag.is_some()
                    || question.default.is_some()
            );
        }
    }
}

#[test]
fn schema_and_parser_accept_same_answers() {
    let values = json!([
        true,
        false,
        null,
        1,
        "",
        " ",
        "yes",
        "quick",
        "Quick",
        [],
        ["a"],
        [""],
        [1],
        {}
    ]);
    for form in FORMS {
        let mut schemas = boon::Schemas::new();
        let mut compiler = boon::Compiler::new();
        compiler
            .add_resource("urn:form", form.to_json_schema())
            .unwrap();
        let schema = compiler.compile("urn:form", &mut schemas).unwrap();
        for key in form
            .questions
            .iter()
            .map(|question| question.id)
            .chain(["other"])
        {
            for value in values.as_array().unwrap() {
                let answers = json!({ key: value });
                assert_eq!(
                    parse_command_answers(form.command, &answers.to_string()).is_ok(),
                    schemas.validate(&answers, schema).is_ok(),
                    "{}: {answers}",
                    form.command
                );
            }
        }
    }
}

#[test]
fn errors_report_line_and_hint() {
    for (text, expected) in [
        ("{\n\"breif\": \"x\"}", ["a.json:2:", "mean `brief`?"]),
        ("{\"zzz\": 1}", ["no question `zzz`", "plan, brief, way"]),
        ("{\"way\":\n\n\"quik\"}", ["a.json:3:", "mean `quick`?"]),
        ("{\"checks\": [\"a\",\n1]}", [":2:", "a list of strings"]),
        ("{\"use_detected\": \"yes\"}", [":1:", "true or false"]),
        ("{\"brief\": \" \"}", [":1:", "is empty"]),
        ("{\"brief\": \"a\\u0000\"}", [":1:", "NUL"]),
        ("{\"plan\": \"a\",\n\"plan\": \"b\"}", [":2:", "twice"]),
        ("{\"first_commit\": true}", [":1:", "only the user"]),
        ("{\n\"brief\" \"x\"}", [":2:", "invalid JSON"]),
        ("[]", [":1:", "a JSON object"]),
        ("\n", ["a.json:", "no JSON"]),
        (&"[".repeat(100_000), [":1:", "invalid JSON"]),
    ] {
        let error = parse_command_answers("run", text).unwrap_err();
        assert!(
            expected.iter().all(|substring| error.contains(substring)),
            "{error}"
        );
    }
}

#[test]
fn input_is_parsed_by_answer_kind() {
    let parse_input =
        |question: FormQuestion, input| question.parse_input(input).map(|answer| json!(answer));
    assert_eq!(parse_input(REPLACE, "\n"), Ok(json!(false)));
    assert_eq!(parse_input(REPLACE, " YES\n"), Ok(json!(true)));
    assert_eq!(
        parse_input(REPLACE, "yellow"),
        Err(InvalidAnswer::NotYesOrNo)
    );
    assert_eq!(parse_input(USE_DETECTED, ""), Ok(json!(true)));
    assert_eq!(parse_input(BRIEF, " "), Err(InvalidAnswer::Empty));
    assert_eq!(parse_input(WORKFLOW, ""), Ok(json!("planned")));
    assert_eq!(parse_input(WORKFLOW, "2"), Ok(json!("quick")));
    assert!(parse_input(WORKFLOW, "0").is_err() && parse_input(WORKFLOW, "3").is_err());
    assert_eq!(parse_input(CHECKS, "None"), Ok(json!([])));
    assert_eq!(parse_input(CHECKS, "a, b\n\n c"), Ok(json!(["a, b", "c"])));
    assert_eq!(parse_input(CHECKS, ""), Err(InvalidAnswer::Empty));
}
