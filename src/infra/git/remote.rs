//! Non-interactive fetch and push.

use super::error::{Error, Result};
use super::invocation::{GitCommand, decode_text};
use super::repo::Repo;
use crate::base::id::CommitId;

/// One branch of a push.
pub struct PushSpec<'a> {
    pub branch: &'a str,
    pub commit: &'a CommitId,
    /// The commit that the remote branch must be at, or `None` if the branch must not exist.
    pub expected: Option<&'a CommitId>,
}

impl Repo {
    pub fn list_remotes(&self) -> Result<Vec<String>> {
        let names = self.build_git_command(&["remote"]).read_trimmed_stdout()?;
        Ok(names.lines().map(str::to_owned).collect())
    }

    /// The URL of `remote` after `insteadOf` rewriting, followed by its configured URL.
    pub fn get_remote_urls(&self, remote: &str) -> Result<Vec<String>> {
        let effective_url = self
            .build_git_command(&["remote", "get-url", "--", remote])
            .read_trimmed_stdout()?;
        let configured_url = self.build_git_command(&["config", &format!("remote.{remote}.url")]);
        Ok([effective_url]
            .into_iter()
            .chain(configured_url.read_optional_stdout()?)
            .collect())
    }

    /// The remote that the local `branch` tracks, and the name of the remote branch.
    pub fn get_upstream(&self, branch: &str) -> Result<Option<(String, String)>> {
        let read_setting = |key| {
            self.build_git_command(&["config", &format!("branch.{branch}.{key}")])
                .read_optional_stdout()
        };
        let remote = read_setting("remote")?.filter(|remote| remote != ".");
        let name =
            read_setting("merge")?.map(|name| name.trim_start_matches("refs/heads/").to_owned());
        Ok(remote.zip(name))
    }

    /// Whether `name` is a valid branch name, and therefore has no special meaning in a refspec.
    pub fn is_branch_name(&self, name: &str) -> Result<bool> {
        let query = self.build_git_command(&["check-ref-format", &format!("refs/heads/{name}")]);
        Ok(query.read_optional_stdout()?.is_some())
    }

    /// Updates only the refs in `refspecs` from `remote`. Returns false if the remote lacks a ref
    /// that a refspec names without a wildcard.
    pub fn fetch_refs(&self, remote: &str, refspecs: &[String]) -> Result<bool> {
        let spawner = self.spawner.without_terminal();
        let result = GitCommand::new(
            &spawner,
            self.get_checkout(),
            &["fetch", "--quiet", "--refmap="],
        )
        .args([
            "--prune",
            "--no-prune-tags",
            "--no-tags",
            "--no-write-fetch-head",
        ])
        .args(["--no-recurse-submodules", "--", remote])
        .args(refspecs)
        .run_command();
        match result {
            Err(Error::Failed { message, .. }) if message.contains("couldn't find remote ref") => {
                Ok(false)
            }
            Err(Error::Failed { message, .. }) => Err(Error::Remote(message)),
            result => result.map(|()| true),
        }
    }

    /// Atomically pushes `specs` to `remote`, after running the user's pre-push hook.
    pub fn push_branches(&self, remote: &str, specs: &[PushSpec]) -> Result<()> {
        let format_lease_option = |spec: &PushSpec| {
            let expected = spec.expected.map_or("", CommitId::as_str);
            format!("--force-with-lease=refs/heads/{}:{expected}", spec.branch)
        };
        let format_refspec =
            |spec: &PushSpec| format!("{}:refs/heads/{}", spec.commit, spec.branch);
        let spawner = self.spawner.without_terminal();
        let output = GitCommand::new(
            &spawner,
            self.get_checkout(),
            &["push", "--atomic", "--no-follow-tags"],
        )
        .args(specs.iter().map(format_lease_option))
        .args(["--", remote])
        .args(specs.iter().map(format_refspec))
        .with_hooks_path()
        // Git commands in the hook expect pathspec patterns to be enabled.
        .env("GIT_LITERAL_PATHSPECS", "0")
        .run_with_allowed_codes(&[1, 128])?;
        let message = decode_text([output.stdout, output.stderr].concat().trim_ascii());
        match output.status.code() {
            Some(0) => Ok(()),
            Some(1) => Err(Error::PushRejected(message)),
            _ => Err(Error::Remote(message)),
        }
    }
}
