//! Converts the checks that a repository's CI requires into commands that run locally.
//!
//! `providers` reads jobs, `analysis` follows each command through task runners and scripts,
//! `extraction` extracts a job's checks, and `selection` merges the jobs.

mod analysis;
mod catalog;
mod cmake;
mod extraction;
mod lexer;
mod providers;
mod python;
mod rendering;
mod runners;
mod selection;
mod shell;
#[cfg(test)]
mod tests;

pub(super) use catalog::Role;
pub(super) use rendering::normalize_command;

use super::profile::{DetectedService, Fact};
use super::scan::FileTree;
use catalog::CATALOG;
use providers::Job;
use selection::Selector;
use shell::{Shell, Variables};

const PRE_COMMIT_FILE: &str = ".pre-commit-config.yaml";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Install commands that the steps require. They run after the services' install commands.
    pub setup: Vec<String>,
    pub cache: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// A command line for `sh -c` at the repository root.
    pub command: String,
    /// The step's working directory.
    pub directory: String,
    /// The file that defines the step.
    pub source: String,
    pub role: Role,
    /// Whether the step may require the output of a build step.
    pub follows_build: bool,
    /// The packages for which the step can replace the default test command.
    pub tested_packages: Vec<TestedPackage>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TestedPackage {
    pub directory: String,
    pub runtime: &'static str,
    /// Whether the members of its workspace are tested too.
    pub includes_members: bool,
}

/// Plans the checks, and removes from `services` each test or build command that is unsafe.
pub(super) fn create_plan(tree: &FileTree, services: &mut [DetectedService]) -> Plan {
    let mut selector = Selector::new(tree, services);
    let mut jobs = providers::read_jobs(tree);
    jobs.sort_by_key(|job| job.is_secondary);
    for job in &jobs {
        selector.add_job(job);
    }
    let has_tests = selector.has_role(Role::Test);
    let has_unknown_checks =
        |job: &Job| job.is_external && (!has_tests || CATALOG.classify_name(&job.name).is_some());
    let is_incomplete = jobs.iter().any(has_unknown_checks)
        || !(has_tests || selector.has_role(Role::Build) || selector.has_role(Role::Types));
    if is_incomplete {
        for job in &list_local_jobs(services) {
            selector.add_job(job);
        }
    }
    // The key `ci` configures pre-commit.ci, which gates pull requests without a workflow.
    if tree.contains_file(PRE_COMMIT_FILE) && !tree.get_document(PRE_COMMIT_FILE)["ci"].is_null() {
        let command = Fact::new("pre-commit run --all-files".into(), PRE_COMMIT_FILE);
        selector.add_job(&create_local_job(".", &command));
    }
    let mut unsafe_commands = Vec::new();
    for (index, service) in services.iter().enumerate() {
        for command in [&service.commands.build, &service.commands.test]
            .into_iter()
            .flatten()
        {
            let job = create_local_job(&service.path, command);
            if selector.calls_unsafe_command(&job) {
                selector.add_job(&job);
                unsafe_commands.push((index, Some(command.clone())));
            }
        }
    }
    let plan = selector.finish_plan();
    for (index, command) in unsafe_commands {
        let commands = &mut services[index].commands;
        for slot in [&mut commands.build, &mut commands.test] {
            slot.take_if(|fact| Some(&*fact) == command.as_ref());
        }
    }
    plan
}

/// Returns a job for each of the services' own checks. A JavaScript workspace's members add the
/// scripts that its root lacks.
fn list_local_jobs(services: &[DetectedService]) -> Vec<Job> {
    let roots: Vec<_> = services
        .iter()
        .filter(|service| service.workspace.is_none())
        .collect();
    let members = services
        .iter()
        .filter(|service| service.workspace.is_some() && service.is_javascript());
    let mut jobs = Vec::new();
    for service in members.chain(roots.iter().copied()) {
        let root = roots.iter().find(|root| service.is_member_of(root));
        let mut follows_build = root.is_some();
        for check in &service.local_checks {
            if !root.is_some_and(|root| {
                root.local_checks
                    .iter()
                    .any(|root_check| root_check.value == check.value)
            }) {
                jobs.push(Job {
                    follows_build,
                    ..create_local_job(&service.path, check)
                });
            }
            follows_build |= service.commands.build.as_ref() == Some(check);
        }
    }
    jobs
}

fn create_local_job(directory: &str, command: &Fact<String>) -> Job {
    let commands = Shell::new(directory, &Variables::new()).interpret_script(&command.value);
    Job {
        source: command.source.clone(),
        steps: vec![providers::Step {
            name: String::new(),
            commands,
        }],
        is_local: true,
        ..Job::default()
    }
}
