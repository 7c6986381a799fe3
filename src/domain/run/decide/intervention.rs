//! User actions on a single task: sending a message, pausing it, and detaching from its pane.

use super::{ActionError, Decider, Effect};
use crate::domain::run::{TaskEvent, TaskStage, TaskStep};

const MAX_MESSAGE_BYTES: usize = 256 << 10;

impl Decider<'_> {
    /// Stores `text` on the task until a turn that received it finishes, so that neither the end of
    /// a turn nor a crash loses the message.
    pub(super) fn send_message(&mut self, index: usize, text: String) -> Result<(), ActionError> {
        if text.trim().is_empty() {
            return Err(ActionError::new_invalid(
                "the message has no text",
                "say what the agent should do",
            ));
        }
        if text.len() > MAX_MESSAGE_BYTES {
            let message = format!("the message is over {} KiB", MAX_MESSAGE_BYTES >> 10);
            return Err(ActionError::new_invalid(
                message,
                "put it in a file, and name the file",
            ));
        }
        self.reopen_task(index)?;
        let task = self.state.get_task_id(index);
        if matches!(self.state.get_step(index), Some(TaskStep::Turn { .. })) {
            self.decision
                .effects
                .push(Effect::DeliverMessages(task.clone()));
        } else {
            self.withdraw_stall_item(index);
        }
        self.emit_event(TaskEvent::MessageSent { task, text });
        Ok(())
    }

    /// Returns an unaccepted task to its agent, whether it is failed, queued, at its gate or
    /// landed.
    pub(super) fn reopen_task(&mut self, index: usize) -> Result<(), ActionError> {
        self.require_no_pending_accept()?;
        let task = self.state.get_task_id(index);
        let stage = self.state.tasks[index].stage.clone();
        match stage {
            TaskStage::Done => {
                let hint = "`cantata add TEXT` starts a task that changes it";
                return Err(ActionError::new_denied(
                    format!("{task} is part of your branch, or needed no commit"),
                    hint,
                ));
            }
            TaskStage::Cancelled => {
                return Err(ActionError::new_denied(
                    format!("{task} was dropped"),
                    "retry it first",
                ));
            }
            TaskStage::Failed(_) => {
                self.require_retryable_task(index, false)?;
                self.retry_task(index, false);
            }
            TaskStage::Landed | TaskStage::Queued | TaskStage::Gate => {
                self.requeue_landed_task(index);
                self.suspend_task(index);
                self.emit_event(TaskEvent::TaskReopened { task });
            }
            TaskStage::Agent | TaskStage::Submitted => {}
        }
        Ok(())
    }

    pub(super) fn pause_task(&mut self, index: usize) -> Result<(), ActionError> {
        self.require_no_pending_accept()?;
        let task = self.state.get_task_id(index);
        let task_state = &self.state.tasks[index];
        if !task_state.is_open() || task_state.stage == TaskStage::Gate {
            let hint = "only a task that is waiting, working or being checked can be stopped";
            return Err(ActionError::new_denied(
                format!("{task} is not in progress"),
                hint,
            ));
        }
        if !task_state.session.is_paused {
            self.suspend_task(index);
            self.emit_event(TaskEvent::TaskPaused { task });
        }
        Ok(())
    }

    /// Resumes a paused task, after saving any edits to its working copy.
    pub(super) fn resume_task(&mut self, index: usize) {
        if self.state.tasks[index].session.is_paused {
            self.mark_task_dirty(index);
            self.emit_event(TaskEvent::TaskResumed {
                task: self.state.get_task_id(index),
            });
        }
    }

    /// Removes up to `count` attachments from the task's pane.
    pub(super) fn detach_clients(&mut self, index: usize, count: u32) {
        for _ in 0..self.state.tasks[index].session.attached_count.min(count) {
            self.emit_event(TaskEvent::PaneDetached {
                task: self.state.get_task_id(index),
            });
        }
    }

    /// Interrupts the task, withdraws its inbox items, and marks its working copy dirty.
    pub(super) fn suspend_task(&mut self, index: usize) {
        self.interrupt_task(index);
        self.withdraw_task_items(index);
        self.mark_task_dirty(index);
    }
}
