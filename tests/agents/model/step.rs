//! The steps of a model script, and their translation to the client's tools.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cantata::config::agent::TokenCounts;
use serde_json::{Value, json};

use super::request::ApiRequest;

/// The token usage of a response, unless its step overrides it.
pub const USAGE: TokenCounts = TokenCounts {
    input: 600,
    cached: 200,
    output: 50,
};

pub type Script = (&'static str, Vec<Step>);

#[derive(Clone)]
pub enum Step {
    Text(&'static str),
    Write {
        path: String,
        content: String,
    },
    Shell(String),
    /// A question and its two options. It is sent as plain text if the client has no question tool.
    Question(&'static str, [&'static str; 2]),
    /// A tool call, with the tool's name and input.
    ToolCall(&'static str, Value),
    /// Writes the text to the output file that the initial prompt names.
    WriteOutput(&'static str),
    /// Reads the output file, which Claude Code requires before it overwrites a file.
    ReadOutput,
    /// An HTTP error, with its status code and message.
    HttpError(u16, &'static str),
    /// A usage limit error, with its reset time in Unix seconds.
    UsageLimit(u64),
    /// Never responds.
    Hang,
    /// Responds with HTTP 429 and sets the flag. Once the flag is set, executes the inner step.
    Throttled(Arc<AtomicBool>, Box<Step>),
    /// Streams the inner step over the given duration.
    Slow(Duration, Box<Step>),
    WithUsage(TokenCounts, Box<Step>),
}

pub(super) enum Answer {
    Reply(Reply),
    Error(ApiError),
    NoResponse,
}

pub(super) struct Reply {
    pub id: String,
    pub content: Content,
    pub tokens: TokenCounts,
    pub duration: Duration,
}

pub(super) enum Content {
    Text(String),
    /// A tool's name and input. The input is a string for a tool that accepts unstructured text.
    Tool(&'static str, Value),
}

pub(super) enum ApiError {
    Status(u16, &'static str),
    Limit { resets_at: u64 },
}

impl Step {
    pub fn from_command(command: &str) -> Self {
        Self::Shell(command.into())
    }

    pub fn from_file(path: &str, content: &str) -> Self {
        Self::Write {
            path: path.into(),
            content: content.into(),
        }
    }

    pub fn with_initial_429(self) -> Self {
        Self::Throttled(Arc::default(), self.into())
    }

    pub(super) fn create_answer(&self, request: &ApiRequest) -> Answer {
        let content = match self {
            Self::Text(text) => Content::Text((*text).into()),
            Self::Write { path, content } => create_write_call(request, path, content),
            Self::Shell(command) => create_shell_call(request, command),
            Self::Question(question, options) => create_question_call(request, question, options),
            Self::ToolCall(name, input) => Content::Tool(name, input.clone()),
            Self::WriteOutput(document) => {
                create_write_call(request, &request.find_output_file(), document)
            }
            Self::ReadOutput => {
                Content::Tool("Read", json!({"file_path": request.find_output_file()}))
            }
            Self::HttpError(status, text) => {
                return Answer::Error(ApiError::Status(*status, text));
            }
            &Self::UsageLimit(resets_at) => return Answer::Error(ApiError::Limit { resets_at }),
            Self::Hang => return Answer::NoResponse,
            Self::Throttled(was_throttled, step) if was_throttled.swap(true, Ordering::SeqCst) => {
                return step.create_answer(request);
            }
            Self::Throttled(..) => {
                return Self::HttpError(429, "Too many requests").create_answer(request);
            }
            Self::Slow(duration, step) => {
                return step
                    .create_answer(request)
                    .map_reply(|reply| reply.duration = *duration);
            }
            Self::WithUsage(tokens, step) => {
                return step
                    .create_answer(request)
                    .map_reply(|reply| reply.tokens = *tokens);
            }
        };
        Answer::Reply(Reply {
            id: uuid::Uuid::new_v4().simple().to_string(),
            content,
            tokens: USAGE,
            duration: Duration::ZERO,
        })
    }
}

impl Answer {
    fn map_reply(mut self, update_reply: impl FnOnce(&mut Reply)) -> Self {
        if let Self::Reply(reply) = &mut self {
            update_reply(reply);
        }
        self
    }
}

/// Concatenates `steps` into one response, because a client without tools makes one request per
/// turn.
pub(super) fn combine_steps(steps: &[Step], request: &ApiRequest) -> Answer {
    let mut parts = Vec::new();
    for step in steps {
        match step.create_answer(request) {
            Answer::Reply(Reply {
                content: Content::Text(text),
                ..
            }) => parts.push(text),
            other => return other,
        }
    }
    let combined = Content::Text(parts.join("\n\n"));
    Step::Text("")
        .create_answer(request)
        .map_reply(|reply| reply.content = combined)
}

/// Returns the first of `candidates` whose tool `request` declares, or `text` if there is none.
fn select_tool_call(
    request: &ApiRequest,
    candidates: Vec<(&'static str, Value)>,
    text: String,
) -> Content {
    let mut candidates = candidates.into_iter();
    match candidates.find(|(name, _)| request.tools.iter().any(|tool| tool == name)) {
        Some((name, input)) => Content::Tool(name, input),
        None => Content::Text(text),
    }
}

fn create_write_call(request: &ApiRequest, path: &str, content: &str) -> Content {
    let mut patch = format!("*** Begin Patch\n*** Add File: {path}\n");
    patch.extend(content.lines().map(|line| format!("+{line}\n")));
    patch += "*** End Patch";
    let write_input = json!({"file_path": path, "content": content});
    let candidates = vec![
        ("Write", write_input.clone()),
        ("write_file", write_input),
        ("write", json!({"filePath": path, "content": content})),
        ("apply_patch", json!(patch)),
        wrap_in_javascript("apply_patch", &json!(patch)),
        (
            "exec_command",
            json!({"cmd": format!("apply_patch <<'PATCH'\n{patch}\nPATCH")}),
        ),
    ];
    let edit_block = format!("{path}\n```\n<<<<<<< SEARCH\n=======\n{content}>>>>>>> REPLACE\n```");
    select_tool_call(request, candidates, edit_block)
}

fn create_shell_call(request: &ApiRequest, command: &str) -> Content {
    let input = json!({"command": command, "description": "A scripted command"});
    let mut candidates =
        Vec::from(["Bash", "bash", "run_shell_command"].map(|name| (name, input.clone())));
    let input = json!({"cmd": command});
    candidates.extend([
        ("exec_command", input.clone()),
        wrap_in_javascript("exec_command", &input),
    ]);
    select_tool_call(request, candidates, format!("```bash\n{command}\n```"))
}

/// Some of Codex's models call their tools through JavaScript.
fn wrap_in_javascript(tool: &str, input: &Value) -> (&'static str, Value) {
    ("exec", format!("text(await tools.{tool}({input}))").into())
}

fn create_question_call(request: &ApiRequest, question: &str, labels: &[&str; 2]) -> Content {
    let options = labels.map(|label| json!({"label": label, "description": label}));
    let create_input = |key: &str, value: Value| json!({"questions": [{"question": question, "header": "Choice", "options": options, key: value}]});
    let candidates = vec![
        ("AskUserQuestion", create_input("multiSelect", false.into())),
        (
            "request_user_input_async",
            json!({"questions": [{"title": question, "options": labels}]}),
        ),
        ("request_user_input", create_input("id", "choice".into())),
        ("ask_user", create_input("type", "choice".into())),
        ("question", create_input("multiple", false.into())),
    ];
    select_tool_call(request, candidates, question.to_owned())
}
