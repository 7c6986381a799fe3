//! Detects a stalled agent from its events, without an LLM query.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::base::id::compute_sha256;
use crate::base::text::{format_duration, to_single_line, truncate_to_width};
use crate::base::transcript::TranscriptEntry;
use crate::infra::agent::AgentEvent;

/// The number of failures of one tool call, with no successful call in between, that counts as a
/// loop.
const MAX_REPEATED_FAILURES: u32 = 6;
/// The multiplier of the idle timeout while a tool call is in progress.
const TOOL_TIMEOUT_FACTOR: u32 = 12;

pub(super) struct StallDetector {
    idle_timeout: Option<Duration>,
    /// Whether the agent runs in a terminal, where idleness may mean that it awaits user input, as
    /// in a login dialog.
    is_in_terminal: bool,
    last_activity: Instant,
    /// The digest and display name of each tool call in progress, by id.
    pending_calls: HashMap<String, (String, String)>,
    failure_counts: HashMap<String, u32>,
    /// The ids of the requests that await a user reply or an automatic answer.
    pending_requests: HashSet<String>,
    /// The background tasks that the turn waits for.
    background_tasks: Option<String>,
    is_reported: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum StallEvent {
    /// The turn must be interrupted.
    Stalled(String),
    /// The turn continues, and the user is notified.
    Idle(String),
    /// The agent produced an event after it was reported as idle.
    Resumed,
}

impl StallDetector {
    pub(super) fn new(idle_timeout: Option<Duration>, is_in_terminal: bool) -> Self {
        Self {
            idle_timeout,
            is_in_terminal,
            last_activity: Instant::now(),
            pending_calls: HashMap::new(),
            failure_counts: HashMap::new(),
            pending_requests: HashSet::new(),
            background_tasks: None,
            is_reported: false,
        }
    }

    pub(super) fn observe_event(&mut self, event: &AgentEvent) -> Option<StallEvent> {
        self.last_activity = Instant::now();
        match event {
            AgentEvent::Permission { request, .. } | AgentEvent::Question { request, .. } => {
                self.pending_requests.insert(request.clone());
            }
            AgentEvent::Waiting(tasks) => self.background_tasks.clone_from(tasks),
            AgentEvent::Withdrawn { request } => self.record_reply(request),
            AgentEvent::Entry(TranscriptEntry::Tool {
                id,
                name,
                subject,
                edit,
            }) => {
                let call_digest = compute_sha256(format!("{name} {subject} {edit:?}").as_bytes());
                let display_name =
                    truncate_to_width(&to_single_line(&format!("{name} {subject}")), 80);
                self.pending_calls
                    .insert(id.clone(), (call_digest, display_name));
            }
            AgentEvent::Entry(TranscriptEntry::ToolResult { id, failed, .. }) => {
                match self.pending_calls.remove(id) {
                    Some((call_digest, display_name)) if *failed => {
                        let failure_count = self.failure_counts.entry(call_digest).or_default();
                        *failure_count += 1;
                        if *failure_count == MAX_REPEATED_FAILURES {
                            return Some(StallEvent::Stalled(format!(
                                "repeated `{display_name}` {MAX_REPEATED_FAILURES} times, and it failed each time"
                            )));
                        }
                    }
                    _ => self.failure_counts.clear(),
                }
            }
            _ => {}
        }
        std::mem::take(&mut self.is_reported).then_some(StallEvent::Resumed)
    }

    pub(super) fn record_reply(&mut self, request: &str) {
        self.pending_requests.remove(request);
        self.last_activity = Instant::now();
    }

    /// The instant at which the idle timeout expires. The monotonic clock does not advance during
    /// system suspend.
    pub(super) fn get_deadline(&self) -> Option<Instant> {
        let timeout = self
            .get_effective_timeout()
            .filter(|_| self.pending_requests.is_empty() && !self.is_reported)?;
        self.last_activity.checked_add(timeout)
    }

    /// Returns the event to report after the idle deadline has passed.
    pub(super) fn handle_timeout(&mut self) -> StallEvent {
        self.is_reported = true;
        let idle_duration =
            format_duration(self.get_effective_timeout().unwrap_or_default().as_millis() as u64);
        match self.pending_calls.values().next() {
            Some((_, display_name)) => {
                StallEvent::Idle(format!("has waited {idle_duration} for `{display_name}`"))
            }
            None if let Some(tasks) = &self.background_tasks => StallEvent::Idle(format!(
                "waits for {tasks} in the background, which has been idle for {idle_duration}"
            )),
            None if self.is_in_terminal => StallEvent::Idle(format!(
                "has produced no output for {idle_duration}, and may be waiting for input in its pane"
            )),
            None => StallEvent::Stalled(format!(
                "produced no output for {idle_duration} (config key `silence`)"
            )),
        }
    }

    fn get_effective_timeout(&self) -> Option<Duration> {
        self.idle_timeout?
            .checked_mul(if self.pending_calls.is_empty() {
                1
            } else {
                TOOL_TIMEOUT_FACTOR
            })
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    fn start_tool_call(stall_detector: &mut StallDetector, subject: &str) {
        let id = "1".into();
        let name = "Bash".into();
        let subject = subject.into();
        stall_detector.observe_event(&AgentEvent::Entry(TranscriptEntry::Tool {
            id,
            name,
            subject,
            edit: None,
        }));
    }

    fn simulate_tool_call(
        stall_detector: &mut StallDetector,
        subject: &str,
        has_failed: bool,
    ) -> Option<StallEvent> {
        start_tool_call(stall_detector, subject);
        let id = "1".into();
        let output = String::new();
        stall_detector.observe_event(&AgentEvent::Entry(TranscriptEntry::ToolResult {
            id,
            output,
            failed: has_failed,
        }))
    }

    #[test]
    fn only_failures_without_intervening_success_count_as_loop() {
        let mut stall_detector = StallDetector::new(None, false);
        for round in 0..20 {
            assert_eq!(
                simulate_tool_call(&mut stall_detector, "make test", true),
                None
            );
            assert_eq!(
                simulate_tool_call(&mut stall_detector, &format!("ls {round}"), true),
                None
            );
            assert_eq!(simulate_tool_call(&mut stall_detector, "edit", false), None);
        }
        let events: Vec<_> = (0..MAX_REPEATED_FAILURES)
            .map(|_| simulate_tool_call(&mut stall_detector, "make test", true))
            .collect();
        assert_matches!(&events[..], [None, .., None, Some(StallEvent::Stalled(_))]);
    }

    #[test]
    fn timeout_during_background_work_reports_idle_not_stalled() {
        let mut stall_detector = StallDetector::new(Some(MINUTE), false);
        stall_detector.observe_event(&AgentEvent::Waiting(Some("`make`".into())));
        assert_matches!(stall_detector.handle_timeout(), StallEvent::Idle(text) if text.contains("`make`"));
        stall_detector.observe_event(&AgentEvent::Waiting(None));
        assert_matches!(stall_detector.handle_timeout(), StallEvent::Stalled(_));
    }

    #[test]
    fn tool_call_extends_and_request_suspends_idle_timeout() {
        let mut stall_detector = StallDetector::new(Some(MINUTE), false);
        assert_eq!(
            stall_detector.get_deadline(),
            Some(stall_detector.last_activity + MINUTE)
        );
        let request = "r".to_owned();
        let text = String::new();
        stall_detector.observe_event(&AgentEvent::Permission { request, text });
        assert_eq!(stall_detector.get_deadline(), None);
        stall_detector.record_reply("r");
        start_tool_call(&mut stall_detector, "make");
        assert_eq!(
            stall_detector.get_deadline(),
            Some(stall_detector.last_activity + TOOL_TIMEOUT_FACTOR * MINUTE)
        );
        assert_matches!(stall_detector.handle_timeout(), StallEvent::Idle(_));
        assert_eq!(
            stall_detector.observe_event(&AgentEvent::Heartbeat),
            Some(StallEvent::Resumed)
        );
    }
}
