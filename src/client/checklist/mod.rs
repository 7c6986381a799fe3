//! A standalone checklist, for work in the user's checkout without a run.

mod commands;
mod hook;
mod review;
mod state;
mod status;

use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

pub use hook::HookInstallResult;
pub use state::{ChecklistState, StageKey, StageState};
pub use status::{ChecklistStatus, StageStatus};

use super::Workspace;
use crate::base::fs::replace_file_durably;
use crate::base::id::to_slug;
use crate::config::Config;
use crate::ipc::{ErrorCode, UserError};

/// Environment variables that identify a process started by an agent or a check. They are set by
/// cantata or by an agent's CLI.
const AGENT_VARIABLES: [&str; 9] = [
    "CANTATA_RUN",
    "CANTATA_ROLE",
    "CLAUDECODE",
    "CODEX_SANDBOX",
    "CODEX_THREAD_ID",
    "GEMINI_CLI",
    "OPENCODE",
    "CURSOR_AGENT",
    "AI_AGENT",
];

/// The user's options for a new checklist.
pub struct ChecklistOptions {
    pub name: Option<String>,
    pub protocol: Option<String>,
    pub spec: Option<PathBuf>,
    pub plan: Option<PathBuf>,
}

impl Workspace {
    /// Creates and stores a checklist with `options`, and returns its state.
    pub fn start_checklist(&self, options: ChecklistOptions) -> Result<ChecklistState, UserError> {
        let protocol = options
            .protocol
            .or(Config::load_merged_config(self.get_checkout())?.protocol);
        let protocol = self.load_protocol(protocol.as_deref().unwrap_or("spir"))?;
        let stem = options.spec.as_deref().and_then(Path::file_stem);
        let name = (options.name)
            .or(stem.map(|stem| stem.to_string_lossy().into_owned()))
            .or(self.repo.read_head()?.branch);
        let name = to_slug(name.as_deref().unwrap_or("work"));
        let resolve_path = |explicit_path: Option<PathBuf>, extension: &str| {
            explicit_path.map_or(Ok(format!("specs/{name}.{extension}")), |path| {
                self.to_checkout_relative_path(&path)
            })
        };
        let spec = resolve_path(options.spec, "md")?;
        let plan = resolve_path(options.plan, "plan.yaml")?;
        if Path::new(&spec).starts_with(&plan) || Path::new(&plan).starts_with(&spec) {
            return Err(UserError::new(
                ErrorCode::BadInput,
                format!("the spec {spec} and the plan {plan} overlap"),
            )
            .with_hint("give each a file of its own, with `--spec` and `--plan`"));
        }
        let _lock = self.lock_checklists()?;
        if self.get_checklist_path(&name).exists() {
            return Err(UserError::new(
                ErrorCode::BadInput,
                format!("there is a checklist `{name}` already"),
            )
            .with_hint(format!(
                "give another name, or forget it with `cantata checklist reset --name {name}`"
            )));
        }
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let checklist = ChecklistState {
            cantata_checklist: state::VERSION,
            name,
            checkout: self.get_checkout().to_owned(),
            started_at: now.as_millis().try_into().unwrap_or_default(),
            base: self.repo.get_head_or_empty_tree()?,
            stages: ChecklistState::create_initial_stages(&protocol),
            protocol,
            spec,
            plan,
        };
        self.write_checklist(&checklist)?;
        Ok(checklist)
    }

    /// The checklists of all the repository's checkouts, the oldest first.
    pub fn list_checklists(&self) -> Result<Vec<ChecklistState>, UserError> {
        let files = fs::read_dir(self.get_checklist_directory())
            .into_iter()
            .flatten()
            .flatten();
        let files = files.map(|entry| entry.path());
        let files = files.filter(|file| {
            file.extension()
                .is_some_and(|extension| extension == "json")
        });
        let mut checklists = files
            .map(|file| ChecklistState::read_file(&file))
            .collect::<Result<Vec<_>, _>>()?;
        checklists.sort_by_key(|checklist| checklist.started_at);
        Ok(checklists)
    }

    /// The newest checklist of this checkout.
    pub fn find_newest_checklist(&self) -> Result<Option<ChecklistState>, UserError> {
        Ok(self
            .list_checklists()?
            .into_iter()
            .rfind(|checklist| self.owns_checklist(checklist)))
    }

    pub fn load_checklist(&self, name: &str) -> Result<ChecklistState, UserError> {
        let checklist = ChecklistState::read_file(&self.find_checklist_file(name)?)?;
        if !self.owns_checklist(&checklist) {
            let message = format!(
                "the checklist `{name}` is of the checkout {}",
                checklist.checkout.display()
            );
            return Err(
                UserError::new(ErrorCode::BadInput, message).with_hint("run the command there")
            );
        }
        Ok(checklist)
    }

    /// Applies `update` to the stored checklist `name` under a lock, so that concurrent commands do
    /// not lose updates.
    pub fn update_checklist<T>(
        &self,
        name: &str,
        update: impl FnOnce(&mut ChecklistState) -> Result<T, UserError>,
    ) -> Result<T, UserError> {
        let _lock = self.lock_checklists()?;
        let mut checklist = self.load_checklist(name)?;
        let result = update(&mut checklist)?;
        self.repo.register_secrets(&[])?;
        for stage_state in &mut checklist.stages {
            crate::base::secrets::mask_value(&mut stage_state.records);
        }
        self.write_checklist(&checklist)?;
        Ok(result)
    }

    /// Deletes the checklist `name`, even if it is corrupt. Deleting the last checklist removes the
    /// pre-commit hook.
    pub fn delete_checklist(&self, name: &str) -> Result<(), UserError> {
        let _lock = self.lock_checklists()?;
        fs::remove_file(self.find_checklist_file(name)?)?;
        if self
            .list_checklists()
            .is_ok_and(|checklists| checklists.is_empty())
        {
            self.remove_hook()?;
        }
        Ok(())
    }

    /// Whether the environment variables indicate that an agent or a check started this process.
    pub fn is_used_by_agent(&self) -> bool {
        let environment = self.repo.get_spawner().get_environment();
        let is_variable_set =
            |name: &&str| environment.get(name).is_some_and(|value| !value.is_empty());
        AGENT_VARIABLES.iter().any(is_variable_set)
    }

    /// Whether `checklist` belongs to this checkout. The main checkout also owns checklists whose
    /// checkout no longer exists, so that moving the repository preserves them.
    fn owns_checklist(&self, checklist: &ChecklistState) -> bool {
        let is_main_checkout = self.repo.get_common_dir().parent() == Some(self.get_checkout());
        checklist.checkout == self.get_checkout()
            || is_main_checkout && !checklist.checkout.exists()
    }

    /// Converts `path` to a path relative to the checkout's root. The file need not exist.
    fn to_checkout_relative_path(&self, path: &Path) -> Result<String, UserError> {
        let absolute_path = std::path::absolute(path)?;
        let canonical_path = absolute_path.ancestors().find_map(|directory| {
            Some(
                directory
                    .canonicalize()
                    .ok()?
                    .join(absolute_path.strip_prefix(directory).ok()?),
            )
        });
        let relative_path = canonical_path
            .as_ref()
            .and_then(|canonical_path| canonical_path.strip_prefix(self.get_checkout()).ok());
        let is_normalized = |path: &&Path| {
            path.components()
                .all(|component| component != Component::ParentDir)
        };
        let relative_path = relative_path
            .filter(is_normalized)
            .map(|path| path.components().as_path().to_string_lossy());
        relative_path
            .filter(|path| !path.is_empty())
            .map(String::from)
            .ok_or_else(|| {
                UserError::new(
                    ErrorCode::BadInput,
                    format!("{} is not inside this checkout", path.display()),
                )
                .with_hint("name a file in the repository")
            })
    }

    fn get_checklist_directory(&self) -> PathBuf {
        self.store.get_root().join("checklists")
    }

    fn get_checklist_path(&self, name: &str) -> PathBuf {
        self.get_checklist_directory()
            .join(format!("{}.json", to_slug(name)))
    }

    fn find_checklist_file(&self, name: &str) -> Result<PathBuf, UserError> {
        Some(self.get_checklist_path(name))
            .filter(|file| file.exists())
            .ok_or_else(|| {
                UserError::new(
                    ErrorCode::BadInput,
                    format!("there is no checklist `{name}`"),
                )
                .with_hint("`cantata checklist list` lists them")
            })
    }

    fn lock_checklists(&self) -> Result<File, UserError> {
        self.store.create_root()?;
        fs::create_dir_all(self.get_checklist_directory())?;
        let lock = File::create(self.get_checklist_directory().join("lock"))?;
        lock.lock()?;
        Ok(lock)
    }

    fn write_checklist(&self, checklist: &ChecklistState) -> std::io::Result<()> {
        let bytes = serde_json::to_vec_pretty(checklist)?;
        replace_file_durably(&self.get_checklist_path(&checklist.name), &bytes, None)
    }
}
