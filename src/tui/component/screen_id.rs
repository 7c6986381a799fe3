//! Identifies the screens.

use crate::tui::style::action::GlobalAction;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ScreenId {
    Runs,
    Spec,
    Gaps,
    Plan,
    Agents,
    Inbox,
    Review,
    Trace,
}

impl ScreenId {
    pub const ALL: [Self; 8] = [
        Self::Runs,
        Self::Spec,
        Self::Gaps,
        Self::Plan,
        Self::Agents,
        Self::Inbox,
        Self::Review,
        Self::Trace,
    ];

    pub fn get_title(self) -> &'static str {
        match self {
            Self::Runs => "Runs",
            Self::Spec => "Spec",
            Self::Gaps => "Gaps",
            Self::Plan => "Plan",
            Self::Agents => "Agents",
            Self::Inbox => "Inbox",
            Self::Review => "Review",
            Self::Trace => "Trace",
        }
    }

    /// Returns the global action that switches to this screen.
    pub fn get_switch_action(self) -> GlobalAction {
        match self {
            Self::Runs => GlobalAction::Runs,
            Self::Spec => GlobalAction::Spec,
            Self::Gaps => GlobalAction::Gaps,
            Self::Plan => GlobalAction::Plan,
            Self::Agents => GlobalAction::Agents,
            Self::Inbox => GlobalAction::Inbox,
            Self::Review => GlobalAction::Review,
            Self::Trace => GlobalAction::Trace,
        }
    }
}
