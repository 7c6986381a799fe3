//! Text and JSON that several commands print.

pub(super) mod checklist;
pub(super) mod console;
pub(super) mod inbox_item;
pub(super) mod json;
pub(super) mod layout;
pub(super) mod report;
pub(super) mod validation;
