//! Recovery of a task whose agent has stalled or reached a usage limit, and takeover by the user.

use super::{ActionError, Decider};
use crate::config::agent::StallAction;
use crate::domain::plan::Task;
use crate::domain::run::{
    InboxSubject, Resolution, RunMode, TaskEvent, TaskFailure, TaskStage, TaskStep,
};

const RESTART: &str = "restart";
const SPLIT: &str = "split the task";
const REASSIGN: &str = "reassign to ";

impl Decider<'_> {
    /// Applies the `on_stall` action on the first stall, the agent's fallback on the second, and
    /// then asks the user.
    pub(super) fn handle_stall(&mut self, index: usize, reason: String) {
        let task = self.state.get_task_id(index);
        let stall_count = self.state.tasks[index].attempts.stall_count;
        let fallback = self.find_fallback_agent(index);
        match (
            stall_count,
            self.state.definition.settings.on_stall,
            fallback,
        ) {
            (0, StallAction::Restart, _) => {
                self.emit_event(TaskEvent::AgentRestarted { task, reason })
            }
            (0, StallAction::Reassign, Some(agent)) | (1, StallAction::Restart, Some(agent)) => {
                self.reassign_task(index, agent, reason)
            }
            (0, StallAction::Split, _) if self.state.get_system_task(index).is_none() => {
                self.emit_event(TaskEvent::SplitRequested { task })
            }
            (_, StallAction::Abort, _) => {
                let reason = format!("its agent {reason}");
                let output = String::new();
                self.fail_task(&task, TaskFailure::Agent { reason, output })
            }
            _ => self.open_stall_item(index, reason),
        }
    }

    pub(super) fn open_stall_item(&mut self, index: usize, reason: String) {
        let task = self.state.get_task_id(index);
        let agent = self.state.get_agent_name(index);
        let other_agents = self
            .state
            .definition
            .settings
            .agents
            .keys()
            .filter(|other| **other != agent);
        let options = std::iter::once(RESTART.to_owned())
            .chain(other_agents.map(|other| format!("{REASSIGN}{other}")))
            .chain(
                self.state
                    .get_system_task(index)
                    .is_none()
                    .then(|| SPLIT.to_owned()),
            )
            .collect();
        let text = format!("{task} has stalled: {agent} {reason}.");
        self.withdraw_stall_item(index);
        self.open_item(
            Some(task),
            text,
            "",
            InboxSubject::Stalled { reason, options },
        );
    }

    pub(super) fn withdraw_stall_item(&mut self, index: usize) {
        let task = self.state.get_task_id(index);
        self.withdraw_items(|item| {
            item.task.as_ref() == Some(&task)
                && matches!(item.subject, InboxSubject::Stalled { .. })
        });
    }

    /// Executes the option that `resolution` names. Any other text restarts the agent, with that
    /// text as advice.
    pub(super) fn recover_task(
        &mut self,
        index: usize,
        reason: String,
        options: &[String],
        resolution: Resolution,
    ) {
        self.interrupt_task(index);
        let task = self.state.get_task_id(index);
        let answer = match resolution {
            Resolution::Answered(answer) => answer.trim().to_owned(),
            _ => RESTART.to_owned(),
        };
        let matches_answer = |option: &&String| {
            let short_name = option
                .trim_start_matches(REASSIGN)
                .trim_end_matches(" the task");
            [option.as_str(), short_name]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(&answer))
        };
        match options.iter().find(matches_answer).map(String::as_str) {
            Some(SPLIT) => self.emit_event(TaskEvent::SplitRequested { task }),
            Some(option) if let Some(agent) = option.strip_prefix(REASSIGN) => {
                self.reassign_task(index, agent.to_owned(), reason)
            }
            Some(_) => self.emit_event(TaskEvent::AgentRestarted { task, reason }),
            None => {
                self.emit_event(TaskEvent::AgentRestarted {
                    task: task.clone(),
                    reason,
                });
                self.emit_event(TaskEvent::MessageSent { task, text: answer });
            }
        }
    }

    fn reassign_task(&mut self, index: usize, agent: String, reason: String) {
        let task = self.state.get_task_id(index);
        self.emit_event(TaskEvent::TaskReassigned {
            task: task.clone(),
            agent,
        });
        self.emit_event(TaskEvent::AgentRestarted { task, reason });
    }

    /// Returns the first available agent in the fallback chain of the task's agent.
    fn find_fallback_agent(&self, index: usize) -> Option<String> {
        let settings = &self.state.definition.settings;
        let current_agent = self.state.get_agent_name(index);
        let get_fallback = |name: &String| settings.get_agent_profile(name).fallback.clone();
        std::iter::successors(get_fallback(&current_agent), get_fallback)
            .take(settings.agents.len())
            .find(|name| *name != current_agent && self.is_agent_available(name))
    }

    pub(super) fn is_agent_available(&self, agent: &str) -> bool {
        let is_limited = self
            .state
            .budget
            .usage_limits
            .get(agent)
            .is_some_and(|until| *until > self.now);
        !is_limited
            && !self.state.has_item(&InboxSubject::Agent {
                name: agent.to_owned(),
            })
    }

    /// Reassigns a ready task to its fallback agent, if its own agent is at its usage limit.
    pub(super) fn switch_to_fallback_agent(&mut self, index: usize) {
        let is_limited = self
            .state
            .get_usage_limit_reset(index)
            .is_some_and(|until| until > self.now);
        if is_limited
            && self.state.get_step(index).is_none()
            && !self.state.is_builtin_task(index)
            // A takeover continues the existing conversation, so its agent must not change.
            && !self.state.is_taken_over(index)
            && let Some(agent) = self.find_fallback_agent(index)
        {
            let task = self.state.get_task_id(index);
            self.emit_event(TaskEvent::TaskReassigned { task, agent });
        }
    }

    /// Splits the task into one task for each of `descriptions`. It keeps the last description, its
    /// checks and its dependents. The others become a chain of tasks before it, and the first
    /// inherits its work.
    pub(super) fn split_task(&mut self, index: usize, mut descriptions: Vec<String>) {
        let original_task = self.state.get_task(index).clone();
        let remaining_description = descriptions.pop().unwrap_or_default();
        let parents = self.state.graph.get_parents(index).iter();
        let mut dependencies: Vec<_> = parents
            .map(|&parent| self.state.get_task_id(parent))
            .collect();
        let mut ids = (1..).map(|number| format!("{}-part-{number}", original_task.id).into());
        let mut tasks = Vec::new();
        for part_description in descriptions {
            let Some(id) = ids.find(|id| self.state.graph.get_index(id).is_none()) else {
                break;
            };
            let description = format!(
                "{part_description}\n\nThis is one part of a larger task, whose other parts others will do:\n\n{}",
                original_task.description
            );
            tasks.push(Task {
                dependencies: std::mem::replace(&mut dependencies, vec![id.clone()]),
                files: original_task.files.clone(),
                requirements: original_task.requirements.clone(),
                agent_selection: original_task.agent_selection.clone(),
                gate: original_task.gate,
                ..Task::new(id, &description)
            });
        }
        self.release_worktree(original_task.id.clone());
        self.emit_event(TaskEvent::TaskSplit {
            task: original_task.id,
            new_tasks: tasks,
            remaining_description,
        });
        self.invalidate_dependents(index);
    }

    /// Interrupts the agent's turn and makes the next turn interactive. Both run in the task's
    /// concurrency group, so the conversation never has two writers.
    pub(super) fn take_over_task(&mut self, index: usize) -> Result<(), ActionError> {
        let task = self.state.get_task_id(index);
        if matches!(
            self.state.get_step(index),
            Some(TaskStep::Turn {
                is_interactive: true,
                ..
            })
        ) {
            return Ok(());
        }
        if !self.state.get_agent_kind(index).can_be_taken_over() {
            let message = format!(
                "{} has no interface of its own to take over",
                self.state.get_agent_name(index)
            );
            return Err(ActionError::new_denied(
                message,
                "attach to the task instead",
            ));
        }
        if self.state.tasks[index].session.agent.is_none() || self.state.is_builtin_task(index) {
            return Err(ActionError::new_denied(
                format!("no agent has begun {task}"),
                "try again once one has",
            ));
        }
        if !matches!(self.state.mode, RunMode::Active | RunMode::Paused) {
            return Err(ActionError::new_denied(
                "the run is not active",
                "resume it first",
            ));
        }
        self.reopen_task(index)?;
        self.resume_task(index);
        self.suspend_task(index);
        if self.state.tasks[index].stage != TaskStage::Agent {
            self.emit_event(TaskEvent::TaskReopened { task: task.clone() });
        }
        self.emit_event(TaskEvent::TakeoverRequested { task });
        Ok(())
    }
}
