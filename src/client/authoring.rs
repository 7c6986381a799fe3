//! Drafts runs in which agents write documents: the spec and plan for a brief, or one document in a
//! one-shot run.

use std::path::{Path, PathBuf};

use tokio_util::sync::CancellationToken;

use super::{EngineConnection, RunDraft, RunReplica, SettingsOverrides, Workspace};
use crate::base::diagnostic::Diagnostic;
use crate::base::id::{RunId, TaskId, compute_sha256};
use crate::domain::authoring::DocumentRequest;
use crate::domain::gate::StageScope;
use crate::domain::plan::Task;
use crate::domain::run::{
    ApprovedDocument, CheckDiscovery, InboxItem, InboxSubject, OneShotRun, Resolution, RunState,
    RunStatus, SystemTask, UserAction,
};
use crate::ipc::{
    EngineMessage, EngineRequest, EngineResponse, ErrorCode, StartRequest, UserError,
};

impl Workspace {
    /// Drafts a run that writes a spec (unless `spec` is given) and a plan for `brief`, each with
    /// an approval gate. The documents land in `specs/` under an unused name. If the protocol has
    /// no such stages, the run executes `brief` as one task.
    pub fn draft_brief(
        &self,
        brief: &str,
        spec: Option<&Path>,
        overrides: &SettingsOverrides,
    ) -> Result<RunDraft, Diagnostic> {
        let mut draft = self.draft_task(brief, spec, overrides)?;
        if !draft
            .request
            .settings
            .workflow
            .protocol
            .has_scope(StageScope::Spec)
        {
            return Ok(draft);
        }
        let stem = &draft.request.name;
        let names = (1..).map(|number| match number {
            1 => stem.clone(),
            _ => format!("{stem}-{number}"),
        });
        let is_unused = |name: &String| {
            ["md", "plan.yaml"].iter().all(|extension| {
                self.get_checkout()
                    .join(format!("specs/{name}.{extension}"))
                    .symlink_metadata()
                    .is_err()
            })
        };
        let name = names.into_iter().find(is_unused).unwrap_or_default();
        let start_request = &mut draft.request;
        start_request.plan.tasks.clear();
        start_request.settings.workflow.docs = true;
        let spec_name = spec.is_none().then(|| format!("{name}.md"));
        if let Some(file_name) = &spec_name {
            add_document_task(
                start_request,
                "spec",
                &format!("Specify: {brief}"),
                DocumentRequest::new_spec(brief),
                format!("specs/{file_name}"),
            );
        }
        let document_request =
            DocumentRequest::Plan(DocumentRequest::create_plan_options(spec_name));
        add_document_task(
            start_request,
            "plan",
            &format!("Plan: {brief}"),
            document_request,
            format!("specs/{name}.plan.yaml"),
        );
        Ok(draft)
    }

    /// Drafts a one-shot run that writes one document, to `output_path` if it is given.
    pub fn draft_one_shot_run(
        &self,
        name: &str,
        document_request: DocumentRequest,
        spec: Option<ApprovedDocument>,
        output_path: Option<PathBuf>,
        agent: Option<String>,
    ) -> Result<StartRequest, Diagnostic> {
        let mut start_request = self
            .draft_task(
                name,
                None,
                &SettingsOverrides {
                    agent,
                    ..SettingsOverrides::default()
                },
            )?
            .request;
        let (task_id, file_name) = match document_request {
            DocumentRequest::Spec { .. } => ("spec", "spec.md"),
            DocumentRequest::Plan(_) => ("plan", "plan.yaml"),
            DocumentRequest::Review { .. } => ("review", "review.md"),
        };
        start_request.plan.tasks.clear();
        add_document_task(
            &mut start_request,
            task_id,
            name,
            document_request,
            format!("cantata-errand/{file_name}"),
        );
        start_request.plan.tasks[0].gate = false;
        start_request.spec = spec;
        start_request.settings.check_discovery = CheckDiscovery::Finished;
        let output_path = output_path.map(|path| {
            (
                std::path::absolute(&path).unwrap_or_else(|_| path.clone()),
                hash_file(&path),
            )
        });
        start_request.settings.workflow.one_shot = Some(OneShotRun {
            output: output_path,
        });
        Ok(start_request)
    }

    /// Runs `agent` with `prompt` as a read-only reviewer, and returns its document. The run is
    /// unattended: the agent's questions and permission requests are denied. Cancelling
    /// `cancellation` terminates the agent and removes the run.
    pub async fn run_reviewer(
        &self,
        name: &str,
        prompt: String,
        agent: Option<String>,
        cancellation: &CancellationToken,
    ) -> Result<String, UserError> {
        let start_request =
            self.draft_one_shot_run(name, DocumentRequest::Review { prompt }, None, None, agent)?;
        let mut engine = self.connect_engine().await?;
        if cancellation.is_cancelled() {
            return Err(create_missing_review_error(None));
        }
        let run = match engine
            .call_engine(EngineRequest::Start(Box::new(start_request)))
            .await?
        {
            EngineResponse::Started { run } => run,
            response => return Err(response.into_unexpected_error()),
        };
        let state = self
            .wait_for_one_shot_run(&mut engine, &run, cancellation)
            .await?;
        engine
            .call_engine(EngineRequest::RemoveOneShotRun { run })
            .await?;
        let text = state
            .get_generated_document(0)
            .map(|document| document.evaluated.text.clone());
        text.ok_or_else(|| create_missing_review_error(state.inbox.items.first()))
    }

    async fn wait_for_one_shot_run(
        &self,
        engine: &mut EngineConnection,
        run: &RunId,
        cancellation: &CancellationToken,
    ) -> Result<RunState, UserError> {
        let mut replica = RunReplica::from_now(self, run)?;
        engine
            .call_engine(EngineRequest::Subscribe { run: run.clone() })
            .await?;
        let mut is_stop_requested = false;
        loop {
            replica.apply_new_records(|_, _| {})?;
            let state = &replica.state;
            let action = if let Some(item) =
                state.inbox.items.iter().find(|item| item.blocks_agent())
            {
                UserAction::Resolve {
                    item: item.id.clone(),
                    resolution: Resolution::Denied("Only read, and decide for yourself.".into()),
                }
            } else if state.status != RunStatus::Running && !state.is_busy() {
                return Ok(replica.state);
            } else {
                tokio::select! {
                    message = engine.receive_message() => match message? {
                        EngineMessage::JournalFailed { error, .. } => return Err(error),
                        _ => continue,
                    },
                    () = cancellation.cancelled(), if !is_stop_requested => is_stop_requested = true,
                }
                UserAction::Stop
            };
            // Errors are ignored: the item may have been withdrawn, or the run may have finished.
            let _ = engine.apply_action(run, action).await;
        }
    }
}

/// The error for a review that produced no document. `item` is the inbox item that blocks the run.
fn create_missing_review_error(item: Option<&InboxItem>) -> UserError {
    let reason = item.map_or("it was stopped", |item| &item.text);
    let error = UserError::new(
        ErrorCode::Refused,
        format!("the agent returned no review: {reason}"),
    );
    if item.is_some_and(|item| item.subject == InboxSubject::Sandbox) {
        error.with_hint("`sandbox = \"off\"` in your own config continues without one")
    } else {
        error
    }
}

/// The content hash of the file at `path`, for detecting later changes. `None` if it cannot be
/// read.
pub fn hash_file(path: &Path) -> Option<String> {
    std::fs::read(path).ok().map(|bytes| compute_sha256(&bytes))
}

/// Appends a gated task that writes a document to `path`. It depends on the previous task.
fn add_document_task(
    start_request: &mut StartRequest,
    id: &str,
    description: &str,
    document_request: DocumentRequest,
    path: String,
) {
    let dependencies: Vec<TaskId> = start_request
        .plan
        .tasks
        .last()
        .map(|task| task.id.clone())
        .into_iter()
        .collect();
    start_request.plan.tasks.push(Task {
        dependencies,
        gate: true,
        ..Task::new(id.into(), description)
    });
    start_request.settings.workflow.system_tasks.insert(
        id.into(),
        SystemTask::Write {
            request: Box::new(document_request),
            path,
        },
    );
}

impl RunDraft {
    /// A draft with the plan of an existing run, for editing and saving. It must not be used to
    /// start a run.
    pub fn from_run(state: &RunState) -> Option<Self> {
        let (file, plan) = state.get_editable_plan()?;
        let start_request = StartRequest {
            name: state.id.to_string(),
            plan: plan.clone(),
            plan_file: Some(file),
            spec: state.definition.spec.clone(),
            settings: state.definition.settings.clone(),
            first_commit: false,
        };
        Some(Self {
            request: start_request,
            lacks_checks: false,
            unconfirmed: None,
            has_no_project: false,
        })
    }
}
