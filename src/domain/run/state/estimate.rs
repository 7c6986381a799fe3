//! An estimate of a run's remaining time, from the durations of its landed tasks.

use crate::domain::plan::Graph;
use crate::domain::run::DocumentKind;
use crate::domain::run::{Millis, RunState};

impl RunState {
    /// The number of agents that the open tasks can occupy at once. A generated plan counts as soon
    /// as it waits at its gate.
    pub fn count_parallel_tasks(&self) -> usize {
        let draft_plan = (self.find_writer(DocumentKind::Plan))
            .filter(|&index| self.tasks[index].is_open())
            .and_then(|index| self.get_generated_document(index)?.evaluated.plan.as_ref());
        let width = match draft_plan.and_then(|plan| Graph::new(plan).ok()) {
            Some(graph) => graph.compute_layers().iter().map(Vec::len).max(),
            None => {
                let is_open = |index: &&usize| self.tasks[**index].is_open();
                let layers = self.graph.compute_layers();
                layers
                    .iter()
                    .map(|layer| layer.iter().filter(is_open).count())
                    .max()
            }
        };
        width
            .unwrap_or(0)
            .min(self.definition.settings.jobs as usize)
    }

    /// Returns the estimated remaining time at `now`, or `None` if no task has landed or none is
    /// open.
    ///
    /// The landed tasks determine the actual duration of one estimated hour. The result is the
    /// larger of the critical path and the total remaining work divided by `jobs`.
    pub fn estimate_remaining_time(&self, now: Millis) -> Option<Millis> {
        let mut elapsed = 0.0;
        let mut hours = 0.0;
        for (index, task) in self
            .tasks
            .iter()
            .enumerate()
            .filter(|(index, task)| task.is_landed() && self.is_build_task(*index))
        {
            if let (Some(started), Some(ended)) = (task.metrics.started_at, task.metrics.ended_at) {
                elapsed += ended.saturating_sub(started) as f64;
                hours += self.graph.get_estimated_hours(index);
            }
        }
        let millis_per_hour = (hours > 0.0).then(|| elapsed / hours)?;
        let mut critical_path_ms = None::<f64>;
        let mut remaining_work_ms = 0.0;
        for (index, task) in self
            .tasks
            .iter()
            .enumerate()
            .filter(|(_, task)| task.is_open())
        {
            let estimated_ms = self.graph.get_estimated_hours(index) * millis_per_hour;
            let spent_ms = task.metrics.started_at.map_or(0.0, |started| {
                (now.saturating_sub(started) as f64).min(0.9 * estimated_ms)
            });
            critical_path_ms = Some(
                critical_path_ms
                    .unwrap_or_default()
                    .max(self.graph.get_remaining_hours(index) * millis_per_hour - spent_ms),
            );
            remaining_work_ms += estimated_ms - spent_ms;
        }
        Some(
            critical_path_ms?
                .max(remaining_work_ms / f64::from(self.definition.settings.jobs.max(1)))
                as Millis,
        )
    }
}
