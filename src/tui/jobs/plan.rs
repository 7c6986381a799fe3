//! I/O on the plan file, and on the draft file in the run store that holds unsaved edits.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::base::fs::{replace_file_durably, rewrite_text_file};
use crate::base::id::compute_sha256;
use crate::base::source_file::SourceFile;
use crate::client::Workspace;
use crate::domain::plan;
use crate::domain::plan::Plan;
use crate::domain::run::ApprovedDocument;
use crate::ipc::journal::RunStore;

#[derive(Debug, PartialEq)]
pub struct PlanJob {
    /// The plan file as last read or written.
    pub file: ApprovedDocument,
    pub operation: PlanOperation,
}

#[derive(Debug, PartialEq)]
pub enum PlanOperation {
    /// Loads unsaved edits from the draft file.
    Recover,
    WriteDraft(Box<Plan>),
    /// Deletes the draft file.
    RemoveDraft,
    Save(Box<Plan>),
}

#[derive(Debug, PartialEq)]
pub struct PlanJobResult {
    pub path: PathBuf,
    pub result: Result<PlanJobOutput, String>,
}

#[derive(Debug, PartialEq)]
pub enum PlanJobOutput {
    Nothing,
    Recovered(Box<Plan>),
    Saved(Box<Plan>, String),
    /// The plan file changed since it was read, so the edits were written to this path.
    SavedAsCopy(PathBuf),
}

impl PlanJob {
    pub fn execute_job(self, workspace: &Workspace) -> PlanJobResult {
        self.execute_in_store(&workspace.store)
    }

    pub fn execute_in_store(self, store: &RunStore) -> PlanJobResult {
        let Self { file, operation } = self;
        let draft_path = &get_draft_path(&file, store);
        let result = match operation {
            PlanOperation::Recover => recover_draft(&file, draft_path),
            PlanOperation::WriteDraft(plan) => store
                .create_root()
                .map_err(io::Error::other)
                .map(|()| format_draft_header(&file) + &plan::serialize_plan(&plan))
                .and_then(|text| replace_file_durably(draft_path, text.as_bytes(), None))
                .map(|()| PlanJobOutput::Nothing),
            PlanOperation::RemoveDraft => remove_draft(draft_path).map(|()| PlanJobOutput::Nothing),
            PlanOperation::Save(plan) => save_plan(&file, draft_path, plan),
        };
        PlanJobResult {
            path: file.path,
            result: result.map_err(|error| error.to_string()),
        }
    }
}

fn recover_draft(file: &ApprovedDocument, draft_path: &Path) -> io::Result<PlanJobOutput> {
    if !draft_path.exists() {
        return Ok(PlanJobOutput::Nothing);
    }
    let to_io_error =
        |diagnostic: crate::base::diagnostic::Diagnostic| io::Error::other(diagnostic.to_string());
    let draft_source = SourceFile::read_file(draft_path).map_err(to_io_error)?;
    let plan = plan::read_plan(&draft_source).map_err(to_io_error)?;
    if draft_source.text.starts_with(&format_draft_header(file)) {
        Ok(PlanJobOutput::Recovered(Box::new(plan)))
    } else {
        save_conflict_copy(file, draft_path, &plan::serialize_plan(&plan))
    }
}

fn save_plan(
    file: &ApprovedDocument,
    draft_path: &Path,
    plan: Box<Plan>,
) -> io::Result<PlanJobOutput> {
    let text = plan::serialize_plan(&plan);
    if !SourceFile::read_file(&file.path).is_ok_and(|current| current.text == file.text) {
        return save_conflict_copy(file, draft_path, &text);
    }
    rewrite_text_file(&file.path, &text)?;
    remove_draft(draft_path)?;
    Ok(PlanJobOutput::Saved(plan, text))
}

fn save_conflict_copy(
    file: &ApprovedDocument,
    draft_path: &Path,
    text: &str,
) -> io::Result<PlanJobOutput> {
    let file_name = file.path.file_name().unwrap_or_default().to_string_lossy();
    let mut copy_path = file.path.with_file_name(format!(
        "edited-{}.{file_name}",
        &compute_sha256(text.as_bytes())[..6]
    ));
    while fs::read(&copy_path).is_ok_and(|contents| contents != text.as_bytes()) {
        copy_path.add_extension("yaml");
    }
    let permissions = fs::metadata(&file.path).map(|metadata| metadata.permissions());
    replace_file_durably(&copy_path, text.as_bytes(), permissions.ok())?;
    remove_draft(draft_path)?;
    Ok(PlanJobOutput::SavedAsCopy(copy_path))
}

fn remove_draft(draft_path: &Path) -> io::Result<()> {
    match fs::remove_file(draft_path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Returns the first line of a draft file, which holds the digest of the text that was edited.
fn format_draft_header(file: &ApprovedDocument) -> String {
    format!(
        "# Unsaved edits to {}\n",
        compute_sha256(file.text.as_bytes())
    )
}

fn get_draft_path(file: &ApprovedDocument, store: &RunStore) -> PathBuf {
    let plan_path = file
        .path
        .canonicalize()
        .unwrap_or_else(|_| file.path.clone());
    let path_digest = compute_sha256(plan_path.as_os_str().as_encoded_bytes());
    store.get_root().join(format!("drafts/{path_digest}.yaml"))
}
