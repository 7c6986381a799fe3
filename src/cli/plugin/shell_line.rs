//! Decides whether a shell line may run a cantata command that requires the user's confirmation.
//!
//! A simple invocation of cantata is parsed exactly, so its arguments and here-document count as
//! data. Other text is searched for keywords, and any ambiguity requires confirmation.

use std::sync::LazyLock;

use regex::Regex;

/// The classification of cantata's subcommands.
pub struct CommandRules<'a> {
    /// Whether an argument list, starting with the program name, makes no decision for the user.
    pub is_allowed: &'a dyn Fn(&[String]) -> bool,
    /// The subcommands that can make a decision for the user.
    pub restricted_commands: &'a [&'a str],
}

/// A simple command whose words need no shell expansion.
#[derive(Default)]
struct SimpleCommand {
    words: Vec<String>,
    /// The full source text, including redirections and here-documents.
    text: String,
}

pub fn requires_confirmation(line: &str, rules: &CommandRules) -> bool {
    if !strip_quotes(line).to_ascii_lowercase().contains("cantata") {
        return false;
    }
    let Some(commands) = parse_simple_commands(line) else {
        return may_run_restricted_command(line, rules);
    };
    let is_cantata_call = |command: &SimpleCommand| {
        let program = command.words.first();
        program.is_some_and(|program| is_cantata(program) && !program.contains('='))
    };
    let (calls, other_commands): (Vec<_>, Vec<_>) = commands.into_iter().partition(is_cantata_call);
    let other_commands: Vec<String> = other_commands
        .into_iter()
        .map(|command| command.text)
        .collect();
    calls.iter().any(|call| !(rules.is_allowed)(&call.words))
        || may_run_restricted_command(&other_commands.join("\n"), rules)
}

/// Whether `text` contains `cantata` and either a restricted subcommand or an unexpanded argument.
fn may_run_restricted_command(text: &str, rules: &CommandRules) -> bool {
    let text = strip_quotes(text);
    let argument_tails = text.split([';', '&', '|', '\n']).filter_map(|command| {
        let name = split_words(command).find(|word| is_cantata(word))?;
        let (before, after) = command.split_once(name)?;
        let is_cd = before
            .trim_start_matches([' ', '\t', '('])
            .starts_with("cd ")
            && !command.contains(['`', ')']);
        (!is_cd).then_some(after)
    });
    let argument_tails: Vec<&str> = argument_tails.collect();
    argument_tails
        .iter()
        .any(|after| after.contains(['$', '`']))
        || !argument_tails.is_empty()
            && split_words(&text).any(|word| rules.restricted_commands.contains(&word))
}

fn strip_quotes(text: &str) -> String {
    text.replace("\\\n", "").replace(['\'', '"', '\\'], "")
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric() && !"-_./".contains(character))
}

/// Compares case-insensitively, because the default file system of macOS does.
fn is_cantata(word: &str) -> bool {
    let name = word.rsplit('/').next().unwrap_or(word);
    name.eq_ignore_ascii_case("cantata")
}

/// Parses `rest` into simple commands. Returns `None` if it has an expansion, a glob, a group or a
/// comment.
fn parse_simple_commands(mut rest: &str) -> Option<Vec<SimpleCommand>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let word = r#"(?:'[^']*'|"(?:[^"\\$`]|\\.|\$\?)*"|\\.|\$\?|[^ \t\n'"\\$`;&|<>(){}*?\[#])+"#;
        let heredoc = r#"<<[ \t]*(?<end>'[A-Za-z_]+'|"[A-Za-z_]+")[ \t]*"#;
        let redirection = format!(r"(?:&>>?|[0-9]*(?:>>|>&|>|<))[ \t]*{word}");
        let token =
            format!(r"(?s)^(?:[ \t]+|{heredoc}|{redirection}|(?<break>[;&|\n])|(?<word>{word}))");
        Regex::new(&token).expect("the pattern is valid")
    });
    let mut commands = vec![SimpleCommand::default()];
    let mut heredocs: Vec<(usize, &str)> = Vec::new();
    while !rest.is_empty() {
        let token = TOKEN.captures(rest)?;
        let last_index = commands.len() - 1;
        rest = &rest[token[0].len()..];
        commands[last_index].text += &token[0];
        if let Some(word) = token.name("word") {
            let words = shell_words::split(word.as_str()).ok()?;
            commands[last_index].words.extend(words);
        } else if let Some(delimiter) = token.name("end") {
            heredocs.push((last_index, delimiter.as_str().trim_matches(['\'', '"'])));
        } else if token.name("break").is_some() {
            commands.push(SimpleCommand::default());
        }
        if &token[0] == "\n" {
            for (command_index, delimiter) in heredocs.drain(..) {
                while let Some(line) = rest.split_inclusive('\n').next() {
                    rest = &rest[line.len()..];
                    if line.trim_end_matches('\n') == delimiter {
                        break;
                    }
                    commands[command_index].text += line;
                }
            }
        }
    }
    Some(commands)
}
