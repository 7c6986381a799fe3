//! Enforces the import rules of `docs/architecture.md` on the source in `src`.

mod parser;
mod resolver;
mod rule_tests;
mod rules;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

static MODULES: LazyLock<parser::Modules> =
    LazyLock::new(|| parser::parse_crate(&read_module_source));

/// Reads the file of an absolute module path, such as `crate::infra::git`.
fn read_module_source(module_path: &str) -> String {
    let relative_path = module_path.strip_prefix("crate::").unwrap_or("lib");
    let stem = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("src")
        .join(relative_path.replace("::", "/"));
    fs::read_to_string(stem.with_extension("rs"))
        .or_else(|_| fs::read_to_string(stem.join("mod.rs")))
        .unwrap_or_else(|error| panic!("cannot read module {module_path}: {error}"))
}

#[test]
fn source_follows_all_rules() {
    let violations = rules::find_violations(&MODULES);
    assert!(
        violations.is_empty(),
        "\n{}",
        Vec::from_iter(violations).join("\n")
    );
}

#[test]
fn rules_name_only_existing_modules() {
    for name in rules::list_constrained_modules() {
        assert!(
            MODULES.contains_key(&format!("crate::{name}")),
            "module {name} does not exist"
        );
    }
}
