use super::*;
use crate::base::mutation::check_mutations;

const SPEC: &str = "\
---
status: draft
---
# Dark `mode`

## Overview

People read at night, and a white page keeps them awake.

## Requirements

- FR-002 is the hard one.
- **FR-001**: Offer three modes:
  - light, dark and system
- [ ] **FR-002:** Remember the choice.
- R2 buckets are out of scope.
- **SC-001**: Nobody squints.

#### NFR1: Speed

**NFR1.1** No flash on load.
**NFR1.2** Switch within a frame.

| Id | Need |
| --- | --- |
| REQ-UI-3 | Keep contrast |
| FR-001 | see above |

```
- FR-009: only an example
```

### Requirement 4: Printing

1. Pages print light.

### Requirement: Follow the system

It does.
";

#[test]
fn requirements_parse_in_every_syntax() {
    let spec = Spec::parse(&format!("\u{feff}{}", SPEC.replace('\n', "\r\n")));
    let actual: Vec<_> = spec
        .requirements
        .iter()
        .map(|requirement| {
            (
                requirement.id.as_str(),
                requirement.line,
                requirement.text.as_str(),
            )
        })
        .collect();
    let expected = [
        (
            "FR-001",
            13,
            "Offer three modes:\n  - light, dark and system",
        ),
        ("FR-002", 15, "Remember the choice."),
        ("NFR1.1", 21, "No flash on load."),
        ("NFR1.2", 22, "Switch within a frame."),
        ("REQ-UI-3", 26, "Keep contrast"),
        ("Requirement 4", 33, "Printing\n\n1. Pages print light."),
        ("Follow the system", 37, "Follow the system\n\nIt does."),
    ];
    assert_eq!(actual, expected);
}

#[test]
fn section_ends_at_next_heading_of_same_level() {
    let spec = Spec::parse(SPEC);
    let actual: Vec<_> = spec
        .sections
        .iter()
        .map(|section| {
            (
                section.title.as_str(),
                section.level,
                section.line,
                section.last_line,
            )
        })
        .collect();
    let expected = [
        ("Dark mode", 1, 4, 39),
        ("Overview", 2, 6, 8),
        ("Requirements", 2, 10, 39),
        ("NFR1: Speed", 4, 19, 31),
    ];
    assert_eq!(actual[..4], expected);
}

#[test]
fn id_lookup_normalizes_spelling() {
    let spec = Spec::parse(SPEC);
    for (query, expected_id) in [
        ("fr1", Some("FR-001")),
        ("FR-010", None),
        ("NFR1", Some("NFR1")),
        ("4.1", Some("Requirement 4")),
        ("Requirement: follow the system", Some("Follow the system")),
    ] {
        assert_eq!(
            spec.find_requirement(query)
                .map(|requirement| requirement.id.as_str()),
            expected_id
        );
    }
}

#[test]
fn excerpt_truncates_overview_before_requirements() {
    let spec = Spec::parse(SPEC);
    let ids = ["4.1", "FR-001", "4.2", "FR-404"].map(String::from);
    let full_excerpt = spec.build_excerpt(&ids, 1000);
    insta::assert_snapshot!(full_excerpt, @r"
    # Dark mode

    ## Overview

    People read at night, and a white page keeps them awake.

    ## Requirements of this task

    - **FR-001**: Offer three modes:
      - light, dark and system

    ### Requirement 4: Printing

    1. Pages print light.
    ");
    let truncated_excerpt = full_excerpt.replace(" white page keeps them awake.", "\n[…]");
    assert_eq!(
        spec.build_excerpt(&ids, truncated_excerpt.len() + 2),
        truncated_excerpt
    );
}

#[test]
fn random_text_parses_and_excerpt_fits_limit() {
    let mut random = fastrand::Rng::with_seed(4);
    let tokens: Vec<&str> = SPEC
        .split_inclusive(['\n', ' '])
        .chain(["要件1：主题", "\r", "> ", "===\n", "\t"])
        .collect();
    for _ in 0..1000 {
        let text: String = (0..40)
            .map(|_| tokens[random.usize(..tokens.len())])
            .collect();
        let spec = Spec::parse(&text);
        for requirement in &spec.requirements {
            let line = text.split('\n').nth(requirement.line - 1).unwrap();
            assert!(line.contains(&requirement.id), "{text:?}");
        }
        let ids: Vec<String> = spec
            .requirements
            .iter()
            .map(|requirement| requirement.id.clone())
            .collect();
        let max_bytes = random.usize(..200);
        assert!(
            spec.build_excerpt(&ids, max_bytes).len() <= max_bytes,
            "{text:?}"
        );
    }
}

#[test]
fn resolver_expands_group_ids() {
    let spec = Spec::parse("- FR1: group\n  - FR1.1: one\n  - FR1.2: two\n- FR-002: other\n");
    let resolved = ["fr-1", "FR1.2", "FR2.3", "FR1.9", "NFR2"].map(spec.create_resolver());
    assert_eq!(resolved, [vec![0, 1], vec![1], vec![2], vec![], vec![]]);
}

#[test]
fn mutated_specs_are_analyzed_and_waived() {
    let sample = "---\na: b\n---\n# Notes\n\n<!-- waive x: y -->\n## Requirements\n\n- **FR-001**: It MUST be fast [NEEDS CLARIFICATION: how?]\n  1. WHEN a THEN b SHALL c\n\n### Requirement 2: Sync\n\n#### Scenario: One\n\n| Id | Text |\n| --- | --- |\n| NFR-1 | `x` TBD {{name}} |\n\n**Success metrics**:\n\n> SC-1: under 2 s\n";
    check_mutations(&[sample], |text| {
        let source = crate::base::source_file::SourceFile::new("spec", text);
        let analysis = analyze_spec(&source.text, Some(&source.text));
        assert!(
            analysis
                .format_report("spec", 80)
                .starts_with(REPORT_MARKER)
        );
        assert!(insert_waiver(&source.text, "a", "b").contains("waive a: b"));
    });
}
