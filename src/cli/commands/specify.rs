//! `cantata specify`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Args;

use crate::base::id::slugify_first_words;
use crate::base::source_file::SourceFile;
use crate::cli::error::{CliError, CliResult};
use crate::cli::output::console::Console;
use crate::cli::ui::document_run;
use crate::client::{Workspace, questions};
use crate::config;
use crate::domain::authoring::{DocumentRequest, TEMPLATES, check_template};
use crate::ipc::{ErrorCode, UserError};

#[derive(Args)]
pub(crate) struct SpecifyArgs {
    /// What to build, in words
    brief: Option<String>,
    /// Where to write the spec; by default NAME.md, from the brief's first words
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// feature, refactor, bugfix, or the NAME of .cantata/templates/NAME.md
    #[arg(long, short, value_name = "NAME", default_value = "feature")]
    template: String,
    /// Write from the brief alone, without analyzing the repository
    #[arg(long)]
    no_analysis: bool,
    /// The agent that writes it
    #[arg(long)]
    agent: Option<String>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

impl SpecifyArgs {
    pub(crate) async fn execute_command(self, console: &Console) -> CliResult {
        let workspace = Workspace::discover_workspace(&std::env::current_dir()?)?;
        let template = load_template(&self.template, workspace.get_checkout())?;
        let answer = console.get_text_answer(&questions::BRIEF, self.brief.as_slice());
        let confirm_output = || {
            document_run::confirm_optional_overwrite(self.output.as_deref(), self.force, console)
        };
        let brief = answer.map_err(|error| error.merge_missing_answers(confirm_output))?;
        let stem = slugify_first_words(&brief);
        let request = DocumentRequest::Spec {
            brief,
            template,
            studies_repository: !self.no_analysis,
        };
        let output = self.output.unwrap_or_else(|| format!("{stem}.md").into());
        document_run::confirm_overwrite(&output, self.force, console)?;
        let name = format!("Specify {stem}");
        document_run::generate_document(
            &workspace, console, &name, request, None, output, self.agent,
        )
        .await
    }
}

/// Loads the template `name` from the repository, else the user's config, else the built-in set.
fn load_template(name: &str, checkout: &Path) -> Result<String, CliError> {
    let config_directories = [
        Some(checkout.join(".cantata")),
        config::get_user_directory(),
    ];
    let directories = config_directories
        .iter()
        .flatten()
        .map(|directory| directory.join("templates"));
    let files = directories.flat_map(std::fs::read_dir).flatten().flatten();
    let mut known_names = BTreeSet::new();
    for file in files.map(|entry| entry.path()) {
        let file_name = file.file_name().unwrap_or_default().to_string_lossy();
        let Some(stem) = file_name
            .to_lowercase()
            .strip_suffix(".md")
            .map(str::to_owned)
        else {
            continue;
        };
        if stem == name.to_lowercase() {
            let source = SourceFile::read_file(&file)?;
            check_template(&source.name, &source.text)?;
            return Ok(source.text);
        }
        known_names.insert(stem);
    }
    for (built_in, text) in TEMPLATES {
        if built_in.eq_ignore_ascii_case(name) {
            return Ok(text.to_owned());
        }
        known_names.insert(built_in.to_owned());
    }
    let known_names = Vec::from_iter(known_names).join(", ");
    let error = UserError::new(
        ErrorCode::BadInput,
        format!("there is no template `{name}`"),
    );
    let hint = format!("choose one of {known_names}, or add yours as .cantata/templates/NAME.md");
    Err(error.with_hint(hint).into())
}
