//! One turn of an agent.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc;

use super::document::DocumentTask;
use super::event_forwarder::{EventForwarder, TurnStats};
use super::stall_detector::StallDetector;
use super::{Result, StepContext, StepError};
use crate::base::id::{CommitId, TaskId};
use crate::base::terminal::Size;
use crate::base::transcript::TranscriptEntry;
use crate::config::agent::{AgentSelection, TokenCounts};
use crate::domain::gate::WritePolicy;
use crate::domain::run::{
    Feedback, Input, Role, RunState, SandboxStatus, Settings, StepOutput, TaskFailure, TurnOutcome,
    WorkCommit,
};
use crate::engine::steps::commit_message;
use crate::engine::steps::prompt::Prompt;
use crate::engine::steps::recorder::OutputRecorder;
use crate::engine::{agents, isolation, names};
use crate::infra::agent;
use crate::infra::agent::{
    Driver, PermissionPolicy, TurnCommand, TurnExit, TurnRequest, WriteFilter,
};

/// The data that a turn needs from the run's state.
pub(super) struct TurnInput {
    task: TaskId,
    role: Role,
    is_interactive: bool,
    selection: AgentSelection,
    settings: Settings,
    checks: Vec<String>,
    write_policy: WritePolicy,
    conversation: Option<String>,
    work: Option<WorkCommit>,
    base_change: Option<BaseChange>,
    spent_usd: f64,
    /// The run's remaining budget.
    budget_usd: Option<f64>,
    prompt: Prompt,
    document: Option<DocumentTask>,
    /// The user messages that the prompt contains.
    messages: Vec<String>,
}

/// The range in which the tasks under an early start have changed, and the files of those tasks.
struct BaseChange {
    from: CommitId,
    to: CommitId,
    paths: Vec<String>,
}

impl BaseChange {
    fn from_state(state: &RunState, index: usize) -> Option<Self> {
        let task = &state.tasks[index];
        let changed_tasks = task
            .feedback
            .pending
            .iter()
            .filter_map(|feedback| match feedback {
                Feedback::BaseChanged { task } => state.graph.get_index(task),
                _ => None,
            });
        let commits = changed_tasks.filter_map(|index| state.tasks[index].get_latest_commit());
        let files = commits.flat_map(|task_commit| &task_commit.files);
        let change = Self {
            from: task.commit.work.as_ref()?.base.clone(),
            to: task.worktree.working_copy.as_ref()?.base.clone(),
            paths: files.map(|file| file.path.clone()).collect(),
        };
        (!change.paths.is_empty()).then_some(change)
    }
}

impl TurnInput {
    pub(super) fn new(
        state: &RunState,
        index: usize,
        role: Role,
        is_interactive: bool,
        document: Option<DocumentTask>,
    ) -> Self {
        let task = &state.tasks[index];
        Self {
            task: state.get_task_id(index),
            role,
            is_interactive,
            selection: match state.select_task_agent(index) {
                selection if selection.agent == task.session.agent => selection,
                _ => AgentSelection {
                    agent: task.session.agent.clone(),
                    ..AgentSelection::default()
                },
            },
            spent_usd: task.session.conversation_usd,
            settings: state.definition.settings.clone(),
            checks: state
                .get_task_settings(index)
                .get_checks_for_task(state.get_task(index), None),
            write_policy: state.get_write_policy(index),
            conversation: task.session.conversation.clone(),
            work: task.commit.work.clone(),
            base_change: BaseChange::from_state(state, index),
            budget_usd: state.get_remaining_budget(),
            prompt: Prompt::new(state, index),
            document,
            messages: task.feedback.messages.clone(),
        }
    }
}

pub(super) async fn run_turn(
    step: StepContext,
    input: TurnInput,
    user_commands: mpsc::UnboundedReceiver<TurnCommand>,
) -> Result<StepOutput> {
    let context = &step.context;
    let driver = match agents::resolve_driver(&input.selection, &input.settings, &context.repo) {
        Ok(driver) => driver,
        Err(error) => {
            return Ok(StepOutput::TurnEnded(TurnOutcome::Unusable {
                reason: error.message,
            }));
        }
    };
    let task = input.task.clone();
    let mut recorder = step.create_recorder(input.role.as_str()).await;
    let is_interactive = input.is_interactive;
    let settings = &input.settings;
    let is_in_terminal = is_interactive || driver.kind.is_in_terminal();
    let prompt_message_count = if is_interactive {
        0
    } else {
        input.messages.len()
    };
    for text in input.messages.iter().filter(|_| !is_in_terminal) {
        recorder.record_entry(TranscriptEntry::User { text: text.clone() });
    }
    let idle_timeout = settings.idle_timeout_ms.map(Duration::from_millis);
    let auto_answer = settings.auto_answer;
    let document = input
        .document
        .clone()
        .map(|document| (document.read_text(), document));
    let request = build_turn_request(&step, input, &driver, recorder.get_terminal_size()).await?;
    if !is_interactive {
        let system_prompt_bytes = (request.system_prompt_file.as_ref())
            .filter(|_| request.conversation.is_none())
            .and_then(|path| path.metadata().ok())
            .map_or(0, |metadata| metadata.len());
        context.send_input(Input::Prompted {
            task: task.clone(),
            bytes: request.prompt.len() as u64 + system_prompt_bytes,
        });
    }
    let skill_context = request
        .skill
        .as_ref()
        .map(|_| (request.dir.clone(), SystemTime::now()));
    let spawner = request.host.clone();
    let (event_sender, event_receiver) = mpsc::channel(16);
    let (command_sender, command_receiver) = mpsc::unbounded_channel();
    let stall_detector = StallDetector::new(idle_timeout, is_in_terminal);
    let forwarder = EventForwarder {
        step: &step,
        task: &task,
        recorder: &mut recorder,
        stall_detector,
        is_in_terminal,
        auto_answer,
    };
    let agent_turn = async {
        if is_interactive {
            agent::run_interactive_turn(&driver, request, event_sender, command_receiver).await
        } else {
            agent::run_turn(&driver, request, event_sender, command_receiver).await
        }
    };
    let (exit, mut stats) = tokio::join!(
        agent_turn,
        forwarder.forward_events(event_receiver, user_commands, command_sender)
    );
    StepError::check_spawner(&spawner)?;
    let mut exit = match exit {
        TurnExit::Failed { reason } if is_interactive => {
            handle_interactive_failure(reason, &recorder)?
        }
        exit => exit,
    };
    let has_used_tokens = driver.kind.is_in_terminal()
        || matches!(exit, TurnExit::Finished { .. }) && !is_interactive;
    if has_used_tokens && !stats.has_reported_usage {
        context.send_input(Input::TokensUsed {
            task,
            tokens: TokenCounts::default(),
            priced: driver.kind.reports_cost(),
        });
    }
    if let TurnExit::Finished { summary } = &mut exit {
        if let Some((previous_text, document)) = &document {
            if let Some((worktree, start_time)) = skill_context {
                document.collect_skill_output(previous_text, &worktree, start_time)?;
            }
            document.collect_reply(previous_text, summary)?;
        }
        *summary = match (is_interactive, is_in_terminal) {
            (true, _) => String::new(),
            (_, true) => commit_message::find_subject_line(&recorder.format_output_excerpt("")),
            _ => commit_message::truncate_summary(&crate::base::secrets::mask_secrets(summary)),
        };
    }
    stats.delivered_count += prompt_message_count;
    convert_turn_exit(exit, stats, &step, &recorder).map(StepOutput::TurnEnded)
}

/// Treats a failed interactive session as finished, because its exit status does not reflect the
/// state of the work. If it failed before any user input, the takeover never began and the work is
/// incomplete, so this returns an error.
fn handle_interactive_failure(reason: String, recorder: &OutputRecorder) -> Result<TurnExit> {
    let message =
        format!("it could not be taken over, since {reason}. See its pane for the full output");
    let summary = String::new();
    let finished_exit = recorder
        .has_user_input()
        .then_some(TurnExit::Finished { summary });
    finished_exit.ok_or_else(|| StepError::from_message(message, false))
}

/// Converts the driver's `exit` to the outcome that the run receives.
fn convert_turn_exit(
    exit: TurnExit,
    stats: TurnStats,
    step: &StepContext,
    recorder: &OutputRecorder,
) -> Result<TurnOutcome> {
    let TurnStats {
        delivered_count,
        stall_reason,
        ..
    } = stats;
    Ok(match exit {
        TurnExit::Finished { summary } => TurnOutcome::Finished {
            delivered_count,
            summary,
        },
        _ if let Some(reason) = stall_reason => TurnOutcome::Stalled { reason },
        TurnExit::Limited { reason, resets_at } => TurnOutcome::Limited {
            reason,
            until: resets_at.map(|seconds| seconds.saturating_mul(1000)),
        },
        TurnExit::OverBudget => TurnOutcome::OverBudget,
        TurnExit::Unusable { reason } => TurnOutcome::Unusable {
            reason: reason + &isolation::format_host_hint(&step.host_config),
        },
        TurnExit::Failed { reason } => {
            return Err(TaskFailure::Agent {
                reason,
                output: recorder.format_output_excerpt(""),
            }
            .into());
        }
        TurnExit::Unfinished { reason } => return Err(StepError::from_message(reason, false)),
        TurnExit::Transient { reason } => return Err(StepError::from_message(reason, true)),
        TurnExit::Interrupted => return Err(StepError::from_cancellation()),
    })
}

/// Builds the driver's request, and writes the prompt and the spec to files that the agent can
/// read.
async fn build_turn_request(
    step: &StepContext,
    input: TurnInput,
    driver: &Driver,
    terminal_size: Size,
) -> Result<TurnRequest> {
    let context = &step.context;
    let TurnInput {
        task,
        role,
        checks,
        write_policy,
        conversation,
        work,
        budget_usd,
        spent_usd,
        selection,
        settings,
        mut prompt,
        document,
        base_change,
        ..
    } = input;
    let worktree = context
        .engine
        .pool
        .find_worktree(&context.repo, &step.format_worktree_owner());
    let worktree =
        worktree.ok_or_else(|| StepError::from_message("its worktree was deleted", true))?;
    let diff = match work.filter(|_| document.is_none()) {
        Some(work) => {
            context
                .run_git(move |context| context.repo.get_truncated_diff(&work.base, &work.commit))
                .await?
        }
        None => String::new(),
    };
    if let Some(BaseChange { from, to, paths }) = base_change {
        let diff = context
            .run_git(move |context| context.repo.get_truncated_path_diff(&from, &to, &paths));
        prompt.set_base_diff(crate::base::secrets::mask_secrets(&diff.await?));
    }
    let prompt_directory =
        names::get_prompt_directory(&context.engine.data_directory, &context.run);
    let scratch_directory = step.create_scratch_directory(&task)?;
    let spec_file: Option<PathBuf> = prompt.write_long_spec(&prompt_directory)?;
    let to_step_error = |error: handlebars::RenderError| StepError::from_message(error, false);
    let (shared_prompt, mut opening_prompt) = match &document {
        Some(document) => (
            String::new(),
            format!(
                "{}\n\n{}{}",
                document.render_prompt().trim_end(),
                prompt.render_decision_log().map_err(to_step_error)?,
                prompt.render_feedback().map_err(to_step_error)?
            ),
        ),
        None => prompt
            .render_opening_prompt(
                spec_file.as_deref(),
                &crate::base::secrets::mask_secrets(&diff),
            )
            .map_err(to_step_error)?,
    };
    let mut system_prompt_file = None;
    if !shared_prompt.is_empty() {
        if driver.accepts_system_prompt() {
            let path = system_prompt_file.insert(scratch_directory.join("shared-prompt.md"));
            crate::base::fs::write_untrusted_file(path, &shared_prompt)?;
        } else {
            opening_prompt = format!("{shared_prompt}\n{opening_prompt}");
        }
    }
    let prompt_text = if conversation.is_some() {
        prompt.render_follow_up().map_err(to_step_error)?
    } else {
        opening_prompt.clone()
    };
    let prompt_file = scratch_directory.join("prompt.md");
    crate::base::fs::write_untrusted_file(&prompt_file, &prompt_text)?;
    let output_file = document.map(|document| document.file);
    let has_price = settings
        .get_agent_profile(selection.agent.as_deref().unwrap_or_default())
        .price
        .is_some();
    Ok(TurnRequest {
        host: step.build_agent_spawner(
            driver.kind,
            &worktree,
            &scratch_directory,
            output_file.as_deref(),
        )?,
        dir: worktree.get_path().to_owned(),
        scratch_directory,
        prompt: prompt_text,
        prompt_file,
        system_prompt_file,
        skill: selection.skill,
        env: context.build_variables(Some(&task), &worktree),
        conversation,
        spent_usd,
        full_prompt: opening_prompt,
        policy: PermissionPolicy {
            trusts_sandbox: settings.sandbox == SandboxStatus::On && !settings.always_asks,
            commands: checks,
            write_filter: Some(create_write_filter(write_policy)),
            readable: spec_file.into_iter().collect(),
            writable: output_file.iter().cloned().collect(),
        },
        // With a configured price, the agent would enforce the budget using different prices.
        budget_usd: budget_usd.filter(|_| !has_price),
        has_budget: settings.budget_usd.is_some() || settings.budget_tokens.is_some(),
        cpu_sample_interval: settings
            .idle_timeout_ms
            .map(|timeout_ms| Duration::from_millis(timeout_ms) / 4),
        background_timeout: settings.timeout_ms.map(Duration::from_millis),
        terminal_size: (terminal_size.columns, terminal_size.rows),
    }
    .with_role(role, output_file.as_deref()))
}

fn create_write_filter(policy: WritePolicy) -> WriteFilter {
    let denial_policy = policy.clone();
    WriteFilter::new(
        move |path| policy.allows_path(path),
        move |path| denial_policy.format_rejection(path),
    )
}
