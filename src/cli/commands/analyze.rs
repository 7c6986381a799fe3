//! `cantata analyze`. Without `--deep` it needs no repository and no engine.

use std::fs;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;
use crate::base::text::to_single_line;
use crate::cli::error::{CliError, CliExit, CliResult};
use crate::cli::input::read_spec;
use crate::cli::output::console::{BOLD, Console, DIM, get_level_style};
use crate::client::{MessageLevel, Workspace};
use crate::domain::spec;
use crate::domain::spec::{Analysis, Severity};
use crate::ipc::{ErrorCode, UserError};

#[derive(Args)]
pub(crate) struct AnalyzeArgs {
    /// The spec's file
    #[arg(value_name = "SPEC", required_unless_present = "spec")]
    file: Option<PathBuf>,
    #[arg(long, value_name = "SPEC", conflicts_with = "file", hide = true)]
    spec: Option<PathBuf>,
    /// A technical document to check too, and to map the requirements to
    #[arg(long, value_name = "DOC")]
    codebase: Option<PathBuf>,
    /// Where to write the report; by default gap-report.md beside the spec
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The lowest score that passes
    #[arg(long, default_value_t = spec::THRESHOLD, value_parser = clap::value_parser!(u8).range(..=100))]
    threshold: u8,
    /// Exit 1 if the score is below the threshold
    #[arg(long)]
    fail_on_gaps: bool,
    /// Have an agent look for contradictions and violations of the repository's principles
    #[arg(long)]
    deep: bool,
    /// The agent for --deep
    #[arg(long)]
    agent: Option<String>,
}

impl AnalyzeArgs {
    pub(crate) async fn execute_command(self, console: &Console) -> CliResult {
        let path = self.file.or(self.spec).unwrap_or_default();
        let (source, codebase) = read_spec(&path, self.codebase.as_deref())?;
        let codebase = codebase.as_deref();
        let default_report_path = path.with_file_name("gap-report.md");
        if self.output.is_none() && default_report_path.is_symlink() {
            return Err(create_report_error(
                &default_report_path,
                "this is a symlink, so nothing is written through it",
            )
            .into());
        }
        let report_path = self.output.unwrap_or(default_report_path);
        check_report_replaceable(&report_path)?;
        let mut analysis = spec::analyze_spec(&source.text, codebase);
        if self.deep {
            console.print_progress("An agent is reading the spec. Ctrl-C stops it.");
            let prompt = spec::build_review_prompt(&source.text, codebase);
            let Some(answer) = query_agent(prompt, self.agent).await? else {
                return Ok(CliExit::Interrupted);
            };
            analysis.add_findings(spec::parse_findings(&source.text, &answer).map_err(
                |error| {
                    UserError::new(ErrorCode::Refused, error.to_string())
                        .with_hint("try again, or name another agent with --agent")
                },
            )?);
            check_report_replaceable(&report_path)?;
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        crate::base::fs::write_file_atomically(
            &report_path,
            analysis.format_report(&name, self.threshold).as_bytes(),
        )
        .map_err(|error| {
            create_report_error(
                &report_path,
                format!("the report cannot be written: {error}"),
            )
        })?;
        console.print_result(
            || format_findings(&analysis, &source.name, self.threshold),
            || json!(analysis),
        );
        console.print_progress(&to_single_line(&format!("Wrote {}", report_path.display())));
        let has_failed = self.fail_on_gaps && analysis.score < self.threshold;
        Ok(if has_failed {
            CliExit::Negative
        } else {
            CliExit::Done
        })
    }
}

/// Returns the answer of `agent` to `prompt`, or `None` if the user presses Ctrl-C.
async fn query_agent(prompt: String, agent: Option<String>) -> Result<Option<String>, CliError> {
    let workspace = Workspace::discover_workspace(&std::env::current_dir()?)?;
    let cancellation = CancellationToken::new();
    let mut request =
        std::pin::pin!(workspace.run_reviewer("analyze", prompt, agent, &cancellation));
    tokio::select! {
        answer = &mut request => Ok(Some(answer?)),
        _ = tokio::signal::ctrl_c() => {
            cancellation.cancel();
            // Wait up to 5 s for the cancelled request to delete its temporary run.
            let _ = tokio::time::timeout(std::time::Duration::from_secs(5), request).await;
            Ok(None)
        }
    }
}

/// Returns an error if `report_path` is a non-empty file other than a gap report.
fn check_report_replaceable(report_path: &Path) -> Result<(), Diagnostic> {
    let has_content =
        fs::metadata(report_path).is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);
    let is_gap_report = || {
        SourceFile::read_file(report_path)
            .is_ok_and(|existing| existing.text.starts_with(spec::REPORT_MARKER))
    };
    if has_content && !is_gap_report() {
        Err(create_report_error(
            report_path,
            "this file is not a gap report, so it is left as it is",
        ))
    } else {
        Ok(())
    }
}

fn create_report_error(report_path: &Path, message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(report_path.to_string_lossy(), message).with_hint("name another file with -o")
}

fn format_findings(analysis: &Analysis, name: &str, threshold: u8) -> String {
    let name = to_single_line(name);
    let mut text = String::new();
    for finding in &analysis.findings {
        let level_style = get_level_style(match finding.severity {
            Severity::Critical | Severity::High => MessageLevel::Error,
            Severity::Medium => MessageLevel::Warning,
            Severity::Low => MessageLevel::Info,
        });
        text += &format!(
            "{name}:{}: {level_style}{}{level_style:#} {} {DIM}[{}]{DIM:#}\n    {}\n",
            finding.line,
            finding.severity.as_str(),
            finding.message,
            finding.id,
            finding.remediation
        );
    }
    if !analysis.waived.is_empty() {
        text += &format!("{DIM}{} waived{DIM:#}\n", analysis.waived.len());
    }
    format!("{text}{BOLD}{}{BOLD:#}", analysis.format_summary(threshold))
}
