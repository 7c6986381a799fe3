//! Builds a run's cache seed in the background, and then prepares worktrees for its later tasks.
//!
//! This is no step of the state machine: it decides nothing, and if it fails or is cancelled, each
//! worktree runs setup and builds by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::recorder::OutputRecorder;
use super::{Result, StepContext, StepError};
use crate::base::id::CommitId;
use crate::config::host::HostConfig;
use crate::domain::run::RunState;
use crate::engine::seed_progress::{SeedProgress, SeedStatus};
use crate::infra::git::{SeedStage, Worktree};
use crate::infra::process::Command;

/// If a task waits for the seed, a check that has written no build cache for this long is
/// terminated: it is running tests, which add nothing to the seed.
const BUILD_IDLE_TIMEOUT: Duration = Duration::from_secs(20);
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct SeedBuilder {
    step: StepContext,
    commit: CommitId,
    checks: Vec<String>,
    status: watch::Sender<SeedStatus>,
    waiter_count: Arc<AtomicUsize>,
}

impl SeedBuilder {
    /// Returns the builder of the seed for the tip of `state`, and the handle that steps wait on.
    pub(crate) fn new(step: StepContext, state: &RunState) -> (Self, SeedProgress) {
        let (status, receiver) = watch::channel(SeedStatus::Installing);
        let progress = SeedProgress {
            inputs: step.format_seed_inputs(),
            status: receiver,
            waiter_count: Arc::default(),
        };
        let builder = Self {
            step: step.with_worktree_suffix("seed"),
            commit: state.get_tip().clone(),
            checks: state.definition.settings.get_all_checks().to_vec(),
            status,
            waiter_count: Arc::clone(&progress.waiter_count),
        };
        (builder, progress)
    }

    /// Builds the seed, and then keeps `worktree_count` worktrees ready until it is cancelled.
    pub(crate) async fn run_until_cancelled(self, mut worktree_count: watch::Receiver<usize>) {
        let mut key = None;
        if self.step.can_use_seed() {
            if let Err(error) = self.build_seed(&mut key).await {
                tracing::info!(?error, "the cache seed is incomplete");
            }
            self.release_worktree().await;
        }
        self.status.send_replace(SeedStatus::Finished(key.clone()));
        let pool = self.step.context.engine.pool.clone();
        let _ = self
            .step
            .context
            .run_git(move |_| {
                pool.prune_seeds(Duration::MAX)?;
                pool.empty_trash()
            })
            .await;
        loop {
            let count = *worktree_count.borrow_and_update();
            if let Err(error) = self.prepare_worktrees(count, key.as_deref()).await {
                return tracing::info!(?error, "no more worktrees are prepared in advance");
            }
            let change = self
                .step
                .cancel
                .run_until_cancelled(worktree_count.changed());
            if !matches!(change.await, Some(Ok(()))) {
                return;
            }
        }
    }

    /// Sets `usable_key` as soon as the seed has a stage that worktrees can restore.
    async fn build_seed(&self, usable_key: &mut Option<String>) -> Result<()> {
        let step = &self.step;
        let commit = self.commit.clone();
        let inputs = step.format_seed_inputs();
        let is_local = step.host_config.is_local();
        let lookup = step.context.run_git(move |context| {
            let mut inputs = vec![inputs];
            let python = context.environment.get_python().filter(|_| is_local);
            inputs.extend(python.map(|python| python.fingerprint.clone()));
            let key = context.repo.compute_seed_key(&commit, &inputs)?;
            Ok((context.engine.pool.find_seed(&context.repo, &key), key))
        });
        let (stage, key) = lookup.await?;
        *usable_key = stage.map(|_| key.clone());
        if stage == Some(SeedStage::Built) {
            return Ok(());
        }
        let worktree = step.checkout_commit(&self.commit).await?;
        let mut recorder = step.create_recorder("seed").await;
        if stage.is_some() {
            step.restore_seed(&worktree, &key).await?;
        } else if !is_local {
            // The container's home directory may contain the files of an earlier task's agent.
            step.run_in_worktree(&worktree, Worktree::delete_home_directory)
                .await?;
        }
        step.run_in_worktree(&worktree, Worktree::touch_stale_sources)
            .await?;
        step.run_setup_commands(&worktree, &mut recorder).await?;
        let has_build = step.is_mounted() && !self.checks.is_empty();
        let first_stage = if has_build {
            SeedStage::Installed
        } else {
            SeedStage::Built
        };
        let stage = self.capture_seed(&worktree, &key, first_stage).await?;
        *usable_key = Some(key.clone());
        if stage == SeedStage::Installed {
            self.status.send_replace(SeedStatus::Building(key.clone()));
            for command in &self.checks {
                self.run_build(command, &worktree, &mut recorder).await?;
            }
            self.capture_seed(&worktree, &key, SeedStage::Built).await?;
        }
        Ok(())
    }

    /// Runs the check `command` for the caches that it writes. Its result is ignored.
    async fn run_build(
        &self,
        command: &str,
        worktree: &Worktree,
        recorder: &mut OutputRecorder,
    ) -> Result<()> {
        let mut step = self.step.clone();
        step.cancel = self.step.cancel.child_token();
        let started_at = Instant::now();
        let terminate_when_idle = async {
            loop {
                tokio::time::sleep(IDLE_POLL_INTERVAL).await;
                if started_at.elapsed() >= BUILD_IDLE_TIMEOUT
                    && self.waiter_count.load(Ordering::Relaxed) > 0
                    && self.is_build_idle(worktree).await
                {
                    step.cancel.cancel();
                }
            }
        };
        let shell_command = Command::from_shell_line(command, worktree.get_path());
        let result = tokio::select! {
            result = step.execute_check(command, shell_command, worktree, recorder) => result,
            result = terminate_when_idle => result,
        };
        let was_idle = step.cancel.is_cancelled() && !self.step.cancel.is_cancelled();
        if was_idle { Ok(()) } else { result.map(drop) }
    }

    async fn is_build_idle(&self, worktree: &Worktree) -> bool {
        let rules = self.step.ignored_file_rules.clone();
        let latest_time = (self.step).run_in_worktree(worktree, move |worktree| {
            worktree.find_latest_build_time(&rules)
        });
        latest_time.await.is_ok_and(|time| {
            time.is_none_or(|time| time.elapsed().unwrap_or(Duration::MAX) >= BUILD_IDLE_TIMEOUT)
        })
    }

    async fn capture_seed(
        &self,
        worktree: &Worktree,
        key: &str,
        stage: SeedStage,
    ) -> Result<SeedStage> {
        let pool = self.step.context.engine.pool.clone();
        let rules = self.step.ignored_file_rules.clone();
        let has_common_path = self.step.is_mounted();
        let key = key.to_owned();
        let capture = move |worktree: &Worktree| {
            pool.capture_seed(worktree, &rules, &key, stage, has_common_path)
        };
        self.step.run_in_worktree(worktree, capture).await
    }

    /// Creates or seeds free worktrees, one at a time, until the pool has `count` usable ones.
    async fn prepare_worktrees(&self, count: usize, key: Option<&str>) -> Result<()> {
        let step = &self.step;
        if matches!(step.host_config, HostConfig::Kubernetes(_)) {
            return Ok(());
        }
        for _ in 0..count {
            let context = &step.context;
            let owner = step.format_worktree_owner();
            if step.cancel.is_cancelled()
                || !(context.engine.pool).reserve_spare_slot(&context.repo, &owner, count, key)?
            {
                break;
            }
            let preparation = async {
                let worktree = step.checkout_commit(&self.commit).await?;
                match key {
                    Some(key) => step.restore_seed(&worktree, key).await,
                    None => Ok(()),
                }
            };
            let result = preparation.await;
            self.release_worktree().await;
            result?;
        }
        Ok(())
    }

    async fn release_worktree(&self) {
        let owner = self.step.format_worktree_owner();
        self.step.context.release_worktree_by_owner(owner).await;
    }
}

impl StepContext {
    /// The settings on which a seed depends. A step uses only a seed that has the same ones.
    pub(crate) fn format_seed_inputs(&self) -> String {
        let mount_point =
            (self.is_mounted()).then(|| self.context.repo.get_checkout().to_string_lossy());
        let image = match &self.host_config {
            HostConfig::Container(container) => Some(&container.image),
            HostConfig::Local | HostConfig::Kubernetes(_) => None,
        };
        let inputs = (
            mount_point,
            image,
            &self.setup,
            &self.ignored_file_rules.cache,
        );
        serde_json::json!(inputs).to_string()
    }

    /// Whether worktrees have caches that a copy can replace.
    ///
    /// A pod keeps its caches to itself. With no common path, only the packages of npm and Yarn
    /// are valid in another worktree.
    fn can_use_seed(&self) -> bool {
        let is_worktree_specific = self.setup.iter().any(|line| line.contains("CANTATA_"));
        let installs_node_packages = (self.setup.iter())
            .flat_map(|line| line.split_whitespace())
            .any(|word| ["npm", "yarn"].contains(&word));
        self.has_caches()
            && !is_worktree_specific
            && !matches!(self.host_config, HostConfig::Kubernetes(_))
            && (self.is_mounted() || installs_node_packages)
    }

    /// Waits until the run's seed has reached `stage`, and gives `worktree` its caches.
    pub(super) async fn apply_seed(
        &self,
        worktree: &Worktree,
        stage: SeedStage,
        recorder: &mut OutputRecorder,
    ) -> Result<()> {
        let has_open_shell =
            (self.context.engine.shells).contains_owner(&self.format_worktree_owner());
        let progress = self.seed.as_ref().filter(|progress| {
            self.can_use_seed() && !has_open_shell && progress.inputs == self.format_seed_inputs()
        });
        let Some(progress) = progress else {
            return Ok(());
        };
        if stage == SeedStage::Installed
            && self.setup.is_empty()
            && !progress.has_reached(SeedStage::Built)
        {
            return Ok(());
        }
        if !progress.has_reached(stage) {
            recorder.print_notice(match stage {
                SeedStage::Installed => {
                    "Waiting for setup on the base commit, which all tasks share"
                }
                SeedStage::Built => {
                    "Waiting for the build of the base commit, which all tasks share"
                }
            });
        }
        let key = self
            .cancel
            .run_until_cancelled(progress.wait_for_stage(stage));
        match key.await.ok_or_else(StepError::from_cancellation)? {
            Some(key) => self.restore_seed(worktree, &key).await,
            None => Ok(()),
        }
    }

    /// A failure, such as a full disk, leaves the worktree in a state from which setup recovers.
    async fn restore_seed(&self, worktree: &Worktree, key: &str) -> Result<()> {
        let pool = self.context.engine.pool.clone();
        let rules = self.ignored_file_rules.clone();
        let key = key.to_owned();
        self.run_in_worktree(worktree, move |worktree| {
            if let Err(error) = pool.restore_seed(worktree, &rules, &key) {
                tracing::warn!(%error, "the cache seed was not restored");
            }
            Ok(())
        })
        .await
    }
}
