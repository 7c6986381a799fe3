//! The stored state of a worktree's setup commands and their outputs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::access_monitor::AccessMonitor;
use super::manifests::is_manifest;
use crate::base::id::{TreeId, compute_sha256};
use crate::infra::git::files;
use crate::infra::git::pool::paths::to_path_key;

/// The state file with what each command has accessed in any of its runs. An incremental build
/// reads only the sources that changed, so one run's accesses are insufficient.
pub(crate) const ACCESSES_FILE: &str = "setup-accesses.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SetupState {
    /// A digest of the commands that setup last succeeded with.
    pub fingerprint: Option<String>,
    /// The tree that setup last ran on.
    pub tree: Option<TreeId>,
    /// For each command that has run, whether its accesses were monitored.
    pub monitored_commands: Vec<bool>,
    /// The index of the first command with an output that a checkout has overwritten.
    pub first_stale_index: Option<usize>,
    /// The index of the command that created each path in `ignored_outputs` and
    /// `unignored_outputs`.
    pub command_indexes: BTreeMap<String, usize>,
    #[serde(skip)]
    pub running_command: Option<RunningCommand>,
    /// While setup runs, the ignored paths that existed before it started.
    #[serde(rename = "before")]
    pub ignored_before: Option<BTreeSet<String>>,
    /// The ignored paths that setup created.
    #[serde(rename = "ignored")]
    pub ignored_outputs: BTreeSet<String>,
    /// The files that setup created or modified, and that git does not ignore.
    #[serde(rename = "visible")]
    pub unignored_outputs: BTreeMap<String, SetupOutput>,
}

pub struct RunningCommand {
    /// `None` if its accesses cannot be monitored.
    pub monitor: Option<AccessMonitor>,
}

#[derive(Serialize, Deserialize)]
pub struct SetupOutput {
    pub stamp: String,
    #[serde(rename = "content")]
    pub content_digest: Option<String>,
    pub tracked: bool,
}

impl SetupState {
    /// Whether `root/path` is an unignored setup output that has not changed since setup.
    pub fn is_intact_output(&self, root: &Path, path: &Path) -> bool {
        let output = self.unignored_outputs.get(&to_path_key(path));
        output.is_some_and(|output| output.is_intact(&root.join(path)))
    }

    /// Treats the output `root/path` as the owner's change if it has been rewritten, even with the
    /// same content.
    pub fn unmark_output_if_rewritten(&mut self, root: &Path, path: &Path) {
        let stamp = files::get_stamp(&root.join(path));
        if let Some(output) = self.unignored_outputs.get_mut(&to_path_key(path))
            && output.stamp != stamp
        {
            output.content_digest = None;
        }
    }

    /// Whether `path` or one of its ancestors is an ignored setup output.
    pub fn is_ignored_output(&self, path: &Path) -> bool {
        path.ancestors()
            .any(|ancestor| self.ignored_outputs.contains(&to_path_key(ancestor)))
    }

    pub fn invalidate_fingerprint(&mut self) {
        self.fingerprint = None;
    }

    /// Discards a setup run whose result was never recorded. Later changes are not attributed to
    /// setup.
    pub fn abort_run(&mut self) {
        self.ignored_before = None;
        self.running_command = None;
    }

    /// Marks the running command's accesses as unknown, since it runs on a copy of the files.
    pub fn discard_monitor(&mut self) {
        if let Some(command) = &mut self.running_command {
            command.monitor = None;
        }
    }

    /// Removes the entries of overwritten outputs, and marks the commands that wrote them as stale.
    /// A lock file that an installation rewrote is exempt.
    pub fn remove_overwritten_outputs(&mut self, root: &Path) {
        let overwritten: Vec<(String, SetupOutput)> = (self.unignored_outputs)
            .extract_if(.., |name, output| !output.is_intact(&root.join(name)))
            .collect();
        let indexes = (overwritten.iter())
            .filter(|(name, _)| {
                !(is_manifest(name.as_ref()) && files::path_exists(&root.join(name)))
            })
            .map(|(name, _)| self.get_command_index(name));
        self.first_stale_index = indexes.chain(self.first_stale_index).min();
    }

    pub fn get_command_index(&self, output: &str) -> usize {
        self.command_indexes.get(output).copied().unwrap_or(0)
    }
}

impl SetupOutput {
    fn is_intact(&self, path: &Path) -> bool {
        self.stamp == files::get_stamp(path)
            || self.content_digest.is_some() && self.content_digest == hash_content(path)
    }
}

pub(crate) fn digest_commands(commands: &[String]) -> String {
    compute_sha256(commands.join("\0").as_bytes())
}

pub(crate) fn hash_content(path: &Path) -> Option<String> {
    let content = match fs::read_link(path) {
        Ok(target) => target.into_os_string().into_vec(),
        Err(_) if path.is_file() => fs::read(path).ok()?,
        Err(_) => return None,
    };
    Some(compute_sha256(&content))
}
