//! Forwards a turn's events to its pane and its run, and the user's messages and replies to the
//! agent.

use std::collections::HashMap;
use std::path::PathBuf;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::stall_detector::{StallDetector, StallEvent};
use super::{StepContext, llm_queries};
use crate::base::id::TaskId;
use crate::base::transcript::TranscriptEntry;
use crate::domain::run::{InboxSubject, Input};
use crate::engine::steps::recorder::OutputRecorder;
use crate::infra::agent::{AgentEvent, TurnCommand, UserReply};

/// The tools that write a file, and whose calls may omit the edited text.
const EDIT_TOOLS: [&str; 3] = ["Edit", "MultiEdit", "NotebookEdit"];

pub(super) struct EventForwarder<'a> {
    pub step: &'a StepContext,
    pub task: &'a TaskId,
    pub recorder: &'a mut OutputRecorder,
    pub stall_detector: StallDetector,
    pub is_in_terminal: bool,
    pub auto_answer: bool,
}

/// Statistics collected from a turn's events.
#[derive(Default)]
pub(super) struct TurnStats {
    /// The number of user messages that were delivered to the agent.
    pub delivered_count: usize,
    /// Whether the agent reported its token usage.
    pub has_reported_usage: bool,
    /// The reason, if the turn was interrupted as stalled.
    pub stall_reason: Option<String>,
}

impl TurnStats {
    fn record_event(&mut self, event: &AgentEvent) {
        self.delivered_count += usize::from(matches!(
            event,
            AgentEvent::Entry(TranscriptEntry::User { .. })
        ));
        self.has_reported_usage |= matches!(event, AgentEvent::TokenUsage { .. });
    }
}

impl EventForwarder<'_> {
    /// Returns when the driver has closed `events`.
    pub(super) async fn forward_events(
        mut self,
        mut events: mpsc::Receiver<AgentEvent>,
        mut user_commands: mpsc::UnboundedReceiver<TurnCommand>,
        command_sender: mpsc::UnboundedSender<TurnCommand>,
    ) -> TurnStats {
        let step = self.step;
        let task = self.task;
        let mut stats = TurnStats::default();
        let mut is_interrupted = false;
        let mut pending_edits = HashMap::new();
        let mut auto_answers = FuturesUnordered::new();
        // A send error means that the driver is about to exit.
        let send_command = |command| _ = command_sender.send(command);
        loop {
            let deadline = self.stall_detector.get_deadline();
            let stall_event = tokio::select! {
                biased;
                () = step.cancel.cancelled(), if !is_interrupted => {
                    is_interrupted = true;
                    send_command(TurnCommand::Interrupt);
                    None
                }
                Some(command) = user_commands.recv() => {
                    if let Some(command) = self.filter_turn_command(command) {
                        send_command(command);
                    }
                    None
                }
                Some(input) = auto_answers.next() => {
                    step.context.send_input(input);
                    None
                }
                event = events.recv() => {
                    let Some(event) = event else { return stats };
                    let stall_event = self.stall_detector.observe_event(&event);
                    stats.record_event(&event);
                    if let Some(path) = track_edit(&mut pending_edits, &event) {
                        record_written_file(step, path).await;
                    }
                    match event {
                        AgentEvent::Question { request, text, options } if self.auto_answer => {
                            auto_answers.push(auto_answer_or_ask_user(step, task, request, text, options));
                        }
                        AgentEvent::Checkpoint { request } => {
                            if let Some(reply) = reply_to_checkpoint(step, request).await {
                                send_command(reply);
                            }
                        }
                        event => self.forward_event(event).await,
                    }
                    stall_event
                }
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    Some(self.stall_detector.handle_timeout())
                }
            };
            let reason = match stall_event.filter(|_| stats.stall_reason.is_none()) {
                None => continue,
                Some(StallEvent::Stalled(reason)) => {
                    stats.stall_reason = Some(reason);
                    send_command(TurnCommand::Interrupt);
                    continue;
                }
                Some(StallEvent::Idle(reason)) => Some(reason),
                Some(StallEvent::Resumed) => None,
            };
            step.context.send_input(Input::Stalled {
                step_id: step.step_id,
                reason,
            });
        }
    }

    /// Returns `command` unless it is a message for a terminal agent. Only the user writes to a
    /// terminal, so that message is deferred to the next turn's prompt.
    fn filter_turn_command(&mut self, command: TurnCommand) -> Option<TurnCommand> {
        match &command {
            TurnCommand::Reply { request, .. } => self.stall_detector.record_reply(request),
            TurnCommand::Message(_) if self.is_in_terminal => return None,
            TurnCommand::Message(_) | TurnCommand::Interrupt => {}
        }
        Some(command)
    }

    async fn forward_event(&mut self, event: AgentEvent) {
        let step = self.step;
        let task = self.task.clone();
        let recorder = &mut *self.recorder;
        step.context.send_input(match event {
            AgentEvent::Heartbeat | AgentEvent::Waiting(_) | AgentEvent::Checkpoint { .. } => {
                return;
            }
            AgentEvent::Terminal(input) => return recorder.connect_pty(input),
            AgentEvent::Output(bytes) => {
                recorder.record_terminal_output(&bytes);
                step.cancel
                    .run_until_cancelled(recorder.throttle_output(bytes.len()))
                    .await;
                return;
            }
            AgentEvent::Entry(entry) => return recorder.record_entry(entry),
            AgentEvent::Conversation(id) => Input::Conversation { task, id },
            AgentEvent::Cost { usd } => Input::Cost { task, usd },
            AgentEvent::TokenUsage { tokens, priced } => Input::TokensUsed {
                task,
                tokens,
                priced,
            },
            AgentEvent::Withdrawn { request } => Input::RequestWithdrawn { task, request },
            AgentEvent::Permission { request, text } => Input::AgentAsked {
                step_id: step.step_id,
                text,
                subject: InboxSubject::Permission { request },
            },
            AgentEvent::Question {
                request,
                text,
                options,
            } => Input::AgentAsked {
                step_id: step.step_id,
                text,
                subject: InboxSubject::Question { request, options },
            },
        });
    }
}

/// The path that the agent's edit tool has just written. `pending_edits` has the path of each
/// call without a result, by its id.
fn track_edit(pending_edits: &mut HashMap<String, PathBuf>, event: &AgentEvent) -> Option<PathBuf> {
    match event {
        AgentEvent::Entry(TranscriptEntry::Tool {
            id,
            name,
            subject,
            edit,
        }) if edit.is_some() || EDIT_TOOLS.contains(&name.as_str()) => {
            pending_edits.insert(id.clone(), subject.into());
            None
        }
        AgentEvent::Entry(TranscriptEntry::ToolResult { id, failed, .. }) => {
            pending_edits.remove(id).filter(|_| !failed)
        }
        _ => None,
    }
}

async fn record_written_file(step: &StepContext, path: PathBuf) {
    let owner = step.format_worktree_owner();
    let pending_record = step.context.run_git(move |context| {
        let worktree = context.engine.pool.find_worktree(&context.repo, &owner);
        worktree.map_or(Ok(()), |worktree| worktree.record_written_file(&path))
    });
    if let Err(error) = pending_record.await {
        tracing::warn!(%error, "a file that the agent wrote was not recorded");
    }
}

/// Returns the reply that lets the agent continue, or `None` if its usage has cancelled the turn.
async fn reply_to_checkpoint(step: &StepContext, request: String) -> Option<TurnCommand> {
    // When the actor replies, it has executed the effects of all earlier inputs from this step.
    step.context.inspect_state(|_| ()).await;
    let reply = UserReply::Allow;
    (!step.cancel.is_cancelled()).then_some(TurnCommand::Reply { request, reply })
}

/// Returns the automatic answer to the question or, if there is none, the input that asks the user.
async fn auto_answer_or_ask_user(
    step: &StepContext,
    task: &TaskId,
    request: String,
    text: String,
    options: Vec<String>,
) -> Input {
    let step_id = step.step_id;
    match llm_queries::query_auto_answer(step, task, &text, &options).await {
        Some(answer) => Input::AutoAnswered {
            step_id,
            request,
            answer,
        },
        None => Input::AgentAsked {
            step_id,
            text,
            subject: InboxSubject::Question { request, options },
        },
    }
}
