//! Executes the model's effects outside the event loop.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::connection;
use super::connection::{ConnectionCommand, JournalFollower};
use super::terminal::TerminalGuard;
use crate::client::stack::{StackOptions, StackPlan};
use crate::client::{SettingsOverrides, Workspace};
use crate::ipc::UserError;
use crate::tui::component::message::{Effect, Message};
use crate::tui::jobs::ScreenJob;
use crate::tui::style::customization;

pub(super) struct EffectRunner {
    workspace: Workspace,
    message_sender: mpsc::Sender<Message>,
    commands: mpsc::UnboundedSender<ConnectionCommand>,
    connection_task: JoinHandle<()>,
    /// The most recent job of each screen.
    jobs: HashMap<Discriminant<ScreenJob>, JoinHandle<()>>,
    stack_task: Option<JoinHandle<()>>,
}

impl EffectRunner {
    pub(super) fn new(workspace: Workspace, message_sender: mpsc::Sender<Message>) -> Self {
        let (commands, command_receiver) = mpsc::unbounded_channel();
        let connection_task = tokio::spawn(connection::run_connection_actor(
            workspace.clone(),
            command_receiver,
            message_sender.clone(),
        ));
        Self {
            workspace,
            message_sender,
            commands,
            connection_task,
            jobs: HashMap::new(),
            stack_task: None,
        }
    }

    pub(super) fn follow_run(&self, follower: JournalFollower) {
        let _ = self
            .commands
            .send(ConnectionCommand::Follow(Box::new(follower)));
    }

    pub(super) fn execute_effect(&mut self, effect: Effect, terminal: &mut TerminalGuard) {
        match effect {
            Effect::Call { from, request } => {
                _ = self
                    .commands
                    .send(ConnectionCommand::Call { from, request })
            }
            Effect::OpenRun(run) => _ = self.commands.send(ConnectionCommand::Open(run)),
            Effect::OpenPlan(path) => {
                self.spawn_operation(None, move |workspace| {
                    Ok(Message::DraftOpened(Box::new(workspace.draft_plan(
                        &path,
                        None,
                        &SettingsOverrides::default(),
                    )?)))
                });
            }
            Effect::DraftBrief { text, quick } => {
                let create_draft = if quick {
                    Workspace::draft_quick_run
                } else {
                    Workspace::draft_brief
                };
                self.spawn_operation(None, move |workspace| {
                    Ok(Message::BriefDrafted(Box::new(create_draft(
                        workspace,
                        &text,
                        None,
                        &SettingsOverrides::default(),
                    )?)))
                });
            }
            Effect::PlanStack(run) => self.spawn_stack_operation(move |workspace| {
                workspace.plan_stack(&run, StackOptions::default())
            }),
            Effect::PublishStack(stack) => {
                self.spawn_stack_operation(|workspace| workspace.publish_stack(*stack))
            }
            Effect::LoadTheme(name) => {
                self.spawn_operation(None, move |_| {
                    match customization::load_theme(
                        crate::config::get_user_directory().as_deref(),
                        Some(&name),
                    ) {
                        (_, Some(diagnostic)) => Err(diagnostic.into()),
                        (theme, None) => Ok(Message::ThemeLoaded(Box::new(theme))),
                    }
                });
            }
            Effect::Job(job) => {
                let job_kind = discriminant(&job);
                let previous_task = self.jobs.remove(&job_kind);
                let handle = self.spawn_operation(previous_task, move |workspace| {
                    Ok(Message::JobFinished(job.execute_job(workspace)))
                });
                self.jobs.insert(job_kind, handle);
            }
            Effect::Timer(delay, result) => {
                let message_sender = self.message_sender.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    let _ = message_sender.send(Message::JobFinished(result)).await;
                });
            }
            // If the terminal is closed, drawing the next frame reports the error.
            Effect::Copy(text) => _ = terminal.copy_to_clipboard(&text),
            Effect::Notify(text) => _ = terminal.send_notification(&text),
            // The model handles `App`, and the event loop handles the others.
            Effect::App(_) | Effect::Shell(..) | Effect::Edit { .. } | Effect::Quit => {}
        }
    }

    /// Runs a shell or an editor in the foreground, and returns the result as a message.
    pub(super) async fn run_foreground_program(
        &mut self,
        effect: Effect,
        terminal: &mut TerminalGuard,
    ) -> Message {
        self.wait_for_jobs().await;
        let workspace = &self.workspace;
        let operation = async {
            match effect {
                Effect::Shell(run, task) => {
                    let saved_ref = workspace
                        .run_task_shell(&run, &task, |banner| println!("\n{banner}"))
                        .await?
                        .saved_ref;
                    Ok(saved_ref.map(|saved_ref| format!("Saved as {saved_ref}")))
                }
                Effect::Edit { path, line } => workspace.run_editor(&path, line).map(|()| None),
                _ => Ok(None),
            }
        };
        terminal
            .suspend_terminal_during(operation)
            .await
            .map_err(UserError::from)
            .flatten()
            .map_or_else(Message::Error, Message::ProgramExited)
    }

    /// Waits until files are written and requests are sent, before the process exits.
    pub(super) async fn wait_for_shutdown(mut self) {
        self.wait_for_jobs().await;
        futures::future::OptionFuture::from(self.stack_task).await;
        drop(self.commands);
        let _ = tokio::time::timeout(std::time::Duration::from_secs(2), self.connection_task).await;
    }

    async fn wait_for_jobs(&mut self) {
        futures::future::join_all(self.jobs.drain().map(|(_, job)| job)).await;
    }

    /// Spawns `operation` to run after the previous stack operation completes.
    fn spawn_stack_operation(
        &mut self,
        operation: impl FnOnce(&Workspace) -> Result<StackPlan, UserError> + Send + 'static,
    ) {
        let previous_task = self.stack_task.take();
        let operation = |workspace: &Workspace| Ok(Message::Stack(Box::new(operation(workspace)?)));
        self.stack_task = Some(self.spawn_operation(previous_task, operation));
    }

    /// Runs the blocking `operation` after `previous_task`. The handle completes with the
    /// operation, without waiting for delivery of its message.
    fn spawn_operation(
        &self,
        previous_task: Option<JoinHandle<()>>,
        operation: impl FnOnce(&Workspace) -> Result<Message, UserError> + Send + 'static,
    ) -> JoinHandle<()> {
        let workspace = self.workspace.clone();
        let message_sender = self.message_sender.clone();
        tokio::spawn(async move {
            futures::future::OptionFuture::from(previous_task).await;
            if let Ok(result) = tokio::task::spawn_blocking(move || operation(&workspace)).await {
                tokio::spawn(async move {
                    message_sender
                        .send(result.unwrap_or_else(Message::Error))
                        .await
                        .is_ok()
                });
            }
        })
    }
}
