//! Seeded runs against a model of git, agents and a user, with a crash at any step.
//!
//! `CANTATA_SIMULATIONS=100000 cargo test --release --lib simulation` runs more seeds, and
//! `CANTATA_FIRST_SEED=N` skips those below N. `CANTATA_SEED=N` prints the journal of one seed.

mod environment;
mod generators;
mod invariants;
mod user;

use fastrand::Rng;

use super::*;
use environment::SimulatedEnvironment;
use generators::generate_definition;

#[test]
fn seeded_runs_keep_invariants_and_finish() {
    let read_env_number = |name: &str| {
        std::env::var(name)
            .ok()
            .and_then(|value| value.parse::<u64>().ok())
    };
    let seeds = match read_env_number("CANTATA_SEED") {
        Some(seed) => seed..seed + 1,
        None => {
            read_env_number("CANTATA_FIRST_SEED").unwrap_or(0)
                ..read_env_number("CANTATA_SIMULATIONS").unwrap_or(300)
        }
    };
    let mut seen_events = std::collections::BTreeSet::new();
    for seed in seeds.clone() {
        let mut simulation = Simulation::new(seed);
        simulation.run_to_completion();
        for record in simulation.journal.iter().filter(|_| seed < 300) {
            let json = serde_json::to_value(record).unwrap();
            seen_events.insert(json["event"].as_str().unwrap().to_owned());
        }
    }
    let rare_events = [
        "displaced",
        "rewound",
        "commit_failed",
        "gate_approved",
        "step_delayed",
        "accept_refused",
        "reopened",
        "messages_heard",
        "task_continued",
        "detached",
        "restarted",
        "reassigned",
        "taken_over",
        "validated",
        "gate_reopened",
        "feedback_taken",
        "vouched",
        "check_flaky",
        "check_edits_adopted",
    ];
    for event in rare_events
        .iter()
        .filter(|_| seeds.start == 0 && seeds.end >= 300)
    {
        assert!(seen_events.contains(*event), "no seed reached `{event}`");
    }
}

#[test]
fn revised_gates_cause_no_deadlock_or_truncated_accept() {
    for seed in [24240, 24551, 30393, 35512, 42958, 46034, 54796, 58914] {
        Simulation::new(seed).run_to_completion();
    }
}

#[test]
fn task_that_loses_verify_only_leaves_the_queue() {
    Simulation::new(8324).run_to_completion();
}

#[test]
fn run_stays_running_while_baseline_waits_for_final_check() {
    Simulation::new(4833).run_to_completion();
}

#[test]
fn manual_retry_with_overlapping_files_finishes() {
    Simulation::new(8552).run_to_completion();
}

#[test]
fn takeover_at_usage_limit_terminates() {
    Simulation::new(21936).run_to_completion();
}

#[test]
fn plan_revision_causes_no_file_lock_deadlock() {
    Simulation::new(74813).run_to_completion();
}

#[test]
fn proposed_run_starts_no_step_before_approval() {
    let mut approved_count = 0;
    for seed in 0..150 {
        let mut simulation = Simulation::new(seed);
        if let Event::RunStarted { definition, .. } = &mut simulation.journal[0].event {
            definition.settings.workflow.proposed = true;
        }
        simulation.state = RunState::from_records(&simulation.journal).unwrap();
        simulation.submit_input(Input::Tick);
        for _ in 0..seed % 12 {
            simulation.submit_random_action();
        }
        simulation.run_to_completion();
        let mut start_item_id = None;
        for record in &simulation.journal {
            match &record.event {
                Event::ItemOpened { item } if item.subject == InboxSubject::Start => {
                    start_item_id = Some(&item.id)
                }
                Event::ItemClosed {
                    item,
                    resolution: Resolution::Approved,
                } if start_item_id == Some(item) => {
                    approved_count += 1;
                    break;
                }
                Event::StepStarted { step } => {
                    assert!(matches!(step, Step::Publish { .. }), "{seed}: {step:?}")
                }
                _ => {}
            }
        }
    }
    assert!(approved_count > 75, "only {approved_count} were approved");
}

#[test]
fn merge_queue_limits_speculation_to_64_commits() {
    for seed in 0..3 {
        let mut simulation = Simulation::new(seed);
        if let Event::RunStarted { definition, .. } = &mut simulation.journal[0].event {
            generators::set_independent_tasks(definition, 80);
        }
        simulation.state = RunState::from_records(&simulation.journal).unwrap();
        simulation.environment.is_reliable = true;
        simulation.submit_input(Input::Tick);
        let is_check =
            |(_, step): &(StepId, Step)| matches!(step, Step::Task(TaskStep::Check { .. }));
        while let Some(index) = simulation.running.iter().position(|entry| !is_check(entry)) {
            simulation.complete_step(index);
        }
        assert_eq!(simulation.state.merge_queue.len(), 80);
        assert_eq!(simulation.running.len(), 64);
        simulation.environment.is_reliable = false;
        simulation.run_to_completion();
    }
}

struct Simulation {
    seed: u64,
    rng: Rng,
    now: Millis,
    state: RunState,
    journal: Vec<EventRecord>,
    /// The steps that the simulated engine is executing.
    running: Vec<(StepId, Step)>,
    environment: SimulatedEnvironment,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let environment = SimulatedEnvironment::new(rng.fork());
        let definition = Box::new(generate_definition(&mut rng, &environment));
        let journal = vec![EventRecord {
            event: Event::RunStarted {
                run: "sim".into(),
                definition,
            },
            timestamp: 0,
        }];
        let state = RunState::from_records(&journal).unwrap();
        Self {
            seed,
            rng,
            now: 0,
            state,
            journal,
            running: Vec::new(),
            environment,
        }
    }

    fn run_to_completion(&mut self) {
        self.submit_input(Input::Tick);
        let random_action_percent = self.rng.u32(0..30);
        for _ in 0..self.rng.u32(0..250) {
            match self.rng.u32(0..100) {
                0..=1 => self.crash_engine(),
                roll if roll < 2 + random_action_percent => self.submit_random_action(),
                _ if self.advance_engine() => {}
                _ => self.unblock_run(),
            }
        }
        self.environment.is_reliable = true;
        for _ in 0..5_000 {
            if self.advance_engine() {
                continue;
            }
            if self.state.mode == RunMode::Rejected || self.is_all_accepted() {
                self.check_fold();
                return invariants::check_final_state(&self.state, &self.environment);
            }
            self.unblock_run();
        }
        panic!("the run cannot be finished");
    }

    fn is_all_accepted(&self) -> bool {
        self.state
            .tasks
            .iter()
            .all(|task| matches!(task.stage, TaskStage::Done | TaskStage::Cancelled))
    }

    fn submit_input(&mut self, input: Input) {
        self.now += 1;
        let previous_state = self.state.clone();
        self.environment.record_input(&self.state, &input);
        let Ok(decision) = decide(&mut self.state, self.now, input) else {
            return assert_eq!(previous_state, self.state, "a refusal changed the state");
        };
        if std::env::var_os("CANTATA_SEED").is_some() {
            decision
                .records
                .iter()
                .for_each(|record| println!("{}", serde_json::to_string(record).unwrap()));
        }
        for effect in decision.effects {
            match effect {
                Effect::Start { step_id, step } => {
                    assert!(
                        self.running
                            .iter()
                            .all(|(_, other)| other.get_group() != step.get_group())
                    );
                    self.running.push((step_id, step));
                }
                Effect::Cancel(group) => {
                    if let Some(index) = self
                        .running
                        .iter()
                        .position(|(_, step)| step.get_group() == group)
                    {
                        let (step_id, step) = self.running.remove(index);
                        self.interrupt_step(&previous_state, step_id, &step);
                    }
                }
                Effect::Release(task) => self.environment.release_worktree(&task),
                Effect::Reply { .. } | Effect::DeliverMessages(_) => {}
            }
        }
        invariants::check_decision(&self.state, &decision.records);
        self.environment.record_events(&decision.records);
        self.journal.extend(decision.records);
        invariants::check_invariants(&self.state, &self.environment, &self.journal, self.now);
    }

    /// Simulates an interrupted `step`, which may have done all or none of its work.
    fn interrupt_step(&mut self, state: &RunState, step_id: StepId, step: &Step) {
        let is_running = state
            .steps
            .running
            .values()
            .any(|(running_id, _)| *running_id == step_id);
        if is_running && self.rng.bool() {
            let _ = self.environment.execute_step(state, step);
        }
    }

    /// Completes one step or advances the clock. Returns false if only a user action can advance
    /// the run.
    fn advance_engine(&mut self) -> bool {
        let is_blocked = |step: &Step| matches!(step, Step::Task(TaskStep::Turn { task, .. }) if self.state.is_agent_blocked(task));
        let unblocked_indexes: Vec<usize> = (0..self.running.len())
            .filter(|&index| !is_blocked(&self.running[index].1))
            .collect();
        let Some(index) = self.rng.choice(unblocked_indexes) else {
            let wakeup = self.state.get_next_wakeup(self.now);
            self.now = wakeup.unwrap_or(self.now);
            self.submit_input(Input::Tick);
            return wakeup.is_some() || self.state.is_busy();
        };
        let (step_id, step) = self.running[index].clone();
        if let Step::Task(TaskStep::Turn { task, .. }) = &step {
            if !self.environment.is_reliable && self.rng.u32(0..10) == 0 {
                let subject = InboxSubject::Permission {
                    request: self.now.to_string(),
                };
                self.submit_input(Input::AgentAsked {
                    step_id,
                    text: "May I?".into(),
                    subject,
                });
                return true;
            }
            if !self.environment.is_reliable && self.rng.u32(0..12) == 0 {
                let reason = "is idle".to_owned();
                if self.rng.bool() {
                    self.submit_input(Input::Stalled {
                        step_id,
                        reason: Some(reason),
                    });
                } else {
                    self.running.remove(index);
                    self.submit_input(Input::StepEnded {
                        step_id,
                        result: Ok(StepOutput::TurnEnded(TurnOutcome::Stalled { reason })),
                    });
                }
                return true;
            }
            let spent_usd = self.state.tasks[self.state.graph.get_index(task).unwrap()]
                .session
                .conversation_usd;
            self.submit_input(Input::Cost {
                task: task.clone(),
                usd: spent_usd + 1.0,
            });
        }
        if let Some(index) = self
            .running
            .iter()
            .position(|(running_id, _)| *running_id == step_id)
        {
            self.complete_step(index);
        }
        true
    }

    fn complete_step(&mut self, index: usize) {
        let (step_id, step) = self.running.remove(index);
        let result = self.environment.execute_step(&self.state, &step);
        self.submit_input(Input::StepEnded { step_id, result });
    }

    fn crash_engine(&mut self) {
        let state = self.state.clone();
        for (step_id, step) in std::mem::take(&mut self.running) {
            self.interrupt_step(&state, step_id, &step);
        }
        assert_eq!(RunState::from_records(&self.journal).unwrap(), self.state);
        self.submit_input(Input::Recover);
        let has_running_turn = self
            .running
            .iter()
            .any(|(_, step)| matches!(step, Step::Task(TaskStep::Turn { .. })));
        assert!(
            self.state
                .tasks
                .iter()
                .all(|task| task.session.attached_count == 0)
        );
        assert!(
            !has_running_turn
                && !self
                    .state
                    .get_task_statuses()
                    .contains(&TaskStatus::Working),
            "a crash restarted an agent"
        );
    }

    fn check_fold(&self) {
        let text = serde_json::to_string(&self.journal).unwrap();
        let records: Vec<EventRecord> = serde_json::from_str(&text).unwrap();
        assert_eq!(RunState::from_records(&records).unwrap(), self.state);
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("reproduce with CANTATA_SEED={}", self.seed);
        }
    }
}
