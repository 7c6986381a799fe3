//! The protocol types for a task's pane: the client's viewport and the content that the engine
//! sends.

use serde::{Deserialize, Serialize};

use crate::base::id::TaskId;
use crate::base::terminal::{Scroll, Size, TerminalView};
use crate::base::transcript::TranscriptEntry;
use crate::ipc::journal::CommandResult;

/// A client's viewport on one pane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PaneViewport {
    pub task: TaskId,
    pub size: Size,
    pub scroll: Scroll,
    /// Whether the user is attached. An attached pane is resized to `size`, receives the user's
    /// input, and excludes its task from the merge queue.
    pub attached: bool,
    /// Whether to keep showing the transcript, if there is one, while a check runs.
    pub keeps_transcript: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PaneContent {
    Terminal {
        view: TerminalView,
        /// Whether a running program accepts input.
        #[serde(rename = "listening")]
        accepts_input: bool,
    },
    /// An incremental update: the last `retained_count` blocks that the client has received,
    /// followed by `added`.
    Transcript {
        #[serde(rename = "kept")]
        retained_count: usize,
        added: Vec<TranscriptBlock>,
    },
}

/// One block of a transcript.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TranscriptBlock {
    Entry(TranscriptEntry),
    #[serde(rename = "verdict")]
    CommandResult(CommandResult),
}
