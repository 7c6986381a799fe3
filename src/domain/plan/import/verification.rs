//! Detects imported tasks that only verify earlier work, since other formats have no key for that.

use crate::domain::plan::Task;

/// Whether `task` asks for verification and for no change. Ambiguous wording gives `false`:
/// "Validate IPC messages" is a feature, and a false positive would land it unimplemented.
pub(super) fn is_verify_only(task: &Task) -> bool {
    let iter_steps = || task.steps.iter().map(|step| strip_labels(&step.text));
    let is_verification = if describes_verification(strip_labels(&task.name)) {
        iter_steps().all(|step| starts_with_verification_verb(step) || describes_verification(step))
    } else {
        !task.steps.is_empty() && iter_steps().all(describes_verification)
    };
    let mut lines = task.description.lines().chain([task.name.as_str()]);
    is_verification && !lines.any(|line| requests_change(strip_labels(line)))
}

/// Removes list markers, checkboxes, ids and labels such as `[P]` or `Phase 3:` from the start.
fn strip_labels(line: &str) -> &str {
    let label_pattern = pattern!(
        r"(?i)^(?:[-*+#>_:：.\s]|\[[^\]]{0,12}\]|\(P\)|(?:(?:phase|task|step)\s*|T)?[0-9][0-9.]*[a-z]?(?-u:\b)|phase N:)*"
    );
    &line[label_pattern
        .find(line)
        .map_or(0, |label_match| label_match.end())..]
}

/// Whether `text` is unambiguously a verification: a checkpoint, a heading such as "Final
/// validation", or a verification verb whose object is the tests, the build or a behaviour.
fn describes_verification(text: &str) -> bool {
    let heading_pattern = pattern!(
        r"(?ix)^(?:(?:final|last|manual|最終|最终|최종)\s*)?
          (?:checkpoint|チェックポイント|检查点|檢查點|체크포인트|verification|qa|smoke\ test(?:ing)?)
          [*_\s0-9]*(?:$|[-–—:：.(（])
        | ^(?:final|manual)\ (?:\S+\ )?(?:validation|verification|testing|review|checks?)(?-u:\b)
        | ^manually\ (?:verify|test|check|confirm)\ "
    );
    let object_pattern = pattern!(
        r"(?ix)^(?:verify|confirm|check)\ that\ | ^(?:verify|confirm)\ .*\ (?:works?|appears?|is|are)(?-u:\b)
        | (?-u:\b)(?:tests?|checks?|builds?|ci|everything)\ (?:\S+\ ){0,2}(?:pass(?:es|ing)?|succeeds?|green)(?-u:\b)
        | (?-u:\b)(?:test\ suites?|quickstart|no\ regressions?|(?:acceptance|success)\ criteria)(?-u:\b)
        | ^(?:re-?run|run|execute|perform)\ (?:\S+\ ){0,4}`?
          (?:tests?|suite|pytest|lint(?:ers?|ing)?|clippy|type-?\ ?check\S*|validat(?:e|ion)|verification)(?-u:\b)"
    );
    heading_pattern.is_match(text)
        || (starts_with_verification_verb(text) && object_pattern.is_match(text))
}

fn starts_with_verification_verb(text: &str) -> bool {
    pattern!(
        r"(?i)^(?:verify|validate|confirm|ensure|make sure|check|re-?run|run|execute|perform|test|review) "
    )
    .is_match(text)
}

/// Whether a clause of `line` asks for code, tests or documents. "Fix any failures" does not,
/// because there may be none.
fn requests_change(line: &str) -> bool {
    let imperative = pattern!(
        r"(?ix)(?:^|[.,;:&–—-][*_]*\ |\ (?:and|then)\ )
          (?:add|write|create|implement|update|refactor|remove|delete|rename|replace|extend|expose|define
            |document|generate|integrate|wire|configure|migrate|move|modify|introduce|set\ up|build\ an?)\s
        | \ by\ (?:adding|writing|creating|implementing|updating)\s
        | (?:実装|作成|追加|更新)(?:する|し|$) | 编写|添加|创建|구현하|작성|추가"
    );
    imperative.is_match(line)
}
