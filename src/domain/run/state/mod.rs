//! The state of a run: the fold of its journal.

pub(super) mod agent_selection;
pub(super) mod apply;
pub(super) mod barriers;
pub(super) mod checks;
pub(super) mod decision_log;
pub(super) mod estimate;
pub(super) mod flags;
pub(super) mod gate;
mod parts;
pub(super) mod proposal_summary;
pub(super) mod review;
pub(super) mod revision;
pub(super) mod status;
pub(super) mod validation;
pub(super) mod workflow;

use self::parts::{BudgetState, CheckCache, CommitHistory, Inbox, PhaseGates, StepTable};
use crate::domain::run::{PendingAccept, RunMode, TaskAttempts, TaskStep};
use std::borrow::Cow;

use super::{
    CheckDiscovery, ConcurrencyGroup, InboxItem, InboxSubject, Millis, RecordedAnswer,
    RunDefinition, RunStatus, Settings, Step, SystemTask, TaskStage, TaskState, ValidationState,
    WorkCommit,
};
use crate::base::id::{CommitId, RunId, TaskId};
use crate::domain::plan::{Graph, Plan, PlanError, Task};

/// The delay before each retry of a step that had a transient error, in milliseconds.
pub(super) const RETRY_DELAYS: [Millis; 3] = [1_000, 2_000, 4_000];

/// The attempt limit of a task that writes a document.
const DOCUMENT_ATTEMPT_LIMIT: u32 = 4;

/// The state of a run. A task's index is the same in `definition.plan.tasks`, `graph` and `tasks`.
#[derive(Clone, Debug, PartialEq)]
pub struct RunState {
    pub id: RunId,
    pub definition: RunDefinition,
    /// The plan as defined in its file, without the tasks that the run or `add` inserted.
    pub listed_plan: Plan,
    pub graph: Graph,
    pub tasks: Vec<TaskState>,
    pub mode: RunMode,
    pub status: RunStatus,
    pub started_at: Millis,
    pub updated_at: Millis,
    /// The indexes of the queued tasks, head first.
    pub merge_queue: Vec<usize>,
    pub pending_accept: Option<PendingAccept>,
    pub validation: ValidationState,
    pub decision_log: Vec<RecordedAnswer>,
    pub history: CommitHistory,
    pub inbox: Inbox,
    pub steps: StepTable,
    pub check_cache: CheckCache,
    pub gates: PhaseGates,
    pub budget: BudgetState,
}

impl RunState {
    pub fn new(
        id: RunId,
        definition: RunDefinition,
        started_at: Millis,
    ) -> Result<Self, PlanError> {
        let mut listed_plan = definition.plan.clone();
        listed_plan.tasks.retain(|task| {
            !definition
                .settings
                .workflow
                .system_tasks
                .contains_key(&task.id)
        });
        let create_task_state = |task| TaskState::new(task, &definition.settings);
        let mut state = Self {
            id,
            listed_plan,
            graph: Graph::new(&definition.plan)?,
            tasks: definition
                .plan
                .tasks
                .iter()
                .map(create_task_state)
                .collect(),
            mode: RunMode::Active,
            status: RunStatus::Running,
            started_at,
            updated_at: started_at,
            merge_queue: Vec::new(),
            pending_accept: None,
            validation: ValidationState::default(),
            decision_log: Vec::new(),
            history: CommitHistory::new(definition.base.clone()),
            inbox: Inbox::default(),
            steps: StepTable::default(),
            check_cache: CheckCache::default(),
            gates: PhaseGates::default(),
            budget: BudgetState::default(),
            definition,
        };
        state.compute_barriers();
        Ok(state)
    }

    /// The task as the plan describes it.
    pub fn get_task(&self, index: usize) -> &Task {
        &self.definition.plan.tasks[index]
    }

    pub fn get_task_id(&self, index: usize) -> TaskId {
        self.get_task(index).id.clone()
    }

    /// Returns the settings for the task's commit. Checks that the commit introduces apply only to
    /// it until it lands.
    pub fn get_task_settings(&self, index: usize) -> Cow<'_, Settings> {
        let settings = &self.definition.settings;
        let discovered_commands = self.tasks[index]
            .get_latest_commit()
            .and_then(|task_commit| task_commit.discovered_commands.as_ref());
        discovered_commands
            .filter(|_| settings.check_discovery != CheckDiscovery::Finished)
            .map_or(Cow::Borrowed(settings), |discovered_commands| {
                Cow::Owned(settings.with_discovered_commands(discovered_commands))
            })
    }

    /// The work of each task that has been accepted onto a user's branch, oldest first.
    pub fn get_accepted_work(&self) -> Vec<(TaskId, WorkCommit)> {
        let get_work = |&index: &usize| {
            Some((
                self.get_task_id(index),
                self.tasks[index].commit.work.clone()?,
            ))
        };
        self.history.accepted.iter().filter_map(get_work).collect()
    }

    /// The branch that holds the result.
    pub fn get_branch_name(&self) -> String {
        format!("cantata/{}", self.id)
    }

    /// The newest landed commit.
    pub fn get_tip(&self) -> &CommitId {
        let last_commit = self
            .history
            .landed
            .last()
            .and_then(|&index| self.tasks[index].get_landed_commit());
        last_commit.unwrap_or(&self.history.base)
    }

    /// Returns the running step of the task at `index`.
    pub fn get_step(&self, index: usize) -> Option<&TaskStep> {
        match self.steps.running.get(&self.get_task_group(index))? {
            (_, Step::Task(step)) => Some(step),
            _ => None,
        }
    }

    pub(super) fn get_task_group(&self, index: usize) -> ConcurrencyGroup {
        ConcurrencyGroup::Task(self.get_task_id(index))
    }

    /// Whether the task's agent is waiting for the user.
    pub fn is_agent_blocked(&self, task: &TaskId) -> bool {
        let is_blocking_item =
            |item: &InboxItem| item.blocks_agent() && item.task.as_ref() == Some(task);
        self.inbox.items.iter().any(is_blocking_item)
    }

    pub fn has_task_item(&self, task: &TaskId) -> bool {
        self.inbox
            .items
            .iter()
            .any(|item| item.task.as_ref() == Some(task))
    }

    pub(super) fn has_item(&self, subject: &InboxSubject) -> bool {
        self.inbox.items.iter().any(|item| item.subject == *subject)
    }

    /// Returns the reset time of the usage limit of the task's agent, if that limit is reached.
    pub fn get_usage_limit_reset(&self, index: usize) -> Option<Millis> {
        if self.budget.usage_limits.is_empty() {
            return None;
        }
        self.budget
            .usage_limits
            .get(&self.get_agent_name(index))
            .copied()
    }

    /// Returns the next time after `now` at which the run needs an [`super::Input::Tick`].
    pub fn get_next_wakeup(&self, now: Millis) -> Option<Millis> {
        let delays = self
            .steps
            .delays
            .keys()
            .filter_map(|group| self.get_retry_time(group, now));
        let limits = self
            .budget
            .usage_limits
            .values()
            .copied()
            .filter(|&until| until > now);
        delays.chain(limits).min()
    }

    /// Returns the end of the retry delay of `group`, if it is after `now`. A time beyond the
    /// longest delay means that the clock was set back, and is ignored.
    pub(super) fn get_retry_time(&self, group: &ConcurrencyGroup, now: Millis) -> Option<Millis> {
        let (_, until) = self.steps.delays.get(group)?;
        (1..=RETRY_DELAYS[2])
            .contains(&until.saturating_sub(now))
            .then_some(*until)
    }

    /// Whether the run needs an engine: it is executing steps, or is waiting for a user decision.
    pub fn is_live(&self) -> bool {
        let is_running = matches!(self.status, RunStatus::Running | RunStatus::Waiting);
        (is_running && self.mode == RunMode::Active)
            || !self.steps.running.is_empty()
            || self.is_busy()
    }

    /// Whether a step that affects the run's status is running or due. A turn that waits for the
    /// user does not count, nor do validation and a repeated final check that delays no task.
    pub fn is_busy(&self) -> bool {
        let affects_status = |step: &Step| match step {
            Step::Task(TaskStep::Turn { task, .. }) => !self.is_agent_blocked(task),
            // A queued task may need a baseline check, which waits for this step to end.
            Step::Verify { commit } => {
                self.has_pending_checks(commit) || !self.merge_queue.is_empty()
            }
            Step::Validate { .. } => false,
            _ => true,
        };
        let needs_save =
            |index: usize| self.tasks[index].worktree.is_dirty && self.get_step(index).is_none();
        self.steps
            .running
            .values()
            .any(|(_, step)| affects_status(step))
            || self.pending_accept.is_some()
            || (self.history.published_tip.as_ref() != Some(self.get_tip())
                && !self.has_item(&InboxSubject::Branch))
            || (0..self.tasks.len()).any(needs_save)
    }

    /// Returns the tasks that must land before the task at `index`.
    pub(super) fn get_prerequisites(&self, index: usize) -> impl Iterator<Item = usize> {
        let built_on = self.tasks[index].worktree.built_on.iter();
        let built_on = built_on.filter_map(|(task, _)| self.graph.get_index(task));
        self.graph
            .get_parents(index)
            .iter()
            .copied()
            .chain(built_on)
            .chain(self.get_barriers(index))
    }
}

impl TaskState {
    pub(super) fn new(task: &Task, settings: &Settings) -> Self {
        let writes_document = matches!(
            settings.workflow.system_tasks.get(&task.id),
            Some(SystemTask::Write { .. })
        );
        Self {
            stage: if task.done {
                TaskStage::Done
            } else {
                TaskStage::Agent
            },
            attempts: TaskAttempts {
                limit: if writes_document {
                    DOCUMENT_ATTEMPT_LIMIT
                } else {
                    settings.attempts
                },
                ..TaskAttempts::default()
            },
            writes_document,
            ..Self::default()
        }
    }
}
