//! Renders the prompts of agent turns.
//!
//! A conversation begins with the prompt that all tasks share, which providers can cache, and then
//! the task's opening prompt.
//! A follow-up contains only new content, for a conversation that already has the opening prompt.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use handlebars::{Handlebars, RenderError, handlebars_helper};
use serde::Serialize;

use super::commit_message::SUBJECT_LABEL;
use crate::base::fs;
use crate::base::id::{TaskId, compute_sha256};
use crate::base::template::create_registry;
use crate::domain::plan::Task;
use crate::domain::run::{Feedback, OmittedFile, RecordedAnswer, RunState};
use crate::domain::spec::Spec;

/// A spec above this size, about 60,000 tokens, is reduced to an excerpt for the task.
const MAX_SPEC_BYTES: usize = 240_000;
const MAX_LISTED_FILES: usize = 20;
const CONTINUE_PROMPT: &str = "Continue your task, and finish it.";

handlebars_helper!(fenced: |text: str| format_code_block(text));

static TEMPLATES: LazyLock<Handlebars<'static>> = LazyLock::new(|| {
    let mut templates = create_registry();
    templates.register_helper("fenced", Box::new(fenced));
    let sources = [
        (
            "decisions",
            include_str!("../../../assets/prompts/decisions.md"),
        ),
        (
            "stand-in",
            include_str!("../../../assets/prompts/stand-in.md"),
        ),
        ("shared", include_str!("../../../assets/prompts/shared.md")),
        ("split", include_str!("../../../assets/prompts/split.md")),
        (
            "opening",
            include_str!("../../../assets/prompts/opening.md"),
        ),
        (
            "follow-up",
            include_str!("../../../assets/prompts/follow-up.md"),
        ),
    ];
    for (name, source) in sources {
        templates
            .register_template_string(name, source)
            .expect("the built-in prompts are valid templates");
    }
    templates
});

/// Renders the built-in template `name` with `data`.
pub(super) fn render_template(name: &str, data: &impl Serialize) -> Result<String, RenderError> {
    TEMPLATES.render(name, data)
}

/// The template data that `opening.md` and `follow-up.md` share.
#[derive(Serialize)]
struct TaskData {
    checks: Vec<String>,
    landed_checks: Vec<String>,
    profile: String,
    writes_document: bool,
    task: Task,
    /// Whether the task's name is absent from its description.
    shows_name: bool,
    dependencies: Vec<DependencyData>,
    feedback: Vec<Feedback>,
    conflicts: Vec<String>,
    omitted: Vec<OmittedFile>,
    is_interrupted: bool,
    subject_label: &'static str,
    /// The change to the tasks that this one started on, if they have changed.
    base_diff: String,
}

#[derive(Serialize)]
struct DependencyData {
    id: TaskId,
    files: String,
    summary: String,
}

/// The template data of `shared.md` and `opening.md`.
#[derive(Serialize)]
struct OpeningData<'a> {
    #[serde(flatten)]
    task_data: &'a TaskData,
    spec: Option<String>,
    /// The path of the full spec, if `spec` is an excerpt.
    spec_file: Option<String>,
    diff: Option<String>,
    decisions: String,
    follow_up: String,
}

/// The template data of `decisions.md`.
#[derive(Serialize)]
struct DecisionsData {
    answers: Vec<RecordedAnswer>,
}

pub(super) struct Prompt {
    task_data: TaskData,
    all_decisions: DecisionsData,
    /// The answers to other tasks' questions that this task's agent has not received.
    new_decisions: DecisionsData,
    spec: Option<String>,
}

impl Prompt {
    pub(super) fn new(state: &RunState, index: usize) -> Self {
        let task = state.get_task(index);
        let task_state = &state.tasks[index];
        let describe_dependency = |&parent_index: &usize| {
            let files = state.tasks[parent_index]
                .get_latest_commit()
                .into_iter()
                .flat_map(|commit| &commit.files);
            let files: Vec<&str> = files
                .take(MAX_LISTED_FILES)
                .map(|file| file.path.as_str())
                .collect();
            DependencyData {
                id: state.get_task(parent_index).id.clone(),
                files: files.join(", "),
                summary: state.tasks[parent_index].session.summary.clone(),
            }
        };
        let user_messages = task_state
            .feedback
            .messages
            .iter()
            .map(|text| Feedback::UserMessage { text: text.clone() });
        let feedback: Vec<Feedback> = task_state
            .feedback
            .pending
            .iter()
            .cloned()
            .chain(user_messages)
            .collect();
        let list_decisions = |delivered_count: usize, includes_own_answers: bool| {
            let is_known =
                |answer: &RecordedAnswer| !includes_own_answers && answer.task == task.id;
            let answers = state
                .get_current_answers()
                .filter(|(number, answer)| *number > delivered_count && !is_known(answer));
            DecisionsData {
                answers: answers.map(|(_, answer)| answer.clone()).collect(),
            }
        };
        let parents = state.graph.get_parents(index).iter();
        let build_parents = parents.filter(|&&parent_index| state.is_build_task(parent_index));
        let task_data = TaskData {
            checks: state.definition.settings.get_all_checks().to_vec(),
            landed_checks: state.get_landed_checks(),
            profile: state.definition.settings.profile.clone(),
            writes_document: task_state.writes_document,
            task: task.clone(),
            shows_name: !task.description.contains(task.name.trim_end_matches('…')),
            dependencies: build_parents.map(describe_dependency).collect(),
            is_interrupted: feedback.is_empty() && task_state.commit.work.is_some(),
            feedback,
            conflicts: task_state.worktree.conflicts.clone(),
            omitted: task_state.worktree.omitted.clone(),
            subject_label: SUBJECT_LABEL,
            base_diff: String::new(),
        };
        Self {
            task_data,
            all_decisions: list_decisions(0, true),
            new_decisions: list_decisions(task_state.feedback.delivered_answer_count, false),
            spec: state.definition.spec.as_ref().map(|spec| spec.text.clone()),
        }
    }

    /// Writes the full spec to a file in `directory` and returns its path, if the spec is too long
    /// for the prompt.
    pub(super) fn write_long_spec(&self, directory: &Path) -> io::Result<Option<PathBuf>> {
        let Some(spec) = self
            .spec
            .as_ref()
            .filter(|spec| spec.len() > MAX_SPEC_BYTES)
        else {
            return Ok(None);
        };
        let path = directory.join(format!("spec.{}.md", &compute_sha256(spec.as_bytes())[..8]));
        if !path.exists() {
            fs::replace_file_without_sync(&path, spec.as_bytes(), fs::PRIVATE_MODE)?;
        }
        Ok(Some(path))
    }

    pub(super) fn set_base_diff(&mut self, diff: String) {
        self.task_data.base_diff = diff;
    }

    /// Renders the shared prompt and the first prompt of a conversation. `spec_file` is the result
    /// of [`Self::write_long_spec`].
    pub(super) fn render_opening_prompt(
        &self,
        spec_file: Option<&Path>,
        diff: &str,
    ) -> Result<(String, String), RenderError> {
        let spec = self.spec.as_ref().map(|spec| match spec_file {
            Some(_) => {
                Spec::parse(spec).build_excerpt(&self.task_data.task.requirements, MAX_SPEC_BYTES)
            }
            None => spec.trim_end().to_owned(),
        });
        let data = OpeningData {
            task_data: &self.task_data,
            spec,
            spec_file: spec_file.map(|path| path.to_string_lossy().into_owned()),
            diff: (!diff.is_empty()).then(|| format_code_block(diff)),
            decisions: self.render_decision_log()?,
            follow_up: self.render_feedback()?,
        };
        Ok((
            render_template("shared", &data)?,
            render_template("opening", &data)?,
        ))
    }

    pub(super) fn render_follow_up(&self) -> Result<String, RenderError> {
        let feedback = Some(self.render_feedback()?).filter(|feedback| !feedback.is_empty());
        Ok(render_template("decisions", &self.new_decisions)?
            + feedback.as_deref().unwrap_or(CONTINUE_PROMPT))
    }

    /// Renders the full decision log, for a new conversation.
    pub(super) fn render_decision_log(&self) -> Result<String, RenderError> {
        render_template("decisions", &self.all_decisions)
    }

    /// Renders the feedback that the agent has not received yet.
    pub(super) fn render_feedback(&self) -> Result<String, RenderError> {
        Ok(render_template("follow-up", &self.task_data)?
            .trim()
            .to_owned())
    }
}

/// Wraps `text` in a Markdown code fence that is longer than any backtick sequence in it.
pub(super) fn format_code_block(text: &str) -> String {
    let max_backtick_count = text
        .split(|c| c != '`')
        .map(str::len)
        .max()
        .unwrap_or_default();
    let fence = "`".repeat(max_backtick_count.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}
