//! `cantata review`

mod json;
mod print;

use clap::Args;

use crate::cli::args::{RunName, find_task};
use crate::cli::error::{CliExit, CliResult};
use crate::cli::output::console::Console;
use crate::cli::output::report;
use crate::cli::ui::cockpit::open_cockpit;
use crate::cli::workspace::send_action;
use crate::client::{CommentBatch, Workspace};
use crate::domain::review::{Comment, DiffPosition, ReviewEdit};
use crate::domain::run::RunState;
use crate::ipc::{ErrorCode, UserError};
use crate::tui::StartupTarget;

#[derive(Args)]
pub(crate) struct ReviewArgs {
    #[command(flatten)]
    name: RunName,
    /// Only this task, or the tasks of this phase's gate
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Keep a comment for --send. A removed line is FILE:-LINE, and FILE alone is the whole file
    #[arg(long, num_args = 3, value_names = ["TASK", "FILE:LINE", "TEXT"], allow_hyphen_values = true)]
    comment: Vec<String>,
    /// Delete the comment with this number
    #[arg(long, value_name = "NUMBER", conflicts_with = "comment")]
    uncomment: Option<usize>,
    /// Send the comments to their tasks' agents
    #[arg(long)]
    send: bool,
    /// Mark a file as seen, until its diff changes
    #[arg(long, num_args = 2, value_names = ["TASK", "FILE"])]
    seen: Vec<String>,
    /// Mark a file as not seen
    #[arg(long, num_args = 2, value_names = ["TASK", "FILE"])]
    unseen: Vec<String>,
}

impl ReviewArgs {
    pub(crate) async fn execute_command(
        self,
        workspace: &Workspace,
        console: &Console,
    ) -> CliResult {
        let state = workspace.load_state(&workspace.resolve_run(self.name.run.as_deref())?)?;
        let task_filter = self.task.as_ref().map(|task| find_task(task, &state));
        let task_filter = task_filter.transpose()?;
        let edits = self.build_edits(&state, workspace)?;
        let has_edits = !edits.is_empty();
        for edit in edits {
            workspace.edit_review_state(&state.id, edit)?;
        }
        if self.send {
            return send_comments(&state, task_filter, workspace, console).await;
        }
        if console.can_open_tui && !has_edits {
            let task = task_filter.map(|index| state.get_task_id(index));
            let target = StartupTarget::Review(state.id.clone(), task);
            return open_cockpit(target, workspace, console)
                .await
                .map(|_| CliExit::Done);
        }
        let review_state = workspace.load_review_state(&state.id)?;
        let tasks = task_filter.map_or_else(
            || state.list_reviewable_tasks(),
            |task_filter| state.list_reviewed_tasks(task_filter),
        );
        if has_edits {
            print::print_summary(&state, &tasks, &review_state, console)
        } else {
            print::print_diffs(&state, &tasks, &review_state, workspace, console)?
        }
        Ok(CliExit::Done)
    }

    /// Converts the flags into review edits. All are validated before any is applied.
    fn build_edits(
        &self,
        state: &RunState,
        workspace: &Workspace,
    ) -> Result<Vec<ReviewEdit>, UserError> {
        let mut edits = Vec::new();
        for [task, position, text] in self.comment.as_chunks::<3>().0 {
            let index = find_task(task, state)?;
            edits.push(ReviewEdit::UpdateComments {
                remove: Vec::new(),
                add: Some(create_comment(state, index, position, text, workspace)?),
            });
        }
        if let Some(number) = self.uncomment {
            let comments = workspace.load_review_state(&state.id)?.comments;
            let comment = comments.get(number.wrapping_sub(1)).ok_or_else(|| {
                create_input_error(format!("there is no comment {number}"), "the comments")
            })?;
            edits.push(ReviewEdit::UpdateComments {
                remove: vec![comment.clone()],
                add: None,
            });
        }
        for (pairs, is_seen) in [(&self.seen, true), (&self.unseen, false)] {
            for [task, path] in pairs.as_chunks::<2>().0 {
                let files = state.list_review_files(find_task(task, state)?);
                let path = path.trim_start_matches("./");
                let file = files.iter().find(|(file, _)| file.path == path);
                let (_, digest) = file.ok_or_else(|| create_unchanged_file_error(task, path))?;
                edits.push(ReviewEdit::SetSeen {
                    task: task.as_str().into(),
                    path: path.to_owned(),
                    digest: is_seen.then(|| (*digest).to_owned()),
                });
            }
        }
        Ok(edits)
    }
}

async fn send_comments(
    state: &RunState,
    task_filter: Option<usize>,
    workspace: &Workspace,
    console: &Console,
) -> CliResult {
    let mut batches =
        CommentBatch::collect_batches(state, &workspace.load_review_state(&state.id)?);
    batches.retain(|batch| {
        task_filter.is_none_or(|task_filter| {
            task_filter == batch.task
                || state.list_reviewed_tasks(task_filter).contains(&batch.task)
        })
    });
    if batches.is_empty() {
        let error = UserError::new(ErrorCode::Refused, "there is no comment to send")
            .with_hint("write one with `cantata review --comment TASK FILE:LINE TEXT`");
        return Err(error.into());
    }
    let mut summaries = Vec::new();
    for batch in batches {
        send_action(workspace, &state.id, batch.action.clone()).await?;
        summaries.push(batch.format_summary(state));
        workspace.edit_review_state(&state.id, batch.into_removal_edit())?;
    }
    let message = format!("Sent {}.", summaries.join(", and "));
    report::print_confirmation(
        &message,
        &workspace.load_state(&state.id)?,
        workspace,
        console,
    );
    Ok(CliExit::Done)
}

fn create_comment(
    state: &RunState,
    index: usize,
    location: &str,
    text: &str,
    workspace: &Workspace,
) -> Result<Comment, UserError> {
    let task = state.get_task_id(index);
    if text.trim().is_empty() {
        let error = UserError::new(ErrorCode::BadInput, "the comment has no text");
        return Err(error.with_hint("say what the agent should change"));
    }
    let (base_commit, head_commit) = state.get_review_range(index).ok_or_else(|| {
        UserError::new(
            ErrorCode::Refused,
            format!("{task} has no diff to comment on"),
        )
        .with_hint("a task has one once it has landed or is at its gate")
    })?;
    let diff = workspace.load_review_diff(base_commit, head_commit)?;
    let location = location.trim_start_matches("./");
    let parse_location = || {
        let (path, line) = location.rsplit_once(':')?;
        Some((path, Some(line.parse::<DiffPosition>().ok()?)))
    };
    let (path, position) = parse_location().unwrap_or((location, None));
    let file = diff
        .find_file(path)
        .ok_or_else(|| create_unchanged_file_error(task.as_str(), path))?;
    let file = &diff.files[file];
    let line = position.map(|position| {
        let message = || format!("the diff of {task} has no line {position} of {path}");
        file.find_line(position)
            .ok_or_else(|| create_input_error(message(), "its numbered lines"))
    });
    let line = line.transpose()?;
    Ok(Comment {
        text: text.to_owned(),
        ..Comment::from_diff_line(task, file, line)
    })
}

fn create_unchanged_file_error(task: &str, path: &str) -> UserError {
    create_input_error(format!("{task} does not change {path}"), "its files")
}

fn create_input_error(message: String, subject: &str) -> UserError {
    UserError::new(ErrorCode::BadInput, message)
        .with_hint(format!("`cantata review --no-tui` shows {subject}"))
}
