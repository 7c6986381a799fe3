//! `cantata detect`. It needs no repository and no engine, and runs nothing that it finds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::base::text::{format_count, strip_control_characters};
use crate::cli::error::{CliError, CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::ui::progress::wait_for_termination_signal;
use crate::cli::ui::prompt::create_answer_needed_error;
use crate::client::questions::DOWNLOAD_MODEL;
use crate::infra::detect::RepoProfile;
use crate::infra::llm::{Download, LanguageModel, LlmError, LlmRequest};
use crate::ipc::{ErrorCode, UserError};

/// An answer is a word, a number or one command, so this token limit is sufficient.
const MAX_ANSWER_TOKENS: u32 = 200;

#[derive(Args)]
pub(crate) struct DetectArgs {
    /// The project's directory
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// What a model is asked
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    mode: Mode,
    /// The timeout for each question to a model
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Agree to download a local model, if there is no other to ask
    #[arg(long)]
    download_model: bool,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Mode {
    /// Nothing
    #[default]
    Static,
    /// Only what the files do not determine
    Full,
    /// Everything
    Llm,
}

impl DetectArgs {
    pub(crate) async fn execute_command(self, console: &Console) -> CliResult {
        if !self.dir.is_dir() {
            return Err(UserError::new(
                ErrorCode::BadInput,
                format!("{} is not a directory", self.dir.display()),
            )
            .into());
        }
        let mut profile = crate::infra::detect::detect_profile(&self.dir);
        let exit = match self.mode {
            Mode::Static => CliExit::Done,
            Mode::Full | Mode::Llm => self.query_model(&mut profile, console).await?,
        };
        console.print_result(|| profile.format_description(), || profile.to_json());
        Ok(exit)
    }

    /// Adds the model's answers to `profile`, with notes that count the answers by model and the
    /// errors.
    async fn query_model(&self, profile: &mut RepoProfile, console: &Console) -> CliResult {
        let queries = profile.build_queries(&self.dir, self.mode == Mode::Llm);
        let requests: Vec<_> = queries
            .iter()
            .map(|query| LlmRequest {
                prompt: query.prompt.clone(),
                schema: query.schema.clone(),
                timeout: Duration::from_secs(self.timeout.into()),
                max_tokens: MAX_ANSWER_TOKENS,
            })
            .collect();
        let mut model = LanguageModel::from_user_config()?;
        if console.shows_text_progress() {
            model = model.with_download_progress();
        }
        console.print_progress(&format!(
            "{} for a model",
            format_count(requests.len(), "question")
        ));
        let confirm = |download: &Download| self.confirm_download(download, console);
        let replies = model
            .send_requests(&requests, confirm, wait_for_termination_signal())
            .await?;
        let mut outcome_counts = BTreeMap::<String, usize>::new();
        for (query, reply) in queries.iter().zip(&replies) {
            let outcome = match reply {
                Ok(answer) => {
                    profile.record_answer(query, &answer.value);
                    let cache_suffix = if answer.cached {
                        ", from the cache"
                    } else {
                        ""
                    };
                    format!("answered by {}{cache_suffix}", answer.model)
                }
                Err(reason) => format!("unanswered: {reason}"),
            };
            *outcome_counts.entry(outcome).or_default() += 1;
        }
        for (outcome, count) in outcome_counts {
            profile
                .notes
                .push(format!("{} {outcome}", format_count(count, "question")));
        }
        Ok(if replies.contains(&Err(LlmError::Stopped)) {
            CliExit::Interrupted
        } else {
            CliExit::Done
        })
    }

    fn confirm_download(&self, download: &Download, console: &Console) -> Result<(), CliError> {
        let Download {
            url,
            megabytes,
            destination,
        } = download;
        if !self.download_model {
            let message =
                format!("a local model must be downloaded: about {megabytes} MB from {url}");
            let error = create_answer_needed_error(message)
                .with_hint("pass --download-model to agree, or set [model] in your own config");
            console.require_confirmation(&DOWNLOAD_MODEL, error)?;
        }
        console.print_progress(&strip_control_characters(&format!(
            "Downloading about {megabytes} MB to {}",
            destination.display()
        )));
        Ok(())
    }
}
