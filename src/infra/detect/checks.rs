//! Derives a run's setup, cache and checks from a profile, as `sh -c` commands for a worktree's
//! root.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::ci::{Role, Step, TestedPackage, normalize_command};
use super::profile::{DetectedService, Fact, RepoProfile};

/// A check command, and the paths whose modification triggers it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DetectedCheck {
    pub command: String,
    /// If empty, the check always runs. A change outside every check's scope triggers all checks.
    pub scope: Vec<String>,
    /// Whether the check may be skipped, with a notice, if it cannot pass on the base commit.
    /// False for a package's main build and test.
    pub is_optional: bool,
    /// The file in which the command was detected.
    pub source: String,
}

/// The execution order of checks, ascending.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    BeforeBuild(Role),
    Build,
    AfterBuild(Role),
    MainTest,
    OtherTest,
    Docs,
}

impl RepoProfile {
    /// Returns the commands that install dependencies, once per workspace, and then the checks'
    /// tools.
    pub fn list_setup_commands(&self) -> Vec<String> {
        let installs = self.list_outermost_services();
        let installs = installs.filter_map(|service| {
            Some(format_root_command(
                service,
                service.commands.install.as_ref()?,
            ))
        });
        deduplicate(installs.chain(self.plan.setup.iter().cloned()))
    }

    /// Returns gitignore-style patterns for the directories to preserve between tasks.
    pub fn list_cache_patterns(&self) -> Vec<String> {
        let caches = self.services.iter().flat_map(|service| &service.caches);
        let caches = caches.map(|cache| cache.value.clone());
        deduplicate(caches.chain(self.plan.cache.iter().cloned()))
    }

    /// Returns the steps of `plan`, and the default check of each package that they do not test.
    pub fn list_checks(&self) -> Vec<DetectedCheck> {
        let outermost: Vec<_> = self.list_outermost_services().collect();
        let defaults = self.services.iter().filter_map(|service| {
            let workspace = outermost
                .iter()
                .find(|workspace| service.is_member_of(workspace));
            let default = select_test(service)
                .or_else(|| select_test(workspace?))
                .or_else(|| select_default_check(service))
                .or_else(|| select_default_check(workspace?));
            Some((service, default?))
        });
        let mut checks = self.merge_checks(defaults.collect());
        let is_single_check = checks.len() == 1;
        for check in &mut checks {
            check.scope.sort();
            check.scope.dedup();
            if is_single_check || check.scope.iter().any(|path| path == ".") {
                check.scope.clear();
            }
        }
        checks
    }

    /// Returns the commands that check the whole repository.
    pub fn list_final_check_commands(&self) -> Vec<String> {
        self.list_final_checks()
            .into_iter()
            .map(|check| check.command)
            .collect()
    }

    /// Returns the optional commands among the task checks and the final checks.
    pub fn list_optional_commands(&self) -> BTreeSet<String> {
        let checks = self
            .list_checks()
            .into_iter()
            .chain(self.list_final_checks());
        checks
            .filter(|check| check.is_optional)
            .map(|check| check.command)
            .collect()
    }

    fn list_final_checks(&self) -> Vec<DetectedCheck> {
        let mut defaults = Vec::new();
        for workspace in self.list_outermost_services() {
            let workspace_check = select_default_check(workspace);
            let has_main_test = self.find_main_test(workspace).is_some();
            let includes_members =
                workspace.tests_members && workspace.commands.test.is_some() && !has_main_test;
            let select_check = if workspace_check.is_some() {
                select_test
            } else {
                select_default_check
            };
            defaults.extend(workspace_check.map(|check| (workspace, check)));
            let members = self
                .services
                .iter()
                .filter(|member| member.is_member_of(workspace) && !includes_members);
            defaults.extend(members.filter_map(|member| Some((member, select_check(member)?))));
        }
        self.merge_checks(defaults)
    }

    /// Returns the steps of `plan` and the `defaults` that no step replaces, in execution order.
    fn merge_checks(&self, defaults: Vec<(&DetectedService, DefaultCheck)>) -> Vec<DetectedCheck> {
        let scopes = Scopes::new(&self.services);
        let main_tests: Vec<_> = self
            .services
            .iter()
            .filter_map(|service| self.find_main_test(service))
            .collect();
        let mut staged_checks = Vec::new();
        for step in self
            .plan
            .steps
            .iter()
            .filter(|step| !self.is_split_by_package(step))
        {
            let is_main = main_tests
                .iter()
                .any(|test_step| std::ptr::eq(*test_step, step));
            let is_main_build = step.role == Role::Build
                && main_tests
                    .iter()
                    .any(|test_step| test_step.follows_build && test_step.source == step.source)
                && self
                    .services
                    .iter()
                    .any(|service| is_default_command(service, &service.commands.build, step));
            let stage = match step.role {
                Role::Test if is_main => Stage::MainTest,
                Role::Test => Stage::OtherTest,
                Role::Docs => Stage::Docs,
                Role::Build => Stage::Build,
                role if step.follows_build => Stage::AfterBuild(role),
                role => Stage::BeforeBuild(role),
            };
            let check = DetectedCheck {
                command: step.command.clone(),
                scope: scopes.get_step_scope(step),
                is_optional: !is_main && !is_main_build,
                source: step.source.clone(),
            };
            staged_checks.push((stage, check));
        }
        for (service, default) in defaults {
            if self.find_main_test(service).is_some() || self.is_checked_by_workspace(service) {
                continue;
            }
            let check = DetectedCheck {
                command: default.command,
                scope: scopes.get_service_scope(service),
                // If CI tests other packages but not this one, its default check is optional.
                is_optional: !main_tests.is_empty(),
                source: default.source,
            };
            staged_checks.push((Stage::MainTest, check));
        }
        staged_checks.sort_by_key(|&(stage, _)| stage);
        let mut checks = Vec::<DetectedCheck>::new();
        let mut indexes = HashMap::new();
        for (_, check) in staged_checks {
            let index = *indexes
                .entry(normalize_command(&check.command))
                .or_insert(checks.len());
            match checks.get_mut(index) {
                Some(existing) => {
                    existing.is_optional &= check.is_optional;
                    existing.scope.extend(check.scope);
                }
                None => checks.push(check),
            }
        }
        checks
    }

    /// Returns the simplest step that tests all of `service`. It replaces the default check.
    fn find_main_test(&self, service: &DetectedService) -> Option<&Step> {
        let is_tested = |package: &TestedPackage| {
            let has_runtime = service.has_runtime(package.runtime)
                || (package.runtime == "node" && service.is_javascript());
            // A Cargo workspace with no package of its own tests its members by default.
            let includes_members = || {
                package.includes_members
                    || self.list_outermost_services().any(|workspace| {
                        service.is_member_of(workspace)
                            && workspace.name.is_none()
                            && workspace.has_runtime("rust")
                    })
            };
            has_runtime
                && (service.path == package.directory
                    || (service.workspace.as_ref() == Some(&package.directory)
                        && includes_members()))
        };
        let steps = self
            .plan
            .steps
            .iter()
            .filter(|step| step.tested_packages.iter().any(is_tested));
        let simplest = steps.min_by_key(|step| {
            let is_default = is_default_command(service, &service.commands.test, step);
            let is_restricted = step.command.contains("no-default-features");
            (
                !is_default && !self.is_split_by_package(step),
                is_restricted,
                step.command.split(' ').count(),
            )
        });
        simplest.filter(|step| !self.is_split_by_package(step))
    }

    /// Whether `service` has no tests, and a step runs its type check from the workspace's root.
    fn is_checked_by_workspace(&self, service: &DetectedService) -> bool {
        let mut workspaces = self.list_outermost_services().filter(|workspace| {
            service.is_member_of(workspace) && workspace.commands.test.is_none()
        });
        service.commands.test.is_none()
            && workspaces.any(|workspace| {
                let mut steps = self.plan.steps.iter();
                steps.any(|step| is_default_command(workspace, &workspace.commands.typecheck, step))
            })
    }

    /// Whether `step` is a workspace's default test, which the members' scoped checks already
    /// cover.
    fn is_split_by_package(&self, step: &Step) -> bool {
        step.role == Role::Test
            && self.list_outermost_services().any(|workspace| {
                workspace.tests_members
                    && !workspace.is_javascript()
                    && is_default_command(workspace, &workspace.commands.test, step)
            })
    }

    fn list_outermost_services(&self) -> impl Iterator<Item = &DetectedService> {
        self.services
            .iter()
            .filter(|service| service.workspace.is_none())
    }
}

/// A service's default command, formatted to run from the repository root.
struct DefaultCheck {
    command: String,
    source: String,
}

fn select_test(service: &DetectedService) -> Option<DefaultCheck> {
    service
        .commands
        .test
        .as_ref()
        .and_then(|_| select_default_check(service))
}

/// Returns the test command of `service`, else its type check, else its build.
fn select_default_check(service: &DetectedService) -> Option<DefaultCheck> {
    let commands = &service.commands;
    let candidates = [&commands.test, &commands.typecheck, &commands.build];
    let fact = candidates.into_iter().flatten().next()?;
    Some(DefaultCheck {
        command: format_root_command(service, fact),
        source: fact.source.clone(),
    })
}

fn is_default_command(
    service: &DetectedService,
    command: &Option<Fact<String>>,
    step: &Step,
) -> bool {
    let normalize =
        |command: &str| normalize_command(&command.replace(" --verbose", "").replace(" -v ", " "));
    service.path == step.directory
        && command.as_ref().is_some_and(|fact| {
            normalize(&format_root_command(service, fact)) == normalize(&step.command)
        })
}

fn format_root_command(service: &DetectedService, command: &Fact<String>) -> String {
    change_directory(&service.path, &command.value)
}

/// Prefixes `command` with a `cd` from the repository root to `directory`.
pub(super) fn change_directory(directory: &str, command: &str) -> String {
    if directory == "." {
        return command.into();
    }
    // The `./` prevents `directory` from being parsed as an option or looked up in CDPATH.
    format!(
        "cd {} && {command}",
        shell_words::quote(&format!("./{directory}"))
    )
}

/// Maps each service's directory to itself and the directories of its transitive dependencies.
struct Scopes<'a> {
    reachable: HashMap<&'a str, BTreeSet<&'a str>>,
    workspaces: HashSet<&'a str>,
}

impl<'a> Scopes<'a> {
    fn new(services: &'a [DetectedService]) -> Self {
        let mut dependencies: HashMap<&str, Vec<&str>> = HashMap::new();
        for service in services {
            let paths = service
                .depends_on
                .iter()
                .map(|dependency| dependency.value.as_str());
            dependencies.entry(&service.path).or_default().extend(paths);
        }
        let find_reachable = |start: &'a str| {
            let mut reachable = BTreeSet::new();
            let mut pending = vec![start];
            while let Some(path) = pending.pop() {
                if reachable.insert(path) {
                    pending.extend(dependencies.get(path).into_iter().flatten());
                }
            }
            (start, reachable)
        };
        Self {
            reachable: dependencies.keys().copied().map(find_reachable).collect(),
            workspaces: services
                .iter()
                .filter_map(|service| service.workspace.as_deref())
                .collect(),
        }
    }

    fn get_service_scope(&self, service: &DetectedService) -> Vec<String> {
        let mut scope = self.reachable[&*service.path].clone();
        if self.workspaces.contains(&*service.path) {
            // A workspace's directory contains every member, so scope it to its manifest. Its other
            // files are outside all scopes, and therefore trigger every check.
            scope.remove(&*service.path);
            scope.extend(service.manifest.as_deref());
        }
        scope.into_iter().map(String::from).collect()
    }

    fn get_step_scope(&self, step: &Step) -> Vec<String> {
        let Some(package_scope) = self.reachable.get(&*step.directory) else {
            return vec![".".into()];
        };
        // A package's build step also runs whenever one of its dependents is checked.
        let dependents = self.reachable.values().filter(|dependency_paths| {
            step.role == Role::Build && dependency_paths.contains(&*step.directory)
        });
        dependents
            .chain([package_scope])
            .flatten()
            .map(|path| (*path).to_owned())
            .collect()
    }
}

fn deduplicate(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}
