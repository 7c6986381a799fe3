//! A model of git, agents and checks. A tree maps each task to the version of its work.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::base::id::{CommitId, TaskId, TreeId};
use crate::domain::gate::{ReviewVerdict, VerdictKind};
use crate::domain::run::*;
use crate::domain::validation::ValidationInput;

pub(super) type SimulatedTree = BTreeMap<TaskId, u32>;

const GENERATED: &str = "generated/";

pub(super) struct SimulatedEnvironment {
    rng: Rng,
    /// When set, the environment injects no more failures.
    pub is_reliable: bool,
    pub commits: BTreeMap<CommitId, (Option<CommitId>, SimulatedTree)>,
    pub user_branch: CommitId,
    pub was_reset: bool,
    /// The tasks that only verify and have been checked with no change of their own.
    pub verified: BTreeSet<TaskId>,
    pub run_branch: Option<CommitId>,
    working_copies: BTreeMap<TaskId, SimulatedTree>,
    /// The newest version written for each task, unless the user discarded it.
    pub latest_versions: SimulatedTree,
    version_counter: u32,
    /// Each pair of tree and check that was executed and passed.
    pub passed: BTreeSet<(TreeId, String)>,
    /// The diff hashes that the user approved.
    pub approved: BTreeSet<String>,
    /// The versions that had landed when the user last requested an accept.
    accepted: SimulatedTree,
    /// The version of each task that last landed.
    landed: SimulatedTree,
    /// The gated phase of each task, when the user last requested an accept.
    gates: BTreeMap<TaskId, String>,
    /// The user's messages to each task that no turn has received.
    pub undelivered_messages: BTreeMap<TaskId, Vec<String>>,
}

impl SimulatedEnvironment {
    pub(super) fn new(rng: Rng) -> Self {
        let root = CommitId::from("root");
        Self {
            rng,
            is_reliable: false,
            commits: BTreeMap::from([(root.clone(), (None, SimulatedTree::new()))]),
            user_branch: root,
            was_reset: false,
            verified: BTreeSet::new(),
            run_branch: None,
            working_copies: BTreeMap::new(),
            latest_versions: SimulatedTree::new(),
            version_counter: 0,
            passed: BTreeSet::new(),
            approved: BTreeSet::new(),
            accepted: SimulatedTree::new(),
            landed: SimulatedTree::new(),
            gates: BTreeMap::new(),
            undelivered_messages: BTreeMap::new(),
        }
    }

    /// Records the user's approvals and accepts, independently of the state machine.
    pub(super) fn record_input(&mut self, state: &RunState, input: &Input) {
        match input {
            Input::User(UserAction::Resolve {
                item,
                resolution: Resolution::Approved,
            }) => {
                let item = state
                    .inbox
                    .items
                    .iter()
                    .find(|open_item| open_item.id == *item);
                if let Some(InboxSubject::Gate { hash }) = item.map(|item| &item.subject) {
                    self.approved.insert(hash.to_string());
                    let index = item
                        .and_then(|item| state.graph.get_index(item.task.as_ref()?))
                        .unwrap();
                    if let Some(Some(phase)) = state.get_checkpoint_phase(index) {
                        let approved_versions = self
                            .get_tree(state.get_tip())
                            .iter()
                            .map(|(task, version)| format!("{phase}: {task}@{version}"));
                        self.approved.extend(approved_versions.collect::<Vec<_>>());
                    }
                }
            }
            Input::User(UserAction::Accept { .. }) if state.pending_accept.is_none() => {
                self.accepted = self.landed.clone();
                let is_spir = state.definition.settings.workflow.protocol.name == "spir";
                let gated_phases = state
                    .definition
                    .plan
                    .phases
                    .iter()
                    .filter(|phase| phase.gate || is_spir);
                self.gates = gated_phases
                    .flat_map(|phase| {
                        phase
                            .tasks
                            .iter()
                            .map(|task| (task.clone(), phase.id.clone()))
                    })
                    .collect();
            }
            _ => {}
        }
    }

    pub(super) fn record_events(&mut self, records: &[EventRecord]) {
        for record in records {
            if let Event::Task(TaskEvent::MessageSent { task, text }) = &record.event {
                self.undelivered_messages
                    .entry(task.clone())
                    .or_default()
                    .push(text.clone());
            }
            if let Event::Task(TaskEvent::TaskReset { task }) = &record.event {
                // A gate that has reopened may have had its earlier work accepted.
                let accepted = self
                    .get_tree(&self.user_branch)
                    .get(task)
                    .copied()
                    .filter(|_| task.as_str().starts_with("review-"));
                self.latest_versions.remove(task);
                self.latest_versions
                    .extend(accepted.map(|version| (task.clone(), version)));
            }
            if let Event::Task(TaskEvent::WorkRestored { task }) = &record.event {
                self.latest_versions.insert(task.clone(), self.landed[task]);
            }
            if let Event::Task(TaskEvent::Landed { task }) = &record.event {
                self.landed.extend(
                    self.latest_versions
                        .get(task)
                        .map(|version| (task.clone(), *version)),
                );
            }
        }
    }

    pub(super) fn execute_step(&mut self, state: &RunState, step: &Step) -> StepResult {
        if !matches!(step, Step::Task(TaskStep::Save { .. })) && self.injects_failure(40) {
            return Err(StepError::Aborted {
                message: "injected error".into(),
                is_transient: self.rng.u32(0..4) > 0,
            });
        }
        Ok(match step {
            Step::Task(TaskStep::Prepare { task, onto, .. }) => {
                let work = &state.tasks[state.graph.get_index(task).unwrap()]
                    .commit
                    .work;
                let tree = self.merge_work(task, work.as_ref(), onto);
                let working_copy = WorkingCopy {
                    path: "/worktree".into(),
                    base: onto.clone(),
                    tree: compute_tree_id(&tree),
                };
                self.working_copies.insert(task.clone(), tree);
                StepOutput::Prepared {
                    working_copy,
                    conflicts: Vec::new(),
                }
            }
            Step::Task(TaskStep::GateReview { items, .. }) => {
                let mut generate_verdict = || ReviewVerdict {
                    reviewer: "reviewer".into(),
                    text: "review text".into(),
                    kind: match self.injects_failure(3).then(|| self.rng.bool()) {
                        None => VerdictKind::Approve,
                        Some(true) => VerdictKind::Changes,
                        Some(false) => VerdictKind::Missing,
                    },
                };
                StepOutput::Reviewed(
                    items
                        .iter()
                        .map(|item| (item.id.clone(), vec![generate_verdict()]))
                        .collect(),
                )
            }
            Step::Task(TaskStep::Split { .. }) => {
                return Err(StepError::Aborted {
                    message: "no model".into(),
                    is_transient: false,
                });
            }
            Step::Task(TaskStep::Turn { task, .. }) => self.run_turn(state, task)?,
            Step::Task(TaskStep::Save { task, base }) => {
                let tree = self.working_copies[task].clone();
                let is_changed = tree != *self.get_tree(base);
                let work = is_changed.then(|| {
                    (
                        self.create_commit(base, tree.clone()),
                        format!("refs/{task}"),
                    )
                });
                StepOutput::Saved {
                    tree: compute_tree_id(&tree),
                    work,
                }
            }
            Step::Task(TaskStep::Commit { .. }) if self.injects_failure(10) => {
                return Err(StepError::Failed(TaskFailure::Conflict {
                    files: vec!["f".into()],
                }));
            }
            Step::Task(TaskStep::Commit { task, work, onto }) if work.commit == work.base => {
                assert!(
                    state
                        .get_task(state.graph.get_index(task).unwrap())
                        .verify_only
                );
                self.verified.insert(task.clone());
                self.working_copies.remove(task);
                StepOutput::Committed(TaskCommit::from_unchanged(
                    onto.clone(),
                    compute_tree_id(self.get_tree(onto)),
                ))
            }
            Step::Task(TaskStep::Commit { task, work, onto }) => {
                let tree = self.merge_work(task, Some(work), onto);
                self.working_copies.remove(task);
                let hash = format!("{task}@{}", tree[task]).into();
                let id = compute_tree_id(&tree);
                StepOutput::Committed(TaskCommit {
                    commit: self.create_commit(onto, tree),
                    tree: id,
                    hash,
                    files: Vec::new(),
                    discovered_commands: None,
                    document: None,
                })
            }
            Step::Task(TaskStep::Check { .. }) | Step::Baseline { .. } | Step::Verify { .. }
                if self.injects_failure(4) =>
            {
                let command = match step {
                    Step::Task(TaskStep::Check { commands, .. }) => {
                        self.rng.choice(commands.clone())
                    }
                    Step::Baseline { check, .. } => Some(check.clone()),
                    _ => None,
                };
                return Err(StepError::Failed(TaskFailure::from_check(
                    command.unwrap_or("test".into()),
                    String::new(),
                )));
            }
            Step::Task(TaskStep::Check {
                task,
                commit,
                commands,
                ..
            }) => self.pass_checks(state, task, commit, commands),
            Step::Baseline { .. } | Step::Verify { .. } => StepOutput::Passed,
            Step::Validate { commit, .. } => {
                assert_eq!(state.validation.last_started.as_ref().unwrap().0, *commit);
                let input = ValidationInput {
                    commit: commit.clone(),
                    ..state.build_validation_input()
                };
                StepOutput::Validated(Box::new(
                    input.evaluate_response(&Default::default(), &Default::default()),
                ))
            }
            Step::Publish { tip, .. } => {
                self.run_branch = Some(tip.clone());
                StepOutput::Published
            }
            Step::FastForward {
                base,
                commit,
                apply,
                ..
            } => {
                let old_tree = self.get_tree(&self.user_branch).clone();
                let relation = self.fast_forward_branch(state, base, commit, *apply);
                let changed_entries = self
                    .get_tree(&self.user_branch)
                    .iter()
                    .filter(|(task, version)| old_tree.get(*task) != Some(version));
                for (task, version) in changed_entries {
                    let gate = self.gates.get(task);
                    assert!(
                        gate.is_none_or(|phase| self
                            .approved
                            .contains(&format!("{phase}: {task}@{version}"))),
                        "{task} was accepted past a closed gate"
                    );
                }
                StepOutput::BranchCompared(relation)
            }
        })
    }

    /// Passes `commands` on `commit`, in some cases after a check has edited a tracked file.
    fn pass_checks(
        &mut self,
        state: &RunState,
        task: &TaskId,
        commit: &CommitId,
        commands: &[String],
    ) -> StepOutput {
        let mut tree = self.get_tree(commit).clone();
        let edits_file = self.injects_failure(12)
            && !state.tasks[state.graph.get_index(task).unwrap()].is_replaying();
        let parent = self.commits[commit]
            .0
            .clone()
            .filter(|_| edits_file && tree.contains_key(task));
        if parent.is_some() {
            self.version_counter += 1;
            tree.insert(get_generated_path(task), self.version_counter);
        }
        let id = compute_tree_id(&tree);
        (self.passed).extend(commands.iter().map(|command| (id.clone(), command.clone())));
        parent.map_or(StepOutput::Passed, |parent| {
            StepOutput::PassedWithEdits(CheckEdits {
                command: "test".into(),
                commit: self.create_commit(&parent, tree),
                tree: id,
                reference: format!("refs/{task}"),
                files: Vec::new(),
            })
        })
    }

    fn run_turn(&mut self, state: &RunState, task: &TaskId) -> StepResult {
        let working_copy = &self.working_copies[task];
        assert_eq!(
            working_copy.get(task),
            self.latest_versions.get(task),
            "{task} does not continue from its newest work"
        );
        let index = state.graph.get_index(task).unwrap();
        for &parent in state
            .graph
            .get_parents(index)
            .iter()
            .filter(|_| state.tasks[index].feedback.changed_instructions.is_empty())
        {
            assert!(
                working_copy.contains_key(&state.get_task(parent).id)
                    || self.verified.contains(&state.get_task(parent).id)
                    || self.was_reset,
                "{task} lacks a dependency's code"
            );
        }
        let only_verifies = state.get_task(index).verify_only
            && self.rng.u32(0..4) > 0
            && !state.tasks[index].attempts.has_submitted;
        if !only_verifies && !self.injects_failure(10) {
            self.edit_working_copy(task);
        }
        Ok(match self.injects_failure(6).then(|| self.rng.u32(0..5)) {
            None => {
                // The newest message may arrive just as the turn ends.
                let messages = &state.tasks[state.graph.get_index(task).unwrap()]
                    .feedback
                    .messages;
                let delivered_count = messages
                    .len()
                    .saturating_sub(self.injects_failure(3).into());
                let undelivered_messages =
                    self.undelivered_messages.entry(task.clone()).or_default();
                undelivered_messages.retain(|text| !messages[..delivered_count].contains(text));
                StepOutput::TurnEnded(TurnOutcome::Finished {
                    summary: "Done!".into(),
                    delivered_count,
                })
            }
            Some(0) => StepOutput::TurnEnded(TurnOutcome::Limited {
                reason: "limit".into(),
                until: None,
            }),
            Some(1) => StepOutput::TurnEnded(TurnOutcome::Unusable {
                reason: "login".into(),
            }),
            Some(_) => {
                return Err(StepError::Failed(TaskFailure::Agent {
                    reason: "exit status 1".into(),
                    output: String::new(),
                }));
            }
        })
    }

    fn fast_forward_branch(
        &mut self,
        state: &RunState,
        base: &CommitId,
        commit: &CommitId,
        apply: bool,
    ) -> BranchRelation {
        let head = self.user_branch.clone();
        if commit != base && self.is_ancestor(commit, &head) {
            return BranchRelation::Contains;
        }
        if !self.is_ancestor(base, &head) || !self.is_ancestor(&head, commit) {
            let lacks_work = |(task, work): &(TaskId, WorkCommit)| {
                self.get_tree(&head).get(task) != self.get_tree(&work.commit).get(task)
            };
            let missing = state.get_accepted_work().into_iter().filter(lacks_work);
            let missing = missing
                .map(|(task, _)| MissingTask {
                    task,
                    is_reverted: false,
                })
                .collect();
            return BranchRelation::Moved { head, missing };
        }
        if !apply {
            return BranchRelation::Behind;
        }
        for (task, version) in self.get_tree(commit) {
            let accepted_versions =
                [&self.accepted, self.get_tree(&head)].map(|tree| tree.get(task));
            assert!(
                accepted_versions.contains(&Some(version)) || task.as_str().starts_with(GENERATED),
                "the user got a version of {task} that they did not accept"
            );
        }
        self.user_branch = commit.clone();
        for task in self.get_tree(commit).keys() {
            for &parent in state
                .graph
                .get_index(task)
                .into_iter()
                .flat_map(|index| state.graph.get_parents(index))
            {
                let is_revised = state.definition.plan_file.is_some();
                let id = &state.get_task(parent).id;
                assert!(
                    is_revised
                        || !self.latest_versions.contains_key(id)
                        || self.get_tree(commit).contains_key(id),
                    "{task} was accepted without its dependency {id}"
                );
            }
        }
        BranchRelation::Contains
    }

    pub(super) fn edit_working_copy(&mut self, task: &TaskId) {
        self.version_counter += 1;
        self.working_copies
            .get_mut(task)
            .unwrap()
            .insert(task.clone(), self.version_counter);
        self.latest_versions
            .insert(task.clone(), self.version_counter);
    }

    pub(super) fn release_worktree(&mut self, task: &TaskId) {
        self.working_copies.remove(task);
    }

    pub(super) fn add_user_commit(&mut self) {
        self.version_counter += 1;
        let mut tree = self.get_tree(&self.user_branch).clone();
        tree.insert("user".into(), self.version_counter);
        self.user_branch = self.create_commit(&self.user_branch.clone(), tree);
    }

    /// Resets the user's branch to the commit that the run started from.
    pub(super) fn reset_user_branch(&mut self) {
        self.user_branch = "root".into();
        self.was_reset = true;
    }

    pub(super) fn get_tree(&self, commit: &CommitId) -> &SimulatedTree {
        &self.commits[commit].1
    }

    fn merge_work(
        &self,
        task: &TaskId,
        work: Option<&WorkCommit>,
        onto: &CommitId,
    ) -> SimulatedTree {
        let mut tree = self.get_tree(onto).clone();
        if let Some(work) = work {
            assert_eq!(self.commits[&work.commit].0.as_ref(), Some(&work.base));
            tree.insert(task.clone(), self.get_tree(&work.commit)[task]);
            let path = get_generated_path(task);
            tree.extend(
                self.get_tree(&work.commit)
                    .get(&path)
                    .map(|version| (path, *version)),
            );
        }
        tree
    }

    fn create_commit(&mut self, parent: &CommitId, tree: SimulatedTree) -> CommitId {
        let id = CommitId::from(format!("c{}", self.commits.len()));
        self.commits
            .insert(id.clone(), (Some(parent.clone()), tree));
        id
    }

    fn is_ancestor(&self, ancestor: &CommitId, descendant: &CommitId) -> bool {
        std::iter::successors(Some(descendant), |commit| self.commits[*commit].0.as_ref())
            .any(|commit| commit == ancestor)
    }

    fn injects_failure(&mut self, one_in: u32) -> bool {
        !self.is_reliable && self.rng.u32(0..one_in) == 0
    }
}

/// The file that a check writes for `task`.
fn get_generated_path(task: &TaskId) -> TaskId {
    format!("{GENERATED}{task}").into()
}

pub(super) fn compute_tree_id(tree: &SimulatedTree) -> TreeId {
    tree.iter()
        .map(|(task, version)| format!("{task}@{version} "))
        .collect::<String>()
        .into()
}
