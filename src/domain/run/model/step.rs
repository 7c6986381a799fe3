//! The steps that a run requests from the engine, and their results.

use serde::{Deserialize, Serialize};

use crate::base::id::{CommitId, DiffHash, TaskId, TreeId};
use crate::domain::gate::{ChecklistItem, ReviewVerdict};
use crate::domain::run::{
    CheckEdits, Millis, Role, TaskCommit, TaskFailure, WorkCommit, WorkingCopy,
};
use crate::domain::validation::ValidationReport;

/// A long-running operation that the engine executes. Every step is idempotent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Step {
    /// Run `check`, after the checks that precede it, on the base `commit`.
    Baseline { check: String, commit: CommitId },
    /// Run the repository's checks on the result, without caches.
    Verify { commit: CommitId },
    /// Evaluate each claim of revision `document_revision` of the spec and plan on `commit`.
    Validate {
        commit: CommitId,
        #[serde(rename = "documents")]
        document_revision: u32,
        agent: Option<String>,
    },
    /// Write the notes of `tasks` and move the run's branch to `tip`.
    Publish {
        tip: CommitId,
        tasks: Vec<TaskId>,
        #[serde(rename = "documents")]
        document_revision: u32,
    },
    /// Compare the user's `branch` with `commit`, and fast-forward it if `apply` is set.
    #[serde(rename = "deliver")]
    FastForward {
        branch: Option<String>,
        base: CommitId,
        commit: CommitId,
        apply: bool,
    },
    #[serde(untagged)]
    Task(TaskStep),
}

/// A step that uses a task's worktree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum TaskStep {
    /// Check out the task's work, merged onto `onto`, in its worktree.
    Prepare {
        task: TaskId,
        onto: CommitId,
        /// The unlanded tasks in `onto` that the task depends on. `None` if no turn follows.
        built_on: Option<Vec<TaskId>>,
    },
    Turn {
        task: TaskId,
        role: Role,
        /// Whether the user runs the agent's own interface.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        #[serde(rename = "by_person")]
        is_interactive: bool,
    },
    /// Evaluate each of `items`, by reviewers or by its command, on the diff that `hash`
    /// identifies.
    #[serde(rename = "consult")]
    GateReview {
        task: TaskId,
        items: Vec<ChecklistItem>,
        hash: DiffHash,
        commit: CommitId,
    },
    /// Ask a model to split the task into smaller tasks.
    Split { task: TaskId },
    /// Save the task's working copy under a ref.
    Save { task: TaskId, base: CommitId },
    /// Create the task's commit on `onto`, running the user's commit hooks.
    Commit {
        task: TaskId,
        work: WorkCommit,
        onto: CommitId,
    },
    Check {
        task: TaskId,
        commit: CommitId,
        tree: TreeId,
        commands: Vec<String>,
        /// The command that has failed once on `tree`. No other check runs during this step.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        retry_of: Option<String>,
    },
}

impl TaskStep {
    pub fn get_task_id(&self) -> &TaskId {
        match self {
            Self::Prepare { task, .. }
            | Self::Turn { task, .. }
            | Self::Split { task }
            | Self::GateReview { task, .. }
            | Self::Save { task, .. }
            | Self::Commit { task, .. }
            | Self::Check { task, .. } => task,
        }
    }
}

impl From<TaskStep> for Step {
    fn from(step: TaskStep) -> Self {
        Self::Task(step)
    }
}

impl Step {
    pub fn runs_checks(&self) -> bool {
        matches!(
            self,
            Self::Task(TaskStep::Check { .. }) | Self::Baseline { .. } | Self::Verify { .. }
        )
    }

    pub fn get_group(&self) -> ConcurrencyGroup {
        match self {
            Self::Task(step) => ConcurrencyGroup::Task(step.get_task_id().clone()),
            Self::Baseline { .. } | Self::Verify { .. } => ConcurrencyGroup::CommitChecks,
            Self::Validate { .. } => ConcurrencyGroup::Validation,
            Self::Publish { .. } | Self::FastForward { .. } => ConcurrencyGroup::Branch,
        }
    }
}

/// The resource that a step uses exclusively. Steps of one group never overlap: the engine waits
/// for a cancelled step to end before it starts the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "lane", content = "task", rename_all = "snake_case")]
pub enum ConcurrencyGroup {
    Task(TaskId),
    #[serde(rename = "trial")]
    CommitChecks,
    Validation,
    Branch,
}

/// Identifies a step within its run, so that the result of a cancelled step is ignored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepId(pub u64);

/// The output of a successful step.
#[derive(Clone, Debug, PartialEq)]
pub enum StepOutput {
    Prepared {
        working_copy: WorkingCopy,
        conflicts: Vec<String>,
    },
    TurnEnded(TurnOutcome),
    /// The descriptions of two or more subtasks, in execution order.
    Split(Vec<String>),
    /// The verdicts on each item.
    Reviewed(Vec<(String, Vec<ReviewVerdict>)>),
    /// `work` is the snapshot commit and its ref, or `None` if the working copy equals its base.
    Saved {
        tree: TreeId,
        work: Option<(CommitId, String)>,
    },
    /// Nothing was saved, because the worktree has been deleted.
    WorktreeDeleted,
    Committed(TaskCommit),
    Passed,
    /// The checks pass, after editing tracked files.
    PassedWithEdits(CheckEdits),
    Validated(Box<ValidationReport>),
    Published,
    BranchCompared(BranchRelation),
}

/// Why a step produced no output.
#[derive(Clone, Debug, PartialEq)]
pub enum StepError {
    /// The step ran, and the task's work caused it to fail.
    Failed(TaskFailure),
    /// The step could not be executed, because of git, the machine or a provider.
    Aborted { message: String, is_transient: bool },
}

pub type StepResult = Result<StepOutput, StepError>;

impl From<TaskFailure> for StepError {
    fn from(failure: TaskFailure) -> Self {
        Self::Failed(failure)
    }
}

/// How an agent's turn ended, if not with a [`StepError`].
#[derive(Clone, Debug, PartialEq)]
pub enum TurnOutcome {
    Finished {
        summary: String,
        /// The number of the task's messages that the agent received, in its prompt or during the
        /// turn.
        delivered_count: usize,
    },
    /// The provider's usage limit is reached.
    Limited {
        reason: String,
        until: Option<Millis>,
    },
    OverBudget,
    /// The agent stalled and was terminated. `reason` is a predicate that follows the agent's name
    /// in a message.
    Stalled {
        reason: String,
    },
    /// The agent is missing or not logged in.
    Unusable {
        reason: String,
    },
}

/// The relation of the user's branch to a run's commits.
#[derive(Clone, Debug, PartialEq)]
pub enum BranchRelation {
    /// The branch can be fast-forwarded.
    Behind,
    /// The branch already contains the commits.
    Contains,
    /// The branch has moved to `head`, so the commits must be replayed.
    Moved {
        head: CommitId,
        /// The tasks that were accepted earlier and whose changes `head` lacks, oldest first.
        missing: Vec<MissingTask>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct MissingTask {
    pub task: TaskId,
    /// Whether the branch contains the task's commit, and a later commit that reverts it.
    pub is_reverted: bool,
}
