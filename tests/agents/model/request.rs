//! A client's request, independent of the provider API.

use serde_json::Value;
use tiny_http::Request;

use super::{Script, Step, iter_array};

pub(super) struct ApiRequest {
    pub path: String,
    pub body: Value,
    /// The names of the tools that the request declares.
    pub tools: Vec<String>,
    /// Whether the request has an Anthropic API key instead of a subscription token.
    pub has_api_key: bool,
    pub authorization: Option<String>,
}

impl ApiRequest {
    pub(super) fn from_request(request: &mut Request) -> Self {
        let mut bytes = Vec::new();
        let _ = request.as_reader().read_to_end(&mut bytes);
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        // Codex declares some of its tools inside its input messages.
        let tool_sources = iter_array(&body["input"]).chain([&body]);
        let find_header = |name| {
            request
                .headers()
                .iter()
                .find(|header| header.field.equiv(name))
        };
        Self {
            path: request.url().split('?').next().unwrap().to_owned(),
            tools: tool_sources
                .flat_map(|source| list_tool_names(&source["tools"]))
                .collect(),
            has_api_key: find_header("x-api-key").is_some(),
            authorization: find_header("authorization").map(|header| header.value.to_string()),
            body,
        }
    }

    pub(super) fn get_messages(&self) -> &Value {
        let fields = ["messages", "input", "contents"];
        let messages = fields.iter().find_map(|field| self.body.get(field));
        messages.unwrap_or(&Value::Null)
    }

    pub(super) fn is_streaming(&self) -> bool {
        self.body["stream"] == true || self.path.ends_with(":streamGenerateContent")
    }

    /// False for a CLI's auxiliary request, such as title generation, which declares no tool or
    /// edit format.
    pub(super) fn is_task_request(&self) -> bool {
        !self.tools.is_empty()
            || self.get_messages()[0]
                .to_string()
                .contains("*SEARCH/REPLACE")
    }

    /// Returns the steps of the script with the most recent trigger, and the number of steps
    /// already executed.
    pub(super) fn find_triggered_steps<'a>(
        &self,
        scripts: &'a [Script],
    ) -> Option<(&'a [Step], usize)> {
        let mut executed_count = 0;
        for message in iter_array(self.get_messages()).rev() {
            if is_reply(message) {
                // Claude Code inserts this placeholder for a response that it never received.
                executed_count +=
                    usize::from(message["content"][0]["text"] != "No response requested.");
                continue;
            }
            let message_text = message.to_string();
            let matches = scripts
                .iter()
                .filter_map(|(trigger, steps)| Some((message_text.rfind(trigger)?, steps)));
            if let Some((_, steps)) = matches.max_by_key(|(position, _)| *position) {
                return Some((steps, executed_count));
            }
        }
        None
    }

    /// Returns the path of the output file that the initial prompt names.
    pub(super) fn find_output_file(&self) -> String {
        let message_text = self.get_messages().to_string();
        let mut words = message_text.split([' ', '\\', '"']);
        let file = words.find(|word| word.contains("/documents/"));
        file.unwrap().to_owned()
    }
}

fn is_reply(message: &Value) -> bool {
    matches!(message["role"].as_str(), Some("assistant" | "model"))
        || matches!(
            message["type"].as_str(),
            Some("function_call" | "custom_tool_call")
        )
}

fn list_tool_names(tools: &Value) -> Vec<String> {
    let get_names = |tool: &Value| match tool.get("functionDeclarations").or(tool.get("tools")) {
        Some(group) => list_tool_names(group),
        None => {
            let name = tool.get("function").unwrap_or(tool)["name"].as_str();
            Vec::from_iter(name.map(str::to_owned))
        }
    };
    iter_array(tools).flat_map(get_names).collect()
}
