//! Merges the checks of all jobs into one plan: without duplicates, bounded, and in order.

use std::collections::{HashMap, HashSet};

use super::analysis::{Analyzer, Invocation};
use super::catalog::{CATALOG, Role};
use super::cmake::{Configuration, select_configurations};
use super::extraction::{Candidate, extract_checks};
use super::lexer::{find_option_values, quote_word, split_arguments};
use super::providers::Job;
use super::python::Environment;
use super::rendering::{format_check, normalize_command, select_variables, simplify_command};
use super::runners::Style;
use super::{Plan, Step, TestedPackage};
use crate::infra::detect::checks::change_directory;
use crate::infra::detect::profile::DetectedService;
use crate::infra::detect::scan::{FileTree, join_path};

/// Returns the maximum number of steps of `role` per directory, which bounds the cost of a large
/// matrix.
fn get_step_limit(role: Role, runtime: Option<&str>) -> usize {
    match (role, runtime) {
        (Role::Docs, _) => 1,
        (Role::Test, None | Some("python" | "go")) => 3,
        (Role::Test, _) => 8,
        _ => 16,
    }
}

pub(super) struct Selector<'a> {
    tree: &'a FileTree,
    services: &'a [DetectedService],
    analyzer: Analyzer<'a>,
    environments: Vec<Environment<'a>>,
    configurations: Vec<Configuration>,
    steps: Vec<Step>,
    seen_commands: HashSet<String>,
    step_counts: HashMap<(String, Role, Option<&'static str>), usize>,
}

impl<'a> Selector<'a> {
    pub(super) fn new(tree: &'a FileTree, services: &'a [DetectedService]) -> Self {
        let outermost = services
            .iter()
            .filter(|service| service.workspace.is_none() && service.has_runtime("python"));
        Self {
            tree,
            services,
            analyzer: Analyzer::new(tree, services),
            environments: outermost.map(Environment::new).collect(),
            configurations: Vec::new(),
            steps: Vec::new(),
            seen_commands: HashSet::new(),
            step_counts: HashMap::new(),
        }
    }

    pub(super) fn has_role(&self, role: Role) -> bool {
        self.steps.iter().any(|step| step.role == role)
            || (role == Role::Build && !self.configurations.is_empty())
    }

    pub(super) fn add_job(&mut self, job: &Job) {
        let contents = extract_checks(job, &mut self.analyzer, self.tree);
        let previous_count = self.steps.len();
        for candidate in &contents.candidates {
            self.add_candidate(candidate, &job.source);
        }
        // Skip the installs of a job that adds no step: they would only change package versions.
        if self.steps.len() > previous_count {
            for install in &contents.installs {
                if let Some(index) = self.find_environment(&install.command.directory) {
                    self.environments[index].record_install(install, self.tree);
                }
            }
        }
        let configurations = contents.configurations.into_iter();
        self.configurations.extend(
            configurations.filter(|configuration| configuration.is_built && !job.is_secondary),
        );
    }

    /// Returns the innermost Python environment that contains `directory`, or else the only one.
    fn find_environment(&self, directory: &str) -> Option<usize> {
        let containing = self
            .environments
            .iter()
            .enumerate()
            .filter(|(_, environment)| environment.service.contains_path(directory));
        let innermost = containing
            .max_by_key(|(_, environment)| environment.service.path.len())
            .map(|(index, _)| index);
        innermost.or((self.environments.len() == 1).then_some(0))
    }

    fn add_candidate(&mut self, candidate: &Candidate, source: &str) {
        let Candidate {
            invocation,
            role,
            is_compile_only,
            follows_build,
        } = candidate;
        let directory = &invocation.command.directory;
        let runtime = invocation.find_runtime();
        let packages = self
            .services
            .iter()
            .filter(|service| service.is_javascript() && service.contains_path(directory));
        let package = packages.max_by_key(|service| service.path.len());
        // `setup` installs only the packages that are services.
        let has_manifest = self
            .tree
            .contains_file(&join_path(directory, "package.json"));
        if runtime == Some("node")
            && has_manifest
            && package.is_none_or(|service| service.path != *directory)
        {
            return;
        }
        let manager = package
            .and_then(|service| service.build_system.as_ref())
            .map_or("npm", |fact| &fact.value);
        let text = simplify_command(invocation, manager);
        let mut variables = select_variables(invocation);
        let python = self
            .find_environment(directory)
            .filter(|&index| match runtime {
                Some(runtime) => runtime == "python",
                None => self.environments[index].service.contains_path(directory),
            });
        let mut variants = Vec::new();
        // A newer compiler may emit new warnings, so `-Dwarnings` moves to a separate `cargo
        // check`.
        let denies_warnings =
            |flags: &String| ["-Dwarnings", "--denywarnings"].contains(&&*flags.replace(' ', ""));
        if *role == Role::Test && variables.get("RUSTFLAGS").is_some_and(denies_warnings) {
            variants.push((Role::Build, format_cargo_check(&text), variables.clone()));
            variables.remove("RUSTFLAGS");
        }
        let test_count = self
            .step_counts
            .get(&(directory.clone(), Role::Test, runtime));
        let is_over_limit =
            test_count.is_some_and(|count| *count >= get_step_limit(Role::Test, runtime));
        if *is_compile_only || (is_over_limit && text.starts_with("cargo test")) {
            variants.push((Role::Build, format_cargo_check(&text), variables))
        } else {
            variants.push((*role, text, variables))
        }
        // Without `uv.lock`, the project's developers may not use uv.
        let needs_other_manager = python
            .is_some_and(|index| self.environments[index].get_manager() == "pip")
            && !Environment::needs_activation(invocation);
        for (role, text, variables) in variants {
            let command = format_check(
                invocation,
                &text,
                &variables,
                python.map(|index| &self.environments[index]),
            );
            let count = self
                .step_counts
                .entry((directory.clone(), role, runtime))
                .or_default();
            if *count >= get_step_limit(role, runtime)
                || !self.seen_commands.insert(normalize_command(&command))
            {
                continue;
            }
            *count += 1;
            if let Some(index) = python {
                self.environments[index].record_tools(invocation, self.tree);
            }
            let has_custom_flags = variables.contains_key("RUSTFLAGS");
            self.steps.push(Step {
                command,
                directory: directory.clone(),
                source: source.into(),
                role,
                follows_build: *follows_build,
                tested_packages: if role == Role::Test && !has_custom_flags && !needs_other_manager
                {
                    list_tested_packages(invocation)
                } else {
                    Vec::new()
                },
            });
        }
    }

    pub(super) fn calls_unsafe_command(&mut self, job: &Job) -> bool {
        let mut commands = job.steps.iter().flat_map(|step| &step.commands);
        commands.any(|command| {
            self.analyzer
                .analyze_command(command)
                .list_leaves()
                .iter()
                .any(|leaf| leaf.role == Role::Unsafe)
        })
    }

    pub(super) fn finish_plan(mut self) -> Plan {
        for (index, configuration) in select_configurations(self.configurations)
            .iter()
            .enumerate()
        {
            let source_directory = configuration.get_source_directory();
            let projects = self.services.iter().filter(|service| {
                service.has_runtime("native") && service.contains_path(source_directory)
            });
            let root = projects
                .map(|service| service.path.as_str())
                .next()
                .unwrap_or(".");
            let is_main = index == 0 && configuration.has_tests();
            // The service's default check uses `build` itself unless this step replaces that check.
            let build_directory = if is_main {
                "build".into()
            } else {
                format!("build/configuration-{}", index + 1)
            };
            let package = TestedPackage {
                directory: root.into(),
                runtime: "native",
                includes_members: true,
            };
            self.steps.push(Step {
                command: configuration.format_command(&join_path(root, &build_directory)),
                directory: root.into(),
                source: configuration.source.clone(),
                role: Role::Test,
                follows_build: false,
                tested_packages: Vec::from_iter(is_main.then_some(package)),
            });
        }
        let commands: HashSet<_> = self
            .steps
            .iter()
            .map(|step| normalize_command(&step.command))
            .collect();
        // `cargo test` compiles what `cargo build` would with the same options.
        self.steps.retain(|step| {
            let command = normalize_command(&step.command);
            let test_command = command
                .replace("cargo build", "cargo test")
                .replace("cargo check --tests", "cargo test")
                .replace("cargo check", "cargo test");
            test_command == command
                || command.contains("no-default-features")
                || !commands.contains(&test_command)
        });
        // These installs serve optional checks, so their failure must not fail the worktree's
        // setup.
        let setup = self.environments.iter().flat_map(|environment| {
            let commands = environment.list_install_commands().into_iter();
            commands.map(|command| {
                change_directory(&environment.service.path, &format!("{command} || true"))
            })
        });
        let caches = [("tox -e", ".tox"), ("nox -r", ".nox")].into_iter();
        let caches =
            caches.filter(|(call, _)| self.steps.iter().any(|step| step.command.contains(call)));
        Plan {
            setup: setup.collect(),
            cache: caches.map(|(_, directory)| directory.into()).collect(),
            steps: self.steps,
        }
    }
}

/// Formats a `cargo check` command for the packages and features that `test_command` selects.
fn format_cargo_check(test_command: &str) -> String {
    let arguments = split_arguments(test_command);
    let mut command = "cargo check --tests".to_owned();
    let flags = [
        "--workspace",
        "--all",
        "--all-features",
        "--no-default-features",
    ];
    command.extend(
        arguments
            .iter()
            .filter(|argument| flags.contains(&&***argument))
            .map(|argument| format!(" {argument}")),
    );
    for names in [
        ["--features", "-F"],
        ["--package", "-p"],
        ["--exclude", "--exclude"],
    ] {
        command.extend(
            find_option_values(&arguments, &names)
                .iter()
                .map(|value| format!(" {} {}", names[0], quote_word(value))),
        );
    }
    command
}

/// Returns the packages whose whole test suite `check` runs with only their own toolchain.
fn list_tested_packages(check: &Invocation) -> Vec<TestedPackage> {
    let create_package = |invocation: &Invocation| {
        let runtime = invocation.find_runtime()?;
        let selects_workspace = invocation
            .tool
            .split(' ')
            .any(|word| matches!(word, "--workspace" | "--all"));
        Some(TestedPackage {
            directory: invocation.command.directory.clone(),
            runtime,
            includes_members: selects_workspace || matches!(runtime, "node" | "python"),
        })
    };
    let is_partial = |name: &String| {
        ["integration", "doctest", "smoke"]
            .iter()
            .any(|keyword| name.contains(keyword))
    };
    if check.names.iter().any(is_partial)
        || check.command.text.starts_with("hatch")
        || check.style == Some(Style::OptionalRunner)
    {
        return Vec::new();
    }
    // A C or C++ project has no standard runner that would be a safer default.
    if check.find_runtime().is_none() {
        let directory = check.command.directory.clone();
        return vec![TestedPackage {
            directory,
            runtime: "native",
            includes_members: false,
        }];
    }
    // A step's name alone does not show that it runs the package's tests.
    if check.find_check_role() != Some(Role::Test) {
        return Vec::new();
    }
    let leaves = check.list_leaves();
    let suites = leaves
        .iter()
        .filter(|leaf| leaf.role == Role::Test && CATALOG.main_test.is_match(&leaf.tool));
    let mut packages: Vec<_> = suites.filter_map(|leaf| create_package(leaf)).collect();
    // Package scripts and isolated runners install every program that they call, even unknown ones.
    let is_package_script =
        CATALOG.find_runtime(&check.command.text) == Some("node") && !check.names.is_empty();
    if is_package_script || check.style == Some(Style::Isolated) {
        packages.extend(create_package(check));
    } else if leaves.iter().any(|leaf| leaf.role == Role::Unknown) {
        packages.clear();
    }
    packages
}
