//! The stored state of a checklist: its stages in order, and the records for their items.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::diagnostic::find_nearest_match;
use crate::base::id::{CommitId, DiffHash, to_slug};
use crate::domain::gate::{
    GateProtocol, GateRecords, GateSnapshot, ProtocolStage, StageScope, WritePolicy,
};
use crate::domain::run::Millis;
use crate::ipc::{ErrorCode, UserError};

pub(super) const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChecklistState {
    /// The version of the file format.
    pub(super) cantata_checklist: u32,
    pub name: String,
    pub checkout: PathBuf,
    pub started_at: Millis,
    /// The base commit for diffs.
    pub(super) base: CommitId,
    /// A copy of the protocol, made when the checklist started, so that later edits to its file
    /// cannot weaken a gate.
    pub protocol: GateProtocol,
    pub spec: String,
    pub plan: String,
    #[serde(rename = "steps")]
    pub stages: Vec<StageState>,
}

/// One stage, or one stage of one phase.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageState {
    pub stage: ProtocolStage,
    /// The phase name. `None` while there is a single unnamed phase.
    pub phase: Option<String>,
    #[serde(rename = "marks")]
    pub records: GateRecords,
    /// The content hash that the user last approved.
    pub approved: Option<DiffHash>,
    /// The snapshot and the HEAD commit from when the stage last passed its gate.
    pub passed: Option<(GateSnapshot, CommitId)>,
}

/// Identifies a stage. Unlike an index, it remains valid when phases are added.
#[derive(Clone, Debug)]
pub struct StageKey {
    pub stage: String,
    pub phase: Option<String>,
}

impl ChecklistState {
    pub(super) fn read_file(file: &Path) -> Result<Self, UserError> {
        let bytes = std::fs::read(file)?;
        let create_error = |description: String| {
            UserError::new(
                ErrorCode::Journal,
                format!("{} {description}", file.display()),
            )
        };
        let to_corrupt_error = |error: serde_json::Error| {
            let name = file.file_stem().unwrap_or_default().display();
            create_error(format!("is corrupt: {error}")).with_hint(format!(
                "forget it with `cantata checklist reset --name {name}`"
            ))
        };
        let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(to_corrupt_error)?;
        if value["cantata_checklist"].as_u64() > Some(VERSION.into()) {
            return Err(create_error("is from a newer cantata".into()).with_hint("upgrade cantata"));
        }
        serde_json::from_value(value).map_err(to_corrupt_error)
    }

    pub(super) fn create_initial_stages(protocol: &GateProtocol) -> Vec<StageState> {
        protocol
            .stages
            .iter()
            .map(|stage| StageState::new(stage, None))
            .collect()
    }

    /// Assigns `name` to the only phase or, if that phase is named or has passed, appends a phase.
    /// The stages after the phases must then pass again.
    pub fn add_phase(&mut self, name: Option<&str>) -> Result<String, UserError> {
        let Some(last_phase_index) = self.stages.iter().rposition(StageState::is_phase_stage)
        else {
            let message = format!(
                "the protocol {} has no stages for phases",
                self.protocol.name
            );
            return Err(UserError::new(ErrorCode::BadInput, message).with_hint("`spir` has them"));
        };
        let is_unnamed = self.stages[last_phase_index].phase.is_none();
        let is_rename =
            is_unnamed && name.is_some() && self.stages[last_phase_index].passed.is_none();
        let stages_per_phase = self.protocol.iter_stages(StageScope::Phase).count();
        let phase_number = self
            .stages
            .iter()
            .filter(|state| state.is_phase_stage())
            .count()
            / stages_per_phase
            + 1;
        let name = name.map_or(phase_number.to_string(), to_slug);
        if is_unnamed {
            let first_phase_name = if is_rename { name.as_str() } else { "1" };
            let phase_stages = self
                .stages
                .iter_mut()
                .filter(|state| state.is_phase_stage());
            for state in phase_stages {
                state.phase = Some(first_phase_name.to_owned());
            }
        }
        if is_rename {
            return Ok(name);
        }
        if self
            .stages
            .iter()
            .any(|state| state.phase.as_ref() == Some(&name))
        {
            return Err(UserError::new(
                ErrorCode::BadInput,
                format!("there is a phase `{name}` already"),
            )
            .with_hint("give another name"));
        }
        for state in &mut self.stages[last_phase_index + 1..] {
            state.passed = None;
        }
        let new_stages = (self.protocol.iter_stages(StageScope::Phase))
            .map(|stage| StageState::new(stage, Some(name.clone())));
        self.stages
            .splice(last_phase_index + 1..last_phase_index + 1, new_stages);
        Ok(name)
    }

    /// The indices of the stages that a stage or item name can refer to. Of the phase stages, it
    /// includes only those of `phase` or, if that is `None`, of the phase in progress.
    pub fn list_visible_stages(&self, phase: Option<&str>) -> Result<Vec<usize>, UserError> {
        let iter_phase_stages = || self.stages.iter().filter(|state| state.is_phase_stage());
        let selected_stage = match phase.map(to_slug) {
            Some(name) => Some(
                iter_phase_stages()
                    .find(|state| state.phase.as_ref() == Some(&name))
                    .ok_or_else(|| {
                        UserError::new(ErrorCode::BadInput, format!("there is no phase `{name}`"))
                            .with_hint("`cantata checklist status` lists them")
                    })?,
            ),
            None => iter_phase_stages()
                .find(|state| state.passed.is_none())
                .or(iter_phase_stages().next_back()),
        };
        let phase = selected_stage.and_then(|state| state.phase.as_ref());
        let is_visible = |&index: &usize| {
            !self.stages[index].is_phase_stage() || self.stages[index].phase.as_ref() == phase
        };
        Ok((0..self.stages.len()).filter(is_visible).collect())
    }

    pub fn find_stage_index(&self, key: &StageKey) -> Result<usize, UserError> {
        let mut visible_indices = self.list_visible_stages(key.phase.as_deref())?.into_iter();
        visible_indices
            .find(|&index| self.stages[index].stage.id.eq_ignore_ascii_case(&key.stage))
            .ok_or_else(|| {
                let stage_ids: Vec<&str> = self
                    .protocol
                    .stages
                    .iter()
                    .map(|stage| stage.id.as_str())
                    .collect();
                let hint = match find_nearest_match(&key.stage, stage_ids.iter().copied()) {
                    Some(suggestion) => format!("did you mean `{suggestion}`?"),
                    None => format!("its stages are {}", stage_ids.join(", ")),
                };
                let message = format!(
                    "the protocol {} has no stage `{}`",
                    self.protocol.name, key.stage
                );
                UserError::new(ErrorCode::BadInput, message).with_hint(hint)
            })
    }

    /// The base commit for the stage at `index`. For a phase, it is the commit at which the
    /// previous phase passed.
    pub(super) fn get_base_commit(&self, index: usize) -> &CommitId {
        let current_stage = &self.stages[index];
        let previous_phase_stage = self.stages[..index]
            .iter()
            .rfind(|state| state.is_phase_stage() && state.phase != current_stage.phase);
        let previous_pass = previous_phase_stage
            .filter(|_| current_stage.is_phase_stage())
            .and_then(|state| state.passed.as_ref());
        previous_pass.map_or(&self.base, |(_, head)| head)
    }

    /// The path of the document that the stages of `scope` evaluate.
    pub fn get_document_path(&self, scope: StageScope) -> Option<&str> {
        match scope {
            StageScope::Spec => Some(&self.spec),
            StageScope::Plan => Some(&self.plan),
            _ => None,
        }
    }

    pub(super) fn get_write_policy(&self, index: usize) -> WritePolicy {
        let stage = &self.stages[index].stage;
        WritePolicy {
            stage: stage.id.clone(),
            may_change: stage.may_change.clone(),
            spec: vec![self.spec.clone()],
            plan: vec![self.plan.clone()],
        }
    }
}

impl StageState {
    fn new(stage: &ProtocolStage, phase: Option<String>) -> Self {
        Self {
            stage: stage.clone(),
            phase,
            records: GateRecords::default(),
            approved: None,
            passed: None,
        }
    }

    pub fn get_key(&self) -> StageKey {
        StageKey {
            stage: self.stage.id.clone(),
            phase: self.phase.clone(),
        }
    }

    pub(super) fn is_phase_stage(&self) -> bool {
        self.stage.scope == StageScope::Phase
    }
}
