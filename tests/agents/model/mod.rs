//! A scripted mock of the model providers' APIs, on loopback.
//!
//! A script is a trigger text and a list of steps. The most recent non-assistant message that
//! contains a trigger selects the script, and the number of assistant messages after it is the step
//! index. The server stores no index, so concurrent and resumed conversations can share the server.

mod anthropic;
mod chat;
mod gemini;
mod request;
mod response;
mod responses;
mod step;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use cantata::config::agent::TokenCounts;
use serde_json::{Value, json};
use tiny_http::{Request, Server};

use request::ApiRequest;
use response::Response;
use step::{Answer, ApiError, Reply};
pub use step::{Script, Step, USAGE};

pub struct MockModel {
    server: Arc<Server>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    scripts: Vec<Script>,
    /// The messages of each task request, as JSON.
    conversations: Vec<String>,
    bodies: Vec<serde_json::Value>,
    tools: BTreeSet<String>,
    authorizations: BTreeSet<Option<String>>,
    served_tokens: TokenCounts,
    pending_requests: Vec<Request>,
}

impl MockModel {
    pub fn start_server(scripts: Vec<Script>) -> Self {
        Self::start_on_port(0, scripts)
    }

    pub fn start_on_port(port: u16, scripts: Vec<Script>) -> Self {
        let model = Self {
            server: Arc::new(Server::http(("127.0.0.1", port)).unwrap()),
            state: Arc::default(),
        };
        model.replace_scripts(scripts);
        let server = Arc::clone(&model.server);
        let state = Arc::clone(&model.state);
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let state = Arc::clone(&state);
                std::thread::spawn(move || handle_request(request, &state));
            }
        });
        model
    }

    pub fn get_url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    /// Replaces all scripts, for example to simulate a provider's recovery.
    pub fn replace_scripts(&self, scripts: Vec<Script>) {
        self.state.lock().unwrap().scripts = scripts;
    }

    /// Counts the requests whose conversation contains all of `texts`.
    pub fn count_requests_containing(&self, texts: &[&str]) -> usize {
        let state = self.state.lock().unwrap();
        let contains_all = |conversation: &&String| {
            texts
                .iter()
                .all(|text| count_occurrences(conversation, text) > 0)
        };
        state.conversations.iter().filter(contains_all).count()
    }

    /// Returns the body of the first task request that contains `text`.
    pub fn find_request_body(&self, text: &str) -> serde_json::Value {
        let state = self.state.lock().unwrap();
        let mut bodies = state.bodies.iter();
        bodies
            .find(|body| body.to_string().contains(text))
            .unwrap()
            .clone()
    }

    pub fn count_requests(&self) -> usize {
        self.count_requests_containing(&[])
    }

    /// Counts the occurrences of `text` in the conversation of the last request.
    pub fn count_in_last_request(&self, text: &str) -> usize {
        let last_conversation = self.state.lock().unwrap().conversations.last().cloned();
        count_occurrences(
            &last_conversation.expect("the model was never called"),
            text,
        )
    }

    /// Returns the name of each tool that any request declared.
    pub fn get_tool_names(&self) -> BTreeSet<String> {
        self.state.lock().unwrap().tools.clone()
    }

    /// Returns the distinct `Authorization` headers of all requests.
    pub fn get_authorization_headers(&self) -> Vec<Option<String>> {
        Vec::from_iter(self.state.lock().unwrap().authorizations.clone())
    }

    /// Returns the total tokens of all started responses, including those whose client
    /// disconnected.
    pub fn get_served_tokens(&self) -> TokenCounts {
        self.state.lock().unwrap().served_tokens
    }
}

impl Drop for MockModel {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn count_occurrences(conversation: &str, text: &str) -> usize {
    let quoted = json!(text).to_string();
    conversation.matches(&quoted[1..quoted.len() - 1]).count()
}

/// One provider's encoders for a reply and for an error.
struct Api {
    encode_reply: fn(&ApiRequest, &Reply) -> Response,
    encode_error: fn(&ApiRequest, &ApiError) -> Response,
}

fn handle_request(mut request: Request, state: &Mutex<State>) {
    let api_request = ApiRequest::from_request(&mut request);
    let api = match api_request.path.rsplit(['/', ':']).next() {
        Some("messages") => anthropic::API,
        Some("responses") => responses::API,
        Some("completions") => chat::API,
        Some("generateContent" | "streamGenerateContent") => gemini::API,
        _ => return Response::from_json(404, &json!({})).send_to(request),
    };
    let answer = state.lock().unwrap().select_answer(&api_request);
    match answer {
        Answer::Reply(reply) => (api.encode_reply)(&api_request, &reply)
            .with_duration(reply.duration)
            .send_to(request),
        Answer::Error(api_error) => (api.encode_error)(&api_request, &api_error).send_to(request),
        Answer::NoResponse => state.lock().unwrap().pending_requests.push(request),
    }
}

impl State {
    fn select_answer(&mut self, request: &ApiRequest) -> Answer {
        self.authorizations.insert(request.authorization.clone());
        if !request.is_task_request() {
            // Few CLIs report the usage of auxiliary requests, so these use zero tokens.
            return Step::WithUsage(TokenCounts::default(), Step::Text("OK").into())
                .create_answer(request);
        }
        self.conversations.push(request.get_messages().to_string());
        self.bodies.push(request.body.clone());
        self.tools.extend(request.tools.iter().cloned());
        let answer = match request.find_triggered_steps(&self.scripts) {
            Some((steps, _)) if request.tools.is_empty() => step::combine_steps(steps, request),
            Some((steps, executed_count)) if executed_count < steps.len() => {
                steps[executed_count].create_answer(request)
            }
            _ => Step::Text("OK").create_answer(request),
        };
        if let Answer::Reply(reply) = &answer {
            self.served_tokens += reply.tokens;
        }
        answer
    }
}

fn iter_array(list: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
