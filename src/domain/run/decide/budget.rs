//! Recording agents' usage, and enforcing the run's budget.

use std::collections::BTreeSet;

use super::{ActionError, Decider};
use crate::config::agent::{
    AgentKind, Price, TokenCounts, Usage, format_token_count, parse_token_count,
};
use crate::domain::run::{
    InboxSubject, Resolution, RunMode, Settings, TaskEvent, TaskStage, TaskStep,
};

impl Decider<'_> {
    /// Records the increase to `total_usd`, the cumulative cost of the task's conversation.
    pub(super) fn record_cost(&mut self, index: usize, total_usd: f64) {
        let usd = total_usd - self.state.tasks[index].session.conversation_usd;
        if usd > 0.0 && usd.is_finite() && self.get_price(index).is_none() {
            self.record_usage(
                index,
                Usage {
                    usd,
                    ..Usage::default()
                },
            );
        }
    }

    pub(super) fn record_tokens(&mut self, index: usize, tokens: TokenCounts, is_priced: bool) {
        let price = self.get_price(index);
        let usage = Usage {
            usd: price.map_or(0.0, |price| price.compute_cost(tokens)),
            tokens,
            unpriced: price.is_none() && !is_priced,
        };
        if !usage.is_zero() {
            self.record_usage(index, usage);
        }
    }

    fn record_usage(&mut self, index: usize, usage: Usage) {
        let task = self.state.get_task_id(index);
        self.emit_event(TaskEvent::UsageRecorded { task, usage });
    }

    fn get_price(&self, index: usize) -> Option<Price> {
        let agent = self.state.tasks[index].session.agent.as_ref()?;
        self.state
            .definition
            .settings
            .get_agent_profile(agent)
            .price
    }

    pub(super) fn enforce_budget(&mut self) {
        let settings = &self.state.definition.settings;
        if settings.budget_usd.is_none() && settings.budget_tokens.is_none() {
            return;
        }
        let active_agents: Vec<(usize, String)> = (0..self.state.tasks.len())
            .flat_map(|index| {
                self.list_active_agents(index)
                    .into_iter()
                    .map(move |agent| (index, agent))
            })
            .collect();
        if !active_agents.is_empty()
            && (self.state.is_dollar_budget_exhausted() || self.state.is_token_budget_exhausted())
        {
            return self.handle_exhausted_budget();
        }
        let mut unpriced_agents = BTreeSet::new();
        for (index, agent) in active_agents {
            if self.state.lacks_price(&agent) {
                self.interrupt_agent(index);
                unpriced_agents.insert(agent);
            }
        }
        for agent in unpriced_agents.into_iter() {
            self.open_price_item(agent);
        }
    }

    /// Returns the agents that are running, or about to start, for the task at `index`.
    fn list_active_agents(&self, index: usize) -> Vec<String> {
        let state = &*self.state;
        let is_running = state.mode == RunMode::Active
            || matches!(
                state.get_step(index),
                Some(TaskStep::Turn { .. } | TaskStep::GateReview { .. })
            );
        match state.tasks[index].stage {
            TaskStage::Agent if is_running && !state.is_builtin_task(index) => {
                vec![state.get_agent_name(index)]
            }
            TaskStage::Gate if is_running && !state.get_due_reviews(index).is_empty() => {
                state.definition.settings.get_reviewers()
            }
            _ => Vec::new(),
        }
    }

    /// Interrupts the task's turn or gate review, unless the turn is an interactive takeover.
    fn interrupt_agent(&mut self, index: usize) {
        if matches!(
            self.state.get_step(index),
            Some(
                TaskStep::Turn {
                    is_interactive: false,
                    ..
                } | TaskStep::GateReview { .. }
            )
        ) {
            self.interrupt_task(index);
        }
    }

    /// Interrupts every agent, and opens the inbox item that requests a larger budget.
    pub(super) fn handle_exhausted_budget(&mut self) {
        if self.state.has_item(&InboxSubject::Budget) {
            return;
        }
        (0..self.state.tasks.len()).for_each(|index| self.interrupt_agent(index));
        let usage = self.state.budget.usage;
        let settings = &self.state.definition.settings;
        let (spent, budget) = match self.get_reached_token_limit() {
            Some(limit) => (
                format_token_count(usage.tokens.get_total()),
                format_token_count(limit),
            ),
            None => (
                usage.format_cost(),
                format!("${:.2}", settings.budget_usd.unwrap_or(usage.usd)),
            ),
        };
        let text = format!("The run has spent {spent} of its {budget}. All work is saved.");
        self.open_item(None, text, "", InboxSubject::Budget);
    }

    fn get_reached_token_limit(&self) -> Option<u64> {
        let limit = self.state.definition.settings.budget_tokens;
        limit.filter(|_| self.state.is_token_budget_exhausted())
    }

    fn open_price_item(&mut self, agent: String) {
        let has_tokens = self
            .state
            .definition
            .settings
            .get_agent_profile(&agent)
            .kind
            != AgentKind::Command;
        let text = if has_tokens {
            format!(
                "The price of {agent} is unknown, so the budget cannot limit it. Give its dollars for a \
             million tokens in and out, such as `1.25/10`, or cap the run, such as `5M tokens`."
            )
        } else {
            format!("{agent} reports neither cost nor tokens, so the budget cannot limit it.")
        };
        let subject = InboxSubject::Price { agent, has_tokens };
        if !self.state.has_item(&subject) {
            self.open_item(None, text, "", subject);
        }
    }

    pub(super) fn is_budget_exhausted(&self) -> bool {
        self.state.is_dollar_budget_exhausted()
            || self.state.is_token_budget_exhausted()
            || self.state.has_item(&InboxSubject::Budget)
    }

    /// Returns the settings with the budget doubled, or set to the amount in `resolution`.
    pub(super) fn raise_budget(&self, resolution: &Resolution) -> Result<Settings, ActionError> {
        let usage = self.state.budget.usage;
        let mut settings = self.state.definition.settings.clone();
        let create_too_small_error = |text: &str, hint: String| {
            ActionError::new_invalid(format!("`{text}` is not a larger budget"), hint)
        };
        match (self.get_reached_token_limit(), resolution) {
            (Some(_), Resolution::Answered(text)) => {
                let used_tokens = usage.tokens.get_total();
                let limit = parse_token_count(text).filter(|limit| *limit > used_tokens);
                let hint =
                    format!("give the run's new total in tokens, above the {used_tokens} used");
                settings.budget_tokens =
                    Some(limit.ok_or_else(|| create_too_small_error(text, hint))?);
            }
            (Some(_), _) => {
                settings.budget_tokens = Some(usage.tokens.get_total().saturating_mul(2))
            }
            (None, Resolution::Answered(text)) => {
                let budget = parse_dollars(text).filter(|budget| *budget > usage.usd);
                let hint = format!(
                    "give the run's new total in dollars, above the {:.2} spent",
                    usage.usd
                );
                settings.budget_usd =
                    Some(budget.ok_or_else(|| create_too_small_error(text, hint))?);
            }
            (None, _) => {
                settings.budget_usd = settings
                    .budget_usd
                    .map(|budget| 2.0 * budget.max(usage.usd))
            }
        }
        Ok(settings)
    }

    /// Returns the settings with the price or token limit in `resolution`, or with `agent` exempt
    /// from the budget.
    pub(super) fn apply_price(
        &self,
        agent: &str,
        resolution: &Resolution,
    ) -> Result<Settings, ActionError> {
        let mut settings = self.state.definition.settings.clone();
        let Resolution::Answered(text) = resolution else {
            settings.unbudgeted_agents.insert(agent.to_owned());
            return Ok(settings);
        };
        let price = text
            .split_once('/')
            .and_then(|(input, output)| parse_dollars(input).zip(parse_dollars(output)));
        // A bare number below 1000 is more likely an incomplete price than a token limit.
        match (
            price,
            parse_token_count(text).filter(|limit| *limit >= 1000),
        ) {
            (Some((input, output)), _) => {
                let mut profile = settings.get_agent_profile(agent).into_owned();
                profile.price = Some(Price {
                    input,
                    cached: input,
                    output,
                });
                settings.agents.insert(agent.to_owned(), profile);
            }
            (None, Some(limit)) => settings.budget_tokens = Some(limit),
            (None, None) => {
                return Err(ActionError::new_invalid(
                    format!("`{text}` is neither a price nor a cap"),
                    "write a price as `1.25/10`, and a cap as `5M tokens`",
                ));
            }
        }
        Ok(settings)
    }
}

fn parse_dollars(text: &str) -> Option<f64> {
    let amount = text.trim().trim_start_matches('$').parse::<f64>().ok();
    amount.filter(|amount| amount.is_finite() && *amount >= 0.0)
}
