//! Computes the status of a checklist from the current content of the checkout.

use super::{ChecklistState, StageKey, StageState};
use crate::base::id::{DiffHash, TreeId};
use crate::base::source_file;
use crate::client::Workspace;
use crate::domain::gate::{
    EvaluatedItem, GateSnapshot, ItemCondition, ReviewRound, StageScope, evaluate_items,
};
use crate::domain::plan;
use crate::infra::git::CheckoutTrees;
use crate::ipc::UserError;

pub struct ChecklistStatus {
    pub checklist: ChecklistState,
    /// The status of each stage, in the order of the checklist's stages.
    pub stage_statuses: Vec<StageStatus>,
    pub snapshots: Vec<GateSnapshot>,
    pub(super) content: CheckoutTrees,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StageStatus {
    Passed,
    /// The stage had passed, but its content has changed since.
    Reopened,
    Current,
    Waiting,
}

impl Workspace {
    pub fn compute_checklist_status(
        &self,
        checklist: ChecklistState,
    ) -> Result<ChecklistStatus, UserError> {
        let content = self
            .repo
            .snapshot_checkout(&[&checklist.spec, &checklist.plan])?;
        let is_committed = self.repo.list_uncommitted_paths()?.is_empty();
        let mut statuses = Vec::new();
        let mut snapshots = Vec::new();
        let mut is_plan_current = true;
        for (index, state) in checklist.stages.iter().enumerate() {
            let scope = state.stage.scope;
            let document_path = checklist.get_document_path(scope);
            let hash = match document_path {
                Some(document_path) => self.get_document_hash(&content.full, document_path)?,
                None => content.code.as_str().into(),
            };
            // Later stages continue to change the code, so only the accept stage is bound to the
            // code's hash.
            let is_bound_to_hash = document_path.is_some() || scope == StageScope::Accept;
            let have_previous_stages_passed = statuses
                .iter()
                .all(|earlier_status| *earlier_status == StageStatus::Passed);
            let (stage_status, snapshot) = match &state.passed {
                Some((snapshot, _)) if !is_bound_to_hash || snapshot.hash == hash => {
                    (StageStatus::Passed, snapshot.clone())
                }
                None if !have_previous_stages_passed => (
                    StageStatus::Waiting,
                    GateSnapshot {
                        hash,
                        ..GateSnapshot::default()
                    },
                ),
                last_pass => {
                    let changed_paths = self
                        .repo
                        .diff_paths(checklist.get_base_commit(index), &content.full)?;
                    let is_code = |(path, _): &(String, bool)| {
                        ![&checklist.spec, &checklist.plan]
                            .iter()
                            .any(|document_path| {
                                std::path::Path::new(path).starts_with(document_path)
                            })
                    };
                    let is_written = match document_path {
                        Some(document_path) => self
                            .read_document_text(document_path)
                            .is_ok_and(|text| !text.trim().is_empty()),
                        None => changed_paths.iter().any(is_code),
                    };
                    let snapshot = GateSnapshot {
                        checks: list_passed_checks(state, &hash),
                        files: changed_paths
                            .into_iter()
                            .filter_map(|(path, exists)| exists.then_some(path))
                            .collect(),
                        approved: state.approved.clone(),
                        hash,
                        written: is_written,
                        committed: is_committed,
                        previous: have_previous_stages_passed,
                        plan_is_current: is_plan_current,
                    };
                    (
                        if last_pass.is_some() {
                            StageStatus::Reopened
                        } else {
                            StageStatus::Current
                        },
                        snapshot,
                    )
                }
            };
            is_plan_current &= scope != StageScope::Plan || stage_status == StageStatus::Passed;
            statuses.push(stage_status);
            snapshots.push(snapshot);
        }
        Ok(ChecklistStatus {
            checklist,
            stage_statuses: statuses,
            snapshots,
            content,
        })
    }

    /// Marks the stage `key` of the checklist `name` as passed if no item blocks it. Passing the
    /// plan stage adds the plan's phases.
    pub fn pass_stage(&self, name: &str, key: &StageKey) -> Result<ChecklistStatus, UserError> {
        self.update_checklist(name, |checklist| {
            let index = checklist.find_stage_index(key)?;
            let status = self.compute_checklist_status(checklist.clone())?;
            if status.get_current_index() != Some(index)
                || status
                    .evaluate_items(index)
                    .iter()
                    .any(EvaluatedItem::is_blocking)
            {
                return Ok(status);
            }
            checklist.stages[index].passed = Some((
                status.snapshots[index].clone(),
                self.repo.get_head_or_empty_tree()?,
            ));
            let is_unnamed_pending_phase = |state: &StageState| {
                state.is_phase_stage() && state.phase.is_none() && state.passed.is_none()
            };
            if checklist.stages[index].stage.scope == StageScope::Plan
                && checklist.stages.iter().any(is_unnamed_pending_phase)
            {
                // If the plan is prose that cannot be parsed, the user adds the phases.
                let plan =
                    source_file::read_file_or_directory(&self.get_checkout().join(&checklist.plan))
                        .and_then(|files| plan::read_plan_files(&files));
                for phase in plan.map(|plan| plan.phases).unwrap_or_default() {
                    checklist.add_phase(Some(&phase.id))?;
                }
            }
            self.compute_checklist_status(checklist.clone())
        })
    }

    /// The object id of `document_path` in `tree`, or an empty string if the tree does not contain
    /// it.
    pub(super) fn get_document_hash(
        &self,
        tree: &TreeId,
        document_path: &str,
    ) -> Result<DiffHash, UserError> {
        Ok(self
            .repo
            .find_object(&tree.as_str().into(), document_path)?
            .unwrap_or_default()
            .into())
    }

    pub(super) fn read_document_text(&self, document_path: &str) -> Result<String, UserError> {
        Ok(plan::join_sources(&source_file::read_file_or_directory(
            &self.get_checkout().join(document_path),
        )?))
    }
}

impl ChecklistStatus {
    /// The index of the first stage that has not passed.
    pub fn get_current_index(&self) -> Option<usize> {
        self.stage_statuses
            .iter()
            .position(|status| *status != StageStatus::Passed)
    }

    /// Evaluates the items of the stage at `index`. A review round is treated as addressed once the
    /// content has changed.
    pub fn evaluate_items(&self, index: usize) -> Vec<EvaluatedItem> {
        let state = &self.checklist.stages[index];
        let snapshot = &self.snapshots[index];
        let mut records = state.records.clone();
        for round in records.rounds.values_mut() {
            round.answered = round.hash != snapshot.hash;
        }
        evaluate_items(
            &state.stage.iter_qualified_items().collect::<Vec<_>>(),
            snapshot,
            &records,
        )
    }
}

fn list_passed_checks(state: &StageState, hash: &DiffHash) -> Vec<String> {
    let has_passed = |round: &&ReviewRound| round.hash == *hash && round.is_approved();
    let items = state
        .stage
        .iter_qualified_items()
        .filter(|item| item.condition == ItemCondition::Checks);
    let round = items
        .filter_map(|item| state.records.rounds.get(&item.id))
        .find(has_passed);
    round
        .iter()
        .flat_map(|round| &round.verdicts)
        .map(|verdict| verdict.reviewer.clone())
        .collect()
}
