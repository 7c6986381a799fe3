//! Queries about a run's system tasks and the documents that they write.

use crate::domain::authoring::DocumentRequest;
use crate::domain::plan::Plan;
use crate::domain::run::{
    ApprovedDocument, DocumentKind, GeneratedDocument, Role, RunMode, RunState, SystemTask,
    TaskStage,
};
use std::path::PathBuf;

impl RunState {
    pub fn get_system_task(&self, index: usize) -> Option<&SystemTask> {
        self.definition
            .settings
            .workflow
            .system_tasks
            .get(&self.get_task(index).id)
    }

    /// Returns the document request of the task at `index`, if it writes a document.
    pub fn get_document_request(&self, index: usize) -> Option<&DocumentRequest> {
        match self.get_system_task(index)? {
            SystemTask::Write { request, .. } => Some(request),
            _ => None,
        }
    }

    /// Whether the task implements the feature, as opposed to writing a spec or plan, reviewing or
    /// marking progress.
    pub fn is_build_task(&self, index: usize) -> bool {
        matches!(
            self.get_system_task(index),
            None | Some(SystemTask::Document)
        )
    }

    /// The role of the task's next turn.
    pub fn get_role(&self, index: usize) -> Role {
        match (
            self.get_document_request(index),
            self.get_system_task(index),
            self.tasks[index].get_role(),
        ) {
            (Some(DocumentRequest::Spec { .. }), ..) => Role::Specify,
            (Some(DocumentRequest::Plan(_)), ..) => Role::Plan,
            (Some(DocumentRequest::Review { .. }), ..) => Role::Review,
            (_, Some(SystemTask::Document), Role::Implement) => Role::Document,
            (.., role) => role,
        }
    }

    /// Returns the document that the task at `index` generated, once it has passed evaluation.
    pub fn get_generated_document(&self, index: usize) -> Option<&GeneratedDocument> {
        self.tasks[index].get_latest_commit()?.document.as_deref()
    }

    /// Returns the index of the task that writes the document of `kind`.
    pub fn find_writer(&self, kind: DocumentKind) -> Option<usize> {
        let writes_document = |request: &DocumentRequest| match request {
            DocumentRequest::Spec { .. } => kind == DocumentKind::Spec,
            DocumentRequest::Plan(_) => kind == DocumentKind::Plan,
            DocumentRequest::Review { .. } => false,
        };
        let system_tasks = self
            .definition
            .settings
            .workflow
            .system_tasks
            .keys()
            .filter_map(|task| self.graph.get_index(task));
        system_tasks.into_iter().find(|&index| {
            self.get_document_request(index)
                .is_some_and(writes_document)
        })
    }

    /// Returns the plan's file and tasks: the draft that awaits approval, or else the approved
    /// plan.
    pub fn get_editable_plan(&self) -> Option<(ApprovedDocument, &Plan)> {
        let drafted = self.get_draft_plan().map(|(document, plan)| {
            (
                ApprovedDocument {
                    path: document.file.clone(),
                    text: document.evaluated.text.clone(),
                },
                plan,
            )
        });
        drafted.or_else(|| {
            let mut file = self.definition.plan_file.clone()?;
            file.path = self
                .get_accepted_path(self.find_writer(DocumentKind::Plan))
                .unwrap_or(file.path);
            Some((file, &self.listed_plan))
        })
    }

    /// The checkout's copy of the document that task `writer` wrote, once the run is accepted. The
    /// run watches no file from then on, so an edit to the run's copy would never be applied.
    fn get_accepted_path(&self, writer: Option<usize>) -> Option<PathBuf> {
        match self.get_system_task(writer?)? {
            SystemTask::Write { path, .. } if self.mode == RunMode::Accepted => {
                Some(self.definition.checkout.join(path))
            }
            _ => None,
        }
    }

    /// Returns the `MarkDone` tasks that changed no checkbox, for work that is not accepted yet.
    /// They have no landed commit, but can have one on a base where the plan's file has more
    /// sections.
    pub(crate) fn list_empty_marking_tasks(&self) -> Vec<usize> {
        let is_empty_marking_task = |&index: &usize| {
            let parents = self.graph.get_parents(index);
            self.get_system_task(index) == Some(&SystemTask::MarkDone)
                && self.tasks[index].stage == TaskStage::Done
                && self.tasks[index].commit.candidate.is_none()
                && parents
                    .iter()
                    .all(|&parent| self.tasks[parent].is_landed_or_replaying())
                && parents
                    .iter()
                    .any(|parent| !self.history.accepted.contains(parent))
        };
        (0..self.tasks.len())
            .filter(is_empty_marking_task)
            .collect()
    }

    /// The path of the plan's file, if the pending accept ends the run although a marking task found
    /// nothing to mark in the committed file.
    pub(crate) fn get_unmarked_plan_path(&self) -> Option<&str> {
        let closes_run = self.pending_accept.as_ref()?.closes_run;
        let path = self.definition.settings.workflow.progress_file.as_deref();
        path.filter(|_| closes_run && !self.list_empty_marking_tasks().is_empty())
    }

    /// A plan that is written and not yet approved.
    pub fn get_draft_plan(&self) -> Option<(&GeneratedDocument, &Plan)> {
        let document = self.get_generated_document(
            self.find_writer(DocumentKind::Plan)
                .filter(|&planner| !self.tasks[planner].is_landed())?,
        )?;
        Some((document, document.evaluated.plan.as_ref()?))
    }

    /// The spec's file: the accepted one, the approved one, or the one that waits for approval.
    pub fn get_spec_file(&self) -> Option<PathBuf> {
        let writer = self.find_writer(DocumentKind::Spec);
        self.get_accepted_path(writer)
            .or_else(|| Some(self.definition.spec.as_ref()?.path.clone()))
            .or_else(|| Some(self.get_generated_document(writer?)?.file.clone()))
    }
}
