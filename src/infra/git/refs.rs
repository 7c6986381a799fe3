//! Reading and moving refs.

use std::fs;
use std::path::PathBuf;

use super::error::{Error, Result};
use super::files;
use super::invocation::{decode_path, decode_text};
use super::repo::Repo;
use crate::base::id::CommitId;

pub(super) struct BranchInfo {
    pub tip: CommitId,
    pub checkout: Option<PathBuf>,
}

impl Repo {
    /// The commit that `reference` (a ref, an id or another revision) resolves to, if any.
    pub fn resolve_revision(&self, reference: &str) -> Result<Option<CommitId>> {
        if let Some(commit) = self.try_read_in_process(|reader| reader.resolve_ref(reference)) {
            return Ok(commit);
        }
        let commit = self
            .build_git_command(&["rev-parse", "-q", "--verify", "--end-of-options"])
            .args([format!("{reference}^{{commit}}")])
            .read_optional_stdout()?;
        Ok(commit.map(CommitId::from))
    }

    /// Points a ref, given by its full name, at a commit.
    pub fn set_ref(&self, reference: &str, commit: &CommitId) -> Result<()> {
        self.build_git_command(&["update-ref", "--no-deref", "--", reference, commit.as_str()])
            .run_command()
    }

    /// The refs at or below `prefix`, which must end at a component boundary.
    pub fn list_refs(&self, prefix: &str) -> Result<Vec<(String, CommitId)>> {
        if let Some(refs) = self.try_read_in_process(|reader| reader.list_refs(prefix)) {
            return Ok(refs);
        }
        let format = "--format=%(refname) %(objectname)";
        let listing = self
            .build_git_command(&["for-each-ref", format, "--", prefix])
            .read_trimmed_stdout()?;
        let pairs = listing.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs
            .map(|(name, commit)| (name.to_owned(), commit.into()))
            .collect())
    }

    /// The full names of the local branches that contain `commit`.
    pub fn list_branches_containing(&self, commit: &CommitId) -> Result<Vec<String>> {
        let listing = self
            .build_git_command(&["for-each-ref", "--format=%(refname)", "--contains"])
            .args([commit.as_str(), "refs/heads"])
            .read_trimmed_stdout()?;
        Ok(listing.lines().map(str::to_owned).collect())
    }

    /// Atomically deletes `references`. A ref that does not exist is ignored.
    pub fn delete_refs(&self, references: &[String]) -> Result<()> {
        let unique: std::collections::BTreeSet<_> = references.iter().collect();
        if unique.is_empty() {
            return Ok(());
        }
        let instructions = unique.iter().map(|name| format!("delete {name}\0\0"));
        self.build_git_command(&["update-ref", "--no-deref", "--stdin", "-z"])
            .with_input(instructions.collect::<String>())
            .run_command()
    }

    /// Whether `ancestor` is reachable from `descendant`, or equal to it.
    pub fn is_ancestor(&self, ancestor: &CommitId, descendant: &CommitId) -> Result<bool> {
        let query = self
            .build_git_command(&["merge-base", "--is-ancestor"])
            .args([ancestor.as_str(), descendant.as_str()]);
        Ok(ancestor == descendant || query.read_optional_stdout()?.is_some())
    }

    /// Creates the cantata branch `branch` at `to`, or moves it there.
    ///
    /// If the move is not a fast-forward, the old tip is first pinned under `rescue_prefix`, and is
    /// returned with its ref. Fails if the branch is checked out.
    pub fn move_branch(
        &self,
        branch: &str,
        to: &CommitId,
        rescue_prefix: &str,
    ) -> Result<Option<(CommitId, String)>> {
        let mut rescued_tip = None;
        let (old_branch, is_fast_forward) = match self.find_branch(branch, Some(to))? {
            Some(old_branch) => (Some(old_branch), true),
            None => (self.find_branch(branch, None)?, false),
        };
        if let Some(old_branch) = &old_branch {
            if old_branch.tip == *to {
                return Ok(None);
            }
            if let Some(path) = old_branch.checkout.clone() {
                let branch = branch.to_owned();
                return Err(Error::CheckedOut { branch, path });
            }
            self.ensure_branch_not_rebasing(branch)?;
            if !is_fast_forward {
                rescued_tip = Some((
                    old_branch.tip.clone(),
                    self.pin_commit(rescue_prefix, &old_branch.tip)?,
                ));
            }
        }
        let expected = old_branch
            .as_ref()
            .map_or("", |old_branch| old_branch.tip.as_str());
        self.build_git_command(&["update-ref", "-m", "cantata", "--"])
            .args([&format!("refs/heads/{branch}"), to.as_str(), expected])
            .run_command()?;
        Ok(rescued_tip)
    }

    /// The path of the worktree that has `branch` checked out, if any.
    pub fn find_branch_checkout(&self, branch: &str) -> Result<Option<PathBuf>> {
        Ok(self
            .find_branch(branch, None)?
            .and_then(|branch_info| branch_info.checkout))
    }

    /// Finds the branch `name`. If `merged_into` is set, that commit must contain the branch's tip.
    pub(super) fn find_branch(
        &self,
        name: &str,
        merged_into: Option<&CommitId>,
    ) -> Result<Option<BranchInfo>> {
        let reference = format!("refs/heads/{name}");
        let listing = self
            .build_git_command(&["for-each-ref", "--count=1"])
            .args(["--format=%(refname)%00%(objectname)%00%(worktreepath)%00"])
            .args(merged_into.map(|commit| format!("--merged={commit}")))
            .args([&reference])
            .read_stdout()?;
        let fields: Vec<&[u8]> = listing.split(|byte| *byte == 0).collect();
        Ok(match fields[..] {
            [ref_name, tip, checkout, _] if ref_name == reference.as_bytes() => Some(BranchInfo {
                tip: decode_text(tip).into(),
                checkout: Some(self.normalize_worktree_path(decode_path(checkout)))
                    .filter(|checkout| checkout.is_dir()),
            }),
            _ => None,
        })
    }

    /// With a separate git directory, as in a submodule, git reports that directory as the main
    /// worktree's path.
    fn normalize_worktree_path(&self, reported_path: PathBuf) -> PathBuf {
        if reported_path == self.get_common_dir() {
            self.get_checkout().to_owned()
        } else {
            reported_path
        }
    }

    /// Fails if `branch` is being rebased. A rebase detaches HEAD, so the branch appears not to be
    /// checked out, but updates the branch on completion.
    pub(super) fn ensure_branch_not_rebasing(&self, branch: &str) -> Result<()> {
        let reference = format!("refs/heads/{branch}");
        let mut git_dirs = files::list_children(&self.get_common_dir().join("worktrees"))?;
        git_dirs.push(self.get_common_dir().to_owned());
        let is_rebasing = git_dirs
            .iter()
            .flat_map(|dir| ["rebase-merge", "rebase-apply"].map(|state| dir.join(state)))
            .filter_map(|state| fs::read_to_string(state.join("head-name")).ok())
            .any(|name| name.trim_end() == reference);
        if is_rebasing {
            return Err(Error::InProgress {
                operation: "rebase",
                branch: branch.to_owned(),
            });
        }
        Ok(())
    }

    /// Creates a ref below `prefix` for each of `commits`, in one transaction.
    pub fn pin_commits(&self, prefix: &str, commits: &[&CommitId]) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        let format_update = |commit: &&CommitId| {
            format!(
                "update {}\0{commit}\0\0",
                format_ref_name(prefix, commit.as_str())
            )
        };
        self.build_git_command(&["update-ref", "--no-deref", "--stdin", "-z"])
            .with_input(commits.iter().map(format_update).collect::<String>())
            .run_command()
    }

    /// Creates a ref for `commit` under `prefix`, and returns its name.
    pub(super) fn pin_commit(&self, prefix: &str, commit: &CommitId) -> Result<String> {
        let reference = format_ref_name(prefix, commit.as_str());
        self.set_ref(&reference, commit)?;
        Ok(reference)
    }
}

pub(super) fn format_ref_name(prefix: &str, hash: &str) -> String {
    format!("{}/{hash:.12}", prefix.trim_end_matches('/'))
}
