//! The background job that builds a run's cache seed and prepares its worktrees.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::domain::run::{ConcurrencyGroup, RunState, Step, StepId, TaskStep};
use crate::engine::context::RunContext;
use crate::engine::seed_progress::SeedProgress;
use crate::engine::steps::{SeedBuilder, StepContext};

pub(super) struct SeedJob {
    pub progress: SeedProgress,
    worktree_count: watch::Sender<usize>,
    cancel: CancellationToken,
    done: CancellationToken,
}

impl SeedJob {
    /// Starts the job in `current` when the first turn is prepared, which is the first moment at which
    /// a run may execute code, and again if the settings have changed.
    pub(super) fn update_for_step(
        current: &mut Option<Self>,
        context: &Arc<RunContext>,
        state: &RunState,
        step_id: StepId,
        step: &Step,
    ) {
        match step {
            Step::Task(TaskStep::Prepare {
                built_on: Some(_), ..
            }) if state.definition.settings.workflow.one_shot.is_none() => {}
            // By now the tasks that started first have their worktrees, so only the others count.
            Step::Task(TaskStep::Turn { .. } | TaskStep::Prepare { .. })
                if let Some(job) = current =>
            {
                job.worktree_count
                    .send_replace(state.count_parallel_tasks());
                return;
            }
            _ => return,
        }
        let cancel = CancellationToken::new();
        let group = ConcurrencyGroup::CommitChecks;
        let step_context = StepContext::new(
            Arc::clone(context),
            state,
            step_id,
            &group,
            cancel.clone(),
            Vec::new(),
        );
        let inputs = step_context.format_seed_inputs();
        if current
            .as_ref()
            .is_some_and(|job| job.progress.inputs == inputs)
        {
            return;
        }
        let previous_done = current.take().map(Self::cancel_job);
        let (builder, progress) = SeedBuilder::new(step_context, state);
        let (worktree_count, count_receiver) = watch::channel(0);
        let done = CancellationToken::new();
        let done_guard = done.clone().drop_guard();
        tokio::spawn(async move {
            if let Some(previous_done) = previous_done {
                previous_done.cancelled().await;
            }
            builder.run_until_cancelled(count_receiver).await;
            drop(done_guard);
        });
        *current = Some(Self {
            progress,
            worktree_count,
            cancel,
            done,
        });
    }

    /// Returns a token that is cancelled when the job's processes have exited.
    pub(super) fn cancel_job(self) -> CancellationToken {
        self.cancel.cancel();
        self.done
    }
}
