//! The sections and actions of a keymap.
//!
//! Users' keymap files contain the variant names in kebab case, so renaming a variant is a breaking
//! change.

use std::fmt;

use strum::{Display, EnumString, IntoStaticStr};

/// A table of a keymap file.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum KeymapSection {
    Global,
    Move,
    Runs,
    Inbox,
    Spec,
    Editor,
    Gaps,
    Plan,
    Agents,
    Attached,
    Talking,
    Review,
    Trace,
}

impl KeymapSection {
    /// Returns the section's name in a keymap file.
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Parses `name` as an action of this section's action type.
    pub fn parse_action(self, name: &str) -> Result<Action, strum::ParseError> {
        match self {
            Self::Global => name.parse().map(Action::Global),
            Self::Move => name.parse().map(Action::Navigation),
            Self::Runs => name.parse().map(Action::Runs),
            Self::Spec | Self::Editor => name.parse().map(Action::Spec),
            Self::Gaps => name.parse().map(Action::Gaps),
            Self::Plan => name.parse().map(Action::Plan),
            Self::Agents | Self::Attached | Self::Talking => name.parse().map(Action::Agents),
            Self::Inbox => name.parse().map(Action::Inbox),
            Self::Review => name.parse().map(Action::Review),
            Self::Trace => name.parse().map(Action::Trace),
        }
    }
}

/// Defines [`Action`] with one variant and one `From` conversion per action type.
macro_rules! define_action {
    ($($variant:ident($action_type:ty),)*) => {
        /// An action of any section.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Action {
            $($variant($action_type),)*
        }

        impl Action {
            /// Returns the action's name in a keymap file.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant(action) => action.into(),)*
                }
            }
        }

        $(impl From<$action_type> for Action {
            fn from(action: $action_type) -> Self {
                Self::$variant(action)
            }
        })*
    };
}

define_action! {
    Global(GlobalAction),
    Navigation(NavigationAction),
    Runs(RunsAction),
    Spec(SpecAction),
    Gaps(GapsAction),
    Plan(PlanAction),
    Agents(AgentsAction),
    Inbox(InboxAction),
    Review(ReviewAction),
    Trace(TraceAction),
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// The actions of the `[global]` section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum GlobalAction {
    Runs,
    Spec,
    Gaps,
    Plan,
    Agents,
    Inbox,
    Review,
    Trace,
    NextDecision,
    Pause,
    Accept,
    Stack,
    AddTask,
    Stop,
    Decisions,
    Reject,
    Theme,
    Notifications,
    Palette,
    Help,
    Quit,
}

/// The actions of the `[move]` section, which all screens and lists share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum NavigationAction {
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Top,
    Bottom,
}

/// The actions of the `[runs]` section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum RunsAction {
    Open,
    Brief,
    OpenFile,
    Refresh,
}

/// The actions of the `[spec]` and `[editor]` sections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum SpecAction {
    Resolve,
    Approve,
    Type,
    StopTyping,
    Save,
    Search,
    NextMatch,
    PreviousMatch,
    ClearSearch,
    Outline,
    Jump,
    ExternalEditor,
    Undo,
    Redo,
    Copy,
    Cut,
    Paste,
    Revert,
}

/// The actions of the `[gaps]` section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum GapsAction {
    Apply,
    Cancel,
    Open,
    Fix,
    Waive,
    Undo,
}

/// The actions of the `[plan]` section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum PlanAction {
    Watch,
    Revise,
    Return,
    Approve,
    Save,
    Edit,
    Undo,
    Redo,
    SwitchView,
    Find,
    Add,
    Link,
    Unlink,
    Split,
    Remove,
    Gate,
    Zoom,
    Back,
    PanLeft,
    PanDown,
    PanUp,
    PanRight,
}

/// The actions of the `[agents]`, `[attached]` and `[talking]` sections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum AgentsAction {
    Decide,
    Attach,
    TakeOver,
    Detach,
    Zoom,
    Back,
    Search,
    NextMatch,
    PreviousMatch,
    Copy,
    Message,
    Send,
    PageUp,
    PageDown,
    Retry,
    CheckAsIs,
    Stop,
    Shell,
    AddAfter,
}

/// The actions of the `[inbox]` section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum InboxAction {
    Approve,
    Answer,
    Deny,
    AllowForRun,
    Shell,
    CheckAsIs,
    Watch,
    Complete,
    Undo,
    Verdicts,
}

/// The actions of the `[review]` section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum ReviewAction {
    Focus,
    Back,
    Split,
    NextFile,
    PreviousFile,
    NextHunk,
    PreviousHunk,
    NextFlag,
    PreviousFlag,
    Seen,
    Comment,
    DeleteComment,
    Send,
    AcceptTask,
    Decide,
    RejectTask,
    RejectRun,
    Shell,
}

/// The actions of the `[trace]` section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum TraceAction {
    Validate,
    FollowUp,
    Open,
    Spec,
    NextOpen,
    Focus,
}
