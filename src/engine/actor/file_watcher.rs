//! Detects the user's edits to a run's spec or plan.

use std::path::PathBuf;
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::mpsc;

use crate::base::diagnostic::Diagnostic;
use crate::base::id::TaskId;
use crate::base::source_file;
use crate::base::source_file::SourceFile;
use crate::domain::plan;
use crate::domain::run::{ApprovedDocument, DocumentKind, Input, Revision, RunState, TaskStage};
use crate::engine::context::ActorMessage;
use crate::engine::sync::run_blocking_operation;

/// A file is read after it has been unmodified for this duration.
const DEBOUNCE: Duration = Duration::from_secs(1);

/// The files of a run that the user may edit.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct WatchedFiles {
    spec: Option<PathBuf>,
    plan: Option<PathBuf>,
    /// The generated documents that await approval at their gate.
    drafts: Vec<(TaskId, PathBuf)>,
}

/// Watches `files` until it is dropped.
pub(crate) struct FileWatcher {
    pub files: WatchedFiles,
    _watcher: Option<RecommendedWatcher>,
}

impl WatchedFiles {
    pub(crate) fn from_state(state: &RunState) -> Self {
        if state.definition.settings.workflow.one_shot.is_some() {
            return Self::default();
        }
        let writers = [DocumentKind::Spec, DocumentKind::Plan].map(|kind| state.find_writer(kind));
        let gated_writers = writers
            .into_iter()
            .flatten()
            .filter(|&index| state.tasks[index].stage == TaskStage::Gate);
        // While a task regenerates a document, that task owns the file.
        let get_approved_path = |file: &Option<ApprovedDocument>, writer: Option<usize>| {
            file.as_ref()
                .filter(|_| writer.is_none_or(|index| state.tasks[index].is_landed()))
                .map(|file| file.path.clone())
        };
        Self {
            spec: get_approved_path(&state.definition.spec, writers[0]),
            plan: get_approved_path(&state.definition.plan_file, writers[1]),
            drafts: gated_writers
                .filter_map(|index| {
                    Some((
                        state.get_task_id(index),
                        state.get_generated_document(index)?.file.clone(),
                    ))
                })
                .collect(),
        }
    }

    pub(crate) fn without_drafts(self) -> Self {
        Self {
            drafts: Vec::new(),
            ..self
        }
    }

    fn list_paths(&self) -> Vec<PathBuf> {
        self.spec
            .iter()
            .chain(&self.plan)
            .chain(self.drafts.iter().map(|(_, file)| file))
            .cloned()
            .collect()
    }

    /// Reads the files and returns the corresponding inputs. A missing, empty or partially written
    /// file yields no revision. Blocks.
    pub(crate) fn read_inputs(&self) -> Vec<Input> {
        let mut inputs: Vec<Input> = self
            .drafts
            .iter()
            .map(|(task, _)| Input::WorkingCopyEdited(task.clone()))
            .collect();
        let spec = self.spec.as_ref().and_then(|path| {
            Some(ApprovedDocument {
                path: path.clone(),
                text: SourceFile::read_file(path).ok()?.text,
            })
        });
        let read_plan = |path: &PathBuf| {
            let sources = source_file::read_file_or_directory(path)?;
            Ok::<_, Diagnostic>((
                ApprovedDocument {
                    path: path.clone(),
                    text: plan::join_sources(&sources),
                },
                plan::read_plan_files(&sources)?,
            ))
        };
        inputs.push(
            match self
                .plan
                .as_ref()
                .filter(|path| path.exists())
                .map(read_plan)
                .transpose()
            {
                Ok(plan) => Input::DocumentsEdited(Box::new(Revision {
                    spec: spec.filter(|spec| !spec.text.trim().is_empty()),
                    plan,
                })),
                Err(diagnostic) => Input::Notice(format!(
                    "The edited plan changes nothing until it can be read: {diagnostic}"
                )),
            },
        );
        inputs
    }
}

impl FileWatcher {
    pub(crate) fn new(files: WatchedFiles, sender: mpsc::UnboundedSender<ActorMessage>) -> Self {
        let (change_sender, mut change_receiver) = mpsc::channel(1);
        let paths = files.list_paths();
        let watched_files = files.clone();
        let watcher = (!paths.is_empty())
            .then(|| create_watcher(paths, change_sender))
            .transpose();
        let watcher = watcher.inspect_err(
            |error| tracing::warn!(%error, "cannot watch files; edits are detected only on resume"),
        );
        tokio::spawn(async move {
            while change_receiver.recv().await.is_some() {
                while let Ok(Some(())) =
                    tokio::time::timeout(DEBOUNCE, change_receiver.recv()).await
                {}
                let files = watched_files.clone();
                for input in run_blocking_operation(move || files.read_inputs()).await {
                    let _ = sender.send(ActorMessage::Input(input, None));
                }
            }
        });
        Self {
            files,
            _watcher: watcher.ok().flatten(),
        }
    }
}

/// Watches the parent directory of each file in `paths`, because editors save by renaming.
fn create_watcher(
    paths: Vec<PathBuf>,
    change_sender: mpsc::Sender<()>,
) -> notify::Result<RecommendedWatcher> {
    let directories: Vec<PathBuf> = paths
        .iter()
        .filter_map(|path| {
            if path.is_dir() {
                Some(path.as_path())
            } else {
                path.parent()
            }
            .map(Into::into)
        })
        .collect();
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        let is_relevant = |event: &notify::Event| {
            !event.kind.is_access()
                && event.paths.iter().any(|path| {
                    paths
                        .iter()
                        .any(|watched_path| path.starts_with(watched_path))
                })
        };
        if event.as_ref().is_ok_and(is_relevant) {
            let _ = change_sender.try_send(());
        }
    })?;
    directories
        .iter()
        .try_for_each(|directory| watcher.watch(directory, RecursiveMode::NonRecursive))?;
    Ok(watcher)
}
