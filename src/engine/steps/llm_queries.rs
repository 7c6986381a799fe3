//! The LLM queries of a run: answering an agent's question automatically, and splitting a task.

use std::time::Duration;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Result, StepContext, StepError};
use crate::base::id::TaskId;
use crate::base::text::to_single_line;
use crate::config::agent::Role;
use crate::domain::authoring::DocumentRequest;
use crate::domain::plan::Task;
use crate::domain::run::{DocumentKind, Input, RecordedAnswer, RunState, StepOutput};
use crate::domain::spec::Spec;
use crate::engine::agents;
use crate::engine::steps::prompt;
use crate::infra::llm::{AgentBackend, LanguageModel, LlmRequest};

const QUERY_TIMEOUT: Duration = Duration::from_secs(90);
/// The maximum size of the spec in a query, about 25,000 tokens.
const MAX_SPEC_BYTES: usize = 100_000;
/// The minimum length of a citation. A shorter one would match almost any text.
const MIN_CITATION_CHARS: usize = 12;

/// The template data of `stand-in.md`.
#[derive(Serialize)]
struct AutoAnswerData<'a> {
    sources: &'a str,
    question: &'a str,
    options: &'a [String],
}

/// The template data of `split.md`.
#[derive(Serialize)]
struct SplitData<'a> {
    task: &'a Task,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct AutoAnswerReply {
    answer: String,
    #[serde(rename = "grounds")]
    citation: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct SplitReply {
    parts: Vec<String>,
}

/// Returns an automatic answer to `question`, if the model supports it with a verbatim citation
/// from the sources.
pub(super) async fn query_auto_answer(
    step: &StepContext,
    task: &TaskId,
    question: &str,
    options: &[String],
) -> Option<RecordedAnswer> {
    let task_id = task.clone();
    let sources = step
        .context
        .inspect_state(move |state| Some(collect_sources(state, state.graph.get_index(&task_id)?)));
    let sources = sources.await.flatten()?;
    let data = AutoAnswerData {
        sources: &sources,
        question,
        options,
    };
    let reply: AutoAnswerReply = match query_model(step, task, "stand-in", &data).await {
        Ok(reply) => reply,
        Err(reason) if !step.cancel.is_cancelled() => {
            step.context.send_input(Input::Notice(format!(
                "The stand-in failed, so the question goes to you: {reason}"
            )));
            return None;
        }
        Err(_) => return None,
    };
    let answer = reply.answer.trim();
    let citation = to_single_line(&reply.citation);
    let is_cited = citation.chars().count() >= MIN_CITATION_CHARS
        && to_single_line(&sources).contains(&citation);
    (is_cited && !answer.is_empty()).then(|| RecordedAnswer {
        task: task.clone(),
        question: question.to_owned(),
        answer: answer.to_owned(),
        citation: Some(citation),
        via_mcp: false,
        supersedes: None,
    })
}

/// Concatenates the user-approved text for the task at `index`: the brief, the spec, the task and
/// the recorded answers.
fn collect_sources(state: &RunState, index: usize) -> String {
    let task = state.get_task(index);
    let brief = state.find_writer(DocumentKind::Spec).and_then(|writer| {
        match state.get_document_request(writer)? {
            DocumentRequest::Spec { brief, .. } => Some(brief.clone()),
            _ => None,
        }
    });
    let spec = state.definition.spec.as_ref().map(|spec| {
        if spec.text.len() > MAX_SPEC_BYTES {
            Spec::parse(&spec.text).build_excerpt(&task.requirements, MAX_SPEC_BYTES)
        } else {
            spec.text.clone()
        }
    });
    let answers = state
        .get_current_answers()
        .map(|(_, recorded)| format!("Asked: {}\nDecided: {}", recorded.question, recorded.answer));
    let sources = brief
        .into_iter()
        .chain(spec)
        .chain([task.description.clone()]);
    let sources: Vec<String> = sources
        .chain(task.acceptance_criteria.iter().cloned())
        .chain(answers)
        .collect();
    sources.join("\n\n")
}

pub(super) async fn split_task(step: StepContext, task: Task) -> Result<StepOutput> {
    let reply = query_model(&step, &task.id, "split", &SplitData { task: &task }).await;
    let reply: SplitReply = reply.map_err(|reason| StepError::from_message(reason, false))?;
    let parts: Vec<String> = reply
        .parts
        .iter()
        .map(|part| part.trim().to_owned())
        .filter(|part| !part.is_empty())
        .collect();
    match parts.len() {
        2..=8 => Ok(StepOutput::Split(parts)),
        part_count => Err(StepError::from_message(
            format!("the model split the task into {part_count} parts; expected 2 to 8"),
            false,
        )),
    }
}

/// Renders `template` with `data`, and asks the model of the `answer` role for a `T`. A reply
/// that does not deserialize yields `T::default()`.
async fn query_model<T: Default + DeserializeOwned + JsonSchema>(
    step: &StepContext,
    task: &TaskId,
    template: &str,
    data: &(impl Serialize + Sync),
) -> std::result::Result<T, String> {
    let context = &step.context;
    let settings = context
        .inspect_state(|state| state.definition.settings.clone())
        .await;
    let settings = settings.ok_or("the run has ended")?;
    let selection = settings.select_agent(&[Role::Answer]);
    let driver = agents::resolve_driver(&selection, &settings, &context.repo);
    let mut driver = driver.map_err(|error| error.message)?;
    let role = settings.roles.get(&Role::Answer);
    if role.is_none_or(|role| role.model.is_none()) {
        driver.model = driver
            .kind
            .get_cheap_model()
            .map(str::to_owned)
            .or(driver.model);
    }
    let scratch_directory = step
        .create_scratch_directory(task)
        .map_err(|error| error.to_string())?;
    // Use a sibling of the task's scratch directory, so that the asking agent cannot write the
    // answer.
    let scratch_directory = scratch_directory.with_added_extension("answers");
    std::fs::create_dir_all(&scratch_directory).map_err(|error| error.to_string())?;
    let spawner = step
        .build_query_spawner(driver.kind, &scratch_directory)
        .map_err(|error| error.to_string())?;
    let model = LanguageModel::for_run(
        context.spawner.clone(),
        AgentBackend {
            name: selection.agent.unwrap_or_default(),
            driver,
            host: spawner,
            scratch_directory,
        },
        role.is_some(),
    );
    let request = LlmRequest {
        prompt: prompt::render_template(template, data).map_err(|error| error.to_string())?,
        schema: build_reply_schema::<T>(),
        timeout: QUERY_TIMEOUT,
        max_tokens: 2000,
    };
    let response = model
        .send_request(request, step.cancel.cancelled())
        .await
        .map_err(|reason| reason.to_string())?;
    if !response.usage.is_zero() {
        context.send_input(Input::AuxiliaryUsage {
            task: Some(task.clone()),
            usage: response.usage,
        });
    }
    Ok(serde_json::from_value(response.value).unwrap_or_default())
}

/// Returns the JSON schema of `T` without the `$schema` and `title` annotations.
fn build_reply_schema<T: JsonSchema>() -> Value {
    let generator = SchemaSettings::default().into_generator();
    let mut schema = generator.into_root_schema_for::<T>();
    schema.remove("$schema");
    schema.remove("title");
    schema.to_value()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reply_schema_requires_all_fields_and_forbids_others() {
        let expected = json!({
            "type": "object",
            "required": ["answer", "grounds"],
            "properties": {"answer": {"type": "string"}, "grounds": {"type": "string"}},
            "additionalProperties": false,
        });
        assert_eq!(build_reply_schema::<AutoAnswerReply>(), expected);
    }
}
