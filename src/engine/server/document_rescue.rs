//! Saves the user's edits to agent-written documents before the data directory is cleared.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use ignore::WalkBuilder;

use crate::base::fs;
use crate::base::id::{RunId, compute_sha256};
use crate::base::source_file::SourceFile;
use crate::domain::run::RunState;
use crate::engine::names;
use crate::infra::git::Repo;
use crate::ipc::{ErrorCode, UserError};

/// The approved and generated versions of the run's documents, which are already stored in git.
pub(super) fn list_stored_texts(state: &RunState) -> HashSet<String> {
    let approved_documents = [&state.definition.spec, &state.definition.plan_file]
        .into_iter()
        .flatten();
    let generated_documents =
        (0..state.tasks.len()).filter_map(|index| state.get_generated_document(index));
    (approved_documents.map(|document| document.text.clone()))
        .chain(generated_documents.map(|document| document.evaluated.text.clone()))
        .collect()
}

/// Stores each document of `run` whose text is not in `stored_texts` under a rescue ref, and
/// returns those refs. The directory must not be deleted if this fails. Blocks.
pub(super) fn rescue_edited_documents(
    repo: &Repo,
    data_directory: &Path,
    run: &RunId,
    stored_texts: &HashSet<String>,
) -> Result<Vec<String>, UserError> {
    let directory = names::get_document_directory(data_directory, run);
    if !directory.exists() {
        return Ok(Vec::new());
    }
    let mut references = Vec::new();
    for entry in WalkBuilder::new(&directory).standard_filters(false).build() {
        let entry = entry.map_err(|error| UserError::new(ErrorCode::Engine, error))?;
        // A symlink is not followed, since the document's agent can write this directory.
        if !entry
            .file_type()
            .is_some_and(|file_type| file_type.is_file())
            || SourceFile::read_untrusted_file(entry.path())
                .is_ok_and(|source| stored_texts.contains(&source.text))
        {
            continue;
        }
        let mut content = Vec::new();
        fs::open_untrusted_file(entry.path())?.read_to_end(&mut content)?;
        let reference = format!(
            "{}/document-{:.12}",
            names::format_rescue_prefix(run),
            compute_sha256(&content)
        );
        repo.commit_documents(
            &reference,
            &[(&entry.file_name().to_string_lossy(), content)],
        )?;
        references.push(reference);
    }
    Ok(references)
}
