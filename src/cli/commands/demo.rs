//! `cantata demo`

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;

use crate::base::text::strip_control_characters;
use crate::cli::demo;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::{BOLD, Console};
use crate::cli::ui::progress::{RunMonitor, start_run};
use crate::cli::ui::prompt::create_answer_needed_error;
use crate::client::{SettingsOverrides, Workspace, get_current_executable, questions};
use crate::config::agent::{AgentProfile, Price};
use crate::domain::run::{
    InboxItem, InboxItemKind, Resolution, SandboxStatus, Settings, UserAction,
};
use crate::ipc::{EngineRequest, ErrorCode, UserError};

const AGENT: &str = "scripted";

#[derive(Args)]
pub(crate) struct DemoArgs {
    /// A new or empty directory for the sample repository; by default a temporary one
    dir: Option<PathBuf>,
}

impl DemoArgs {
    pub(crate) async fn execute_command(self, console: &Console) -> CliResult {
        let directory = match self.dir {
            Some(dir) => dir,
            None => tempfile::Builder::new()
                .prefix("cantata-demo-")
                .tempdir()?
                .keep(),
        };
        let workspace = create_repository(&directory)?;
        let path = workspace.get_checkout().to_string_lossy();
        console.print_progress(&format!(
            "{BOLD}The demo's agent is scripted: no model is called and nothing is spent.{BOLD:#}\n\
             The engine, git and the checks are real. The sample repository is {path}\n"
        ));
        console.print_progress(&format!("The brief: {BOLD}{}{BOLD:#}\n", demo::BRIEF));
        let mut request = workspace
            .draft_brief(demo::BRIEF, None, &SettingsOverrides::default())?
            .request;
        let command = vec![
            get_current_executable()?.to_string_lossy().into_owned(),
            "demo-agent".to_owned(),
        ];
        request.settings = Settings {
            agent: AGENT.to_owned(),
            agents: [(
                AGENT.to_owned(),
                AgentProfile {
                    command,
                    price: Some(Price {
                        input: 0.0,
                        cached: 0.0,
                        output: 0.0,
                    }),
                    ..AgentProfile::default()
                },
            )]
            .into(),
            // The agent and the check are built in, so they need no sandbox.
            sandbox: SandboxStatus::Off,
            jobs: 4,
            attempts: 3,
            checks: vec![demo::CHECK.to_owned()],
            workflow: request.settings.workflow,
            ..Settings::default()
        };
        if console.can_open_tui {
            let reason = create_answer_needed_error(
                "the spec and then the plan will wait for you: `n` goes to each, `a` approves it, and `5` shows the agents",
            );
            console.ask_question(&questions::BEGIN, reason)?;
        }
        let mut monitor = start_run(request, &workspace, console).await?;
        let exit = if !console.can_open_tui && approve_document_gates(&mut monitor).await? {
            CliExit::Interrupted
        } else {
            monitor.follow_run_and_print_status(&workspace).await?
        };
        if exit == CliExit::Done {
            // The demo's worktrees are not reused, so remove them.
            workspace
                .connect_engine()
                .await?
                .call_engine(EngineRequest::Cleanup)
                .await?;
        }
        console.print_progress(&format!(
            "To continue in the sample repository: {BOLD}cd {}{BOLD:#}",
            shell_words::quote(&path)
        ));
        Ok(exit)
    }
}

/// Approves the spec gate and then the plan gate, when the demo runs without the cockpit. Returns
/// whether the user pressed Ctrl-C.
async fn approve_document_gates(monitor: &mut RunMonitor<'_>) -> Result<bool, UserError> {
    for document in ["spec", "plan"] {
        if monitor.wait_until_idle().await? {
            return Ok(true);
        }
        let state = &monitor.replica.state;
        let is_document_gate = |item: &&InboxItem| {
            item.get_kind() == InboxItemKind::Gate && item.task == Some(document.into())
        };
        let Some(gate) = state.inbox.items.iter().find(is_document_gate) else {
            break;
        };
        monitor.console.print_progress(&format!(
            "\n{}\n\n{BOLD}The demo approves the {document} for you. In a real run only you can.{BOLD:#}\n",
            strip_control_characters(gate.evidence.trim_end())
        ));
        let approval = UserAction::Resolve {
            item: gate.id.clone(),
            resolution: Resolution::Approved,
        };
        monitor.engine.apply_action(&state.id, approval).await?;
    }
    Ok(false)
}

fn create_repository(directory: &Path) -> Result<Workspace, UserError> {
    fs::create_dir_all(directory)?;
    if fs::read_dir(directory)?.next().is_some() {
        return Err(UserError::new(
            ErrorCode::BadInput,
            format!("{} is not empty", directory.display()),
        )
        .with_hint("name a new directory, or none"));
    }
    for (name, text) in demo::list_sample_files() {
        let path = directory.join(name);
        fs::create_dir_all(path.parent().unwrap_or(directory))?;
        fs::write(path, text)?;
    }
    Workspace::init_repository(directory, "cantata demo")
}
