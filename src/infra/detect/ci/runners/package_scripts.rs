//! The scripts of `package.json`, called by a package manager or a monorepo tool.

use globset::Glob;

use super::{Call, Expansion, Style};
use crate::infra::detect::ci::lexer::{find_option_values, quote_word};
use crate::infra::detect::ci::providers::list_entries;
use crate::infra::detect::ci::shell::{Command, resolve_path};
use crate::infra::detect::scan::join_path;

const DIRECTORY_OPTIONS: [&str; 4] = ["-C", "--dir", "--prefix", "--cwd"];
const FILTER_OPTIONS: [&str; 5] = ["--filter", "-F", "--workspace", "workspace", "--scope"];
const RECURSIVE_OPTIONS: [&str; 5] = ["-r", "--recursive", "--workspaces", "-ws", "workspaces"];
const SUBCOMMANDS: [&str; 5] = ["run", "run-script", "workspaces", "foreach", "exec"];

pub(super) fn expand_manager(
    call: &Call,
    manager: &str,
    arguments: &[String],
) -> Option<Expansion> {
    let mut filter_options = FILTER_OPTIONS.to_vec();
    filter_options.extend((manager == "npm").then_some("-w"));
    let takes_value = |argument: &str| {
        DIRECTORY_OPTIONS.contains(&argument) || filter_options.contains(&argument)
    };
    let position = (0..arguments.len()).find(|&index| {
        let argument = arguments[index].as_str();
        !(argument.starts_with('-')
            || SUBCOMMANDS.contains(&argument)
            || takes_value(argument)
            || (index > 0 && takes_value(&arguments[index - 1])))
    })?;
    if manager == "bun" && position == 0 && ["test", "build"].contains(&&*arguments[0]) {
        return None;
    }
    let name = if arguments[position] == "t" {
        "test"
    } else {
        &arguments[position]
    };
    // npm reads its own options up to `--`; the others stop at the script's name.
    let separator = arguments
        .iter()
        .position(|argument| argument == "--")
        .filter(|&index| index > position);
    let (options, forwarded) = match separator {
        Some(index) => (&arguments[..index], &arguments[index + 1..]),
        None if manager == "npm" => (arguments, &[][..]),
        None => (&arguments[..position], &arguments[position + 1..]),
    };
    let directory = find_option_values(options, &DIRECTORY_OPTIONS)
        .pop()
        .unwrap_or(".");
    let directory = resolve_path(&call.command.directory, directory);
    let filters = find_option_values(options, &filter_options);
    let is_recursive = options
        .iter()
        .any(|option| RECURSIVE_OPTIONS.contains(&&**option));
    let directories = if is_recursive || !filters.is_empty() {
        list_members(call, &directory, &filters)
    } else {
        vec![directory.clone()]
    };
    let forwarded: String = forwarded
        .iter()
        .map(|argument| format!(" {}", quote_word(argument)))
        .collect();
    let commands = expand_scripts(call, &directories, name, &forwarded);
    if commands.is_empty() && manager != "npm" && !name.contains([':', '/']) {
        // These managers run a dependency's binary when no script has the name.
        let commands =
            call.interpret_script(&format!("{}{forwarded}", quote_word(name)), &directory);
        return Some(Expansion::new(Style::Wrapper, Vec::new(), commands));
    }
    Some(Expansion::new(Style::Wrapper, vec![name.into()], commands))
}

pub(super) fn expand_orchestrator(call: &Call, program: &str, arguments: &[String]) -> Expansion {
    let directory = &call.command.directory;
    let is_monorepo_tool = matches!(program, "turbo" | "nx" | "lerna");
    let directories = if is_monorepo_tool {
        list_members(call, directory, &[])
    } else {
        vec![directory.clone()]
    };
    let mut positional: Vec<_> = arguments.iter().map(String::as_str).collect();
    let filters = find_option_values(arguments, &FILTER_OPTIONS);
    positional.retain(|argument| {
        !argument.starts_with('-')
            && !["run", "run-many"].contains(argument)
            && !filters.contains(argument)
    });
    positional.extend(find_option_values(arguments, &["--target", "--targets"]));
    let mut names = Vec::new();
    let mut commands = Vec::new();
    for argument in positional {
        if program == "concurrently" && argument.contains(' ') {
            commands.extend(call.interpret_script(argument, directory));
            continue;
        }
        for name in argument
            .trim_start_matches("npm:")
            .trim_start_matches("pnpm:")
            .split(',')
        {
            for task in list_turbo_dependencies(call, name)
                .iter()
                .map(String::as_str)
                .chain([name])
            {
                commands.extend(expand_scripts(call, &directories, task, ""));
            }
            names.push(name.to_owned());
        }
    }
    // Nx also infers targets that no script defines.
    if commands.is_empty() && program == "nx" {
        commands.push(call.command.with_text("nx-target"));
    }
    Expansion::new(Style::Wrapper, names, commands)
}

/// Returns the tasks that `turbo.json` runs before the task `name`.
fn list_turbo_dependencies(call: &Call, name: &str) -> Vec<String> {
    let file = join_path(&call.command.directory, "turbo.json");
    let mut tasks = Vec::new();
    if call.tool.starts_with("turbo") && call.tree.contains_file(&file) {
        let document = call.tree.get_document(&file);
        crate::infra::detect::document::select_values(
            &document,
            &["*", name, "dependsOn"],
            &mut tasks,
        );
    }
    let tasks = tasks.iter().map(|task| task.trim_start_matches('^'));
    tasks
        .filter(|task| *task != name)
        .map(String::from)
        .collect()
}

/// Returns the members of the workspace at `directory`, in build order. `filters` apply only if
/// each is a member's exact name or path.
fn list_members(call: &Call, directory: &str, filters: &[&str]) -> Vec<String> {
    let members = call
        .services
        .iter()
        .filter(|service| service.workspace.as_deref() == Some(directory));
    let selected = members.clone().filter(|member| {
        filters.iter().any(|filter| {
            member
                .name
                .as_ref()
                .is_some_and(|name| name.value == *filter)
                || member.path == join_path(directory, filter)
        })
    });
    if !filters.is_empty() && selected.clone().count() == filters.len() {
        selected.map(|member| member.path.clone()).collect()
    } else {
        members.map(|member| member.path.clone()).collect()
    }
}

/// Returns the commands of each script that matches `pattern`, with its `pre` and `post` scripts.
fn expand_scripts(
    call: &Call,
    directories: &[String],
    pattern: &str,
    forwarded: &str,
) -> Vec<Command> {
    let glob = pattern
        .contains('*')
        .then(|| Glob::new(pattern).ok())
        .flatten();
    let glob = glob.map(|glob| glob.compile_matcher());
    let regex = pattern
        .strip_prefix('/')
        .and_then(|source| regex::Regex::new(source.strip_suffix('/')?).ok());
    let mut commands = Vec::new();
    for directory in directories {
        let manifest = join_path(directory, "package.json");
        if !call.tree.contains_file(&manifest) {
            continue;
        }
        let scripts = &call.tree.get_document(&manifest)["scripts"];
        for (name, _) in list_entries(scripts).filter(|(name, _)| {
            *name == pattern
                || glob.as_ref().is_some_and(|glob| glob.is_match(name))
                || regex.as_ref().is_some_and(|regex| regex.is_match(name))
        }) {
            for (prefix, arguments) in [("pre", ""), ("", forwarded), ("post", "")] {
                if let Some(script) = scripts[format!("{prefix}{name}")].as_str() {
                    commands
                        .extend(call.interpret_script(&format!("{script}{arguments}"), directory));
                }
            }
        }
    }
    commands
}
