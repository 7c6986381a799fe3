//! Applies the wait policy to a running session, and reports the wait as events.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::jobs::ShellJobs;
use super::{Decision, TaskKind, WaitPolicy, format_tasks};
use crate::base::transcript::TranscriptEntry;
use crate::config::agent::AgentKind;
use crate::infra::agent::transport::ProtocolSession;
use crate::infra::agent::{AgentEvent, TurnExit, TurnRequest};
use crate::infra::process::Process;

/// The CPU usage threshold of an idle agent CLI, in percent of one core. One clock tick per second
/// is one percent.
const IDLE_CPU_PERCENT: u64 = 3;

pub(crate) struct Supervisor {
    pub jobs: ShellJobs,
    policy: WaitPolicy,
    /// The value of the last [`AgentEvent::Waiting`].
    reported_tasks: Option<String>,
    sample_interval: Option<Duration>,
    /// When the processor time was last sampled, and its value in clock ticks.
    last_sample: (Instant, u64),
}

impl Supervisor {
    pub(crate) fn new(kind: AgentKind, turn: &TurnRequest) -> Self {
        Self {
            jobs: ShellJobs::new(kind),
            policy: WaitPolicy::new(turn.background_timeout),
            reported_tasks: None,
            sample_interval: turn.cpu_sample_interval,
            last_sample: (Instant::now(), 0),
        }
    }

    pub(crate) async fn poll_session(
        &mut self,
        session: &mut impl ProtocolSession,
        process: &Process,
        events: &mpsc::Sender<AgentEvent>,
    ) -> Decision {
        let mut tasks = session.list_background_tasks();
        let decision = if !matches!(session.get_turn_exit(), Some(TurnExit::Finished { .. })) {
            self.policy.record_activity();
            tasks.retain(|task| task.kind == TaskKind::Subagent);
            Decision::Continue
        } else if session.is_notification_pending() {
            return Decision::Wait;
        } else {
            self.policy
                .record_ended_tasks(self.jobs.remove_ended_jobs(process).await);
            tasks.extend(self.jobs.list_tasks());
            self.policy.decide_next_action(&tasks, Instant::now())
        };
        let awaited_tasks = (!tasks.is_empty()).then(|| format_tasks(&tasks));
        let mut new_events = Vec::new();
        let mut add_notice =
            |text| new_events.push(AgentEvent::Entry(TranscriptEntry::Notice { text }));
        match (&decision, &awaited_tasks) {
            (Decision::Prompt(text), _) => add_notice(text.clone()),
            (Decision::Wait, Some(tasks)) if awaited_tasks != self.reported_tasks => {
                add_notice(format!("Waiting for {tasks} in the background."));
            }
            _ => {}
        }
        if awaited_tasks != self.reported_tasks {
            self.reported_tasks.clone_from(&awaited_tasks);
            new_events.push(AgentEvent::Waiting(awaited_tasks));
        }
        if decision == Decision::Wait
            && (self.policy.is_wait_recent(Instant::now()) || self.detect_cpu_use(process).await)
        {
            new_events.push(AgentEvent::Heartbeat);
        }
        for event in new_events {
            let _ = events.send(event).await;
        }
        decision
    }

    /// Whether a sample is due and its CPU usage exceeds `IDLE_CPU_PERCENT`.
    async fn detect_cpu_use(&mut self, process: &Process) -> bool {
        let (sampled_at, previous_ticks) = self.last_sample;
        let elapsed = sampled_at.elapsed();
        if self
            .sample_interval
            .is_none_or(|interval| elapsed < interval)
        {
            return false;
        }
        let ticks = process.read_cpu_ticks().await;
        self.last_sample = (Instant::now(), ticks);
        ticks.abs_diff(previous_ticks) > IDLE_CPU_PERCENT * elapsed.as_secs().max(1)
    }
}
