//! JSON lines over a socket.

use std::io;

use futures::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio_util::codec::{FramedRead, LinesCodec};

/// The maximum message size. It exceeds the combined size limits of a plan and a spec.
const MAX_LINE_BYTES: usize = 256 << 20;

pub fn split_stream(stream: UnixStream) -> (Sender, Receiver) {
    let (read_half, write_half) = stream.into_split();
    (
        Sender(write_half),
        Receiver(FramedRead::new(
            read_half,
            LinesCodec::new_with_max_length(MAX_LINE_BYTES),
        )),
    )
}

pub struct Sender(OwnedWriteHalf);

impl Sender {
    pub async fn send_message(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.0.write_all(&line).await
    }
}

pub struct Receiver(FramedRead<OwnedReadHalf, LinesCodec>);

impl Receiver {
    /// Receives the next value, or returns an error if the peer has disconnected. It is
    /// cancel-safe.
    pub async fn receive_message<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let line = self.0.next().await.ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(serde_json::from_str(&line.map_err(io::Error::other)?)?)
    }
}
