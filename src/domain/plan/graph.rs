//! The task dependency graph, with the queries that scheduling and rendering need.

use std::cmp::Reverse;
use std::sync::Arc;

use petgraph::Direction::{self, Incoming, Outgoing};
use petgraph::graph::NodeIndex;
use petgraph::visit::{Dfs, IntoNeighbors, Reversed, Visitable, Walker};

use super::edges::DependencyEdges;
use super::{Plan, PlanError};
use crate::base::id::TaskId;

/// A plan's tasks as an acyclic graph. A task is its index in [`Plan::tasks`].
///
/// Lists of tasks are in plan order unless a method says otherwise.
#[derive(Clone, Debug, PartialEq)]
pub struct Graph {
    edges: DependencyEdges,
    parents: Vec<Arc<[usize]>>,
    children: Vec<Arc<[usize]>>,
    hours: Vec<f64>,
    remaining_hours: Vec<f64>,
    by_priority: Vec<usize>,
}

impl Graph {
    /// Builds the graph of `plan`. Fails on a duplicate id, an unknown id or a cycle.
    pub fn new(plan: &Plan) -> Result<Self, PlanError> {
        let edges = DependencyEdges::new(plan)?;
        let task_count = plan.tasks.len();
        let sorted_nodes = edges.sort_nodes();
        let hours = estimate_task_hours(plan);

        let mut remaining_hours = vec![0.0; sorted_nodes.len()];
        for &node in sorted_nodes.iter().rev() {
            let successor_hours = edges
                .iter_neighbors(node, Outgoing)
                .map(|successor| remaining_hours[successor]);
            remaining_hours[node] =
                hours.get(node).unwrap_or(&0.0) + successor_hours.fold(0.0, f64::max);
        }
        remaining_hours.truncate(task_count);
        let mut by_priority = Vec::from_iter(0..task_count);
        by_priority.sort_by(|&a, &b| remaining_hours[b].total_cmp(&remaining_hours[a]));

        Ok(Self {
            parents: list_adjacent_tasks(
                &edges,
                Incoming,
                sorted_nodes.iter().copied(),
                task_count,
            ),
            children: list_adjacent_tasks(
                &edges,
                Outgoing,
                sorted_nodes.iter().rev().copied(),
                task_count,
            ),
            edges,
            hours,
            remaining_hours,
            by_priority,
        })
    }

    pub fn get_index(&self, id: &TaskId) -> Option<usize> {
        self.edges.task_indices.get(id).copied()
    }

    /// The direct prerequisites of `task`: its dependencies, the tasks of the phases that its phase
    /// requires, and its predecessor in a sequential phase or plan.
    pub fn get_parents(&self, task: usize) -> &[usize] {
        &self.parents[task]
    }

    /// The tasks that have `task` as a parent.
    pub fn get_children(&self, task: usize) -> &[usize] {
        &self.children[task]
    }

    /// All direct and transitive prerequisites of `task`.
    pub fn list_ancestors(&self, task: usize) -> Vec<usize> {
        self.list_reachable_tasks(Reversed(&self.edges.graph), task)
    }

    /// All direct and transitive dependents of `task`.
    pub fn list_descendants(&self, task: usize) -> Vec<usize> {
        self.list_reachable_tasks(&self.edges.graph, task)
    }

    /// All tasks, the longest remaining path first, and in plan order on ties.
    pub fn get_priority_order(&self) -> &[usize] {
        &self.by_priority
    }

    /// The estimate of `task` in hours. Defaults to the median of the plan's estimates, or 1 if
    /// there are none. It is 0 for a done task.
    pub fn get_estimated_hours(&self, task: usize) -> f64 {
        self.hours[task]
    }

    /// The total hours of the longest path that starts at `task`, including `task`.
    pub fn get_remaining_hours(&self, task: usize) -> f64 {
        self.remaining_hours[task]
    }

    /// The path with the highest total estimate, from first task to last.
    pub fn find_critical_path(&self) -> Vec<usize> {
        let compare_by_remaining_hours =
            |a: &usize, b: &usize| self.remaining_hours[*b].total_cmp(&self.remaining_hours[*a]);
        let mut tasks_by_priority = self.by_priority.iter().copied();
        let first_task = tasks_by_priority.find(|&task| self.parents[task].is_empty());
        std::iter::successors(first_task, |&task| {
            self.children[task]
                .iter()
                .copied()
                .min_by(compare_by_remaining_hours)
        })
        .collect()
    }

    /// Tasks by depth: each is one layer below its deepest parent.
    pub fn compute_layers(&self) -> Vec<Vec<usize>> {
        let task_count = self.parents.len();
        let mut depth = vec![0; self.edges.graph.node_count()];
        for node in self.edges.sort_nodes() {
            let get_depth_after =
                |predecessor: usize| depth[predecessor] + usize::from(predecessor < task_count);
            depth[node] = self
                .edges
                .iter_neighbors(node, Incoming)
                .map(get_depth_after)
                .max()
                .unwrap_or(0);
        }
        let mut layers = Vec::new();
        for (task, &depth) in depth[..task_count].iter().enumerate() {
            layers.resize(layers.len().max(depth + 1), Vec::new());
            layers[depth].push(task);
        }
        layers
    }

    /// The transitive reduction: for each task, the parents that no other path implies, from the
    /// deepest layer up and in plan order within a layer.
    ///
    /// `petgraph::algo::tred` stores the closure as adjacency lists, 50 million entries for a chain
    /// of 10,000 tasks, so this uses one bit set per task.
    pub fn compute_transitive_reduction(&self) -> Vec<Vec<usize>> {
        let task_count = self.parents.len();
        let mut depths = vec![0; task_count];
        let mut reduced_parents = vec![Vec::new(); task_count];
        let mut ancestor_sets = vec![self.edges.graph.visit_map(); task_count];
        for (depth, layer) in self.compute_layers().into_iter().enumerate() {
            for task in layer {
                depths[task] = depth;
                let mut parents = self.parents[task].to_vec();
                parents.sort_by_key(|&parent| Reverse(depths[parent]));
                let mut ancestors = std::mem::take(&mut ancestor_sets[task]);
                for parent in parents {
                    if !ancestors.put(parent) {
                        ancestors.union_with(&ancestor_sets[parent]);
                        reduced_parents[task].push(parent);
                    }
                }
                ancestor_sets[task] = ancestors;
            }
        }
        reduced_parents
    }

    fn list_reachable_tasks(
        &self,
        graph: impl IntoNeighbors<NodeId = NodeIndex> + Visitable,
        start: usize,
    ) -> Vec<usize> {
        let nodes = Dfs::new(graph, NodeIndex::new(start)).iter(graph);
        let mut reachable_tasks = Vec::from_iter(nodes.skip(1).map(NodeIndex::index));
        reachable_tasks.retain(|&node| node < self.parents.len());
        reachable_tasks.sort_unstable();
        reachable_tasks
    }
}

fn estimate_task_hours(plan: &Plan) -> Vec<f64> {
    let is_valid = |hours: &f64| hours.is_finite() && *hours >= 0.0;
    let iter_estimates = || (plan.tasks.iter()).map(|task| task.estimated_hours.filter(is_valid));
    let mut sorted_estimates: Vec<f64> = iter_estimates()
        .flatten()
        .filter(|&hours| hours > 0.0)
        .collect();
    sorted_estimates.sort_by(f64::total_cmp);
    let default_hours = sorted_estimates
        .get(sorted_estimates.len() / 2)
        .copied()
        .unwrap_or(1.0);
    iter_estimates()
        .zip(&plan.tasks)
        .map(|(hours, task)| {
            if task.done {
                0.0
            } else {
                hours.unwrap_or(default_hours)
            }
        })
        .collect()
}

/// For each task, the tasks one edge away in `direction`, traversing phase nodes. `node_order` must
/// yield each node after its neighbors in `direction`.
///
/// Tasks whose only neighbors come from their phase share one list, which keeps a barrier
/// between two wide phases linear in size.
fn list_adjacent_tasks(
    edges: &DependencyEdges,
    direction: Direction,
    node_order: impl Iterator<Item = usize>,
    task_count: usize,
) -> Vec<Arc<[usize]>> {
    let mut adjacent_tasks: Vec<Arc<[usize]>> = vec![Arc::default(); edges.graph.node_count()];
    let mut last_listing_node = vec![usize::MAX; task_count];
    for node in node_order {
        adjacent_tasks[node] = match Vec::from_iter(edges.iter_neighbors(node, direction))[..] {
            [phase] if phase >= task_count => adjacent_tasks[phase].clone(),
            ref neighbors => {
                let adjacent = neighbors.iter().flat_map(|neighbor| {
                    if *neighbor < task_count {
                        std::slice::from_ref(neighbor)
                    } else {
                        &adjacent_tasks[*neighbor]
                    }
                });
                let is_new =
                    |&task: &usize| std::mem::replace(&mut last_listing_node[task], node) != node;
                let mut tasks: Vec<usize> = adjacent.copied().filter(is_new).collect();
                tasks.sort();
                tasks.into()
            }
        };
    }
    adjacent_tasks.truncate(task_count);
    adjacent_tasks
}
