//! Gate protocols: the stages of a workflow, each with its checklist and write policy. The same
//! rules evaluate a run's gates and a standalone checklist.

mod checklist;
mod read;
#[cfg(test)]
mod tests;
mod write_policy;

use serde::{Deserialize, Serialize};

pub use checklist::{
    EvaluatedItem, GateRecords, GateSnapshot, ItemStatus, RequiredAction, ReviewRound,
    ReviewVerdict, VerdictKind, evaluate_items,
};
pub use read::{BUILT_IN, PROTOCOL_DIRECTORY, read_protocol};
pub use write_policy::WritePolicy;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GateProtocol {
    pub name: String,
    pub about: String,
    /// Sorted by scope.
    pub stages: Vec<ProtocolStage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProtocolStage {
    pub id: String,
    pub scope: StageScope,
    /// Allowed paths: `spec`, `plan`, `code` (everything else), or globs.
    pub may_change: Vec<String>,
    /// An additional task description for an agent, run when the stage begins.
    pub work: Option<String>,
    pub items: Vec<ChecklistItem>,
}

/// The unit of work that a stage applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StageScope {
    Spec,
    Plan,
    /// Each phase of the plan, in order.
    Phase,
    /// The whole run, after all tasks have landed.
    Run,
    Accept,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChecklistItem {
    pub id: String,
    pub text: String,
    #[serde(default)]
    #[serde(rename = "proof")]
    pub condition: ItemCondition,
    #[serde(default = "get_default_blocking")]
    pub blocking: bool,
    /// The reviewers' question, for a consultation or a verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ask: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

fn get_default_blocking() -> bool {
    true
}

/// The condition that completes a checklist item.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ItemCondition {
    /// The user has supplied evidence.
    #[default]
    Evidence,
    /// The stage's document or code exists.
    Written,
    Commit,
    /// Every earlier phase has passed its gate.
    Previous,
    Checks,
    /// The plan on disk is the approved one.
    Plan,
    /// The changed paths match one of `files`.
    Files,
    /// `command` passes on the current content.
    Command,
    /// The reviewers have returned verdicts, on any version.
    Consultation,
    /// The author has had a turn on all changes requested by the preceding consultations.
    Feedback,
    /// Every reviewer approves the current content.
    Verdict,
    /// The user has approved any version.
    Review,
    /// The user has approved the current content.
    Approval,
}

impl ItemCondition {
    /// Whether only the user's approval satisfies this condition.
    pub fn requires_user_approval(self) -> bool {
        matches!(self, Self::Review | Self::Approval)
    }
}

impl ChecklistItem {
    /// Creates the single item of a gate that has no protocol stage.
    pub fn new_approval() -> Self {
        Self {
            id: "approved".into(),
            text: "The user approves".into(),
            condition: ItemCondition::Approval,
            blocking: true,
            ask: None,
            files: Vec::new(),
            command: None,
        }
    }
}

impl GateProtocol {
    pub fn iter_stages(&self, scope: StageScope) -> impl Iterator<Item = &ProtocolStage> {
        self.stages.iter().filter(move |stage| stage.scope == scope)
    }

    pub fn has_scope(&self, scope: StageScope) -> bool {
        self.iter_stages(scope).next().is_some()
    }

    /// The items of all stages with `scope`, in order, each with an id of the form `STAGE.ITEM`.
    pub fn list_items(&self, scope: StageScope) -> Vec<ChecklistItem> {
        self.iter_stages(scope)
            .flat_map(ProtocolStage::iter_qualified_items)
            .collect()
    }
}

impl ProtocolStage {
    /// The stage's items, each with an id of the form `STAGE.ITEM`.
    pub fn iter_qualified_items(&self) -> impl Iterator<Item = ChecklistItem> {
        self.items.iter().map(|item| ChecklistItem {
            id: format!("{}.{}", self.id, item.id),
            ..item.clone()
        })
    }
}
