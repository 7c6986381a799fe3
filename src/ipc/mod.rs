//! The protocol between the engine and its clients: one JSON object per line.
//!
//! Events are not sent over the socket. The engine notifies clients that a journal has grown and
//! each client reads from its last offset, so a slow client does not slow the engine.

mod blocked_attempt;
mod endpoint;
mod error;
pub mod journal;
mod pane;
mod wire;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use blocked_attempt::BlockedAttempt;
pub use endpoint::Endpoint;
pub use error::{ErrorCode, UserError};
pub use pane::{PaneContent, PaneViewport, TranscriptBlock};
pub use wire::{Receiver, Sender, split_stream};

use crate::base::id::{RunId, TaskId};
use crate::base::terminal::SearchQuery;
use crate::domain::plan::Plan;
use crate::domain::run::{ApprovedDocument, EventRecord, Settings, UserAction};
use crate::infra::process::Environment;

/// The protocol version. Increment it for every incompatible change to the messages.
pub const VERSION: u32 = 4;

/// The engine's first message on every connection. Its format must never change.
#[derive(Debug, Serialize, Deserialize)]
pub struct ServerHello {
    pub protocol: u32,
    pub pid: u32,
}

/// The client's first message: its checkout and its environment variables.
#[derive(Serialize, Deserialize)]
pub struct ClientHello {
    pub checkout: PathBuf,
    pub environment: Environment,
}

/// A request, with the `id` that identifies its response.
#[derive(Debug, Serialize, Deserialize)]
pub struct RequestEnvelope {
    pub id: u64,
    pub request: EngineRequest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EngineRequest {
    Start(Box<StartRequest>),
    /// Applies `action` to `run`. For a stop or a reject, the response is sent after the work is
    /// saved and all processes have terminated.
    #[serde(rename = "act")]
    ApplyAction {
        run: RunId,
        action: UserAction,
    },
    /// Starts accepting `run`. Completion is reported as an event of the run.
    Accept {
        run: RunId,
        options: AcceptOptions,
    },
    /// Subscribes to [`EngineMessage::JournalAppended`] for `run`.
    #[serde(rename = "watch")]
    Subscribe {
        run: RunId,
    },
    /// A no-op that fails if the caller is an agent or a check.
    #[serde(rename = "may_push")]
    AuthorizePush,
    /// Acquires a worktree with the work of `task`, until [`EngineRequest::CloseShell`] or until
    /// the connection closes.
    #[serde(rename = "visit")]
    OpenShell {
        run: RunId,
        task: TaskId,
    },
    #[serde(rename = "leave")]
    CloseShell {
        run: RunId,
        task: TaskId,
    },
    /// Replaces the set of panes that the client displays. The engine sends an
    /// [`EngineMessage::Pane`] for each one immediately and after every change.
    ///
    /// This request and the next two are executed in the order in which they were sent.
    #[serde(rename = "show")]
    SetViewports {
        run: RunId,
        #[serde(rename = "windows")]
        viewports: Vec<PaneViewport>,
    },
    /// Input for the program in a pane to which the client is attached. The input is discarded if
    /// there is no such program.
    #[serde(rename = "type")]
    SendInput {
        task: TaskId,
        bytes: Vec<u8>,
    },
    /// Searches the terminal of a displayed pane. The engine responds with
    /// [`EngineMessage::SearchResult`].
    Search {
        task: TaskId,
        query: SearchQuery,
    },
    /// Removes a one-shot run whose document has been delivered.
    #[serde(rename = "forget")]
    RemoveOneShotRun {
        run: RunId,
    },
    Cleanup,
    Reset {
        discard_work: bool,
    },
}

/// A request to start a run from the user's HEAD.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StartRequest {
    pub name: String,
    pub plan: Plan,
    pub plan_file: Option<ApprovedDocument>,
    pub spec: Option<ApprovedDocument>,
    /// An empty `agent` means the first one installed.
    pub settings: Settings,
    /// Whether the user agreed to create an initial commit in a repository that has none.
    pub first_commit: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AcceptOptions {
    pub task: Option<TaskId>,
    /// The target branch. The default is the branch from which the run started.
    pub onto: Option<String>,
    /// Whether to accept without waiting for the uncached checks to pass.
    pub skip_wait: bool,
    /// Whether the user has confirmed which ref will be updated.
    pub confirmed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EngineResponse {
    Done,
    /// The events that an action caused.
    #[serde(rename = "acted")]
    ActionApplied(Vec<EventRecord>),
    Started {
        run: RunId,
    },
    #[serde(rename = "visiting")]
    ShellOpened(ShellTarget),
    /// `saved_ref` stores the edits made in a scratch copy of the task's work.
    #[serde(rename = "left")]
    ShellClosed {
        #[serde(rename = "saved")]
        saved_ref: Option<String>,
    },
    #[serde(rename = "tidied")]
    CleanedUp(CleanupResult),
}

impl EngineResponse {
    /// The error to report when this response does not match the request.
    pub fn into_unexpected_error(self) -> UserError {
        UserError::new(
            ErrorCode::Engine,
            format!("the engine gave an unexpected reply: {self:?}"),
        )
    }
}

/// A worktree in which the user can open a shell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShellTarget {
    pub path: PathBuf,
    /// The command line that precedes the shell and mounts the worktree at the checkout's path.
    /// Empty if the shell runs at `path`.
    #[serde(default)]
    pub wrapper: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// Whether edits in the worktree become part of the task. If not, it is a scratch copy.
    #[serde(rename = "own")]
    pub is_task_worktree: bool,
}

/// The result of a cleanup or a reset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CleanupResult {
    pub worktrees_removed: usize,
    pub worktrees_in_use: usize,
    pub refs_removed: usize,
    /// The refs that preserve work that is not reachable from any other ref.
    #[serde(rename = "kept")]
    pub preserved_refs: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EngineMessage {
    Reply {
        id: u64,
        result: Result<EngineResponse, UserError>,
    },
    #[serde(rename = "advanced")]
    JournalAppended { run: RunId },
    Pane {
        run: RunId,
        task: TaskId,
        content: PaneContent,
    },
    /// The numbers of the rows that match, in order.
    #[serde(rename = "found")]
    SearchResult {
        task: TaskId,
        query: SearchQuery,
        rows: Vec<usize>,
    },
    /// The run's journal cannot be written, so its agents have been terminated.
    #[serde(rename = "broken")]
    JournalFailed {
        run: RunId,
        #[serde(rename = "problem")]
        error: UserError,
    },
}
