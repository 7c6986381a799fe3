//! The validation step: collects the check results, the reviewers' responses and the cited files
//! for a commit.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};

use super::{Result, StepContext, StepError, reviewer};
use crate::base::id::CommitId;
use crate::config::agent::AgentSelection;
use crate::domain::run::{Role, RunState, StepOutput, TaskFailure};
use crate::domain::validation::{ObservedResults, PRINCIPLE_FILES, ValidationInput};
use crate::infra::git;

pub(super) struct ValidationRequest {
    input: ValidationInput,
    /// The run's base commit. The principle files are read from it, so that no task can modify
    /// them.
    base: CommitId,
    reviewer: AgentSelection,
    jobs: usize,
    /// The approved commands that have already passed on the commit. `pending_commands` has the
    /// others.
    passed_commands: Vec<String>,
    pending_commands: Vec<String>,
}

impl ValidationRequest {
    pub(super) fn new(state: &RunState, agent: Option<String>) -> Self {
        let input = state.build_validation_input();
        let settings = &state.definition.settings;
        let approved_commands = input
            .list_approved_checks()
            .into_iter()
            .map(|check| check.command);
        let (passed_commands, pending_commands) =
            approved_commands.partition(|command| state.has_tip_passed_check(command));
        let requested_selection = AgentSelection {
            agent,
            ..AgentSelection::default()
        };
        Self {
            input,
            base: state.definition.base.clone(),
            reviewer: requested_selection.inherit_fields(&settings.select_agent(&[Role::Review])),
            jobs: settings.jobs.max(1) as usize,
            passed_commands,
            pending_commands,
        }
    }

    pub(super) async fn run_validation(mut self, step: StepContext) -> Result<StepOutput> {
        self.input.is_sandboxed = step.is_confined;
        self.input.principles =
            read_files(&step, &self.base, PRINCIPLE_FILES.map(Into::into)).await?;
        let mut observed_results = ObservedResults::default();
        (observed_results.command_results).extend(
            self.passed_commands
                .iter()
                .map(|command| (command.clone(), None)),
        );
        let prompts = stream::iter(self.input.build_prompts().into_iter().enumerate());
        let answers =
            prompts.map(|(prompt_index, prompt)| self.ask_reviewer(&step, prompt_index, prompt));
        let (answers, commands_result) = tokio::join!(
            answers.buffered(self.jobs).collect::<Vec<_>>(),
            self.run_commands(&step, &self.pending_commands, &mut observed_results)
        );
        commands_result?;
        if step.cancel.is_cancelled() {
            return Err(StepError::from_cancellation());
        }
        let response = self.input.parse_answers(answers);
        self.run_commands(
            &step,
            &self.input.list_proposed_commands(&response),
            &mut observed_results,
        )
        .await?;
        observed_results.files =
            read_files(&step, &self.input.commit, response.list_cited_files()).await?;
        let report = self.input.evaluate_response(&response, &observed_results);
        Ok(StepOutput::Validated(Box::new(report)))
    }

    async fn ask_reviewer(
        &self,
        step: &StepContext,
        prompt_index: usize,
        prompt: String,
    ) -> std::result::Result<String, String> {
        let agent = self.reviewer.agent.clone().unwrap_or_default();
        if agent.is_empty() {
            return Err("no coding agent is on the PATH".to_owned());
        }
        let review_blocker = step
            .context
            .inspect_state(move |state| state.find_review_blocker(&agent));
        match review_blocker.await {
            Some(Some(reason)) => Err(reason),
            Some(None) if !step.cancel.is_cancelled() => {
                let worktree_suffix = format!("validation-{prompt_index}");
                reviewer::request_review(
                    step,
                    &worktree_suffix,
                    &self.reviewer,
                    &self.input.commit,
                    prompt,
                )
                .await
            }
            _ => Err("it was stopped".to_owned()),
        }
    }

    async fn run_commands(
        &self,
        step: &StepContext,
        commands: &[String],
        observed_results: &mut ObservedResults,
    ) -> Result<()> {
        if commands.is_empty() || observed_results.setup_failure.is_some() {
            return Ok(());
        }
        match reviewer::run_commands_on_commit(step, "validation", &self.input.commit, commands)
            .await
        {
            Ok(failures) => observed_results
                .command_results
                .extend(commands.iter().cloned().zip(failures)),
            Err(StepError::Failed(TaskFailure::Setup { command, output })) => {
                observed_results.setup_failure = Some((command, output))
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// Returns the text of each of `paths` that is a file in `commit`.
async fn read_files(
    step: &StepContext,
    commit: &CommitId,
    paths: impl IntoIterator<Item = String> + Send + 'static,
) -> git::Result<BTreeMap<String, String>> {
    let commit = commit.clone();
    let pending_read = step.context.run_git(move |context| {
        // git fails on a directory or a submodule, and neither has lines to cite.
        let read_file = |path: String| Some((context.repo.read_file(&commit, &path).ok()??, path));
        let files = paths.into_iter().filter_map(read_file);
        Ok(files.map(|(text, path)| (path, text)).collect())
    });
    pending_read.await
}
