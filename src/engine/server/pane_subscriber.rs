//! The pane subscriptions of one client.
//!
//! A frame is rendered only when the client's channel has capacity, so a slow client receives fewer
//! frames and blocks nothing.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::state::Server;
use crate::base::id::{RunId, TaskId};
use crate::domain::run::Input;
use crate::engine::actor::RunHandle;
use crate::engine::panes::SharedPane;
use crate::engine::sync::run_blocking_operation;
use crate::ipc::{EngineMessage, EngineRequest, ErrorCode, PaneContent, PaneViewport, UserError};

const FRAME_INTERVAL: Duration = Duration::from_millis(33);
/// For this duration after a key press, the frame interval is [`ECHO_FRAME_INTERVAL`].
const ECHO_PERIOD: Duration = Duration::from_millis(50);
const ECHO_FRAME_INTERVAL: Duration = Duration::from_millis(2);
/// How long the size of an unattached viewport must be stable before the terminal is resized.
const RESIZE_DEBOUNCE: Duration = Duration::from_millis(300);
const MAX_VIEWPORT_COUNT: usize = 256;

pub(super) struct PaneSubscriber {
    server: Arc<Server>,
    outbox: mpsc::Sender<EngineMessage>,
    run: Option<RunHandle>,
    subscriptions: HashMap<TaskId, PaneSubscription>,
}

struct PaneSubscription {
    id: Uuid,
    pane: Arc<SharedPane>,
    /// Also notified on each key press, to shorten the next frame intervals.
    viewport: watch::Sender<PaneViewport>,
    _frame_task: AbortOnDropHandle<()>,
}

impl PaneSubscriber {
    pub(super) fn new(server: Arc<Server>, outbox: mpsc::Sender<EngineMessage>) -> Self {
        Self {
            server,
            outbox,
            run: None,
            subscriptions: HashMap::new(),
        }
    }

    /// Handles a pane request. Returns `None` for any other `request`.
    pub(super) async fn handle_request(
        &mut self,
        request: &EngineRequest,
    ) -> Option<Result<(), UserError>> {
        match request {
            EngineRequest::SetViewports { run, viewports } => {
                return Some(self.set_viewports(run, viewports).await);
            }
            EngineRequest::SendInput { task, bytes } => {
                let subscription = self.subscriptions.get(task);
                if let Some(subscription) =
                    subscription.filter(|subscription| subscription.viewport.borrow().attached)
                {
                    subscription.viewport.send_modify(|_| {});
                    subscription.pane.send_user_input(bytes.clone());
                }
            }
            EngineRequest::Search { task, query } => {
                if let Some(pane) = self
                    .subscriptions
                    .get(task)
                    .map(|subscription| Arc::clone(&subscription.pane))
                {
                    let task = task.clone();
                    let query = query.clone();
                    let pending_search =
                        run_blocking_operation(move || EngineMessage::SearchResult {
                            rows: pane.search_terminal(&query),
                            task,
                            query,
                        });
                    let search_result = pending_search.await;
                    let outbox = self.outbox.clone();
                    tokio::spawn(async move { drop(outbox.send(search_result).await) });
                }
            }
            _ => return None,
        }
        Some(Ok(()))
    }

    /// Drops every subscription.
    pub(super) async fn remove_all_subscriptions(&mut self) {
        self.retain_subscriptions(&[]).await;
    }

    async fn set_viewports(
        &mut self,
        run_id: &RunId,
        viewports: &[PaneViewport],
    ) -> Result<(), UserError> {
        if viewports.len() > MAX_VIEWPORT_COUNT {
            let message = format!("a client may show at most {MAX_VIEWPORT_COUNT} panes");
            return Err(UserError::new(ErrorCode::BadInput, message));
        }
        let run = match self
            .run
            .clone()
            .filter(|run| run.id == *run_id && !run.is_closed())
        {
            Some(run) => run,
            None => {
                self.remove_all_subscriptions().await;
                self.run.insert(self.server.open_run(run_id).await?).clone()
            }
        };
        self.retain_subscriptions(viewports).await;
        for viewport in viewports {
            let previous_viewport = self
                .subscriptions
                .get(&viewport.task)
                .map(|subscription| subscription.viewport.borrow().clone());
            if previous_viewport.as_ref() == Some(viewport) {
                continue;
            }
            let task = viewport.task.clone();
            match (
                previous_viewport.is_some_and(|previous_viewport| previous_viewport.attached),
                viewport.attached,
            ) {
                (false, true) => drop(run.submit_input(Input::Attach(task.clone())).await?),
                (true, false) => drop(run.submit_input(Input::Detach(task.clone())).await?),
                _ => {}
            }
            let subscription = match self.subscriptions.remove(&task) {
                Some(subscription) => subscription,
                None => self.subscribe_to_pane(run_id, viewport).await,
            };
            subscription
                .pane
                .set_viewport(subscription.id, Some(viewport));
            if viewport.attached {
                subscription.pane.resize_to_viewports();
            }
            subscription.viewport.send_replace(viewport.clone());
            self.subscriptions.insert(task, subscription);
        }
        Ok(())
    }

    async fn subscribe_to_pane(&self, run: &RunId, viewport: &PaneViewport) -> PaneSubscription {
        let pane = self.server.engine.open_pane(run, &viewport.task).await;
        let (viewport, viewport_receiver) = watch::channel(viewport.clone());
        let frame_stream = stream_frames(
            run.clone(),
            Arc::clone(&pane),
            viewport_receiver,
            self.outbox.clone(),
        );
        PaneSubscription {
            id: Uuid::new_v4(),
            pane,
            viewport,
            _frame_task: AbortOnDropHandle::new(tokio::spawn(frame_stream)),
        }
    }

    async fn retain_subscriptions(&mut self, viewports: &[PaneViewport]) {
        let is_removed = |task: &TaskId, _: &mut PaneSubscription| {
            viewports.iter().all(|viewport| viewport.task != *task)
        };
        for (task, subscription) in self
            .subscriptions
            .extract_if(is_removed)
            .collect::<Vec<_>>()
        {
            subscription.pane.set_viewport(subscription.id, None);
            let was_attached = subscription.viewport.borrow().attached;
            if let Some(run) = self.run.as_ref().filter(|_| was_attached) {
                // If the actor has exited, the run's attachments are cleared when it is next
                // opened.
                let _ = run.submit_input(Input::Detach(task)).await;
            }
        }
    }
}

/// Sends a frame to `outbox` whenever the content of the viewport changes.
async fn stream_frames(
    run: RunId,
    pane: Arc<SharedPane>,
    mut viewport_receiver: watch::Receiver<PaneViewport>,
    outbox: mpsc::Sender<EngineMessage>,
) {
    let mut changes = pane.subscribe_to_changes();
    let mut sent_count = 0;
    let mut last_content = None::<PaneContent>;
    let mut last_size_and_attachment = None;
    let mut last_input_time = Instant::now();
    let mut has_new_input = false;
    let mut resize_time = None;
    while let Ok(permit) = outbox.reserve().await {
        changes.mark_unchanged();
        let viewport = viewport_receiver.borrow_and_update().clone();
        let now = Instant::now();
        if last_size_and_attachment.replace((viewport.size, viewport.attached))
            != Some((viewport.size, viewport.attached))
        {
            resize_time = Some(now + RESIZE_DEBOUNCE);
        }
        if resize_time.take_if(|deadline| *deadline <= now).is_some() {
            pane.resize_to_viewports();
        }
        let content = pane.render_viewport(&viewport, &mut sent_count);
        // The content of the next frame if nothing changes.
        let unchanged_content = match &content {
            PaneContent::Transcript {
                retained_count,
                added,
            } => PaneContent::Transcript {
                retained_count: retained_count + added.len(),
                added: Vec::new(),
            },
            terminal => terminal.clone(),
        };
        if last_content.replace(unchanged_content).as_ref() == Some(&content) {
            drop(permit);
        } else {
            permit.send(EngineMessage::Pane {
                run: run.clone(),
                task: viewport.task,
                content,
            });
        }
        let frame_interval = if std::mem::take(&mut has_new_input) {
            Duration::ZERO
        } else if now < last_input_time + ECHO_PERIOD {
            ECHO_FRAME_INTERVAL
        } else {
            FRAME_INTERVAL
        };
        tokio::select! {
            Ok(()) = viewport_receiver.changed() => {
                last_input_time = Instant::now();
                has_new_input = true;
            }
            () = async { let _ = changes.changed().await; if !frame_interval.is_zero() { sleep_until(now + frame_interval).await } } => {}
            () = sleep_until(resize_time.unwrap_or(now)), if resize_time.is_some() => {}
        }
    }
}
