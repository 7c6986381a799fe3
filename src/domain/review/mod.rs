//! Diffs for review, and the user's comments on them. This module does no I/O.

mod diff;
mod notes;
mod test_reduction;
#[cfg(test)]
mod tests;

pub use diff::{Diff, DiffLine, DiffLineKind, DiffPosition, FileDiff};
pub use notes::{Comment, ReviewEdit, ReviewState, format_comments};
pub use test_reduction::{ReductionKind, TestReduction, find_test_reductions};
