//! The summary of a proposed run that the user is asked to approve.

use crate::base::text::escape_control_characters;
use crate::config::agent::AgentSelection;
use crate::config::host::HostConfig;
use crate::domain::run::{CheckDiscovery, RunState, SandboxStatus};

#[derive(Default)]
struct ProposalSummary(String);

impl RunState {
    /// Whether the run still needs the user's approval to start.
    pub fn is_proposed(&self) -> bool {
        self.definition.settings.workflow.proposed
    }

    /// Whether a proposed run is still executing a step, such as creating its branch.
    pub fn is_being_proposed(&self) -> bool {
        self.is_proposed() && self.is_busy()
    }

    /// Formats every task and command without truncation. The run's commands come last, next to the
    /// question.
    pub(crate) fn format_proposal_summary(&self) -> String {
        let mut summary = ProposalSummary::default();
        for index in (0..self.tasks.len()).filter(|&index| self.tasks[index].is_open()) {
            let task = self.get_task(index);
            summary.add_entry("task", format!("{}: {}", task.id, task.description.trim()));
            summary.add_entry(
                "  by",
                format_agent_selection(&self.select_task_agent(index)),
            );
            summary.add_entries("  check", &task.checks);
        }
        let definition = &self.definition;
        let settings = &self.definition.settings;
        let branch = definition.branch.as_deref().unwrap_or("a detached HEAD");
        summary.add_entry(
            "from",
            format!("{branch} at {}", definition.base.to_short_hash()),
        );
        for (label, file) in [("plan", &definition.plan_file), ("spec", &definition.spec)] {
            summary.add_entries(label, file.iter().map(|file| file.path.to_string_lossy()));
        }
        for (name, agent) in &settings.agents {
            let argv = [&agent.command[..], &agent.args].concat();
            if !argv.is_empty() {
                summary.add_entry("agent", format!("{name} runs {}", shell_words::join(argv)));
            }
        }
        for (role, selection) in &settings.roles {
            summary.add_entry(
                "role",
                format!("{}: {}", role.as_str(), format_agent_selection(selection)),
            );
        }
        summary.add_entries("reviewer", &settings.reviewers);
        let protocol = &settings.workflow.protocol;
        summary.add_entry("protocol", &protocol.name);
        for stage in &protocol.stages {
            summary.add_entries("  work", &stage.work);
            summary.add_entries("  check", stage.items.iter().flat_map(|item| &item.command));
        }
        summary.add_entries("copy", &settings.copy);
        summary.add_entries("setup", &settings.setup);
        summary.add_entries(
            "check",
            settings.checks.iter().chain(&settings.whole_checks),
        );
        match settings.check_discovery {
            CheckDiscovery::ConfirmUnchecked => {
                summary.add_entry("checks", "none yet; you are asked before a task lands")
            }
            _ if settings.checks.is_empty() => {
                summary.add_entry("checks", "none for the whole run")
            }
            _ => {}
        }
        let limits = [
            settings.budget_usd.map(|usd| format!("${usd:.2}")),
            settings
                .budget_tokens
                .map(|limit| format!("{limit} tokens")),
        ];
        summary.add_entries("budget", limits.iter().flatten());
        match (&settings.host, &settings.sandbox) {
            (HostConfig::Container(host), _) => {
                summary.add_entry("host", format!("containers of {}", host.image))
            }
            (HostConfig::Kubernetes(host), _) => {
                summary.add_entry("host", format!("pods of {}", host.image))
            }
            (_, SandboxStatus::On) => summary.add_entry("sandbox", "on"),
            (_, SandboxStatus::Missing(_)) => {
                summary.add_entry("sandbox", "none here; you are asked next")
            }
            _ => summary.add_entry("sandbox", "off, so all of this has your rights"),
        }
        summary.0
    }
}

fn format_agent_selection(selection: &AgentSelection) -> String {
    let names = [&selection.agent, &selection.model, &selection.skill];
    shell_words::join(names.into_iter().flatten().chain(&selection.args))
}

impl ProposalSummary {
    /// Appends `text` under `label`. Continuation lines are indented, so that they cannot be
    /// mistaken for another entry.
    fn add_entry(&mut self, mut label: &str, text: impl AsRef<str>) {
        for line in text.as_ref().split('\n') {
            self.0 += format!("{label:9}{}", escape_control_characters(line)).trim_end();
            self.0.push('\n');
            label = "";
        }
    }

    fn add_entries(&mut self, label: &str, texts: impl IntoIterator<Item = impl AsRef<str>>) {
        texts
            .into_iter()
            .for_each(|text| self.add_entry(label, text));
    }
}
