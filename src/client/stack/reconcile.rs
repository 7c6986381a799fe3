//! Reconciles a run with the remote and the forge, from the bottom of the stack to the top.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::layers::{self, Layer, LayerCommit};
use super::push_log::{ForgePushLog, Push, PushLog};
use super::restack::{LayerBase, restack_layer};
use super::{Error, StackAction, StackEntry, StackOptions, StackPlan, body, escape};
use crate::base::id::CommitId;
use crate::base::text::format_count;
use crate::domain::run::{RunState, TaskStage};
use crate::domain::spec::Spec;
use crate::infra::forge::{Forge, PullRequest};
use crate::infra::git::Repo;

/// The state accumulated while reconciling the layers in order.
struct StackReconciler<'a> {
    state: &'a RunState,
    repo: &'a Repo,
    spec: Option<Spec>,
    forge_log: ForgePushLog,
    base: LayerBase,
    /// The base of the next layer.
    next_base: LayerBase,
    /// The tips of this run's branches on the remote.
    tips: HashMap<String, CommitId>,
    /// The pull requests, keyed by branch.
    pull_requests: HashMap<String, PullRequest>,
    /// The lower branches through which merged changes reach the base, each with its merge time if
    /// it is already merged.
    merge_targets: HashMap<String, Option<String>>,
    /// The branch that blocks all layers above it.
    blocking_branch: Option<String>,
    notes: Vec<String>,
}

impl StackPlan {
    /// Computes the stack plan. It does not modify the remote, and locally writes only refs under
    /// `refs/cantata`.
    pub fn compute_plan(
        state: &RunState,
        repo: &Repo,
        push_log_path: &Path,
        options: StackOptions,
    ) -> Result<Self, Error> {
        let layer_commits = layers::collect_landed_commits(state)?;
        repo.register_secrets(&state.definition.settings.copy)?;
        let push_log = PushLog::read_file(push_log_path)?;
        let (remote, upstream_branch) =
            select_remote(state, repo, options.remote.or(push_log.remote.clone()))?;
        let forge = Forge::detect_forge(repo.get_spawner(), &repo.get_remote_urls(&remote)?)?;
        let forge_log = push_log
            .forges
            .get(&forge.get_name())
            .cloned()
            .unwrap_or_default();
        let base = options.base.or(forge_log.base.clone()).or(upstream_branch);
        let base = base.ok_or(Error::NoBase)?;
        let grouping = options.grouping.unwrap_or(forge_log.grouping);
        let layers = layers::build_layers(state, repo, layer_commits.clone(), grouping)?;
        let (layer_base, tips) = fetch_branches(state, repo, &remote, &base)?;
        let pull_requests = fetch_pull_requests(&forge, &forge_log, &layers)?;
        if let Some(open_pull_request) = pull_requests
            .values()
            .find(|pull_request| pull_request.is_open())
            && forge_log.base.is_some()
            && grouping != forge_log.grouping
        {
            return Err(Error::Regrouped(open_pull_request.html_url.clone()));
        }
        let mut reconciler = StackReconciler {
            state,
            repo,
            spec: state
                .definition
                .spec
                .as_ref()
                .map(|spec| Spec::parse(&spec.text)),
            forge_log,
            base: layer_base.clone(),
            next_base: layer_base,
            tips,
            pull_requests,
            merge_targets: HashMap::new(),
            blocking_branch: None,
            notes: Vec::new(),
        };
        reconciler.add_omission_notes(&layer_commits, &layers, &remote)?;
        let entries = layers
            .into_iter()
            .map(|layer| reconciler.reconcile_layer(layer));
        let entries = entries.collect::<Result<_, _>>()?;
        let mut updated_log = push_log.clone();
        reconciler.forge_log.base = Some(base.clone());
        reconciler.forge_log.grouping = grouping;
        updated_log.remote = Some(remote.clone());
        updated_log
            .forges
            .insert(forge.get_name(), reconciler.forge_log);
        Ok(Self {
            run: state.id.clone(),
            remote,
            forge: forge.get_name(),
            base,
            grouping,
            draft: options.draft,
            published: false,
            entries,
            notes: reconciler.notes,
            tip: state.get_tip().clone(),
            push_logs: (push_log, updated_log),
        })
    }
}

/// Selects the remote, and returns it with the remote name of the branch from which the run
/// started.
fn select_remote(
    state: &RunState,
    repo: &Repo,
    requested_remote: Option<String>,
) -> Result<(String, Option<String>), Error> {
    let remotes = repo.list_remotes()?;
    let branch = &state.definition.branch;
    let upstream = branch.as_deref().map(|name| repo.get_upstream(name));
    let upstream = upstream.transpose()?.flatten();
    let remote = match (requested_remote, &upstream, &remotes[..]) {
        (Some(requested_remote), ..) => requested_remote,
        (_, Some((remote, _)), _) | (.., [remote]) => remote.clone(),
        _ => "origin".to_owned(),
    };
    if !remotes.contains(&remote) {
        return Err(Error::NoRemote(remote));
    }
    let upstream_branch = upstream.filter(|(upstream_remote, _)| *upstream_remote == remote);
    Ok((
        remote,
        upstream_branch.map(|(_, name)| name).or(branch.clone()),
    ))
}

/// Fetches `base` and this run's stack branches from `remote`.
fn fetch_branches(
    state: &RunState,
    repo: &Repo,
    remote: &str,
    base: &str,
) -> Result<(LayerBase, HashMap<String, CommitId>), Error> {
    let prefix = layers::get_branch_prefix(state);
    let tracking_prefix = format!("refs/cantata/{}/stack/seen", state.id);
    let base_tracking_ref = format!("{tracking_prefix}/base");
    let branch_tracking_prefix = format!("{tracking_prefix}/branches");
    let refspecs = [
        format!("+refs/heads/{base}:{base_tracking_ref}"),
        format!("+refs/heads/{prefix}/*:{branch_tracking_prefix}/*"),
    ];
    let base_exists = !base.starts_with(&format!("{prefix}/"))
        && repo.is_branch_name(base)?
        && repo.fetch_refs(remote, &refspecs)?;
    let commit = repo
        .resolve_revision(&base_tracking_ref)?
        .filter(|_| base_exists);
    let layer_base = LayerBase {
        branch: base.to_owned(),
        commit: commit.ok_or_else(|| Error::BadBase {
            remote: remote.to_owned(),
            base: base.to_owned(),
        })?,
        is_shared: true,
    };
    let rename_ref =
        |(name, tip): (String, _)| (name.replacen(&branch_tracking_prefix, &prefix, 1), tip);
    Ok((
        layer_base,
        repo.list_refs(&branch_tracking_prefix)?
            .into_iter()
            .map(rename_ref)
            .collect(),
    ))
}

/// Fetches each branch's open pull request, or else the last one that cantata opened for it. A
/// closed pull request that only matches the branch name may belong to another run with the same
/// name.
fn fetch_pull_requests(
    forge: &Forge,
    forge_log: &ForgePushLog,
    layers: &[Layer],
) -> Result<HashMap<String, PullRequest>, Error> {
    let mut pull_requests = HashMap::new();
    for (name, branch) in &forge_log.branches {
        if let Some(number) = branch.pull_number {
            pull_requests.insert(name.clone(), forge.get_pull_request(number)?);
        }
    }
    let branch_names = layers.iter().map(|layer| &layer.branch);
    let branches_without_pull_request: HashSet<&String> = branch_names
        .filter(|name| !pull_requests.get(*name).is_some_and(PullRequest::is_open))
        .collect();
    if !branches_without_pull_request.is_empty() {
        let open_pull_requests = forge.list_open_pull_requests()?.into_iter();
        let matching_pull_requests = open_pull_requests.filter(|pull_request| {
            branches_without_pull_request.contains(&pull_request.head.branch)
        });
        pull_requests.extend(
            matching_pull_requests
                .map(|pull_request| (pull_request.head.branch.clone(), pull_request)),
        );
    }
    Ok(pull_requests)
}

impl StackReconciler<'_> {
    /// Adds a note for each commit, task or pull request that the stack omits.
    fn add_omission_notes(
        &mut self,
        layer_commits: &[LayerCommit],
        layers: &[Layer],
        remote: &str,
    ) -> Result<(), Error> {
        let run_commits: HashSet<&CommitId> = layer_commits
            .iter()
            .map(|layer_commit| &layer_commit.change.commit)
            .collect();
        let history = self
            .repo
            .list_commits(run_commits.iter().copied(), &self.base.commit)?;
        let unpushed_count = history
            .iter()
            .filter(|commit| !run_commits.contains(commit))
            .count();
        if unpushed_count > 0 {
            self.notes.push(format!(
                "The run is based on {} that {remote}/{} lacks. The stack omits that; push it \
                 first if the work needs it.",
                format_count(unpushed_count, "commit"),
                self.base.branch
            ));
        }
        let tasks = self.state.tasks.iter();
        let unlanded_tasks =
            tasks.filter(|task| !task.is_landed() && task.stage != TaskStage::Cancelled);
        if let unlanded_count @ 1.. = unlanded_tasks.count() {
            let tasks = format_count(unlanded_count, "task");
            self.notes
                .push(format!("Omitted: {tasks} that did not land."));
        }
        for name in self.forge_log.branches.keys() {
            if let Some(pull_request) = self
                .pull_requests
                .get(name)
                .filter(|pull_request| pull_request.is_open())
                && layers.iter().all(|layer| layer.branch != *name)
            {
                let url = &pull_request.html_url;
                self.notes.push(format!(
                    "The run no longer has the work of {name}. Close {url}"
                ));
            }
        }
        Ok(())
    }

    fn reconcile_layer(&mut self, layer: Layer) -> Result<StackEntry, Error> {
        let mut entry = StackEntry {
            base: self.next_base.branch.clone(),
            tasks: layer
                .commits
                .iter()
                .map(|layer_commit| layer_commit.task.clone())
                .collect(),
            title: escape::escape_title(&layer.title),
            action: StackAction::Merged,
            commit: None,
            as_checked: false,
            number: None,
            url: None,
            blocker: None,
            body: None,
            pull_request: None,
            remote_tip: self.tips.get(&layer.branch).cloned(),
            push: None,
            branch: layer.branch,
        };
        if let Some(pull_request) = self.pull_requests.remove(&entry.branch) {
            entry.set_pull_request(pull_request);
        }
        let record = self.forge_log.branches.get(&entry.branch);
        let pushes = record
            .map(|record| record.pushes.clone())
            .unwrap_or_default();
        let layer_commits = self.filter_unmerged_commits(&entry, layer.commits, &pushes)?;
        if layer_commits.is_empty() {
            return Ok(self.add_redundant_entry_note(entry));
        }
        if let Some(blocking_branch) = &self.blocking_branch {
            entry.action = StackAction::Blocked;
            entry.blocker = Some(format!("it is based on {blocking_branch}"));
            return Ok(entry);
        }
        let logged_push = pushes
            .iter()
            .rfind(|push| Some(&push.commit) == entry.remote_tip.as_ref());
        if entry.remote_tip.is_some() && logged_push.is_none() {
            return self.reconcile_diverged_branch(entry, &layer_commits, &pushes);
        }
        let Some(push) = restack_layer(self.repo, &layer_commits, &self.next_base, logged_push)?
        else {
            return Ok(self.add_redundant_entry_note(entry));
        };
        if let Some(closed_pull_request) = entry
            .pull_request
            .take_if(|pull_request| !pull_request.is_open())
        {
            let base = &closed_pull_request.base.branch;
            let url = &closed_pull_request.html_url;
            let is_base_deleted =
                self.forge_log.branches.contains_key(base) && !self.tips.contains_key(base);
            let reason = match closed_pull_request.merged_at {
                Some(_) => format!("was merged into {base}, yet {} lacks this work", entry.base),
                None if is_base_deleted => format!("is closed, and its base {base} is deleted"),
                None => {
                    let reason = "it was closed without being merged. Reopen it, or drop its work \
                               with `cantata reject --task`";
                    return Ok(self.block_entry(entry, StackAction::Closed, reason));
                }
            };
            self.notes
                .push(format!("{url} {reason}. A new one replaces it."));
            entry.number = None;
            entry.url = None;
        }
        entry.as_checked = push.is_as_checked(&layer_commits);
        self.finalize_entry(&mut entry, &layer_commits, Some(&push), push.commit.clone());
        entry.push = Some(push).filter(|push| entry.remote_tip.as_ref() != Some(&push.commit));
        entry.action = match (&entry.pull_request, &entry.push) {
            (None, _) => StackAction::Open,
            (_, Some(_)) => StackAction::Restack,
            _ if entry.needs_edit() => StackAction::Update,
            _ => StackAction::Unchanged,
        };
        Ok(entry)
    }

    /// Returns `entry`, whose changes are already in its base, and adds a note if its pull request
    /// is still open.
    fn add_redundant_entry_note(&mut self, entry: StackEntry) -> StackEntry {
        if let Some(pull_request) = entry
            .pull_request
            .as_ref()
            .filter(|pull_request| pull_request.is_open())
        {
            let base = &entry.base;
            let url = &pull_request.html_url;
            self.notes.push(format!(
                "{base} has all the changes of {url} already. Close it."
            ));
        }
        entry
    }

    /// The `layer_commits` that are merged neither into the base nor into a lower pull request.
    fn filter_unmerged_commits<'a>(
        &mut self,
        entry: &StackEntry,
        layer_commits: Vec<LayerCommit<'a>>,
        pushes: &[Push],
    ) -> Result<Vec<LayerCommit<'a>>, Error> {
        let mut merged_changes = &[][..];
        if let Some(pull_request) = &entry.pull_request
            && let Some(merged_at) = &pull_request.merged_at
        {
            let is_merged_into_base = pull_request.base.branch == self.base.branch;
            let lower_branch = self.merge_targets.get(&pull_request.base.branch);
            // A forge uses one timestamp format, which sorts lexicographically.
            if is_merged_into_base
                || lower_branch.is_some_and(|lower_merged_at| {
                    lower_merged_at
                        .as_ref()
                        .is_none_or(|lower_merged_at| lower_merged_at > merged_at)
                })
            {
                let merged_push = pushes
                    .iter()
                    .rfind(|push| push.commit == pull_request.head.sha);
                merged_changes = merged_push
                    .or(pushes.last())
                    .map_or(merged_changes, |push| &push.contents);
                self.merge_targets
                    .insert(entry.branch.clone(), Some(merged_at.clone()));
            }
            if is_merged_into_base {
                self.forge_log.merged.extend(merged_changes.iter().cloned());
            }
        }
        let mut unmerged_commits = Vec::new();
        for layer_commit in layer_commits {
            let change_key = layer_commit.get_change_key();
            if !merged_changes.contains(&change_key)
                && !self.forge_log.merged.contains(&change_key)
                && !self
                    .repo
                    .is_ancestor(&layer_commit.change.commit, &self.base.commit)?
            {
                unmerged_commits.push(layer_commit);
            }
        }
        Ok(unmerged_commits)
    }

    /// Reconciles a branch with commits that cantata did not push. The branch is not modified, and
    /// becomes the base of the next layer.
    fn reconcile_diverged_branch(
        &mut self,
        mut entry: StackEntry,
        layer_commits: &[LayerCommit],
        pushes: &[Push],
    ) -> Result<StackEntry, Error> {
        let is_open = entry
            .pull_request
            .as_ref()
            .is_some_and(PullRequest::is_open);
        let Some(tip) = entry
            .remote_tip
            .clone()
            .filter(|_| is_open && !pushes.is_empty())
        else {
            let reason = "someone else has pushed it, and no pull request of this run is open for it. \
                       Reopen that, or rename or delete the branch on the remote";
            return Ok(self.block_entry(entry, StackAction::Diverged, reason));
        };
        let mut ancestor_push = None;
        for push in pushes {
            if self.repo.is_ancestor(&push.commit, &tip)? {
                ancestor_push = Some(push);
            }
        }
        let layer_base = &self.next_base;
        // A branch that contains none of the logged commits was rebased by its owner.
        let is_current = match ancestor_push {
            Some(push) => layer_base.is_valid_parent(self.repo, &push.onto)?,
            None => layer_base.is_shared,
        } || self.repo.is_ancestor(&layer_base.commit, &tip)?;
        let name = &entry.branch;
        let base = &entry.base;
        self.notes.push(format!(
            "Someone else has pushed to {name}, so it is not updated."
        ));
        if !ancestor_push
            .or(pushes.last())
            .is_some_and(|push| push.contains_changes(layer_commits))
        {
            let reason = "the run has newer work for it than the branch has. Merge it manually";
            entry.blocker = Some(reason.to_owned());
        } else if let Some(push) = ancestor_push.filter(|_| !is_current) {
            entry.blocker = Some(format!(
                "it still shows changes from below. Rebase its commits after {} onto {base} and \
                 push; then stack again",
                push.onto.to_short_hash()
            ));
        } else if !is_current {
            entry.blocker = Some(format!("it is not on {base}. Rebase it, and stack again"));
        }
        entry.action = StackAction::Diverged;
        self.finalize_entry(&mut entry, layer_commits, None, tip);
        Ok(entry)
    }

    /// Sets the body of `entry`, whose branch will be at `commit`, and makes that branch the base
    /// of the next layer.
    fn finalize_entry(
        &mut self,
        entry: &mut StackEntry,
        layer_commits: &[LayerCommit],
        logged_push: Option<&Push>,
        commit: CommitId,
    ) {
        let text = body::format_body(
            self.state,
            self.spec.as_ref(),
            layer_commits,
            logged_push,
            &commit,
        );
        let old_body = entry
            .pull_request
            .as_ref()
            .and_then(|pull_request| pull_request.body.as_deref());
        entry.body = Some(body::splice_body(old_body.unwrap_or_default(), &text));
        entry.commit = Some(commit.clone());
        self.merge_targets.insert(entry.branch.clone(), None);
        self.next_base = LayerBase {
            branch: entry.branch.clone(),
            commit,
            is_shared: logged_push.is_none(),
        };
    }

    fn block_entry(&mut self, entry: StackEntry, action: StackAction, reason: &str) -> StackEntry {
        self.blocking_branch = Some(entry.branch.clone());
        StackEntry {
            action,
            blocker: Some(reason.to_owned()),
            ..entry
        }
    }
}
