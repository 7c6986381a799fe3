//! I/O on the spec file and on its draft file.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::base::fs::{replace_file_durably, rewrite_text_file};
use crate::base::source_file::SourceFile;
use crate::ipc::{ErrorCode, UserError};

/// The text of a file, as in [`SourceFile::text`]. `None` if the file does not exist.
pub(crate) type FileContents = Option<String>;

/// The inode, size and ctime of a file, for cheap change detection. `None` if the file does not
/// exist.
pub(crate) type FileFingerprint = Option<(u64, u64, i64, i64)>;

/// Unsaved text, and the file contents on which it is based.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnsavedDraft {
    pub base: FileContents,
    pub text: String,
}

#[derive(Debug, PartialEq)]
pub enum WriteResult {
    Written,
    /// Nothing was written, because the file was changed to these contents.
    Changed(FileContents),
}

pub(crate) fn read_fingerprint(path: &Path) -> FileFingerprint {
    let metadata = fs::metadata(path).ok()?;
    Some((
        metadata.ino(),
        metadata.len(),
        metadata.ctime(),
        metadata.ctime_nsec(),
    ))
}

pub(crate) fn read_spec(path: &Path) -> Result<FileContents, UserError> {
    match path.try_exists() {
        Ok(false) => Ok(None),
        _ => Ok(Some(SourceFile::read_file(path)?.text)),
    }
}

/// Atomically writes `unsaved.text` to `path`, unless the file differs from `unsaved.base`.
pub(crate) fn save_spec(path: &Path, unsaved: &UnsavedDraft) -> Result<WriteResult, UserError> {
    let current_contents = read_spec(path)?;
    if current_contents.as_ref() == Some(&unsaved.text) {
        return Ok(WriteResult::Written);
    }
    if current_contents.is_some() && current_contents != unsaved.base {
        return Ok(WriteResult::Changed(current_contents));
    }
    rewrite_text_file(path, &unsaved.text).map_err(|error| build_write_error(path, &error))?;
    Ok(WriteResult::Written)
}

fn build_write_error(path: &Path, error: &io::Error) -> UserError {
    UserError::new(
        ErrorCode::BadInput,
        format!("cannot write {}: {error}", path.display()),
    )
    .with_hint("the text is still in the editor; fix the error and save again")
}

/// The path of the file that stores one spec's unsaved text.
pub(crate) struct DraftFile(PathBuf);

impl DraftFile {
    pub(crate) fn from_spec_path(spec_path: &Path, store_root: &Path) -> Self {
        let spec_path = spec_path
            .canonicalize()
            .unwrap_or_else(|_| spec_path.to_owned());
        let name = Uuid::new_v5(
            &Uuid::NAMESPACE_URL,
            spec_path.as_os_str().as_encoded_bytes(),
        );
        Self(store_root.join(format!("drafts/{name}.json")))
    }

    pub(crate) fn read_draft(&self) -> Option<UnsavedDraft> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }

    /// Writes `unsaved` to the draft file. `None` deletes the file.
    pub(crate) fn write_draft(&self, unsaved: Option<&UnsavedDraft>) -> Result<(), UserError> {
        let write = || match unsaved {
            Some(unsaved) => replace_file_durably(&self.0, &serde_json::to_vec(unsaved)?, None),
            None if self.0.exists() => fs::remove_file(&self.0),
            None => Ok(()),
        };
        write().map_err(|error| build_write_error(&self.0, &error))
    }

    /// Renames the draft file `source` to this path, unless this path exists.
    pub(crate) fn move_draft_from(&self, source: &Self) -> Result<(), UserError> {
        if source.0.exists() && !self.0.exists() {
            fs::rename(&source.0, &self.0).map_err(|error| build_write_error(&self.0, &error))?;
        }
        Ok(())
    }

    /// Writes a backup of `text`, which is about to be overwritten, and returns its path.
    pub(crate) fn write_backup(&self, text: &str) -> Result<PathBuf, UserError> {
        let name = Uuid::new_v5(&Uuid::NAMESPACE_URL, text.as_bytes());
        let backup_path = self
            .0
            .with_file_name(format!("replaced-{:.8}.md", name.to_string()));
        replace_file_durably(&backup_path, text.as_bytes(), None)
            .map_err(|error| build_write_error(&backup_path, &error))?;
        Ok(backup_path)
    }
}
