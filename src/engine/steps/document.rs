//! The steps of a task that writes a document.
//!
//! A document is a file outside the worktree. The agent uses the worktree only for reading, and its
//! changes there are discarded.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Result, StepContext, commit};
use crate::base::fs::{open_untrusted_file, write_untrusted_file};
use crate::base::id::{CommitId, TaskId, compute_sha256};
use crate::base::source_file::SourceFile;
use crate::domain::authoring::{AuthoringContext, DocumentRequest};
use crate::domain::run::{
    GeneratedDocument, RunState, StepOutput, SystemTask, TaskFailure, WorkCommit, WorkingCopy,
};
use crate::engine::names;

/// A document that a task must write.
#[derive(Clone)]
pub(super) struct DocumentTask {
    request: DocumentRequest,
    task: TaskId,
    /// The path of the document in the repository.
    path: String,
    pub file: PathBuf,
    /// The file that caches agents' notes about a repository with this profile.
    notes_file: PathBuf,
    authoring_context: AuthoringContext,
}

impl DocumentTask {
    pub(super) fn from_state(step: &StepContext, state: &RunState, index: usize) -> Option<Self> {
        let Some(SystemTask::Write { request, path }) = state.get_system_task(index) else {
            return None;
        };
        let data_directory = &step.context.engine.data_directory;
        let settings = &state.definition.settings;
        let file = names::get_document_directory(data_directory, &state.id)
            // Each task has a separate directory, because its agent can write all of it.
            .join(state.get_task_id(index).to_slug())
            .join(Path::new(path).file_name()?);
        let authoring_context = AuthoringContext {
            profile: settings.profile.clone(),
            notes: None,
            checks: settings.get_all_checks().to_vec(),
            spec: state.definition.spec.as_ref().map(|spec| spec.text.clone()),
            output_file: file.to_string_lossy().into_owned(),
        };
        let notes_file = data_directory.join(format!(
            "notes-{}.md",
            &compute_sha256(settings.profile.as_bytes())[..8]
        ));
        Some(Self {
            request: (**request).clone(),
            task: state.get_task_id(index),
            path: path.clone(),
            file,
            notes_file,
            authoring_context,
        })
    }

    pub(super) fn render_prompt(&self) -> String {
        self.request.build_prompt(&AuthoringContext {
            notes: fs::read_to_string(&self.notes_file).ok(),
            ..self.authoring_context.clone()
        })
    }

    /// The file's text; empty if there is none.
    pub(super) fn read_text(&self) -> String {
        // The TUI and the user's editor also open this path, and would follow a symlink or block on
        // a FIFO.
        if fs::symlink_metadata(&self.file).is_ok_and(|metadata| !metadata.is_file()) {
            let _ = fs::remove_file(&self.file);
        }
        SourceFile::read_untrusted_file(&self.file).map_or_default(|source| source.text)
    }

    /// After a turn that used a skill: if the file's text still equals `previous_text`, replaces it
    /// with the best-ranked file that was written in `worktree` since `start_time`.
    pub(super) fn collect_skill_output(
        &self,
        previous_text: &str,
        worktree: &Path,
        start_time: SystemTime,
    ) -> std::io::Result<()> {
        if self.read_text() != previous_text {
            return Ok(());
        }
        let candidates = super::skill_output::find_documents(&self.request, worktree, start_time);
        candidates
            .first()
            .map_or(Ok(()), |text| write_untrusted_file(&self.file, text))
    }

    /// After a turn: uses `reply` as the document if the file's text still equals `previous_text`,
    /// and rewrites the file with only the document's text.
    pub(super) fn collect_reply(&self, previous_text: &str, reply: &str) -> std::io::Result<()> {
        let evaluate_text = |text: &str| {
            self.request
                .evaluate_document(text, self.authoring_context.spec.as_deref())
        };
        let file_text = self.read_text();
        // A short comment in the reply must not replace a valid draft.
        let is_reply_preferred = || {
            evaluate_text(reply).is_ok()
                && (evaluate_text(&file_text).is_err() || reply.len() > file_text.len() / 2)
        };
        let is_reply_document_attempt = || {
            evaluate_text(&file_text).is_err()
                && (reply.contains("```") || reply.len() > file_text.len() / 2)
        };
        let should_use_reply = file_text == previous_text
            && (file_text.trim().is_empty() || is_reply_preferred() || is_reply_document_attempt());
        let text = if should_use_reply && !reply.trim().is_empty() {
            reply
        } else {
            &file_text
        };
        let Ok(evaluated) = evaluate_text(text) else {
            return write_untrusted_file(&self.file, text);
        };
        evaluated
            .notes
            .iter()
            .try_for_each(|notes| fs::write(&self.notes_file, notes))?;
        write_untrusted_file(&self.file, evaluated.text)
    }
}

pub(super) async fn prepare_document(
    step: StepContext,
    document: DocumentTask,
    work: Option<WorkCommit>,
    onto: CommitId,
) -> Result<StepOutput> {
    let base = onto.clone();
    let base_tree = step
        .context
        .run_git(move |context| context.repo.get_tree(&onto))
        .await?;
    let worktree = step.checkout_tree(base.clone(), base_tree.clone()).await?;
    step.run_optional_setup(&worktree).await?;
    let path = document.path.clone();
    let parent = base.clone();
    let pending_read = step.context.run_git(move |context| {
        let Some(work) = work else {
            return Ok((None, base_tree));
        };
        let text = context
            .repo
            .read_file(&work.commit, &path)?
            .unwrap_or_default();
        let tree = context.repo.replace_file(&parent, &path, &text)?;
        Ok((Some(text), tree))
    });
    let (text, tree) = pending_read.await?;
    fs::create_dir_all(document.file.parent().unwrap_or(&document.file))?;
    match text {
        // The user may have edited the file since it was saved.
        Some(_) if open_untrusted_file(&document.file).is_ok() => {}
        Some(text) => write_untrusted_file(&document.file, text)?,
        None => _ = fs::remove_file(&document.file),
    }
    Ok(StepOutput::Prepared {
        working_copy: WorkingCopy {
            path: document.file,
            base,
            tree,
        },
        conflicts: Vec::new(),
    })
}

pub(super) async fn save_document(
    step: StepContext,
    document: DocumentTask,
    base: CommitId,
) -> Result<StepOutput> {
    let pending_save = step.context.run_git(move |context| {
        let text = document.read_text();
        if text.trim().is_empty() {
            return Ok(StepOutput::Saved {
                tree: context.repo.get_tree(&base)?,
                work: None,
            });
        }
        let tree = context.repo.replace_file(&base, &document.path, &text)?;
        let work = context.repo.save_tree(
            &names::format_work_prefix(&context.run, &document.task),
            &tree,
            &base,
        )?;
        Ok(StepOutput::Saved {
            tree,
            work: Some(work),
        })
    });
    Ok(pending_save.await?)
}

/// Evaluates the document and commits it on `onto`. Evaluation is skipped if `is_replay`, because
/// the document has already landed once.
pub(super) async fn commit_document(
    step: StepContext,
    document: DocumentTask,
    work: WorkCommit,
    onto: CommitId,
    message: String,
    is_replay: bool,
) -> Result<StepOutput> {
    let pending_commit = step.context.run_git(move |context| {
        let text = context
            .repo
            .read_file(&work.commit, &document.path)?
            .unwrap_or_default();
        let evaluated = match (!is_replay)
            .then(|| {
                document
                    .request
                    .evaluate_document(&text, document.authoring_context.spec.as_deref())
            })
            .transpose()
        {
            Ok(evaluated) => evaluated,
            Err(output) => return Ok(Err(TaskFailure::Document { output })),
        };
        let tree = context.repo.replace_file(
            &onto,
            &document.path,
            evaluated
                .as_ref()
                .map_or(&text, |evaluated| &evaluated.text),
        )?;
        let mut commit_result =
            commit::validate_and_commit_tree(&context.repo, &onto, tree, &message)?;
        if let Ok(task_commit) = &mut commit_result {
            task_commit.document = evaluated.map(|evaluated| {
                Box::new(GeneratedDocument {
                    file: document.file,
                    evaluated,
                })
            });
        }
        Ok(commit_result)
    });
    Ok(StepOutput::Committed(pending_commit.await??))
}
