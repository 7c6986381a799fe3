use super::*;
use crate::base::source_file::SourceFile;

const SPEC: &str =
    "# Themes\n\n- **FR-001**: There are two themes.\n- **FR-002**: A key switches.\n";
const PLAN: &str = "\
tasks: # two
  - {id: types, description: Types, files: [a.rs], requirements: [FR-001], size: 200}
  - id: switch
    description: Switch
    files: [b.rs]
    dependencies: [types]
    reasons: {types: 'data: uses them'}
    requirements: [fr2]
";

fn evaluate_with_options(
    output: &str,
    options: DecomposeOptions,
) -> Result<EvaluatedDocument, String> {
    let request = DocumentRequest::Plan(options);
    let document = request.evaluate_document(output, Some(SPEC))?;
    assert_eq!(
        request
            .evaluate_document(&document.text, Some(SPEC))
            .as_ref(),
        Ok(&document)
    );
    Ok(document)
}

fn evaluate_plan_text(output: &str) -> Result<EvaluatedDocument, String> {
    evaluate_with_options(output, DocumentRequest::create_plan_options(None))
}

#[track_caller]
fn assert_contains_once(text: &str, parts: &[&str]) {
    for part in parts {
        assert_eq!(text.matches(part).count(), 1, "`{part}` in:\n{text}");
    }
}

#[test]
fn plan_text_is_preserved_in_any_wrapper() {
    let fenced = format!("Here it is:\n\n```yaml\n{PLAN}```\n\nRun:\n```sh\nls\n```\n");
    let with_bom_and_crlf = format!("\u{feff}{}", PLAN.replace('\n', "\r\n"));
    for output in [PLAN, &fenced, &with_bom_and_crlf] {
        let document = evaluate_plan_text(output).unwrap();
        assert_eq!(document.text, PLAN);
        assert_contains_once(
            &document.report,
            &["Critical path: types → switch", "Speed-up"],
        );
        assert!(!document.report.contains("Warnings:"));
    }
}

#[test]
fn non_plan_output_is_rejected() {
    for (output, expected_message) in [
        (" \n", "empty"),
        ("First the types.\n\n- [ ] 1. Types\n", "not a plan"),
        ("tasks: []", "no tasks"),
        ("tasks:\n  - id: [a\n", "plan:"),
    ] {
        assert_contains_once(
            &evaluate_plan_text(output).unwrap_err(),
            &[expected_message],
        );
    }
}

#[test]
fn all_errors_are_reported_together() {
    let output = "tasks:
  - {id: a, description: A, dependencies: [b, ghost], size: about 150-201 lines}
  - {id: b, description: B, dependencies: [a, phantom], requirements: [FR-001]}
  - {id: plan, description: C}";
    assert_contains_once(
        &evaluate_plan_text(output).unwrap_err(),
        &[
            "`ghost`",
            "`phantom`",
            "a -> b -> a",
            "201 lines",
            "FR-002",
            "`plan` is reserved",
        ],
    );
}

#[test]
fn file_conflict_alone_does_not_reject_plan() {
    let ordered = PLAN.replace("b.rs", "a.rs");
    assert!(
        !evaluate_plan_text(&ordered)
            .unwrap()
            .report
            .contains("both change")
    );
    let unordered = ordered.replace("[types]", "[]");
    assert_contains_once(
        &evaluate_plan_text(&unordered).unwrap().report,
        &["both change a.rs"],
    );
    let rejection = evaluate_plan_text(&unordered.replace("200", "900")).unwrap_err();
    assert_contains_once(&rejection, &["both change a.rs", "900 lines"]);
}

#[test]
fn report_lists_commands_and_agents() {
    let output = format!("{PLAN}    checks: [\"make \\e[2Jall\"]\n    agent: other\n");
    let report = evaluate_plan_text(&output).unwrap().report;
    assert_contains_once(&report, &["`switch` runs: make all", "the agent `other`"]);
}

#[test]
fn user_options_are_applied_without_retry() {
    let options = DecomposeOptions {
        strategy: Some(Strategy::Sequential),
        phases: false,
        ..DocumentRequest::create_plan_options(Some("themes.md".to_owned()))
    };
    let output = format!("spec: other.md\nphases: [{{id: all, tasks: [types]}}]\n{PLAN}");
    let document = evaluate_with_options(&output, options).unwrap();
    assert_contains_once(
        &document.text,
        &["spec: themes.md", "size: 200", "uses them"],
    );
    let plan = document.plan.unwrap();
    assert_eq!(
        (plan.strategy, plan.phases.len()),
        (Strategy::Sequential, 0)
    );
}

#[test]
fn existing_plan_adopts_only_dependencies() {
    let existing_plan = "strategy: sequential\ntasks:
  - {id: '1.1', description: First}
  - {id: '1.10', description: Second}
  - {id: '2', description: Third, dependencies: ['1.10']}";
    let options = DecomposeOptions {
        from: Some(
            crate::domain::plan::read_plan(&SourceFile::new("given", existing_plan)).unwrap(),
        ),
        ..DocumentRequest::create_plan_options(None)
    };
    let answer = "tasks:
  - {id: 1.1, description: x}
  - {id: 1.10, description: x, checks: [rm -r .]}
  - {id: 2, description: x, dependencies: [1.1]}";
    let plan = evaluate_with_options(answer, options.clone())
        .unwrap()
        .plan
        .unwrap();
    assert_eq!(plan.strategy, Strategy::Parallel);
    assert_eq!(plan.tasks[1], options.from.as_ref().unwrap().tasks[1]);
    assert_eq!(plan.tasks[2].dependencies, [plan.tasks[0].id.clone()]);
    let rejection = evaluate_with_options(&answer.replace("1.10", "3"), options).unwrap_err();
    assert_contains_once(&rejection, &["`1.10` is missing", "`3` is new"]);
}

#[test]
fn spec_is_stripped_of_fence_and_notes() {
    let spec = format!("{SPEC}\n```sh\nthemes --dark\n```\n");
    let notes = "<repository-notes>\nTests are in t/.\n</repository-notes>\n";
    let request = DocumentRequest::new_spec("add themes");
    for output in [
        format!("{spec}\n{notes}"),
        format!("Here it is:\n```markdown\n{spec}```\n{notes}"),
    ] {
        let document = request.evaluate_document(&output, None).unwrap();
        assert_eq!(document.text, spec);
        assert!(
            document.report.contains("2 requirements") && document.report.contains("- CRITICAL")
        );
        assert_eq!(document.notes.as_deref(), Some("Tests are in t/."));
        assert_eq!(request.evaluate_document(&spec, None).unwrap().text, spec);
    }
}

#[test]
fn chat_reply_and_unfilled_template_are_rejected() {
    for (name, template) in TEMPLATES {
        check_template(name, template).unwrap();
        let request = DocumentRequest::Spec {
            brief: "add themes".to_owned(),
            template: template.to_owned(),
            studies_repository: true,
        };
        let get_rejection = |output: &str| request.evaluate_document(output, None).unwrap_err();
        assert_contains_once(&get_rejection("I wrote the spec."), &["not a spec"]);
        assert_contains_once(&get_rejection(template), &["not filled in"]);
        assert_contains_once(
            &get_rejection("# Themes\n\n## Overview\n"),
            &["not filled in"],
        );
    }
}

#[test]
fn brief_is_literal_and_unknown_variables_become_placeholders() {
    let build_request = |studies_repository| DocumentRequest::Spec {
        brief: "show <b> & {{name}}".to_owned(),
        template: "# {{title}}\n{{risks}}".to_owned(),
        studies_repository,
    };
    let context = AuthoringContext {
        notes: Some("Tests are in t/.".to_owned()),
        output_file: "/out/spec.md".to_owned(),
        ..AuthoringContext::default()
    };
    assert_contains_once(
        &build_request(true).build_prompt(&context),
        &[
            "# Show <b> & {{name}}\n[risks]",
            "Tests are in t/.",
            "/out/spec.md",
        ],
    );
    assert!(!build_request(false).build_prompt(&context).contains("t/."));
    assert!(
        check_template("mine.md", "# A\n{{#if a}}")
            .unwrap_err()
            .line
            .is_some()
    );
}

#[test]
fn planner_prompt_example_is_valid() {
    let context = AuthoringContext {
        spec: Some(SPEC.to_owned()),
        ..AuthoringContext::default()
    };
    let prompt =
        DocumentRequest::Plan(DocumentRequest::create_plan_options(None)).build_prompt(&context);
    assert_contains_once(&prompt, &["FR-001, FR-002", "at most 200 lines"]);
    assert!(
        !evaluate_plan_text(&prompt)
            .unwrap()
            .report
            .contains("Warnings:")
    );
}
