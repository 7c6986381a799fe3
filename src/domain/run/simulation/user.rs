//! The simulated user, who either unblocks the run or acts at random.

use super::Simulation;
use super::generators::generate_definition;
use crate::domain::gate::EvaluatedItem;
use crate::domain::run::*;

/// The answer to an item that suggests none: a budget, advice, or a new check.
pub(super) const REPLACEMENT: &str = "99";

impl Simulation {
    /// Submits the action that moves the run toward acceptance.
    pub(super) fn unblock_run(&mut self) {
        if let Some(index) = self
            .state
            .tasks
            .iter()
            .position(|task| task.session.attached_count > 0)
        {
            return self.submit_input(Input::Detach(self.state.get_task_id(index)));
        }
        let gate = self
            .state
            .inbox
            .items
            .first()
            .filter(|item| matches!(item.subject, InboxSubject::Gate { .. }));
        let gate = gate.and_then(|item| self.state.graph.get_index(item.task.as_ref()?));
        let missing_item = gate.and_then(|index| {
            self.state
                .get_due_items(index)
                .into_iter()
                .find(|evaluated| {
                    evaluated.is_blocking() && !evaluated.item.condition.requires_user_approval()
                })
        });
        let has_moved = self.environment.user_branch != self.state.history.base;
        let action = match self.state.inbox.items.first() {
            _ if let (Some(index), Some(evaluated)) = (gate, missing_item) => {
                UserAction::Complete {
                    task: self.state.get_task_id(index),
                    item: evaluated.item.id,
                    evidence: "seen".into(),
                }
            }
            Some(item) => UserAction::Resolve {
                item: item.id.clone(),
                resolution: Resolution::Approved,
            },
            None if self.state.status == RunStatus::Finished
                && !self.state.history.landed.is_empty() =>
            {
                UserAction::Accept {
                    branch: None,
                    task: None,
                    verify: true,
                    has_moved,
                }
            }
            None if self.state.mode == RunMode::Accepted
                && !self.state.history.landed.is_empty() =>
            {
                UserAction::Accept {
                    branch: None,
                    task: None,
                    verify: true,
                    has_moved,
                }
            }
            None => UserAction::Resume {
                settings: None,
                redo: None,
            },
        };
        self.submit_input(Input::User(action));
    }

    /// Submits a random user action.
    pub(super) fn submit_random_action(&mut self) {
        let gate_index = self
            .state
            .tasks
            .iter()
            .position(|task| task.stage == TaskStage::Gate);
        let random_index = self.rng.usize(..self.state.tasks.len());
        let index = gate_index
            .filter(|_| self.rng.bool())
            .unwrap_or(random_index);
        let task = self.state.get_task_id(index);
        let maybe_task = self.rng.bool().then(|| task.clone());
        let action = match self.rng.u32(0..60) {
            56..=58 => UserAction::Validate { agent: None },
            59 => UserAction::StopValidating,
            0..=1 => UserAction::Pause,
            2..=3 => UserAction::Stop,
            4..=9 => UserAction::Resume {
                settings: None,
                redo: None,
            },
            10 => UserAction::Resume {
                settings: None,
                redo: Some(task),
            },
            11..=14 => UserAction::Retry {
                task,
                skip_agent: self.rng.bool(),
                subject: None,
            },
            15 => UserAction::Add {
                text: "more".into(),
                after: maybe_task.into_iter().collect(),
            },
            16..=20 => UserAction::Accept {
                branch: None,
                task: maybe_task,
                verify: self.rng.bool(),
                has_moved: self.environment.user_branch != self.state.history.base,
            },
            21 => UserAction::CancelAccept,
            22 => UserAction::Reject {
                task: (self.rng.u32(0..8) > 0).then_some(task),
            },
            40..=42 => UserAction::Message {
                task,
                text: self.now.to_string(),
            },
            49..=51 => UserAction::TakeOver { task },
            52..=55 => {
                let Some(EvaluatedItem { item, .. }) =
                    self.rng.choice(self.state.get_checklist(index))
                else {
                    return;
                };
                if self.rng.bool() {
                    UserAction::Complete {
                        task,
                        item: item.id,
                        evidence: "evidence".into(),
                    }
                } else {
                    UserAction::Undo {
                        task,
                        item: item.id,
                    }
                }
            }
            43..=44 => UserAction::StopTask { task },
            45..=46 => return self.submit_input(Input::Attach(task)),
            47..=48 => return self.submit_input(Input::Detach(task)),
            23..=24 => return self.environment.add_user_commit(),
            25 if self.rng.bool() => return self.submit_input(Input::ReleaseWorktrees),
            25 => {
                let plan = generate_definition(&mut self.rng, &self.environment).plan;
                let file = ApprovedDocument {
                    path: "/plan".into(),
                    text: self.now.to_string(),
                };
                return self.submit_input(Input::DocumentsEdited(Box::new(Revision {
                    spec: None,
                    plan: Some((file, plan)),
                })));
            }
            30 if self.state.pending_accept.is_none()
                && self.state.gates.checkpoints.is_empty() =>
            {
                return self.environment.reset_user_branch();
            }
            31 if matches!(self.state.get_step(index), Some(TaskStep::Save { .. })) => {
                let files = vec![OmittedFile {
                    path: self.now.to_string(),
                    reason: "is ignored".into(),
                    fingerprint: None,
                }];
                return self.submit_input(Input::FilesOmitted { task, files });
            }
            26 => return self.submit_input(Input::OpenWorkingCopy(task)),
            27..=29 => {
                if self.state.is_awaiting_user(index)
                    && self.state.get_step(index).is_none()
                    && self.state.tasks[index].worktree.working_copy.is_some()
                {
                    self.environment.edit_working_copy(&task);
                    self.submit_input(Input::WorkingCopyEdited(task));
                }
                return;
            }
            _ => {
                let Some(item) = self.rng.choice(&self.state.inbox.items) else {
                    return;
                };
                let resolution = match self.rng.u32(0..6) {
                    0 => Resolution::Denied(String::new()),
                    1 => Resolution::Answered(
                        self.rng
                            .choice(item.get_options())
                            .map_or(REPLACEMENT, |option| option)
                            .into(),
                    ),
                    2 => Resolution::ForRun,
                    _ => Resolution::Approved,
                };
                UserAction::Resolve {
                    item: item.id.clone(),
                    resolution,
                }
            }
        };
        self.submit_input(Input::User(action));
    }
}
