//! Collects the CMake configurations that CI builds, and reproduces them under `build`.

use std::collections::{BTreeMap, BTreeSet};

use super::analysis::Invocation;
use super::lexer::{find_option_values, quote_word, split_arguments};
use super::shell::{ROOT, UNKNOWN, resolve_path};
use crate::infra::detect::scan::{FileTree, get_file_name, get_relative_path, join_path};

/// The number of configurations that are built, the main one included.
const MAX_CONFIGURATION_COUNT: usize = 4;
/// Substrings of option names that are specific to the CI machine.
const MACHINE_OPTIONS: [&str; 8] = [
    "_COMPILER",
    "_LAUNCHER",
    "INSTALL_PREFIX",
    "MAKE_PROGRAM",
    "CMAKE_OSX",
    "CCACHE",
    "VERBOSE",
    "COVERAGE",
];
/// Substrings of options that prevent building a configuration outside CI.
const CI_ONLY_OPTIONS: [&str; 6] = [
    "TOOLCHAIN_FILE",
    "PREFIX_PATH",
    "SYSTEM_NAME",
    "-m32",
    "libc++",
    "VCPKG",
];
const SANITIZER_OPTIONS: [&str; 3] = ["SANITIZ", "ASAN", "UBSAN"];
/// Substrings of options that require tools other than the default compiler.
const TOOL_OPTIONS: [&str; 5] = ["TSAN", "MSAN", "VALGRIND", "FUZZ", "TIDY"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Configuration {
    pub source: String,
    /// False if CI runs only the configure step, for example to generate a compilation database.
    pub is_built: bool,
    /// The directory with `CMakeLists.txt`.
    source_directory: String,
    /// The build directory in CI, or `None` if a preset determines it.
    build_directory: Option<String>,
    preset: Option<String>,
    options: BTreeMap<String, String>,
    targets: Vec<String>,
    /// Commands that run the tests in the build directory.
    tests: Vec<String>,
}

/// Adds `invocation` to the `configurations` of its job. Returns whether it belongs to one.
pub(super) fn record_command(
    configurations: &mut Vec<Configuration>,
    invocation: &Invocation,
    tree: &FileTree,
    source: &str,
) -> bool {
    let words = split_arguments(&invocation.tool);
    let Some((program, arguments)) = words.split_first() else {
        return false;
    };
    let resolve_command_path = |path: &str| resolve_path(&invocation.command.directory, path);
    let has_argument = |expected: &str| arguments.iter().any(|argument| argument == expected);
    if program == "cmake" && !has_argument("--build") {
        if !["-E", "-P", "--version"].into_iter().any(has_argument) {
            configurations.extend(parse_configuration(invocation, arguments, tree, source));
        }
        return true;
    }
    let directory_options: &[&str] = if program == "ctest" {
        &["--test-dir"]
    } else {
        &["--build", "-C"]
    };
    let directory_argument = find_option_values(arguments, directory_options)
        .pop()
        .filter(|value| !value.starts_with('-'));
    let is_build_tool = matches!(program.as_str(), "cmake" | "ctest" | "make" | "ninja");
    let path = resolve_command_path(if is_build_tool {
        directory_argument.unwrap_or(".")
    } else {
        program
    });
    let uses_preset = matches!(program.as_str(), "cmake" | "ctest");
    let Some(configuration) = configurations.iter_mut().rev().find(|configuration| {
        match &configuration.build_directory {
            Some(directory) => {
                path == *directory
                    || path.starts_with(&format!("{directory}/"))
                    || (directory == "." && !tree.contains_file(&path) && program.contains('/'))
            }
            None => uses_preset,
        }
    }) else {
        return uses_preset;
    };
    configuration.is_built |= is_build_tool;
    if program == "ctest" {
        configuration.add_test(format_ctest(arguments));
    } else if is_build_tool {
        let mut targets = find_option_values(arguments, &["--target", "-t"]);
        if program != "cmake" {
            targets.extend(
                arguments
                    .iter()
                    .map(String::as_str)
                    .filter(|argument| Some(*argument) != directory_argument),
            );
        }
        for target in targets {
            configuration.add_target(target);
        }
    } else if program.contains('/')
        && (program.to_lowercase().contains("test") || get_file_name(program).contains("unit"))
    {
        let relative_path = get_relative_path(
            configuration.build_directory.as_deref().unwrap_or("."),
            &path,
        );
        let words = [format!("./{relative_path}")]
            .into_iter()
            .chain(arguments.iter().cloned());
        configuration.add_test(
            words
                .map(|word| quote_word(&word))
                .collect::<Vec<_>>()
                .join(" "),
        );
    } else {
        return false;
    }
    true
}

fn format_ctest(arguments: &[String]) -> String {
    let mut command = "ctest --output-on-failure".to_owned();
    for names in [
        ["-E", "--exclude-regex"],
        ["-LE", "--label-exclude"],
        ["-R", "--tests-regex"],
        ["-L", "--label-regex"],
    ] {
        for value in find_option_values(arguments, &names) {
            command += &format!(" {} {}", names[0], quote_word(value));
        }
    }
    command
}

fn parse_configuration(
    invocation: &Invocation,
    arguments: &[String],
    tree: &FileTree,
    source: &str,
) -> Option<Configuration> {
    let command = &invocation.command;
    let mut configuration = Configuration {
        source: source.into(),
        ..Configuration::default()
    };
    let mut source_path = ".";
    let mut build_path = None;
    for (variable, option) in [("CFLAGS", "CMAKE_C_FLAGS"), ("CXXFLAGS", "CMAKE_CXX_FLAGS")] {
        let flags = command
            .environment
            .get(variable)
            .map(|flags| flags.trim())
            .filter(|flags| !flags.is_empty());
        configuration
            .options
            .extend(flags.map(|flags| (option.into(), flags.into())));
    }
    let mut words = arguments.iter().map(String::as_str);
    while let Some(word) = words.next() {
        let (option, inline_value) = match word.split_at_checked(2) {
            Some(("--", _)) => word.split_once('=').unwrap_or((word, "")),
            Some(parts) if word.starts_with('-') => parts,
            _ if word.contains(UNKNOWN) || word.starts_with('$') => continue,
            _ => ("-S", word),
        };
        let takes_value = [
            "-S",
            "-H",
            "-B",
            "-D",
            "-G",
            "-A",
            "-T",
            "-C",
            "--preset",
            "--toolchain",
            "--install-prefix",
        ]
        .contains(&option);
        let value = if takes_value && inline_value.is_empty() {
            words.next().unwrap_or_default()
        } else {
            inline_value
        };
        match option {
            "-S" | "-H" => source_path = value,
            "-B" => build_path = Some(value),
            "--preset" => configuration.preset = Some(value.into()),
            "--toolchain" => return None,
            "--workflow" => {
                configuration.is_built = true;
                configuration.add_test(format_ctest(&[]));
            }
            "-D" => {
                let (name, value) = value.split_once('=').unwrap_or((value, ""));
                configuration
                    .options
                    .insert(name.split(':').next().unwrap_or(name).into(), value.into());
            }
            _ => {}
        }
    }
    let options = &mut configuration.options;
    if options.iter().any(|(name, value)| {
        CI_ONLY_OPTIONS
            .iter()
            .any(|substring| name.contains(substring) || value.contains(substring))
    }) {
        return None;
    }
    options.retain(|name, value| {
        !(value.is_empty()
            || value.contains(UNKNOWN)
            || value.contains('$')
            || value.contains(ROOT)
            || MACHINE_OPTIONS
                .iter()
                .any(|substring| name.contains(substring) && !name.contains("WARN")))
    });
    configuration.source_directory = resolve_path(&command.directory, source_path);
    let default_build_path = configuration.preset.is_none().then_some(".");
    configuration.build_directory = build_path
        .or(default_build_path)
        .map(|path| resolve_path(&command.directory, path));
    let is_resolved = configuration
        .preset
        .as_ref()
        .is_none_or(|preset| !preset.is_empty() && !preset.contains(UNKNOWN));
    (is_resolved
        && tree.contains_file(&join_path(
            &configuration.source_directory,
            "CMakeLists.txt",
        )))
    .then_some(configuration)
}

impl Configuration {
    fn add_test(&mut self, command: String) {
        if !self.tests.contains(&command) && !command.contains(UNKNOWN) && !command.contains(ROOT) {
            self.tests.push(command);
        }
    }

    fn add_target(&mut self, target: &str) {
        let is_name = target
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || "_-".contains(character));
        if target == "test" {
            self.add_test(format_ctest(&[]));
        } else if is_name
            && !target.starts_with('-')
            && (target.contains("test") || target == "check")
            && !self
                .targets
                .iter()
                .any(|existing_target| existing_target == target)
        {
            self.targets.push(target.into());
        }
    }

    pub(super) fn has_tests(&self) -> bool {
        !self.tests.is_empty() || self.targets.iter().any(|target| target == "check")
    }

    /// Returns the settings that select code to compile.
    fn list_features(&self) -> BTreeSet<String> {
        let options = self.options.iter().filter(|(name, value)| {
            if name.starts_with("CMAKE_") {
                name.ends_with("_STANDARD")
                    || value.contains("-D")
                    || value.contains("-W")
                    || name.contains("WARNING")
            } else {
                !name.contains("SYSTEM") || is_enabled(value)
            }
        });
        let options = options.filter(|(name, _)| {
            !contains_any_substring(name, &SANITIZER_OPTIONS)
                && !contains_any_substring(name, &TOOL_OPTIONS)
        });
        let options = options.map(|(name, value)| format!("{name}={value}"));
        options
            .chain(self.preset.clone())
            .chain([self.source_directory.clone()])
            .collect()
    }

    /// Whether an enabled option, or the preset, contains one of `parts`.
    fn has_setting(&self, parts: &[&str]) -> bool {
        let enabled = self.options.iter().filter(|(_, value)| is_enabled(value));
        let mut texts = enabled
            .flat_map(|(name, value)| [name, value])
            .chain(&self.preset);
        texts.any(|text| contains_any_substring(text, parts))
    }

    fn is_instrumented(&self) -> bool {
        self.has_setting(&SANITIZER_OPTIONS) || self.has_setting(&TOOL_OPTIONS)
    }

    fn uses_common_sanitizer(&self) -> bool {
        self.has_setting(&SANITIZER_OPTIONS)
            && !self.has_setting(&TOOL_OPTIONS)
            && !self.has_setting(&["THREAD", "MEMORY"])
    }

    /// Formats a command, run from the repository root, that configures, builds and tests in
    /// `directory`.
    pub(super) fn format_command(&self, directory: &str) -> String {
        let directory = quote_word(directory);
        let mut command = format!(
            "cmake -S {} -B {directory}",
            quote_word(&self.source_directory)
        );
        command.extend(
            self.preset
                .iter()
                .map(|preset| format!(" --preset {}", quote_word(preset))),
        );
        command.extend(
            self.options
                .iter()
                .map(|(name, value)| format!(" {}", quote_word(&format!("-D{name}={value}")))),
        );
        let build =
            format!(" && cmake --build {directory} --parallel \"$(getconf _NPROCESSORS_ONLN)\"");
        command += &build;
        command.extend(
            self.targets
                .iter()
                .map(|target| format!("{build} --target {target}")),
        );
        if !self.tests.is_empty() {
            command += &format!(" && cd ./{directory} && {}", self.tests.join(" && "));
        }
        command
    }

    pub(super) fn get_source_directory(&self) -> &str {
        &self.source_directory
    }
}

fn is_enabled(value: &str) -> bool {
    !["OFF", "0", "FALSE", "NO"].contains(&&*value.to_uppercase())
}

fn contains_any_substring(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.to_uppercase().contains(part))
}

/// Selects from `remaining` the main configuration, then those that add the most unbuilt settings,
/// then one with a sanitizer.
pub(super) fn select_configurations(mut remaining: Vec<Configuration>) -> Vec<Configuration> {
    let sanitizer_configuration = remaining
        .iter()
        .find(|configuration| configuration.has_tests() && configuration.uses_common_sanitizer())
        .cloned();
    if !remaining.iter().all(Configuration::is_instrumented) {
        remaining.retain(|configuration| !configuration.is_instrumented());
    }
    let main_index = remaining
        .iter()
        .position(Configuration::has_tests)
        .unwrap_or(0);
    let mut selected = Vec::from_iter(remaining.get(main_index).cloned());
    while (1..MAX_CONFIGURATION_COUNT).contains(&selected.len()) {
        let built_features: BTreeSet<_> = selected
            .iter()
            .flat_map(Configuration::list_features)
            .collect();
        // A project setting has weight 4. A `CMAKE_` setting has weight 1, and adds at most one
        // build.
        let get_weight = |feature: &String| if feature.starts_with("CMAKE_") { 1 } else { 4 };
        let gains = remaining.iter().rev().map(|configuration| {
            (
                configuration
                    .list_features()
                    .difference(&built_features)
                    .map(get_weight)
                    .sum::<u32>(),
                configuration,
            )
        });
        match gains.max_by_key(|&(gain, _)| gain) {
            Some((gain, next)) if gain >= 4 || (gain > 0 && selected.len() == 1) => {
                selected.push(next.clone())
            }
            _ => break,
        }
    }
    let has_free_slot = selected.len() < MAX_CONFIGURATION_COUNT;
    let sanitizer_configuration = sanitizer_configuration
        .filter(|configuration| has_free_slot && !selected.contains(configuration));
    selected.extend(sanitizer_configuration);
    selected
}
