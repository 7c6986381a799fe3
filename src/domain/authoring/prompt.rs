//! Builds the prompt for an agent that writes a document.

use serde_json::json;

use super::{AuthoringContext, DocumentRequest, reordering, template};
use crate::base::template::create_registry;
use crate::domain::plan;
use crate::domain::spec::Spec;

pub(super) fn build_opening_prompt(
    request: &DocumentRequest,
    context: &AuthoringContext,
) -> String {
    let (prompt, mut variables) = match request {
        DocumentRequest::Spec {
            brief,
            template,
            studies_repository,
        } => (
            include_str!("../../../assets/prompts/specify.md"),
            json!({"brief": brief, "template": template::render_outline(template, brief), "studies": studies_repository}),
        ),
        DocumentRequest::Plan(options) => {
            let spec = Spec::parse(context.spec.as_deref().unwrap_or_default());
            let requirement_ids = Vec::from_iter(
                spec.requirements
                    .iter()
                    .map(|requirement| requirement.id.as_str()),
            );
            let existing_plan_yaml = (options.from.as_ref()).map(|existing_plan| {
                reordering::format_done_comments(existing_plan)
                    + &plan::serialize_plan(&reordering::filter_pending_tasks(existing_plan))
            });
            let variables = json!({
                "spec": context.spec,
                "checks": context.checks,
                "requirements": requirement_ids.join(", "),
                "max_task_size": options.max_task_size,
                "phases": options.phases && options.from.is_none(),
                "from": existing_plan_yaml,
            });
            (
                include_str!("../../../assets/prompts/decompose.md"),
                variables,
            )
        }
        DocumentRequest::Review { prompt } => (
            include_str!("../../../assets/prompts/review.md"),
            json!({"prompt": prompt}),
        ),
    };
    variables["profile"] = json!(context.profile);
    variables["notes"] = json!(context.notes);
    variables["output_file"] = json!(context.output_file);
    let registry = create_registry();
    (registry.render_template(prompt, &variables))
        .expect("the built-in prompts are valid templates")
}
