//! Arguments that several commands share.

use std::path::PathBuf;

use clap::Args;

use crate::base::id::TaskId;
use crate::client::Workspace;
use crate::domain::run::RunState;
use crate::ipc::{ErrorCode, UserError};

#[derive(Args, Default)]
#[command(next_help_heading = "Options of every command")]
pub(super) struct Options {
    /// Work as if started in this directory
    #[arg(long, global = true, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print plain lines, and open no screen
    #[arg(long, global = true)]
    pub no_tui: bool,
    /// Never ask: take defaults, and exit 1 with the questions that have none
    #[arg(long, global = true)]
    pub non_interactive: bool,
    /// Answers to the command's questions, as a JSON object; `cantata questions` lists them
    #[arg(long, global = true, value_name = "JSON")]
    pub answers_json: Option<String>,
    /// The same from a file, or with - from stdin
    #[arg(long, global = true, value_name = "FILE")]
    pub answers_file: Option<PathBuf>,
    /// Show every event, and the evidence of each failure
    #[arg(long, short, global = true, conflicts_with = "silent")]
    pub verbose: bool,
    /// Show no progress
    #[arg(long, global = true)]
    pub silent: bool,
    /// Use no colour
    #[arg(long, global = true)]
    pub no_color: bool,
    /// Append this command's log to a file
    #[arg(long, global = true, value_name = "FILE")]
    pub log_file: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct RunName {
    /// The run; by default the newest
    pub run: Option<String>,
}

#[derive(Args)]
pub(super) struct TaskName {
    /// The task's id
    pub task: String,
    /// The run; by default the newest
    #[arg(long)]
    pub run: Option<String>,
}

impl TaskName {
    /// Returns the state of the selected run and the index of the task in it.
    pub(super) fn find_task_state(
        &self,
        workspace: &Workspace,
    ) -> Result<(RunState, usize), UserError> {
        let state = workspace.load_state(&workspace.resolve_run(self.run.as_deref())?)?;
        let index = find_task(&self.task, &state)?;
        Ok((state, index))
    }
}

pub(super) fn find_task(task: &str, state: &RunState) -> Result<usize, UserError> {
    state.graph.get_index(&TaskId::from(task)).ok_or_else(|| {
        let ids = state
            .definition
            .plan
            .tasks
            .iter()
            .map(|task| task.id.as_str());
        let suggestion = crate::base::diagnostic::find_nearest_match(task, ids)
            .map(|id| format!("did you mean `{id}`?"));
        UserError::new(
            ErrorCode::BadInput,
            format!("run {} has no task `{task}`", state.id),
        )
        .with_hint(suggestion.unwrap_or_else(|| "`cantata status` lists its tasks".to_owned()))
    })
}
