//! Selects the version of a runtime in the package index that satisfies a repository's requirement.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::index::{PackageIndex, parse_version_numbers};

/// The placeholder for the version in a package name.
pub(super) const VERSION_PLACEHOLDER: &str = "VERSION";

static TERM_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([<>=!~^]*) *v?([0-9]+(?:\.[0-9]+)*)").expect("the pattern is valid")
});

#[derive(Deserialize)]
pub(super) struct VersionRequirement {
    /// The package name, containing the version placeholder.
    #[serde(rename = "versioned")]
    pub package_pattern: String,
    /// The preferred version within a range. It has as many components as the package names have.
    #[serde(rename = "usual")]
    pub default_version: String,
    /// In the notation of npm, Python, Bundler, Composer or mix; empty for any version.
    #[serde(default)]
    pub range: String,
    /// Whether newer versions are backward compatible.
    #[serde(default)]
    #[serde(rename = "takes_newer")]
    pub accepts_newer: bool,
}

impl VersionRequirement {
    /// Selects a version from `index`. Without a match it returns the requested version, so that
    /// the linter reports the missing package.
    pub(super) fn select_version(&self, index: Option<&PackageIndex>) -> String {
        let (prefix, suffix) = self
            .package_pattern
            .split_once(VERSION_PLACEHOLDER)
            .unwrap_or_default();
        self.select_available_version(
            index
                .into_iter()
                .flat_map(|index| index.list_name_infixes(prefix, suffix)),
        )
    }

    fn select_available_version<'a>(&self, available: impl Iterator<Item = &'a str>) -> String {
        let default_version = parse_version_numbers(&self.default_version);
        let available = available
            .filter(|version| format_version(&parse_version_numbers(version)) == *version)
            .map(parse_version_numbers);
        let available: Vec<_> = available
            .filter(|version| version.len() == default_version.len())
            .collect();
        let requested = TERM_PATTERN
            .captures(&self.range)
            .map(|term| parse_version_numbers(&term[2]));
        let list_matching_versions = || {
            available
                .iter()
                .filter(|version| self.allows_version(version))
        };
        let preferred = list_matching_versions()
            .find(|version| **version == default_version && !self.accepts_newer);
        let newest = available.iter().max();
        let newer =
            newest.filter(|version| self.accepts_newer && Some(*version) > requested.as_ref());
        match (
            preferred.or(list_matching_versions().max()).or(newer),
            &requested,
        ) {
            (Some(selected), _) => format_version(selected),
            (None, Some(requested)) if !self.allows_version(&default_version) => {
                format_version(&requested[..requested.len().min(default_version.len())])
            }
            (None, _) => self.default_version.clone(),
        }
    }

    fn allows_version(&self, version: &[u32]) -> bool {
        let mut alternatives = self
            .range
            .split('|')
            .filter(|alternative| !alternative.is_empty())
            .peekable();
        alternatives.peek().is_none()
            || alternatives.any(|alternative| {
                let mut terms = TERM_PATTERN.captures_iter(alternative);
                terms
                    .all(|term| satisfies_term(version, &term[1], &parse_version_numbers(&term[2])))
            })
    }
}

/// Whether some release in the series `version` satisfies `operator` and `bound`.
fn satisfies_term(version: &[u32], operator: &str, bound: &[u32]) -> bool {
    let common_length = version.len().min(bound.len());
    let order = version[..common_length].cmp(&bound[..common_length]);
    let extra_components = &bound[common_length..];
    let has_same_prefix =
        |length: usize| version.iter().zip(bound).take(length).all(|(a, b)| a == b);
    match (operator, order) {
        (">=", _) => order.is_ge(),
        ("<=", _) => order.is_le(),
        (">" | "!=", Ordering::Equal) => !extra_components.is_empty(),
        ("<", Ordering::Equal) => extra_components.iter().any(|number| *number > 0),
        (">", _) => order.is_gt(),
        ("<", _) => order.is_lt(),
        ("!=", _) => true,
        ("^", _) => order.is_ge() && has_same_prefix(1),
        ("~>" | "~=", _) => order.is_ge() && has_same_prefix(bound.len().max(2) - 1),
        _ => order.is_eq(),
    }
}

fn format_version(numbers: &[u32]) -> String {
    let parts: Vec<String> = numbers.iter().map(u32::to_string).collect();
    parts.join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select_test_version(
        range: &str,
        default_version: &str,
        accepts_newer: bool,
        available: &str,
    ) -> String {
        let requirement = VersionRequirement {
            package_pattern: String::new(),
            default_version: default_version.to_owned(),
            range: range.to_owned(),
            accepts_newer,
        };
        requirement.select_available_version(available.split_whitespace())
    }

    #[test]
    fn range_selects_default_version_or_newest_match() {
        for (range, expected) in [
            ("", "24"),
            ("lts/*", "24"),
            (">=18", "24"),
            ("20.11.1", "20"),
            ("20.x", "20"),
            ("^18.17 || ^20", "20"),
            (">=18 <22.0.0", "20"),
            (">=18 <22.5", "22"),
            (">24", "26"),
            ("19", "19"),
        ] {
            assert_eq!(
                select_test_version(range, "24", false, "18 20 22 24 26 26-doc"),
                expected,
                "{range}"
            );
        }
        for (range, expected) in [
            ("^3.9", "3.13"),
            (">=3.9,<3.13", "3.12"),
            ("~=3.10.2", "3.10"),
            ("~> 3.10", "3.13"),
            ("~3.12", "3.12"),
            (">=3.9, !=3.13", "3.14"),
            ("==3.10.*", "3.10"),
        ] {
            let available = "3 3.9 3.10 3.12 3.13 3.14";
            assert_eq!(
                select_test_version(range, "3.13", false, available),
                expected,
                "{range}"
            );
        }
    }

    #[test]
    fn unavailable_compiler_falls_back_to_newest_never_older() {
        let select_go_version = |range| select_test_version(range, "1.26", true, "1.22 1.26 1.27");
        assert_eq!(
            ["1.22.3", "1.9", "", "1.30"].map(select_go_version),
            ["1.22", "1.27", "1.27", "1.30"]
        );
    }

    #[test]
    fn selected_version_has_only_digits_and_dots() {
        let mut random = fastrand::Rng::with_seed(3);
        let tokens = [
            "1",
            "99999999999",
            ".",
            "|",
            "~>",
            "<",
            "^",
            " ",
            "x",
            "主",
            ";",
        ];
        for _ in 0..2000 {
            let range: String = (0..8)
                .map(|_| tokens[random.usize(..tokens.len())])
                .collect();
            let selected = select_test_version(&range, "1.2", random.bool(), "1.1 2.0");
            assert!(
                selected.chars().all(|c| c == '.' || c.is_ascii_digit()),
                "{range}"
            );
        }
    }
}
