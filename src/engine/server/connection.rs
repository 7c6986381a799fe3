//! Serves one client connection: the handshake, the request loop and the teardown.

use std::sync::Arc;

use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::client::ClientHandle;
use super::pane_subscriber::PaneSubscriber;
use super::requests::handle_request;
use super::state::Server;
use crate::engine::keep_alive::KeepAliveGuard;
use crate::engine::sync::run_blocking_operation;
use crate::infra::process;
use crate::infra::process::ProcessSpawner;
use crate::ipc;
use crate::ipc::{ClientHello, EngineMessage, EngineResponse, RequestEnvelope, ServerHello};

pub(super) async fn serve_connection(
    server: Arc<Server>,
    stream: UnixStream,
    _keep_alive: KeepAliveGuard,
) {
    let pid = stream.peer_cred().ok().and_then(|peer| peer.pid());
    let (mut sender, mut receiver) = ipc::split_stream(stream);
    if sender
        .send_message(&ServerHello {
            protocol: ipc::VERSION,
            pid: std::process::id(),
        })
        .await
        .is_err()
    {
        return;
    }
    let is_supervised = run_blocking_operation(move || {
        pid.is_none_or(|pid| process::is_supervised(pid.unsigned_abs()))
    })
    .await;
    let Ok(ClientHello {
        checkout,
        environment,
    }) = receiver.receive_message().await
    else {
        return;
    };
    let (outbox, mut outbox_receiver) = mpsc::channel(16);
    let repo = server
        .engine
        .create_repo(&checkout, ProcessSpawner::new(environment));
    let client = Arc::new(ClientHandle {
        id: uuid::Uuid::new_v4(),
        repo,
        is_supervised,
        outbox,
    });
    let writer_task = tokio::spawn(async move {
        while let Some(message) = outbox_receiver.recv().await {
            if sender.send_message(&message).await.is_err() {
                break;
            }
        }
    });
    let mut request_tasks = JoinSet::new();
    let mut subscriber = PaneSubscriber::new(Arc::clone(&server), client.outbox.clone());
    while let Ok(RequestEnvelope { id, request }) = receiver.receive_message().await {
        // Pane requests are handled inline to preserve their order. Other requests may be slow, so
        // each runs in its own task.
        let pane_result = if client.is_supervised {
            None
        } else {
            subscriber.handle_request(&request).await
        };
        let server = Arc::clone(&server);
        let client = Arc::clone(&client);
        request_tasks.spawn(async move {
            let result = match pane_result {
                Some(result) => result.map(|()| EngineResponse::Done),
                None => handle_request(&server, &client, request).await,
            };
            let _ = client
                .outbox
                .send(EngineMessage::Reply { id, result })
                .await;
        });
        while request_tasks.try_join_next().is_some() {}
    }
    writer_task.abort();
    // Requests in progress run to completion after the client disconnects.
    while request_tasks.join_next().await.is_some() {}
    subscriber.remove_all_subscriptions().await;
    server.close_client_shells(&client).await;
}
