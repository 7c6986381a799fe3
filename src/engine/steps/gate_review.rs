//! Runs the reviewers and commands of a gate concurrently.

use std::fmt::Write;

use futures::future::join_all;

use super::{Result, StepContext, StepError, reviewer};
use crate::base::id::CommitId;
use crate::base::transcript::TranscriptEntry;
use crate::config::agent::AgentSelection;
use crate::domain::authoring::gate_review::MAX_DIFF_BYTES;
use crate::domain::authoring::gate_review::{build_review_prompt, parse_verdict};
use crate::domain::gate::{ChecklistItem, ItemCondition, ReviewVerdict};
use crate::domain::run::{Role, RunState, StepOutput, WorkCommit};
use crate::engine::steps::prompt::format_code_block;

pub(super) struct GateReviewRequest {
    items: Vec<ChecklistItem>,
    commit: CommitId,
    reviewers: Vec<AgentSelection>,
    spec: Option<String>,
    /// The document under review, or the description and commit of each task.
    sections: Vec<(String, Option<WorkCommit>)>,
}

impl GateReviewRequest {
    pub(super) fn new(
        state: &RunState,
        index: usize,
        items: Vec<ChecklistItem>,
        commit: CommitId,
    ) -> Self {
        let settings = &state.definition.settings;
        let select_reviewer = |agent| {
            AgentSelection {
                agent: Some(agent),
                ..AgentSelection::default()
            }
            .inherit_fields(&settings.select_agent(&[Role::Review]))
        };
        let build_section = |index: usize| {
            let task = state.get_task(index);
            let candidate = state.tasks[index].commit.candidate.as_ref()?;
            let criteria = task
                .acceptance_criteria
                .iter()
                .map(|criterion| format!("\n- {criterion}"));
            let work = WorkCommit {
                base: candidate.onto.clone(),
                commit: candidate.commit.as_ref()?.commit.clone(),
            };
            Some((
                format!(
                    "## Task {}\n\n{}\n{}",
                    task.id,
                    task.description,
                    criteria.collect::<String>()
                ),
                Some(work),
            ))
        };
        Self {
            items,
            commit,
            reviewers: settings
                .get_reviewers()
                .into_iter()
                .map(select_reviewer)
                .collect(),
            spec: state.definition.spec.as_ref().map(|spec| spec.text.clone()),
            sections: match state.get_generated_document(index) {
                Some(document) => vec![(format_code_block(&document.evaluated.text), None)],
                None => state
                    .get_members(index)
                    .chain([index])
                    .filter_map(build_section)
                    .collect(),
            },
        }
    }

    pub(super) async fn run_review(self, step: StepContext) -> Result<StepOutput> {
        let work_description = self.describe_work(&step).await?;
        let mut rounds = Vec::new();
        for round in join_all(
            self.items
                .iter()
                .map(|item| self.evaluate_item(&step, item, &work_description)),
        )
        .await
        {
            rounds.push(round?);
        }
        if step.cancel.is_cancelled() {
            return Err(StepError::from_cancellation());
        }
        let mut recorder = step.create_recorder("review").await;
        for (item, verdicts) in &rounds {
            for ReviewVerdict { reviewer, text, .. } in verdicts {
                recorder.record_entry(TranscriptEntry::Text {
                    text: format!("**{item}, {reviewer}:** {text}"),
                });
            }
        }
        Ok(StepOutput::Reviewed(rounds))
    }

    async fn evaluate_item(
        &self,
        step: &StepContext,
        item: &ChecklistItem,
        work_description: &str,
    ) -> Result<(String, Vec<ReviewVerdict>)> {
        if let Some(command) = item
            .command
            .clone()
            .filter(|_| item.condition == ItemCondition::Command)
        {
            let failure = reviewer::run_commands_on_commit(
                step,
                &item.id,
                &self.commit,
                std::slice::from_ref(&command),
            )
            .await?
            .pop()
            .flatten();
            return Ok((
                item.id.clone(),
                vec![ReviewVerdict::from_command(&command, failure)],
            ));
        }
        let mut reviews = Vec::new();
        for (reviewer_index, selection) in self.reviewers.iter().enumerate() {
            reviews.push(async move {
                let worktree_suffix = format!("{}-{reviewer_index}", item.id);
                let prompt = build_review_prompt(item, self.spec.as_deref(), work_description);
                let reply = reviewer::request_review(
                    step,
                    &worktree_suffix,
                    selection,
                    &self.commit,
                    prompt,
                )
                .await;
                parse_verdict(selection.agent.as_deref().unwrap_or_default(), reply)
            });
        }
        Ok((item.id.clone(), join_all(reviews).await))
    }

    async fn describe_work(&self, step: &StepContext) -> Result<String> {
        let sections = self.sections.clone();
        let pending_description = step.context.run_git(move |context| {
            let mut text = String::new();
            for (description, work) in sections {
                let _ = writeln!(text, "{description}\n");
                let Some(WorkCommit { base, commit }) = work else {
                    continue;
                };
                let diff = context.repo.get_truncated_diff(&base, &commit)?;
                let _ = if text.len() + diff.len() > MAX_DIFF_BYTES {
                    writeln!(text, "Read its diff with `git show {commit}`.\n")
                } else {
                    writeln!(text, "{}\n", format_code_block(&diff))
                };
            }
            Ok(text)
        });
        Ok(pending_description.await?)
    }
}
