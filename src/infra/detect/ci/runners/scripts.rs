//! Expands a call of a script file in the repository to the script's commands.

use super::{Call, Expansion, Style};
use crate::infra::detect::ci::catalog::CATALOG;
use crate::infra::detect::ci::shell::{Shell, resolve_path};
use crate::infra::detect::scan::get_file_name;

const SHELLS: [&str; 5] = ["sh", "bash", "zsh", "source", "."];
const INTERPRETERS: [&str; 8] = [
    "python", "python3", "node", "tsx", "ts-node", "zx", "ruby", "perl",
];

pub(super) fn expand_script(call: &Call, words: &[String]) -> Option<Expansion> {
    let directory = &call.command.directory;
    let is_shell = SHELLS.contains(&get_file_name(&words[0]));
    if is_shell
        && words
            .get(1)
            .is_some_and(|argument| argument.starts_with('-') && argument.ends_with('c'))
    {
        let commands = call.interpret_script(words.get(2)?, directory);
        return Some(Expansion::new(Style::Wrapper, Vec::new(), commands));
    }
    let position = if is_shell || INTERPRETERS.contains(&get_file_name(&words[0])) {
        1 + words[1..]
            .iter()
            .position(|argument| !argument.starts_with('-'))?
    } else {
        0
    };
    let file = resolve_path(directory, &words[position]);
    // Without a launcher, a bare name is looked up in PATH.
    let is_path = position > 0 || words[0].contains(['/', '.']);
    if !is_path || !call.tree.contains_file(&file) {
        return None;
    }
    let source = call.tree.get_text(&file);
    let shebang = source
        .lines()
        .next()
        .filter(|line| line.starts_with("#!"))
        .unwrap_or_default();
    let has_shell_shebang = shebang.split([' ', '/']).any(|word| SHELLS.contains(&word));
    let arguments = &words[position + 1..];
    let commands = if is_shell || has_shell_shebang || file.ends_with(".sh") {
        let shell = Shell::new(directory, &call.command.environment);
        shell.with_arguments(arguments).interpret_script(&source)
    } else {
        vec![call.command.with_text(summarize_source(&source))]
    };
    let mut names = vec![get_file_name(&file).to_owned()];
    names.extend(
        arguments
            .first()
            .filter(|argument| !argument.starts_with('-'))
            .cloned(),
    );
    Some(Expansion::new(Style::Wrapper, names, commands))
}

/// Returns a placeholder command for a program's `source`, classified as either unsafe or unknown.
pub(super) fn summarize_source(source: &str) -> &'static str {
    if CATALOG.unsafe_source.is_match(source) {
        "program publish"
    } else {
        "program"
    }
}
