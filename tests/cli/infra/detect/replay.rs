//! An HTTP server on loopback that replays responses and records the requests that it receives.

use std::sync::{Arc, Mutex};

use serde_json::Value;
use tiny_http::{Header, Response, Server};

#[derive(Clone, Debug)]
pub(super) struct RecordedRequest {
    pub path: String,
    pub headers: String,
    pub body: Value,
}

pub(super) struct ReplayServer {
    server: Arc<Server>,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
}

impl ReplayServer {
    /// Each of `responses` is a path suffix to match, a status code and a body.
    pub(super) fn start(responses: Vec<(&'static str, u16, String)>) -> Self {
        let replay = Self {
            server: Arc::new(Server::http("127.0.0.1:0").unwrap()),
            requests: Arc::default(),
        };
        let server = Arc::clone(&replay.server);
        let recorded_requests = Arc::clone(&replay.requests);
        std::thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let recorded_request = RecordedRequest {
                    path: request.url().to_owned(),
                    headers: request
                        .headers()
                        .iter()
                        .map(|header| format!("{header}\n"))
                        .collect(),
                    body: serde_json::from_reader(request.as_reader()).unwrap_or_default(),
                };
                let matching_response = responses
                    .iter()
                    .find(|(path_suffix, ..)| recorded_request.path.ends_with(path_suffix));
                let (status, body) =
                    matching_response.map_or((404, ""), |(_, status, body)| (*status, body));
                recorded_requests.lock().unwrap().push(recorded_request);
                let content_type = Header::from_bytes("content-type", "application/json").unwrap();
                let response = Response::from_data(body).with_status_code(status);
                request.respond(response.with_header(content_type)).unwrap();
            }
        });
        replay
    }

    pub(super) fn get_url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    pub(super) fn get_requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().clone()
    }
}

impl Drop for ReplayServer {
    fn drop(&mut self) {
        self.server.unblock();
    }
}
