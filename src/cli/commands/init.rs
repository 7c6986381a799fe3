//! `cantata init`

use std::collections::BTreeSet;

use clap::Args;
use serde_json::json;

use crate::base::text::strip_control_characters;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::ui::prompt::create_answer_needed_error;
use crate::client::{Workspace, questions};
use crate::config::REPOSITORY_FILE;

#[derive(Args)]
pub(crate) struct InitArgs {
    /// Replace the config that is there
    #[arg(long)]
    force: bool,
}

impl InitArgs {
    pub(crate) fn execute_command(self, workspace: &Workspace, console: &Console) -> CliResult {
        let path = workspace.get_checkout().join(REPOSITORY_FILE);
        crate::base::source_file::ensure_inside_checkout(workspace.get_checkout(), &path)?;
        if path.symlink_metadata().is_ok() && !self.force {
            let error = create_answer_needed_error(format!("{REPOSITORY_FILE} exists already"));
            console.require_confirmation(
                &questions::REPLACE,
                error.with_hint("add `--force` to replace it"),
            )?;
        }
        let profile = crate::infra::detect::detect_profile(workspace.get_checkout());
        let checks: Vec<String> = profile
            .list_checks()
            .into_iter()
            .map(|check| check.command)
            .collect();
        let setup = profile.list_setup_commands();
        let cache = profile.list_cache_patterns();
        let optional_commands = profile.list_optional_commands();
        let format_entry = |comment, name, values: &[String], example| {
            format_key(comment, name, values, example, &optional_commands)
        };
        let text = [
            format_entry(
                "Commands that prepare a worktree.",
                "setup",
                &setup,
                "npm ci",
            ),
            format_entry(
                "Commands that every task must pass.",
                "checks",
                &checks,
                "npm test",
            ),
            format_entry(
                "Ignored directories that are kept between tasks.",
                "cache",
                &cache,
                "node_modules",
            ),
            format_entry(
                "Ignored files that each worktree needs.",
                "copy",
                &[],
                ".env",
            ),
        ]
        .join("\n");
        crate::base::fs::write_file_atomically(&path, text.as_bytes())?;
        let result_json = json!({"path": path.to_string_lossy(), "setup": setup, "checks": checks, "cache": cache});
        console.print_result(
            || {
                format!(
                    "Wrote {REPOSITORY_FILE}:\n\n{}",
                    strip_control_characters(&text)
                )
            },
            || result_json,
        );
        Ok(CliExit::Done)
    }
}

/// Formats a config key. With no `values` it is a commented-out `example`, so detection still
/// applies.
fn format_key(
    comment: &str,
    name: &str,
    values: &[String],
    example: &str,
    optional_commands: &BTreeSet<String>,
) -> String {
    let format_value = |value: &String| toml::Value::from(value.as_str()).to_string();
    let format_line = |value| {
        if optional_commands.contains(value) {
            format!(
                "    {}, # Remove it if it cannot pass on this machine.\n",
                format_value(value)
            )
        } else {
            format!("    {},\n", format_value(value))
        }
    };
    match values {
        [] => format!("# {comment}\n# {name} = [\"{example}\"]\n"),
        [value] => format!("# {comment}\n{name} = [{}]\n", format_value(value)),
        values => format!(
            "# {comment}\n{name} = [\n{}]\n",
            values.iter().map(format_line).collect::<String>()
        ),
    }
}
