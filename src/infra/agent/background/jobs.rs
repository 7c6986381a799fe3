//! Detects background commands that no protocol reports, from the processes that outlive a tool
//! call.

use std::collections::{HashMap, HashSet};

use super::{BackgroundTask, TaskKind, shell};
use crate::base::transcript::TranscriptEntry;
use crate::config::agent::AgentKind;
use crate::infra::agent::AgentEvent;
use crate::infra::process::Process;

/// The names that the drivers give to a shell tool's calls.
const SHELL_TOOLS: [&str; 3] = ["Bash", "Shell", "Run"];
/// The start of Gemini CLI's result for a call with `is_background`.
const GEMINI_BACKGROUND_RESULT: &str = "Command moved to background";

pub(crate) struct ShellJobs {
    kind: AgentKind,
    /// By call id, the command and the agent's process ids before the call.
    open_calls: HashMap<String, (String, HashSet<u32>)>,
    /// Each job, with the process ids that appeared during its call and outlived the call.
    jobs: Vec<(BackgroundTask, HashSet<u32>)>,
}

impl ShellJobs {
    pub(crate) fn new(kind: AgentKind) -> Self {
        Self {
            kind,
            open_calls: HashMap::new(),
            jobs: Vec::new(),
        }
    }

    /// Must receive a call's event before the call is permitted. Only an explicit background
    /// command starts a job, so a build tool's daemon is not awaited.
    pub(crate) async fn observe_event(&mut self, event: &AgentEvent, process: &Process) {
        match event {
            AgentEvent::Entry(TranscriptEntry::Tool {
                id, name, subject, ..
            }) if SHELL_TOOLS.contains(&name.as_str())
                && (self.kind == AgentKind::Gemini || shell::has_background_operator(subject)) =>
            {
                let call = (subject.clone(), process.list_pids().await);
                self.open_calls.insert(id.clone(), call);
            }
            AgentEvent::Entry(TranscriptEntry::ToolResult { id, output, .. }) => {
                // The model continues after this result, so jobs that ended earlier need no
                // notification.
                self.remove_ended_jobs(process).await;
                let Some((command, earlier_pids)) = self.open_calls.remove(id) else {
                    return;
                };
                let is_reported_running = output.contains(GEMINI_BACKGROUND_RESULT);
                if is_reported_running || shell::has_background_operator(&command) {
                    let pids = &process.list_pids().await - &earlier_pids;
                    let mut task = BackgroundTask::from_command(id, &command);
                    if pids.is_empty() {
                        task.kind = TaskKind::Unobservable;
                    }
                    if is_reported_running || !pids.is_empty() {
                        self.jobs.push((task, pids));
                    }
                }
            }
            _ => {}
        }
    }

    /// Removes and returns the jobs that have no process left.
    pub(crate) async fn remove_ended_jobs(&mut self, process: &Process) -> Vec<BackgroundTask> {
        if self.jobs.is_empty() {
            return Vec::new();
        }
        let running_pids = process.list_pids().await;
        let ended_jobs = (self.jobs).extract_if(.., |(task, pids)| {
            task.kind != TaskKind::Unobservable && pids.is_disjoint(&running_pids)
        });
        ended_jobs.map(|(task, _)| task).collect()
    }

    pub(crate) fn list_tasks(&self) -> impl Iterator<Item = BackgroundTask> {
        self.jobs.iter().map(|(task, _)| task.clone())
    }
}
