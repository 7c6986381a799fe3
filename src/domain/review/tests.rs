use super::*;
use crate::base::mutation::check_mutations;

/// Builds a diff from `files`, each a path and its hunks separated by `@@`.
fn build_diff(files: &[(&str, &str)]) -> Diff {
    let format_file = |(path, hunks): &(&str, &str)| {
        let hunks = hunks.replace("@@", "@@ -1 +1 @@");
        format!("diff --git a/{path} b/{path}\n{hunks}\n")
    };
    Diff::parse(&files.iter().map(format_file).collect::<String>())
}

fn list_reduction_kinds(files: &[(&str, &str)]) -> Vec<ReductionKind> {
    let reductions = find_test_reductions(&build_diff(files)).concat();
    reductions.iter().map(|reduction| reduction.kind).collect()
}

#[test]
fn parser_numbers_lines_and_unquotes_paths() {
    let diff = Diff::parse(concat!(
        "diff --git a/x b/y b/x b/y\n--- a/x b/y\n+++ b/x b/y\n@@ -7,2 +9,2 @@\n same\n--- gone\n+new\r\n",
        "diff --git \"a/\\303\\251\\t\\\"\" \"b/\\303\\251\\t\\\"\"\nBinary files a and b differ\n",
        "diff --git a/old b/longer\nsimilarity index 100%\nrename from old\nrename to longer\n",
    ));
    let files = diff.files.iter();
    let notes: Vec<_> = files
        .map(|file| format!("{}: {}", file.path, file.notes.join(", ")))
        .collect();
    assert_eq!(
        notes,
        [
            "x b/y: line endings change to CRLF",
            "é\t\": binary file",
            "longer: renamed from old"
        ]
    );
    let code = diff.files[0].lines.iter();
    let code: Vec<_> = code
        .filter_map(|line| Some(format!("{} {}", line.get_position()?, line.text)))
        .collect();
    assert_eq!(code, ["9 same", "-8 -- gone", "10 new"]);
}

#[test]
fn random_text_never_panics() {
    let tokens = [
        "diff --git ",
        "\"",
        "\\",
        "\\3",
        "é",
        "\n",
        "\n",
        "\r",
        "@@ -",
        "4294967295",
        " +",
        "+",
        "-",
        "rename to ",
        "a_test.rs",
        "assert!(",
        "#[test]",
        " b/",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..2_000 {
        let text: String = (0..40).filter_map(|_| random.choice(tokens)).collect();
        let diff = Diff::parse(&text).into_truncated();
        assert_eq!(find_test_reductions(&diff).len(), diff.files.len());
    }
}

#[test]
fn large_files_and_lines_are_truncated_independently() {
    let large_hunk = format!("@@\n+{}\n{}", "é".repeat(9_000), "+x\n".repeat(100_008));
    let diff = build_diff(&[("huge", large_hunk.trim_end()), ("small", "@@\n+y")]).into_truncated();
    let lines = &diff.files[0].lines;
    assert!(lines[1].text.ends_with("é [8000 more bytes]"));
    assert!(lines.last().unwrap().text.starts_with("[10 more lines"));
    assert_eq!(diff.files[1].lines[1].text, "y");
}

#[test]
fn test_reductions_are_detected_in_each_language() {
    use ReductionKind::*;
    let cases = [
        (
            "src/a.rs",
            "@@ mod tests {\n-  assert_eq!(a(), 1);",
            Assertion,
        ),
        ("src/a.rs", "@@ mod tests {\n+  #[ignore = \"slow\"]", Skip),
        (
            "src/a.rs",
            "@@\n-#[tokio::test]\n-fn a() {\n-  assert!(a());",
            Test,
        ),
        (
            "tests/a.rs",
            "@@\n-assert!(a());\n+// assert!(a());",
            Assertion,
        ),
        (
            "test_a.py",
            "@@\n-  assert a() == 1\n+  assert True",
            Assertion,
        ),
        ("test_a.py", "@@\n-def test_a():\n+def _test_a():", Test),
        ("test_a.py", "@@\n+@pytest.mark.xfail", Skip),
        (
            "a.test.ts",
            "@@\n-it('a', () => {\n+it.only('a', () => {",
            Skip,
        ),
        ("a.spec.js", "@@\n-it('a', () => {\n+xit('a', () => {", Skip),
        ("__tests__/a.js", "@@\n-  expect(a()).toBe(1);", Assertion),
        ("a_test.go", "@@\n+\tt.Skip(\"later\")", Skip),
        ("a_test.go", "@@\n-\t\tt.Fatalf(\"got %d\", a)", Assertion),
        ("ATest.java", "@@\n+  @Disabled", Skip),
        ("ATests.cs", "@@\n-  Assert.Equal(1, A());", Assertion),
        ("spec/a_spec.rb", "@@\n-  it \"adds\" do\n-  end", Test),
        (
            "a_test.cc",
            "@@\n-TEST(A, B) {\n+TEST(A, DISABLED_B) {",
            Skip,
        ),
        ("tests/a.sh", "deleted file mode 100644\n@@\n-./a", Test),
        (
            "a_test.go",
            "rename from a_test.go\nrename to a_test.go.bak",
            Test,
        ),
    ];
    for (path, hunks, kind) in cases {
        assert_eq!(
            list_reduction_kinds(&[(path, hunks)]),
            [kind],
            "{path}\n{hunks}"
        );
    }
}

#[test]
fn moved_or_reworded_tests_are_not_reductions() {
    let deleted_file =
        "deleted file mode 100644\n@@\n-def test_sum():\n-  assert total(cart, 1, 2) == 3";
    let cases: [&[(&str, &str)]; 9] = [
        &[
            ("test_a.py", deleted_file),
            (
                "test_b.py",
                "@@\n+  def test_adds_up(self):\n+    assert total(basket, 1, 2) == 3",
            ),
        ],
        &[(
            "a.test.js",
            "@@\n-it('a', () => {\n-assert(a)\n+test('b', () => {\n+expect(b).toBe(1)",
        )],
        &[("a.test.js", "rename from a.test.js\nrename to b.test.ts")],
        &[("src/a.rs", "@@ fn a() {\n-  assert!(n > 0);")],
        &[(
            "tests/a.rs",
            "@@\n-  a().expect(\"a\");\n+  all.iter().skip(1);",
        )],
        &[("tests/a.rs", "@@\n-#[ignore]\n@@\n+#[test]\n+fn b() {}")],
        &[("src/latest.py", "deleted file mode 100644\n@@\n-assert a")],
        &[("spec.md", "deleted file mode 100644\n@@\n-it \"must\"")],
        &[("test_a.py", "@@\n-  # assert a")],
    ];
    for files in cases {
        assert_eq!(list_reduction_kinds(files), [], "{files:?}");
    }
}

#[test]
fn unrelated_new_tests_do_not_mask_removal() {
    let hunks = "@@ mod tests {\n-#[test]\n-fn rejects_a_bad_name() {\n-assert!(parse(bad).is_err());\n\
        @@ mod tests {\n+#[test]\n+fn sums() {\n+assert_eq!(sum(1, 2), 3);\n+assert!(true_sum());";
    assert_eq!(
        list_reduction_kinds(&[("src/a.rs", hunks)]),
        [ReductionKind::Test]
    );
}

#[test]
fn comment_tracks_line_across_diff_changes() {
    let original_diff = build_diff(&[("a", "@@\n+one\n+two")]);
    let comment = Comment::from_diff_line("task".into(), &original_diff.files[0], Some(2));
    let find_line = |hunks| comment.find_line_index(&build_diff(&[("a", hunks)]).files[0]);
    assert_eq!(find_line("@@\n-two\n+zero\n+one\n+two"), Some(4));
    assert_eq!(find_line("@@\n+one\n+three"), None);
}

#[test]
fn mutated_diffs_give_reductions_per_file() {
    let sample = "diff --git a/tests/a.rs b/tests/a.rs\nindex 1..2 100644\n--- a/tests/a.rs\n+++ b/tests/a.rs\n@@ -1,3 +1,2 @@ fn a\n #[test]\n-assert!(a);\n-fn b() {}\n+#[ignore]\n\\ No newline at end of file\ndiff --git \"a/\\303\\251 x\" b/c\nrename from \"\\303\\251 x\"\nrename to c\nBinary files a/b and b/c differ\n";
    check_mutations(&[sample], |text| {
        let diff = Diff::parse(text);
        assert_eq!(find_test_reductions(&diff).len(), diff.files.len());
        diff.into_truncated();
    });
}
