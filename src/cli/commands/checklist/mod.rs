//! `cantata checklist`: the gates of a run or of a standalone checklist.

mod item_lookup;
mod run_gates;
mod standalone;
mod standalone_gate;
mod view;

use std::path::PathBuf;

use clap::{Args, Subcommand};

use crate::cli::error::CliResult;
use crate::cli::output::console::Console;
use crate::client::Workspace;
use crate::client::checklist::{ChecklistOptions, ChecklistState};
use crate::client::questions::EVIDENCE;
use crate::domain::run::{RunMode, RunState};
use crate::ipc::{BlockedAttempt, ErrorCode, UserError};

#[derive(Args)]
pub(crate) struct ChecklistArgs {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    selector: ChecklistSelector,
}

#[derive(Args)]
#[command(next_help_heading = "Which checklist")]
struct ChecklistSelector {
    /// The gates of this run
    #[arg(long, global = true)]
    run: Option<String>,
    /// The gate of this task of the run; by default the one that waits
    #[arg(long, global = true)]
    task: Option<String>,
    /// This standalone checklist
    #[arg(long, global = true, conflicts_with_all = ["run", "task"])]
    name: Option<String>,
    /// This phase; by default the one in progress
    #[arg(long, global = true, conflicts_with = "task")]
    phase: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Start a checklist for work in this checkout, outside a run
    Init {
        /// By default the spec's name, or the branch's
        #[arg(value_name = "NAME")]
        title: Option<String>,
        /// By default the config's, or spir
        #[arg(long, value_name = "NAME")]
        protocol: Option<String>,
        /// By default specs/NAME.md
        #[arg(long, value_name = "FILE")]
        spec: Option<PathBuf>,
        /// By default specs/NAME.plan.yaml
        #[arg(long, value_name = "FILE")]
        plan: Option<PathBuf>,
        /// Also install the pre-commit hook
        #[arg(long)]
        hook: bool,
    },
    /// Show the stages, and the items of the current one
    Status,
    /// Complete an item with your evidence
    Complete {
        /// STAGE.ITEM, or any unambiguous short form
        item: String,
        /// How you know that it is done
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        evidence: Option<String>,
    },
    /// Remove an item's evidence and verdicts
    Undo {
        /// STAGE.ITEM, or any unambiguous short form
        item: String,
    },
    /// Pass a stage, or exit 1 with what is missing
    Gate {
        /// The stage's id
        stage: String,
    },
    /// Add a phase, which has its own stages
    AddPhase {
        /// By default its number
        #[arg(value_name = "NAME")]
        title: Option<String>,
    },
    /// List the protocols and the checklists
    List,
    /// Delete a checklist; the hook is removed with the last one
    Reset {
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Install a pre-commit hook that refuses what the current stage may not change
    Hook {
        /// Remove it instead
        #[arg(long)]
        remove: bool,
    },
    /// What that hook runs
    PreCommit,
}

enum ChecklistSource {
    Run(Box<RunState>),
    Standalone(Box<ChecklistState>),
}

impl ChecklistArgs {
    pub(crate) fn get_blocked_attempt(&self) -> Option<BlockedAttempt> {
        let changes_item = matches!(
            self.command,
            Some(Command::Complete { .. } | Command::Undo { .. })
        );
        changes_item.then_some(BlockedAttempt::Change)
    }

    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let selector = &self.selector;
        let (item, evidence) = match self.command.unwrap_or(Command::Status) {
            Command::Init {
                title,
                protocol,
                spec,
                plan,
                hook,
            } => {
                let name = title.or(selector.name.clone());
                return standalone::init_checklist(
                    ChecklistOptions {
                        name,
                        protocol,
                        spec,
                        plan,
                    },
                    hook,
                    workspace,
                    console,
                );
            }
            Command::Status => {
                return match selector.find_source(workspace)? {
                    ChecklistSource::Run(state) => {
                        run_gates::print_status(&state, selector, console)
                    }
                    ChecklistSource::Standalone(checklist_state) => {
                        standalone::print_status(*checklist_state, workspace, console)
                    }
                };
            }
            Command::Gate { stage } => {
                return match selector.find_source(workspace)? {
                    ChecklistSource::Run(state) => {
                        run_gates::report_gate(&state, &stage, selector, console)
                    }
                    ChecklistSource::Standalone(checklist_state) => {
                        standalone_gate::evaluate_gate(
                            *checklist_state,
                            stage,
                            selector,
                            workspace,
                            console,
                        )
                        .await
                    }
                };
            }
            Command::AddPhase { title } => {
                let name = title.or(selector.phase.clone());
                return standalone::add_phase(
                    &selector.get_standalone_name(workspace)?,
                    name.as_deref(),
                    workspace,
                    console,
                );
            }
            Command::Reset { yes } => {
                return standalone::reset_checklist(
                    &selector.get_standalone_name(workspace)?,
                    yes,
                    workspace,
                    console,
                );
            }
            Command::List => return standalone::list_checklists(workspace, console),
            Command::Hook { remove } => {
                return standalone::configure_hook(remove, workspace, console);
            }
            Command::PreCommit => return standalone::run_pre_commit_hook(workspace, console),
            Command::Complete { item, evidence } => (
                item,
                Some(console.get_text_answer(&EVIDENCE, evidence.as_slice())?),
            ),
            Command::Undo { item } => (item, None),
        };
        match selector.find_source(workspace)? {
            ChecklistSource::Run(state) => {
                run_gates::set_item_evidence(&state, &item, evidence, selector, workspace, console)
                    .await
            }
            ChecklistSource::Standalone(checklist_state) => standalone::set_item_evidence(
                &checklist_state.name,
                &item,
                evidence,
                selector,
                workspace,
                console,
            ),
        }
    }
}

impl ChecklistSelector {
    /// Returns the source that `--name` or `--run` selects. The default is the newer of the latest
    /// open run with gates and this checkout's checklist.
    fn find_source(&self, workspace: &Workspace) -> Result<ChecklistSource, UserError> {
        if let Some(name) = &self.name {
            return Ok(ChecklistSource::Standalone(
                workspace.load_checklist(name)?.into(),
            ));
        } else if let Some(run) = &self.run {
            return Ok(ChecklistSource::Run(
                workspace
                    .load_state(&workspace.resolve_run(Some(run))?)?
                    .into(),
            ));
        }
        let checklist_state = workspace
            .find_newest_checklist()?
            .filter(|_| self.task.is_none());
        match (list_gated_runs(workspace).next(), checklist_state) {
            (Some(state), Some(checklist_state))
                if state.started_at < checklist_state.started_at =>
            {
                Ok(ChecklistSource::Standalone(checklist_state.into()))
            }
            (Some(state), _) => Ok(ChecklistSource::Run(state.into())),
            (None, Some(checklist_state)) => {
                Ok(ChecklistSource::Standalone(checklist_state.into()))
            }
            (None, None) => Err(UserError::new(
                ErrorCode::BadInput,
                "there is no checklist here, and no open run has a gate",
            )
            .with_hint("start one with `cantata checklist init`")),
        }
    }

    fn get_standalone_name(&self, workspace: &Workspace) -> Result<String, UserError> {
        if let Some(name) = &self.name {
            return Ok(name.clone());
        }
        match self.find_source(workspace)? {
            ChecklistSource::Standalone(checklist_state) => Ok(checklist_state.name),
            ChecklistSource::Run(state) => Err(UserError::new(
                ErrorCode::BadInput,
                format!(
                    "the gates of run {} come from its plan and its protocol",
                    state.id
                ),
            )
            .with_hint("edit the plan, or give `--name` for a standalone checklist")),
        }
    }
}

/// Returns the runs that have gates and are neither accepted nor rejected, newest first.
fn list_gated_runs(workspace: &Workspace) -> impl Iterator<Item = RunState> {
    let states = workspace
        .store
        .list_runs()
        .into_iter()
        .rev()
        .filter_map(|run| workspace.load_state(&run).ok());
    states.filter(|state| {
        !matches!(state.mode, RunMode::Accepted | RunMode::Rejected)
            && !run_gates::list_gated_tasks(state).is_empty()
    })
}
