//! Formats a profile as JSON, as terminal output, and as a summary for prompts.

use serde_json::{Map, Value, json};

use super::profile::{DetectedService, Fact, RepoProfile};
use crate::base::text::{format_count, to_single_line, truncate_to_width};

const MAX_SUMMARY_SERVICES: usize = 12;
const MAX_SUMMARY_COLUMNS: usize = 300;

impl RepoProfile {
    /// Returns the object that `cantata detect --json` prints, with the main service first.
    pub fn to_json(&self) -> Value {
        let checks = self.list_checks().into_iter();
        json!({
            "services": self.list_services_main_first().into_iter().map(build_service_json).collect::<Vec<_>>(),
            "monorepo": self.monorepo.as_ref().map(|tool| &tool.value),
            "sources": {"monorepo": self.monorepo.as_ref().map(|tool| &tool.source)},
            "build_order": self.services.iter().map(|service| &service.path).collect::<Vec<_>>(),
            "setup": self.list_setup_commands(),
            "cache": self.list_cache_patterns(),
            "checks": checks.map(|check| json!({"command": check.command, "scope": check.scope, "optional": check.is_optional, "source": check.source})).collect::<Vec<_>>(),
            "final_checks": self.list_final_check_commands(),
            "notes": self.notes,
        })
    }

    /// Formats the output of `cantata detect`: each fact with its source file.
    pub fn format_description(&self) -> String {
        let mut lines = Vec::new();
        if self.services.is_empty() {
            lines
                .push("No project found. Set `setup` and `checks` in .cantata/config.toml.".into());
        }
        if let Some(tool) = &self.monorepo {
            lines.push(to_single_line(&format!(
                "Monorepo: {} ({})",
                tool.value, tool.source
            )));
        }
        for service in self.list_services_main_first() {
            if !lines.is_empty() {
                lines.push(String::new());
            }
            lines.push(to_single_line(&service.path));
            let mut push_row = |key: &str, value: &str, source: &str| {
                let label = key.replace('_', " ");
                let value = to_single_line(value);
                lines.push(format!(
                    "  {label:<16} {value}  ({})",
                    to_single_line(source)
                ));
            };
            for (key, fact) in list_scalar_facts(service)
                .into_iter()
                .chain(list_command_facts(service))
            {
                if let Some(fact) = fact {
                    push_row(key, &fact.value, &fact.source);
                }
            }
            for (key, facts) in list_multivalued_facts(service) {
                for group in facts.chunk_by(|left, right| left.source == right.source) {
                    let values: Vec<_> = group.iter().map(|fact| &*fact.value).collect();
                    push_row(key, &values.join(", "), &group[0].source);
                }
            }
        }
        for (index, check) in self.list_checks().iter().enumerate() {
            if index == 0 {
                lines.extend([String::new(), "Checks".into()]);
            }
            let label = if check.is_optional {
                "optional"
            } else {
                "required"
            };
            lines.push(format!(
                "  {label:<16} {}  ({})",
                to_single_line(&check.command.replace('\n', r"\n")),
                to_single_line(&check.source)
            ));
        }
        lines.extend(
            self.notes
                .iter()
                .map(|note| format!("Note: {}", to_single_line(note))),
        );
        lines.join("\n") + "\n"
    }

    /// Formats a short summary for an agent's prompt. It is empty if nothing was detected.
    pub fn format_summary(&self) -> String {
        let mut lines = Vec::new();
        lines.extend(
            self.monorepo
                .iter()
                .map(|tool| format!("Monorepo: {}", tool.value)),
        );
        for service in self
            .list_services_main_first()
            .into_iter()
            .take(MAX_SUMMARY_SERVICES)
        {
            let stack = [&service.language, &service.build_system, &service.framework];
            let stack: Vec<_> = stack
                .into_iter()
                .flatten()
                .map(|fact| &*fact.value)
                .collect();
            let mut line = format!("In {}: {}", service.path, stack.join(", "));
            for (key, command) in list_command_facts(service) {
                line.extend(command.map(|fact| format!("; {key} `{}`", fact.value)));
            }
            lines.push(line);
        }
        if self.services.len() > MAX_SUMMARY_SERVICES {
            let omitted_count = self.services.len() - MAX_SUMMARY_SERVICES;
            lines.push(format!(
                "And {}",
                format_count(omitted_count, "more package")
            ));
        }
        let lines = lines
            .iter()
            .map(|line| truncate_to_width(&to_single_line(line), MAX_SUMMARY_COLUMNS));
        lines.collect::<Vec<_>>().join("\n")
    }
}

fn build_service_json(service: &DetectedService) -> Value {
    let mut sources = Map::new();
    let mut collect_values = |facts: Vec<NamedFact>| -> Value {
        let values = facts.into_iter().map(|(key, fact)| {
            sources.extend(fact.iter().map(|fact| (key.to_owned(), json!(fact.source))));
            (key, fact.map(|fact| fact.value))
        });
        values.collect()
    };
    let mut object = collect_values(list_scalar_facts(service));
    object["commands"] = collect_values(list_command_facts(service));
    object["path"] = json!(service.path);
    object["workspace"] = json!(service.workspace);
    object["port"] = json!(service.port.as_ref().map(|port| port.value));
    for (key, facts) in list_multivalued_facts(service) {
        object[key] = facts.iter().map(|fact| &*fact.value).collect();
        sources.insert(
            key.into(),
            facts
                .iter()
                .map(|fact| (&*fact.value, &*fact.source))
                .collect(),
        );
    }
    object["sources"] = sources.into();
    object
}

type NamedFact = (&'static str, Option<Fact<String>>);

fn list_scalar_facts(service: &DetectedService) -> Vec<NamedFact> {
    let port = service.port.as_ref();
    vec![
        ("name", service.name.clone()),
        ("language", service.language.clone()),
        ("build_system", service.build_system.clone()),
        ("framework", service.framework.clone()),
        ("runtime", service.runtime.clone()),
        ("runtime_version", service.runtime_version.clone()),
        ("entry_point", service.entry_point.clone()),
        (
            "port",
            port.map(|fact| Fact::new(fact.value.to_string(), &fact.source)),
        ),
        ("health_endpoint", service.health_endpoint.clone()),
    ]
}

fn list_command_facts(service: &DetectedService) -> Vec<NamedFact> {
    let commands = service.commands.clone();
    vec![
        ("install", commands.install),
        ("build", commands.build),
        ("test", commands.test),
        ("lint", commands.lint),
        ("typecheck", commands.typecheck),
    ]
}

fn list_multivalued_facts(service: &DetectedService) -> [(&'static str, &[Fact<String>]); 4] {
    [
        ("depends_on", &service.depends_on),
        ("native_packages", &service.native_packages),
        ("environment", &service.environment),
        ("caches", &service.caches),
    ]
}
