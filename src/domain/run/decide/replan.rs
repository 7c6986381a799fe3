//! Applying a new or revised spec or plan, and adding the run's final system tasks.

use super::Decider;
use crate::base::id::TaskId;
use crate::domain::authoring::DocumentRequest;
use crate::domain::plan::Graph;
use crate::domain::run::{
    ApprovedDocument, DocumentKind, Event, InboxSubject, Revision, RunMode, SystemTask, TaskEvent,
    TaskStage, TaskStatus, TaskStep,
};

const DOCS_TASK: &str = "Update docs\n\nBring the README and AGENTS.md up to date with what the other tasks have built: how \
    to use it, and what the next agent should know. Describe the code as it is now. Change no code. If both are still \
    right, change nothing.";

impl Decider<'_> {
    /// Opens an inbox item for `revision`, replacing any earlier revision item.
    pub(super) fn propose_revision(&mut self, revision: Revision) {
        let revision = self.state.remove_unchanged_documents(revision);
        let subject = InboxSubject::Revision {
            revision: Box::new(revision.clone()),
        };
        if self.state.has_item(&subject)
            || matches!(self.state.mode, RunMode::Accepted | RunMode::Rejected)
        {
            return;
        }
        self.withdraw_items(|item| matches!(item.subject, InboxSubject::Revision { .. }));
        let sentence_start = match (&revision.spec, &revision.plan) {
            _ if self.state.inbox.declined_revision == Some(revision.compute_digest()) => return,
            (None, None) => return,
            (Some(_), None) => "The spec has",
            (None, Some(_)) => "The plan has",
            (Some(_), Some(_)) => "The spec and the plan have",
        };
        let evidence = self
            .state
            .format_revision_impact(&revision, &self.state.compute_revision_impact(&revision));
        self.open_item(
            None,
            format!("{sentence_start} been edited. Should the run follow?"),
            &evidence,
            subject,
        );
    }

    /// Applies the document of the task at `index`, which has just passed its gate.
    pub(super) fn apply_generated_document(&mut self, index: usize) {
        let Some(generated) = self
            .state
            .get_generated_document(index)
            .filter(|_| self.state.definition.settings.workflow.one_shot.is_none())
        else {
            return;
        };
        let document = ApprovedDocument {
            path: generated.file.clone(),
            text: generated.evaluated.text.clone(),
        };
        let revision = match (
            self.state.get_document_request(index),
            &generated.evaluated.plan,
        ) {
            (Some(DocumentRequest::Spec { .. }), _) => Revision {
                spec: Some(document),
                plan: None,
            },
            (_, Some(plan)) => Revision {
                spec: None,
                plan: Some((document, plan.clone())),
            },
            _ => return,
        };
        self.apply_revision(revision);
    }

    /// Applies an approved `revision`, and adds tasks that update the run's committed copies of the
    /// documents.
    pub(super) fn approve_revision(&mut self, revision: Revision) {
        let definition = &self.state.definition;
        let get_text = |file: &Option<ApprovedDocument>| {
            file.clone()
                .map(|document| document.text)
                .unwrap_or_default()
        };
        let revised_plan = revision.plan.clone().map(|(file, _)| file);
        let documents = [
            (
                DocumentKind::Spec,
                get_text(&definition.spec),
                revision.spec.clone(),
            ),
            (
                DocumentKind::Plan,
                get_text(&definition.plan_file),
                revised_plan,
            ),
        ];
        self.apply_revision(revision);
        for (kind, before, document) in documents {
            let system_task = self.state.find_writer(kind).and_then(|writer| {
                Some((
                    self.state.get_task_id(writer),
                    self.state.get_system_task(writer)?,
                ))
            });
            if let (Some(document), Some((writer, SystemTask::Write { path, .. }))) =
                (document, system_task)
            {
                let system_task = SystemTask::SyncDocument {
                    path: path.clone(),
                    before,
                    text: document.text,
                };
                let sync_tasks = self
                    .state
                    .definition
                    .settings
                    .workflow
                    .system_tasks
                    .iter()
                    .filter(|(_, system_task)| {
                        matches!(system_task, SystemTask::SyncDocument { .. })
                    });
                let is_uncancelled = |task: &TaskId| {
                    self.state
                        .graph
                        .get_index(task)
                        .is_some_and(|index| self.state.tasks[index].stage != TaskStage::Cancelled)
                };
                let dependencies = sync_tasks
                    .map(|(task, _)| task.clone())
                    .chain([writer.clone()])
                    .filter(is_uncancelled)
                    .collect();
                self.add_task(
                    &format!("Revise the {writer}"),
                    dependencies,
                    false,
                    Some(system_task),
                );
            }
        }
    }

    /// Applies `revision` to the tasks. Only a cancelled task's turn is interrupted; a stale task
    /// is notified after its turn.
    fn apply_revision(&mut self, revision: Revision) {
        let impact = self.state.compute_revision_impact(&revision);
        if let Err(error) = Graph::new(&impact.plan) {
            return self.emit_event(Event::NoticeLogged {
                text: format!("The revision does not fit the run's tasks: {error}"),
            });
        }
        let stage = |index: &usize| self.state.tasks[*index].stage.clone();
        let removed: Vec<usize> = impact
            .removed
            .iter()
            .copied()
            .filter(|task| !matches!(stage(task), TaskStage::Done | TaskStage::Cancelled))
            .collect();
        // A landed task re-enters the merge queue if its instructions, dependencies or gate change.
        let changed = impact
            .stale
            .keys()
            .chain(&impact.moved)
            .chain(&impact.gated);
        let landed: Vec<usize> = changed
            .copied()
            .filter(|task| stage(task) == TaskStage::Landed)
            .collect();
        // A queued task that loses `verify_only` must no longer land with no commit.
        let mut resubmitted = self.state.merge_queue.clone();
        resubmitted.retain(|&index| {
            self.state.get_task(index).verify_only && !impact.plan.tasks[index].verify_only
        });
        self.emit_event(Event::RevisionApplied {
            revision: Box::new(revision),
            plan: Box::new(impact.plan),
        });
        for index in resubmitted {
            self.resubmit_task(index);
        }
        self.cancel_tasks(&removed);
        let history = &self.state.history.landed;
        if let Some(keep_count) = history.iter().position(|task| landed.contains(task)) {
            self.truncate_history(
                self.state.history.base.clone(),
                keep_count,
                history[keep_count..].to_vec(),
            );
        }
        impact
            .restored
            .iter()
            .for_each(|&index| self.reactivate_task(index, false));
        for (index, text) in impact.stale {
            let task = self.state.get_task_id(index);
            match self.state.tasks[index].stage {
                TaskStage::Done => {
                    self.add_task(&format!("Update {task}\n\n{text}"), vec![task], false, None)
                }
                TaskStage::Agent | TaskStage::Failed(_) => {
                    self.emit_event(TaskEvent::InstructionsChanged { task, text })
                }
                _ => {
                    self.withdraw_task_items(index);
                    self.resubmit_task(index);
                    self.emit_event(TaskEvent::InstructionsChanged { task, text });
                }
            }
        }
        for index in impact.moved {
            if matches!(
                self.state.get_step(index),
                Some(TaskStep::Prepare {
                    built_on: Some(_),
                    ..
                })
            ) {
                self.interrupt_task(index);
            }
            self.invalidate_early_starts(index);
        }
        self.cancel_orphans();
    }

    /// Invalidates the base of each task that started on top of the task at `moved_index`, since it
    /// may now have to land first.
    fn invalidate_early_starts(&mut self, moved_index: usize) {
        let moved_id = self.state.get_task_id(moved_index);
        for index in 0..self.state.tasks.len() {
            if self.state.tasks[index]
                .worktree
                .built_on
                .iter()
                .any(|(task, _)| *task == moved_id)
            {
                self.invalidate_base(index, &moved_id);
            }
        }
    }

    /// Cancels the tasks that now depend on a cancelled task.
    fn cancel_orphans(&mut self) {
        let cancelled_tasks = (0..self.state.tasks.len())
            .filter(|&task| self.state.tasks[task].stage == TaskStage::Cancelled);
        let mut orphans: Vec<usize> = cancelled_tasks
            .flat_map(|task| self.state.graph.list_descendants(task))
            .collect();
        orphans.retain(|&task| {
            !matches!(
                self.state.tasks[task].stage,
                TaskStage::Cancelled | TaskStage::Done
            )
        });
        orphans.sort_unstable();
        orphans.dedup();
        self.cancel_tasks(&orphans);
    }

    /// Adds the documentation task once a plan exists, and the task that marks finished tasks in
    /// the plan's file whenever no other task can land.
    pub(super) fn add_final_tasks(&mut self) {
        let state = &*self.state;
        let workflow = &self.state.definition.settings.workflow;
        if state.mode != RunMode::Active || state.listed_plan.tasks.is_empty() {
            return;
        }
        let iter_listed_tasks = || {
            state
                .listed_plan
                .tasks
                .iter()
                .filter_map(|task| state.graph.get_index(&task.id))
        };
        if workflow.docs
            && !workflow
                .system_tasks
                .values()
                .any(|system_task| *system_task == SystemTask::Document)
        {
            let uncancelled_tasks =
                iter_listed_tasks().filter(|&task| state.tasks[task].stage != TaskStage::Cancelled);
            return self.add_task(
                DOCS_TASK,
                uncancelled_tasks
                    .map(|task| state.get_task_id(task))
                    .collect(),
                false,
                Some(SystemTask::Document),
            );
        }
        if workflow.progress_file.is_none()
            || !state.merge_queue.is_empty()
            || state.pending_accept.is_some()
        {
            return;
        }
        let statuses = state.get_task_statuses();
        if (0..statuses.len())
            .any(|task| state.tasks[task].is_open() && statuses[task] != TaskStatus::Blocked)
        {
            return;
        }
        let has_mark_done_task = |task: usize| {
            state.graph.get_children(task).iter().any(|&child| {
                state.get_system_task(child) == Some(&SystemTask::MarkDone)
                    && !state.is_orphan(child)
            })
        };
        let unmarked_tasks = iter_listed_tasks().filter(|&task| {
            state.tasks[task].is_landed() && !state.get_task(task).done && !has_mark_done_task(task)
        });
        let unmarked_tasks: Vec<TaskId> =
            unmarked_tasks.map(|task| state.get_task_id(task)).collect();
        if !unmarked_tasks.is_empty() {
            self.add_task(
                "Tick the plan's finished tasks",
                unmarked_tasks,
                false,
                Some(SystemTask::MarkDone),
            );
        }
    }
}

impl crate::domain::run::RunState {
    /// Whether the task was cancelled because a dependency was, and not directly by the user.
    fn is_orphan(&self, index: usize) -> bool {
        self.graph
            .get_parents(index)
            .iter()
            .any(|&parent| self.tasks[parent].stage == TaskStage::Cancelled)
    }
}
