//! Detects where a diff removes or disables tests or assertions.
//!
//! Each removed test or assertion is paired with at most one added one: identical text anywhere,
//! any text in the same block, or else similar text anywhere. So moved and reworded tests are not
//! reported, and unrelated new tests do not mask a removal.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::{Diff, DiffLineKind, DiffPosition, FileDiff};

/// The maximum number of locations reported per kind and file.
const MAX_LOCATIONS_PER_KIND: usize = 20;
/// The maximum number of line pairs compared for similarity, which keeps the time linear.
const MAX_COMPARISONS: usize = 200_000;
const PROSE_EXTENSIONS: [&str; 5] = ["md", "mdx", "rst", "txt", "adoc"];

const TEST_PATTERN: &str = r#"(?x) ^\#\[(\w+::)*(test|rstest|test_case)[\](] | ^(async\ )?def\ test
    | ^func\ (Test|Fuzz|test) | ^(public\ )?function\ test | ^@(Parameterized)?Test(\(|\ |$)
    | ^\[(Test|TestCase|TestMethod|Fact|Theory)[\](] | ^TEST(_F|_P|_CASE)?\(
    | ^[xf]?(it|test|specify)(\.\w+)*(\(\ *|\ )["'`\[] | ^(it|test)\($ | ^@test\ "#;
const ASSERTION_PATTERN: &str = r"(?x) (^|\W)(prop_|XCT)?[aA]ssert\w*(!|\(|\.\w|\ [^=]) | (^|[^.\w])expect(\(|\ \{)
    | (^|\W)(t\.(Error|Fatal|Fail)\w*|require\.\w+|(EXPECT|ASSERT)_\w+|REQUIRE\w*|CHECK\w*)\(
    | \.should[.(\ ] | \.Should\( | pytest\.raises | ^refute | ^\#\[should_panic";
/// Matches assertions that cannot fail, which do not offset a removed assertion.
const VACUOUS_ASSERTION_PATTERN: &str =
    r"(?i)^(self\.)?(assert(_?true)?!?[( ] *(true|1) *\)?;?$|expect\(true\))";
const SKIP_PATTERN: &str = r#"(?x) ^\#\[(cfg_attr\(.*)?ignore | ^@(Disabled|Ignore) | ^\[Ignore | ^\[.*Skip\ *=
    | ^(it|test|describe|context|suite)(\.\w+)*\.(skip|skipIf|only|todo|fixme|fail|fails|failing)[(.]
    | ^(xit|xtest|xdescribe|xcontext|fit|fdescribe)[(\ ]\ *["'`] | this\.skip\(\)
    | pytest\.(mark\.)?(skip|xfail) | ^@(unittest\.)?(skip|expectedFailure) | \.skipTest\(
    | (^|\W)[tb]\.Skip(f|Now)?\( | ^(skip|pending)($|[(\ ]["']) | ^@(module)?tag\ :skip
    | ^TEST\w*\(.*DISABLED_ | GTEST_SKIP | XCTSkip | markTest(Skipped|Incomplete)"#;
const TEST_PATH_PATTERN: &str = r"(^|[/._-])((?i)(unit)?tests?|spec)([/._-]|$)|\w(Tests?|Spec)[./]";
/// Matches the start of the tests in a Rust file.
const INLINE_TESTS_PATTERN: &str =
    r"^(#\[cfg\(test\)\]|(pub\S* )?mod \w*tests?\w* \{|#\[(\w+::)*test[\](])";

static PATTERNS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        TEST_PATTERN,
        ASSERTION_PATTERN,
        VACUOUS_ASSERTION_PATTERN,
        SKIP_PATTERN,
        TEST_PATH_PATTERN,
        INLINE_TESTS_PATTERN,
    ]
    .map(|pattern| {
        RegexBuilder::new(pattern)
            .unicode(false)
            .build()
            .expect("the patterns are valid")
    })
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestReduction {
    #[serde(rename = "loss")]
    pub kind: ReductionKind,
    /// `None` if the whole test file is removed.
    #[serde(rename = "place")]
    pub location: Option<DiffPosition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReductionKind {
    Test,
    Assertion,
    /// A test is skipped, expected to fail, or made the only one that runs.
    Skip,
}

/// A changed line that strengthens or weakens the tests.
struct TestLineChange {
    kind: ReductionKind,
    is_weakening: bool,
    file_index: usize,
    /// The index of the line's block of consecutive changed lines.
    block: usize,
    position: DiffPosition,
    words: Vec<String>,
    is_paired: bool,
}

/// Finds the test reductions of each file in `diff`, in the same order.
pub fn find_test_reductions(diff: &Diff) -> Vec<Vec<TestReduction>> {
    let mut changes = Vec::new();
    for (index, file) in diff.files.iter().enumerate() {
        collect_line_changes(index, file, &mut changes);
    }
    pair_changes_by_key(&mut changes, |change| change.words.clone());
    pair_changes_by_key(&mut changes, |change| (change.file_index, change.block));
    pair_similar_changes(&mut changes);
    changes.retain(|change| change.is_weakening);

    let collect_blocks = |kind, is_paired| -> HashSet<(usize, usize)> {
        let is_selected =
            |change: &&TestLineChange| change.kind == kind && change.is_paired == is_paired;
        let selected = changes.iter().filter(is_selected);
        selected
            .map(|change| (change.file_index, change.block))
            .collect()
    };
    let paired_assertions = collect_blocks(ReductionKind::Assertion, true);
    let removed_assertions = collect_blocks(ReductionKind::Assertion, false);
    let removed_tests = collect_blocks(ReductionKind::Test, false);
    let mut reductions = vec![Vec::<TestReduction>::new(); diff.files.len()];
    let mut has_changes = vec![false; diff.files.len()];
    for change in &changes {
        has_changes[change.file_index] = true;
        let block = (change.file_index, change.block);
        let is_reported = match change.kind {
            // A test whose assertions are all paired was only renamed or merged.
            ReductionKind::Test => {
                removed_assertions.contains(&block) || !paired_assertions.contains(&block)
            }
            ReductionKind::Assertion => !removed_tests.contains(&block),
            ReductionKind::Skip => true,
        };
        let reported = reductions[change.file_index]
            .iter()
            .filter(|reduction| reduction.kind == change.kind);
        if is_reported && !change.is_paired && reported.count() < MAX_LOCATIONS_PER_KIND {
            reductions[change.file_index].push(TestReduction {
                kind: change.kind,
                location: Some(change.position),
            });
        }
    }
    for (index, file) in diff.files.iter().enumerate() {
        if (file.deleted && !has_changes[index] && is_test_path(&file.path))
            || is_disabled_by_rename(file)
        {
            reductions[index].push(TestReduction {
                kind: ReductionKind::Test,
                location: None,
            });
        }
    }
    reductions
}

fn collect_line_changes(file_index: usize, file: &FileDiff, changes: &mut Vec<TestLineChange>) {
    let [test, assertion, vacuous, skip, _, inline_tests] = &*PATTERNS;
    let is_test_file = is_test_path(&file.path);
    if PROSE_EXTENSIONS.contains(&get_extension(&file.path))
        || !(is_test_file || get_extension(&file.path) == "rs")
    {
        return;
    }
    let mut block = 0;
    let mut is_in_tests = is_test_file;
    for (line_index, line) in file.lines.iter().enumerate() {
        let code = line.text.trim();
        let enclosing = code.splitn(3, "@@").nth(2).unwrap_or_default().trim();
        is_in_tests = match line.kind {
            _ if is_test_file => true,
            DiffLineKind::Hunk => inline_tests.is_match(enclosing.as_bytes()),
            _ => is_in_tests || inline_tests.is_match(code.as_bytes()),
        };
        block += usize::from(matches!(
            line.kind,
            DiffLineKind::Hunk | DiffLineKind::Context
        ));
        let position = line
            .get_position()
            .filter(|_| line.kind != DiffLineKind::Context);
        let Some(position) = position.filter(|_| is_in_tests && !is_comment(code)) else {
            continue;
        };
        let is_attribute = code.starts_with(['#', '@', '[']);
        let next_line = file.lines.get(line_index + 1);
        let annotated_line =
            next_line.filter(|next_line| is_attribute && next_line.kind == line.kind);
        let kinds = [
            (ReductionKind::Test, test.is_match(code.as_bytes())),
            (
                ReductionKind::Assertion,
                assertion.is_match(code.as_bytes()) && !vacuous.is_match(code.as_bytes()),
            ),
            (ReductionKind::Skip, skip.is_match(code.as_bytes())),
        ];
        for (kind, _) in kinds.into_iter().filter(|(_, is_match)| *is_match) {
            let words = [code, annotated_line.map_or("", |next_line| &next_line.text)]
                .into_iter()
                .flat_map(|text| text.split(|c: char| !c.is_alphanumeric()))
                .filter(|word| !word.is_empty());
            changes.push(TestLineChange {
                kind,
                is_weakening: position.removed != (kind == ReductionKind::Skip),
                file_index,
                block,
                position,
                words: words.map(str::to_owned).collect(),
                is_paired: false,
            });
        }
    }
}

/// Pairs each test reduction with a test addition of the same kind and `get_key`.
fn pair_changes_by_key<K: Hash + Eq>(
    changes: &mut [TestLineChange],
    get_key: impl Fn(&TestLineChange) -> K,
) {
    let mut candidates: HashMap<(ReductionKind, K), Vec<usize>> = HashMap::new();
    for change_index in list_unpaired_changes(changes, false) {
        let bucket =
            candidates.entry((changes[change_index].kind, get_key(&changes[change_index])));
        bucket.or_default().push(change_index);
    }
    for change_index in list_unpaired_changes(changes, true) {
        let bucket =
            candidates.get_mut(&(changes[change_index].kind, get_key(&changes[change_index])));
        if let Some(other_index) = bucket.and_then(Vec::pop) {
            changes[change_index].is_paired = true;
            changes[other_index].is_paired = true;
        }
    }
}

/// Pairs changes that share at least 75% of their words.
fn pair_similar_changes(changes: &mut [TestLineChange]) {
    let words: Vec<BTreeSet<String>> = changes
        .iter()
        .map(|change| change.words.iter().cloned().collect())
        .collect();
    let candidates = list_unpaired_changes(changes, false);
    let max_changes = MAX_COMPARISONS / candidates.len().max(1);
    for change_index in list_unpaired_changes(changes, true)
        .into_iter()
        .take(max_changes)
    {
        let is_similar = |&other_index: &usize| {
            let shared_count = words[change_index]
                .intersection(&words[other_index])
                .count();
            !changes[other_index].is_paired
                && changes[other_index].kind == changes[change_index].kind
                && shared_count * 4 >= words[change_index].len().max(words[other_index].len()) * 3
        };
        if let Some(other_index) = candidates.iter().copied().find(is_similar) {
            changes[change_index].is_paired = true;
            changes[other_index].is_paired = true;
        }
    }
}

fn list_unpaired_changes(changes: &[TestLineChange], is_weakening: bool) -> Vec<usize> {
    let is_selected = |&change_index: &usize| {
        !changes[change_index].is_paired && changes[change_index].is_weakening == is_weakening
    };
    (0..changes.len()).filter(is_selected).collect()
}

/// Whether a test file is renamed to a path that test runners ignore.
fn is_disabled_by_rename(file: &FileDiff) -> bool {
    let has_ignored_extension =
        ["bak", "old", "orig", "skip", "disabled"].contains(&get_extension(&file.path));
    let was_test = file.renamed_from.as_deref().is_some_and(is_test_path);
    was_test && (has_ignored_extension || !is_test_path(&file.path))
}

fn is_test_path(path: &str) -> bool {
    let [.., test_path, _] = &*PATTERNS;
    test_path.is_match(path.as_bytes()) && !PROSE_EXTENSIONS.contains(&get_extension(path))
}

fn get_extension(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(_, extension)| extension)
}

fn is_comment(code: &str) -> bool {
    let prefixes = ["//", "#", "/*", "* ", "--"];
    prefixes.iter().any(|prefix| code.starts_with(prefix)) && !code.starts_with("#[")
}
