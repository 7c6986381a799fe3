//! The values that describe a task's work, its commits and its failures.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::base::id::{CommitId, DiffHash, TaskId, TreeId};
use crate::domain::review::TestReduction;
use crate::domain::run::{CheckEdits, DiscoveredCommands, GeneratedDocument};

/// The kind of a task's next turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NextTurn {
    #[default]
    Agent,
    /// The user works in the agent's own interface.
    Takeover,
    /// A model splits the task into smaller ones.
    Split,
}

/// The stage of a task's lifecycle.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum TaskStage {
    /// The task needs a turn of its agent.
    #[default]
    Agent,
    /// The task waits to enter the merge queue after its prerequisites.
    Submitted,
    Queued,
    /// The task waits at its gate.
    Gate,
    Failed(TaskFailure),
    /// The task's commit is one of the run's landed commits.
    Landed,
    /// The plan marked the task done, it needed no commit, or its commit was accepted.
    Done,
    Cancelled,
}

/// A worktree that holds a task's work as uncommitted edits on `base`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkingCopy {
    pub path: PathBuf,
    pub base: CommitId,
    /// The worktree's content at the last checkout or save.
    pub tree: TreeId,
}

/// A task's change: the difference between `commit` and its parent `base`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkCommit {
    pub base: CommitId,
    pub commit: CommitId,
}

/// A task's work applied to one commit of the merge queue, with its status.
#[derive(Clone, Debug, PartialEq)]
pub struct MergeCandidate {
    pub onto: CommitId,
    /// `None` if the commit could not be created.
    pub commit: Option<TaskCommit>,
    pub status: CandidateStatus,
}

/// The result of committing and checking a [`MergeCandidate`]. It takes effect only once the
/// candidate's `onto` is the run's tip.
#[derive(Clone, Debug, PartialEq)]
pub enum CandidateStatus {
    Unchecked,
    /// The commands that passed.
    Passed(Vec<String>),
    /// The checks edited tracked files, and those edits will become part of the task's work.
    Edited(CheckEdits),
    Failed(TaskFailure),
}

impl MergeCandidate {
    pub fn get_failure(&self) -> Option<&TaskFailure> {
        match &self.status {
            CandidateStatus::Failed(failure) => Some(failure),
            _ => None,
        }
    }
}

/// A change that a task made, or had to resolve, and that its commit would not contain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OmittedFile {
    pub path: String,
    /// The reason for the omission, the location of the content, and how to include it.
    pub reason: String,
    /// Identifies the omitted content, so that a later save can detect whether it has changed.
    pub fingerprint: Option<String>,
}

/// A commit that holds exactly one task's change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskCommit {
    pub commit: CommitId,
    pub tree: TreeId,
    /// Identifies the diff's content, independently of its parent commit. Approvals refer to this
    /// hash.
    pub hash: DiffHash,
    pub files: Vec<ChangedFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "gain")]
    pub discovered_commands: Option<Box<DiscoveredCommands>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "written")]
    pub document: Option<Box<GeneratedDocument>>,
}

impl TaskCommit {
    /// The change of a task that adds nothing to `commit`, whose tree is `tree`.
    pub fn from_unchanged(commit: CommitId, tree: TreeId) -> Self {
        Self {
            commit,
            tree,
            hash: DiffHash::default(),
            files: Vec::new(),
            discovered_commands: None,
            document: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChangedFile {
    pub path: String,
    pub deleted: bool,
    pub added: u32,
    pub removed: u32,
    /// Whether this is the old name of a file that is also listed under its new one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub renamed: bool,
    /// Identifies this file's part of the diff, independently of the parent commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "weakenings")]
    pub test_reductions: Vec<TestReduction>,
}

/// Information for the prompt of an agent's next turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Feedback {
    #[serde(rename = "fault")]
    Failure {
        #[serde(rename = "fault")]
        failure: TaskFailure,
    },
    /// The spec or the plan has been revised.
    Revised { text: String },
    /// `task`, on which this task was started, has since changed or been removed.
    #[serde(rename = "changed")]
    BaseChanged { task: TaskId },
    #[serde(rename = "person")]
    UserMessage { text: String },
    /// The changes that the gate's reviewers request.
    #[serde(rename = "feedback")]
    ReviewComments { text: String },
    /// The previous turn was terminated because it stalled.
    Stalled { reason: String },
    /// The task was split, and `remaining_description` is the part that remains.
    Split {
        #[serde(rename = "rest")]
        remaining_description: String,
    },
}

/// The reason why a task's work cannot land.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TaskFailure {
    Agent {
        reason: String,
        output: String,
    },
    NoChange,
    Setup {
        command: String,
        output: String,
    },
    Hook {
        name: String,
        output: String,
    },
    Check {
        command: String,
        output: String,
        /// Whether the command exited with status 0 after running no test.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        found_no_tests: bool,
    },
    Conflict {
        files: Vec<String>,
    },
    Markers {
        files: Vec<String>,
    },
    /// The generated document failed its evaluation.
    Document {
        output: String,
    },
    /// The task changes files that its stage's write policy forbids.
    Forbidden {
        files: Vec<String>,
        output: String,
    },
    /// The work adds a value that is known to be secret.
    Secret {
        files: Vec<String>,
        output: String,
    },
    /// The commit would lack changes that the task made.
    Omitted {
        files: Vec<String>,
        output: String,
    },
    Denied,
    /// A system or git error that an agent cannot fix.
    Error {
        message: String,
    },
}

impl TaskFailure {
    pub fn from_check(command: String, output: String) -> Self {
        Self::Check {
            command,
            output,
            found_no_tests: false,
        }
    }

    /// The command, if this is a failed check.
    pub fn get_check(&self) -> Option<&String> {
        match self {
            Self::Check { command, .. } => Some(command),
            _ => None,
        }
    }

    pub fn found_no_tests(&self) -> bool {
        matches!(self, Self::Check { found_no_tests, .. } if *found_no_tests)
    }

    /// Returns the output of the failed program, or an empty string.
    pub fn get_output(&self) -> &str {
        match self {
            Self::Agent { output, .. }
            | Self::Setup { output, .. }
            | Self::Hook { output, .. }
            | Self::Document { output }
            | Self::Forbidden { output, .. }
            | Self::Secret { output, .. }
            | Self::Omitted { output, .. }
            | Self::Check { output, .. } => output,
            _ => "",
        }
    }
}

impl fmt::Display for TaskFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent { reason, .. } => write!(f, "{reason}"),
            Self::NoChange => write!(f, "the task changed nothing"),
            Self::Setup { command, .. } => write!(f, "setup `{command}` failed"),
            Self::Hook { name, .. } => write!(f, "the {name} hook rejected the commit"),
            Self::Check { command, .. } if self.found_no_tests() => {
                write!(f, "check `{command}` found no tests")
            }
            Self::Check { command, .. } => write!(f, "check `{command}` failed"),
            Self::Conflict { files } => write!(f, "merge conflict in {}", files.join(", ")),
            Self::Markers { files } => write!(f, "conflict markers left in {}", files.join(", ")),
            Self::Document { .. } => write!(f, "its document did not pass"),
            Self::Forbidden { files, .. } => write!(f, "it may not change {}", files.join(", ")),
            Self::Secret { files, .. } => write!(f, "it puts a secret in {}", files.join(", ")),
            Self::Omitted { files, .. } => write!(f, "its commit would omit {}", files.join(", ")),
            Self::Denied => write!(f, "its gate was denied"),
            Self::Error { message } => f.write_str(message),
        }
    }
}
