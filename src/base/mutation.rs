//! Property tests for parsers: `proptest` mutates sample inputs and shrinks a failing case.
//!
//! The seed is fixed. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override the defaults.

use std::cell::RefCell;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner, contextualize_config};

const CASE_COUNT: u32 = 150;

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "\n", "\n\n", "\r", "\t", " ", "  ", "\0", "\u{a0}", "\u{feff}", "\u{301}", "主", "İ", "ß", "😀",
    "：", "\x1b[", "\"", "'", "\\", "`", "```\n", "[", "]", "{", "}", "(", ")", "<!--", "-->", "#",
    "## ", "- ", "- [ ] ", "> ", "*", "**", "|", ":", ",", ".", "-", "=", "&a ", "*a", "---\n", "@@",
];
#[rustfmt::skip]
const VALUES: &[&str] = &[
    "null", "true", "0", "-1", "1e308", "nan", "4294967295", "18446744073709551615", "[]", "{}",
    "\"\"", "\"主\"", "[[1]]",
];

/// An edit of a text, relative to a start offset.
#[derive(Clone, Debug)]
enum Mutation {
    /// Replaces `length` bytes with `token`.
    Splice {
        length: usize,
        token: &'static str,
    },
    /// Replaces `length` bytes with `count` copies of them.
    Repeat {
        length: usize,
        count: usize,
    },
    Truncate,
    /// Copies the line at `source` after the current line, optionally over the next line.
    CopyLine {
        source: Index,
        overwrites: bool,
    },
    /// Replaces the next run of digits.
    ReplaceNumber(&'static str),
    /// Replaces the value after the next `:` or `=`.
    ReplaceValue(&'static str),
}

/// Calls `check` with each of `samples` and then with mutations of them. If `check` panics, this
/// panics with the minimal failing input.
pub(crate) fn check_mutations(samples: &[&str], mut check: impl FnMut(&str)) {
    for sample in samples {
        check(sample);
    }
    let config = contextualize_config(Config {
        cases: CASE_COUNT,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    });
    let samples = Vec::from_iter(samples.iter().map(ToString::to_string));
    let mutations = prop::collection::vec((any::<Index>(), generate_mutation()), 1..6);
    let inputs = (select(samples), mutations).prop_map(|(mut text, mutations)| {
        for (offset, mutation) in mutations {
            let start = text.floor_char_boundary(offset.index(text.len() + 1));
            apply_mutation(&mut text, start, mutation);
        }
        text
    });
    let check = RefCell::new(check);
    let result = TestRunner::new(config).run(&inputs, |text| {
        check.borrow_mut()(&text);
        Ok(())
    });
    if let Err(error) = result {
        panic!("{error}");
    }
}

fn generate_mutation() -> impl Strategy<Value = Mutation> {
    prop_oneof![
        2 => select(TOKENS).prop_map(|token| Mutation::Splice { length: 0, token }),
        1 => (0..40_usize, select(TOKENS))
            .prop_map(|(length, token)| Mutation::Splice { length, token }),
        1 => (0..40_usize, 0..4_usize)
            .prop_map(|(length, count)| Mutation::Repeat { length, count }),
        1 => Just(Mutation::Truncate),
        2 => any::<(Index, bool)>()
            .prop_map(|(source, overwrites)| Mutation::CopyLine { source, overwrites }),
        1 => select(VALUES).prop_map(Mutation::ReplaceNumber),
        2 => select(VALUES).prop_map(Mutation::ReplaceValue),
    ]
}

fn apply_mutation(text: &mut String, start: usize, mutation: Mutation) {
    let get_range = |length: usize| start..text.floor_char_boundary(start + length);
    let find_from = |from_offset: usize, predicate: fn(char) -> bool| {
        let offset = text[from_offset..].find(predicate);
        offset.map_or(text.len(), |offset| from_offset + offset)
    };
    let (range, replacement) = match mutation {
        Mutation::Splice { length, token } => (get_range(length), token.to_owned()),
        Mutation::Repeat { length, count } => {
            (get_range(length), text[get_range(length)].repeat(count))
        }
        Mutation::Truncate => (start..text.len(), String::new()),
        Mutation::CopyLine { source, overwrites } => {
            let lines = Vec::from_iter(text.split('\n'));
            let line_end = find_from(start, |c| c == '\n');
            let next_start = (line_end + usize::from(overwrites)).min(text.len());
            let end = find_from(next_start, |c| c == '\n');
            (line_end..end, format!("\n{}", source.get(&lines)))
        }
        Mutation::ReplaceNumber(value) => {
            let number_start = find_from(start, |c| c.is_ascii_digit());
            let end = find_from(number_start, |c| !c.is_ascii_digit());
            (number_start..end, value.to_owned())
        }
        Mutation::ReplaceValue(value) => {
            let key_end = find_from(start, |c| matches!(c, ':' | '='));
            let value_start = find_from(key_end, |c| !matches!(c, ':' | '=' | ' '));
            let end = find_from(value_start, |c| matches!(c, ',' | '}' | '\n'));
            (value_start..end, value.to_owned())
        }
    };
    text.replace_range(range, &replacement);
}
