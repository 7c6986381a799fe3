//! All ordering constraints of a plan, as one validated acyclic graph.
//!
//! A phase is a start node and an end node, so `requires` costs one edge however large the two
//! phases are. Nodes are numbered tasks first, then the two nodes of each phase.

use std::collections::{BTreeSet, HashMap};

use petgraph::Direction::{self, Incoming};
use petgraph::algo::toposort;
use petgraph::graph::NodeIndex;

use super::{Format, Plan, PlanError, PlanLocation, Strategy};
use crate::base::graph::{IndexGraph, build_graph, sort_nodes_topologically};
use crate::base::id::TaskId;

#[derive(Clone, Debug)]
pub(super) struct DependencyEdges {
    pub task_indices: HashMap<TaskId, usize>,
    /// Each edge leads from a prerequisite to the node that depends on it.
    pub graph: IndexGraph,
}

impl PartialEq for DependencyEdges {
    fn eq(&self, other: &Self) -> bool {
        let [own_edges, other_edges] = [self, other].map(|edges| {
            (edges.graph.raw_edges().iter()).map(|edge| (edge.source(), edge.target()))
        });
        self.task_indices == other.task_indices && own_edges.eq(other_edges)
    }
}

impl DependencyEdges {
    pub(super) fn new(plan: &Plan) -> Result<Self, PlanError> {
        if plan.tasks.is_empty() {
            return Err(PlanError::Empty);
        }
        let node_count = plan.tasks.len() + 2 * plan.phases.len();
        let mut edges = Self {
            task_indices: HashMap::with_capacity(plan.tasks.len()),
            graph: build_graph(node_count, []),
        };
        edges.add_tasks(plan)?;
        edges.add_phases(plan)?;
        edges.reject_cycles(plan)?;
        if plan.format.tracks_progress() && plan.format != Format::Taskmaster {
            edges.inherit_done_task_edges(plan);
        }
        for phase in &plan.phases {
            if phase.strategy == Strategy::Sequential {
                let members: Vec<usize> = phase
                    .tasks
                    .iter()
                    .map(|id| edges.task_indices[id])
                    .collect();
                edges.add_chain(&members);
            }
        }
        if plan.strategy == Strategy::Sequential {
            edges.add_chain(&Vec::from_iter(0..plan.tasks.len()));
        }
        Ok(edges)
    }

    /// All nodes in topological order.
    pub(super) fn sort_nodes(&self) -> Vec<usize> {
        let sorted = toposort(&self.graph, None).expect("the constructor rejects cycles");
        sorted.into_iter().map(NodeIndex::index).collect()
    }

    /// The nodes one edge away from `node` in `direction`, the most recently added edge first.
    pub(super) fn iter_neighbors(
        &self,
        node: usize,
        direction: Direction,
    ) -> impl Iterator<Item = usize> {
        let neighbors = self
            .graph
            .neighbors_directed(NodeIndex::new(node), direction);
        neighbors.map(NodeIndex::index)
    }

    /// In formats where position defines the order, connects pending tasks across done tasks, so
    /// that a done task between two pending ones does not unblock the later one.
    fn inherit_done_task_edges(&mut self, plan: &Plan) {
        let is_done = |node: usize| plan.tasks.get(node).is_some_and(|task| task.done);
        let mut pending_ancestors = vec![BTreeSet::new(); self.graph.node_count()];
        for node in self.sort_nodes() {
            let (done_predecessors, direct_predecessors): (BTreeSet<usize>, _) = self
                .iter_neighbors(node, Incoming)
                .partition(|&predecessor| is_done(predecessor));
            let indirect_predecessors: BTreeSet<usize> = done_predecessors
                .iter()
                .flat_map(|&predecessor| &pending_ancestors[predecessor])
                .copied()
                .collect();
            if is_done(node) {
                pending_ancestors[node] = &indirect_predecessors | &direct_predecessors;
            } else {
                for &predecessor in indirect_predecessors.difference(&direct_predecessors) {
                    self.add_edge(predecessor, node);
                }
            }
        }
    }

    fn add_edge(&mut self, source: usize, target: usize) {
        self.graph
            .add_edge(NodeIndex::new(source), NodeIndex::new(target), ());
    }

    fn add_tasks(&mut self, plan: &Plan) -> Result<(), PlanError> {
        for (task, definition) in plan.tasks.iter().enumerate() {
            if self
                .task_indices
                .insert(definition.id.clone(), task)
                .is_some()
            {
                return Err(PlanError::DuplicateTask {
                    id: definition.id.clone(),
                    location: PlanLocation::Task(task),
                });
            }
        }
        for (task, definition) in plan.tasks.iter().enumerate() {
            for (entry, dependency) in definition.dependencies.iter().enumerate() {
                let location = PlanLocation::Dependency { task, entry };
                match self.task_indices.get(dependency) {
                    Some(&parent_index) if parent_index != task => {
                        self.add_edge(parent_index, task)
                    }
                    Some(_) => {
                        let task = definition.id.clone();
                        return Err(PlanError::SelfDependency { task, location });
                    }
                    None => {
                        let task = definition.id.clone();
                        let missing = dependency.clone();
                        return Err(PlanError::UnknownDependency {
                            task,
                            missing,
                            location,
                        });
                    }
                }
            }
        }
        Ok(())
    }

    fn add_phases(&mut self, plan: &Plan) -> Result<(), PlanError> {
        let get_start_node = |phase: usize| plan.tasks.len() + 2 * phase;
        let get_end_node = |phase: usize| get_start_node(phase) + 1;
        let mut phase_indices = HashMap::new();
        for (phase, definition) in plan.phases.iter().enumerate() {
            if phase_indices.insert(&definition.id, phase).is_some() {
                return Err(PlanError::DuplicatePhase {
                    id: definition.id.clone(),
                    location: PlanLocation::Phase(phase),
                });
            }
        }
        for (phase, definition) in plan.phases.iter().enumerate() {
            for (entry, id) in definition.tasks.iter().enumerate() {
                let task =
                    *self
                        .task_indices
                        .get(id)
                        .ok_or_else(|| PlanError::UnknownPhaseTask {
                            phase: definition.id.clone(),
                            missing: id.clone(),
                            location: PlanLocation::PhaseTask { phase, entry },
                        })?;
                self.add_edge(get_start_node(phase), task);
                self.add_edge(task, get_end_node(phase));
            }
            if definition.tasks.is_empty() {
                self.add_edge(get_start_node(phase), get_end_node(phase));
            }
            for (entry, id) in definition.requires.iter().enumerate() {
                let required_index =
                    *phase_indices
                        .get(id)
                        .ok_or_else(|| PlanError::UnknownPhase {
                            phase: definition.id.clone(),
                            missing: id.clone(),
                            location: PlanLocation::Requires { phase, entry },
                        })?;
                self.add_edge(get_end_node(required_index), get_start_node(phase));
            }
        }
        Ok(())
    }

    /// Chains `members` sequentially: the next is always the first listed member that depends on
    /// none of the remaining ones. This respects the existing edges, so it cannot create a cycle.
    fn add_chain(&mut self, members: &[usize]) {
        if members.len() < 2 {
            return;
        }
        let mut rank = vec![0; self.graph.node_count()];
        for (position, &member) in members.iter().enumerate().rev() {
            rank[member] = position + 1;
        }
        let mut chain = sort_nodes_topologically(&self.graph, |node| rank[node]);
        chain.retain(|&node| rank[node] > 0);
        for pair in chain.windows(2) {
            self.add_edge(pair[0], pair[1]);
        }
    }

    fn reject_cycles(&self, plan: &Plan) -> Result<(), PlanError> {
        let mut is_blocked = vec![true; self.graph.node_count()];
        for node in sort_nodes_topologically(&self.graph, |_| 0) {
            is_blocked[node] = false;
        }
        // Every blocked node has a blocked predecessor, so following predecessors must revisit a
        // node.
        let mut path = Vec::new();
        let mut path_indices = HashMap::new();
        let mut next_node = is_blocked.iter().position(|&is_blocked| is_blocked);
        while let Some(node) = next_node {
            if let Some(cycle_start) = path_indices.insert(node, path.len()) {
                return Err(create_cycle_error(plan, path.split_off(cycle_start)));
            }
            path.push(node);
            next_node = self
                .iter_neighbors(node, Incoming)
                .filter(|&node| is_blocked[node])
                .last();
        }
        Ok(())
    }
}

/// Creates the error for `cycle`, in which each node depends on the next. The reported path starts
/// at the node that is first in `plan`.
fn create_cycle_error(plan: &Plan, mut cycle: Vec<usize>) -> PlanError {
    let task_count = plan.tasks.len();
    let get_phase_index = |node: usize| (node - task_count) / 2;
    let start_index = (0..cycle.len())
        .min_by_key(|&index| cycle[index])
        .unwrap_or(0);
    cycle.rotate_left(start_index);
    cycle.push(cycle[0]);

    let locate_dependency = |pair: &[usize]| {
        let task = plan.tasks.get(pair[0])?;
        let parent = plan.tasks.get(pair[1])?;
        let entry = task.dependencies.iter().position(|id| *id == parent.id)?;
        let task = pair[0];
        Some(PlanLocation::Dependency { task, entry })
    };
    let locate_phase_requirement = |pair: &[usize]| {
        let (phase, required_id) = (pair[0] >= task_count && pair[1] >= task_count).then(|| {
            (
                get_phase_index(pair[0]),
                &plan.phases[get_phase_index(pair[1])].id,
            )
        })?;
        let requires = &plan.phases[phase].requires;
        let entry = requires.iter().position(|id| id == required_id)?;
        Some(PlanLocation::Requires { phase, entry })
    };
    let location = (cycle.windows(2).find_map(locate_dependency))
        .or_else(|| cycle.windows(2).find_map(locate_phase_requirement))
        .unwrap_or(PlanLocation::Tasks);

    let format_node = |&node: &usize| match plan.tasks.get(node) {
        Some(task) => task.id.to_string(),
        None => format!("phase {}", plan.phases[get_phase_index(node)].id),
    };
    let mut path: Vec<String> = cycle.iter().map(format_node).collect();
    path.dedup();
    if path.len() == 1 {
        path.push(path[0].clone());
    }
    PlanError::Cycle { path, location }
}
