//! Parses `sandbox`, which is a string or a table. Only the user's config may disable the sandbox
//! or extend its allowlist.

use super::{ConfigScope, Setting, USER_CONFIG_HINT};
use crate::base::diagnostic::Diagnostic;
use crate::config::keys::SANDBOX;
use crate::config::{Config, SandboxMode};

const EXPECTED: &str = "\"auto\" or \"off\", or a [sandbox] table";

pub(super) fn apply_sandbox_setting(
    setting: Setting,
    scope: ConfigScope,
    config: &mut Config,
) -> Result<(), Diagnostic> {
    let mode = setting.value.get_ref().as_str().map(str::to_lowercase);
    match mode.as_deref() {
        Some("auto") => config.sandbox = Some(SandboxMode::Auto),
        Some("off") if scope == ConfigScope::User => config.sandbox = Some(SandboxMode::Off),
        Some("off") => {
            let message = "a repository's config cannot turn the sandbox off";
            return Err(setting
                .create_value_error(message.to_owned())
                .with_hint(USER_CONFIG_HINT));
        }
        _ => {
            for entry in setting.parse_table(EXPECTED)? {
                if scope == ConfigScope::Repository {
                    let message = "a repository's config cannot loosen the sandbox";
                    return Err(entry
                        .create_key_error(message.to_owned())
                        .with_hint(USER_CONFIG_HINT));
                }
                let allowlist = &mut config.sandbox_allowlist;
                match entry.get_declared_name(SANDBOX) {
                    "writable" => allowlist.writable = entry.parse_list(parse_absolute_path)?,
                    "readable" => allowlist.readable = entry.parse_list(parse_absolute_path)?,
                    "variables" => allowlist.variables = entry.parse_list(parse_variable_name)?,
                    _ => return Err(entry.create_unknown_key_error(SANDBOX)),
                }
            }
        }
    }
    Ok(())
}

fn parse_absolute_path<'a>(entry: Setting<'a>) -> Result<&'a str, Diagnostic> {
    match entry.parse_text()? {
        path if path.starts_with('/') || path == "~" || path.starts_with("~/") => Ok(path),
        _ => Err(entry.create_expected_error("a path that starts with `/` or `~/`")),
    }
}

fn parse_variable_name<'a>(entry: Setting<'a>) -> Result<&'a str, Diagnostic> {
    match entry.parse_text()? {
        name if name.contains(['$', '=', ' ']) => {
            Err(entry.create_expected_error("a name such as \"MY_TOKEN\" or \"MY_*\""))
        }
        name => Ok(name),
    }
}
