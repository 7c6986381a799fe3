//! The context of a running step: its worktree, its settings and the spawners for its programs.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::{Result, StepError};
use crate::base::id::{CommitId, TaskId, TreeId};
use crate::config::agent::{AgentKind, SandboxAllowlist};
use crate::config::host::HostConfig;
use crate::domain::run::{ConcurrencyGroup, RunState, SandboxStatus, StepId};
use crate::engine::context::RunContext;
use crate::engine::isolation::sandbox::AgentAccess;
use crate::engine::isolation::{IsolationRequest, pods, sandbox};
use crate::engine::seed_progress::SeedProgress;
use crate::engine::steps::recorder::OutputRecorder;
use crate::engine::{isolation, names};
use crate::infra::git::{CommitHooks, IgnoredFileRules, Worktree};
use crate::infra::process::ProcessSpawner;

#[derive(Clone)]
pub(crate) struct StepContext {
    pub context: Arc<RunContext>,
    pub step_id: StepId,
    pub task: Option<TaskId>,
    pub cancel: CancellationToken,
    pub ignored_file_rules: IgnoredFileRules,
    pub(super) is_confined: bool,
    pub(super) host_config: HostConfig,
    allowlist: SandboxAllowlist,
    /// The timeout of each command.
    pub(super) timeout: Option<Duration>,
    pub(super) setup: Vec<String>,
    /// `None` if the step must not use the run's cache seed.
    pub seed: Option<SeedProgress>,
    /// Whether a hook, a check or setup reads the files that this step checks out.
    pub(super) needs_exact_bytes: bool,
    pending_releases: Vec<CancellationToken>,
    /// The suffix of the worktree's owner id, if the step uses a secondary worktree.
    worktree_suffix: Option<String>,
}

impl StepContext {
    pub(crate) fn new(
        context: Arc<RunContext>,
        state: &RunState,
        step_id: StepId,
        group: &ConcurrencyGroup,
        cancel: CancellationToken,
        pending_releases: Vec<CancellationToken>,
    ) -> Self {
        let task = match group {
            ConcurrencyGroup::Task(task) => Some(task.clone()),
            _ => None,
        };
        let index = task.as_ref().and_then(|task| state.graph.get_index(task));
        let settings = index.map_or(Cow::Borrowed(&state.definition.settings), |index| {
            state.get_task_settings(index)
        });
        let ignored_file_rules = context.get_ignored_file_rules(&settings);
        if settings.sandbox == SandboxStatus::Waived {
            sandbox::save_waiver();
        }
        Self {
            context,
            step_id,
            task,
            cancel,
            ignored_file_rules,
            is_confined: !matches!(settings.sandbox, SandboxStatus::Off | SandboxStatus::Waived),
            host_config: settings.host.clone(),
            allowlist: settings.sandbox_allowlist.clone(),
            timeout: settings.timeout_ms.map(Duration::from_millis),
            setup: settings.setup.clone(),
            seed: None,
            needs_exact_bytes: true,
            pending_releases,
            worktree_suffix: None,
        }
    }

    pub(super) fn format_worktree_owner(&self) -> String {
        let primary_owner = names::format_worktree_owner(&self.context.run, self.task.as_ref());
        self.worktree_suffix
            .as_ref()
            .map_or(primary_owner.clone(), |worktree_suffix| {
                format!(
                    "{primary_owner}/{}",
                    crate::base::id::to_slug(worktree_suffix)
                )
            })
    }

    /// Returns a copy of this context that uses the secondary worktree `worktree_suffix`.
    pub(super) fn with_worktree_suffix(&self, worktree_suffix: &str) -> Self {
        Self {
            worktree_suffix: Some(worktree_suffix.to_owned()),
            ..self.clone()
        }
    }

    /// Adapts this context to a worktree that the user will open locally. On Kubernetes setup is
    /// skipped, because its output would remain in the pod.
    pub(super) fn into_user_context(self) -> Self {
        match self.host_config {
            HostConfig::Kubernetes(_) => Self {
                host_config: HostConfig::Local,
                setup: Vec::new(),
                ..self
            },
            _ => self,
        }
    }

    pub(super) async fn create_recorder(&self, title: &'static str) -> OutputRecorder {
        let context = &self.context;
        let pane = match &self.task {
            Some(task) => Some(context.engine.open_pane(&context.run, task).await),
            None => None,
        };
        OutputRecorder::new(
            context
                .engine
                .store
                .get_task_log(&context.run, self.task.as_ref()),
            pane,
            self.step_id,
            title,
        )
    }

    /// Creates the directory, outside the worktree, for the files of the agent of `task`.
    pub(super) fn create_scratch_directory(&self, task: &TaskId) -> std::io::Result<PathBuf> {
        let directory =
            names::get_prompt_directory(&self.context.engine.data_directory, &self.context.run);
        let directory = directory.join("tasks").join(task.to_slug());
        std::fs::create_dir_all(&directory)?;
        // Remove symlinks, through which a sandboxed agent could redirect the engine's writes to
        // any file.
        for entry in ignore::WalkBuilder::new(&directory)
            .standard_filters(false)
            .max_depth(Some(2))
            .build()
            .flatten()
        {
            if entry.path_is_symlink() {
                std::fs::remove_file(entry.path())?;
            }
        }
        Ok(directory)
    }

    /// Builds the spawner for an agent of `kind` that works in `worktree`.
    pub(super) fn build_agent_spawner(
        &self,
        kind: AgentKind,
        worktree: &Worktree,
        scratch_directory: &Path,
        output_file: Option<&Path>,
    ) -> std::io::Result<ProcessSpawner> {
        let directories = [scratch_directory]
            .into_iter()
            .chain(output_file.and_then(Path::parent));
        let agent_access = AgentAccess {
            kind,
            directories: directories.collect(),
        };
        self.build_worktree_spawner(worktree, None, Some(&agent_access))
    }

    /// Builds the spawner for an agent that only answers an LLM query, possibly during another
    /// agent's turn.
    pub(super) fn build_query_spawner(
        &self,
        kind: AgentKind,
        scratch_directory: &Path,
    ) -> std::io::Result<ProcessSpawner> {
        let context = &self.context;
        let directories = vec![scratch_directory];
        self.build_spawner(&IsolationRequest {
            worktree: (context
                .engine
                .pool
                .find_worktree(&context.repo, &self.format_worktree_owner()))
            .as_ref(),
            is_query_only: true,
            hooks: None,
            agent_access: Some(&AgentAccess { kind, directories }),
        })
    }

    /// Builds the spawner for a program that runs in `worktree`.
    pub(super) fn build_worktree_spawner(
        &self,
        worktree: &Worktree,
        hooks: Option<&CommitHooks>,
        agent_access: Option<&AgentAccess>,
    ) -> std::io::Result<ProcessSpawner> {
        self.build_spawner(&IsolationRequest {
            worktree: Some(worktree),
            is_query_only: false,
            hooks,
            agent_access,
        })
    }

    fn build_spawner(&self, request: &IsolationRequest) -> std::io::Result<ProcessSpawner> {
        tokio::task::block_in_place(|| {
            if self.is_confined {
                isolation::build_confined_spawner(
                    &self.context,
                    &self.host_config,
                    &self.allowlist,
                    request,
                )
            } else {
                isolation::build_unconfined_spawner(&self.context, request)
            }
        })
    }

    /// Identifies the inputs of setup other than its commands and the worktree's files. When the
    /// key changes, setup runs again.
    pub(super) fn get_setup_key(&self, worktree: &Worktree) -> Vec<String> {
        let context = &self.context;
        let python = (context.environment.get_python()).filter(|_| self.host_config.is_local());
        let python = python.map(|python| python.fingerprint.clone());
        let image_or_pod_name = isolation::get_image_or_pod_name(
            &self.host_config,
            &context.engine.data_directory,
            worktree,
        );
        image_or_pod_name.into_iter().chain(python).collect()
    }

    /// Whether programs see their worktree at the checkout's path.
    pub(super) fn is_mounted(&self) -> bool {
        self.is_confined
            && isolation::is_mounted_at_checkout(&self.context, &self.host_config, &self.allowlist)
    }

    /// Whether setup or a build can leave files that a later build reuses.
    pub(super) fn has_caches(&self) -> bool {
        !self.setup.is_empty()
            || !self.ignored_file_rules.cache.is_empty()
            || self.context.environment.has_private_directories()
    }

    /// Acquires the step's worktree, and sets its HEAD to `head` and its files to `tree`.
    pub(super) async fn checkout_tree(&self, head: CommitId, tree: TreeId) -> Result<Worktree> {
        let owner = self.format_worktree_owner();
        let ignored_file_rules = self.ignored_file_rules.clone();
        if self
            .context
            .engine
            .pool
            .find_worktree(&self.context.repo, &owner)
            .is_none()
        {
            let mut pending_releases: FuturesUnordered<_> = self
                .pending_releases
                .iter()
                .map(CancellationToken::cancelled)
                .collect();
            while !self.context.engine.pool.has_free_slot()
                && pending_releases.next().await.is_some()
            {}
        }
        let is_mounted = self.is_mounted();
        let needs_exact_bytes = self.needs_exact_bytes;
        let pending_checkout = self.context.run_git(move |context| {
            let worktree = context
                .engine
                .pool
                .acquire_worktree(&context.repo, &owner, &head)?;
            let has_open_shell = context.engine.shells.contains_owner(&owner);
            let mut handle = if has_open_shell {
                worktree.clone()
            } else {
                worktree.with_scan_cache()
            };
            if !needs_exact_bytes {
                handle = handle.without_byte_verification();
            }
            handle.checkout_tree(
                &head,
                &tree,
                &ignored_file_rules,
                &context.format_rescue_prefix(),
            )?;
            worktree.set_mount_point(
                is_mounted.then(|| context.repo.get_checkout()),
                &ignored_file_rules,
            )?;
            Ok(worktree)
        });
        let worktree = pending_checkout.await?;
        if let HostConfig::Kubernetes(cluster) = &self.host_config {
            let pending_pod = pods::open_pod(&self.context, cluster, &worktree);
            let pod_result = self.cancel.run_until_cancelled(pending_pod).await;
            let to_step_error = |error: crate::infra::kubernetes::PodError| {
                StepError::from_message(&error, error.transient)
            };
            pod_result
                .ok_or_else(StepError::from_cancellation)?
                .map_err(to_step_error)?;
        }
        Ok(worktree)
    }

    /// Returns the step's worktree with `commit` checked out.
    pub(super) async fn checkout_commit(&self, commit: &CommitId) -> Result<Worktree> {
        let head = commit.clone();
        let tree = self
            .context
            .run_git(move |context| context.repo.get_tree(&head));
        self.checkout_tree(commit.clone(), tree.await?).await
    }

    /// Runs `operation` with `worktree` on a blocking thread.
    pub(super) async fn run_in_worktree<T: Send + 'static>(
        &self,
        worktree: &Worktree,
        operation: impl FnOnce(&Worktree) -> crate::infra::git::Result<T> + Send + 'static,
    ) -> Result<T> {
        let worktree = worktree.clone();
        Ok(self.context.run_git(move |_| operation(&worktree)).await?)
    }
}
