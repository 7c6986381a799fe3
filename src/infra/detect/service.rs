//! Builds a service from each project's facts.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::facts::Project;
use super::profile::{DetectedService, Fact, ServiceCommands};
use super::rules::RULES;
use super::scan::join_path;

/// Converts `projects` to services, outermost first, and within a directory servers first.
pub(super) fn build_services(projects: &[Project]) -> Vec<DetectedService> {
    let mut services: Vec<_> = projects.iter().map(build_service).collect();
    resolve_dependencies(projects, &mut services);
    for (index, project) in projects
        .iter()
        .enumerate()
        .filter(|(_, project)| project.has_members)
    {
        inherit_framework(project, index, &mut services);
    }
    // Drop a root project that has only tooling, such as commit hooks, and no source files.
    let mut sourceless = projects
        .iter()
        .map(|project| project.language.is_none() && !project.has_members);
    let has_source_project = sourceless.clone().any(|is_sourceless| !is_sourceless);
    services.retain(|service| {
        let has_no_commands = service.commands.test.is_none() && service.commands.build.is_none();
        let is_tooling_root =
            sourceless.next() == Some(true) && has_no_commands && service.path == ".";
        !(is_tooling_root && (has_source_project || service.runtime.is_none()))
    });
    for directory in services.chunk_by_mut(|left, right| left.path == right.path) {
        directory.sort_by_key(|service| {
            (
                service.language.is_none(),
                !RULES.is_server(service.framework.as_ref()),
            )
        });
    }
    services
}

fn build_service(project: &Project) -> DetectedService {
    let port = project.get_first_fact("port");
    DetectedService {
        path: project.directory.into(),
        manifest: Some(project.manifest.into()),
        name: project.get_first_fact("name"),
        workspace: project.workspace.map(String::from),
        tests_members: project.has_members && project.get_first_fact("tests_members").is_some(),
        language: project
            .language
            .clone()
            .or_else(|| project.get_first_fact("language")),
        build_system: project.get_first_fact("build_system"),
        framework: project.get_first_fact("framework"),
        port: port.and_then(|fact| {
            Some(Fact::new(
                fact.value.parse().ok().filter(|&port| port != 0)?,
                &fact.source,
            ))
        }),
        runtime: project.get_first_fact("runtime"),
        runtime_version: project.get_first_fact("runtime_version"),
        entry_point: project.get_first_fact("entry_point"),
        native_packages: project.get_all_facts("native_packages"),
        environment: project.get_all_facts("environment"),
        health_endpoint: project.get_first_fact("health_endpoint"),
        caches: project.get_all_facts("caches"),
        depends_on: Vec::new(),
        local_checks: project.get_all_facts("local_checks"),
        commands: ServiceCommands {
            install: project.get_first_fact("install"),
            build: project.get_first_fact("build"),
            test: project.get_first_fact("test"),
            lint: project.get_first_fact("lint"),
            typecheck: project.get_first_fact("typecheck"),
        },
    }
}

/// Sets each service's `depends_on`, from path dependencies and from package names in the same
/// ecosystem.
fn resolve_dependencies(projects: &[Project], services: &mut [DetectedService]) {
    let directories: HashSet<_> = projects.iter().map(|project| project.directory).collect();
    let create_key =
        |project: &Project, name: String| (std::ptr::from_ref(project.ecosystem), name);
    let directories_by_name = projects.iter().filter_map(|project| {
        Some((
            create_key(project, project.get_first_fact("name")?.value),
            project.directory,
        ))
    });
    let directories_by_name: HashMap<_, _> = directories_by_name.collect();
    for (project, service) in projects.iter().zip(services) {
        let mut dependencies = BTreeMap::new();
        for link in project.get_all_facts("links") {
            dependencies.extend(
                directories
                    .get(&*join_path(project.directory, &link.value))
                    .map(|&directory| (directory, link.source)),
            );
        }
        for package in project.get_all_facts("packages") {
            dependencies.extend(
                directories_by_name
                    .get(&create_key(project, package.value))
                    .map(|&directory| (directory, package.source)),
            );
        }
        dependencies.remove(project.directory);
        service.depends_on = dependencies
            .iter()
            .map(|(&directory, source)| Fact::new(directory.into(), source))
            .collect();
    }
}

/// Copies the framework and port of the best-ranked member to the workspace at `index`, unless it
/// has a different framework.
fn inherit_framework(project: &Project, index: usize, services: &mut [DetectedService]) {
    let frameworks = project.get_rules("framework");
    let members = services
        .iter()
        .filter(|service| service.is_member_of(&services[index]));
    let ranked = members
        .filter(|member| member.port.is_some())
        .filter_map(|member| {
            let framework = &member.framework.as_ref()?.value;
            Some((
                frameworks
                    .iter()
                    .position(|rule| rule.value.as_ref() == Some(framework))?,
                member,
            ))
        });
    let Some(member) = ranked
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, member)| member.clone())
    else {
        return;
    };
    let root = &mut services[index];
    if root.framework.is_none()
        || root.framework.as_ref().map(|fact| &fact.value)
            == member.framework.as_ref().map(|fact| &fact.value)
    {
        root.framework = member.framework;
        root.port = member.port;
    }
}
