//! Evaluates a checklist item by running its commands or its reviewers.

use std::time::Duration;

use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::ChecklistStatus;
use crate::client::{SettingsOverrides, Workspace};
use crate::domain::authoring::gate_review::MAX_DIFF_BYTES;
use crate::domain::authoring::gate_review::{build_review_prompt, parse_verdict};
use crate::domain::gate::{
    ChecklistItem, ItemCondition, ReviewRound, ReviewVerdict, StageScope, VerdictKind,
};
use crate::ipc::UserError;

impl Workspace {
    /// Evaluates `item` of the stage at `stage_index`, and records the verdicts for the content
    /// hash in `status`.
    pub async fn evaluate_item(
        &self,
        status: &ChecklistStatus,
        stage_index: usize,
        item: &ChecklistItem,
        cancellation: &CancellationToken,
    ) -> Result<(), UserError> {
        let checklist = &status.checklist;
        let settings = self
            .resolve_settings(&SettingsOverrides::default())?
            .settings;
        let timeout = settings
            .timeout_ms
            .map_or(Duration::MAX, Duration::from_millis);
        let run_commands = |command_lines| {
            self.run_commands(command_lines, &checklist.name, timeout, cancellation)
        };
        let verdicts = match item.condition {
            ItemCondition::Command => run_commands(item.command.as_slice()).await?,
            ItemCondition::Checks if settings.checks.is_empty() => vec![ReviewVerdict {
                reviewer: "checks".to_owned(),
                kind: VerdictKind::Missing,
                text: format!(
                    "The repository has no checks. Name them in {}",
                    crate::config::REPOSITORY_FILE
                ),
            }],
            ItemCondition::Checks => run_commands(settings.get_all_checks()).await?,
            _ => {
                let is_spec_stage = checklist.stages[stage_index].stage.scope == StageScope::Spec;
                let spec = self
                    .read_document_text(&checklist.spec)
                    .ok()
                    .filter(|_| !is_spec_stage);
                let prompt = &build_review_prompt(
                    item,
                    spec.as_deref(),
                    &self.format_review_content(status, stage_index)?,
                );
                let reviews = settings.get_reviewers().into_iter().enumerate().map(
                    |(reviewer_index, agent)| async move {
                        let agent = Some(agent).filter(|agent| !agent.is_empty());
                        let reply = self
                            .run_reviewer(
                                &format!("reviewer-{reviewer_index}"),
                                prompt.clone(),
                                agent.clone(),
                                cancellation,
                            )
                            .await;
                        parse_verdict(
                            agent.as_deref().unwrap_or("the agent"),
                            reply.map_err(|error| error.message),
                        )
                    },
                );
                join_all(reviews).await
            }
        };
        if cancellation.is_cancelled() {
            return Ok(());
        }
        let round = ReviewRound {
            hash: status.snapshots[stage_index].hash.clone(),
            verdicts,
            answered: false,
        };
        self.update_checklist(&checklist.name, |stored_checklist| {
            let stage_index =
                stored_checklist.find_stage_index(&checklist.stages[stage_index].get_key())?;
            stored_checklist.stages[stage_index]
                .records
                .rounds
                .insert(item.id.clone(), round);
            Ok(())
        })
    }

    /// The document or diff of the stage at `stage_index`, formatted for reviewers whose worktree
    /// is at HEAD.
    fn format_review_content(
        &self,
        status: &ChecklistStatus,
        stage_index: usize,
    ) -> Result<String, UserError> {
        let checklist = &status.checklist;
        let tree = &status.content.full;
        let stage_state = &checklist.stages[stage_index];
        let note = format!(
            "The files may lack what is not committed yet. `git show {tree}:PATH` shows one with it."
        );
        if let Some(document_path) = checklist.get_document_path(stage_state.stage.scope) {
            return Ok(format!(
                "{note}\n\n<document>\n{}\n</document>",
                self.read_document_text(document_path)?
            ));
        }
        let plan = self
            .read_document_text(&checklist.plan)
            .map(|plan| format!("<plan>\n{plan}\n</plan>\n\n"));
        let phase = stage_state
            .phase
            .as_ref()
            .map(|phase| format!("This is the work of phase {phase}. "));
        let base = checklist.get_base_commit(stage_index);
        let diff = match self.repo.get_truncated_diff(base, &tree.as_str().into())? {
            diff if diff.len() > MAX_DIFF_BYTES => {
                format!("Read the diff with `git diff {base} {tree}`.")
            }
            diff => format!("<diff>\n{diff}\n</diff>"),
        };
        Ok(format!(
            "{}{}{note}\n\n{diff}",
            plan.unwrap_or_default(),
            phase.unwrap_or_default()
        ))
    }
}
