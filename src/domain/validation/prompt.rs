//! Builds the validation reviewer's prompts.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::{Claim, ValidationInput};
use crate::base::id::TaskId;
use crate::base::template::create_registry;
use crate::domain::plan::Task;

/// The maximum number of claims per prompt.
const BATCH_SIZE: usize = 20;
/// The maximum number of bytes of one document in a prompt.
pub(super) const MAX_DOCUMENT_BYTES: usize = 60_000;

impl ValidationInput {
    /// One prompt for each batch of claims. The first also asks about the principles.
    pub fn build_prompts(&self) -> Vec<String> {
        let registry = create_registry();
        let tasks: HashMap<&TaskId, &Task> =
            self.tasks.iter().map(|task| (&task.id, task)).collect();
        let build_prompt = |(index, batch): (usize, Vec<&Claim>)| {
            let principles = self.principles.iter().filter(|_| index == 0);
            let principles = Vec::from_iter(
                principles.map(|(file, text)| json!({"file": file, "text": number_lines(text)})),
            );
            let mut seen_ids = HashSet::new();
            let relevant_tasks: Vec<&Task> = if principles.is_empty() {
                (batch.iter())
                    .filter_map(|claim| tasks.get(claim.task.as_ref()?).copied())
                    .filter(|task| seen_ids.insert(&task.id))
                    .collect()
            } else {
                self.tasks.iter().filter(|task| task.done).collect()
            };
            let serialize_task = |task: &Task| {
                let commit = self.commits.get(&task.id);
                json!({"id": task.id, "name": task.name, "commit": commit,
                       "files": task.files.join(", "), "checks": task.checks})
            };
            let serialize_claim = |claim: &&Claim| json!({"id": claim.id, "from": claim.format_origin(), "text": claim.text});
            let variables = json!({
                "spec": truncate_document(&self.spec),
                "tasks": Vec::from_iter(relevant_tasks.into_iter().map(serialize_task)),
                "claims": Vec::from_iter(batch.iter().map(serialize_claim)),
                "checks": self.checks,
                "principles": principles,
                "confined": self.is_sandboxed,
            });
            let template = include_str!("../../../assets/prompts/validate.md");
            (registry.render_template(template, &variables))
                .expect("the built-in prompts are valid templates")
        };
        self.split_batches()
            .into_iter()
            .enumerate()
            .map(build_prompt)
            .collect()
    }

    /// The claims of each prompt. Claims of tasks that are not done are omitted.
    pub(super) fn split_batches(&self) -> Vec<Vec<&Claim>> {
        let pending_tasks = self.tasks.iter().filter(|task| !task.done);
        let pending_ids: HashSet<&TaskId> = pending_tasks.map(|task| &task.id).collect();
        let is_eligible = |claim: &&Claim| {
            claim
                .task
                .as_ref()
                .is_none_or(|task| !pending_ids.contains(task))
        };
        let eligible_claims: Vec<&Claim> = self.claims.iter().filter(is_eligible).collect();
        if eligible_claims.is_empty()
            && !self.principles.is_empty()
            && pending_ids.len() < self.tasks.len()
        {
            return vec![Vec::new()];
        }
        eligible_claims
            .chunks(BATCH_SIZE)
            .map(<[_]>::to_vec)
            .collect()
    }
}

fn truncate_document(document: &str) -> &str {
    &document[..document.floor_char_boundary(MAX_DOCUMENT_BYTES)]
}

fn number_lines(document: &str) -> String {
    let lines = truncate_document(document).lines().zip(1..);
    lines
        .map(|(line, line_number)| format!("{line_number}\t{line}\n"))
        .collect()
}
