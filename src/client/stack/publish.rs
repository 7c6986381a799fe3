//! Publishes a stack plan. If it is interrupted at any point, the next plan contains the remaining
//! work.

use std::path::Path;

use super::push_log::PushLog;
use super::{Error, StackPlan, layers};
use crate::domain::run::RunState;
use crate::infra::forge::{Forge, NewPullRequest};
use crate::infra::git::{PushSpec, Repo};

impl StackPlan {
    /// Pushes the branches, and opens or edits their pull requests. `state` is the run's current
    /// state.
    pub fn publish_changes(
        &mut self,
        state: &RunState,
        repo: &Repo,
        push_log_path: &Path,
    ) -> Result<(), Error> {
        layers::collect_landed_commits(state)?;
        let forge = Forge::detect_forge(repo.get_spawner(), &repo.get_remote_urls(&self.remote)?)?;
        let _lock = PushLog::acquire_lock(push_log_path)?;
        let (expected_log, mut push_log) = self.push_logs.clone();
        if *state.get_tip() != self.tip
            || forge.get_name() != self.forge
            || PushLog::read_file(push_log_path)? != expected_log
        {
            return Err(Error::Changed);
        }
        let mut push_specs = Vec::new();
        for entry in self.entries.iter().filter(|entry| entry.body.is_some()) {
            let record = push_log.get_branch_mut(&self.forge, &entry.branch);
            record.pull_number = entry.number;
            if let Some(push) = &entry.push {
                let ref_name = format!("refs/cantata/{}/stack/pushed/{}", self.run, push.commit);
                repo.set_ref(&ref_name, &push.commit)?;
                record.pushes.push(push.clone());
                push_specs.push(PushSpec {
                    branch: &entry.branch,
                    commit: &push.commit,
                    expected: entry.remote_tip.as_ref(),
                });
            }
        }
        push_log.write_file(push_log_path)?;
        // A forge closes a pull request whose base is deleted or contains its head. A pull request
        // whose base will change therefore targets the stack's base while the branches are pushed.
        let mut retargeted_pull_requests = Vec::new();
        for (index, entry) in self.entries.iter().enumerate() {
            if let Some(pull_request) = entry.pull_request.as_ref().filter(|_| entry.body.is_some())
                && ![&entry.base, &self.base].contains(&&pull_request.base.branch)
            {
                retargeted_pull_requests.push((
                    index,
                    forge.set_base_branch(pull_request.number, &self.base)?,
                ));
            }
        }
        if !push_specs.is_empty() {
            repo.push_branches(&self.remote, &push_specs)?;
        }
        for (index, pull_request) in retargeted_pull_requests {
            self.entries[index].set_pull_request(pull_request);
        }
        for entry in &mut self.entries {
            let Some(body) = &entry.body else { continue };
            let Some(pull_request) = &entry.pull_request else {
                entry.set_pull_request(forge.create_pull_request(&NewPullRequest {
                    head: &entry.branch,
                    base: &entry.base,
                    title: &entry.title,
                    body,
                    draft: self.draft,
                })?);
                push_log
                    .get_branch_mut(&self.forge, &entry.branch)
                    .pull_number = entry.number;
                push_log.write_file(push_log_path)?;
                continue;
            };
            if pull_request.body != entry.body {
                forge.set_description(pull_request.number, body)?;
            }
            if pull_request.base.branch != entry.base {
                forge.set_base_branch(pull_request.number, &entry.base)?;
            }
        }
        self.published = true;
        Ok(())
    }
}
