//! Tests against the real `git` program, in temporary directories.

mod accept;
mod checkout;
mod history;
mod ignored_files;
mod layouts;
mod pool;
mod reader;
mod saving;
mod setup;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{IgnoredFileRules, Pool, Repo, Snapshot, Worktree};
use crate::base::id::CommitId;
use crate::infra::process::{Command, Environment, ProcessSpawner};

const WORK_PREFIX: &str = "refs/cantata/work";
const RESCUE_PREFIX: &str = "refs/cantata/rescue";

/// A repository with one commit, and a pool in a sibling directory.
struct Project {
    temp: tempfile::TempDir,
    spawner: ProcessSpawner,
    repo: Repo,
    pool: Pool,
    base: CommitId,
}

impl Project {
    fn new() -> Self {
        Self::with_options("").expect("git init")
    }

    /// `None` if this git lacks one of the options to `git init`.
    fn with_options(options: &str) -> Option<Self> {
        let temp = tempfile::tempdir().unwrap();
        let home = temp.path().canonicalize().unwrap();
        let identity = "[user]\nname = Test\nemail = test@example.com\n";
        write_file(&home, ".gitconfig", identity);
        let spawner = ProcessSpawner::new(Environment::from(vec![
            ("PATH".into(), std::env::var_os("PATH").unwrap()),
            ("HOME".into(), home.clone().into()),
            ("GIT_CONFIG_NOSYSTEM".into(), "1".into()),
        ]));
        let init =
            Command::from_shell_line(&format!("git init -q -b main {options} project"), &home);
        if !spawner.capture_output(&init, b"").unwrap().status.success() {
            return None;
        }
        let repo = Repo::discover_repository(spawner.clone(), &home.join("project")).unwrap();
        write_file(repo.get_checkout(), "a.txt", "1\n2\n3\n4\n5\n6\n7\n8\n9\n");
        write_file(repo.get_checkout(), "src/b.txt", "b\n");
        write_file(
            repo.get_checkout(),
            ".gitignore",
            ".env\n*.log\nnode_modules/\nout/\n",
        );
        let base = repo.commit_all_changes("Start").unwrap();
        let pool = Pool::open_directory(&repo, &home.join("the pool")).unwrap();
        Some(Self {
            temp,
            spawner,
            repo,
            pool,
            base,
        })
    }

    fn get_pool_directory(&self) -> PathBuf {
        self.temp.path().join("the pool")
    }

    /// Reopens the pool, as an engine does on restart.
    fn reopen_pool(&mut self) {
        self.pool = Pool::open_directory(&self.repo, &self.get_pool_directory()).unwrap();
    }

    /// Runs a script that must succeed, and returns its output.
    #[track_caller]
    fn run_script_in(&self, dir: &Path, script: &str) -> String {
        let command = Command::from_shell_line(&format!("set -e\n{script}"), dir);
        let output = self.spawner.capture_output(&command, b"").unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{script}\n{stderr}");
        String::from_utf8_lossy(&output.stdout).trim_end().into()
    }

    #[track_caller]
    fn run_script(&self, script: &str) -> String {
        self.run_script_in(self.repo.get_checkout(), script)
    }

    /// Runs `script` in the user's checkout, commits the result, and makes that commit the base.
    fn advance_base(&mut self, script: &str) {
        self.run_script(script);
        self.base = self.repo.commit_all_changes("More").unwrap();
    }

    /// Acquires a worktree for `owner`, and checks out the base in it.
    fn acquire_worktree(&self, owner: &str, ignored_rules: &IgnoredFileRules) -> Worktree {
        let worktree = self
            .pool
            .acquire_worktree(&self.repo, owner, &self.base)
            .unwrap();
        self.checkout_commit(&worktree, &self.base, ignored_rules);
        worktree
    }

    fn checkout_commit(
        &self,
        worktree: &Worktree,
        commit: &CommitId,
        ignored_rules: &IgnoredFileRules,
    ) {
        let tree = self.repo.get_tree(commit).unwrap();
        worktree
            .checkout_tree(commit, &tree, ignored_rules, RESCUE_PREFIX)
            .unwrap();
    }

    fn release_worktree(&self, owner: &str) -> Option<Snapshot> {
        self.pool
            .release_worktree(&self.repo, owner, RESCUE_PREFIX)
            .unwrap()
    }

    /// The snapshot after running `script` on top of `base`.
    fn create_snapshot_on(&self, base: &CommitId, script: &str) -> Snapshot {
        let worktree = self
            .pool
            .acquire_worktree(&self.repo, "scratch", base)
            .unwrap();
        self.checkout_commit(&worktree, base, &IgnoredFileRules::default());
        self.run_script_in(worktree.get_path(), script);
        let snapshot = worktree.save_snapshot(base, WORK_PREFIX).unwrap();
        self.release_worktree("scratch");
        snapshot
    }

    fn create_snapshot(&self, script: &str) -> Snapshot {
        self.create_snapshot_on(&self.base, script)
    }

    /// The changes in `snapshot`, formatted as `M a.txt, A new`.
    fn format_changes(&self, snapshot: &Snapshot) -> String {
        let commit = &snapshot.commit;
        let listing = self.run_script(&format!(
            "git diff-tree -r --name-status {commit}^ {commit}"
        ));
        listing.replace('\t', " ").replace('\n', ", ")
    }

    fn save_and_format_changes(&self, worktree: &Worktree) -> String {
        self.format_changes(&worktree.save_snapshot(&self.base, WORK_PREFIX).unwrap())
    }

    fn list_rescue_refs(&self) -> Vec<(String, CommitId)> {
        self.repo.list_refs(RESCUE_PREFIX).unwrap()
    }
}

fn write_file(root: &Path, name: &str, content: &str) {
    let path = root.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn write_script(root: &Path, name: &str, content: &str) {
    write_file(root, name, content);
    fs::set_permissions(root.join(name), fs::Permissions::from_mode(0o755)).unwrap();
}

#[track_caller]
fn read_file(root: &Path, name: &str) -> String {
    fs::read_to_string(root.join(name)).unwrap()
}

fn create_rules(copy: &[&str], cache: &[&str]) -> IgnoredFileRules {
    let to_strings =
        |patterns: &[&str]| patterns.iter().map(|pattern| pattern.to_string()).collect();
    IgnoredFileRules {
        copy: to_strings(copy),
        cache: to_strings(cache),
    }
}

fn create_empty_rules() -> IgnoredFileRules {
    IgnoredFileRules::default()
}
