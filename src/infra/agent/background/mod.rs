//! Decides whether a turn ends when the model is idle and background tasks are still running.

mod jobs;
mod shell;
mod supervisor;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::base::text::{format_duration, to_single_line, truncate_to_width};
pub(super) use supervisor::Supervisor;

/// The delay before the model is asked whether it still requires a running command.
const REMINDER_DELAY: Duration = Duration::from_mins(2);

/// A command, monitor or subagent that continues to run after its tool call has returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct BackgroundTask {
    pub id: String,
    /// The shell command, or a subagent's description.
    pub description: String,
    pub kind: TaskKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TaskKind {
    Command,
    /// A command that never exits.
    Server,
    /// A command whose processes are in a container or a pod, where its exit cannot be observed.
    Unobservable,
    /// A subagent exits by itself and is monitored through its events, so it has no timeout.
    Subagent,
}

impl BackgroundTask {
    pub(super) fn from_command(id: &str, command: &str) -> Self {
        Self {
            id: id.to_owned(),
            description: command.to_owned(),
            kind: if shell::is_server(command) {
                TaskKind::Server
            } else {
                TaskKind::Command
            },
        }
    }

    pub(super) fn from_subagent(id: &str, description: &str) -> Self {
        Self {
            id: id.to_owned(),
            description: description.to_owned(),
            kind: TaskKind::Subagent,
        }
    }

    fn is_awaitable(&self) -> bool {
        matches!(self.kind, TaskKind::Command | TaskKind::Subagent)
    }
}

/// The tasks' descriptions, quoted and on one line.
fn format_tasks<'a>(tasks: impl IntoIterator<Item = &'a BackgroundTask>) -> String {
    let quote_description = |task: &BackgroundTask| {
        format!(
            "`{}`",
            truncate_to_width(&to_single_line(&task.description), 200)
        )
    };
    Vec::from_iter(tasks.into_iter().map(quote_description)).join(", ")
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// No background task prevents the turn from ending.
    Continue,
    Wait,
    /// Send this message to the model, which continues the turn.
    Prompt(String),
    /// End the turn as unfinished, for this reason.
    Timeout(String),
}

struct WaitPolicy {
    timeout: Option<Duration>,
    /// By task id, when the model first became idle with the task running.
    wait_start_times: HashMap<String, Instant>,
    reminded_ids: HashSet<String>,
    /// The tasks that were running when the policy last decided to wait.
    awaited_tasks: Vec<BackgroundTask>,
}

impl WaitPolicy {
    pub(crate) fn new(timeout: Option<Duration>) -> Self {
        Self {
            timeout,
            wait_start_times: HashMap::new(),
            reminded_ids: HashSet::new(),
            awaited_tasks: Vec::new(),
        }
    }

    /// Records that the model is active, so that it needs no notification when a task ends.
    pub(crate) fn record_activity(&mut self) {
        self.awaited_tasks.clear();
    }

    /// Records tasks that ended after the model's last tool call and were not reported to the
    /// model.
    pub(crate) fn record_ended_tasks(&mut self, mut tasks: Vec<BackgroundTask>) {
        tasks.retain(|task| task.is_awaitable() && !self.awaited_tasks.contains(task));
        self.awaited_tasks.append(&mut tasks);
    }

    /// Whether the wait for a command began less than [`REMINDER_DELAY`] before `now`.
    pub(crate) fn is_wait_recent(&self, now: Instant) -> bool {
        (self.wait_start_times.values()).any(|start| now - *start < REMINDER_DELAY)
    }

    /// Decides the next action for an idle model, given the tasks in `running_tasks` at time `now`.
    pub(crate) fn decide_next_action(
        &mut self,
        running_tasks: &[BackgroundTask],
        now: Instant,
    ) -> Decision {
        let mut ended_tasks = std::mem::take(&mut self.awaited_tasks);
        ended_tasks.retain(|task| running_tasks.iter().all(|other| other.id != task.id));
        if !ended_tasks.is_empty() {
            return Decision::Prompt(format!(
                "This background work has ended: {}. Check its result, finish the task, and give \
                 your final message.",
                format_tasks(&ended_tasks)
            ));
        }
        let is_dismissed =
            |task: &BackgroundTask| self.reminded_ids.contains(&task.id) && !task.is_awaitable();
        let pending_tasks = Vec::from_iter(running_tasks.iter().filter(|task| !is_dismissed(task)));
        if pending_tasks.is_empty() {
            return Decision::Continue;
        }
        if !pending_tasks.iter().any(|task| task.is_awaitable()) {
            (self.reminded_ids).extend(pending_tasks.iter().map(|task| task.id.clone()));
            return Decision::Prompt(format!(
                "Still running in the background: {}. It is terminated when you \
                 end your reply, and your work is then checked. If the task needs its result, \
                 wait for it in the foreground now. Then give your final message again.",
                format_tasks(pending_tasks)
            ));
        }
        let reminder_delay =
            (self.timeout).map_or(REMINDER_DELAY, |timeout| REMINDER_DELAY.min(timeout / 2));
        for task in pending_tasks
            .iter()
            .filter(|task| task.kind == TaskKind::Command)
        {
            let elapsed = now - *self.wait_start_times.entry(task.id.clone()).or_insert(now);
            if elapsed < reminder_delay {
                continue;
            }
            if self.reminded_ids.insert(task.id.clone()) {
                return Decision::Prompt(format!(
                    "Still running in the background: {}. The task cannot finish while it runs. \
                     If you need its result, end your reply, and you will be told when it ends. \
                     If it is a server or you no longer need it, stop it now and give your final \
                     message again.",
                    format_tasks([*task])
                ));
            }
            if let Some(timeout) = self.timeout.filter(|timeout| elapsed >= *timeout) {
                return Decision::Timeout(format!(
                    "its agent's background command {} was terminated after {}, which is the \
                     `timeout` in the config, so the work may be incomplete",
                    format_tasks([*task]),
                    format_duration(timeout.as_millis() as u64)
                ));
            }
        }
        self.awaited_tasks = pending_tasks.into_iter().cloned().collect();
        Decision::Wait
    }
}
