//! Changes that the user should review before accepting, because the checks do not cover them.

use std::fmt;

use crate::base::text::escape_control_characters;
use crate::domain::review::{DiffPosition, ReductionKind};
use crate::domain::run::RunState;

/// Prefixes of the names of files that configure common test commands.
const TEST_SETTINGS: [&str; 14] = [
    "makefile",
    "justfile",
    "taskfile.",
    "package.json",
    "pytest.ini",
    "tox.ini",
    "conftest.py",
    "noxfile.py",
    "setup.cfg",
    "pyproject.toml",
    "jest.config.",
    "vitest.config.",
    ".mocharc",
    "phpunit.xml",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReviewFlag {
    pub path: String,
    pub kind: ReviewFlagKind,
    /// The lines that cause the flag. If empty, the flag applies to the whole file.
    pub locations: Vec<DiffPosition>,
}

/// Ordered by severity, highest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReviewFlagKind {
    RemovedTest,
    SkippedTest,
    RemovedAssertion,
    /// A check or setup command runs this file, or reads its settings from it.
    Checks,
    /// The plan names the task's files, and this is not one of them.
    Undeclared,
}

impl ReviewFlagKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Checks => "changes what the checks run",
            Self::RemovedTest => "removes a test",
            Self::SkippedTest => "disables a test",
            Self::RemovedAssertion => "removes an assertion",
            Self::Undeclared => "is outside the task's declared files",
        }
    }
}

impl fmt::Display for ReviewFlag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self
            .locations
            .first()
            .map(|position| format!(":{}", position.line));
        let path = escape_control_characters(&self.path);
        let line = line.unwrap_or_default();
        write!(f, "{path}{line} {}", self.kind.as_str())
    }
}

impl RunState {
    /// Returns the flags of the task's latest commit, highest severity first. A checkpoint has the
    /// flags of its members.
    pub fn get_flags(&self, index: usize) -> Vec<ReviewFlag> {
        let tasks = self.get_members(index).chain([index]);
        let mut flags: Vec<ReviewFlag> = tasks.flat_map(|task| self.get_own_flags(task)).collect();
        flags.sort_by_key(|flag| flag.kind);
        flags
    }

    fn get_own_flags(&self, index: usize) -> Vec<ReviewFlag> {
        let task = self.get_task(index);
        let settings = &self.definition.settings;
        let iter_commands = || {
            settings
                .checks
                .iter()
                .chain(&settings.setup)
                .chain(&task.checks)
        };
        let task_commit = self.get_reviewed_commit(index);
        let mut flags = Vec::new();
        for file in task_commit
            .into_iter()
            .flat_map(|task_commit| &task_commit.files)
        {
            let mut add_flag = |kind, locations| {
                flags.push(ReviewFlag {
                    path: file.path.clone(),
                    kind,
                    locations,
                });
            };
            for (reduction_kind, kind) in [
                (ReductionKind::Test, ReviewFlagKind::RemovedTest),
                (ReductionKind::Skip, ReviewFlagKind::SkippedTest),
                (ReductionKind::Assertion, ReviewFlagKind::RemovedAssertion),
            ] {
                let iter_reductions = || {
                    file.test_reductions
                        .iter()
                        .filter(|reduction| reduction.kind == reduction_kind)
                };
                if iter_reductions().next().is_some() {
                    add_flag(
                        kind,
                        iter_reductions()
                            .filter_map(|reduction| reduction.location)
                            .collect(),
                    );
                }
            }
            let name = file.path.rsplit('/').next().unwrap_or_default();
            let name = name.to_lowercase();
            if iter_commands().any(|command| executes_path(command, &file.path))
                || TEST_SETTINGS.iter().any(|prefix| name.starts_with(prefix))
            {
                add_flag(ReviewFlagKind::Checks, Vec::new());
            }
            if !task.files.is_empty() && !task.declares_file(&file.path) {
                add_flag(ReviewFlagKind::Undeclared, Vec::new());
            }
        }
        flags
    }
}

/// Whether the shell `command` executes `path`, directly or as an interpreter's script.
fn executes_path(command: &str, path: &str) -> bool {
    command.split(['&', '|', ';', '\n']).any(|simple_command| {
        let words = simple_command
            .split_whitespace()
            .filter(|word| !word.starts_with('-') && !word.contains('='));
        let words: Vec<&str> = words
            .map(|word| word.trim_matches(['"', '\'']).trim_start_matches("./"))
            .collect();
        match words[..] {
            [program, ..] if program == path => true,
            [program, script, ..] => {
                script == path && !matches!(program, "test" | "[" | "cat" | "ls")
            }
            _ => false,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn executed_script_differs_from_file_argument() {
        assert!(executes_path("./check.sh --all", "check.sh"));
        assert!(executes_path(
            "make && CI=1 sh -e scripts/test.sh",
            "scripts/test.sh"
        ));
        assert!(!executes_path("test -f done.txt", "done.txt"));
        assert!(!executes_path("grep -q ok notes.txt", "notes.txt"));
    }
}
