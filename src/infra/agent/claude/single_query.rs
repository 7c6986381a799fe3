//! Sends a single query to Claude Code, with all tools disabled.

use std::path::Path;

use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::prepare_command;
use crate::config::agent::{TokenCounts, Usage};
use crate::infra::agent::Driver;
use crate::infra::agent::line_reader::LineReader;
use crate::infra::agent::transport::read_last_line;
use crate::infra::process::{Command, PipedProcess, ProcessSpawner};

/// The response is a tool call, whose envelope also counts as output tokens.
const TOOL_CALL_OVERHEAD_TOKENS: u32 = 100;

/// Returns the structured output for `prompt`, the names of the models used, and the usage; or else
/// an error message. `dir` should be empty, as no file is meant to be read.
pub async fn query_claude(
    host: &ProcessSpawner,
    driver: &Driver,
    dir: &Path,
    prompt: &str,
    schema: &Value,
    max_tokens: u32,
) -> Result<(Value, Vec<String>, Usage), String> {
    let max_tokens = max_tokens.saturating_add(TOOL_CALL_OVERHEAD_TOKENS);
    let base_command = Command::new(&driver.program, dir).args(&driver.leading);
    let command = prepare_command(base_command, host.get_environment())
        .args([
            "--print",
            "--output-format=json",
            &format!("--json-schema={schema}"),
            "--system-prompt=Answer the question through the structured output.",
            "--tools=",
            "--strict-mcp-config",
            "--disable-slash-commands",
            "--setting-sources=user",
            "--no-session-persistence",
            "--max-turns=3",
        ])
        .args(driver.model.iter().map(|model| format!("--model={model}")))
        .env("CLAUDE_CODE_MAX_OUTPUT_TOKENS", max_tokens.to_string())
        .env("MAX_THINKING_TOKENS", "0");
    let PipedProcess {
        mut stdin,
        stdout,
        stderr,
        mut process,
    } = host
        .spawn(&command)
        .map_err(|error| format!("cannot start {}: {error}", driver.program.display()))?;
    let exchange = async {
        // A write error is ignored, because stderr reports the cause.
        let _ = stdin.write_all(prompt.as_bytes()).await;
        drop(stdin);
        let mut lines = LineReader::new(stdout);
        let mut result = None;
        while result.is_none()
            && let Some(line) = lines.read_line().await
        {
            result = parse_result(&line);
        }
        process.terminate_tree().await;
        result
    };
    let (result, last_stderr_line) = tokio::join!(exchange, read_last_line(stderr));
    let mut result = result.ok_or(format!("it ended with no result. {last_stderr_line}"))?;
    match result["structured_output"].take() {
        Value::Null => {
            let message = [&result["result"], &result["errors"][0]];
            let message = message.into_iter().find_map(Value::as_str);
            Err(message.unwrap_or("it gave no structured output").to_owned())
        }
        value => {
            let list_models = || result["modelUsage"].as_object().into_iter().flatten();
            let sum_field = |field: &str| {
                list_models()
                    .filter_map(|(_, model_usage)| model_usage[field].as_u64())
                    .sum::<u64>()
            };
            let usage = Usage {
                usd: result["total_cost_usd"].as_f64().unwrap_or_default(),
                tokens: TokenCounts {
                    input: sum_field("inputTokens") + sum_field("cacheCreationInputTokens"),
                    cached: sum_field("cacheReadInputTokens"),
                    output: sum_field("outputTokens"),
                },
                unpriced: false,
            };
            Ok((
                value,
                list_models().map(|(model, _)| model.clone()).collect(),
                usage,
            ))
        }
    }
}

/// With the user's `verbose` setting, `line` is an array of messages that ends with the result.
fn parse_result(line: &[u8]) -> Option<Value> {
    let message = match serde_json::from_slice(line).ok()? {
        Value::Array(mut messages) => messages.pop()?,
        message => message,
    };
    (message["type"] == "result").then_some(message)
}
