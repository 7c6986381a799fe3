//! Format-independent errors that make a plan invalid.

use crate::base::id::TaskId;
use crate::base::text;

/// The reason that a plan's graph cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("the plan has no tasks")]
    Empty,
    #[error("two tasks have the id `{id}`")]
    DuplicateTask { id: TaskId, location: PlanLocation },
    #[error("two phases have the id `{id}`")]
    DuplicatePhase { id: String, location: PlanLocation },
    #[error("task `{task}` depends on itself")]
    SelfDependency {
        task: TaskId,
        location: PlanLocation,
    },
    #[error("task `{task}` depends on `{missing}`, which is not a task in this plan")]
    UnknownDependency {
        task: TaskId,
        missing: TaskId,
        location: PlanLocation,
    },
    #[error("phase `{phase}` lists `{missing}`, which is not a task in this plan")]
    UnknownPhaseTask {
        phase: String,
        missing: TaskId,
        location: PlanLocation,
    },
    #[error("phase `{phase}` requires `{missing}`, which is not a phase in this plan")]
    UnknownPhase {
        phase: String,
        missing: String,
        location: PlanLocation,
    },
    /// Each name in `path` depends on the next, and the last equals the first.
    #[error("dependency cycle: {}", format_cycle_path(path))]
    Cycle {
        path: Vec<String>,
        location: PlanLocation,
    },
}

/// The part of a plan that an error is about, as indexes into the plan's lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlanLocation {
    Tasks,
    Task(usize),
    Dependency { task: usize, entry: usize },
    Phase(usize),
    PhaseTask { phase: usize, entry: usize },
    Requires { phase: usize, entry: usize },
}

impl PlanError {
    /// The location in the plan that a diagnostic should point at.
    pub fn get_location(&self) -> PlanLocation {
        match self {
            Self::Empty => PlanLocation::Tasks,
            Self::DuplicateTask { location, .. }
            | Self::DuplicatePhase { location, .. }
            | Self::SelfDependency { location, .. }
            | Self::UnknownDependency { location, .. }
            | Self::UnknownPhaseTask { location, .. }
            | Self::UnknownPhase { location, .. }
            | Self::Cycle { location, .. } => *location,
        }
    }
}

/// Joins `path` with arrows, omitting the middle of a long path.
fn format_cycle_path(path: &[String]) -> String {
    const EDGE_NAME_COUNT: usize = 6;
    if path.len() <= 2 * EDGE_NAME_COUNT + 1 {
        return path.join(" -> ");
    }
    format!(
        "{} -> ({}) -> {}",
        path[..EDGE_NAME_COUNT].join(" -> "),
        text::format_count(path.len() - 2 * EDGE_NAME_COUNT, "other"),
        path[path.len() - EDGE_NAME_COUNT..].join(" -> ")
    )
}
