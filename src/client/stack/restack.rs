//! Rebases a layer's commits onto the layer below, in memory.

use super::layers::LayerCommit;
use super::push_log::Push;
use super::{Error, escape};
use crate::base::id::CommitId;
use crate::infra::git::Repo;

/// The base branch of a layer.
#[derive(Clone)]
pub(super) struct LayerBase {
    pub branch: String,
    pub commit: CommitId,
    /// Whether other users commit to the branch. If so, a layer can remain based on an
    /// ancestor of the branch.
    pub is_shared: bool,
}

impl LayerBase {
    /// Whether a pull request against this base would show only the commits made on top of `onto`.
    pub(super) fn is_valid_parent(&self, repo: &Repo, onto: &CommitId) -> Result<bool, Error> {
        Ok(*onto == self.commit || (self.is_shared && repo.is_ancestor(onto, &self.commit)?))
    }
}

impl Push {
    pub fn contains_changes(&self, layer_commits: &[LayerCommit]) -> bool {
        self.contents
            .iter()
            .cloned()
            .eq(layer_commits.iter().map(LayerCommit::get_change_key))
    }

    pub fn is_as_checked(&self, layer_commits: &[LayerCommit]) -> bool {
        self.trees.iter().eq(layer_commits
            .iter()
            .map(|layer_commit| &layer_commit.change.tree))
    }
}

/// Computes the commits for a layer's branch, or `None` if `base` already contains all its changes.
///
/// It prefers the trees that were checked, and then the commits of `previous_push`, since every
/// new push invalidates reviews.
pub(super) fn restack_layer(
    repo: &Repo,
    layer_commits: &[LayerCommit],
    base: &LayerBase,
    previous_push: Option<&Push>,
) -> Result<Option<Push>, Error> {
    let (Some(first_commit), Some(last_commit)) = (layer_commits.first(), layer_commits.last())
    else {
        return Ok(None);
    };
    let is_chain = (layer_commits.windows(2)).all(|pair| pair[0].change.commit == *pair[1].onto);
    if is_chain {
        let merge_result =
            repo.merge_commit(&last_commit.change.commit, first_commit.onto, &base.commit)?;
        if merge_result.conflicts.is_empty() && merge_result.tree == repo.get_tree(&base.commit)? {
            return Ok(None);
        }
    }
    let keeps_parent = is_chain && base.is_valid_parent(repo, first_commit.onto)?;
    if let Some(previous_push) = previous_push
        && previous_push.contains_changes(layer_commits)
        && (previous_push.is_as_checked(layer_commits) || !keeps_parent)
        && base.is_valid_parent(repo, &previous_push.onto)?
    {
        return Ok(Some(previous_push.clone()));
    }
    let onto = if keeps_parent {
        first_commit.onto
    } else {
        &base.commit
    };
    let mut push = Push {
        onto: onto.clone(),
        commit: onto.clone(),
        contents: layer_commits
            .iter()
            .map(LayerCommit::get_change_key)
            .collect(),
        trees: Vec::new(),
    };
    for layer_commit in layer_commits {
        push.commit = replay_commit(repo, layer_commit, &push.commit, base)?;
        push.trees.push(repo.get_tree(&push.commit)?);
    }
    Ok(Some(push).filter(|push| push.commit != push.onto))
}

fn replay_commit(
    repo: &Repo,
    layer_commit: &LayerCommit,
    onto: &CommitId,
    base: &LayerBase,
) -> Result<CommitId, Error> {
    let commit = &layer_commit.change.commit;
    let merge_result = repo.merge_commit(commit, layer_commit.onto, onto)?;
    if !merge_result.conflicts.is_empty() {
        return Err(Error::Conflict {
            task: layer_commit.task.clone(),
            onto: base.branch.clone(),
            files: merge_result.conflicts,
        });
    }
    if merge_result.tree == repo.get_tree(onto)? {
        return Ok(onto.clone());
    }
    let message = repo.read_commit_message(commit)?;
    let escaped_message = escape::disable_closing_keywords(&message);
    if layer_commit.onto == onto && escaped_message == message {
        return Ok(commit.clone());
    }
    Ok(repo.commit_tree(&merge_result.tree, onto, &escaped_message)?)
}
