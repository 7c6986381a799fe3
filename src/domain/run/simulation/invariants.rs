//! Invariants that must hold after every decision, evaluated against the simulated environment.

use super::environment::{SimulatedEnvironment, compute_tree_id};
use super::user::REPLACEMENT;
use crate::domain::plan::have_overlapping_files;
use crate::domain::run::*;

pub(super) fn check_invariants(
    state: &RunState,
    environment: &SimulatedEnvironment,
    journal: &[EventRecord],
    now: Millis,
) {
    check_landed_commits(state, environment);
    check_work(state, environment);
    check_agents(state, journal);
    check_concurrency(state);
    let is_blocked = state.status == RunStatus::Failed
        && state.mode == RunMode::Active
        && state.inbox.items.is_empty();
    assert!(!is_blocked, "the run has failed with nothing in the inbox");
    let is_idle = state.steps.running.is_empty() && state.get_next_wakeup(now).is_none();
    let is_attached = state
        .tasks
        .iter()
        .any(|task| task.session.attached_count > 0);
    assert!(
        is_attached || !(is_idle && state.status == RunStatus::Running),
        "the run hangs"
    );
    let only_validates = state.steps.running.len() == 1 && state.is_validating();
    let is_idle = is_idle || (only_validates && state.get_next_wakeup(now).is_none());
    assert!(
        !(is_idle && state.pending_accept.is_some()),
        "an accept hangs"
    );
}

/// Asserts that no task starts behind a closed gate, and that only a replayed task is enqueued
/// while a client is attached.
pub(super) fn check_decision(state: &RunState, records: &[EventRecord]) {
    for record in records {
        if let Event::StepStarted {
            step:
                Step::Task(TaskStep::Prepare {
                    task,
                    built_on: Some(_),
                    ..
                }),
        } = &record.event
        {
            let index = state.graph.get_index(task).unwrap();
            let is_open =
                |gate: usize| state.tasks[gate].is_landed() || state.tasks[gate].is_replaying();
            assert!(
                state.get_barriers(index).all(is_open),
                "{task} started behind a closed gate"
            );
        }
        if let Event::Task(TaskEvent::Queued { task }) = &record.event {
            let task_state = &state.tasks[state.graph.get_index(task).unwrap()];
            assert!(
                task_state.session.attached_count == 0
                    || task_state.commit.replay_revision.is_some(),
                "{task} was queued while attached"
            );
        }
    }
}

/// Asserts that the landed commits are linear, one for each task, each checked and approved at its
/// gate.
fn check_landed_commits(state: &RunState, environment: &SimulatedEnvironment) {
    let mut parent = &state.history.base;
    for (position, &index) in state.history.landed.iter().enumerate() {
        let task = state.get_task(index);
        let commit = state.tasks[index].get_landed_commit().unwrap();
        let tree = environment.get_tree(commit);
        assert_eq!(environment.commits[commit].0.as_ref(), Some(parent));
        assert!(
            !state.history.landed[..position].contains(&index),
            "{} landed twice",
            task.id
        );
        let settings = &state.definition.settings;
        let task_checks = state.history.landed[..=position]
            .iter()
            .flat_map(|&task| &state.get_task(task).checks);
        for command in settings.checks.iter().chain(task_checks) {
            assert!(
                environment
                    .passed
                    .contains(&(compute_tree_id(tree), command.clone()))
                    || settings.retired_checks.contains(command)
                    || command == REPLACEMENT,
                "{} landed without passing `{command}`",
                task.id
            );
        }
        assert_eq!(
            tree.get(&task.id),
            environment.latest_versions.get(&task.id),
            "{} landed without its newest work",
            task.id
        );
        assert!(
            environment
                .undelivered_messages
                .get(&task.id)
                .is_none_or(Vec::is_empty),
            "{} landed without receiving a message",
            task.id
        );
        let is_approved = environment
            .approved
            .contains(&format!("{}@{}", task.id, tree[&task.id]));
        assert!(
            !task.gate || is_approved,
            "{} passed a closed gate",
            task.id
        );
        for &dependency in state.graph.get_parents(index) {
            let dependency = state.get_task(dependency);
            assert!(
                environment.get_tree(parent).contains_key(&dependency.id)
                    || environment.verified.contains(&dependency.id)
            );
        }
        parent = commit;
    }
}

/// Asserts that the newest work of every task is saved, or marked dirty.
fn check_work(state: &RunState, environment: &SimulatedEnvironment) {
    for (index, task) in state
        .tasks
        .iter()
        .enumerate()
        .filter(|(_, task)| !task.worktree.is_dirty)
    {
        let id = &state.get_task(index).id;
        let saved = task
            .commit
            .work
            .as_ref()
            .and_then(|work| environment.get_tree(&work.commit).get(id));
        // An accept that a crash interrupted may have delivered the work, so its replay is empty.
        let saved = saved.or(environment
            .get_tree(&environment.user_branch)
            .get(id)
            .filter(|_| environment.latest_versions.contains_key(id)));
        assert_eq!(
            saved,
            environment.latest_versions.get(id),
            "work of {id} is lost"
        );
    }
}

/// At most `check_jobs` steps run checks, and a retry runs alone.
fn check_concurrency(state: &RunState) {
    let steps: Vec<&Step> = state.get_check_steps().collect();
    let is_retry = |step: &&Step| matches!(step, Step::Task(TaskStep::Check { retry_of, .. }) if retry_of.is_some());
    let limit = if steps.iter().any(is_retry) {
        1
    } else {
        state.definition.settings.get_check_jobs()
    };
    assert!(
        steps.len() <= limit,
        "{} checks run concurrently",
        steps.len()
    );
}

fn check_agents(state: &RunState, journal: &[EventRecord]) {
    let is_turn_running =
        |&index: &usize| matches!(state.get_step(index), Some(TaskStep::Turn { .. }));
    let running_tasks: Vec<usize> = (0..state.tasks.len()).filter(is_turn_running).collect();
    assert!(running_tasks.is_empty() || matches!(state.mode, RunMode::Active | RunMode::Paused));
    for (index, task) in state.tasks.iter().enumerate() {
        let is_running = running_tasks.contains(&index) || state.merge_queue.contains(&index);
        assert!(
            !(task.session.is_paused && is_running),
            "a paused task continues"
        );
    }
    let may_overlap = |index: usize| {
        let is_retry = |record: &EventRecord| matches!(&record.event, Event::Task(TaskEvent::TaskRetried { task, .. }) if *task == state.get_task(index).id);
        state.tasks[index].attempts.has_submitted
            || state.definition.plan_file.is_some()
            || journal.iter().any(is_retry)
    };
    for (position, &first) in running_tasks.iter().enumerate() {
        for &second in &running_tasks[..position] {
            // A replay, a manual retry or a plan revision can make two started tasks declare the
            // same file.
            let has_conflict =
                have_overlapping_files(state.get_task(first), state.get_task(second))
                    && !may_overlap(first)
                    && !may_overlap(second);
            assert!(!has_conflict, "two running tasks lock the same file");
        }
    }
}

pub(super) fn check_final_state(state: &RunState, environment: &SimulatedEnvironment) {
    assert!(state.steps.running.is_empty() && state.merge_queue.is_empty());
    assert!(
        state.history.published_tip.is_none()
            || state.history.published_tip == environment.run_branch
    );
    for (index, task) in state.tasks.iter().enumerate() {
        let id = &state.get_task(index).id;
        if task.stage == TaskStage::Done && !environment.was_reset {
            assert_eq!(
                environment.get_tree(&environment.user_branch).get(id),
                environment.latest_versions.get(id)
            );
        }
        assert!(!task.worktree.is_held, "{id} keeps its worktree");
    }
}
