//! Plans: tasks, the graph between them, and the files they are read from.

mod check;
mod chopstack;
mod dropped_content;
mod edges;
mod edit;
mod error;
mod files;
mod graph;
mod import;
mod keys;
mod model;
mod native;
mod read;
mod render;
mod summary;
#[cfg(test)]
mod tests;
mod write;

pub use check::{MAX_PHASES, MAX_TASKS};
pub use dropped_content::list_dropped_content;
pub use edit::{EditError, PlanEdit, TaskField, apply_edit};
pub use error::{PlanError, PlanLocation};
pub use files::have_overlapping_files;
pub use graph::Graph;
pub use import::LineEdits;
pub use keys::{KEYS, build_schema};
pub use model::{Format, Phase, Plan, Strategy, SuccessMetrics, Task, TaskCheckbox};
pub use read::{
    compute_progress_edits, join_sources, parse_unchecked_plan, read_plan, read_plan_files,
};
pub use render::render_plan;
pub use summary::build_summary_json;
pub use write::serialize_plan;
