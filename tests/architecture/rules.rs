//! The architecture rules, and the checks that report their violations.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;

use crate::parser::Modules;
use crate::resolver::{Dependency, list_dependencies};

/// Each group, and the modules outside it that it may import.
#[rustfmt::skip]
const GROUP_IMPORTS: [(&str, &[&str]); 9] = [
    ("base", &[]),
    ("config", &["base"]),
    ("domain", &["base", "config"]),
    ("infra", &["base", "config"]),
    ("ipc", &["base", "config", "domain", "infra::git", "infra::process"]),
    ("engine", &["base", "config", "domain", "infra", "ipc"]),
    ("client", &["base", "config", "domain", "infra", "ipc"]),
    ("tui", &["base", "config", "domain", "ipc", "client"]),
    ("cli", &["base", "config", "domain", "infra::detect", "infra::image", "infra::llm", "ipc", "client", "tui"]),
];

/// Modules that may import only the listed modules of their own group.
const SIBLING_IMPORTS: [(&str, &[&str]); 12] = [
    ("domain::gate", &["domain::review"]),
    ("domain::plan", &[]),
    ("domain::review", &[]),
    ("domain::spec", &[]),
    ("infra::agent", &["infra::http", "infra::process"]),
    ("infra::detect", &[]),
    ("infra::forge", &["infra::http", "infra::process"]),
    ("infra::git", &["infra::process"]),
    ("infra::http", &[]),
    (
        "infra::kubernetes",
        &["infra::git", "infra::http", "infra::process"],
    ),
    (
        "infra::llm",
        &["infra::agent", "infra::http", "infra::process"],
    ),
    ("infra::process", &[]),
];

/// Paths that perform I/O or read the clock. Here and below, a final `*` matches any suffix.
const IO_PATHS: &[&str] = &[
    "std::env",
    "std::fs",
    "std::io",
    "std::net",
    "std::os",
    "std::process",
    "std::time::Instant",
    "std::time::SystemTime",
    "crate::base::fs",
    "crate::base::logging",
    "git2",
    "libc",
    "nix",
    "reqwest",
    "tokio",
];

const TERMINAL_PATHS: &[&str] = &[
    "crossterm",
    "eprint",
    "eprintln",
    "print",
    "println",
    "ratatui",
];

const SPAWN_PATHS: &[&str] = &[
    "std::process::Command",
    "tokio::process::Command",
    "nix::spawn",
    "nix::unistd::exec*",
    "nix::unistd::fork*",
    "libc::exec*",
    "libc::fork",
    "libc::posix_spawn*",
];

/// Modules, and the paths that they must not reference.
const FORBIDDEN_PATHS: [(&[&str], &[&str]); 2] = [
    (&["domain", "cli::plugin", "client::questions"], IO_PATHS),
    (
        &[
            "domain",
            "infra::agent",
            "infra::git",
            "infra::process",
            "ipc",
            "engine",
        ],
        TERMINAL_PATHS,
    ),
];

const PROCESS_MODULE: &str = "infra::process";
const COMMANDS_MODULE: &str = "crate::cli::commands";

/// Applies every rule to `modules`.
pub(crate) fn find_violations(modules: &Modules) -> BTreeSet<String> {
    let dependencies = list_dependencies(modules);
    let mut violations = BTreeSet::from_iter(find_unlisted_groups(modules));
    for dependency in &dependencies {
        let reasons = [
            check_group_import(dependency),
            check_sibling_import(dependency),
            check_forbidden_path(dependency),
            check_process_spawn(dependency),
            check_command_import(modules, dependency),
        ];
        let Dependency { importer, path, .. } = dependency;
        for reason in reasons.into_iter().filter_map(Result::err) {
            violations.insert(format!("{importer} uses {path}: {reason}"));
        }
    }
    let groups = GROUP_IMPORTS.map(|(group, _)| format!("crate::{group}"));
    for parent in groups.iter().map(String::as_str).chain(["crate"]) {
        violations.extend(find_cycles(modules, &dependencies, parent));
    }
    violations
}

/// Returns every module that a rule applies to, relative to the crate root.
pub(crate) fn list_constrained_modules() -> impl Iterator<Item = &'static str> {
    let importers = GROUP_IMPORTS
        .iter()
        .chain(&SIBLING_IMPORTS)
        .map(|(module, _)| module);
    let restricted = FORBIDDEN_PATHS.iter().flat_map(|(modules, _)| *modules);
    importers
        .chain(restricted)
        .copied()
        .chain([COMMANDS_MODULE.trim_prefix("crate::")])
}

fn find_unlisted_groups(modules: &Modules) -> impl Iterator<Item = String> {
    let names = modules
        .keys()
        .filter_map(|path| path.strip_prefix("crate::"));
    names
        .filter(|name| !name.contains("::"))
        .filter(|name| GROUP_IMPORTS.iter().all(|(group, _)| group != name))
        .map(|name| format!("top-level module {name} is not in GROUP_IMPORTS"))
}

fn check_group_import(dependency: &Dependency) -> Result<(), String> {
    check_allow_list(&GROUP_IMPORTS, dependency, |_| "crate".to_owned())
}

fn check_sibling_import(dependency: &Dependency) -> Result<(), String> {
    check_allow_list(&SIBLING_IMPORTS, dependency, |module| {
        format!("crate::{}", module.split_once("::").unwrap().0)
    })
}

/// Checks `dependency` against its importer's row in `table`. A row covers only the paths inside
/// the module that `get_scope` returns for it.
fn check_allow_list(
    table: &[(&str, &[&str])],
    Dependency { importer, path, .. }: &Dependency,
    get_scope: impl Fn(&str) -> String,
) -> Result<(), String> {
    for (module, allowed) in table {
        if is_in_module(importer, module)
            && has_prefix(path, &get_scope(module))
            && !allowed
                .iter()
                .chain([module])
                .any(|target| is_in_module(path, target))
        {
            return Err(format!("{module} may import only {allowed:?}"));
        }
    }
    Ok(())
}

fn check_forbidden_path(dependency: &Dependency) -> Result<(), String> {
    for (modules, patterns) in FORBIDDEN_PATHS {
        if let Some(module) = modules
            .iter()
            .find(|module| is_in_module(&dependency.importer, module))
            && let Some(pattern) = find_matching_pattern(dependency, patterns)
        {
            return Err(format!("{module} may not use {pattern}"));
        }
    }
    Ok(())
}

fn check_process_spawn(dependency: &Dependency) -> Result<(), String> {
    if find_matching_pattern(dependency, SPAWN_PATHS).is_some()
        && !is_in_module(&dependency.importer, PROCESS_MODULE)
    {
        return Err(format!("only {PROCESS_MODULE} may start a process"));
    }
    Ok(())
}

fn check_command_import(modules: &Modules, dependency: &Dependency) -> Result<(), String> {
    match get_sibling_edge(modules, dependency, COMMANDS_MODULE) {
        Some((source, target)) => Err(format!("command {source} may not import command {target}")),
        None => Ok(()),
    }
}

/// Returns a message for each set of children of `parent` that import each other.
fn find_cycles(modules: &Modules, dependencies: &[Dependency], parent: &str) -> Vec<String> {
    let mut graph = DiGraph::new();
    let mut nodes = BTreeMap::new();
    for dependency in dependencies {
        if let Some(edge) = get_sibling_edge(modules, dependency, parent) {
            let [source, target] = [edge.0, edge.1]
                .map(|name| *nodes.entry(name).or_insert_with(|| graph.add_node(name)));
            graph.update_edge(source, target, dependency);
        }
    }
    let mut messages = Vec::new();
    for component in kosaraju_scc(&graph).iter().filter(|nodes| nodes.len() > 1) {
        let names = BTreeSet::from_iter(component.iter().map(|node| graph[*node]));
        let mut message = format!("import cycle in {parent} between {names:?}");
        for edge in graph.raw_edges() {
            if component.contains(&edge.source()) && component.contains(&edge.target()) {
                let Dependency {
                    importer,
                    definition,
                    ..
                } = edge.weight;
                message += &format!("\n    {importer} uses {definition}");
            }
        }
        messages.push(message);
    }
    messages
}

/// Returns the names of the two children of `parent` that `dependency` connects, if they differ.
fn get_sibling_edge<'a>(
    modules: &Modules,
    dependency: &'a Dependency,
    parent: &str,
) -> Option<(&'a str, &'a str)> {
    let get_child = |path: &'a str| {
        let name = path
            .strip_prefix(parent)?
            .strip_prefix("::")?
            .split("::")
            .next()?;
        modules
            .contains_key(&format!("{parent}::{name}"))
            .then_some(name)
    };
    let source = get_child(&dependency.importer)?;
    let target = get_child(&dependency.definition)?;
    (source != target).then_some((source, target))
}

/// Returns the first of `patterns` that `dependency` references, or that its glob import includes.
fn find_matching_pattern<'a>(dependency: &Dependency, patterns: &[&'a str]) -> Option<&'a str> {
    patterns.iter().copied().find(|pattern| {
        [&dependency.path, &dependency.definition]
            .iter()
            .any(
                |path| match (path.strip_suffix("::*"), pattern.strip_suffix('*')) {
                    (Some(module), _) if has_prefix(pattern, module) => true,
                    (_, Some(prefix)) => path.starts_with(prefix),
                    (_, None) => has_prefix(path, pattern),
                },
            )
    })
}

/// Whether the absolute `path` is in `module`, which is relative to the crate root.
fn is_in_module(path: &str, module: &str) -> bool {
    path.strip_prefix("crate::")
        .is_some_and(|path| has_prefix(path, module))
}

/// Whether `path` starts with all segments of `prefix`.
fn has_prefix(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}
