//! The checklist of a task's gate, and the status of each item.

use std::path::Path;

use crate::base::id::{DiffHash, TaskId, compute_sha256};
use crate::domain::authoring::DocumentRequest;
use crate::domain::gate::{
    ChecklistItem, EvaluatedItem, GateSnapshot, ItemCondition, RequiredAction, StageScope,
    WritePolicy, evaluate_items,
};
use crate::domain::run::{
    ApprovedDocument, DocumentKind, InboxSubject, NextTurn, RunState, SystemTask, TaskStage,
    TaskState,
};

/// One member's line in the input of a checkpoint's hash. Journals store that hash as the user's
/// approval, so any change to these bytes revokes the approvals of existing runs.
fn format_gate_member(task: &TaskId, diff_hash: Option<&str>) -> String {
    let diff_hash = diff_hash.map_or_else(|| "None".to_owned(), |hash| format!("Some(\"{hash}\")"));
    let escaped_id: String = (task.as_str().chars())
        .map(|character| match character {
            '\'' => character.to_string(),
            _ => character.escape_debug().to_string(),
        })
        .collect();
    format!("TaskId(\"{escaped_id}\") {diff_hash}\n")
}

impl RunState {
    pub fn is_gated(&self, index: usize) -> bool {
        self.get_task(index).gate || self.gates.checkpoints.contains_key(&index)
    }

    /// Returns the scope of the protocol stages that end at the task's gate.
    fn get_gate_scope(&self, index: usize) -> Option<StageScope> {
        match (
            self.get_document_request(index),
            self.get_checkpoint_phase(index),
        ) {
            (Some(DocumentRequest::Spec { .. }), _) => Some(StageScope::Spec),
            (Some(DocumentRequest::Plan(_)), _) => Some(StageScope::Plan),
            (_, Some(Some(_))) => Some(StageScope::Phase),
            (_, Some(None)) => Some(StageScope::Run),
            _ => None,
        }
    }

    /// Returns the evaluated items of the task's gate, which are empty if it has no gate.
    pub fn get_checklist(&self, index: usize) -> Vec<EvaluatedItem> {
        if !self.is_gated(index) {
            return Vec::new();
        }
        let protocol = &self.definition.settings.workflow.protocol;
        let mut items = self
            .get_gate_scope(index)
            .map(|scope| protocol.list_items(scope))
            .unwrap_or_default();
        let has_explicit_gate = self
            .get_checkpoint_phase(index)
            .and_then(Option::as_deref)
            .is_some_and(|phase| self.has_explicit_gate(phase));
        let is_approval =
            |item: &ChecklistItem| item.condition == ItemCondition::Approval && item.blocking;
        if (has_explicit_gate || self.get_task(index).gate) && !items.iter().any(is_approval) {
            items.push(ChecklistItem::new_approval());
        }
        evaluate_items(
            &items,
            &self.build_gate_snapshot(index),
            &self.tasks[index].gate.records,
        )
    }

    fn build_gate_snapshot(&self, index: usize) -> GateSnapshot {
        let gate_task = &self.tasks[index];
        let iter_covered_tasks = || {
            self.get_members(index)
                .map(|member| &self.tasks[member])
                .chain([gate_task])
        };
        let iter_changed_tasks = || {
            iter_covered_tasks()
                .filter(|task| task.commit.work.is_some() && task.get_latest_commit().is_some())
        };
        let list_passed_checks =
            |task: &TaskState| task.get_passed_checks().unwrap_or_default().to_vec();
        let mut checks: Vec<String> = iter_changed_tasks().flat_map(list_passed_checks).collect();
        checks.sort();
        checks.dedup();
        checks.retain(|_| iter_changed_tasks().all(|task| !list_passed_checks(task).is_empty()));
        let are_members_landed = self
            .get_members(index)
            .all(|member| self.tasks[member].is_landed_or_replaying());
        let has_output =
            gate_task.get_latest_commit().is_some() || self.get_checkpoint_phase(index).is_some();
        let is_plan_revision = |subject: &InboxSubject| matches!(subject, InboxSubject::Revision { revision } if revision.plan.is_some());
        GateSnapshot {
            hash: self.compute_gate_hash(index),
            written: are_members_landed && has_output,
            committed: are_members_landed && has_output,
            previous: self
                .get_barriers(index)
                .all(|other| self.tasks[other].is_landed_or_replaying()),
            plan_is_current: !self
                .inbox
                .items
                .iter()
                .any(|item| is_plan_revision(&item.subject)),
            checks,
            files: iter_changed_tasks()
                .filter_map(TaskState::get_latest_commit)
                .flat_map(|task_commit| &task_commit.files)
                .filter(|file| !file.deleted)
                .map(|file| file.path.clone())
                .collect(),
            approved: gate_task.gate.approved_hash.clone(),
        }
    }

    /// Returns the hash that identifies what the task's gate evaluates: its own diff and those of
    /// its members.
    pub(crate) fn compute_gate_hash(&self, index: usize) -> DiffHash {
        let task = &self.tasks[index];
        let task_hash = task
            .get_latest_commit()
            .filter(|_| task.commit.work.is_some())
            .map(|task_commit| &task_commit.hash);
        let task_hash = task_hash
            .or(task
                .commit
                .landed_hash
                .as_ref()
                .filter(|_| task.is_landed_or_replaying()))
            .cloned();
        if self.get_checkpoint_phase(index).is_none() {
            return task_hash.unwrap_or_default();
        }
        let members = self.get_members(index).map(|member| {
            format_gate_member(
                &self.get_task(member).id,
                self.tasks[member]
                    .commit
                    .landed_hash
                    .as_ref()
                    .map(DiffHash::as_str),
            )
        });
        compute_sha256(
            members
                .chain(task_hash.map(|hash| hash.to_string()))
                .collect::<String>()
                .as_bytes(),
        )
        .into()
    }

    /// Whether the task's gate has no blocking item, pending review or unprocessed feedback.
    pub(crate) fn is_gate_open(&self, index: usize) -> bool {
        let is_due = |item: &EvaluatedItem| {
            item.is_blocking()
                || matches!(
                    item.get_required_action(),
                    Some(RequiredAction::Review | RequiredAction::Revision(_))
                )
        };
        !self.get_checklist(index).iter().any(is_due)
    }

    /// Returns the checklist items up to and including the next pending user approval.
    pub(crate) fn get_due_items(&self, index: usize) -> Vec<EvaluatedItem> {
        let mut items = self.get_checklist(index);
        let approval_index = items.iter().position(|item| {
            item.is_blocking() && item.get_required_action() == Some(&RequiredAction::Approval)
        });
        items.truncate(approval_index.map_or(items.len(), |item_index| item_index + 1));
        items
    }

    /// Returns the items that reviewers or commands must evaluate now. Pending feedback is
    /// processed before later items.
    pub(crate) fn get_due_reviews(&self, index: usize) -> Vec<ChecklistItem> {
        if self.tasks[index].stage != TaskStage::Gate {
            return Vec::new();
        }
        let items = self.get_due_items(index).into_iter();
        let items = items.skip_while(|evaluated| {
            !matches!(
                evaluated.get_required_action(),
                Some(RequiredAction::Review | RequiredAction::Revision(_))
            )
        });
        let batch = items.take_while(|evaluated| {
            evaluated.item.condition != ItemCondition::Feedback
                && !matches!(
                    evaluated.get_required_action(),
                    Some(RequiredAction::Revision(_))
                )
        });
        batch
            .filter(|evaluated| evaluated.get_required_action() == Some(&RequiredAction::Review))
            .map(|evaluated| evaluated.item)
            .collect()
    }

    /// Whether the gate of `checkpoint` was passed with its members' current work.
    pub(crate) fn has_passed_gate(&self, checkpoint: usize) -> bool {
        let mut covered_tasks = self.get_members(checkpoint).chain([checkpoint]);
        covered_tasks.all(|task| self.tasks[task].is_landed_or_replaying())
            && self.tasks[checkpoint].gate.reached_hash.as_ref()
                == Some(&self.compute_gate_hash(checkpoint))
    }

    /// Returns the checkpoint that blocks accepting or publishing the task's work.
    pub fn find_blocking_checkpoint(&self, index: usize) -> Option<usize> {
        let covering_checkpoints = self
            .gates
            .checkpoints
            .iter()
            .filter(|(_, members)| members.contains(&index));
        covering_checkpoints
            .map(|(checkpoint, _)| *checkpoint)
            .find(|&checkpoint| !self.has_passed_gate(checkpoint))
    }

    /// Returns the paths that the task's agent may change. An implementing task may change neither
    /// the spec nor the plan.
    pub fn get_write_policy(&self, index: usize) -> WritePolicy {
        let protocol = &self.definition.settings.workflow.protocol;
        let writes_document = self.tasks[index].writes_document;
        let scope =
            self.get_gate_scope(index)
                .unwrap_or(if protocol.has_scope(StageScope::Phase) {
                    StageScope::Phase
                } else {
                    StageScope::Accept
                });
        let iter_stages = || {
            protocol
                .iter_stages(scope)
                .filter(|_| !writes_document || scope <= StageScope::Plan)
        };
        let mut may_change: Vec<String> = iter_stages()
            .flat_map(|stage| stage.may_change.clone())
            .collect();
        may_change.retain(|entry| writes_document || !matches!(entry.as_str(), "spec" | "plan"));
        may_change.extend(
            (!writes_document && iter_stages().next().is_none()).then(|| "code".to_owned()),
        );
        let named_stage = iter_stages()
            .next()
            .filter(|stage| stage.scope != StageScope::Accept);
        let list_paths = |kind: DocumentKind, document: &Option<ApprovedDocument>| {
            let approved_path = document
                .as_ref()
                .and_then(|document| document.path.strip_prefix(&self.definition.checkout).ok());
            let generated_path =
                self.find_writer(kind)
                    .and_then(|writer| match self.get_system_task(writer)? {
                        SystemTask::Write { path, .. } => Some(Path::new(path)),
                        _ => None,
                    });
            let paths = approved_path
                .into_iter()
                .chain(generated_path)
                .map(|path| path.to_string_lossy().into_owned());
            paths.filter(|path| !path.is_empty()).collect()
        };
        WritePolicy {
            stage: named_stage
                .map_or(if writes_document { "reading" } else { "build" }, |stage| {
                    &stage.id
                })
                .to_owned(),
            may_change,
            spec: list_paths(DocumentKind::Spec, &self.definition.spec),
            plan: list_paths(DocumentKind::Plan, &self.definition.plan_file),
        }
    }

    /// Whether the task is a checkpoint that needs no agent turn.
    pub(crate) fn is_idle_checkpoint(&self, index: usize) -> bool {
        let task = &self.tasks[index];
        let protocol = &self.definition.settings.workflow.protocol;
        let Some(scope) = self
            .get_gate_scope(index)
            .filter(|scope| *scope >= StageScope::Phase)
        else {
            return false;
        };
        let has_work = !task.attempts.has_submitted
            && protocol
                .iter_stages(scope)
                .any(|stage| stage.work.is_some());
        let has_feedback =
            task.feedback.pending.iter().any(|feedback| {
                !matches!(feedback, crate::domain::run::Feedback::BaseChanged { .. })
            });
        !has_work
            && !has_feedback
            && !task.session.is_interrupted
            && task.session.next_turn != NextTurn::Takeover
            && task.feedback.messages.is_empty()
            && task.feedback.changed_instructions.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gate_member_format_matches_stored_approvals() {
        assert_eq!(
            format_gate_member(&"a".into(), None),
            "TaskId(\"a\") None\n"
        );
        assert_eq!(
            format_gate_member(&"\"é\" e\u{301} it's \\\t主🎉\u{200b}".into(), Some("0f")),
            concat!(
                r#"TaskId("\"é\" e\u{301} it's \\\t主🎉\u{200b}") Some("0f")"#,
                "\n"
            )
        );
    }
}
