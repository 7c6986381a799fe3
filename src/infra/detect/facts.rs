//! Evaluates an ecosystem's rules for one project directory.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use regex::bytes::{Captures, Regex};

use super::document::select_values;
use super::profile::Fact;
use super::rules::{Ecosystem, FactRules, RULES, Rule};
use super::scan::{FileTree, get_relative_path, join_path};

/// A rule reads at most this many files for each of its patterns, the shallowest first.
const MAX_FILES_PER_PATTERN: usize = 12;

type FactList = Rc<[Fact<String>]>;

/// A directory with a manifest of one ecosystem.
pub(super) struct Project<'a> {
    pub tree: &'a FileTree,
    pub ecosystem: &'static Ecosystem,
    pub directory: &'a str,
    pub manifest: &'a str,
    /// The directory of the outermost workspace that lists it.
    pub workspace: Option<&'a str>,
    pub has_members: bool,
    /// The most frequent of the ecosystem's languages, with one of its files as the source.
    pub language: Option<Fact<String>>,
    /// Rule tables for facts that are not built in.
    pub extension: Vec<&'static FactRules>,
    pub fact_cache: RefCell<HashMap<(String, bool), FactList>>,
}

impl Project<'_> {
    /// Returns the fact `name` from the first matching rule. An empty value yields `None`.
    pub(super) fn get_first_fact(&self, name: &str) -> Option<Fact<String>> {
        self.find_facts(name, false)
            .first()
            .filter(|fact| !fact.value.is_empty())
            .cloned()
    }

    /// Returns the distinct values of the fact `name` from all matching rules.
    pub(super) fn get_all_facts(&self, name: &str) -> Vec<Fact<String>> {
        self.find_facts(name, true).to_vec()
    }

    pub(super) fn get_rules(&self, name: &str) -> &'static [Rule] {
        let selected = [&self.ecosystem.facts, &RULES.common];
        let mut tables = selected.into_iter().chain(self.extension.iter().copied());
        let rules = tables.find_map(|facts| facts.get(name));
        rules.map_or(&[], Vec::as_slice)
    }

    fn find_facts(&self, name: &str, collect_all: bool) -> FactList {
        if let Some(value) = self.get_built_in_fact(name) {
            return value
                .iter()
                .map(|value| Fact::new(value.clone(), self.manifest))
                .collect();
        }
        let key = (name.to_owned(), collect_all);
        if let Some(fact_list) = self.fact_cache.borrow().get(&key) {
            return fact_list.clone();
        }
        let mut seen = HashSet::new();
        let facts = self
            .get_rules(name)
            .iter()
            .flat_map(|rule| self.apply_rule(rule, collect_all));
        let facts = facts.filter(|fact| seen.insert(fact.value.clone()));
        let fact_list: FactList = facts
            .take(if collect_all { usize::MAX } else { 1 })
            .collect();
        self.fact_cache.borrow_mut().insert(key, fact_list.clone());
        fact_list
    }

    fn get_built_in_fact(&self, name: &str) -> Option<Option<String>> {
        let get_member_path = || {
            self.workspace
                .map(|workspace| get_relative_path(workspace, self.directory))
        };
        let format_parent_path = |path: &str| vec![".."; path.split('/').count()].join("/");
        Some(match name {
            "manifest" => Some(get_relative_path(self.directory, self.manifest).into()),
            "member" => get_member_path().map(String::from),
            "root" => Some(get_member_path().map_or(".".into(), format_parent_path)),
            "has_members" => self.has_members.then(|| "yes".into()),
            _ => return None,
        })
    }

    fn apply_rule(&self, rule: &Rule, collect_all: bool) -> Vec<Fact<String>> {
        let mut source = None;
        for condition in rule.when.iter().flat_map(|when| when.split(" & ")) {
            match (
                condition.starts_with('!'),
                self.find_condition_source(condition.trim_start_matches('!')),
            ) {
                (false, Some(file)) => source = source.or(Some(file)),
                (true, None) => {}
                _ => return Vec::new(),
            }
        }
        let reads_content = rule.key.is_some() || rule.regex.is_some();
        let mut facts = Vec::new();
        if let Some(name) = &rule.from {
            let has_filter = rule.regex.is_some() || rule.unless.is_some();
            for fact in self.find_facts(name, collect_all || has_filter).iter() {
                facts.extend(self.extract_facts(rule, &fact.value, &fact.source));
            }
        } else if reads_content || rule.file.is_some() {
            let files = rule
                .file
                .as_ref()
                .map(|patterns| self.list_matching_files(patterns, reads_content));
            for file in files.unwrap_or_else(|| vec![self.manifest]) {
                for text in self.read_rule_inputs(rule, file) {
                    facts.extend(self.extract_facts(rule, &text, file));
                }
                if !collect_all && !facts.is_empty() {
                    break;
                }
            }
        } else {
            facts = self.extract_facts(rule, "", source.as_deref().unwrap_or(self.manifest));
        }
        facts
    }

    /// Returns the source file of a fact that satisfies `condition`.
    fn find_condition_source(&self, condition: &str) -> Option<String> {
        let Some((name, expected)) = condition.split_once(['=', '~']) else {
            return Some(self.get_first_fact(condition)?.source);
        };
        let facts = self.find_facts(name, condition.contains('~'));
        let fact = facts.iter().find(|fact| {
            expected
                .split('|')
                .any(|expected| match expected.strip_suffix('*') {
                    Some(prefix) => fact.value.starts_with(prefix),
                    None => fact.value.eq_ignore_ascii_case(expected),
                })
        });
        Some(fact?.source.clone())
    }

    fn list_matching_files(&self, patterns: &str, reads_content: bool) -> Vec<&str> {
        let mut files = Vec::new();
        for pattern in patterns.split_whitespace() {
            let workspace = self.workspace.filter(|_| pattern.starts_with('^'));
            for directory in [self.directory].into_iter().chain(workspace) {
                let paths = self
                    .tree
                    .list_matching_paths(&join_path(directory, pattern.trim_start_matches('^')));
                let is_recursive_search = reads_content && pattern.contains("**");
                let mut paths: Vec<_> = paths.collect();
                paths.sort_by_cached_key(|file| file.matches('/').count());
                let selected = paths.into_iter().filter(|file| {
                    !is_recursive_search || !is_auxiliary_path(get_relative_path(directory, file))
                });
                files.extend(selected.take(MAX_FILES_PER_PATTERN));
            }
        }
        files
    }

    /// Returns the inputs of `rule` from `file`: the values at its keys, else the text, else the
    /// path.
    fn read_rule_inputs(&self, rule: &Rule, file: &str) -> Vec<Rc<str>> {
        match (&rule.key, &rule.regex) {
            (Some(keys), _) => {
                let document = self.tree.get_document(file);
                let mut values = Vec::new();
                for key in keys.split_whitespace() {
                    select_values(&document, &key.split('.').collect::<Vec<_>>(), &mut values);
                }
                values.into_iter().map(Rc::from).collect()
            }
            (None, Some(_)) => vec![self.tree.get_text(file)],
            (None, None) => vec![get_relative_path(self.directory, file).into()],
        }
    }

    fn extract_facts(&self, rule: &Rule, text: &str, source: &str) -> Vec<Fact<String>> {
        let text = match &rule.replace {
            Some((pattern, replacement)) => pattern
                .get_regex()
                .replace_all(text.as_bytes(), replacement.as_bytes()),
            None => text.as_bytes().into(),
        };
        let is_allowed = |text: &[u8]| {
            !rule
                .unless
                .as_ref()
                .is_some_and(|pattern| pattern.get_regex().is_match(text))
        };
        let create_fact = |matched_text: &[u8]| {
            let matched_text = &String::from_utf8_lossy(matched_text);
            let value = self.fill_template(
                rule.value.as_deref().unwrap_or("{found}"),
                matched_text,
                source,
            )?;
            Some(Fact::new(value, source))
        };
        let Some(pattern) = &rule.regex else {
            return is_allowed(&text)
                .then(|| create_fact(&text))
                .into_iter()
                .flatten()
                .collect();
        };
        let matches = pattern.get_regex().captures_iter(&text);
        let facts = matches
            .filter(|groups| is_allowed(&groups[0]))
            .filter_map(|groups| {
                create_fact(&self.join_captures(pattern.get_regex(), &groups, source)?)
            });
        facts.collect()
    }

    /// Concatenates the unnamed `groups`, or returns the whole match if there are none. Returns
    /// `None` unless each named group equals the fact of that name from `source`.
    fn join_captures(&self, regex: &Regex, groups: &Captures, source: &str) -> Option<Vec<u8>> {
        let mut captured_text = None::<Vec<u8>>;
        for (name, group) in regex.capture_names().zip(groups.iter()).skip(1) {
            match (name, group.map(|group| group.as_bytes())) {
                (Some(name), Some(text)) => {
                    self.get_first_fact(name)
                        .filter(|fact| fact.source == source && fact.value.as_bytes() == text)?;
                }
                (None, Some(text)) => captured_text.get_or_insert_default().extend(text),
                (_, None) => {}
            }
        }
        Some(captured_text.unwrap_or_else(|| groups[0].to_vec()))
    }

    /// Substitutes each `{name}` or `{name:filter}` in `template`. Returns `None` if one has no
    /// value.
    fn fill_template(&self, template: &str, matched_text: &str, file: &str) -> Option<String> {
        let mut segments = template.split('{');
        let mut output = segments.next()?.to_owned();
        for segment in segments {
            let (placeholder, rest) = segment.split_once('}')?;
            let (name, filter) = placeholder.split_once(':').unwrap_or((placeholder, ""));
            let value = match (name, filter) {
                ("found", _) => matched_text.to_owned(),
                ("file", _) => get_relative_path(self.directory, file).to_owned(),
                (_, "all") => self
                    .find_facts(name, true)
                    .iter()
                    .map(|fact| &*fact.value)
                    .collect(),
                _ => self.find_facts(name, false).first()?.value.clone(),
            };
            match filter {
                "quoted" => output += &shell_words::quote(&value),
                "path" => output += &value.replace([':', '\\'], "/"),
                "dotted" => output += &value.replace('/', "."),
                _ => output += &value,
            }
            output += rest;
        }
        Some(output)
    }
}

/// Whether `file` is under a hidden directory, or an auxiliary one such as for examples or tests.
pub(super) fn is_auxiliary_path(file: &str) -> bool {
    is_under_directory(file, &RULES.excluded_directories)
        || is_under_directory(file, &RULES.member_only_directories)
}

/// Whether `file` is under a hidden directory or a directory in `names`.
pub(super) fn is_under_directory(file: &str, names: &[String]) -> bool {
    let mut directories = file.rsplit('/').skip(1);
    directories.any(|directory| {
        directory.starts_with('.')
            || names
                .iter()
                .any(|name| name.eq_ignore_ascii_case(directory))
    })
}
