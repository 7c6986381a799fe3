//! An HTTP response whose body can be streamed in chunks.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::Value;
use tiny_http::Request;

pub(super) struct Response {
    status: u16,
    headers: String,
    chunks: Vec<String>,
    duration: Duration,
}

impl Response {
    pub(super) fn from_json(status: u16, body: &Value) -> Self {
        Self::new(status, "application/json", vec![body.to_string()])
    }

    /// Creates a server-sent event stream. Each event is named by its `type` field, if it has one.
    pub(super) fn from_events(events: impl IntoIterator<Item = Value>) -> Self {
        let format_event = |event: Value| match (event["type"].as_str(), event.as_str()) {
            (Some(name), _) => format!("event: {name}\ndata: {event}\n\n"),
            (_, Some(text)) => format!("data: {text}\n\n"),
            _ => format!("data: {event}\n\n"),
        };
        let chunks = events.into_iter().map(format_event).collect();
        Self::new(200, "text/event-stream", chunks)
    }

    fn new(status: u16, content_type: &str, chunks: Vec<String>) -> Self {
        let response = Self {
            status,
            headers: String::new(),
            duration: Duration::ZERO,
            chunks,
        };
        let length = response.chunks.concat().len();
        response
            .with_header("content-type", content_type)
            .with_header("content-length", length)
            .with_header("connection", "close")
    }

    pub(super) fn with_header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers += &format!("{name}: {}\r\n", value.to_string());
        self
    }

    /// Distributes the chunks evenly over `duration`.
    pub(super) fn with_duration(self, duration: Duration) -> Self {
        Self { duration, ..self }
    }

    pub(super) fn send_to(self, request: Request) {
        // Write errors are ignored, because the CLI may have been terminated.
        let _ = self.write_response_to(&mut request.into_writer());
    }

    fn write_response_to(&self, client: &mut impl Write) -> io::Result<()> {
        let status = self.status;
        let headers = &self.headers;
        write!(client, "HTTP/1.1 {status} Scripted\r\n{headers}\r\n")?;
        for chunk in &self.chunks {
            std::thread::sleep(self.duration / self.chunks.len() as u32);
            client.write_all(chunk.as_bytes())?;
            client.flush()?;
        }
        Ok(())
    }
}
