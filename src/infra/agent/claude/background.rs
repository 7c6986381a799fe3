//! Tracks the background commands, monitors and subagents that Claude Code reports.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::infra::agent::background::BackgroundTask;
use crate::infra::agent::transport::{get_items, get_text};

/// The maximum delay between a task's end and the CLI's notification to the model.
const NOTIFICATION_DELAY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct BackgroundTasks {
    pub running: Vec<BackgroundTask>,
    /// By tool call id, the command of each call that has not returned.
    call_commands: HashMap<String, String>,
    /// By task id, the command of each task that has not ended. A slow command becomes a task
    /// while it is still in the foreground.
    task_commands: HashMap<String, String>,
    /// When a task last ended, unless the CLI has started a model turn since.
    last_task_end_time: Option<Instant>,
}

impl BackgroundTasks {
    pub(super) fn observe_message(&mut self, message: &Value) {
        for block in get_items(&message["message"]["content"]) {
            if let Some(command) = block["input"]["command"].as_str() {
                (self.call_commands).insert(get_text(&block["id"]).to_owned(), command.to_owned());
            }
            self.call_commands.remove(get_text(&block["tool_use_id"]));
        }
        match get_text(&message["subtype"]) {
            "init" => self.last_task_end_time = None,
            "background_tasks_changed" => self.replace_tasks(&message["tasks"]),
            // The list contains the model's description of a command, and not the command.
            "task_started" => {
                let id = get_text(&message["task_id"]);
                if let Some(command) = self.call_commands.get(get_text(&message["tool_use_id"])) {
                    self.task_commands.insert(id.to_owned(), command.clone());
                    if let Some(task) = self.running.iter_mut().find(|task| task.id == id) {
                        *task = BackgroundTask::from_command(id, command);
                    }
                }
            }
            "task_notification" => _ = self.task_commands.remove(get_text(&message["task_id"])),
            _ => {}
        }
    }

    pub(super) fn is_notification_pending(&self) -> bool {
        (self.last_task_end_time).is_some_and(|end_time| end_time.elapsed() < NOTIFICATION_DELAY)
    }

    fn replace_tasks(&mut self, tasks: &Value) {
        let mut previous_tasks = std::mem::take(&mut self.running);
        for task in get_items(tasks) {
            let id = get_text(&task["task_id"]);
            let existing_task = previous_tasks
                .extract_if(.., |existing_task| existing_task.id == id)
                .next();
            let command = self.task_commands.get(id);
            let description = command.map_or(get_text(&task["description"]), String::as_str);
            let create_task = match get_text(&task["task_type"]) {
                "local_agent" | "local_workflow" => BackgroundTask::from_subagent,
                _ => BackgroundTask::from_command,
            };
            (self.running).push(existing_task.unwrap_or_else(|| create_task(id, description)));
        }
        if !previous_tasks.is_empty() {
            self.last_task_end_time = Some(Instant::now());
        }
    }
}
