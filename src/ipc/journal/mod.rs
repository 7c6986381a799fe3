//! Storage for a repository's runs: journals, and the output of agents and checks.

mod file;
mod logs;
mod quota;
mod store;

pub use file::{Error, JournalReader, JournalWriter};
pub use logs::{CommandResult, LogSegment, SegmentKind, SegmentWriter, TaskLog};
pub use store::RunStore;

use std::time::SystemTime;

use crate::domain::run::Millis;

/// The current time in milliseconds since the Unix epoch, as stored in journals.
pub fn get_timestamp() -> Millis {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    since_epoch.map_or(0, |duration| duration.as_millis() as Millis)
}
