//! The pre-commit hook that enforces the current stage's write policy in the user's checkout.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::ChecklistState;
use crate::base::fs::replace_file_durably;
use crate::client::{Workspace, get_current_executable};
use crate::ipc::{ErrorCode, UserError};

/// The suffix of every line that cantata adds to a hook.
const LINE_MARKER: &str = " # cantata checklist\n";
const SHEBANG: &str = "#!/bin/sh\n";
/// The extension to which an existing hook is renamed if it is not a shell script.
const BACKUP_EXTENSION: &str = "before-cantata";

pub enum HookInstallResult {
    Installed(PathBuf),
    /// The hooks directory is tracked or shared with other repositories, so the user must add
    /// `line` to `file`.
    Manual {
        file: PathBuf,
        line: String,
    },
}

impl Workspace {
    /// Installs the pre-commit hook. One line is inserted into an existing shell script, which
    /// therefore retains the file name that hook managers expect. Any other hook is renamed, and
    /// runs after cantata's.
    pub fn install_hook(&self) -> Result<HookInstallResult, UserError> {
        let hooks_directory = self.repo.get_hooks_directory()?;
        let hook_path = hooks_directory.join("pre-commit");
        if !self.is_inside_git_directory(&hooks_directory) {
            let is_husky = hooks_directory.ends_with(".husky/_");
            return Ok(HookInstallResult::Manual {
                file: if is_husky {
                    hooks_directory.with_file_name("pre-commit")
                } else {
                    hook_path
                },
                line: "! command -v cantata >/dev/null || cantata checklist pre-commit || exit 1"
                    .to_owned(),
            });
        }
        self.remove_hook()?;
        let program = get_current_executable()?;
        let line = format!(
            "for cantata in {} cantata; do if command -v \"$cantata\" >/dev/null; then \"$cantata\" checklist pre-commit || exit 1; break; fi; done{LINE_MARKER}",
            shell_words::quote(&program.to_string_lossy())
        );
        let script = match (hook_path.symlink_metadata(), read_shell_script(&hook_path)) {
            (Err(_), _) => format!("{SHEBANG}{line}"),
            (_, Some((shebang, rest))) => format!("{shebang}\n{line}{rest}"),
            _ => {
                let backup_path = hook_path.with_extension(BACKUP_EXTENSION);
                if backup_path.symlink_metadata().is_ok() {
                    return Err(UserError::new(
                        ErrorCode::Refused,
                        format!("{} already exists", backup_path.display()),
                    )
                    .with_hint("move it, and try again"));
                }
                fs::rename(&hook_path, backup_path)?;
                format!(
                    "{SHEBANG}{line}[ ! -x \"$0.{BACKUP_EXTENSION}\" ] || exec \"$0.{BACKUP_EXTENSION}\" \"$@\"{LINE_MARKER}"
                )
            }
        };
        write_script(&hook_path, &script)?;
        Ok(HookInstallResult::Installed(hook_path))
    }

    /// Removes cantata's lines from the hook and restores the original, preserving later additions.
    pub fn remove_hook(&self) -> Result<(), UserError> {
        let hooks_directory = self.repo.get_hooks_directory()?;
        let hook_path = hooks_directory.join("pre-commit");
        let script = fs::read_to_string(&hook_path).unwrap_or_default();
        if !script.contains(LINE_MARKER) || !self.is_inside_git_directory(&hooks_directory) {
            return Ok(());
        }
        let backup_path = hook_path.with_extension(BACKUP_EXTENSION);
        let has_backup = backup_path.symlink_metadata().is_ok();
        let remove_lines = |should_remove: &dyn Fn(&str) -> bool| -> String {
            script
                .split_inclusive('\n')
                .filter(|line| !should_remove(line))
                .collect()
        };
        if remove_lines(&|line| line.ends_with(LINE_MARKER)) != SHEBANG {
            write_script(
                &hook_path,
                &remove_lines(&|line| {
                    line.ends_with(LINE_MARKER) && !line.contains(BACKUP_EXTENSION)
                }),
            )?;
        } else if has_backup {
            fs::rename(backup_path, hook_path)?;
        } else {
            fs::remove_file(hook_path)?;
        }
        Ok(())
    }

    /// One message for each staged path that violates the write policy of `checklist`.
    pub fn find_commit_violations(
        &self,
        checklist: &ChecklistState,
    ) -> Result<Vec<String>, UserError> {
        let Some(first_unpassed_index) = checklist
            .stages
            .iter()
            .position(|state| state.passed.is_none())
        else {
            return Ok(Vec::new());
        };
        let index_file = self
            .repo
            .get_spawner()
            .get_environment()
            .get("GIT_INDEX_FILE");
        let (tree, mut paths) = self.repo.read_staged_tree(index_file.map(Path::new))?;
        // A document that passed its gate may be committed later, if it is unchanged.
        for state in &checklist.stages {
            if let (Some(document_path), Some((snapshot, _))) = (
                checklist.get_document_path(state.stage.scope),
                &state.passed,
            ) && snapshot.hash == self.get_document_hash(&tree, document_path)?
            {
                paths.retain(|path| !Path::new(path).starts_with(document_path));
            }
        }
        let current_index = self
            .compute_checklist_status(checklist.clone())?
            .get_current_index()
            .unwrap_or(first_unpassed_index);
        let policies = [first_unpassed_index, current_index]
            .map(|stage_index| checklist.get_write_policy(stage_index));
        let describe_violation = |path: &String| {
            Some(
                policies
                    .iter()
                    .find(|policy| !policy.allows_path(path))?
                    .format_rejection(path),
            )
        };
        Ok(paths.iter().filter_map(describe_violation).collect())
    }

    /// Whether `directory` is inside this repository's git directory, and is therefore neither
    /// shared nor tracked.
    fn is_inside_git_directory(&self, directory: &Path) -> bool {
        let canonical = directory
            .ancestors()
            .find_map(|directory| directory.canonicalize().ok());
        canonical.is_some_and(|canonical| canonical.starts_with(self.repo.get_common_dir()))
    }
}

/// The shebang line and the remaining text of `file`, if it is an executable shell script and not a
/// symlink.
fn read_shell_script(file: &Path) -> Option<(String, String)> {
    let metadata = file.symlink_metadata().ok()?;
    let script = fs::read_to_string(file).ok()?;
    let (shebang, rest) = script.split_once('\n')?;
    let mut words = shebang.strip_prefix("#!")?.split([' ', '/']);
    let is_shell = words.any(|word| ["sh", "bash", "dash", "zsh"].contains(&word));
    let is_executable = metadata.is_file() && metadata.permissions().mode() & 0o111 != 0;
    (is_shell && is_executable).then(|| (shebang.to_owned(), rest.to_owned()))
}

fn write_script(file: &Path, script: &str) -> std::io::Result<()> {
    replace_file_durably(
        file,
        script.as_bytes(),
        Some(PermissionsExt::from_mode(0o755)),
    )
}
