//! Builds the commands that install and activate a worktree's Python environment for its checks.

use super::analysis::Invocation;
use super::catalog::CATALOG;
use super::lexer::{find_option_values, quote_word, split_arguments};
use super::runners::Style;
use super::shell::{ROOT, UNKNOWN, resolve_path};
use crate::infra::detect::profile::DetectedService;
use crate::infra::detect::scan::{FileTree, get_relative_path, join_path};

/// Environment managers, which are not installed into the environment.
const MANAGERS: [&str; 8] = [
    "pip",
    "pipx",
    "uv",
    "poetry",
    "pdm",
    "pipenv",
    "virtualenv",
    "tox-gh",
];
/// Packages that only upload reports or select environments from CI's variables.
const CI_PACKAGES: [&str; 4] = [
    "codecov",
    "coveralls",
    "tox-gh-actions",
    "pytest-github-actions-annotate-failures",
];

/// The environment of one outermost Python service.
pub(super) struct Environment<'a> {
    pub service: &'a DetectedService,
    /// Options that add groups and extras to the manager's own install.
    manager_options: Vec<String>,
    /// The arguments of each `pip install`.
    requirements: Vec<Vec<String>>,
    tools: Vec<String>,
}

impl<'a> Environment<'a> {
    pub(super) fn new(service: &'a DetectedService) -> Self {
        Self {
            service,
            manager_options: Vec::new(),
            requirements: Vec::new(),
            tools: Vec::new(),
        }
    }

    pub(super) fn get_manager(&self) -> &str {
        self.service
            .build_system
            .as_ref()
            .map_or("pip", |fact| &fact.value)
    }

    /// Whether `invocation` can resolve its programs only if this environment is active.
    pub(super) fn needs_activation(invocation: &Invocation) -> bool {
        let launchers = ["uv ", "uvx ", "poetry ", "pdm ", "pipenv "];
        !launchers
            .iter()
            .any(|launcher| invocation.command.text.starts_with(launcher))
    }

    /// Returns the shell prefixes that activate the environment: one before any `cd`, and one after
    /// it.
    pub(super) fn format_activation(&self) -> (String, &'static str) {
        match self.get_manager() {
            "poetry" => (String::new(), "poetry run "),
            _ => (
                format!(
                    ". {} && ",
                    quote_word(&format!(
                        "./{}",
                        join_path(&self.service.path, ".venv/bin/activate")
                    ))
                ),
                "",
            ),
        }
    }

    pub(super) fn record_install(&mut self, install: &Invocation, tree: &FileTree) {
        let words = split_arguments(&install.tool);
        let Some(start) = words
            .iter()
            .position(|word| matches!(&**word, "install" | "sync"))
        else {
            return;
        };
        let arguments = &words[start + 1..];
        if words[..start]
            .iter()
            .any(|word| word.starts_with("pip") && word != "pipenv" || word == "tool")
        {
            let requirements = self.parse_requirements(arguments, &install.command.directory, tree);
            if !requirements.is_empty() && !self.requirements.contains(&requirements) {
                self.requirements.push(requirements);
            }
        } else if words[0] == self.get_manager() || words[0] == "uv" {
            let flags = arguments.iter().filter(|argument| {
                ["--all-extras", "--all-groups", "--all-packages"].contains(&&***argument)
            });
            let mut options: Vec<_> = flags.cloned().collect();
            let value_options: [(&str, &[&str]); 5] = [
                ("--group", &["--group", "--only-group", "-G", "-dG"]),
                ("--extra", &["--extra"]),
                ("--with", &["--with"]),
                ("--with", &["--only"]),
                ("--extras", &["--extras", "-E"]),
            ];
            for (option, names) in value_options {
                let values = find_option_values(arguments, names)
                    .into_iter()
                    .filter(|value| !value.contains(UNKNOWN));
                options.extend(values.map(|value| format!("{option} {}", quote_word(value))));
            }
            options.retain(|option| !self.manager_options.contains(option));
            self.manager_options.extend(options);
        }
    }

    /// Returns the arguments of `pip install` that name packages, with paths from the service's
    /// directory.
    fn parse_requirements(
        &self,
        arguments: &[String],
        directory: &str,
        tree: &FileTree,
    ) -> Vec<String> {
        let format_path = |path: &str| {
            quote_word(
                &format!("./{}", get_relative_path(&self.service.path, path))
                    .replace(&format!("./{}", self.service.path), "."),
            )
        };
        let mut requirements = Vec::new();
        let mut words = arguments.iter().map(String::as_str);
        while let Some(word) = words.next() {
            match word {
                "-r" | "--requirement" | "--with-requirements" | "-c" | "--constraint" => {
                    let file = resolve_path(directory, words.next().unwrap_or_default());
                    let option = if word.contains("-r") { "-r" } else { "-c" };
                    requirements.extend(tree.contains_file(&file).then(|| {
                        format!(
                            "{option} {}",
                            quote_word(get_relative_path(&self.service.path, &file))
                        )
                    }));
                }
                "--group" => requirements.extend(
                    words
                        .next()
                        .map(|group| list_group_requirements(tree, directory, group))
                        .unwrap_or_default(),
                ),
                "--python"
                | "-p"
                | "--python-preference"
                | "--upgrade-strategy"
                | "--only-binary"
                | "--no-binary"
                | "--timeout"
                | "--pip-args" => drop(words.next()),
                // With a custom index or target, the names would resolve or install differently, so
                // skip all.
                _ if word.contains("index-url")
                    || ["-i", "-f", "--find-links", "--target", "-t"].contains(&word) =>
                {
                    return Vec::new();
                }
                _ if word.starts_with('-')
                    || word.contains(['$', '*']) && !word.contains("==")
                    || word.contains(UNKNOWN) => {}
                _ if word.starts_with('.') || word.starts_with(ROOT) || word.contains('/') => {
                    // Install as editable, because a copy would not reflect the task's changes.
                    let (path, extras) = word.split_at(word.find('[').unwrap_or(word.len()));
                    let path = resolve_path(directory, path);
                    let is_package = ["pyproject.toml", "setup.py"]
                        .iter()
                        .any(|manifest| tree.contains_file(&join_path(&path, manifest)));
                    let extras = if extras.is_empty() {
                        String::new()
                    } else {
                        quote_word(extras)
                    };
                    requirements
                        .extend(is_package.then(|| format!("-e {}{extras}", format_path(&path))));
                }
                _ => {
                    let name = word
                        .split(['=', '<', '>', '~', '!', '[', '@'])
                        .next()
                        .unwrap_or(word);
                    let is_current_package = self
                        .service
                        .name
                        .as_ref()
                        .is_some_and(|fact| fact.value == name);
                    if !(is_current_package
                        || MANAGERS.contains(&name)
                        || CI_PACKAGES.contains(&name)
                        || name.starts_with("poetry-")
                        || name.ends_with(".whl"))
                    {
                        requirements.push(quote_word(word));
                    }
                }
            }
        }
        if requirements
            .iter()
            .all(|requirement| requirement.starts_with("-c "))
        {
            requirements.clear();
        }
        requirements
    }

    /// Records the known tools that `check` requires to be installed.
    pub(super) fn record_tools(&mut self, check: &Invocation, tree: &FileTree) {
        if !Self::needs_activation(check) {
            return;
        }
        let is_coverage = check.command.text.contains("coverage run");
        let program = check.tool.split(' ').next().unwrap_or_default();
        let uses_uv_runner = program == "tox"
            && ["tox.ini", "tox.toml", "pyproject.toml"]
                .iter()
                .map(|name| join_path(&check.command.directory, name))
                .any(|path| tree.contains_file(&path) && tree.get_text(&path).contains("uv-venv"));
        for (tool, is_used) in [
            (program, CATALOG.names.python_tool.is_match(program)),
            ("coverage", is_coverage),
            ("tox-uv", uses_uv_runner),
        ] {
            if is_used && !self.tools.iter().any(|recorded_tool| recorded_tool == tool) {
                self.tools.push(tool.into());
            }
        }
        if check.style == Some(Style::Wrapper) {
            for child in &check.children {
                self.record_tools(child, tree);
            }
        }
    }

    /// Returns the commands to run in the service's directory after its install command.
    pub(super) fn list_install_commands(&self) -> Vec<String> {
        let base_install = self
            .service
            .commands
            .install
            .as_ref()
            .map_or("", |fact| &fact.value);
        let (manager_install, pip_install) = match self.get_manager() {
            "pip" => ("uv sync --inexact", ".venv/bin/pip install"),
            "uv" => ("uv sync --inexact", "uv pip install --python .venv"),
            "poetry" => (base_install, "poetry run pip install"),
            _ => (base_install, ".venv/bin/python -m pip install"),
        };
        let mut options = self.manager_options.clone();
        // The managers reject a named extra or group together with the option that selects all.
        for (select_all_option, select_one_option) in
            [("--all-extras", "--extra"), ("--all-groups", "--with")]
        {
            if self
                .manager_options
                .iter()
                .any(|option| option == select_all_option)
            {
                options.retain(|option| !option.starts_with(select_one_option));
            }
        }
        let mut commands = Vec::new();
        if !options.iter().all(|option| base_install.contains(option)) {
            commands.push(format!("{manager_install} {}", options.join(" ")));
        }
        let mut installed: Vec<_> = base_install.split(' ').map(String::from).collect();
        for arguments in self.requirements.iter().chain([&self.tools]) {
            let is_installed = |requirement: &String| {
                installed.iter().any(|other| {
                    other == requirement || other.starts_with(&format!("{requirement}="))
                }) || (requirement.contains(' ')
                    && format!("{base_install} ").contains(&format!("{requirement} ")))
            };
            let missing: Vec<_> = arguments
                .iter()
                .filter(|requirement| !is_installed(requirement) || requirement.starts_with("-c "))
                .cloned()
                .collect();
            if !missing
                .iter()
                .all(|requirement| requirement.starts_with("-c "))
            {
                commands.push(format!("{pip_install} {}", missing.join(" ")));
                installed.extend(missing);
            }
        }
        commands
    }
}

/// Returns the requirements of a dependency group, which only a recent pip can install by name.
fn list_group_requirements(tree: &FileTree, directory: &str, group: &str) -> Vec<String> {
    let file = join_path(directory, "pyproject.toml");
    let mut groups = vec![group.to_owned()];
    let mut requirements = Vec::new();
    let mut index = 0;
    while let Some(group) = groups
        .get(index)
        .filter(|_| tree.contains_file(&file))
        .cloned()
    {
        for item in
            super::providers::list_items(&tree.get_document(&file)["dependency-groups"][group])
        {
            requirements.extend(item.as_str().map(quote_word));
            let included = item["include-group"]
                .as_str()
                .filter(|included_group| !groups.iter().any(|group| group == included_group));
            groups.extend(included.map(String::from));
        }
        index += 1;
    }
    requirements
}
