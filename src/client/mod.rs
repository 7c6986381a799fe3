//! The use cases that all clients share: discovering the repository, reading its runs, and sending
//! requests to its engine.

mod authoring;
pub mod checklist;
mod connection;
mod doctor;
mod documents;
mod event_format;
mod interactive;
mod proposal;
pub mod questions;
mod review;
mod run_replica;
mod settings;
pub mod stack;
mod stack_request;

use std::path::{Path, PathBuf};

pub use authoring::hash_file;
pub use connection::EngineConnection;
pub use doctor::{DoctorCheck, DoctorStatus, run_doctor_checks};
pub use event_format::{MessageLevel, ProgressLine, format_event};
pub use proposal::RunDraft;
pub use review::CommentBatch;
pub use run_replica::RunReplica;
pub use settings::SettingsOverrides;

use crate::base::id::{CommitId, ItemId, RunId};
use crate::domain::run::{InboxItem, Input, RunMode, RunState, decide};
use crate::infra::git::Repo;
use crate::infra::process::{Environment, ProcessSpawner};
use crate::ipc::journal::{JournalReader, RunStore};
use crate::ipc::{Endpoint, ErrorCode, UserError};

/// A repository, accessed through one of its checkouts.
#[derive(Clone)]
pub struct Workspace {
    repo: Repo,
    pub store: RunStore,
}

impl Workspace {
    pub fn discover_workspace(directory: &Path) -> Result<Self, UserError> {
        Ok(Self::from_repo(Repo::discover_repository(
            ProcessSpawner::new(Environment::from_current_process()),
            directory,
        )?))
    }

    /// Initializes a repository in `directory` with a local identity named `author`, and commits
    /// its files.
    pub fn init_repository(directory: &Path, author: &str) -> Result<Self, UserError> {
        let repo = Repo::init_repository(
            ProcessSpawner::new(Environment::from_current_process()),
            directory,
        )?;
        let hooks = repo.get_common_dir().join("hooks");
        let settings = [
            ("user.name", author),
            ("user.email", "demo@example.invalid"),
            ("commit.gpgSign", "false"),
            ("core.hooksPath", &hooks.to_string_lossy()),
        ];
        for (key, value) in settings {
            repo.set_config(key, value)?;
        }
        repo.commit_all_changes("Start the project")?;
        Ok(Self::from_repo(repo))
    }

    fn from_repo(repo: Repo) -> Self {
        Self {
            store: RunStore::new(repo.get_common_dir()),
            repo,
        }
    }

    pub fn get_checkout(&self) -> &Path {
        self.repo.get_checkout()
    }

    pub fn get_engine_pid(&self) -> Option<u32> {
        self.get_endpoint().get_engine_pid()
    }

    fn get_endpoint(&self) -> Endpoint {
        Endpoint::new(self.store.get_root())
    }

    /// The run called `name`, or the newest run if `name` is `None`.
    pub fn resolve_run(&self, name: Option<&str>) -> Result<RunId, UserError> {
        let runs = self.store.list_runs();
        let Some(newest_run) = runs.last() else {
            return Err(
                UserError::new(ErrorCode::BadInput, "this repository has no run yet")
                    .with_hint("start one with `cantata run PLAN`"),
            );
        };
        let Some(name) = name else {
            return Ok(newest_run.clone());
        };
        let name = name.strip_prefix("cantata/").unwrap_or(name);
        runs.iter()
            .find(|run| run.as_str() == name)
            .cloned()
            .ok_or_else(|| {
                let recent_runs: Vec<&str> =
                    runs.iter().rev().take(10).map(RunId::as_str).collect();
                UserError::new(ErrorCode::BadInput, format!("there is no run `{name}`"))
                    .with_hint(format!("the newest are {}", recent_runs.join(", ")))
            })
    }

    /// Loads the current state of `run`. If its engine has crashed, it returns the state that
    /// recovery will produce.
    pub fn load_state(&self, run: &RunId) -> Result<RunState, UserError> {
        // Checked before reading, so that an engine that finishes the run and exits is not treated
        // as crashed.
        let had_engine = self.get_engine_pid().is_some();
        let (_, mut state) =
            JournalReader::open_and_fold_journal(&self.store.get_journal_path(run))?;
        if state.is_live() && !had_engine && self.get_engine_pid().is_none() {
            let timestamp = state.updated_at;
            decide(&mut state, timestamp, Input::Recover)?;
        }
        Ok(state)
    }

    /// The states of the runs with open inbox items, newest first, and the errors of the runs that
    /// cannot be read.
    pub fn load_states_with_items(&self) -> (Vec<RunState>, Vec<UserError>) {
        let mut states = Vec::new();
        let mut errors = Vec::new();
        for run in self.store.list_runs().iter().rev() {
            match self.load_state(run) {
                Ok(state) if state.inbox.items.is_empty() => {}
                Ok(state) => states.push(state),
                Err(error) => errors.push(error),
            }
        }
        (states, errors)
    }

    /// Resolves `name` to an inbox item. It is an item id, or a task id or item number in the
    /// newest run.
    pub fn resolve_item(&self, name: &str) -> Result<(RunId, ItemId), UserError> {
        if let Some(run) = ItemId::from(name)
            .get_run_id()
            .filter(|run| self.store.list_runs().contains(run))
        {
            return Ok((run, name.into()));
        }
        let run = self.resolve_run(None)?;
        let qualified_id = ItemId::from(format!("{run}.{name}"));
        let is_match = |item: &InboxItem| {
            item.id == qualified_id || item.task.as_ref().is_some_and(|task| task.as_str() == name)
        };
        let matches: Vec<InboxItem> = self
            .load_state(&run)?
            .inbox
            .items
            .into_iter()
            .filter(is_match)
            .collect();
        let message = match &matches[..] {
            [item] => return Ok((run, item.id.clone())),
            [] => format!("no inbox item `{name}` is open"),
            _ => format!("`{name}` could mean several open items"),
        };
        Err(UserError::new(ErrorCode::BadInput, message)
            .with_hint("`cantata inbox` lists them with their ids"))
    }

    /// The newest live run or, if there is none, the newest run unless it is accepted or rejected.
    pub fn find_active_run(&self) -> Option<RunId> {
        let runs = self.store.list_runs();
        let is_open = |run: &&RunId| {
            self.load_state(run)
                .is_ok_and(|state| !matches!(state.mode, RunMode::Accepted | RunMode::Rejected))
        };
        runs.iter()
            .rfind(|run| self.store.is_marked_live(run))
            .or_else(|| runs.last().filter(is_open))
            .cloned()
    }

    /// The unified diff between two commits.
    pub fn get_diff(&self, from: &CommitId, to: &CommitId) -> Result<String, UserError> {
        Ok(self.repo.get_truncated_diff(from, to)?)
    }
}

/// The path of the current executable, for spawning another instance.
pub fn get_current_executable() -> Result<PathBuf, UserError> {
    let program = std::env::current_exe()?;
    // Linux appends this suffix after an upgrade replaces the executable.
    let original_path = program
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"));
    Ok(original_path.map_or_else(|| program.clone(), PathBuf::from))
}

impl From<crate::base::diagnostic::Diagnostic> for UserError {
    fn from(diagnostic: crate::base::diagnostic::Diagnostic) -> Self {
        Self {
            hint: diagnostic.hint.clone(),
            ..Self::new(ErrorCode::BadInput, diagnostic)
        }
    }
}
