//! `cantata decompose`

use std::path::{self, Component, Path, PathBuf};

use clap::{Args, ValueEnum};

use crate::base::diagnostic::Diagnostic;
use crate::base::source_file;
use crate::base::source_file::SourceFile;
use crate::cli::error::{CliError, CliResult};
use crate::cli::output::console::Console;
use crate::cli::ui::document_run;
use crate::client::{Workspace, questions};
use crate::domain::authoring::{DecomposeOptions, DocumentRequest, MAX_TASKS};
use crate::domain::plan;
use crate::domain::plan::{Plan, Strategy};
use crate::domain::run::ApprovedDocument;
use crate::ipc::{ErrorCode, UserError};

#[derive(Args)]
pub(crate) struct DecomposeArgs {
    /// The spec's file
    #[arg(value_name = "SPEC")]
    file: Option<PathBuf>,
    #[arg(long, value_name = "SPEC", conflicts_with = "file", hide = true)]
    spec: Option<PathBuf>,
    /// Where to write the plan; by default SPEC.plan.yaml, beside the spec
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Keep the tasks of this plan, in any format, and find their true dependencies
    #[arg(long, value_name = "PLAN", alias = "plan")]
    from: Option<PathBuf>,
    /// The order that the plan adds to its tasks' dependencies
    #[arg(long, value_name = "S", ignore_case = true)]
    strategy: Option<StrategyArg>,
    /// The most lines that one task may change
    #[arg(long, value_name = "LINES", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    max_task_size: u32,
    /// Do not group the tasks into phases
    #[arg(long)]
    no_phases: bool,
    /// The agent that plans
    #[arg(long)]
    agent: Option<String>,
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum StrategyArg {
    Parallel,
    Sequential,
    PhasedParallel,
}

impl DecomposeArgs {
    pub(crate) async fn execute_command(self, console: &Console) -> CliResult {
        let mut spec_path = self.file.or(self.spec);
        if spec_path.is_none()
            && (self.from.is_none() || console.get_preset_answer(&questions::SPEC).is_some())
        {
            let answer = console.get_text_answer(&questions::SPEC, &[]);
            let confirm_output = || {
                document_run::confirm_optional_overwrite(
                    self.output.as_deref(),
                    self.force,
                    console,
                )
            };
            spec_path = Some(
                answer
                    .map_err(|error| error.merge_missing_answers(confirm_output))?
                    .into(),
            );
        }
        let spec = spec_path.as_deref().map(read_spec).transpose()?;
        let from = self.from.as_deref().map(read_plan).transpose()?;
        let input_path = spec_path.or(self.from).unwrap_or_default();
        let output = (self.output).unwrap_or_else(|| input_path.with_extension("plan.yaml"));
        let output_path = resolve_symlinks(&output)?;
        if spec.as_ref().is_some_and(|spec| spec.path == output_path) {
            let error = UserError::new(ErrorCode::BadInput, "the plan would replace its own spec");
            return Err(error.with_hint("name another file with `-o`").into());
        }
        let workspace = Workspace::discover_workspace(&std::env::current_dir()?)?;
        document_run::confirm_overwrite(&output, self.force, console)?;
        let request = DocumentRequest::Plan(DecomposeOptions {
            spec_name: spec
                .as_ref()
                .map(|spec| get_relative_spec_path(&output_path, &spec.path)),
            strategy: self.strategy.map(|strategy| match strategy {
                StrategyArg::Parallel => Strategy::Parallel,
                StrategyArg::Sequential => Strategy::Sequential,
                StrategyArg::PhasedParallel => Strategy::PhasedParallel,
            }),
            max_task_size: self.max_task_size,
            phases: !self.no_phases,
            from,
        });
        let stem = input_path.file_stem().unwrap_or_default().to_string_lossy();
        let name = format!("Decompose {stem}");
        document_run::generate_document(
            &workspace, console, &name, request, spec, output, self.agent,
        )
        .await
    }
}

fn read_spec(path: &Path) -> Result<ApprovedDocument, CliError> {
    let source = SourceFile::read_file(path)?;
    if source.text.trim().is_empty() {
        let error = source.create_error("the spec is empty");
        return Err(error.with_hint("`cantata specify BRIEF` writes one").into());
    }
    Ok(ApprovedDocument {
        path: resolve_symlinks(path)?,
        text: source.text,
    })
}

fn read_plan(path: &Path) -> Result<Plan, Diagnostic> {
    let plan = plan::read_plan_files(&source_file::read_file_or_directory(path)?)?;
    let create_error = |message: &str| Diagnostic::new(path.to_string_lossy(), message);
    if plan.tasks.len() > MAX_TASKS {
        let message = format!("a planner can order at most {MAX_TASKS} tasks");
        return Err(create_error(&message).with_hint("split the plan"));
    }
    if plan.tasks.iter().all(|task| task.done) {
        return Err(create_error(
            "every task is done, so there is nothing to order",
        ));
    }
    Ok(plan)
}

/// Returns `path` as an absolute path, with symlinks resolved in its longest existing prefix.
fn resolve_symlinks(path: &Path) -> std::io::Result<PathBuf> {
    let path = path::absolute(path)?;
    let canonicalize_prefix = |prefix: &Path| {
        let rest = path.strip_prefix(prefix).ok()?;
        Some((prefix.canonicalize().ok()?.iter().chain(rest)).collect())
    };
    Ok(path
        .ancestors()
        .find_map(canonicalize_prefix)
        .unwrap_or(path.clone()))
}

/// Returns the path of `spec` relative to the directory of `plan`.
fn get_relative_spec_path(plan: &Path, spec: &Path) -> String {
    let directory = plan.parent().unwrap_or(plan);
    let common_length = directory
        .iter()
        .zip(spec)
        .take_while(|(left, right)| left == right)
        .count();
    let parent_components = directory
        .components()
        .skip(common_length)
        .map(|_| Component::ParentDir);
    let relative_path: PathBuf = parent_components
        .chain(spec.components().skip(common_length))
        .collect();
    relative_path.to_string_lossy().into_owned()
}
