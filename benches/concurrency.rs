//! Measures the engine's CPU cost with many concurrent tasks, by simulation:
//! `cargo bench --bench concurrency`.
//!
//! The real `decide` runs against a simulated clock. Turns take 5 to 15 minutes and report their
//! cost every 5 seconds. Checks take 1 minute, and 1 task in 20 fails its first check. A commit
//! takes 30 ms and other git steps 200 ms. Each event is serialized as for the journal.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use cantata::base::id::TaskId;
use cantata::domain::plan::{Plan, Task};
use cantata::domain::run::{StepResult, *};

fn main() {
    println!("at once  minutes  decisions  median     p99  of a core  journal  checks a task");
    for jobs in [50, 250, 500] {
        Simulation::new(jobs).run_simulation();
    }
}

struct Simulation {
    state: RunState,
    random: fastrand::Rng,
    now: Millis,
    /// Scheduled events, keyed by time and sequence number.
    event_queue: BTreeMap<(Millis, usize), ScheduledEvent>,
    sequence_number: usize,
    running: HashMap<ConcurrencyGroup, StepId>,
    /// The tasks whose checks fail until their next turn.
    failing_tasks: HashSet<TaskId>,
    check_count: usize,
    decision_times: Vec<Duration>,
    journal_bytes: usize,
}

enum ScheduledEvent {
    StepEnd(StepId, Step),
    CostReport(TaskId),
}

impl Simulation {
    /// Plans twice as many tasks as `jobs`, so that tasks start while others land.
    fn new(jobs: u32) -> Self {
        let tasks = (0..2 * jobs).map(|index| Task {
            files: vec![format!("src/{index}.rs")],
            ..Task::new(format!("t{index}").into(), "work")
        });
        let definition = Box::new(RunDefinition {
            checkout: "/checkout".into(),
            branch: None,
            base: "base".into(),
            plan: Plan {
                tasks: tasks.collect(),
                ..Plan::default()
            },
            plan_file: None,
            spec: None,
            settings: Settings {
                agent: "claude".into(),
                jobs,
                attempts: 3,
                checks: vec!["test".into()],
                ..Settings::default()
            },
        });
        let run = "concurrency".into();
        let event = Event::RunStarted { run, definition };
        Self {
            state: RunState::from_records(&[EventRecord {
                event,
                timestamp: 0,
            }])
            .expect("the records start with `RunStarted`"),
            random: fastrand::Rng::with_seed(1),
            now: 0,
            event_queue: BTreeMap::new(),
            sequence_number: 0,
            running: HashMap::new(),
            failing_tasks: HashSet::new(),
            check_count: 0,
            decision_times: Vec::new(),
            journal_bytes: 0,
        }
    }

    fn run_simulation(mut self) {
        self.submit_input(Input::Tick);
        while let Some(((now, _), event)) = self.event_queue.pop_first() {
            self.now = now;
            match event {
                ScheduledEvent::StepEnd(step_id, step)
                    if self.running.get(&step.get_group()) == Some(&step_id) =>
                {
                    let result = self.simulate_outcome(step);
                    self.submit_input(Input::StepEnded { step_id, result });
                }
                ScheduledEvent::StepEnd(..) => {}
                ScheduledEvent::CostReport(task) => {
                    let usd = now as f64 / 1e6;
                    self.submit_input(Input::Cost { task, usd });
                }
            }
        }
        assert_eq!(self.state.status, RunStatus::Finished);
        self.decision_times.sort();
        let decision_count = self.decision_times.len();
        let total_time = self.decision_times.iter().sum::<Duration>();
        println!(
            "{:7}  {:7.0}  {decision_count:9}  {:6.0?}  {:6.1?}  {:8.2}%  {:4} MB  {:13.1}",
            self.state.definition.settings.jobs,
            self.now as f64 / 60e3,
            self.decision_times[decision_count / 2],
            self.decision_times[decision_count * 99 / 100],
            100.0 * total_time.as_millis() as f64 / self.now as f64,
            self.journal_bytes / 1_000_000,
            self.check_count as f64 / self.state.tasks.len() as f64,
        );
    }

    fn submit_input(&mut self, input: Input) {
        let start = Instant::now();
        let decision = decide(&mut self.state, self.now, input).expect("the input is valid");
        self.journal_bytes += serde_json::to_vec(&decision.records)
            .expect("the records serialize")
            .len();
        self.decision_times.push(start.elapsed());
        for effect in decision.effects {
            match effect {
                Effect::Start { step_id, step } => self.start_step(step_id, step),
                Effect::Cancel(group) => drop(self.running.remove(&group)),
                _ => {}
            }
        }
    }

    fn start_step(&mut self, step_id: StepId, step: Step) {
        let duration = match &step {
            Step::Task(TaskStep::Turn { .. }) => self.random.u64(300_000..900_000),
            Step::Task(TaskStep::Check { .. }) | Step::Baseline { .. } => 60_000,
            Step::Task(TaskStep::Commit { .. }) => 30,
            _ => 200,
        };
        if let Step::Task(TaskStep::Turn { task, .. }) = &step {
            for delay in (5_000..duration).step_by(5_000) {
                self.schedule_event(delay, ScheduledEvent::CostReport(task.clone()));
            }
        }
        self.check_count += usize::from(matches!(step, Step::Task(TaskStep::Check { .. })));
        self.running.insert(step.get_group(), step_id);
        self.schedule_event(duration, ScheduledEvent::StepEnd(step_id, step));
    }

    fn schedule_event(&mut self, delay: Millis, event: ScheduledEvent) {
        self.sequence_number += 1;
        self.event_queue
            .insert((self.now + delay, self.sequence_number), event);
    }

    fn simulate_outcome(&mut self, step: Step) -> StepResult {
        let id = format!("{:040x}", self.random.u128(..));
        let commit = id.as_str().into();
        let tree = id.as_str().into();
        Ok(match step {
            Step::Task(TaskStep::Prepare { onto: base, .. }) => {
                let path = "/tree".into();
                let conflicts = Vec::new();
                let working_copy = WorkingCopy { path, base, tree };
                StepOutput::Prepared {
                    working_copy,
                    conflicts,
                }
            }
            Step::Task(TaskStep::Turn { task, .. }) => {
                if !self.failing_tasks.remove(&task) && self.random.u32(..20) == 0 {
                    self.failing_tasks.insert(task);
                }
                let summary = "Done.".into();
                let delivered_count = 0;
                StepOutput::TurnEnded(TurnOutcome::Finished {
                    summary,
                    delivered_count,
                })
            }
            Step::Task(TaskStep::Save { .. }) => {
                let work = Some((commit, "refs/saved".into()));
                StepOutput::Saved { tree, work }
            }
            Step::Task(TaskStep::Commit { work, .. }) => StepOutput::Committed(TaskCommit {
                commit,
                tree,
                hash: work.commit.as_str().into(),
                files: Vec::new(),
                discovered_commands: None,
                document: None,
            }),
            Step::Task(TaskStep::Check { task, .. }) if self.failing_tasks.contains(&task) => {
                let command = "test".into();
                let output = "failed".into();
                return Err(TaskFailure::from_check(command, output).into());
            }
            Step::Publish { .. } => StepOutput::Published,
            _ => StepOutput::Passed,
        })
    }
}
