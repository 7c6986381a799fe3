//! `cantata logs`

use serde_json::json;

use crate::base::terminal;
use crate::base::text::to_single_line;
use crate::cli::args::TaskName;
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::{BOLD, Console};
use crate::client::Workspace;
use crate::ipc::journal::{LogSegment, SegmentKind};

pub(crate) fn execute_command(
    name: &TaskName,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let (state, index) = name.find_task_state(workspace)?;
    let task = state.get_task_id(index);
    let mut segments = Vec::new();
    for segment in workspace
        .store
        .get_task_log(&state.id, Some(&task))
        .list_segments()
    {
        let bytes = std::fs::read(&segment.path)?;
        let text = match segment.kind {
            SegmentKind::Terminal => terminal::to_plain_text(&bytes),
            SegmentKind::Transcript => LogSegment::parse_entries(&bytes)
                .map(|entry| entry.to_plain_text() + "\n")
                .collect(),
        };
        segments.push((segment.title, text));
    }
    let text = || {
        if segments.is_empty() {
            to_single_line(&format!("{task} has printed nothing."))
        } else {
            segments
                .iter()
                .map(|(title, text)| {
                    format!("{BOLD}── {title} ──{BOLD:#}\n{}\n\n", text.trim_end())
                })
                .collect()
        }
    };
    let build_steps_json = || {
        segments
            .iter()
            .map(|(title, text)| json!({"step": title, "text": text}))
            .collect::<Vec<_>>()
    };
    console.print_result(
        text,
        || json!({"run": state.id, "task": task, "steps": build_steps_json()}),
    );
    Ok(CliExit::Done)
}
