//! `cantata plan`. It needs no repository and no engine.

use std::path::PathBuf;

use clap::Args;

use crate::cli::error::{CliExit, CliResult};
use crate::cli::input::read_plan;
use crate::cli::output::console::Console;
use crate::domain::plan;

#[derive(Args)]
pub(crate) struct PlanArgs {
    /// The plan's file or directory
    #[arg(value_name = "PLAN", required_unless_present = "plan")]
    file: Option<PathBuf>,
    #[arg(long, value_name = "PLAN", conflicts_with = "file", hide = true)]
    plan: Option<PathBuf>,
}

impl PlanArgs {
    pub(crate) fn execute_command(self, console: &Console) -> CliResult {
        let (plan, graph) = read_plan(&self.file.or(self.plan).unwrap_or_default())?;
        console.print_result(
            || plan::render_plan(&plan, &graph, console.get_column_count()),
            || plan::build_summary_json(&plan, &graph),
        );
        Ok(CliExit::Done)
    }
}
