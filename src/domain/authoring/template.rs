//! The Handlebars templates that define a spec's outline.

use handlebars::{Context, Handlebars, Helper, HelperResult, Output, RenderContext, RenderError};
use serde_json::json;

use crate::base::diagnostic::Diagnostic;
use crate::base::source_file::SourceFile;
use crate::base::template::create_registry;
use crate::base::{id, text};

pub(super) const FEATURE: &str = include_str!("../../../assets/templates/feature.md");

/// The built-in templates, by name.
pub const TEMPLATES: [(&str, &str); 3] = [
    ("feature", FEATURE),
    (
        "refactor",
        include_str!("../../../assets/templates/refactor.md"),
    ),
    (
        "bugfix",
        include_str!("../../../assets/templates/bugfix.md"),
    ),
];

/// Rejects `template` if it is not valid Handlebars or renders to empty text.
pub fn check_template(name: &str, template: &str) -> Result<(), Diagnostic> {
    let source = SourceFile::new(name, template);
    match try_render_outline(template, "brief") {
        Ok(outline) if outline.trim().is_empty() => Err(source
            .create_error("the template is empty")
            .with_hint("give it the headings that a spec should have")),
        Ok(_) => Ok(()),
        Err(error) => {
            let (message, line) = match error.reason() {
                handlebars::RenderErrorReason::TemplateError(error) => (
                    error.reason().to_string(),
                    error.pos().map(|position| position.0),
                ),
                reason => (reason.to_string(), error.line_no),
            };
            let mut diagnostic = (source.create_error(message)).with_hint(
                "close each `{{` and each block, or write `\\{{` for the braces themselves",
            );
            diagnostic.line = line;
            Err(diagnostic)
        }
    }
}

/// Renders the outline that the agent fills in. A template that fails to render is returned
/// unchanged.
pub(super) fn render_outline(template: &str, brief: &str) -> String {
    try_render_outline(template, brief).unwrap_or_else(|_| template.to_owned())
}

fn try_render_outline(template: &str, brief: &str) -> Result<String, RenderError> {
    let mut registry = create_registry();
    registry.register_helper("helperMissing", Box::new(render_placeholder));
    let first_line = text::to_single_line(brief.trim().lines().next().unwrap_or_default());
    let variables = json!({
        "brief": brief,
        "title": text::capitalize_first_letter(&text::truncate_to_width(&first_line, 72)),
        "name": id::slugify_first_words(brief),
    });
    registry.render_template(template, &variables)
}

/// Renders an unknown variable as a placeholder: `{{risks}}` becomes `[risks]`.
fn render_placeholder(
    helper: &Helper,
    _: &Handlebars,
    _: &Context,
    _: &mut RenderContext,
    output: &mut dyn Output,
) -> HelperResult {
    Ok(output.write(&format!("[{}]", helper.name()))?)
}
