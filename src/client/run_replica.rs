//! A client-side replica of a run's state, updated from the journal.

use super::Workspace;
use crate::base::id::RunId;
use crate::domain::run::{EventRecord, RunState};
use crate::ipc::journal::JournalReader;
use crate::ipc::{ErrorCode, UserError};

pub struct RunReplica {
    pub state: RunState,
    reader: JournalReader,
    /// Records that have been read but not yet passed to the caller.
    pending_records: Vec<EventRecord>,
}

impl RunReplica {
    /// Creates a replica of `run` at the current end of its journal.
    pub fn from_now(workspace: &Workspace, run: &RunId) -> Result<Self, UserError> {
        let (reader, state) =
            JournalReader::open_and_fold_journal(&workspace.store.get_journal_path(run))?;
        Ok(Self {
            state,
            reader,
            pending_records: Vec::new(),
        })
    }

    /// Creates a replica of `run` that replays its journal from the first event.
    pub fn from_start(workspace: &Workspace, run: &RunId) -> Result<Self, UserError> {
        let path = workspace.store.get_journal_path(run);
        let mut reader = JournalReader::new(&path);
        let pending_records = reader.read_new_records()?;
        let state = RunState::from_records(pending_records.first()).ok_or_else(|| {
            UserError::new(
                ErrorCode::Journal,
                format!(
                    "journal {} does not start with a `run_started` event",
                    path.display()
                ),
            )
        })?;
        Ok(Self {
            state,
            reader,
            pending_records,
        })
    }

    /// Applies the new records, calling `on_record` with each record and the state after it.
    pub fn apply_new_records(
        &mut self,
        mut on_record: impl FnMut(&RunState, &EventRecord),
    ) -> Result<(), UserError> {
        for record in std::mem::take(&mut self.pending_records)
            .into_iter()
            .chain(self.reader.read_new_records()?)
        {
            self.state.apply_record(&record);
            on_record(&self.state, &record);
        }
        Ok(())
    }
}
