use super::*;
use crate::base::mutation::check_mutations;
use crate::base::source_file::SourceFile;

fn read_custom_protocol(text: &str) -> Result<GateProtocol, crate::base::diagnostic::Diagnostic> {
    read_protocol("ours", Some(&SourceFile::new("ours.toml", text)))
}

#[test]
fn custom_protocol_extends_built_in() {
    let text = "\u{feff}extends = 'SPIR'\r\n[[stages]]\r\nid = 'evaluate'\r\nitems = [\r\n\
                { id = 'legal', text = 'Legal has seen it' },\r\n\
                { id = 'expert', text = 'Optional', proof = 'verdict', blocking = false }]\r\n\
                [[stages]]\r\nid = 'audit'\r\nscope = 'phase'\r\n";
    let protocol = read_custom_protocol(text).unwrap();
    let stages: Vec<&str> = protocol
        .stages
        .iter()
        .map(|stage| stage.id.as_str())
        .collect();
    assert_eq!(
        stages.join(" "),
        "specify plan implement defend evaluate audit review accept"
    );
    let items = protocol.stages[4]
        .items
        .iter()
        .map(|item| format!("{}:{}", item.id, item.blocking));
    assert_eq!(
        Vec::from_iter(items)[1..4],
        ["expert:false", "legal:true", "approved:true"]
    );
}

#[test]
fn errors_report_line_and_cause() {
    for (text, expected_line, expected_message) in [
        ("\nextends = 'spri'", 2, "did you mean `spir`?"),
        ("extend = 'spir'", 1, "unknown field"),
        ("\n[[stages]]\nid = 'new'", 2, "needs a `scope`"),
        (
            "[[stages]]\nid = 'a'\nscope = 'run'\nitems = [{ id = 'b', text = 'B', proof = 'command' }]",
            4,
            "needs `command`",
        ),
        (
            "extends = 'quick'\n[[stages]]\nid = 'accept'\nitems = [{ id = 'b', text = 'B' }]",
            4,
            "scope `run`",
        ),
        (
            "[[stages]]\nid = 'a'\nscope = 'run'\nmay_change = ['[']",
            1,
            "glob",
        ),
    ] {
        let error = read_custom_protocol(text).unwrap_err();
        let rendered = error.render_report(false);
        assert!(
            error.line == Some(expected_line) && rendered.contains(expected_message),
            "{rendered}"
        );
    }
}

#[test]
fn evidence_never_replaces_approval_and_expires_for_verdicts() {
    let items = read_protocol("spir", None)
        .unwrap()
        .list_items(StageScope::Phase);
    let mut records = GateRecords::default();
    records.evidence.extend(
        items
            .iter()
            .map(|item| (item.id.clone(), ("one".into(), "trust me".into()))),
    );
    let list_blocking_ids = |hash: &str, approved_hash: &str| {
        let snapshot = GateSnapshot {
            hash: hash.into(),
            approved: Some(approved_hash.into()),
            ..GateSnapshot::default()
        };
        let blocking_items = evaluate_items(&items, &snapshot, &records)
            .into_iter()
            .filter(EvaluatedItem::is_blocking);
        blocking_items
            .map(|evaluated| evaluated.item.id)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(list_blocking_ids("one", "one"), "");
    assert_eq!(list_blocking_ids("one", "zero"), "evaluate.approved");
    assert_eq!(
        list_blocking_ids("two", "one"),
        "defend.over-mocking evaluate.criteria evaluate.expert evaluate.approved"
    );
}

#[test]
fn write_policy_distinguishes_documents_from_code() {
    let build_policy = |may_change: &[&str]| WritePolicy {
        stage: "specify".into(),
        may_change: may_change.iter().map(|entry| entry.to_string()).collect(),
        spec: vec!["specs/a.md".into()],
        plan: vec!["tasks".into()],
    };
    let paths = ["Specs/A.md", "tasks/1.md", "tasks.rs", "docs/x.md"];
    assert_eq!(
        paths.map(|path| build_policy(&["code", "**"]).allows_path(path)),
        [false, false, true, true]
    );
    assert_eq!(
        paths.map(|path| build_policy(&["spec", "docs/**"]).allows_path(path)),
        [true, false, false, true]
    );
    assert!(
        build_policy(&["spec"])
            .format_rejection("a.rs")
            .contains("only the spec may")
    );
}

#[test]
fn mutated_protocols_parse_or_report_errors() {
    check_mutations(&BUILT_IN.map(|(_, text)| text), |text| {
        if let Err(error) = read_custom_protocol(text) {
            assert!(!error.render_report(false).contains('\x1b'));
        }
    });
}
