//! Extracts the modules, definitions, imports and paths from Rust source, omitting `#[cfg(test)]`
//! items.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

/// Matches one comment, literal, identifier or punctuation token.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let raw_strings = (0..=4).map(|count| format!(r#"[bc]?r{0}"(?s:.*?)"{0}"#, "#".repeat(count)));
    let raw_strings = Vec::from_iter(raw_strings).join("|");
    let literals = r#""(?s:\\.|[^"\\])*"|'(?:\\.[^']*|[^'\\])'"#;
    Regex::new(&format!(
        r"//.*|/\*(?s:.*?)\*/|{raw_strings}|{literals}|(?-u:\w)+|::|\S"
    ))
    .unwrap()
});

const TEST_ATTRIBUTE: [&str; 7] = ["#", "[", "cfg", "(", "test", ")", "]"];
const ITEM_KEYWORDS: [&str; 7] = ["const", "enum", "fn", "static", "struct", "trait", "type"];

/// The names in one module. Paths are unresolved, as written in the source.
#[derive(Default)]
pub(crate) struct Module {
    pub definitions: BTreeSet<String>,
    /// The path of each imported name.
    pub imports: BTreeMap<String, String>,
    /// The prefix of each `use PREFIX::*`.
    pub glob_imports: Vec<String>,
    /// Every path in a `use` item or in code.
    pub paths: BTreeSet<String>,
}

/// Modules by absolute path, such as `crate::infra::git`.
pub(crate) type Modules = BTreeMap<String, Module>;

/// Parses `crate` and its descendants. `read_source` returns the text for an absolute module path.
pub(crate) fn parse_crate(read_source: &dyn Fn(&str) -> String) -> Modules {
    let mut modules = Modules::new();
    let mut pending_paths = vec!["crate".to_owned()];
    while let Some(module_path) = pending_paths.pop() {
        let source = read_source(&module_path);
        let tokens = TOKEN.find_iter(&source).map(|token| token.as_str());
        let tokens = Vec::from_iter(tokens.filter(|token| !is_comment(token)));
        parse_module(&module_path, &tokens, &mut modules, &mut pending_paths);
    }
    modules
}

/// Adds the module and its inline modules to `modules`, and each `mod NAME;` to `pending_paths`.
fn parse_module(
    module_path: &str,
    mut tokens: &[&str],
    modules: &mut Modules,
    pending_paths: &mut Vec<String>,
) {
    let mut module = Module::default();
    let mut depth = 0;
    loop {
        let token_count = match tokens {
            [] => break,
            _ if tokens.starts_with(&TEST_ATTRIBUTE) => count_item_tokens(tokens),
            ["mod", name, ";", ..] => {
                pending_paths.push(format!("{module_path}::{name}"));
                3
            }
            ["mod", name, "{", ..] => {
                let end = count_item_tokens(tokens);
                let child_path = format!("{module_path}::{name}");
                parse_module(&child_path, &tokens[3..end - 1], modules, pending_paths);
                end
            }
            ["use", next, ..] if *next != "<" => {
                let end = tokens.iter().position(|token| *token == ";").unwrap();
                parse_use_tree(&tokens[1..end], &mut module);
                end
            }
            [keyword, name, ..] if ITEM_KEYWORDS.contains(keyword) => {
                if depth == 0 {
                    module.definitions.insert((*name).to_owned());
                }
                if is_identifier(name) && !ITEM_KEYWORDS.contains(name) {
                    2
                } else {
                    1
                }
            }
            // An identifier after `.` is a field or a method, unless the token is part of `..`.
            [".", ".", ..] => 2,
            [".", name, ..] if is_identifier(name) => 2,
            [first, ..] if is_identifier(first) => parse_path(tokens, &mut module),
            [token, ..] => {
                depth += i32::from(*token == "{") - i32::from(*token == "}");
                1
            }
        };
        tokens = &tokens[token_count..];
    }
    modules.insert(module_path.to_owned(), module);
}

/// Records the path at the start of `tokens`, and returns its token count. A single lowercase
/// identifier is a local variable unless it is called.
fn parse_path(tokens: &[&str], module: &mut Module) -> usize {
    let mut end = 1;
    while matches!(tokens[end..], ["::", name, ..] if is_identifier(name)) {
        end += 2;
    }
    let is_called = matches!(tokens[end..], ["(" | "!", ..]);
    if end > 1 || is_called || tokens[0].starts_with(char::is_uppercase) {
        module.paths.insert(tokens[..end].concat());
    }
    end
}

/// Records each leaf of the tree between `use` and `;`.
fn parse_use_tree(tokens: &[&str], module: &mut Module) {
    let mut prefixes: Vec<String> = Vec::new();
    for part in tokens.split_inclusive(|token| ["{", ",", "}"].contains(token)) {
        let leaf = match part {
            [prefix @ .., "{"] => {
                prefixes.push(prefix.concat());
                continue;
            }
            [leaf @ .., "," | "}"] | leaf => leaf,
        };
        let (leaf, alias) = match leaf {
            [leaf @ .., "as", alias] => (leaf, Some(*alias)),
            _ => (leaf, None),
        };
        if !leaf.is_empty() {
            let path = prefixes.concat() + &leaf.concat();
            let path = path.trim_prefix("::").trim_suffix("::self");
            if let Some(prefix) = path.strip_suffix("::*") {
                module.glob_imports.push(prefix.to_owned());
            } else {
                let name = alias.or(path.rsplit("::").next()).unwrap();
                module.imports.insert(name.to_owned(), path.to_owned());
            }
            module.paths.insert(path.to_owned());
        }
        if part.ends_with(&["}"]) {
            prefixes.pop();
        }
    }
}

/// Returns the token count of the item, statement or field at the start of `tokens`.
fn count_item_tokens(tokens: &[&str]) -> usize {
    let mut depth = 0;
    let mut is_item = false;
    for (index, token) in tokens.iter().enumerate() {
        match (*token, depth) {
            ("}" | ")" | "]", 0) => return index,
            (";", 0) | ("}", 1) => return index + 1,
            // In an item, a comma outside brackets separates generic parameters.
            (",", 0) if !is_item => return index + 1,
            ("{" | "(" | "[", _) => depth += 1,
            ("}" | ")" | "]", _) => depth -= 1,
            _ => is_item |= *token == "impl" || ITEM_KEYWORDS.contains(token),
        }
    }
    tokens.len()
}

fn is_comment(token: &str) -> bool {
    token.starts_with("//") || token.starts_with("/*")
}

fn is_identifier(token: &str) -> bool {
    token
        .chars()
        .all(|character| character.is_alphanumeric() || character == '_')
}
