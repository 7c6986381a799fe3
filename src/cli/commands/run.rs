//! `cantata run`

use std::path::PathBuf;

use clap::Args;

use crate::base::text::strip_control_characters;
use crate::cli::error::{CliError, CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::report;
use crate::cli::ui::progress::{RunMonitor, listen_for_interrupts, start_run};
use crate::cli::ui::prompt::create_answer_needed_error;
use crate::client::questions::AnswerValue;
use crate::client::{RunReplica, SettingsOverrides, Workspace, questions};
use crate::domain::run::{CheckDiscovery, UserAction};
use crate::ipc::{ErrorCode, StartRequest, UserError};

#[derive(Args)]
pub(crate) struct RunArgs {
    /// The plan to execute; giving it here approves it
    #[arg(value_name = "PLAN", group = "what")]
    file: Option<PathBuf>,
    #[arg(long, value_name = "PLAN", group = "what", hide = true)]
    plan: Option<PathBuf>,
    /// What to build, in words: an agent writes a spec and a plan for you to approve
    #[arg(
        long = "prompt",
        short = 'p',
        value_name = "BRIEF",
        group = "what",
        allow_hyphen_values = true
    )]
    brief: Option<String>,
    /// Give the brief to one agent as one task, with no spec or plan
    #[arg(long, conflicts_with_all = ["file", "plan", "resume", "resume_from"])]
    quick: bool,
    /// The stages and gates to go through: quick, standard, spir, or one of the repository's own
    #[arg(long, value_name = "NAME", conflicts_with_all = ["quick", "resume", "resume_from"])]
    protocol: Option<String>,
    /// Follow an active run, or restart an inactive one; by default the newest
    #[arg(long, value_name = "RUN", group = "what")]
    resume: Option<Option<String>>,
    /// Rerun this task and its dependents; the earlier work stays under refs
    #[arg(long, value_name = "TASK", conflicts_with_all = ["file", "plan", "brief"])]
    resume_from: Option<String>,
    /// Resume with the config files as they are now
    #[arg(long, requires = "resume")]
    reload_config: bool,
    /// The spec that every agent is given; by default the plan's own
    #[arg(long, value_name = "FILE", conflicts_with_all = ["resume", "resume_from"])]
    spec: Option<PathBuf>,
    /// The agent for tasks that name none
    #[arg(long)]
    agent: Option<String>,
    /// How many agents run concurrently
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(crate::config::MAX_JOBS)))]
    jobs: Option<u32>,
    /// A command that every task must pass, in place of the configured ones; repeat for more
    #[arg(long, value_name = "CMD", value_parser = parse_check_command)]
    check: Vec<String>,
    /// Ask before spending more than this
    #[arg(long, value_name = "USD", value_parser = parse_dollars)]
    budget: Option<f64>,
    /// Ask before using more tokens than this, such as 5M
    #[arg(long, value_name = "TOKENS", value_parser = parse_token_count)]
    budget_tokens: Option<u64>,
    /// Have a cheap model answer the agents' questions that the spec or a past answer settles
    #[arg(long)]
    stand_in: bool,
    /// End with a task that updates the README and AGENTS.md, as a run from a brief does
    #[arg(long, conflicts_with_all = ["resume", "resume_from"])]
    docs: bool,
    /// End with a report on each acceptance criterion and success metric; exit 1 if one fails
    #[arg(long, conflicts_with_all = ["resume", "resume_from"])]
    validate: bool,
    /// Stop everything when one task fails
    #[arg(long)]
    fail_fast: bool,
    /// Run agents, setup, hooks and checks without the sandbox, with your permissions
    #[arg(long)]
    no_sandbox: bool,
    /// Run nothing until the user approves the gate that shows what would run
    #[arg(long, conflicts_with_all = ["resume", "resume_from"])]
    propose: bool,
    /// Return immediately, and leave the run in the background
    #[arg(long)]
    detach: bool,
}

/// The input of a new run.
enum RunSource {
    Plan(PathBuf),
    Brief(String),
    /// A brief that runs as a single task.
    Task(String),
}

/// Rejects an empty `text`, so that an unset shell variable cannot disable the checks.
fn parse_check_command(text: &str) -> Result<String, &'static str> {
    Some(text.to_owned())
        .filter(|text| !text.trim().is_empty())
        .ok_or("give a command; to land tasks unchecked, set `checks = []` in .cantata/config.toml")
}

fn parse_dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim_start_matches('$').parse::<f64>().ok();
    amount
        .filter(|amount| amount.is_finite() && *amount > 0.0)
        .ok_or("give an amount above 0, such as 20 or 2.50")
}

fn parse_token_count(text: &str) -> Result<u64, &'static str> {
    crate::config::agent::parse_token_count(text)
        .ok_or("give a number of tokens, such as 500k or 5M")
}

impl RunArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let overrides = SettingsOverrides {
            agent: self.agent.clone(),
            jobs: self.jobs,
            protocol: self.protocol.clone(),
            checks: Some(self.check.clone()).filter(|checks| !checks.is_empty()),
            budget_usd: self.budget,
            budget_tokens: self.budget_tokens,
            auto_answer: self.stand_in,
            fail_fast: self.fail_fast,
            no_sandbox: self.no_sandbox,
        };
        let monitor = if self.resume.is_some() || self.resume_from.is_some() {
            self.resume_run(&overrides, workspace, console).await?
        } else {
            start_run(
                self.build_start_request(&overrides, workspace, console)?,
                workspace,
                console,
            )
            .await?
        };
        if monitor
            .replica
            .state
            .definition
            .settings
            .workflow
            .one_shot
            .is_some()
        {
            crate::cli::ui::document_run::finish_document_run(monitor, workspace).await
        } else if self.detach {
            detach_from_run(monitor, workspace).await
        } else {
            monitor.follow_run_and_print_status(workspace).await
        }
    }

    fn build_start_request(
        &self,
        overrides: &SettingsOverrides,
        workspace: &Workspace,
        console: &Console,
    ) -> Result<StartRequest, CliError> {
        let source = self.select_source(console).map_err(|error| {
            error.merge_missing_answers(|| {
                let configured = workspace.resolve_settings(overrides)?;
                let lacks_checks = configured.settings.check_discovery
                    == CheckDiscovery::ConfirmUnchecked
                    && configured.has_project;
                lacks_checks.then(|| prompt_for_checks(console)).transpose()
            })
        })?;
        let spec = self.spec.as_deref();
        let mut draft = match source {
            RunSource::Plan(plan) => workspace.draft_plan(&plan, spec, overrides)?,
            RunSource::Brief(brief) => workspace.draft_brief(&brief, spec, overrides)?,
            RunSource::Task(brief) => workspace.draft_quick_run(&brief, spec, overrides)?,
        };
        draft.request.settings.workflow.docs |= self.docs;
        draft.request.settings.workflow.validate = self.validate;
        draft.request.settings.workflow.proposed = self.propose;
        confirm_detected_settings(draft.unconfirmed.as_deref(), console)?;
        let is_answered = console.get_preset_answer(&questions::CHECKS).is_some();
        // In a non-interactive run on an empty project, the engine asks later if no task adds
        // checks.
        if draft.lacks_checks && (is_answered || console.interactive || !draft.has_no_project) {
            draft.set_checks(prompt_for_checks(console)?);
        } else if is_answered {
            console.print_progress("The answer `checks` is not used, because the checks are known. `--check` replaces them.");
        }
        Ok(draft.request)
    }

    fn select_source(&self, console: &Console) -> Result<RunSource, CliError> {
        if let Some(plan) = self.file.as_ref().or(self.plan.as_ref()) {
            return Ok(RunSource::Plan(plan.clone()));
        }
        let has_brief =
            self.brief.is_some() || console.get_preset_answer(&questions::PROMPT).is_some();
        let plan = match (self.brief.is_some() || self.quick, has_brief) {
            (true, _) => None,
            (false, true) => console.get_preset_answer(&questions::PLAN),
            (false, false) => {
                Some(console.ask_question(&questions::PLAN, create_answer_needed_error(""))?)
            }
        };
        match plan
            .map(AnswerValue::into_text)
            .filter(|plan| !plan.is_empty())
        {
            Some(_) if has_brief => {
                let error =
                    UserError::new(ErrorCode::BadInput, "the answers have a plan and a brief");
                return Err(error.with_hint("give only one of them").into());
            }
            Some(plan) => return Ok(RunSource::Plan(plan.into())),
            None => {}
        }
        let brief = if has_brief {
            console.get_text_answer(&questions::PROMPT, self.brief.as_slice())?
        } else {
            let hint = "give a plan, a brief with `-p`, or `--resume`";
            let reason =
                create_answer_needed_error("there is no plan or brief to run").with_hint(hint);
            console
                .ask_question(&questions::PROMPT, reason)?
                .into_text()
        };
        let workflow = match (self.quick || self.protocol.is_some(), has_brief) {
            (true, _) => None,
            (false, true) => console.get_preset_answer(&questions::WORKFLOW),
            (false, false) => {
                Some(console.ask_question(&questions::WORKFLOW, create_answer_needed_error(""))?)
            }
        };
        Ok(
            if self.quick
                || workflow.is_some_and(|workflow| workflow.into_text() == questions::QUICK.id)
            {
                RunSource::Task(brief)
            } else {
                RunSource::Brief(brief)
            },
        )
    }

    async fn resume_run<'a>(
        &self,
        overrides: &SettingsOverrides,
        workspace: &Workspace,
        console: &'a Console,
    ) -> Result<RunMonitor<'a>, CliError> {
        let run = workspace.resolve_run(self.resume.as_ref().and_then(Option::as_deref))?;
        let replica = RunReplica::from_now(workspace, &run)?;
        let approved_settings = replica.state.definition.settings.clone();
        let mut settings = overrides.apply_overrides(approved_settings.clone());
        if self.reload_config {
            let reloaded = workspace.reload_settings(settings, overrides)?;
            confirm_detected_settings(reloaded.unconfirmed.as_deref(), console)?;
            settings = reloaded.settings;
        }
        let interrupts = listen_for_interrupts()?;
        let mut engine = workspace.connect_engine().await?;
        let settings = (settings != approved_settings).then(|| Box::new(settings));
        engine
            .apply_action(
                &run,
                UserAction::Resume {
                    settings,
                    redo: self.resume_from.as_deref().map(Into::into),
                },
            )
            .await?;
        Ok(RunMonitor {
            engine,
            replica,
            interrupts,
            console,
            prints_json_events: true,
        })
    }
}

fn confirm_detected_settings(detected: Option<&str>, console: &Console) -> Result<(), CliError> {
    detected.map_or(Ok(()), |detected| {
        console.print_question_context(&strip_control_characters(detected));
        console.require_confirmation(&questions::USE_DETECTED, create_answer_needed_error(""))
    })
}

fn prompt_for_checks(console: &Console) -> Result<Vec<String>, CliError> {
    let reason = create_answer_needed_error("no checks are set or detected, so nothing would show that a task is done")
        .with_hint("pass `--check CMD`, or set `checks` in .cantata/config.toml; `checks = []` lands tasks unchecked");
    Ok(console
        .ask_question(&questions::CHECKS, reason)?
        .into_list())
}

async fn detach_from_run(mut monitor: RunMonitor<'_>, workspace: &Workspace) -> CliResult {
    monitor.prints_json_events = false;
    monitor
        .wait_until(|state| !state.is_being_proposed(), |_| {}, UserAction::Stop)
        .await?;
    let state = &monitor.replica.state;
    if monitor.console.json {
        report::print_final_status(state, workspace, monitor.console);
    } else if state.is_proposed() {
        report::print_status(state, workspace, monitor.console);
    } else {
        report::print_confirmation(
            &format!(
                "Run {} is {} in the background.",
                state.id,
                state.status.as_str()
            ),
            state,
            workspace,
            monitor.console,
        );
    }
    Ok(CliExit::Done)
}
