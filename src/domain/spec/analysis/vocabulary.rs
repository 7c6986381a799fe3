//! The phrases that the rules match, from `assets/spec`.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use serde::Deserialize;

use super::finding::Severity;

pub(super) static SECTIONS: LazyLock<BTreeMap<SectionKind, HeadingRule>> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../assets/spec/sections.toml"))
        .expect("the built-in headings are valid")
});

pub(super) static WORDS: LazyLock<Vocabulary> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../../assets/spec/words.toml"))
        .expect("the built-in words are valid")
});

/// A section that a spec or its technical document should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SectionKind {
    Overview,
    Problem,
    Requirements,
    AcceptanceCriteria,
    SuccessMetrics,
    UserWorkflow,
    Architecture,
    Types,
    Components,
    ErrorHandling,
    Interface,
    Performance,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HeadingRule {
    pub name: String,
    pub severity: Severity,
    pub remedy: String,
    headings: PhraseSet,
    #[serde(default)]
    whole: PhraseSet,
    #[serde(default)]
    unless: PhraseSet,
}

impl HeadingRule {
    pub(super) fn occurs_in(&self, title: &NormalizedText) -> bool {
        (self.headings.occurs_in(title) || self.whole.matches_exactly(title))
            && !self.unless.occurs_in(title)
    }

    /// Whether `title` consists of exactly one of this rule's phrases.
    pub(super) fn matches_exactly(&self, title: &NormalizedText) -> bool {
        self.headings.matches_exactly(title) || self.whole.matches_exactly(title)
    }
}

/// The phrase lists, which are documented in `assets/spec/words.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Vocabulary {
    pub success: PhraseSet,
    pub guidance: PhraseSet,
    pub qualitative: PhraseSet,
    pub units: PhraseSet,
    pub numbers: PhraseSet,
    pub vague: PhraseSet,
    pub precise: PhraseSet,
    pub untestable: PhraseSet,
    pub blanks: PhraseSet,
    pub filler: PhraseSet,
    pub before_mention: PhraseSet,
    pub after_mention: PhraseSet,
    pub negations: PhraseSet,
    pub common: PhraseSet,
}

/// Text as lower-case words and numbers, without a plural's `s`, each followed by one space.
/// In Chinese, Japanese and Korean, each character is a word.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct NormalizedText(String);

impl NormalizedText {
    pub(super) fn new(text: &str) -> Self {
        let mut words = String::with_capacity(text.len() + 1);
        let mut word_start = 0;
        let mut previous_char = ' ';
        for c in text.chars().chain([' ']) {
            let is_word_char = c.is_alphanumeric();
            let continues_word = is_word_char
                && !is_east_asian(c)
                && !is_east_asian(previous_char)
                && c.is_numeric() == previous_char.is_numeric();
            if !continues_word && words.len() > word_start {
                if words.len() - word_start > 3 && words.ends_with('s') && !words.ends_with("ss") {
                    words.pop();
                }
                words.push(' ');
                word_start = words.len();
            }
            if is_word_char {
                words.extend(c.to_lowercase());
            }
            previous_char = c;
        }
        Self(words)
    }

    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator(' ')
    }

    /// Yields each word with the suffix of the text that starts at it.
    fn iter_suffixes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.iter().scan(0, |offset, word| {
            let suffix = &self.0[*offset..];
            *offset += word.len() + 1;
            Some((word, suffix))
        })
    }
}

pub(super) fn is_east_asian(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

/// Phrases by their first word, so that a search costs one lookup for each word of the text.
#[derive(Default, Deserialize)]
#[serde(from = "Vec<String>")]
pub(super) struct PhraseSet(HashMap<String, Vec<(NormalizedText, String)>>);

impl From<Vec<String>> for PhraseSet {
    fn from(phrases: Vec<String>) -> Self {
        let mut by_first_word: HashMap<_, Vec<_>> = HashMap::with_capacity(phrases.len());
        for phrase in phrases {
            let words = NormalizedText::new(&phrase);
            let first_word = words.iter().next().unwrap_or_default().to_owned();
            by_first_word
                .entry(first_word)
                .or_default()
                .push((words, phrase));
        }
        Self(by_first_word)
    }
}

impl PhraseSet {
    /// Finds the first phrase in `text`, and returns its spelling in the vocabulary.
    pub(super) fn find_phrase(&self, text: &NormalizedText) -> Option<&str> {
        text.iter_suffixes().find_map(|(word, suffix)| {
            self.find_matching_phrase(word, |phrase| suffix.starts_with(phrase))
        })
    }

    pub(super) fn occurs_in(&self, text: &NormalizedText) -> bool {
        self.find_phrase(text).is_some()
    }

    /// Whether `text` is exactly one phrase, ignoring leading numbers.
    pub(super) fn matches_exactly(&self, text: &NormalizedText) -> bool {
        let first_suffix = text
            .iter_suffixes()
            .find(|(word, _)| !word.starts_with(char::is_numeric));
        first_suffix.is_some_and(|(word, suffix)| {
            self.find_matching_phrase(word, |phrase| suffix == phrase)
                .is_some()
        })
    }

    pub(super) fn has_word(&self, word: &str) -> bool {
        self.find_matching_phrase(word, |phrase| phrase.trim_end() == word)
            .is_some()
    }

    pub(super) fn matches_prefix(&self, text: &NormalizedText) -> bool {
        let first_word = text.iter().next().unwrap_or_default();
        self.find_matching_phrase(first_word, |phrase| text.0.starts_with(phrase))
            .is_some()
    }

    pub(super) fn matches_suffix(&self, text: &NormalizedText) -> bool {
        text.iter_suffixes().any(|(word, suffix)| {
            self.find_matching_phrase(word, |phrase| suffix == phrase)
                .is_some()
        })
    }

    fn find_matching_phrase(
        &self,
        first_word: &str,
        predicate: impl Fn(&str) -> bool,
    ) -> Option<&str> {
        let entry = self
            .0
            .get(first_word)?
            .iter()
            .find(|(words, _)| predicate(&words.0));
        entry.map(|(_, spelling)| spelling.as_str())
    }
}
