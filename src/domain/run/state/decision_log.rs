//! Queries about a run's decision log.

use crate::domain::run::{RecordedAnswer, RunState};

impl RunState {
    /// Returns the entries that no later entry supersedes, with their numbers.
    pub fn get_current_answers(&self) -> impl Iterator<Item = (usize, &RecordedAnswer)> {
        let superseded_numbers: Vec<usize> = self
            .decision_log
            .iter()
            .filter_map(|answer| answer.supersedes)
            .collect();
        (1..)
            .zip(&self.decision_log)
            .filter(move |(number, _)| !superseded_numbers.contains(number))
    }
}
