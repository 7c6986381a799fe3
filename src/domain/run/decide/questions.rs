//! Agents' questions and permissions, and the log of their answers.

use super::{ActionError, Decider, Effect};
use crate::base::id::TaskId;
use crate::domain::run::{
    Event, InboxItem, InboxItemKind, InboxSubject, RecordedAnswer, Resolution, TaskStage,
};

impl Decider<'_> {
    pub(super) fn handle_agent_request(
        &mut self,
        task: TaskId,
        text: String,
        subject: InboxSubject,
    ) {
        match subject {
            InboxSubject::Permission { request }
                if self.state.inbox.granted_permissions.contains(&text) =>
            {
                self.send_reply(task, request, Resolution::Approved)
            }
            InboxSubject::Question { .. } | InboxSubject::Permission { .. } => {
                self.open_item(Some(task), text, "", subject)
            }
            _ => {}
        }
    }

    /// Sends `resolution` of `item` to the agent that asked. `via_mcp` marks an answer from a
    /// program.
    pub(super) fn answer_agent_request(
        &mut self,
        item: &InboxItem,
        resolution: Resolution,
        via_mcp: bool,
    ) {
        let (Some(task), Some(request)) = (item.task.clone(), item.get_request_id()) else {
            return;
        };
        match (item.get_kind(), &resolution) {
            (InboxItemKind::Question, Resolution::Answered(answer)) => {
                self.emit_event(Event::AnswerRecorded {
                    answer: RecordedAnswer {
                        task: task.clone(),
                        question: item.text.clone(),
                        answer: answer.clone(),
                        citation: None,
                        via_mcp,
                        supersedes: None,
                    },
                })
            }
            (InboxItemKind::Permission, Resolution::ForRun) => {
                let is_same_permission = |other: &&InboxItem| {
                    other.get_kind() == InboxItemKind::Permission && other.text == item.text
                };
                for other in self
                    .state
                    .inbox
                    .items
                    .iter()
                    .filter(is_same_permission)
                    .cloned()
                    .collect::<Vec<_>>()
                {
                    self.emit_event(Event::ItemClosed {
                        item: other.id.clone(),
                        resolution: Resolution::ForRun,
                    });
                    self.answer_agent_request(&other, Resolution::Approved, via_mcp);
                }
            }
            _ => {}
        }
        self.send_reply(task, request.to_owned(), resolution);
    }

    /// Sends the automatic answer to the agent. A text answer never grants a permission.
    pub(super) fn apply_auto_answer(&mut self, request: String, answer: RecordedAnswer) {
        let resolution = Resolution::Answered(answer.answer.clone());
        self.send_reply(answer.task.clone(), request, resolution);
        self.emit_event(Event::AnswerRecorded { answer });
    }

    fn send_reply(&mut self, task: TaskId, request: String, resolution: Resolution) {
        self.decision.effects.push(Effect::Reply {
            task,
            request,
            resolution,
        });
    }

    /// Replaces answer `number` in the decision log. The task that asked receives a message or, if
    /// it has landed, a follow-up task.
    pub(super) fn override_answer(
        &mut self,
        number: usize,
        answer: String,
    ) -> Result<(), ActionError> {
        let current_entry = self
            .state
            .get_current_answers()
            .find(|(entry_number, _)| *entry_number == number);
        let Some(old_answer) = current_entry.map(|(_, entry)| entry.clone()) else {
            let message = format!("no decision {number} stands");
            return Err(ActionError::new_invalid(
                message,
                "`cantata decisions` lists those that do",
            ));
        };
        if answer.trim().is_empty() {
            return Err(ActionError::new_invalid(
                "the new answer has no text",
                "say what should hold instead",
            ));
        }
        self.require_no_pending_accept()?;
        let index = self.find_task_index(&old_answer.task)?;
        let text = format!(
            "Follow a changed decision: {answer}\n\nThe question was: {}\n\nThe work of task {} went by the earlier answer: {}",
            old_answer.question, old_answer.task, old_answer.answer
        );
        match self.state.tasks[index].stage {
            TaskStage::Cancelled => {}
            // Tasks that depend on a landed document receive the decision log in their prompts.
            TaskStage::Landed | TaskStage::Done if !self.state.is_build_task(index) => {}
            TaskStage::Landed | TaskStage::Done => {
                self.add_task(&text, vec![old_answer.task.clone()], false, None)
            }
            _ => self.send_message(index, text)?,
        }
        let entry = RecordedAnswer {
            answer,
            citation: None,
            via_mcp: false,
            supersedes: Some(number),
            ..old_answer
        };
        self.emit_event(Event::AnswerRecorded { answer: entry });
        Ok(())
    }
}
