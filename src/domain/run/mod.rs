//! A run as a pure state machine.
//!
//! [`RunState`] is the fold of a journal of [`Event`]s. [`decide()`] converts one [`Input`] into
//! the next events and the [`Effect`]s that the engine executes once those events are on disk. This
//! module does no I/O and reads no clock.

mod decide;
mod model;
#[cfg(test)]
mod simulation;
mod state;

pub use crate::config::agent::Role;
pub use decide::{ActionError, Decision, Effect, decide};
pub use model::checks::{CheckEdits, CheckFailure, CheckHistory};
pub use model::decision_log::RecordedAnswer;
pub use model::definition::{
    ApprovedDocument, CheckDiscovery, ConfigSnapshot, DiscoveredCommands, RunDefinition,
    SandboxStatus, Settings,
};
pub use model::event::{Event, EventRecord, StopCause};
pub use model::inbox::{InboxItem, InboxItemKind, InboxSubject, Resolution};
pub use model::input::{Input, UserAction};
pub use model::progress::{CheckResult, PendingAccept, RunMode};
pub use model::revision::Revision;
pub use model::status::{RunStatus, TaskStatus};
pub use model::step::{
    BranchRelation, ConcurrencyGroup, MissingTask, Step, StepError, StepId, StepOutput, StepResult,
    TaskStep, TurnOutcome,
};
pub use model::task::{
    CandidateStatus, ChangedFile, Feedback, MergeCandidate, NextTurn, OmittedFile, TaskCommit,
    TaskFailure, TaskStage, WorkCommit, WorkingCopy,
};
pub use model::task_event::TaskEvent;
pub use model::task_state::{TaskAttempts, TaskState};
pub use model::workflow::{DocumentKind, GeneratedDocument, OneShotRun, SystemTask, Workflow};
pub use state::RunState;
pub use state::flags::{ReviewFlag, ReviewFlagKind};
pub use state::validation::ValidationState;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;
