//! Evaluates the status of each checklist item.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::write_policy::get_glob_matcher;
use super::{ChecklistItem, ItemCondition};
use crate::base::id::DiffHash;
use crate::base::text::{to_single_line, truncate_to_width};

/// The state of the work at a gate.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GateSnapshot {
    /// The content hash that approvals and verdicts refer to.
    pub hash: DiffHash,
    pub written: bool,
    pub committed: bool,
    pub previous: bool,
    pub plan_is_current: bool,
    /// The checks that all of the work has passed; empty if any part is unchecked.
    pub checks: Vec<String>,
    /// The changed paths.
    pub files: Vec<String>,
    /// The hash that the user last approved.
    pub approved: Option<DiffHash>,
}

/// The evidence and review rounds recorded at a gate, by item id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GateRecords {
    /// The content hash when the evidence was recorded, and the user's text.
    pub evidence: BTreeMap<String, (DiffHash, String)>,
    pub rounds: BTreeMap<String, ReviewRound>,
}

impl GateRecords {
    /// The verdicts of the latest review round for `item`.
    pub fn get_verdicts(&self, item: &str) -> &[ReviewVerdict] {
        self.rounds.get(item).map_or(&[], |round| &round.verdicts)
    }
}

/// The verdicts on one item, for one version of the work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReviewRound {
    pub hash: DiffHash,
    pub verdicts: Vec<ReviewVerdict>,
    /// Whether the verdicts have been delivered to the author.
    pub answered: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReviewVerdict {
    /// An agent's name, or a command.
    #[serde(rename = "by")]
    pub reviewer: String,
    #[serde(rename = "opinion")]
    pub kind: VerdictKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VerdictKind {
    Approve,
    Changes,
    /// The reviewer returned no verdict.
    Missing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EvaluatedItem {
    pub item: ChecklistItem,
    pub status: ItemStatus,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ItemStatus {
    /// Verified by the engine, with this detail.
    Proven(String),
    /// Attested by the user, with this evidence.
    Attested(String),
    Open(RequiredAction),
}

/// The action that would complete an open item.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RequiredAction {
    /// Ask the reviewers, or run the command.
    Review,
    /// Run a turn of the author with this feedback.
    Revision(String),
    Approval,
    /// The user must supply evidence; the text is the reason that verification failed.
    Evidence(String),
}

/// Evaluates each of `items`, in order, against `snapshot` and `records`.
pub fn evaluate_items(
    items: &[ChecklistItem],
    snapshot: &GateSnapshot,
    records: &GateRecords,
) -> Vec<EvaluatedItem> {
    let evaluate_item = |(index, item): (usize, &ChecklistItem)| {
        let status = evaluate_condition(item, &items[..index], snapshot, records);
        // Evidence that overrides a verdict is valid only for the content hash that it was recorded
        // with.
        let survives_changes = !matches!(
            item.condition,
            ItemCondition::Verdict | ItemCondition::Command
        );
        let evidence = records.evidence.get(&item.id).filter(|(hash, _)| {
            !item.condition.requires_user_approval() && (survives_changes || *hash == snapshot.hash)
        });
        let status = match (status, evidence) {
            (ItemStatus::Open(_), Some((_, text))) => ItemStatus::Attested(text.clone()),
            (status, _) => status,
        };
        EvaluatedItem {
            item: item.clone(),
            status,
        }
    };
    items.iter().enumerate().map(evaluate_item).collect()
}

fn evaluate_condition(
    item: &ChecklistItem,
    preceding_items: &[ChecklistItem],
    snapshot: &GateSnapshot,
    records: &GateRecords,
) -> ItemStatus {
    let to_status = |is_met: bool, result: &str, reason: &str| {
        if is_met {
            ItemStatus::Proven(result.to_owned())
        } else {
            ItemStatus::Open(RequiredAction::Evidence(reason.to_owned()))
        }
    };
    let round = records.rounds.get(&item.id);
    match item.condition {
        ItemCondition::Evidence => to_status(false, "", "it needs evidence from you"),
        ItemCondition::Written => to_status(snapshot.written, "", "it is not written yet"),
        ItemCondition::Commit => to_status(snapshot.committed, "", "some work is not committed"),
        ItemCondition::Previous => to_status(
            snapshot.previous,
            "",
            "an earlier phase has not passed its gate",
        ),
        ItemCondition::Plan => to_status(
            snapshot.plan_is_current,
            "",
            "the plan's file and the work disagree",
        ),
        ItemCondition::Checks => to_status(
            !snapshot.checks.is_empty(),
            &snapshot.checks.join("; "),
            "no check has passed on all of it",
        ),
        ItemCondition::Files => {
            let globs: Vec<_> = item
                .files
                .iter()
                .filter_map(|glob| get_glob_matcher(glob).ok())
                .collect();
            let matching_file = snapshot
                .files
                .iter()
                .find(|file| globs.iter().any(|glob| glob.is_match(file)));
            to_status(
                matching_file.is_some(),
                matching_file.map_or("", String::as_str),
                "no such file was changed",
            )
        }
        ItemCondition::Review | ItemCondition::Approval => match &snapshot.approved {
            Some(hash) if item.condition == ItemCondition::Review || *hash == snapshot.hash => {
                ItemStatus::Proven(truncate_to_width(hash.as_str(), 13))
            }
            _ => ItemStatus::Open(RequiredAction::Approval),
        },
        ItemCondition::Consultation => match round {
            None => ItemStatus::Open(RequiredAction::Review),
            Some(round) => to_status(
                round
                    .verdicts
                    .iter()
                    .any(|verdict| verdict.kind != VerdictKind::Missing),
                &round.format_summary(),
                &round.format_summary(),
            ),
        },
        ItemCondition::Feedback => {
            let items_since_feedback = preceding_items
                .iter()
                .rev()
                .take_while(|item| item.condition != ItemCondition::Feedback);
            let mut feedback = String::new();
            for consultation in
                items_since_feedback.filter(|item| item.condition == ItemCondition::Consultation)
            {
                match records.rounds.get(&consultation.id) {
                    Some(round) if !round.answered => feedback += &round.format_feedback(),
                    None if !records.evidence.contains_key(&consultation.id) => {
                        return to_status(false, "", "it follows the consultation");
                    }
                    _ => {}
                }
            }
            if feedback.is_empty() {
                ItemStatus::Proven(String::new())
            } else {
                ItemStatus::Open(RequiredAction::Revision(feedback))
            }
        }
        ItemCondition::Verdict | ItemCondition::Command => {
            match round.filter(|round| round.hash == snapshot.hash) {
                None => ItemStatus::Open(RequiredAction::Review),
                Some(round) if !round.answered && !round.format_feedback().is_empty() => {
                    ItemStatus::Open(RequiredAction::Revision(round.format_feedback()))
                }
                Some(round) => to_status(
                    round.is_approved(),
                    &round.format_summary(),
                    &round.format_summary(),
                ),
            }
        }
    }
}

impl ReviewVerdict {
    /// The verdict of the shell command `command`: it approves unless there is a `failure` output.
    pub fn from_command(command: &str, failure: Option<String>) -> Self {
        Self {
            reviewer: format!("`{command}`"),
            kind: if failure.is_some() {
                VerdictKind::Changes
            } else {
                VerdictKind::Approve
            },
            text: failure.unwrap_or_default(),
        }
    }
}

impl ReviewRound {
    /// Whether there is at least one verdict and all verdicts approve.
    pub fn is_approved(&self) -> bool {
        let is_approval = |verdict: &ReviewVerdict| verdict.kind == VerdictKind::Approve;
        !self.verdicts.is_empty() && self.verdicts.iter().all(is_approval)
    }

    /// Summarizes each reviewer's verdict.
    pub fn format_summary(&self) -> String {
        let format_verdict = |verdict: &ReviewVerdict| {
            let reason = truncate_to_width(&to_single_line(&verdict.text), 160);
            match verdict.kind {
                VerdictKind::Approve => format!("{} approves", verdict.reviewer),
                VerdictKind::Changes => format!("{} asks for changes: {reason}", verdict.reviewer),
                VerdictKind::Missing => format!("{} gave no verdict: {reason}", verdict.reviewer),
            }
        };
        self.verdicts
            .iter()
            .map(format_verdict)
            .collect::<Vec<_>>()
            .join("; ")
    }

    /// The text of all requested changes; empty if there are none.
    pub fn format_feedback(&self) -> String {
        let change_requests = self
            .verdicts
            .iter()
            .filter(|verdict| verdict.kind == VerdictKind::Changes);
        change_requests
            .map(|verdict| format!("From {}:\n\n{}\n\n", verdict.reviewer, verdict.text.trim()))
            .collect()
    }
}

impl EvaluatedItem {
    pub fn get_required_action(&self) -> Option<&RequiredAction> {
        match &self.status {
            ItemStatus::Open(action) => Some(action),
            _ => None,
        }
    }

    /// Whether this item keeps its gate closed.
    pub fn is_blocking(&self) -> bool {
        self.item.blocking && self.get_required_action().is_some()
    }

    /// A symbol that distinguishes verified, attested and open items.
    pub fn get_symbol(&self) -> &'static str {
        match self.status {
            ItemStatus::Proven(_) => "✓",
            ItemStatus::Attested(_) => "✎",
            ItemStatus::Open(_) if self.item.blocking => "✗",
            ItemStatus::Open(_) => "○",
        }
    }

    /// The item's evidence, or the reason that it is open, on one line.
    pub fn format_detail(&self) -> String {
        to_single_line(match &self.status {
            ItemStatus::Proven(text)
            | ItemStatus::Attested(text)
            | ItemStatus::Open(RequiredAction::Evidence(text)) => text,
            ItemStatus::Open(RequiredAction::Review) => "not asked yet",
            ItemStatus::Open(RequiredAction::Revision(_)) => "changes are asked for",
            ItemStatus::Open(RequiredAction::Approval) => "",
        })
    }
}
