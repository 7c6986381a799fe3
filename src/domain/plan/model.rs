//! The format-independent plan model. These types are stored in journals.

use serde::{Deserialize, Serialize};

use crate::base::id::TaskId;
use crate::config::agent::AgentSelection;

/// The tasks of a feature and the order between them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub format: Format,
    pub name: Option<String>,
    /// The spec's path as written in the plan, relative to the plan's file.
    pub spec: Option<String>,
    pub strategy: Strategy,
    pub phases: Vec<Phase>,
    pub tasks: Vec<Task>,
    pub success_metrics: SuccessMetrics,
}

/// The kind of file that a plan came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    #[default]
    Cantata,
    Chopstack,
    Speckit,
    Kiro,
    Openspec,
    Taskmaster,
    CodeTask,
    Codev,
}

impl Format {
    /// Whether the format records which tasks are done, so that [`super::compute_progress_edits`]
    /// can return edits.
    pub fn tracks_progress(self) -> bool {
        !matches!(self, Self::Cantata | Self::Chopstack)
    }
}

/// The order that a plan or a phase adds to its tasks' own dependencies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    #[default]
    Parallel,
    Sequential,
    PhasedParallel,
}

/// A named group of tasks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Phase {
    pub id: String,
    pub name: String,
    pub strategy: Strategy,
    pub tasks: Vec<TaskId>,
    /// Phases whose tasks all precede this phase's tasks.
    pub requires: Vec<String>,
    /// Whether the user must approve the phase before dependent tasks start or the run is accepted.
    pub gate: bool,
}

/// A unit of work for one agent, which lands as one commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    /// A one-line title. Defaults to the first line of `description`.
    pub name: String,
    pub description: String,
    /// Paths that the task is expected to change, relative to the repository's root.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dependencies: Vec<TaskId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requirements: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub acceptance_criteria: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_hours: Option<f64>,
    /// Shell commands that must pass in addition to the repository's own checks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<String>,
    #[serde(flatten)]
    pub agent_selection: AgentSelection,
    /// Whether the user must approve the task's diff before it lands.
    #[serde(default)]
    pub gate: bool,
    /// Whether the task lands with no commit when its agent changes nothing and the checks pass.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub verify_only: bool,
    /// Whether the plan's file marks the task as already done.
    #[serde(default)]
    pub done: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<TaskCheckbox>,
}

impl Task {
    /// Creates a task with `id` and `description`, and default values for all other fields.
    pub fn new(id: TaskId, description: &str) -> Self {
        Self {
            id,
            name: derive_title(description),
            description: description.to_owned(),
            files: Vec::new(),
            dependencies: Vec::new(),
            requirements: Vec::new(),
            acceptance_criteria: Vec::new(),
            estimated_hours: None,
            checks: Vec::new(),
            agent_selection: AgentSelection::default(),
            gate: false,
            verify_only: false,
            done: false,
            steps: Vec::new(),
        }
    }

    /// The name derived from `description`, used when the plan specifies none.
    pub(super) fn get_default_name(&self) -> String {
        derive_title(&self.description)
    }

    pub(super) fn parse_hours(text: &str) -> Option<f64> {
        text.parse()
            .ok()
            .filter(|hours| (0.0..=1e6).contains(hours))
    }

    /// Returns `name` with secrets masked. A default name is derived again from the masked
    /// description, because a truncated secret would not be detected.
    pub fn get_masked_name(&self) -> String {
        if self.name == self.get_default_name() {
            derive_title(&crate::base::secrets::mask_secrets(&self.description))
        } else {
            crate::base::secrets::mask_secrets(&self.name)
        }
    }
}

fn derive_title(description: &str) -> String {
    let first_line = description.trim().lines().next().unwrap_or_default();
    crate::base::text::truncate_to_width(&crate::base::text::to_single_line(first_line), 72)
}

/// A checkbox within a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskCheckbox {
    pub id: String,
    pub text: String,
    pub done: bool,
}

/// The metrics by which the finished feature is evaluated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SuccessMetrics {
    pub quantitative: Vec<String>,
    pub qualitative: Vec<String>,
}
