//! Inherited tags that identify a supervised process's descendants, even after reparenting.
//!
//! A tag is an `ENGINE.OWNER.TOKEN` entry in the environment variable `CANTATA_MARKS`, which also
//! retains the tags of outer engines. On Linux a tag also has a stamp: see [`super::table`].

use std::sync::LazyLock;

use uuid::Uuid;

use super::table;

const TAG_VARIABLE: &str = "CANTATA_MARKS";

static ENGINE_ID: LazyLock<String> = LazyLock::new(|| Uuid::new_v4().simple().to_string());

/// Identifies a process's owner by a hash of its name, which a later engine can recompute.
#[derive(Clone, Copy)]
pub(super) struct ProcessOwner(Uuid);

impl ProcessOwner {
    pub(super) fn from_name(name: &str) -> Self {
        Self(Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()))
    }

    pub(super) fn owns_process(self, pid: u32) -> bool {
        match table::read_stamp(pid) {
            Some(stamp) if stamp >> 32 == self.get_stamp_prefix() => true,
            _ => has_tag_containing(pid, &format!(".{}.", self.0.simple())),
        }
    }

    /// Returns 31 bits with the highest set, so a stamp is neither a plausible limit nor infinity.
    fn get_stamp_prefix(self) -> u64 {
        self.0.as_u64_pair().0 >> 34 | 1 << 30
    }
}

/// Identifies one supervised process and its descendants.
#[derive(Clone)]
pub(super) struct ProcessTag {
    text: String,
    stamp: u64,
}

impl ProcessTag {
    pub(super) fn new(owner: ProcessOwner) -> Self {
        let token = Uuid::new_v4();
        Self {
            text: format!("{}.{}.{}", *ENGINE_ID, owner.0.simple(), token.simple()),
            stamp: owner.get_stamp_prefix() << 32 | token.as_u64_pair().0 >> 32,
        }
    }

    pub(super) fn apply_to_command(&self, command: &mut std::process::Command) {
        let outer_tags = std::env::var(TAG_VARIABLE).unwrap_or_default();
        command.env(
            TAG_VARIABLE,
            format!("{outer_tags} {}", self.text).trim_start(),
        );
        table::set_stamp(command, self.stamp);
    }

    pub(super) fn matches_process(&self, pid: u32) -> bool {
        match table::read_stamp(pid) {
            Some(table::UNSTAMPED) => false,
            Some(stamp) if stamp == self.stamp => true,
            // A nested engine replaces the stamp, but retains the entry in `CANTATA_MARKS`.
            _ => has_tag_containing(pid, &self.text),
        }
    }
}

pub(super) fn is_from_this_engine(pid: u32) -> bool {
    has_tag_containing(pid, &ENGINE_ID)
}

fn has_tag_containing(pid: u32, substring: &str) -> bool {
    has_variable(pid, TAG_VARIABLE, substring)
}

/// Whether the initial environment of process `pid` has a variable `name` that contains
/// `substring`.
pub(super) fn has_variable(pid: u32, name: &str, substring: &str) -> bool {
    table::read_variable(pid, name).is_some_and(|value| value.contains(substring))
}
