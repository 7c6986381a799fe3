//! The recipes of a Makefile. Pattern rules and most functions are not evaluated.

use std::collections::HashMap;

use super::{Call, Expansion, Style};
use crate::base::graph::{build_graph, list_post_order};
use crate::infra::detect::ci::lexer::find_option_values;
use crate::infra::detect::ci::shell::{
    MAX_EXPANSION_BYTES, ROOT, Shell, UNKNOWN, Variables, is_variable_name, resolve_path,
};
use crate::infra::detect::scan::{FileTree, join_path};

const MAX_REFERENCE_DEPTH: usize = 6;
const MAX_INCLUDE_DEPTH: usize = 2;

#[derive(Default)]
pub(super) struct Target {
    pub prerequisites: Vec<String>,
    pub recipe: Vec<String>,
}

/// Returns `goals` and their transitive prerequisites, in the order in which they run.
pub(super) fn order_targets<'a>(
    targets: &'a HashMap<String, Target>,
    goals: &'a [String],
) -> Vec<(&'a str, &'a Target)> {
    let entries = Vec::from_iter(targets.iter().map(|(name, target)| (name.as_str(), target)));
    let names = entries.iter().enumerate();
    let indexes: HashMap<_, _> = names.map(|(index, (name, _))| (*name, index)).collect();
    let find_index = |name: &String| indexes.get(name.as_str()).copied();
    let edges = entries.iter().enumerate().flat_map(|(index, (_, target))| {
        let prerequisites = target.prerequisites.iter().filter_map(find_index);
        prerequisites.map(move |prerequisite| (index, prerequisite))
    });
    let order = list_post_order(
        &build_graph(entries.len(), edges),
        goals.iter().filter_map(find_index),
    );
    order.into_iter().map(|index| entries[index]).collect()
}

/// Converts a recipe's `line` to a script, without its `@` and `-` prefixes.
pub(super) fn convert_recipe_line(line: &str) -> String {
    let script = line.trim_start_matches(['@', '-', '+', ' ', '\t']);
    if line[..line.len() - script.len()].contains('-') {
        format!("{script} || true")
    } else {
        script.into()
    }
}

pub(super) fn expand_targets(call: &Call, arguments: &[String]) -> Option<Expansion> {
    let directories = find_option_values(arguments, &["-C", "--directory"]);
    let files = find_option_values(arguments, &["-f", "--file"]);
    let directory = resolve_path(&call.command.directory, directories.last().unwrap_or(&"."));
    let names = files
        .iter()
        .copied()
        .chain(["GNUmakefile", "makefile", "Makefile"]);
    let file = names
        .map(|name| join_path(&directory, name))
        .find(|path| call.tree.contains_file(path))?;
    let mut makefile = Makefile {
        variables: call.command.environment.clone(),
        ..Makefile::default()
    };
    let absolute_directory = format!("{ROOT}/{directory}");
    let built_in_variables = [
        ("MAKE", "make"),
        ("RM", "rm -f"),
        ("CC", "cc"),
        ("CXX", "c++"),
        ("CURDIR", &absolute_directory),
        ("PWD", &absolute_directory),
    ];
    makefile
        .variables
        .extend(built_in_variables.map(|(name, value)| (name.into(), value.into())));
    let mut goals = Vec::new();
    for argument in arguments
        .iter()
        .filter(|argument| !argument.starts_with(['-', '$']) && argument.parse::<u32>().is_err())
    {
        match argument.split_once('=') {
            Some((name, value)) => drop(makefile.overrides.insert(name.into(), value.into())),
            None if directories.contains(&&**argument) || files.contains(&&**argument) => {}
            None => goals.push(argument.clone()),
        }
    }
    makefile.read_file(call.tree, &directory, &file, 0);
    if goals.is_empty() {
        goals.push(
            makefile
                .variables
                .get(".DEFAULT_GOAL")
                .or(makefile.first_target.as_ref())?
                .clone(),
        );
    }
    let mut environment = call.command.environment.clone();
    for name in &makefile.exported {
        environment.insert(name.clone(), makefile.expand_text(&format!("$({name})"), 0));
    }
    let mut commands = Vec::new();
    for (name, target) in order_targets(&makefile.targets, &goals) {
        for line in &target.recipe {
            let line = makefile.expand_text(&line.replace("$@", name), 0);
            commands.extend(
                Shell::new(&directory, &environment).interpret_script(&convert_recipe_line(&line)),
            );
        }
    }
    Some(Expansion::new(Style::Wrapper, goals, commands))
}

#[derive(Default)]
struct Makefile {
    variables: Variables,
    /// Variables from the command line.
    overrides: Variables,
    exported: Vec<String>,
    targets: HashMap<String, Target>,
    first_target: Option<String>,
}

impl Makefile {
    fn read_file(&mut self, tree: &FileTree, directory: &str, file: &str, depth: usize) {
        let text = tree.get_text(file).replace("\\\n", " ");
        let mut current_targets: Vec<String> = Vec::new();
        // For each open conditional, whether its branch is active. With `None`, both branches are
        // read.
        let mut conditions: Vec<Option<bool>> = Vec::new();
        let mut lines = text.lines();
        while let Some(line) = lines.next() {
            let statement = line.split('#').next().unwrap_or_default().trim();
            let (keyword, rest) = statement.split_once([' ', '\t']).unwrap_or((statement, ""));
            let is_active = !conditions.contains(&Some(false));
            match keyword {
                _ if line.starts_with('\t') => {
                    for name in current_targets.iter().filter(|_| is_active) {
                        self.targets
                            .entry(name.clone())
                            .or_default()
                            .recipe
                            .push(line.trim().into());
                    }
                }
                "ifeq" | "ifneq" | "ifdef" | "ifndef" => {
                    conditions.push(self.evaluate_condition(keyword, rest))
                }
                "else" => {
                    if let Some(condition) = conditions.last_mut() {
                        *condition = condition
                            .map(|is_true| !is_true)
                            .filter(|is_true| rest.is_empty() || !is_true);
                    }
                }
                "endif" => drop(conditions.pop()),
                "define" => {
                    let body: Vec<_> = lines
                        .by_ref()
                        .take_while(|body_line| body_line.trim() != "endef")
                        .collect();
                    self.variables.insert(
                        rest.trim_end_matches([' ', '=', ':']).into(),
                        body.join("\n"),
                    );
                }
                _ if !is_active => {}
                "include" | "-include" if depth < MAX_INCLUDE_DEPTH => {
                    for pattern in self.expand_text(rest, 0).split_whitespace() {
                        for included in tree.list_matching_paths(&resolve_path(directory, pattern))
                        {
                            self.read_file(tree, directory, included, depth + 1);
                        }
                    }
                }
                "export" => {
                    let name = self.read_assignment(rest);
                    self.exported
                        .extend(name.filter(|name| is_variable_name(name)));
                }
                _ if self.read_assignment(statement).is_some() => {}
                _ => current_targets = self.read_rule(statement).unwrap_or(current_targets),
            }
        }
    }

    fn evaluate_condition(&self, keyword: &str, operands: &str) -> Option<bool> {
        let expand_operand = |text: &str| {
            Some(self.expand_text(text.trim(), 0))
                .filter(|expanded| !expanded.contains(UNKNOWN) && !expanded.contains('$'))
        };
        let is_true = match keyword {
            "ifdef" | "ifndef" => !expand_operand(&format!("$({})", operands.trim()))?.is_empty(),
            _ => {
                let (left, right) = operands
                    .trim()
                    .strip_prefix('(')?
                    .strip_suffix(')')?
                    .rsplit_once(',')?;
                expand_operand(left)? == expand_operand(right)?
            }
        };
        Some(is_true != keyword.starts_with("ifn"))
    }

    /// Applies `statement` if it is an assignment, and returns the variable's name.
    fn read_assignment(&mut self, statement: &str) -> Option<String> {
        let (left, value) = statement.split_once('=')?;
        let name = left.trim_end_matches([':', '?', '+', '!']).trim();
        if name.contains([':', ' ']) {
            return None;
        }
        let value = value.trim();
        let previous = self.variables.get(name);
        let value = match (left.chars().last(), previous) {
            (Some('?'), Some(previous)) => previous.clone(),
            (Some('+'), Some(previous)) => format!("{previous} {value}"),
            (Some('!'), _) => format!("$(shell {value})"),
            (Some(':'), _) => self.expand_text(value, 0).replace('$', "$$"),
            _ => value.into(),
        };
        self.variables.insert(name.into(), value);
        Some(name.into())
    }

    /// Records the rule that `statement` starts, and returns its targets.
    fn read_rule(&mut self, statement: &str) -> Option<Vec<String>> {
        let (names, rest) = statement.split_once(':')?;
        let (prerequisites, recipe) = rest.split_once(';').unwrap_or((rest, ""));
        let expand_words = |text: &str| {
            Vec::from_iter(
                self.expand_text(text, 0)
                    .split_whitespace()
                    .map(String::from),
            )
        };
        let names = expand_words(names);
        let prerequisites = expand_words(prerequisites.trim_start_matches(':'));
        for name in &names {
            if !name.starts_with('.') && !name.contains('%') {
                self.first_target.get_or_insert_with(|| name.clone());
            }
            let target = self.targets.entry(name.clone()).or_default();
            target.prerequisites.extend(prerequisites.iter().cloned());
            target
                .recipe
                .extend((!recipe.is_empty()).then(|| recipe.trim().into()));
        }
        Some(names)
    }

    fn expand_text(&self, text: &str, depth: usize) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            let mut open_count = 0;
            let end = after.char_indices().find(|(_, character)| {
                open_count += i32::from(matches!(character, '(' | '{'))
                    - i32::from(matches!(character, ')' | '}'));
                open_count <= 0
            });
            let Some((index, last)) =
                end.filter(|_| depth < MAX_REFERENCE_DEPTH && expanded.len() < MAX_EXPANSION_BYTES)
            else {
                return expanded + UNKNOWN;
            };
            expanded += &match (index, last) {
                (0, '$') => "$".into(),
                (0, _) => UNKNOWN.into(),
                _ => self.expand_reference(&after[1..index], depth + 1),
            };
            rest = &after[index + last.len_utf8()..];
        }
        expanded + rest
    }

    fn expand_reference(&self, reference: &str, depth: usize) -> String {
        let get_value = |name: &str| {
            self.overrides
                .get(name)
                .or_else(|| self.variables.get(name))
        };
        match reference.split_once(' ') {
            Some(("shell", "pwd")) => self.expand_reference("CURDIR", depth),
            Some(("shell", script)) => match script
                .strip_prefix("which ")
                .or(script.strip_prefix("command -v "))
            {
                Some(program) => program.split(' ').next().unwrap_or_default().into(),
                None => format!("$({})", self.expand_text(script, depth)),
            },
            Some(("info" | "warning", _)) => String::new(),
            // The macro's parameters expand to empty strings, but its commands are still analyzed.
            Some(("call", call)) => {
                let body = self.expand_reference(call.split(',').next().unwrap_or_default(), depth);
                body.lines()
                    .map(|line| format!("{line} {UNKNOWN}\n"))
                    .collect()
            }
            _ if reference.contains([' ', ':', '$']) => UNKNOWN.into(),
            _ => get_value(reference)
                .map_or_else(String::new, |value| self.expand_text(value, depth)),
        }
    }
}
