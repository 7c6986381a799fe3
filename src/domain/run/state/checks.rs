//! The checks that a commit must pass.

use std::collections::{BTreeSet, HashSet};

use crate::base::id::CommitId;
use crate::domain::run::{RunState, Step, TaskStage};

impl RunState {
    /// The checks that the task's latest commit must pass: the repository's, the task's own, and
    /// those of the tasks whose work is in the commit's parent.
    pub fn get_required_checks(&self, index: usize) -> Vec<String> {
        let task = &self.tasks[index];
        if task.writes_document {
            return Vec::new();
        }
        let settings = self.get_task_settings(index);
        let mut commands =
            settings.get_checks_for_task(self.get_task(index), task.get_latest_commit());
        let included = self.history.landed.iter().copied().chain([index]);
        commands.extend(self.get_task_checks(included.chain(self.get_queued_ancestors(index))));
        remove_duplicates(commands)
    }

    /// Returns the checks of the whole result at `commit`, which is the base, a landed commit or
    /// the last commit of the merge queue.
    pub fn get_result_checks(&self, commit: &CommitId) -> Vec<String> {
        let mut commands = self.definition.settings.get_all_checks().to_vec();
        let included = if self.is_landed_commit(commit) {
            self.get_landed_tasks_until(commit).to_vec()
        } else {
            [&self.history.landed[..], &self.merge_queue].concat()
        };
        commands.extend(self.get_task_checks(included.into_iter()));
        remove_duplicates(commands)
    }

    /// Whether `commit` is the run's base or a landed task's commit.
    pub fn is_landed_commit(&self, commit: &CommitId) -> bool {
        *commit == self.history.base || !self.get_landed_tasks_until(commit).is_empty()
    }

    /// The task-specific checks of the landed tasks, which every later task must pass.
    pub fn get_landed_checks(&self) -> Vec<String> {
        remove_duplicates(self.get_task_checks(self.history.landed.iter().copied()))
    }

    /// `command`, after the checks that precede it and may build its prerequisites.
    pub fn get_baseline_checks(&self, command: &str) -> Vec<String> {
        let settings = &self.definition.settings;
        let preceding_checks = [&settings.whole_checks, &settings.checks]
            .into_iter()
            .find_map(|commands| {
                Some(&commands[..commands.iter().position(|check| check == command)?])
            });
        let is_waived = |check: &&String| {
            self.check_cache.baseline.get(*check) == Some(&crate::domain::run::CheckResult::Waived)
        };
        let preceding_checks = preceding_checks.unwrap_or_default().iter();
        (preceding_checks.filter(|check| !is_waived(check)).cloned())
            .chain([command.to_owned()])
            .collect()
    }

    /// Whether the run has gained a check since the newest code in `commit` was checked.
    pub fn has_pending_checks(&self, commit: &CommitId) -> bool {
        let mut landed_tasks = self.get_landed_tasks_until(commit).iter().rev();
        landed_tasks
            .find(|&&index| !self.tasks[index].writes_document)
            .is_some_and(|&index| {
                let task = &self.tasks[index];
                let required = (self.definition.settings)
                    .get_checks_for_task(self.get_task(index), task.get_latest_commit());
                !task.has_passed_checks(&required)
            })
    }

    /// The landed task that has `command` among its own checks, if the repository does not.
    pub(crate) fn find_check_owner(&self, command: &String) -> Option<usize> {
        let settings = &self.definition.settings;
        let is_shared = settings.has_check(command) || settings.retired_checks.contains(command);
        (0..self.tasks.len())
            .find(|&index| {
                self.tasks[index].is_landed() && self.get_task(index).checks.contains(command)
            })
            .filter(|_| !is_shared)
    }

    /// The steps that count toward `check_jobs`.
    pub(crate) fn get_check_steps(&self) -> impl Iterator<Item = &Step> {
        let steps = self.steps.running.values().map(|(_, step)| step);
        steps.filter(|step| step.runs_checks())
    }

    /// The task-specific checks of `included` and of the tasks that are in the run's base.
    fn get_task_checks(&self, included: impl Iterator<Item = usize>) -> Vec<String> {
        let included: BTreeSet<usize> = included.collect();
        let is_done = |index: usize| self.tasks[index].stage == TaskStage::Done;
        // A task that needed no commit is done before the work that it verified is accepted.
        let is_in_base = |index: usize| {
            is_done(index)
                && !self.get_task(index).done
                && (self.get_predecessors(index).into_iter())
                    .all(|predecessor| is_done(predecessor) || included.contains(&predecessor))
        };
        (0..self.tasks.len())
            .filter(|&index| !self.get_task(index).checks.is_empty())
            .filter(|&index| included.contains(&index) || is_in_base(index))
            .flat_map(|index| &self.get_task(index).checks)
            .filter(|command| !self.definition.settings.retired_checks.contains(*command))
            .cloned()
            .collect()
    }

    /// The queued tasks whose speculative commits are ancestors of the task's commit.
    fn get_queued_ancestors(&self, index: usize) -> Vec<usize> {
        let mut ancestors = Vec::new();
        let Some(mut parent) = self.tasks[index]
            .commit
            .candidate
            .as_ref()
            .map(|candidate| &candidate.onto)
        else {
            return ancestors;
        };
        let position = self.merge_queue.iter().position(|&queued| queued == index);
        for &queued in self.merge_queue[..position.unwrap_or(0)].iter().rev() {
            if let Some(candidate) = &self.tasks[queued].commit.candidate
                && candidate.get_failure().is_none()
                && (candidate.commit.as_ref())
                    .is_some_and(|task_commit| task_commit.commit == *parent)
            {
                ancestors.push(queued);
                parent = &candidate.onto;
            }
        }
        ancestors
    }

    /// Returns the landed tasks up to and including the one whose commit is `commit`.
    pub(crate) fn get_landed_tasks_until(&self, commit: &CommitId) -> &[usize] {
        let is_last = |&index: &usize| self.tasks[index].get_landed_commit() == Some(commit);
        &self.history.landed[..self
            .history
            .landed
            .iter()
            .rposition(is_last)
            .map_or(0, |last_index| last_index + 1)]
    }
}

fn remove_duplicates(mut commands: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    commands.retain(|command| seen.insert(command.clone()));
    commands
}
