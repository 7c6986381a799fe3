//! Formats the body of a pull request: the task descriptions, and the evidence that they are done.

use super::escape::{escape_markdown, format_code_span};
use super::layers::LayerCommit;
use super::push_log::Push;
use crate::base::id::CommitId;
use crate::base::secrets::mask_secrets;
use crate::base::text::{to_single_line, truncate_to_width};
use crate::domain::gate::{EvaluatedItem, ItemCondition, ItemStatus};
use crate::domain::run::RunState;
use crate::domain::spec::Spec;

const BEGIN_MARKER: &str = "<!-- cantata: begin. What is between these marks is rewritten. -->";
const END_MARKER: &str = "<!-- cantata: end -->";
/// GitHub's limit is 65,536 characters. The remainder is reserved for text that users add.
const MAX_BODY_BYTES: usize = 50_000;
const MAX_DESCRIPTION_WIDTH: usize = 8_000;
const MAX_LINE_WIDTH: usize = 1_000;

/// The generated body for a branch at `commit`. `push` is `None` if the branch has commits that
/// cantata did not push.
pub(super) fn format_body(
    state: &RunState,
    spec: Option<&Spec>,
    layer_commits: &[LayerCommit],
    push: Option<&Push>,
    commit: &CommitId,
) -> String {
    let status = match push {
        Some(push) if push.is_as_checked(layer_commits) => {
            "has exactly the tree that the evidence below is about."
        }
        Some(_) => {
            "is restacked: **its tree differs from the one that was checked**. The evidence below \
             is about the same change on another base, and no check has run on this tree."
        }
        None => {
            "was pushed by someone else: **it has not been checked**. The evidence below is about \
             the run's own commits only."
        }
    };
    let run = format_code_span(state.id.as_str());
    let mut lines = vec![format!(
        "From the cantata run {run}. Commit {commit} {status}"
    )];
    lines.extend(
        layer_commits
            .iter()
            .flat_map(|layer_commit| format_task(state, spec, layer_commit)),
    );
    let mut text = String::new();
    for line in lines {
        if text.len() + line.len() > MAX_BODY_BYTES {
            text += "\n**The rest is omitted for its length.** `cantata review` shows the work.\n";
            break;
        }
        text += &(line + "\n");
    }
    text
}

/// Inserts or replaces the generated `text` in `old_body`, preserving the user's text around it.
pub(super) fn splice_body(old_body: &str, text: &str) -> String {
    let delimited_text = format!("{BEGIN_MARKER}\n{text}\n{END_MARKER}");
    // A browser saves the body with CRLF. Only the generated end marker is at the start of a line.
    let normalized_body = old_body.replace("\r\n", "\n");
    let surrounding_text = normalized_body
        .split_once(BEGIN_MARKER)
        .and_then(|(before, rest)| {
            let (_, after) = rest.split_once(&format!("\n{END_MARKER}"))?;
            Some((before, after))
        });
    let new_body = match surrounding_text {
        Some((before, after)) => format!("{before}{delimited_text}{after}"),
        None if normalized_body.trim().is_empty() => delimited_text,
        None => format!("{normalized_body}\n\n{delimited_text}"),
    };
    if new_body == normalized_body {
        old_body.to_owned()
    } else {
        new_body
    }
}

fn format_task(state: &RunState, spec: Option<&Spec>, layer_commit: &LayerCommit) -> Vec<String> {
    let task = state.get_task(layer_commit.index);
    let mut lines = vec![format!(
        "\n## {} ({})\n",
        format_line(&task.get_masked_name()),
        format_code_span(task.id.as_str())
    )];
    let description = escape_markdown(&truncate_to_width(
        mask_secrets(&task.description).trim(),
        MAX_DESCRIPTION_WIDTH,
    ));
    lines.extend(description.lines().map(|line| format!("> {line}")));
    let format_requirement = |id: &String| match spec.and_then(|spec| spec.find_requirement(id)) {
        Some(requirement) => format!(
            "{}: {}",
            format_code_span(id),
            format_line(&requirement.text)
        ),
        None => format_code_span(id),
    };
    let criteria = task
        .acceptance_criteria
        .iter()
        .map(|text| format_line(text));
    let flags = state.get_flags(layer_commit.index).into_iter();
    let flags =
        flags.map(|flag| format!("{} {}", format_code_span(&flag.path), flag.kind.as_str()));
    for (heading, items) in [
        (
            "Requirements",
            Vec::from_iter(task.requirements.iter().map(format_requirement)),
        ),
        ("Acceptance criteria, as planned", criteria.collect()),
        ("Evidence", format_evidence(state, layer_commit)),
        ("Flagged", flags.collect()),
    ] {
        lines.extend((!items.is_empty()).then(|| format!("\n### {heading}\n")));
        lines.extend(items.iter().map(|item| format!("- {item}")));
    }
    lines
}

fn format_evidence(state: &RunState, layer_commit: &LayerCommit) -> Vec<String> {
    let task_state = &state.tasks[layer_commit.index];
    let passed_checks = task_state.get_passed_checks().unwrap_or_default().iter();
    let tree = format_code_span(layer_commit.change.tree.as_str());
    let mut items: Vec<String> = passed_checks
        .map(|check| format!("{} passed on tree {tree}", format_code_span(check)))
        .collect();
    if items.is_empty() {
        items.push("**No check was run.**".to_owned());
    }
    let covers_task = |&gate_index: &usize| {
        gate_index == layer_commit.index
            || state
                .get_members(gate_index)
                .any(|member_index| member_index == layer_commit.index)
    };
    for gate_index in (0..state.tasks.len()).filter(covers_task) {
        let gate_name = format_code_span(state.get_task(gate_index).id.as_str());
        let gate_items = state
            .get_checklist(gate_index)
            .into_iter()
            .map(format_gate_item);
        items.extend(gate_items.map(|item| format!("Gate {gate_name}: {item}")));
    }
    items
}

/// Formats an item of a gate's checklist, with the source of its evidence.
fn format_gate_item(EvaluatedItem { item, status }: EvaluatedItem) -> String {
    let evidence_source = match (status, item.condition) {
        (ItemStatus::Proven(_), ItemCondition::Approval | ItemCondition::Review) => {
            "The user approved.".to_owned()
        }
        (ItemStatus::Proven(summary), ItemCondition::Consultation | ItemCondition::Verdict) => {
            format!("By agents' reading: {}", format_line(&summary))
        }
        (ItemStatus::Proven(result), _) if result.is_empty() => "Seen by cantata.".to_owned(),
        (ItemStatus::Proven(result), _) => format!("Seen by cantata: {}", format_line(&result)),
        (ItemStatus::Attested(explanation), _) => {
            format!("Attested by the user: {}", format_line(&explanation))
        }
        (ItemStatus::Open(_), _) => "**Not shown.**".to_owned(),
    };
    format!(
        "{}. {evidence_source}",
        format_line(mask_secrets(&item.text).trim_end_matches('.'))
    )
}

/// Formats `text` as one escaped line. It masks before truncating, since a truncated secret no
/// longer matches.
fn format_line(text: &str) -> String {
    escape_markdown(&truncate_to_width(
        &to_single_line(&mask_secrets(text)),
        MAX_LINE_WIDTH,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splice_preserves_surrounding_user_text() {
        let edited_body =
            format!("Above\n{}\nBelow", splice_body("", "old\n")).replace('\n', "\r\n");
        assert_eq!(splice_body(&edited_body, "old\n"), edited_body);
        assert_eq!(
            splice_body(&edited_body, "new\n"),
            format!("Above\n{BEGIN_MARKER}\nnew\n\n{END_MARKER}\nBelow")
        );
        assert!(splice_body("Mine", "new\n").starts_with("Mine\n\n<!--"));
    }
}
