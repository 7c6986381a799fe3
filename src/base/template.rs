//! Handlebars templates that render plain text.

use handlebars::Handlebars;

/// Creates a registry that inserts values without HTML escaping.
pub(crate) fn create_registry() -> Handlebars<'static> {
    let mut registry = Handlebars::new();
    registry.register_escape_fn(handlebars::no_escape);
    registry
}
