//! Selection of the agent for a task's next turn, and its price.

use std::borrow::Cow;

use crate::config::agent::{AgentKind, AgentProfile, AgentSelection};
use crate::domain::run::{NextTurn, Role, RunState, Settings, SystemTask, TaskStage, TaskStep};

impl Settings {
    /// Returns the profile of the agent `name`. An unknown agent's profile has no command.
    pub fn get_agent_profile(&self, name: &str) -> Cow<'_, AgentProfile> {
        let build_default_profile = || AgentProfile {
            kind: AgentKind::find_built_in_agent(name).unwrap_or_default(),
            ..AgentProfile::default()
        };
        self.agents
            .get(name)
            .map_or_else(|| Cow::Owned(build_default_profile()), Cow::Borrowed)
    }

    pub fn get_reviewers(&self) -> Vec<String> {
        if self.reviewers.is_empty() {
            Vec::from_iter(self.select_agent(&[Role::Review]).agent)
        } else {
            self.reviewers.clone()
        }
    }

    /// Returns the default agent overridden by each of `roles` in order. The result always names an
    /// agent.
    pub fn select_agent(&self, roles: &[Role]) -> AgentSelection {
        let default = AgentSelection {
            agent: Some(self.agent.clone()),
            ..AgentSelection::default()
        };
        let roles = roles.iter().filter_map(|role| self.roles.get(role));
        roles.fold(default, |inherited, selection| {
            selection.inherit_fields(&inherited)
        })
    }
}

impl RunState {
    /// Returns the agent selection for the task's next turn. A repair uses the implementing agent
    /// unless its role is configured.
    pub fn select_task_agent(&self, index: usize) -> AgentSelection {
        let role = self.get_role(index);
        let roles: &[Role] = match (role, self.get_system_task(index)) {
            (Role::Repair | Role::Resolve, Some(SystemTask::Document)) => &[Role::Document, role],
            (Role::Repair | Role::Resolve, _) => &[Role::Implement, role],
            _ => &[role],
        };
        let planned = self
            .get_task(index)
            .agent_selection
            .inherit_fields(&self.definition.settings.select_agent(roles));
        let reassigned = AgentSelection {
            agent: self.tasks[index].session.reassigned_agent.clone(),
            ..AgentSelection::default()
        };
        reassigned.inherit_fields(&planned)
    }

    /// Returns the agent of the task's running or last turn, or that of its next turn if one is
    /// due.
    pub fn get_agent_name(&self, index: usize) -> String {
        let task = &self.tasks[index];
        let is_due = task.stage == TaskStage::Agent
            && task.session.next_turn != NextTurn::Takeover
            && !matches!(self.get_step(index), Some(TaskStep::Turn { .. }));
        let last_agent = task.session.agent.clone().filter(|_| !is_due);
        last_agent
            .or_else(|| self.select_task_agent(index).agent)
            .unwrap_or_default()
    }

    pub fn get_agent_kind(&self, index: usize) -> AgentKind {
        self.definition
            .settings
            .get_agent_profile(&self.get_agent_name(index))
            .kind
    }

    /// Whether the task's running or next turn is an interactive takeover.
    pub fn is_taken_over(&self, index: usize) -> bool {
        self.tasks[index].session.next_turn == NextTurn::Takeover
            || matches!(
                self.get_step(index),
                Some(TaskStep::Turn {
                    is_interactive: true,
                    ..
                })
            )
    }

    /// Whether the engine executes the task itself, with no agent.
    pub fn is_builtin_task(&self, index: usize) -> bool {
        matches!(
            self.get_system_task(index),
            Some(SystemTask::MarkDone | SystemTask::SyncDocument { .. })
        ) || self.is_idle_checkpoint(index)
    }

    /// Whether the run has a budget and the cost of the agent `name` cannot be counted toward it.
    pub(crate) fn lacks_price(&self, name: &str) -> bool {
        let settings = &self.definition.settings;
        let profile = settings.get_agent_profile(name);
        let has_tokens = profile.kind != AgentKind::Command;
        let is_priced = profile.price.is_some()
            || profile.kind.reports_cost() && !self.budget.unpriced_agents.contains(name);
        let has_token_limit = settings.budget_tokens.is_some() && has_tokens;
        let has_budget = settings.budget_usd.is_some() || settings.budget_tokens.is_some();
        has_budget && !is_priced && !has_token_limit && !settings.unbudgeted_agents.contains(name)
    }

    /// Returns the remaining budget in dollars, or `None` if the run has no dollar budget.
    pub fn get_remaining_budget(&self) -> Option<f64> {
        Some(self.definition.settings.budget_usd? - self.budget.usage.usd)
    }

    pub(crate) fn is_dollar_budget_exhausted(&self) -> bool {
        self.get_remaining_budget()
            .is_some_and(|remaining_usd| remaining_usd <= 0.0)
    }

    pub(crate) fn is_token_budget_exhausted(&self) -> bool {
        let token_limit = self.definition.settings.budget_tokens;
        token_limit.is_some_and(|token_limit| self.budget.usage.tokens.get_total() >= token_limit)
    }
}
