//! Evaluates additional fact rules, supplied by another module, for each service.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use serde::Deserialize;

use super::facts::Project;
use super::profile::DetectedService;
use super::rules::FactRules;
use super::{layout, scan, service};

/// Rule tables that can use the built-in facts but cannot override them. A table's name lists its
/// runtimes, and the table `common` is the fallback.
#[derive(Deserialize)]
pub struct ExtensionRules(BTreeMap<String, FactRules>);

/// The facts of one service.
pub struct ServiceFacts<'a>(&'a Project<'a>);

impl ExtensionRules {
    /// Calls `map_service` for each service under `root`, outermost first. Returns the results and
    /// the detection notes.
    pub fn map_services<T>(
        &'static self,
        root: &Path,
        map_service: impl Fn(&DetectedService, ServiceFacts) -> T,
    ) -> (Vec<T>, Vec<String>) {
        let tree = scan::FileTree::scan_directory(root);
        let mut projects = layout::find_projects(&tree);
        for project in &mut projects {
            let runtime = project.get_first_fact("runtime").map(|fact| fact.value);
            let names = runtime.as_deref().into_iter().chain(["common"]);
            project.extension = names
                .filter_map(|name| self.find_rule_table(name))
                .collect();
        }
        let projects_by_manifest: HashMap<_, _> = projects
            .iter()
            .map(|project| (project.manifest, project))
            .collect();
        let services = service::build_services(&projects);
        let results = services.iter().filter_map(|service| {
            let project = projects_by_manifest.get(service.manifest.as_deref()?)?;
            Some(map_service(service, ServiceFacts(project)))
        });
        (results.collect(), tree.notes.take())
    }

    fn find_rule_table(&self, runtime: &str) -> Option<&FactRules> {
        let mut tables = self.0.iter();
        let entry = tables.find(|(name, _)| name.split(' ').any(|word| word == runtime));
        entry.map(|(_, facts)| facts)
    }
}

impl ServiceFacts<'_> {
    /// Returns the value of `fact` from the first matching rule.
    pub fn get_first_value(&self, fact: &str) -> Option<String> {
        self.0.get_first_fact(fact).map(|fact| fact.value)
    }

    /// Returns the distinct non-empty values of `fact` from all matching rules.
    pub fn get_all_values(&self, fact: &str) -> Vec<String> {
        let values = self
            .0
            .get_all_facts(fact)
            .into_iter()
            .map(|fact| fact.value);
        values.filter(|value| !value.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::rules::RULES;
    use super::*;

    #[test]
    fn image_rules_compile_and_are_not_shadowed_by_detection_rules() {
        let rules = include_str!("../../../assets/image/stacks.toml");
        let extension: ExtensionRules = toml::from_str(rules).unwrap();
        for (fact, rules) in extension.0.values().flatten() {
            let stacks = RULES.stacks.iter().map(|stack| &stack.facts);
            let mut built_in_tables = stacks.chain([&RULES.common]);
            assert!(
                built_in_tables.all(|facts| !facts.contains_key(fact)),
                "{fact}"
            );
            for pattern in rules.iter().flat_map(|rule| rule.list_patterns()) {
                assert!(!pattern.get_regex().as_str().is_empty());
            }
        }
    }
}
