//! Extracts the commands of one job that are checks and can run on a developer's machine.

use std::rc::Rc;

use super::analysis::{Analyzer, Invocation};
use super::catalog::{CATALOG, Role};
use super::cmake::{self, Configuration};
use super::lexer::split_arguments;
use super::providers::Job;
use super::runners::Style;
use super::shell::{UNKNOWN, resolve_path};
use crate::infra::detect::scan::FileTree;

pub(super) struct Candidate {
    pub invocation: Rc<Invocation>,
    pub role: Role,
    /// Whether this is a `cargo test` that can be compiled here, but not run as CI runs it.
    pub is_compile_only: bool,
    /// Whether it may need the output of a build that CI runs earlier.
    pub follows_build: bool,
}

#[derive(Default)]
pub(super) struct JobContents {
    pub candidates: Vec<Candidate>,
    pub installs: Vec<Rc<Invocation>>,
    pub configurations: Vec<Configuration>,
}

pub(super) fn extract_checks(job: &Job, analyzer: &mut Analyzer, tree: &FileTree) -> JobContents {
    let steps = job
        .steps
        .iter()
        .filter(|step| !CATALOG.names.excluded_step.is_match(&step.name));
    let steps = steps.map(|step| {
        (
            step,
            step.commands
                .iter()
                .map(|command| analyzer.analyze_command(command))
                .collect::<Vec<_>>(),
        )
    });
    let steps: Vec<_> = steps.collect();
    let mut descendants = steps
        .iter()
        .flat_map(|(_, invocations)| invocations)
        .flat_map(|invocation| invocation.list_descendants());
    let mut extractor = Extractor {
        job,
        tree,
        contents: JobContents::default(),
        needs_services: job.needs_services,
        follows_build: job.follows_build,
        compares_tree: descendants.any(|invocation| {
            invocation.tool.starts_with("git ")
                && (invocation.tool.contains(" diff") || invocation.tool.contains(" status"))
        }),
    };
    for (step, invocations) in &steps {
        let is_preparatory = CATALOG.names.preparatory_step.is_match(&step.name);
        let name = if step.name.is_empty() {
            &job.name
        } else {
            &step.name
        };
        let hint = CATALOG.classify_name(name).filter(|_| !is_preparatory);
        for invocation in invocations {
            extractor.visit_invocation(invocation, hint);
        }
    }
    extractor.contents
}

struct Extractor<'a> {
    job: &'a Job,
    tree: &'a FileTree,
    contents: JobContents,
    needs_services: bool,
    follows_build: bool,
    /// Whether the job fails when a command has changed a file.
    compares_tree: bool,
}

impl Extractor<'_> {
    /// `hint` is the role that the name of the enclosing step or task implies.
    fn visit_invocation(&mut self, invocation: &Rc<Invocation>, hint: Option<Role>) {
        let is_compound = invocation.command.is_compound;
        match invocation.role {
            Role::Unsafe | Role::Excluded => return,
            Role::Service => return self.needs_services = true,
            Role::Install => return self.contents.installs.push(invocation.clone()),
            _ if is_compound => {}
            _ if cmake::record_command(
                &mut self.contents.configurations,
                invocation,
                self.tree,
                &self.job.source,
            ) =>
            {
                return;
            }
            _ => {}
        }
        if is_compound && invocation.contains_role(Role::Service) {
            return self.needs_services = true;
        }
        let is_gofmt_wrapper = is_compound && !invocation.command.text.starts_with(UNKNOWN);
        if let Some(formatter) = invocation.children.iter().find(|child| {
            is_gofmt_wrapper && (is_go_formatter(child) || child.tool.starts_with("go fmt"))
        }) {
            let read_only_command = formatter.children.first().unwrap_or(formatter);
            return self.visit_invocation(read_only_command, hint);
        }
        let role = invocation
            .find_check_role()
            .or_else(|| infer_role(invocation, hint, self.tree));
        let prefers_commands = invocation.style == Some(Style::OptionalRunner)
            && !invocation
                .list_leaves()
                .iter()
                .any(|leaf| leaf.role == Role::Unknown || leaf.command.text.contains(UNKNOWN));
        if invocation.is_verbatim() && !prefers_commands {
            if let Some(role) = role {
                self.add_candidate(invocation, role);
            }
            return;
        }
        // CI does not fail when a formatter rewrites files, unless the job then runs `git diff`.
        let is_ungated_fixer = invocation.style == Some(Style::Fixer)
            && !self.compares_tree
            && !invocation.tool.contains("--exit-non-zero")
            && (role == Some(Role::Format) || invocation.tool.starts_with("go mod"));
        if is_compound || is_ungated_fixer {
            return;
        }
        let previous_compares_tree = self.compares_tree;
        self.compares_tree |= invocation.style == Some(Style::Hooks);
        let hint = Some(invocation.role)
            .filter(|role| role.is_check())
            .or(hint);
        for child in &invocation.children {
            self.visit_invocation(child, hint);
        }
        self.compares_tree = previous_compares_tree;
        // pre-commit itself clones its hooks' repositories, so it runs only if CI runs it.
        let should_skip = self.job.is_local && invocation.tool.starts_with("pre");
        if invocation.style == Some(Style::Hooks) && !should_skip {
            self.add_candidate(invocation, Role::Lint);
        }
    }

    fn add_candidate(&mut self, invocation: &Rc<Invocation>, role: Role) {
        let command = &invocation.command;
        let is_unavailable = role == Role::Test && (self.needs_services || self.job.is_secondary);
        let is_unavailable_test = is_unavailable && !invocation.tool.starts_with("cargo test");
        let needs_nightly = command.environment.iter().any(|(name, value)| {
            name.starts_with("RUST")
                && (value.contains("-Z") || value.contains("docsrs") || value.contains("nightly"))
        });
        let is_cross_test = role == Role::Test
            && ["GOOS", "GOARCH"]
                .iter()
                .any(|name| command.environment.contains_key(*name));
        if is_unavailable_test
            || needs_nightly
            || (self.job.is_secondary
                && CATALOG
                    .names
                    .nightly_feature
                    .is_match(&command.text.replace("+nightly", "")))
            || is_cross_test
            || command.text.contains(UNKNOWN)
            || command.text.contains("GITHUB_")
            || self
                .tree
                .list_files_under(&command.directory)
                .next()
                .is_none()
        {
            return;
        }
        self.contents.candidates.push(Candidate {
            invocation: invocation.clone(),
            role,
            is_compile_only: is_unavailable,
            follows_build: self.follows_build,
        });
        // Cargo and Go build what each command needs.
        let produces_artifacts =
            role == Role::Build || invocation.contains_role(Role::Build) && role == Role::Test;
        self.follows_build |=
            produces_artifacts && !matches!(invocation.find_runtime(), Some("rust" | "go"));
    }
}

/// Whether this is a formatter that lists files but exits with 0.
pub(super) fn is_go_formatter(invocation: &Invocation) -> bool {
    matches!(
        invocation.tool.split(' ').next(),
        Some("gofmt" | "gofumpt" | "goimports")
    )
}

/// Returns the role of a command that is not a known check, from its program's name or from `hint`.
fn infer_role(invocation: &Invocation, hint: Option<Role>, tree: &FileTree) -> Option<Role> {
    let leaves = invocation.list_leaves();
    let has_unknown_program = leaves.iter().any(|leaf| leaf.role == Role::Unknown);
    let text = &invocation.command.text;
    if invocation.command.is_compound {
        // An assertion such as `! grep -r TODO src`, but not one on a file that CI writes.
        let reads_report = leaves
            .iter()
            .flat_map(|leaf| split_arguments(&leaf.tool))
            .any(|word| {
                [".txt", ".log", ".out", ".json", ".xml"]
                    .iter()
                    .any(|extension| word.ends_with(extension))
                    && !word.contains('*')
                    && !tree.contains_file(&resolve_path(&invocation.command.directory, &word))
            });
        let is_assertion =
            text.contains("grep ") && (text.starts_with('!') || text.contains("exit 1"));
        return (is_assertion && !reads_report && !has_unknown_program && !text.contains("()"))
            .then_some(Role::Lint)
            .filter(|_| hint.is_some());
    }
    match invocation.style {
        _ if !has_unknown_program || invocation.contains_role(Role::Excluded) => None,
        Some(_) if !invocation.names.is_empty() => hint,
        _ => {
            let words = invocation.tool.split(' ').take(2);
            let mut names = words.filter(|word| {
                !word.contains(['/', '.', '"', '\'', '=']) && !word.starts_with('-')
            });
            names
                .find_map(|name| CATALOG.classify_name(name))
                .filter(|role| {
                    *role < Role::Docs && invocation.tool.split(' ').next() != Some("make")
                })
        }
    }
}
