//! `cantata inbox`

use serde_json::json;

use crate::base::text::strip_control_characters;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::inbox_item;
use crate::cli::output::json::InboxJson;
use crate::client::Workspace;

pub(crate) fn execute_command(workspace: &Workspace, console: &Console) -> CliResult {
    let (states, read_errors) = workspace.load_states_with_items();
    for error in &read_errors {
        console.print_progress(&format!(
            "A run is omitted: {}",
            strip_control_characters(&error.message)
        ));
    }
    let items = || {
        states
            .iter()
            .flat_map(|state| state.inbox.items.iter().map(move |item| (state, item)))
    };
    let text = || {
        if states.is_empty() {
            "Nothing needs you.".to_owned()
        } else {
            items()
                .map(|(state, item)| inbox_item::format_item(item, state) + "\n")
                .collect()
        }
    };
    console.print_result(text, || json!(InboxJson::new(&states, &read_errors)));
    Ok(CliExit::Done)
}
