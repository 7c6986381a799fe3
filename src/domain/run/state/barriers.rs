//! The ordering constraints that phase gates add to the plan.
//!
//! A checkpoint is a task that represents the gate of a phase or of the whole run. It waits for its
//! members, and later tasks wait for it. These constraints are not stored in the plan, so no plan
//! revision can remove them.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::gate::StageScope;
use crate::domain::run::{RunState, SystemTask, TaskStage};

impl RunState {
    /// Returns the phases in dependency order, each with its unfinished tasks. Tasks without a
    /// phase form a last phase with an empty id.
    pub(crate) fn get_ordered_phases(&self) -> Vec<(String, Vec<usize>)> {
        let is_unfinished_plan_task =
            |index: &usize| self.get_system_task(*index).is_none() && !self.get_task(*index).done;
        let phases = self.definition.plan.phases.iter().map(|phase| {
            let tasks = phase
                .tasks
                .iter()
                .filter_map(|task| self.graph.get_index(task));
            (
                phase.id.clone(),
                tasks.filter(is_unfinished_plan_task).collect::<Vec<_>>(),
            )
        });
        let mut remaining_phases: Vec<_> = phases.collect();
        let mut phase_indexes = vec![None; self.tasks.len()];
        for (phase_index, (_, tasks)) in remaining_phases.iter().enumerate() {
            for &task in tasks.iter() {
                phase_indexes[task] = Some(phase_index);
            }
        }
        let unphased = (0..self.tasks.len())
            .filter(|task| phase_indexes[*task].is_none())
            .filter(is_unfinished_plan_task)
            .collect();
        let mut ordered = Vec::new();
        while !remaining_phases.is_empty() {
            let is_ready = |(_, tasks): &(String, Vec<usize>)| {
                let has_no_cross_phase_parent = |&task: &usize| {
                    self.graph.get_parents(task).iter().all(|&parent| {
                        phase_indexes[parent].is_none()
                            || phase_indexes[parent] == phase_indexes[task]
                    })
                };
                tasks.iter().all(has_no_cross_phase_parent)
            };
            let next_phase = remaining_phases.remove(
                remaining_phases
                    .iter()
                    .position(is_ready)
                    .unwrap_or_default(),
            );
            next_phase
                .1
                .iter()
                .for_each(|&task| phase_indexes[task] = None);
            ordered.push(next_phase);
        }
        ordered.push((String::new(), unphased));
        ordered
    }

    /// Whether `phase`, or the whole run if `None`, has a gate.
    pub(crate) fn has_gate(&self, phase: Option<&str>) -> bool {
        let protocol = &self.definition.settings.workflow.protocol;
        match phase {
            _ if self.definition.settings.workflow.one_shot.is_some() => false,
            None => protocol.has_scope(StageScope::Run),
            Some(id) => protocol.has_scope(StageScope::Phase) || self.has_explicit_gate(id),
        }
    }

    /// Whether the plan sets `gate: true` for `phase`.
    pub(crate) fn has_explicit_gate(&self, phase: &str) -> bool {
        self.definition
            .plan
            .phases
            .iter()
            .any(|plan_phase| plan_phase.id == phase && plan_phase.gate)
    }

    /// Computes each checkpoint's members, and the tasks that wait for it.
    pub(crate) fn compute_barriers(&mut self) {
        let task_indexes = 0..self.tasks.len();
        self.gates.checkpoints = task_indexes
            .clone()
            .filter(|&index| self.get_checkpoint_phase(index).is_some())
            .map(|index| (index, Vec::new()))
            .collect();
        self.gates.barriers = vec![Vec::new(); self.tasks.len()];
        self.gates.missing_checkpoints.clear();
        let has_explicit_gates = self.definition.plan.phases.iter().any(|phase| phase.gate);
        if !has_explicit_gates && !self.has_gate(Some("")) && !self.has_gate(None) {
            return;
        }
        let checkpoints: BTreeMap<Option<String>, usize> = (self.gates.checkpoints.keys().rev())
            .filter_map(|&index| Some((self.get_checkpoint_phase(index)?.clone(), index)))
            .collect();
        let phases = self.get_ordered_phases();
        let is_sequential = self.has_gate(Some(""));
        // A dependency of an earlier phase is ranked with that phase, to prevent a deadlock.
        let mut rank = vec![usize::MAX; self.tasks.len()];
        for (phase_index, (_, tasks)) in phases.iter().enumerate() {
            let mut stack = tasks.clone();
            while let Some(task) = stack.pop() {
                if rank[task] > phase_index {
                    rank[task] = phase_index;
                    stack.extend(self.graph.get_parents(task));
                }
            }
        }
        let is_build_task =
            Vec::from_iter(task_indexes.clone().map(|task| self.is_build_task(task)));
        let mut earlier_checkpoints = Vec::new();
        for (phase_index, (id, members)) in phases.into_iter().enumerate() {
            let Some(checkpoint) = self.find_checkpoint(&checkpoints, Some(id), &members) else {
                continue;
            };
            let mut is_successor = vec![false; self.tasks.len()];
            let mut stack = members.clone();
            while let Some(task) = stack.pop().filter(|_| !is_sequential) {
                stack.extend(
                    self.graph
                        .get_children(task)
                        .iter()
                        .filter(|&&child| !std::mem::replace(&mut is_successor[child], true)),
                );
            }
            let is_waiting = |task: &usize| {
                rank[*task] > phase_index
                    && is_build_task[*task]
                    && (is_sequential || is_successor[*task])
            };
            for task in task_indexes.clone().filter(is_waiting).collect::<Vec<_>>() {
                self.gates.barriers[task].push(checkpoint);
            }
            self.gates.barriers[checkpoint] = members
                .iter()
                .chain(earlier_checkpoints.iter().filter(|_| is_sequential))
                .copied()
                .collect();
            self.gates.checkpoints.insert(checkpoint, members);
            earlier_checkpoints.push(checkpoint);
        }
        let build_tasks: Vec<usize> = task_indexes
            .filter(|&task| is_build_task[task] && !self.get_task(task).done)
            .collect();
        if let Some(checkpoint) = self.find_checkpoint(&checkpoints, None, &build_tasks) {
            self.gates.barriers[checkpoint] = [build_tasks, earlier_checkpoints].concat();
            self.gates
                .checkpoints
                .insert(checkpoint, self.gates.barriers[checkpoint].clone());
        }
    }

    /// Returns the checkpoint of `phase`, if it has a gate and `members`. A missing checkpoint is
    /// recorded for creation.
    fn find_checkpoint(
        &mut self,
        checkpoints: &BTreeMap<Option<String>, usize>,
        phase: Option<String>,
        members: &[usize],
    ) -> Option<usize> {
        if members.is_empty() || !self.has_gate(phase.as_deref()) {
            return None;
        }
        let checkpoint = checkpoints.get(&phase).copied();
        self.gates
            .missing_checkpoints
            .extend(checkpoint.is_none().then_some(phase));
        checkpoint
    }

    /// If the task is a checkpoint, returns its phase, which is `None` for the run's gate.
    pub fn get_checkpoint_phase(&self, index: usize) -> Option<&Option<String>> {
        match self.get_system_task(index)? {
            SystemTask::Checkpoint { phase } => Some(phase),
            _ => None,
        }
    }

    /// Returns the uncancelled tasks that the checkpoint at `index` covers. Any other task has
    /// none.
    pub fn get_members(&self, index: usize) -> impl Iterator<Item = usize> {
        let members = self
            .gates
            .checkpoints
            .get(&index)
            .into_iter()
            .flatten()
            .copied();
        members.filter(|&member| self.tasks[member].stage != TaskStage::Cancelled)
    }

    /// Returns the task's transitive predecessors, by dependencies and by gates.
    pub(crate) fn get_predecessors(&self, index: usize) -> BTreeSet<usize> {
        let mut predecessors = BTreeSet::new();
        let mut stack = vec![index];
        while let Some(task) = stack.pop() {
            let direct_predecessors = self
                .graph
                .get_parents(task)
                .iter()
                .copied()
                .chain(self.get_barriers(task));
            stack.extend(direct_predecessors.filter(|&other| predecessors.insert(other)));
        }
        predecessors
    }

    /// Whether a gate makes the task at `index` wait for the task at `other`.
    pub(crate) fn is_gated_by(&self, index: usize, other: usize) -> bool {
        self.gates.barriers[index].contains(&other)
    }

    /// Returns the checkpoints that the task waits for or, for a checkpoint, all the tasks that it
    /// waits for.
    pub(crate) fn get_barriers(&self, index: usize) -> impl Iterator<Item = usize> {
        let barriers = self.gates.barriers[index].iter().copied();
        barriers.filter(|&other| self.tasks[other].stage != TaskStage::Cancelled)
    }
}
