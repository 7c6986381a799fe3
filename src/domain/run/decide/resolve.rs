//! The effect of resolving each kind of inbox item.

use super::{ActionError, Decider};
use crate::base::id::ItemId;
use crate::domain::run::{
    CheckDiscovery, CheckResult, Event, Feedback, InboxItem, InboxItemKind, InboxSubject,
    Resolution, RunMode, SandboxStatus, Settings, StopCause, TaskEvent,
};

impl Decider<'_> {
    pub(super) fn resolve_item(
        &mut self,
        id: ItemId,
        resolution: Resolution,
    ) -> Result<(), ActionError> {
        let item = self.find_item(&id)?;
        self.require_offered_resolution(&item, &resolution)?;
        if matches!(item.subject, InboxSubject::Revision { .. }) {
            self.require_no_pending_accept()?;
        }
        let settings = match (&item.subject, &resolution) {
            (_, Resolution::Denied(_)) => None,
            (InboxSubject::Budget, _) => Some(self.raise_budget(&resolution)?),
            (InboxSubject::Price { agent, .. }, _) => Some(self.apply_price(agent, &resolution)?),
            (InboxSubject::Sandbox, _) => Some(Settings {
                sandbox: SandboxStatus::Waived,
                ..self.state.definition.settings.clone()
            }),
            _ => None,
        };
        let removed_tasks = match (&item.subject, &item.task, &resolution) {
            (
                InboxSubject::Task | InboxSubject::Omitted | InboxSubject::Stalled { .. },
                Some(task),
                Resolution::Denied(_),
            ) => self.get_removable_tasks(task)?,
            _ => Vec::new(),
        };
        let index = item
            .task
            .as_ref()
            .and_then(|task| self.state.graph.get_index(task));
        if let (InboxSubject::Gate { .. }, Some(index), Resolution::Approved) =
            (&item.subject, index, &resolution)
        {
            self.require_approvable_gate(index)?;
        }
        self.emit_event(Event::ItemClosed {
            item: id,
            resolution: resolution.clone(),
        });
        let is_denied = matches!(resolution, Resolution::Denied(_));
        match (item.subject.clone(), index) {
            (InboxSubject::Question { .. } | InboxSubject::Permission { .. }, _) => {
                self.answer_agent_request(&item, resolution, false)
            }
            (InboxSubject::Gate { hash }, Some(index)) => {
                self.resolve_gate(index, hash, resolution)
            }
            (
                InboxSubject::Task | InboxSubject::Omitted | InboxSubject::Stalled { .. },
                Some(_),
            ) if is_denied => self.cancel_tasks(&removed_tasks),
            (InboxSubject::Stalled { reason, options }, Some(index)) => {
                self.recover_task(index, reason, &options, resolution)
            }
            (InboxSubject::Omitted, Some(index)) if resolution == Resolution::Approved => {
                let task = self.state.get_task_id(index);
                self.emit_event(TaskEvent::OmissionsWaived { task });
                self.retry_task(index, false);
                self.resubmit_task(index);
            }
            (InboxSubject::LandedCheck { .. }, _) if is_denied => {}
            (InboxSubject::LandedCheck { command }, _) => {
                self.retire_check(&command, None);
                if self.state.mode != RunMode::Paused {
                    self.resume_run();
                }
            }
            (InboxSubject::Task | InboxSubject::Omitted, Some(index)) => {
                self.retry_task(index, false);
                self.send_resolution_feedback(index, &resolution);
            }
            (InboxSubject::Start, _) if is_denied => self.reject_run()?,
            (InboxSubject::Revision { .. }, _) if is_denied => {}
            (InboxSubject::Revision { revision }, _) => self.approve_revision(*revision),
            (InboxSubject::Result { commit, .. }, _) if is_denied => {
                self.emit_event(Event::UncachedChecksFinished {
                    commit,
                    result: CheckResult::Waived,
                })
            }
            (InboxSubject::Result { failure, .. }, _) => {
                let text = format!(
                    "Pass the checks without caches\n\nIn a clean worktree, {failure}. It printed:\n\n{}",
                    failure.get_output()
                );
                self.add_task(&text, Vec::new(), true, None);
            }
            _ if is_denied => {
                if matches!(self.state.mode, RunMode::Active | RunMode::Paused) {
                    self.stop_run(StopCause::User);
                } else if item.subject == InboxSubject::Sandbox {
                    self.interrupt_all_tasks();
                }
            }
            (InboxSubject::Baseline, _) => self.resolve_baseline(&resolution),
            (InboxSubject::Checks, _) => {
                let mut settings = self.state.definition.settings.clone();
                (settings.check_discovery, settings.checks) = match resolution {
                    Resolution::Answered(check) => {
                        (CheckDiscovery::Finished, vec![check.trim().to_owned()])
                    }
                    _ => (CheckDiscovery::AllowUnchecked, Vec::new()),
                };
                self.change_settings(settings);
            }
            _ if let Some(settings) = settings => self.change_settings(settings),
            _ => {}
        }
        Ok(())
    }

    /// Applies a program's answer to item `id`. Fails unless the item is an agent's question.
    pub(super) fn relay_answer(&mut self, id: ItemId, text: String) -> Result<(), ActionError> {
        let item = self.find_item(&id)?;
        if !matches!(item.subject, InboxSubject::Question { .. }) {
            let verbs = [("approve", ""), ("answer", " TEXT"), ("deny", "")];
            let commands = verbs.into_iter().zip(item.get_choices());
            let commands: Vec<String> = commands
                .filter_map(|((verb, text), label)| {
                    Some(format!("`cantata {verb} {id}{text}` ({})", label?))
                })
                .collect();
            return Err(ActionError::new_denied(
                format!("{id} is not an agent's question, so only the user may decide it"),
                format!(
                    "show it to the user, who decides in the cockpit or types one of: {}",
                    commands.join(", ")
                ),
            ));
        }
        let resolution = Resolution::Answered(text);
        self.require_offered_resolution(&item, &resolution)?;
        self.emit_event(Event::ItemClosed {
            item: id,
            resolution: resolution.clone(),
        });
        self.answer_agent_request(&item, resolution, true);
        Ok(())
    }

    fn find_item(&self, id: &ItemId) -> Result<InboxItem, ActionError> {
        let item = self.state.inbox.items.iter().find(|item| item.id == *id);
        item.cloned().ok_or_else(|| {
            ActionError::new_invalid(
                format!("no inbox item {id} is open"),
                "`cantata inbox` lists those that are",
            )
        })
    }

    fn require_offered_resolution(
        &self,
        item: &InboxItem,
        resolution: &Resolution,
    ) -> Result<(), ActionError> {
        let [approve, answer, deny] = item.get_choices();
        let is_offered = match resolution {
            Resolution::Approved => approve.is_some(),
            Resolution::Answered(text) => answer.is_some() && !text.trim().is_empty(),
            Resolution::Denied(_) => deny.is_some(),
            Resolution::ForRun if item.get_kind() != InboxItemKind::Permission => {
                let message = format!(
                    "{} is no permission, so it cannot be given for the run",
                    item.id
                );
                return Err(ActionError::new_invalid(
                    message,
                    format!("type `cantata approve {}`", item.id),
                ));
            }
            Resolution::ForRun => true,
            Resolution::Withdrawn => false,
        };
        if is_offered {
            return Ok(());
        }
        let (message, hint) = match answer {
            Some(_) => (
                "needs a text answer",
                format!("type `cantata answer {} TEXT`", item.id),
            ),
            None => (
                "takes no text answer",
                format!("type `cantata approve {0}` or `cantata deny {0}`", item.id),
            ),
        };
        Err(ActionError::new_invalid(
            format!("{} {message}", item.id),
            hint,
        ))
    }

    /// Adds the text of `resolution`, if any, to the feedback for the task's next turn.
    pub(super) fn send_resolution_feedback(&mut self, index: usize, resolution: &Resolution) {
        if let Resolution::Answered(text) | Resolution::Denied(text) = resolution {
            let feedback = Feedback::UserMessage { text: text.clone() };
            self.emit_event(TaskEvent::ReturnedToAgent {
                task: self.state.get_task_id(index),
                feedback,
            });
        }
    }
}
