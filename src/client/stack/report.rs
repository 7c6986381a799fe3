//! Formats a stack plan as text, for the CLI and the TUI.

use std::fmt;

use super::{StackAction, StackEntry, StackPlan};
use crate::base::text::{format_count, strip_control_characters};

impl fmt::Display for StackPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let push_count = self
            .entries
            .iter()
            .filter(|entry| entry.push.is_some())
            .count();
        let branch_noun = if push_count == 1 {
            "branch"
        } else {
            "branches"
        };
        let new_entries = self
            .entries
            .iter()
            .filter(|entry| entry.action == StackAction::Open);
        let noun = if self.draft { "draft" } else { "pull request" };
        let pull_request_count = format_count(new_entries.count(), noun);
        let destination = format!("{} ({})", self.remote, self.forge);
        let mut lines = vec![match (self.has_work(), self.published) {
            (false, _) => format!("There is nothing to send to {destination}."),
            (_, false) => {
                format!(
                    "This will push {push_count} {branch_noun} to {destination}, and open {pull_request_count}."
                )
            }
            (_, true) => {
                format!(
                    "Pushed {push_count} {branch_noun} to {destination}, and opened {pull_request_count}."
                )
            }
        }];
        lines.extend(self.notes.iter().map(|note| format!("! {note}")));
        lines.push(String::new());
        lines.extend(
            self.entries
                .iter()
                .flat_map(|entry| entry.format_lines(self.published)),
        );
        f.write_str(&strip_control_characters(&lines.join("\n")))
    }
}

impl StackEntry {
    fn format_lines(&self, is_published: bool) -> Vec<String> {
        let label = match (self.action, is_published) {
            (StackAction::Open, false) => "open",
            (StackAction::Open, true) => "opened",
            (StackAction::Restack, false) => "restack",
            (StackAction::Restack, true) => "restacked",
            (StackAction::Update, false) => "update",
            (StackAction::Update, true) => "updated",
            (StackAction::Unchanged, _) => "unchanged",
            (StackAction::Merged, _) => "merged",
            (StackAction::Closed, _) => "closed",
            (StackAction::Diverged, _) => "not updated",
            (StackAction::Blocked, _) => "held",
        };
        let mut header_line = format!("{label:10} {}", self.branch);
        if let Some(commit) = &self.commit {
            header_line += &format!(" {} → {}", commit.to_short_hash(), self.base);
        }
        let unchecked_warning = (self.push.is_some() && !self.as_checked)
            .then(|| "! its tree is not the one that was checked".to_owned());
        let blocker = self.blocker.as_ref().map(|reason| format!("! {reason}"));
        let detail_lines = [self.url.clone(), unchecked_warning, blocker]
            .into_iter()
            .flatten();
        let detail_lines = detail_lines.map(|line| format!("{:10} {line}", ""));
        [header_line].into_iter().chain(detail_lines).collect()
    }
}
