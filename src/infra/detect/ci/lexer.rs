//! Splits shell text into tokens and statements. Any input is accepted.

/// A word with its quotes, or a control operator.
#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    /// The byte offset of `text` in the script.
    pub offset: usize,
    pub is_operator: bool,
    /// Whether the shell would read a command name or a keyword here.
    pub starts_command: bool,
    /// The number of enclosing compound commands. Their own keywords are outside them.
    pub depth: usize,
}

const OPENING_KEYWORDS: [&str; 6] = ["if", "for", "while", "until", "case", "{"];
const CLOSING_KEYWORDS: [&str; 4] = ["fi", "done", "esac", "}"];
/// Keywords that precede a command.
const PREFIX_KEYWORDS: [&str; 9] = [
    "if", "then", "elif", "else", "while", "until", "do", "{", "!",
];

pub(super) fn tokenize_script(script: &str) -> Vec<Token<'_>> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut offset = 0;
    let mut keyword_depth = 0_usize;
    let mut subshell_depth = 0_usize;
    let mut heredoc_delimiter: Option<String> = None;
    let mut is_in_test = false;
    while let Some(character) = script[offset..].chars().next() {
        let rest = &script[offset..];
        if character == '#' {
            offset += rest.find('\n').unwrap_or(rest.len());
            continue;
        }
        if character != '\n' && character.is_ascii_whitespace() {
            offset += 1;
            continue;
        }
        let operators = ["&&", "||", "\n", ";", "|", "&", "(", ")"];
        let operator = operators
            .into_iter()
            .find(|operator| rest.starts_with(operator) && !rest.starts_with("&>"));
        let text = &rest[..operator.map_or_else(|| measure_word(rest), str::len)];
        let starts_command = tokens.last().is_none_or(|last| {
            last.is_operator || (last.starts_command && PREFIX_KEYWORDS.contains(&last.text))
        });
        is_in_test = text == "[[" || (is_in_test && text != "]]" && text != "\n");
        if starts_command && CLOSING_KEYWORDS.contains(&text) {
            keyword_depth = keyword_depth.saturating_sub(1);
        } else if text == ")" {
            subshell_depth = subshell_depth.saturating_sub(1);
        }
        let follows_heredoc = tokens
            .last()
            .is_some_and(|token| matches!(token.text, "<<" | "<<-"));
        if follows_heredoc || (text.starts_with("<<") && !text.starts_with("<<<")) {
            heredoc_delimiter = Some(text.trim_matches(['<', '-', '\'', '"']).into());
        }
        tokens.push(Token {
            text,
            offset,
            is_operator: operator.is_some() && !is_in_test,
            starts_command,
            depth: keyword_depth + subshell_depth,
        });
        offset += text.len();
        if starts_command && OPENING_KEYWORDS.contains(&text) {
            keyword_depth += 1;
        } else if text == "(" {
            subshell_depth += 1;
        } else if text == "\n"
            && let Some(delimiter) = heredoc_delimiter.take()
        {
            for line in script[offset..].split_inclusive('\n') {
                offset += line.len();
                if line.trim() == delimiter {
                    break;
                }
            }
        }
    }
    tokens
}

/// Returns the length in bytes of the word at the start of `text`, which is at least one character.
fn measure_word(text: &str) -> usize {
    let mut closers = Vec::new();
    let mut previous = ' ';
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match (closers.last().copied(), character) {
            (Some(closer), _) if closer == character => drop(closers.pop()),
            (Some('\''), _) => {}
            (_, '\\') => drop(characters.next()),
            (_, '(') if previous == '$' => closers.push(')'),
            (_, '{') if previous == '$' => closers.push('}'),
            (_, '`' | '"') | (None | Some(')' | '}' | '`'), '\'') => closers.push(character),
            (Some(')'), '(') => closers.push(')'),
            (None, '(') if matches!(previous, '<' | '>' | '=') => closers.push(')'),
            (None, '&') if index == 0 || matches!(previous, '<' | '>') => {}
            (None, ';' | '|' | '&' | '(' | ')') => return index,
            (None, _) if character.is_ascii_whitespace() => return index,
            _ => {}
        }
        previous = character;
    }
    text.len()
}

/// Returns the part of `script` that `tokens` span.
pub(super) fn slice_text<'a>(script: &'a str, tokens: &[Token]) -> &'a str {
    match (tokens.first(), tokens.last()) {
        (Some(first), Some(last)) => &script[first.offset..last.offset + last.text.len()],
        _ => "",
    }
}

/// Splits `tokens` at each of `separators` that is outside any compound command.
pub(super) fn split_tokens<'a, 'b>(
    tokens: &'b [Token<'a>],
    separators: &[&str],
) -> Vec<&'b [Token<'a>]> {
    let mut parts = Vec::new();
    let mut start = 0;
    for (index, token) in tokens.iter().enumerate() {
        let continues_line =
            token.text == "\n" && index > 0 && matches!(tokens[index - 1].text, "&&" | "||" | "|");
        if token.is_operator
            && token.depth == 0
            && !continues_line
            && separators.contains(&token.text)
        {
            parts.push(&tokens[start..index]);
            start = index + 1;
        } else if continues_line && start == index {
            start += 1;
        }
    }
    parts.push(&tokens[start..]);
    parts.retain(|part| !part.is_empty());
    parts
}

/// Returns every simple command in `script`, those in compound commands and substitutions included.
pub(super) fn list_simple_commands(script: &str) -> Vec<&str> {
    const MAX_SCRIPT_COUNT: usize = 64;
    let mut commands = Vec::new();
    let mut scripts = vec![script];
    for index in 0..MAX_SCRIPT_COUNT {
        let Some(&script) = scripts.get(index) else {
            break;
        };
        let tokens = tokenize_script(script);
        for words in tokens.split(|token| token.is_operator) {
            let is_keyword = |token: &&Token| {
                PREFIX_KEYWORDS.contains(&token.text) || CLOSING_KEYWORDS.contains(&token.text)
            };
            let words = &words[words.iter().take_while(is_keyword).count()..];
            if words
                .first()
                .is_some_and(|token| !matches!(token.text, "for" | "case"))
            {
                commands.push(slice_text(script, words));
            }
            scripts.extend(words.iter().filter_map(|word| {
                let start = word.text.find("$(").or_else(|| word.text.find("<("));
                match start {
                    Some(start) => word.text.get(start + 2..word.text.rfind(')')?),
                    None => word.text.split('`').nth(1),
                }
            }));
        }
    }
    commands
}

/// Returns the words of a simple command, with their quotes.
pub(super) fn split_words(command: &str) -> Vec<&str> {
    tokenize_script(command)
        .iter()
        .map(|token| token.text)
        .collect()
}

/// Returns `word` without its quotes and escapes.
pub(super) fn unquote_word(word: &str) -> String {
    shell_words::split(word).map_or_else(|_| word.to_owned(), |parts| parts.join(" "))
}

/// Returns the words of a simple command, without their quotes.
pub(super) fn split_arguments(command: &str) -> Vec<String> {
    split_words(command).into_iter().map(unquote_word).collect()
}

/// Quotes `text` as one shell word. Unlike `shell_words::quote`, it leaves `--name=value` unquoted.
pub(super) fn quote_word(text: &str) -> String {
    let is_plain =
        |character: char| character.is_ascii_alphanumeric() || "-_=+./:,@%".contains(character);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Returns each value of the options in `names`, given as `--name value` or `--name=value`.
pub(super) fn find_option_values<'a>(arguments: &'a [String], names: &[&str]) -> Vec<&'a str> {
    let values = arguments
        .iter()
        .enumerate()
        .filter_map(|(index, argument)| match argument.split_once('=') {
            Some((name, value)) if names.contains(&name) => Some(value),
            _ if names.contains(&&**argument) => Some(arguments.get(index + 1)?.as_str()),
            _ => None,
        });
    values.collect()
}
