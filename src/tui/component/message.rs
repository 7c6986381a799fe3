//! The model's inputs (messages) and outputs (effects).

use std::path::PathBuf;
use std::time::Duration;

use super::dialog::Dialog;
use super::screen_id::ScreenId;
use crate::base::id::{RunId, TaskId};
use crate::client::stack::StackPlan;
use crate::client::{MessageLevel, RunDraft};
use crate::domain::run::{EventRecord, RunState};
use crate::ipc;
use crate::ipc::{EngineRequest, EngineResponse, UserError};
use crate::tui::jobs::{ScreenJob, ScreenJobResult};
use crate::tui::style::theme::Theme;

pub enum Message {
    Terminal(crossterm::event::Event),
    /// The state of a run was loaded from its journal.
    RunOpened(Box<RunState>),
    Records(RunId, Vec<EventRecord>),
    DraftOpened(Box<RunDraft>),
    /// A run draft was created from a brief.
    BriefDrafted(Box<RunDraft>),
    /// A pull request stack was planned or published.
    Stack(Box<StackPlan>),
    Connected,
    /// `to` is the screen that sent the request, or `None` for the application.
    Replied {
        to: Option<ScreenId>,
        request: Box<EngineRequest>,
        result: Result<EngineResponse, UserError>,
    },
    /// Any other engine message: pane content or search results.
    Engine(ipc::EngineMessage),
    JobFinished(ScreenJobResult),
    ThemeLoaded(Box<Theme>),
    /// A foreground shell or editor exited, with an optional notification text.
    ProgramExited(Option<String>),
    Error(UserError),
    /// Switches to a screen at startup, and selects the given task.
    Show(ScreenId, Option<TaskId>),
    /// A timer tick.
    Tick,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Handled by the model, and never returned from `Model::handle_message`.
    App(ScreenRequest),
    /// Requests are sent to the engine in effect order.
    Call {
        from: Option<ScreenId>,
        request: EngineRequest,
    },
    OpenRun(RunId),
    OpenPlan(PathBuf),
    /// With `quick`, the brief becomes a single task without a spec or a plan.
    DraftBrief {
        text: String,
        quick: bool,
    },
    /// File or git I/O. The jobs of one screen run sequentially, and all jobs complete before the
    /// TUI exits.
    Job(ScreenJob),
    /// Delivers the result to its screen after the delay.
    Timer(Duration, ScreenJobResult),
    PlanStack(RunId),
    PublishStack(Box<StackPlan>),
    LoadTheme(String),
    /// Suspends the TUI and runs the user's shell in the task's worktree.
    Shell(RunId, TaskId),
    /// Suspends the TUI and runs `$VISUAL` or `$EDITOR`, after pending jobs complete.
    Edit {
        path: PathBuf,
        line: usize,
    },
    Copy(String),
    /// Sends a desktop notification through the terminal.
    Notify(String),
    Quit,
}

/// A request that the model handles after the screen's handler returns.
#[derive(Debug, PartialEq)]
pub enum ScreenRequest {
    ShowToast(MessageLevel, String),
    OpenDialog(Dialog),
    Show(ScreenId, Option<TaskId>),
    /// Starts a run, prompting for any missing settings.
    Launch(Box<RunDraft>),
    /// Prompts for a description, and adds a task that depends on the given task.
    AddTask(Option<TaskId>),
    /// Accepts the run, or only the given task, after confirmation.
    Accept(Option<TaskId>),
    /// Rejects the run after confirmation.
    RejectRun,
    OpenSpec(PathBuf),
    /// Opens the run's plan as an editable draft. `None` closes the draft.
    Revise(Option<Box<RunDraft>>),
    /// Replaces the open draft with an edited one.
    UpdateDraft(Box<RunDraft>),
}
