//! Sends a request to a coding agent that runs in an empty directory.

use std::fs;
use std::future::pending;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::request::{LlmError, LlmRequest, LlmResponse};
use crate::config::Config;
use crate::config::agent::{AgentKind, Role, Usage};
use crate::infra::agent;
use crate::infra::agent::{Driver, TurnExit, TurnRequest};
use crate::infra::process::ProcessSpawner;

/// A command agent reports no tokens, so its output is limited to this many bytes per token.
const BYTES_PER_TOKEN: u64 = 64;

#[derive(Clone)]
pub struct AgentBackend {
    pub name: String,
    pub driver: Driver,
    pub host: ProcessSpawner,
    /// The parent of the temporary working directory.
    pub scratch_directory: PathBuf,
}

impl AgentBackend {
    /// Returns the default agent of `config`, if it is installed. A command with a relative path is
    /// a repository file, and is not used.
    pub fn find_installed_agent(host: &ProcessSpawner, config: &Config) -> Option<Self> {
        let name = config
            .agent
            .clone()
            .or_else(|| agent::find_default_agent(&config.agents, host))?;
        let profile = config.agents.get(&name).cloned().or_else(|| {
            Some(crate::config::agent::AgentProfile {
                kind: AgentKind::find_built_in_agent(&name)?,
                ..Default::default()
            })
        })?;
        let program = profile
            .command
            .first()
            .map_or(profile.kind.get_name(), String::as_str);
        let driver = Driver {
            kind: profile.kind,
            program: host
                .find_program(program)
                .filter(|program| program.is_absolute())?,
            leading: profile.command.iter().skip(1).cloned().collect(),
            model: profile.model,
            args: profile.args,
        };
        Some(Self {
            name,
            driver,
            host: host.clone(),
            scratch_directory: std::env::temp_dir(),
        })
    }

    pub fn get_cache_key(&self) -> String {
        format!("{:?}", self.driver)
    }

    pub async fn send_request(
        &self,
        owner: &str,
        request: &LlmRequest,
    ) -> Result<LlmResponse, LlmError> {
        let name = &self.name;
        let to_llm_error = |error: io::Error| LlmError::new_failed(name, error);
        let scratch = tempfile::tempdir_in(&self.scratch_directory).map_err(to_llm_error)?;
        let host = self.host.with_owner(owner).with_kill_on_parent_exit();
        let dir = scratch.path().join("empty");
        fs::create_dir(&dir).map_err(to_llm_error)?;
        if self.driver.kind != AgentKind::Claude {
            let (text, usage) = self
                .run_turn(host, &dir, scratch.path(), request)
                .await
                .map_err(to_llm_error)?;
            return Ok(LlmResponse {
                usage,
                ..LlmResponse::parse(name, &text)?
            });
        }
        let LlmRequest {
            prompt,
            schema,
            max_tokens,
            ..
        } = request;
        let (value, models, usage) =
            agent::query_claude(&host, &self.driver, &dir, prompt, schema, *max_tokens)
                .await
                .map_err(|cause| LlmError::new_failed(name, cause))?;
        Ok(LlmResponse {
            value,
            model: [vec![name.clone()], models].concat().join("/"),
            cached: false,
            usage,
        })
    }

    /// Returns the output file of a command agent or the last message of any other agent, with the
    /// usage.
    async fn run_turn(
        &self,
        host: ProcessSpawner,
        dir: &Path,
        scratch_directory: &Path,
        request: &LlmRequest,
    ) -> io::Result<(String, Usage)> {
        let output_file = scratch_directory.join("answer.json");
        let prompt = request.build_prompt_with_schema();
        let turn = TurnRequest::new(host, dir.to_owned(), scratch_directory.to_owned(), prompt)
            .with_role(Role::Answer, Some(&output_file));
        fs::write(&turn.prompt_file, &turn.prompt)?;

        let mut usage = Usage::default();
        let turn_exit = agent::run_unattended_turn(&self.driver, turn, pending(), |increment| {
            usage += increment
        })
        .await;
        let text = match turn_exit {
            TurnExit::Failed { reason }
            | TurnExit::Unfinished { reason }
            | TurnExit::Transient { reason }
            | TurnExit::Limited { reason, .. }
            | TurnExit::Unusable { reason } => Err(io::Error::other(reason)),
            TurnExit::Finished { summary } if self.driver.kind != AgentKind::Command => Ok(summary),
            _ => match crate::base::fs::open_untrusted_file(&output_file) {
                Ok(file) => {
                    io::read_to_string(file.take(u64::from(request.max_tokens) * BYTES_PER_TOKEN))
                }
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    Err(io::Error::other("it wrote no $CANTATA_OUTPUT_FILE"))
                }
                Err(error) => Err(io::Error::other(format!(
                    "cannot read $CANTATA_OUTPUT_FILE: {error}"
                ))),
            },
        };
        Ok((text?, usage))
    }
}
