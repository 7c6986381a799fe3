//! The statuses of a run and its tasks, as shown in text and JSON output.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RunStatus {
    Running,
    Waiting,
    Paused,
    Finished,
    Failed,
    Stopped,
    Accepted,
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TaskStatus {
    Waiting,
    Working,
    Checking,
    NeedsYou,
    Paused,
    Landed,
    Failed,
    Blocked,
    Stale,
    Cancelled,
}

impl RunStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Paused => "paused",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::Accepted => "accepted",
            Self::Rejected => "rejected",
        }
    }
}

impl TaskStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Working => "working",
            Self::Checking => "checking",
            Self::NeedsYou => "needs-you",
            Self::Paused => "paused",
            Self::Landed => "landed",
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::Stale => "stale",
            Self::Cancelled => "cancelled",
        }
    }

    /// Returns a symbol that distinguishes the status without color.
    pub fn get_symbol(self) -> &'static str {
        match self {
            Self::Waiting => "○",
            Self::Working => "◐",
            Self::Checking => "◑",
            Self::NeedsYou => "●",
            Self::Paused => "‖",
            Self::Landed => "✓",
            Self::Failed => "✗",
            Self::Blocked => "⊘",
            Self::Stale => "↻",
            Self::Cancelled => "–",
        }
    }
}
