//! The parts of a run other than the plan's tasks.
//!
//! Writing the spec, writing the plan, updating the docs and marking finished tasks are tasks too,
//! so they have panes, retries, gates and commits. [`SystemTask`] describes how each differs.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::id::TaskId;
use crate::domain::authoring::{DocumentRequest, EvaluatedDocument};
use crate::domain::gate::GateProtocol;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workflow {
    #[serde(rename = "duties")]
    pub system_tasks: BTreeMap<TaskId, SystemTask>,
    pub protocol: GateProtocol,
    /// Whether a last task updates the README and AGENTS.md.
    pub docs: bool,
    /// Whether the run ends with a validation of its result.
    pub validate: bool,
    /// The plan's path in the repository, if it is tracked and its format records progress.
    #[serde(rename = "ticks")]
    pub progress_file: Option<String>,
    /// Set for a run that only writes one document or validates, and is deleted afterwards.
    #[serde(rename = "errand")]
    pub one_shot: Option<OneShotRun>,
    /// Set while a run that a program proposed awaits the user's approval. No step runs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub proposed: bool,
}

impl Workflow {
    /// Whether the run only validates work that was done outside it.
    pub fn is_validation_only(&self) -> bool {
        self.validate && self.one_shot.is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OneShotRun {
    /// The document's output path, and the digest of that file when the user confirmed overwriting
    /// it.
    pub output: Option<(PathBuf, Option<String>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "duty", rename_all = "snake_case")]
pub enum SystemTask {
    /// An agent writes a document, which lands at `path`. Its other changes are discarded.
    Write {
        #[serde(rename = "commission")]
        request: Box<DocumentRequest>,
        path: String,
    },
    /// An agent updates the documentation where necessary.
    Document,
    /// The gate of `phase`, or of the whole run if `None`. Its agent makes the changes that
    /// reviewers request.
    Checkpoint { phase: Option<String> },
    /// The engine marks the task's dependencies done in the plan's file.
    #[serde(rename = "tick")]
    MarkDone,
    /// The engine updates the landed document at `path` from the text `before` to the approved
    /// `text`.
    #[serde(rename = "copy")]
    SyncDocument {
        path: String,
        #[serde(default)]
        before: String,
        text: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DocumentKind {
    Plan,
    Spec,
}

/// A document that passed its evaluation, and the file in which the user can edit it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GeneratedDocument {
    pub file: PathBuf,
    #[serde(rename = "judged")]
    pub evaluated: EvaluatedDocument,
}
