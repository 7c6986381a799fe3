use std::assert_matches;

use super::*;

const VALID_SPEC: &str = "\
# Export

## Overview

Notes can be exported as one archive.

## Problem

People copy their notes out by hand.

## Requirements

- **FR-001**: The system MUST write an archive of the notes.
- **FR-002**: A `TODO` in a note is kept, as is the [Save] button's TODO list.

## Acceptance criteria

- The archive opens.
- It holds each note.

## Success metrics

- 1000 notes take under 2 s.

## User workflow

1. Choose Export.
";

fn build_spec_with_requirements(requirements: &str) -> String {
    VALID_SPEC.replace(
        "\n## Acceptance criteria\n\n",
        &format!("{requirements}\n\n## Acceptance criteria\n\n- It is signed.\n"),
    )
}

fn list_triggered_rules(text: &str) -> Vec<(&'static str, usize)> {
    analyze_spec(text, None)
        .findings
        .iter()
        .map(|finding| (finding.rule, finding.line))
        .collect()
}

#[test]
fn valid_spec_has_no_findings_in_any_encoding() {
    for text in [
        VALID_SPEC.to_owned(),
        format!("\u{feff}{}", VALID_SPEC.replace('\n', "\r\n")),
        format!("```markdown\n<context>\n{VALID_SPEC}</context>\n```\n"),
        format!("---\nstatus: TBD\n---\n{VALID_SPEC}"),
        VALID_SPEC.replace("## Success", "```\n## Success"),
        VALID_SPEC
            .replace("## Overview", "## 1. SUMMARY")
            .replace("## Problem", "## 背景"),
        VALID_SPEC
            .replace("## Acceptance criteria", "**受け入れ基準**:")
            .replace("User workflow", "사용자 시나리오"),
    ] {
        assert_eq!(list_triggered_rules(&text), [], "{text}");
    }
}

#[test]
fn missing_or_unfilled_section_lowers_score() {
    let problem = "People copy their notes out by hand.";
    for (old, new, expected_score, expected_rule) in [
        ("## Problem", "## Notes", 75, "missing-section"),
        ("## Success metrics", "## Notes", 90, "missing-section"),
        ("## User workflow", "## Notes", 95, "missing-section"),
        (problem, "<!-- say why -->", 75, "empty-section"),
        (problem, "TBD", 70, "empty-section"),
        (problem, "[Describe the pain]", 65, "empty-section"),
        ("- The archive opens.\n", "", 95, "few-criteria"),
        (
            "1000 notes take under 2 s",
            "People like it",
            98,
            "unmeasured-metric",
        ),
    ] {
        let analysis = analyze_spec(&VALID_SPEC.replace(old, new), None);
        assert_eq!(
            (analysis.score, analysis.findings[0].rule),
            (expected_score, expected_rule),
            "{new}"
        );
    }
    assert_eq!(analyze_spec("", None).score, 0);
}

#[test]
fn requirement_findings_report_their_line() {
    for (requirement, rule) in [
        ("FR-003: Export is fast.", "vague-requirement"),
        ("FR-003: Keep images if possible.", "untestable-requirement"),
        (
            "FR-003: Shall write the archive of notes",
            "duplicate-requirement",
        ),
        (
            "FR-003: The system must not write an archive of the notes.",
            "contradiction",
        ),
        ("FR-002: Names are kept.", "duplicate-id"),
        ("FR-003:", "empty-requirement"),
        (
            "FR-003: Keep it for [NEEDS CLARIFICATION: how long?]",
            "open-marker",
        ),
        (
            "FR-003: Names are kept. <!-- TODO: and dates? -->",
            "open-marker",
        ),
        ("FR-003: It MUST [specific capability]", "unfilled-template"),
    ] {
        assert_eq!(
            list_triggered_rules(&build_spec_with_requirements(&format!("- {requirement}"))),
            [(rule, 15)],
            "{requirement}"
        );
    }
    let valid_requirements = "- FR-003: It is fast: under 2 s.\n\nNo [NEEDS CLARIFICATION] markers remain.\n\n```\nTODO: x\n```";
    assert_eq!(
        list_triggered_rules(&build_spec_with_requirements(valid_requirements)),
        []
    );
}

#[test]
fn finding_id_is_stable_and_waivable() {
    let text = build_spec_with_requirements("- FR-003: Export is fast.");
    let id = analyze_spec(&text, None).findings.remove(0).id;
    let edited = text.replace("- **FR-001**", "- FR-009: Import is easy.\n- **FR-001**");
    let waived = analyze_spec(&insert_waiver(&edited, &id, "TBD -->\nlater"), None);
    assert_eq!(waived.score, 98);
    assert!(waived.findings[0].message.contains("easy"));
    assert_eq!(
        (&waived.waived[0].0.id, &*waived.waived[0].1),
        (&id, "TBD → later")
    );
}

#[test]
fn low_findings_are_capped_per_rule() {
    let vague_requirements =
        String::from_iter(('a'..='h').map(|name| format!("- Step {name}{name} is easy.\n")));
    let analysis = analyze_spec(&build_spec_with_requirements(&vague_requirements), None);
    assert_eq!(analysis.score, 90);
    assert!(
        analysis.findings[4]
            .message
            .ends_with("(and 3 more like it)")
    );
}

#[test]
fn technical_document_requires_sections_and_components() {
    let design = "## Architecture\nOne pass.\n## Types\nA path.\n## Components\n### ArchiveWriter\nZips.\n\
        ## Errors\nShown.\n## API\nOne call.\n";
    let list_messages = |design: &str| {
        Vec::from_iter(
            analyze_spec(VALID_SPEC, Some(design))
                .findings
                .into_iter()
                .map(|finding| finding.message),
        )
    };
    assert_eq!(
        list_messages(design),
        [
            "the technical document has no performance",
            "FR-002 maps to no component"
        ]
    );
    assert!(list_messages(&format!("{design}## Performance\nLinear, for FR-2 too.")).is_empty());
}

#[test]
fn agent_answer_is_validated_against_spec() {
    let build_answer = |line| {
        format!(
            r#"On {{name}} and {{}}: {{"findings": [{{"severity": "HIGH", "category": "inconsistency", "line": {line}, "message": "m", "remediation": "r"}}]}} Done."#
        )
    };
    assert_eq!(
        parse_findings(VALID_SPEC, &build_answer(13)).unwrap()[0].rule,
        "agent-reading"
    );
    assert_matches!(
        parse_findings(VALID_SPEC, &build_answer(0)),
        Err(AnswerError::NoSuchLine(0))
    );
    assert_matches!(
        parse_findings(VALID_SPEC, "It is fine."),
        Err(AnswerError::Malformed(_))
    );
    let fix = SpecFix::parse_answer(r#"{"edits": [{"old": "archive", "new": "zip"}]}"#).unwrap();
    assert_matches!(
        fix.apply_edits(VALID_SPEC),
        Err(AnswerError::NoUniqueMatch(_))
    );
}

#[test]
fn random_text_gives_unique_ids_and_valid_lines() {
    let mut random = fastrand::Rng::with_seed(1);
    let tokens = [
        "\n",
        "\n\n",
        "\r",
        "## ",
        "要件",
        "Requirements",
        "- ",
        "FR-1: ",
        "TBD",
        "[",
        "]",
        "`",
        "```",
        "<!--",
        "-->",
        "**",
        ":",
        "|",
        "---",
        "İ",
        " fast ",
        "\x1b[2J",
        "<a>",
        "{{",
        "}}",
        "    ",
    ];
    for _ in 0..1500 {
        let text = String::from_iter(
            (0..random.usize(..40)).map(|_| tokens[random.usize(..tokens.len())]),
        );
        let mut ids = std::collections::HashSet::new();
        for finding in analyze_spec(&text, Some(&text)).findings {
            assert!(
                (1..=text.split('\n').count()).contains(&finding.line),
                "{text:?}"
            );
            assert!(!finding.message.contains(char::is_control), "{text:?}");
            assert!(ids.insert(finding.id), "{text:?}");
        }
    }
}
