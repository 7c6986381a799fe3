//! The exit codes of `docs/scripting.md`.

pub const EXIT_SUCCESS: i32 = 0;
/// A task failed, the run was stopped or paused, a request was rejected, or an answer is missing.
pub const EXIT_FAILURE: i32 = 1;
/// Invalid usage or input, or an internal error.
pub const EXIT_ERROR: i32 = 2;
/// The run is blocked on an inbox item.
pub const EXIT_WAITING: i32 = 3;
pub const EXIT_INTERRUPTED: i32 = 130;
