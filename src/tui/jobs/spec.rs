//! The Spec screen's background jobs: file I/O and outline parsing.

use std::path::{Path, PathBuf};

use super::spec_file::{self, DraftFile, FileContents, FileFingerprint, UnsavedDraft, WriteResult};
use super::spec_outline::SpecOutline;
use crate::client::Workspace;
use crate::ipc::UserError;

#[derive(Debug, PartialEq)]
pub struct SpecJob {
    pub path: PathBuf,
    /// Copied to the result, so that the Spec screen can ignore stale results.
    pub epoch: u64,
    pub operation: SpecOperation,
}

#[derive(Debug, PartialEq)]
pub enum SpecOperation {
    /// `run_copy` is the path of the open run's copy of the spec. If it differs from the job's
    /// path, the run was accepted, and the draft of that copy is moved to the job's path.
    Open {
        run_copy: Option<PathBuf>,
    },
    /// Rereads the file if its fingerprint differs from this one.
    Poll(FileFingerprint),
    /// If `back_up_replaced` is true, the overwritten version is backed up.
    Save {
        unsaved: UnsavedDraft,
        back_up_replaced: bool,
    },
    /// Writes the draft file, or deletes it for `None`.
    WriteDraft(Option<UnsavedDraft>),
    Outline(String),
}

#[derive(Debug, PartialEq)]
pub enum SpecJobResult {
    Completed(u64, SpecJobOutput),
    /// The timer for polling the file for external edits expired.
    PollTimer,
    /// The debounce timer for writing the draft and refreshing the outline expired.
    DebounceTimer,
    /// Another screen requested a jump to the requirement with this id.
    Reveal(String),
}

#[derive(Debug, PartialEq)]
pub enum SpecJobOutput {
    Opened(Result<FileContents, UserError>, Option<UnsavedDraft>),
    Polled(FileFingerprint, Option<Result<FileContents, UserError>>),
    /// The text, the write result, and the path of the backup.
    Saved(String, Result<(WriteResult, Option<PathBuf>), UserError>),
    DraftWritten(Result<(), UserError>),
    Outlined(Box<SpecOutline>),
}

impl SpecJob {
    pub fn execute_job(self, workspace: &Workspace) -> SpecJobResult {
        // A symlink to an existing file is allowed, because the user has seen its target's
        // contents. A new file must resolve inside the checkout.
        if let SpecOperation::Save { unsaved, .. } = &self.operation
            && !self.path.exists()
            && let Err(error) = crate::base::source_file::ensure_inside_checkout(
                workspace.get_checkout(),
                &self.path,
            )
        {
            return SpecJobResult::Completed(
                self.epoch,
                SpecJobOutput::Saved(unsaved.text.clone(), Err(error.into())),
            );
        }
        self.execute_in_store(workspace.store.get_root(), || {
            Ok(workspace.store.create_root()?)
        })
    }

    pub fn execute_in_store(
        self,
        store_root: &Path,
        create_store: impl Fn() -> Result<(), UserError>,
    ) -> SpecJobResult {
        let path = &self.path;
        let draft = DraftFile::from_spec_path(&self.path, store_root);
        let output = match self.operation {
            SpecOperation::Open { run_copy } => {
                let move_result = run_copy.map_or(Ok(()), |old_path| {
                    draft.move_draft_from(&DraftFile::from_spec_path(&old_path, store_root))
                });
                SpecJobOutput::Opened(
                    move_result.and_then(|()| spec_file::read_spec(path)),
                    draft.read_draft(),
                )
            }
            SpecOperation::Poll(known_fingerprint) => {
                let fingerprint = spec_file::read_fingerprint(path);
                let has_changed = fingerprint.is_none() || fingerprint != known_fingerprint;
                SpecJobOutput::Polled(fingerprint, has_changed.then(|| spec_file::read_spec(path)))
            }
            SpecOperation::Save {
                unsaved,
                back_up_replaced,
            } => {
                let save = || {
                    let replaced_text = unsaved.base.as_ref().filter(|_| back_up_replaced);
                    let backup_path = replaced_text
                        .map(|text| create_store().and_then(|()| draft.write_backup(text)));
                    let backup_path = backup_path.transpose()?;
                    Ok((spec_file::save_spec(path, &unsaved)?, backup_path))
                };
                let result = save();
                SpecJobOutput::Saved(unsaved.text, result)
            }
            SpecOperation::WriteDraft(unsaved) => SpecJobOutput::DraftWritten(
                create_store().and_then(|()| draft.write_draft(unsaved.as_ref())),
            ),
            SpecOperation::Outline(text) => {
                SpecJobOutput::Outlined(Box::new(SpecOutline::from_text(&text)))
            }
        };
        SpecJobResult::Completed(self.epoch, output)
    }
}
