//! Groups a run's commits into layers, one per pull request, and orders the layers.

use std::collections::{BTreeSet, HashMap};

use super::push_log::ChangeKey;
use super::{Error, Grouping};
use crate::base::graph::{build_graph, sort_nodes_topologically};
use crate::base::id::{CommitId, TaskId};
use crate::domain::run::{CheckResult, RunMode, RunState, TaskCommit};
use crate::infra::git::Repo;

/// A landed task's commit, as it was checked.
#[derive(Clone, Copy)]
pub struct LayerCommit<'a> {
    pub index: usize,
    pub task: &'a TaskId,
    pub onto: &'a CommitId,
    pub change: &'a TaskCommit,
}

/// The commits of one pull request.
pub(super) struct Layer<'a> {
    pub branch: String,
    pub title: String,
    pub commits: Vec<LayerCommit<'a>>,
}

impl LayerCommit<'_> {
    pub fn get_change_key(&self) -> ChangeKey {
        (self.task.clone(), self.change.hash.to_string())
    }
}

/// The prefix of the names of the run's stack branches.
pub(super) fn get_branch_prefix(state: &RunState) -> String {
    format!("cantata-stack/{}", state.id)
}

/// The run's landed commits, whether or not they are accepted. Returns an error if the run's state
/// does not allow publishing them.
pub(super) fn collect_landed_commits(state: &RunState) -> Result<Vec<LayerCommit<'_>>, Error> {
    let run = state.id.clone();
    if state.mode == RunMode::Rejected {
        return Err(Error::Rejected(run));
    }
    let mut tasks = state.tasks.iter();
    if state.pending_accept.is_some() || tasks.any(|task| task.is_replaying() && task.is_open()) {
        return Err(Error::Replaying(run));
    }
    if state.check_cache.verified.get(state.get_tip()) == Some(&CheckResult::Failed) {
        return Err(Error::FailsUncached(run));
    }
    let to_layer_commit = |index: usize| {
        let task = Some(&state.tasks[index]).filter(|task| task.is_landed())?;
        Some(LayerCommit {
            index,
            task: &state.get_task(index).id,
            onto: &task.commit.candidate.as_ref()?.onto,
            change: task
                .get_latest_commit()
                .filter(|change| !change.files.is_empty())?,
        })
    };
    let commits: Vec<LayerCommit> = (0..state.tasks.len()).filter_map(to_layer_commit).collect();
    for commit in &commits {
        if let Some(gate) = state.find_blocking_checkpoint(commit.index) {
            return Err(Error::Gate {
                task: commit.task.clone(),
                gate: state.get_task_id(gate),
            });
        }
    }
    if commits.is_empty() {
        return Err(Error::NoWork(run));
    }
    Ok(commits)
}

/// Groups `commits` into layers, from the bottom of the stack to the top. A task without a phase is
/// its own layer.
pub(super) fn build_layers<'a>(
    state: &'a RunState,
    repo: &Repo,
    mut commits: Vec<LayerCommit<'a>>,
    grouping: Grouping,
) -> Result<Vec<Layer<'a>>, Error> {
    let history = repo.list_commits(
        commits.iter().map(|commit| &commit.change.commit),
        &state.definition.base,
    )?;
    let history_indices: HashMap<&CommitId, usize> = history.iter().zip(0..).collect();
    commits.sort_by_key(|commit| history_indices.get(&commit.change.commit));
    let phases = match grouping {
        Grouping::Task => &[][..],
        Grouping::Phase if state.definition.plan.phases.is_empty() => return Err(Error::NoPhases),
        Grouping::Phase => &state.definition.plan.phases,
    };
    let to_slug = |id: &str| TaskId::from(id).to_slug();
    let mut layers: Vec<Layer> = Vec::new();
    for &commit in &commits {
        let task_slug = commit.task.to_slug();
        let (name, title) = match phases
            .iter()
            .find(|phase| phase.tasks.contains(commit.task))
        {
            Some(phase) if phase.name.trim().is_empty() => (to_slug(&phase.id), phase.id.clone()),
            Some(phase) => (to_slug(&phase.id), phase.name.clone()),
            // A slug never contains a dot, so this name cannot collide.
            None if phases.iter().any(|phase| to_slug(&phase.id) == task_slug) => (
                task_slug + ".task",
                state.get_task(commit.index).get_masked_name(),
            ),
            None => (task_slug, state.get_task(commit.index).get_masked_name()),
        };
        let branch = format!("{}/{name}", get_branch_prefix(state));
        match layers.iter_mut().find(|layer| layer.branch == branch) {
            Some(layer) => layer.commits.push(commit),
            None => layers.push(Layer {
                branch,
                title,
                commits: vec![commit],
            }),
        }
    }
    match grouping {
        Grouping::Task => Ok(layers),
        Grouping::Phase => sort_phase_layers(state, &commits, layers),
    }
}

/// Sorts phase `layers`, whose commits may have landed interleaved. Each layer is ordered above the
/// layers that contain one of its dependencies, or that changed one of its files earlier.
fn sort_phase_layers<'a>(
    state: &RunState,
    commits: &[LayerCommit],
    layers: Vec<Layer<'a>>,
) -> Result<Vec<Layer<'a>>, Error> {
    let mut layer_by_task = HashMap::new();
    for (layer_index, layer) in layers.iter().enumerate() {
        layer_by_task.extend(
            layer
                .commits
                .iter()
                .map(|commit| (commit.index, layer_index)),
        );
    }
    let mut last_writers = HashMap::new();
    let mut edges = BTreeSet::new();
    for commit in commits {
        let files = commit.change.files.iter();
        let previous_writers =
            files.filter_map(|file| last_writers.insert(&file.path, commit.index));
        let upper_layer = layer_by_task[&commit.index];
        let dependencies = previous_writers.chain(state.graph.list_ancestors(commit.index));
        let lower_layers = dependencies.filter_map(|task| layer_by_task.get(&task).copied());
        edges.extend(
            lower_layers
                .filter(|&lower_layer| lower_layer != upper_layer)
                .map(|lower_layer| (lower_layer, upper_layer)),
        );
    }
    let order = sort_nodes_topologically(&build_graph(layers.len(), edges), |_| 0);
    let mut unsorted: Vec<Option<Layer>> = layers.into_iter().map(Some).collect();
    let sorted = order
        .iter()
        .filter_map(|&index| unsorted[index].take())
        .collect();
    let cyclic_titles = Vec::from_iter(unsorted.into_iter().flatten().map(|layer| layer.title));
    if cyclic_titles.is_empty() {
        Ok(sorted)
    } else {
        Err(Error::CyclicPhases(cyclic_titles))
    }
}
