//! Interaction that several commands share: prompts and progress.

pub(super) mod cockpit;
pub(super) mod document_run;
pub(super) mod progress;
pub(super) mod prompt;
