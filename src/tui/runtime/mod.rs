//! The TUI's event loop: it updates the model, renders it, and executes its effects.

mod connection;
mod effects;
mod terminal;

use std::time::Duration;

use crossterm::event::{Event, EventStream, MouseEventKind};
use futures::StreamExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::app::model::{Model, StartupTarget};
use super::component::message::{Effect, Message};
use super::style::customization;
use crate::base::id::RunId;
use crate::client::Workspace;
use crate::config::{self, Config};
use crate::ipc::journal::get_timestamp;
use crate::ipc::{EngineRequest, UserError};
use crate::tui::component::screen_id::ScreenId;
use connection::JournalFollower;
use effects::EffectRunner;
use terminal::TerminalGuard;

/// Minimum interval between frames after a key press. It is shorter than the interval after pane
/// output, so output never delays input.
const KEY_FRAME_INTERVAL: Duration = Duration::from_millis(4);
const OUTPUT_FRAME_INTERVAL: Duration = Duration::from_millis(33);
/// Output within this interval after a key press is treated as its echo.
const ECHO_WINDOW: Duration = Duration::from_millis(30);

/// Runs the TUI until the user quits. Returns the run that was open at exit.
pub async fn run_tui(
    workspace: &Workspace,
    target: StartupTarget,
    use_colour: bool,
) -> Result<Option<RunId>, UserError> {
    let initial_message = match &target {
        StartupTarget::Review(_, task) => Some(Message::Show(ScreenId::Review, task.clone())),
        _ => None,
    };
    let (run, attached_task) = match target {
        StartupTarget::Active => (workspace.find_active_run(), None),
        StartupTarget::Run(run) | StartupTarget::Review(run, _) => (Some(run), None),
        StartupTarget::Attached(run, task) => (Some(run), Some(task)),
    };
    let (follower, state) = run
        .map(|run| JournalFollower::open_journal(workspace, &run))
        .transpose()?
        .unzip();
    let mut signals = [
        SignalKind::terminate(),
        SignalKind::hangup(),
        SignalKind::interrupt(),
        SignalKind::quit(),
    ]
    .into_iter()
    .map(signal)
    .collect::<Result<Vec<_>, _>>()?;
    let mut terminal = TerminalGuard::acquire_terminal()?;
    let mut model = Model::new(
        workspace.get_checkout().to_owned(),
        terminal.get_size()?,
        attached_task,
    );
    let (message_sender, mut message_receiver) = mpsc::channel(64);
    let mut effect_runner = EffectRunner::new(workspace.clone(), message_sender);
    let mut pending_effects = Vec::new();
    let mut messages = load_customization(&mut model, workspace, use_colour);
    messages.push(state.map_or(Message::Tick, |state| Message::RunOpened(Box::new(state))));
    messages.extend(initial_message);
    if let Some(follower) = follower {
        effect_runner.follow_run(follower);
    }

    let mut event_stream = EventStream::new();
    let mut last_frame_time = Instant::now() - OUTPUT_FRAME_INTERVAL;
    let mut last_key_time = None::<Instant>;
    let mut frame_deadline = Some(Instant::now());
    'event_loop: loop {
        for message in messages.drain(..) {
            pending_effects.extend(model.handle_message(get_timestamp(), message));
        }
        for effect in std::mem::take(&mut pending_effects) {
            match effect {
                Effect::Quit => break 'event_loop,
                Effect::Shell(..) | Effect::Edit { .. } => {
                    // The stream's reader would consume the input of the foreground program.
                    drop(event_stream);
                    messages.push(
                        effect_runner
                            .run_foreground_program(effect, &mut terminal)
                            .await,
                    );
                    event_stream = EventStream::new();
                    for signal in &mut signals[2..] {
                        _ = futures::FutureExt::now_or_never(signal.recv());
                    }
                }
                // Nothing changes until the echo arrives, and rendering now would delay it.
                Effect::Call {
                    request: EngineRequest::SendInput { .. },
                    ..
                } => {
                    frame_deadline = Some(Instant::now() + OUTPUT_FRAME_INTERVAL);
                    effect_runner.execute_effect(effect, &mut terminal)
                }
                effect => effect_runner.execute_effect(effect, &mut terminal),
            }
        }
        if !messages.is_empty() {
            frame_deadline = Some(Instant::now());
            continue;
        }
        if frame_deadline.is_some_and(|frame_deadline| frame_deadline <= Instant::now()) {
            // A resize event is queued behind pending keys, but the frame needs the current size.
            if let Some(size) = terminal
                .get_size()
                .ok()
                .filter(|size| *size != model.shared.size)
            {
                messages.push(Message::Terminal(Event::Resize(size.width, size.height)));
                continue;
            }
            // Yield, so that pending requests are sent before rendering starts.
            tokio::task::yield_now().await;
            if terminal.draw_frame(&model).is_err() {
                break;
            }
            last_frame_time = Instant::now();
            frame_deadline = None;
        }
        let tick_deadline = model.get_next_tick().map(|time| {
            Instant::now() + Duration::from_millis(time.saturating_sub(get_timestamp()))
        });
        let exit_signal =
            futures::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())));
        let frame_interval = tokio::select! {
            biased;
            _ = exit_signal => break,
            event = event_stream.next() => match event {
                Some(Ok(Event::Mouse(mouse))) if mouse.kind == MouseEventKind::Moved => continue,
                Some(Ok(event)) => {
                    messages.push(Message::Terminal(event));
                    last_key_time = Some(Instant::now());
                    KEY_FRAME_INTERVAL
                }
                _ => break,
            },
            () = sleep_until(frame_deadline.unwrap_or(last_frame_time)), if frame_deadline.is_some() => continue,
            _ = message_receiver.recv_many(&mut messages, 64) => match last_key_time.take_if(|time| time.elapsed() < ECHO_WINDOW && !messages.iter().all(is_input_acknowledgement)) {
                Some(_) => Duration::ZERO,
                None => OUTPUT_FRAME_INTERVAL,
            },
            () = sleep_until(tick_deadline.unwrap_or(last_frame_time)), if tick_deadline.is_some() => {
                messages.push(Message::Tick);
                OUTPUT_FRAME_INTERVAL
            }
        };
        frame_deadline = Some(
            frame_deadline.map_or(last_frame_time + frame_interval, |frame_deadline| {
                frame_deadline.min(last_frame_time + frame_interval)
            }),
        );
    }
    for effect in model.leave_current_screen() {
        effect_runner.execute_effect(effect, &mut terminal);
    }
    drop((event_stream, terminal, message_receiver));
    effect_runner.wait_for_shutdown().await;
    Ok(model.get_run_id().cloned())
}

/// Returns whether `message` only acknowledges pane input, which happens before the input's echo.
fn is_input_acknowledgement(message: &Message) -> bool {
    matches!(message, Message::Replied { request, .. } if matches!(**request, EngineRequest::SendInput { .. }))
}

/// Loads the user's theme and keymap into `model`. Returns the errors in those files as messages.
fn load_customization(model: &mut Model, workspace: &Workspace, use_colour: bool) -> Vec<Message> {
    let (config, config_error) = match Config::load_merged_config(workspace.get_checkout()) {
        Ok(config) => (config, None),
        Err(diagnostic) => (Config::default(), Some(diagnostic)),
    };
    let user_directory = config::get_user_directory();
    let (theme, theme_error) =
        customization::load_theme(user_directory.as_deref(), config.theme.as_deref());
    let (keymap, keymap_error) =
        customization::load_keymap(user_directory.as_deref(), config.keymap.as_deref());
    model.shared.theme = theme;
    model.shared.keymap = keymap;
    model.shared.theme.colourless = !use_colour;
    [config_error, theme_error, keymap_error]
        .into_iter()
        .flatten()
        .map(|diagnostic| Message::Error(diagnostic.into()))
        .collect()
}
