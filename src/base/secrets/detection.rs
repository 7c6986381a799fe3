//! Detects secret values. It avoids false positives, because a value is masked wherever it occurs
//! and no task could then write it.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::Secret;

const MIN_SECRET_BYTES: usize = 8;
/// The maximum number of bytes scanned per value, which avoids quadratic time on a file with one
/// long line.
const MAX_VALUE_BYTES: usize = 8 << 10;
/// The minimum length of a secret that does not contain both letters and digits.
const MIN_UNMIXED_SECRET_BYTES: usize = 16;

static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    let kind = "key|token|secret|pass|password|passwd|passphrase|credential|(^|[^a-z])(pat|auth)|[^a-z]pwd";
    // Suffixes that distinguish secrets of one kind. With any other suffix, the value may be a name
    // or a setting.
    let suffix = "base|value|prod|production|live|staging|stage|test|dev|development|local|sandbox|\
                 preview|uat|old|new|backup|primary|secondary|admin|read|write|qa|ci|ro|rw|eu|us|uk|v?[0-9]+";
    compile_regex(&format!("(?i)({kind})s?([_.-]({suffix}))*$"))
});
static PUBLIC_NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?i)public|publishable|^git_config_key|(cache|sort|primary|partition|gpg)_?key|(by|com)pass$",
    )
});
/// The text before a value. It captures the optional start of the line, the name, and the
/// whitespace after the name.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r#"(?m)(^[ \t]*(?:export[ \t]+)?)?([A-Za-z0-9_.-]+)["']?([ \t]*)[=:][ \t]*"#)
});
static QUOTED: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"^(?:"((?:[^"\\\n]|\\.)*)"|'([^'\n]*)')"#));
/// The password of a URL, or a token in place of its user.
static URL_SECRET: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"://(?:[^\s/:@]*:([^\s/]+)|([0-9A-Za-z_-]{20,}))@"));
static PRIVATE_KEY: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(.*?)-----END"));

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Finds the secrets in `text`, the content of the environment variable or file `name`. It handles
/// `.env`, INI, YAML, TOML, JSON and key files. A value may contain further secrets, as a
/// connection string does.
pub(super) fn find_secrets(name: &str, text: &str) -> Vec<Secret> {
    let text = text.trim();
    let whole_text = Some(text).filter(|text| is_secret_name(name) && !is_non_secret(text));
    let mut secrets = create_secrets(
        name,
        whole_text.into_iter().chain(find_unnamed_secrets(text)),
    );
    for captures in NAME.captures_iter(text) {
        let name = &captures[2];
        let rest = &text[captures.get(0).map_or(0, |whole_match| whole_match.end())..];
        let rest = &rest[..rest.floor_char_boundary(MAX_VALUE_BYTES)];
        let starts_line = captures.get(1).is_some();
        let get_line = || rest.lines().next().unwrap_or_default();
        if starts_line {
            secrets.extend(create_secrets(name, find_unnamed_secrets(get_line())));
        }
        if !is_secret_name(name) {
            continue;
        }
        let values = match QUOTED.captures(rest) {
            Some(quoted) => {
                let inner = quoted.iter().skip(1).flatten().next();
                let inner = inner.map_or("", |inner| inner.as_str());
                [
                    inner.to_owned(),
                    inner.replace("\\\"", "\"").replace(r"\\", r"\"),
                ]
            }
            None => {
                parse_unquoted_value(rest, starts_line, captures[3].is_empty()).map(str::to_owned)
            }
        };
        let values = values.iter().map(String::as_str);
        secrets.extend(create_secrets(
            name,
            values.filter(|value| !is_non_secret(value)),
        ));
    }
    secrets
}

fn is_secret_name(name: &str) -> bool {
    SECRET_NAME.is_match(name) && !PUBLIC_NAME.is_match(name)
}

/// Two candidates for the unquoted value at the start of `rest`: one ends at a list delimiter, the
/// other at the end of the line. Unless `is_separator_adjacent`, the line may be source code, so
/// only its first word is used.
fn parse_unquoted_value(rest: &str, starts_line: bool, is_separator_adjacent: bool) -> [&str; 2] {
    let take_until = |delimiters: &[char]| rest.split(delimiters).next().unwrap_or_default();
    let item = take_until(&[' ', '\t', '\r', '\n', ';', '&', ',', '"', '\'', '}']);
    let get_line = || {
        take_until(&['\r', '\n'])
            .split(" #")
            .next()
            .unwrap_or_default()
    };
    match (starts_line, is_separator_adjacent) {
        (true, true) => [item, get_line().trim_end()],
        (true, false) => [item, take_until(&[' ', '\t', '\r', '\n'])],
        (false, _) => [item; 2],
    }
}

/// The secrets in `text` that need no name: passwords in URLs, and private keys. Each line of a key
/// is a separate secret, since terminals change line endings.
fn find_unnamed_secrets(text: &str) -> impl Iterator<Item = &str> {
    let find_captures = |pattern: &'static Regex| {
        let all_captures = pattern.captures_iter(text);
        all_captures.filter_map(|captures| Some(captures.iter().skip(1).flatten().next()?.as_str()))
    };
    let lines = find_captures(&PRIVATE_KEY)
        .flat_map(|key| key.split("\\n").flat_map(str::split_whitespace))
        .filter(|line| line.len() >= MIN_UNMIXED_SECRET_BYTES);
    let passwords = find_captures(&URL_SECRET).filter(|password| !is_non_secret(password));
    passwords.chain(lines)
}

fn is_non_secret(value: &str) -> bool {
    let has_byte = |predicate: fn(&u8) -> bool| value.as_bytes().iter().any(predicate);
    let is_mixed = has_byte(u8::is_ascii_digit) && has_byte(u8::is_ascii_alphabetic);
    // A base64-encoded key can also start with a slash.
    let is_path =
        value.starts_with('/') && (!has_byte(u8::is_ascii_uppercase) || Path::new(value).exists());
    let prefixes = [
        "./",
        "../",
        "~/",
        "${",
        "$(",
        "<",
        "{",
        "[",
        "your",
        "process.env",
    ];
    value.len()
        < if is_mixed {
            MIN_SECRET_BYTES
        } else {
            MIN_UNMIXED_SECRET_BYTES
        }
        || is_path
        || prefixes.iter().any(|prefix| value.starts_with(prefix))
        || value.contains("://")
        || value.contains('\n')
}

fn create_secrets<'a>(name: &str, values: impl Iterator<Item = &'a str>) -> Vec<Secret> {
    let create_secret = |value: &str| Secret {
        name: crate::base::text::to_single_line(name),
        value: value.to_owned(),
    };
    values.map(create_secret).collect()
}
