//! Requests to agents that write documents, and evaluation of the documents that they return.

pub mod gate_review;
mod plan_evaluation;
mod plan_lint;
mod prompt;
mod reordering;
mod spec_evaluation;
mod template;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use crate::domain::plan::{Plan, Strategy};

pub use plan_lint::MAX_TASKS;
pub use template::{TEMPLATES, check_template};

/// A request for a document. Stored in journals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum DocumentRequest {
    Spec {
        brief: String,
        /// The source text of the Handlebars template.
        template: String,
        /// Whether the agent inspects the repository first.
        #[serde(rename = "studies")]
        studies_repository: bool,
    },
    Plan(DecomposeOptions),
    /// A review, whose result the caller evaluates.
    Review {
        prompt: String,
    },
}

/// Options for decomposing a spec into tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DecomposeOptions {
    /// The value for the plan's `spec` key.
    pub spec_name: Option<String>,
    pub strategy: Option<Strategy>,
    /// The maximum number of changed lines per task.
    pub max_task_size: u32,
    pub phases: bool,
    /// An existing plan whose dependencies the planner should infer.
    pub from: Option<Plan>,
}

/// The context that is added to the prompt of a [`DocumentRequest`].
#[derive(Clone, Debug, Default)]
pub struct AuthoringContext {
    pub profile: String,
    /// An earlier agent's notes on the repository's conventions.
    pub notes: Option<String>,
    pub checks: Vec<String>,
    pub spec: Option<String>,
    pub output_file: String,
}

/// A document that has passed evaluation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvaluatedDocument {
    /// The normalized text. Evaluating it again produces the same result.
    pub text: String,
    pub plan: Option<Plan>,
    /// A summary for the user to read before approving the document.
    pub report: String,
    #[serde(skip)]
    pub notes: Option<String>,
}

impl DocumentRequest {
    /// Requests a feature spec for `brief`, written after inspecting the repository.
    pub fn new_spec(brief: &str) -> Self {
        Self::Spec {
            brief: brief.to_owned(),
            template: template::FEATURE.to_owned(),
            studies_repository: true,
        }
    }

    /// The default decomposition options, with `spec_name`.
    pub fn create_plan_options(spec_name: Option<String>) -> DecomposeOptions {
        DecomposeOptions {
            spec_name,
            strategy: None,
            max_task_size: 200,
            phases: true,
            from: None,
        }
    }

    /// Builds the first prompt of the agent's session.
    pub fn build_prompt(&self, context: &AuthoringContext) -> String {
        prompt::build_opening_prompt(self, context)
    }

    /// Evaluates the agent's `output`. The error lists the problems that the agent must fix.
    pub fn evaluate_document(
        &self,
        output: &str,
        spec: Option<&str>,
    ) -> Result<EvaluatedDocument, String> {
        let output = output.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        if output.trim().is_empty() {
            return Err("The document is empty. Write all of it to the output file.".to_owned());
        }
        match self {
            Self::Spec {
                brief, template, ..
            } => {
                spec_evaluation::evaluate_spec(&output, &template::render_outline(template, brief))
            }
            Self::Plan(options) => plan_evaluation::evaluate_plan(&output, options, spec),
            Self::Review { .. } => Ok(EvaluatedDocument {
                text: output,
                plan: None,
                report: String::new(),
                notes: None,
            }),
        }
    }
}
