//! Parses the `[agents.NAME]` and `[roles.ROLE]` tables.

use super::Setting;
use crate::base::diagnostic::Diagnostic;
use crate::config::agent::{
    AgentKind, AgentProfile, AgentSelection, Price, Role, to_slash_command,
};
use crate::config::keys::{AGENT, PRICE, ROLE};

pub(super) fn parse_agent(table: Setting) -> Result<AgentProfile, Diagnostic> {
    let mut agent = AgentProfile {
        kind: AgentKind::find_built_in_agent(table.key).unwrap_or_default(),
        ..AgentProfile::default()
    };
    for setting in table.parse_table("a table with a `command` or a `driver`")? {
        match setting.get_declared_name(AGENT) {
            "command" => agent.command = parse_command(setting)?,
            "driver" => {
                agent.kind = setting
                    .parse_choice(AgentKind::list_all().map(|kind| (kind.get_name(), kind)))?
            }
            "model" => agent.model = Some(setting.parse_text()?.to_owned()),
            "args" => {
                agent.args = parse_arguments(
                    setting,
                    "give each argument by itself: [\"--effort\", \"high\"]",
                )?
            }
            "price" => agent.price = Some(parse_price(setting)?),
            "fallback" => agent.fallback = Some(setting.parse_text()?.to_owned()),
            _ => return Err(setting.create_unknown_key_error(AGENT)),
        }
    }
    if agent.command.is_empty() && !AgentKind::BUILT_IN.contains(&agent.kind) {
        return Err(table
            .create_key_error(format!("the agent `{}` has no `command`", table.key))
            .with_hint(
                "add command = [\"./my-agent.sh\"], or a built-in `driver` such as \"claude\"",
            ));
    }
    Ok(agent)
}

pub(super) fn parse_role(table: Setting) -> Result<(Role, AgentSelection), Diagnostic> {
    let has_name = |role: &Role| role.as_str().eq_ignore_ascii_case(table.key);
    let role = Role::ALL.into_iter().find(has_name);
    let role = role.ok_or_else(|| table.create_unknown_name_error(&Role::ALL.map(Role::as_str)))?;
    let mut selection = AgentSelection::default();
    if table.value.get_ref().is_str() {
        selection.agent = Some(table.parse_text()?.to_owned());
        return Ok((role, selection));
    }
    for setting in table.parse_table("an agent's name, or a table")? {
        match setting.get_declared_name(ROLE) {
            "agent" => selection.agent = Some(setting.parse_text()?.to_owned()),
            "model" => selection.model = Some(setting.parse_text()?.to_owned()),
            "args" => {
                selection.args = parse_arguments(
                    setting,
                    "give each argument by itself: [\"--effort\", \"high\"]",
                )?
            }
            "skill" => selection.skill = Some(to_slash_command(setting.parse_text()?)),
            _ => return Err(setting.create_unknown_key_error(ROLE)),
        }
    }
    Ok((role, selection))
}

fn parse_price(table: Setting) -> Result<Price, Diagnostic> {
    const EXPECTED: &str = "dollars for a million tokens, as in { input = 1.25, output = 10 }";
    let mut dollars = [None; 3];
    for setting in table.parse_table(EXPECTED)? {
        let index = match setting.get_declared_name(PRICE) {
            "input" => 0,
            "output" => 1,
            "cached" => 2,
            _ => return Err(setting.create_unknown_key_error(PRICE)),
        };
        let amount = setting.parse_number().filter(|amount| *amount >= 0.0);
        dollars[index] =
            Some(amount.ok_or_else(|| setting.create_expected_error("a number, 0 or more"))?);
    }
    match dollars {
        [Some(input), Some(output), cached] => Ok(Price {
            input,
            output,
            cached: cached.unwrap_or(input),
        }),
        _ => Err(table.create_expected_error(EXPECTED)),
    }
}

fn parse_command(setting: Setting) -> Result<Vec<String>, Diagnostic> {
    let hint = "give the program and then each argument: [\"./my-agent.sh\", \"--fast\"]";
    let arguments = parse_arguments(setting, hint)?;
    match arguments.first() {
        Some(program) if !program.trim().is_empty() => Ok(arguments),
        _ => Err(setting
            .create_value_error("`command` is empty".to_owned())
            .with_hint(hint)),
    }
}

fn parse_arguments(setting: Setting, hint: &str) -> Result<Vec<String>, Diagnostic> {
    if !setting.value.get_ref().is_array() {
        return Err(setting
            .create_expected_error("a list of strings")
            .with_hint(hint));
    }
    setting.parse_list(|argument| {
        let text = argument.value.get_ref().as_str();
        text.ok_or_else(|| argument.create_expected_error("text in quotes"))
    })
}
