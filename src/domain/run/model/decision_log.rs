//! The decision log: every answer to an agent's question.

use serde::{Deserialize, Serialize};

use crate::base::id::TaskId;

/// One entry of the decision log. Its number is its 1-based position in the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedAnswer {
    /// The task whose agent asked.
    pub task: TaskId,
    pub question: String,
    pub answer: String,
    /// The text that the automatic answer cites. `None` if the answer is not automatic.
    #[serde(rename = "grounds")]
    pub citation: Option<String>,
    /// Whether the answer came through MCP, so that the user may not have seen it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "relayed")]
    pub via_mcp: bool,
    /// The number of the entry that this one supersedes.
    #[serde(rename = "overrules")]
    pub supersedes: Option<usize>,
}

impl RecordedAnswer {
    /// Returns the author's name in JSON, and its label in text output.
    pub fn get_author(&self) -> (&'static str, &'static str) {
        match (&self.citation, self.via_mcp) {
            (Some(_), _) => ("stand-in", "the stand-in"),
            (None, true) => ("mcp", "through MCP"),
            (None, false) => ("person", "you"),
        }
    }
}
