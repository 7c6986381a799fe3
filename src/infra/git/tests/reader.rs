//! Reads through libgit2 return the same results as the `git` program.

use super::*;

/// Asserts that the display diff from the base to `commit` equals the output of git.
#[track_caller]
fn assert_diff_matches_git(project: &Project, commit: &CommitId) {
    let base = &project.base;
    let actual = project.repo.get_full_diff(base, commit).unwrap();
    let expected = project.run_script(&format!(
        "git -c core.quotePath=false diff-tree -r -p -M {base} {commit}"
    ));
    assert_eq!(actual.trim_end(), expected);
}

#[test]
fn display_diff_matches_git() {
    let mut project = Project::new();
    project.advance_base(
        "git config diff.noprefix true; echo '*.min -diff' >.gitattributes
         (echo 'fn main() {'; seq -f '    %g' 20) >code.rs; : >empty",
    );
    for (script, uses_libgit2) in [
        ("true", true),
        ("echo 10 >>a.txt; echo new >src/new; ln -s a.txt link", true),
        ("printf 'b' >src/b.txt; echo '}' >>code.rs", true),
        (r"printf 'b\r\n' >src/b.txt; chmod +x src/b.txt", true),
        (r"printf '\0' | tee binary >a.txt", false),
        ("rm a.txt", true),
        ("rm empty", false),
        (": >blank", false),
        ("chmod +x a.txt", false),
        ("mv a.txt renamed", false),
        ("rm a.txt; ln -s src a.txt", false),
        ("echo x >'two words'", false),
        ("echo x >题", false),
        ("echo x >app.min", false),
    ] {
        let commit = project.create_snapshot(script).commit;
        assert_diff_matches_git(&project, &commit);
        let patch = (project.repo).try_read_in_process(|reader| {
            reader.format_patch(project.base.as_str(), commit.as_str())
        });
        assert_eq!(patch.is_some(), uses_libgit2, "{script}");
    }
}

#[test]
fn reads_match_git_in_each_repository_format() {
    let formats = ["", "--object-format=sha256", "--ref-format=reftable"];
    for project in formats.into_iter().filter_map(Project::with_options) {
        let Project { repo, base, .. } = &project;
        project.run_script(
            "git branch a/packed; git pack-refs --all; git branch a/loose; git branch ab",
        );
        let expected =
            ["loose", "packed"].map(|name| (format!("refs/heads/a/{name}"), base.clone()));
        assert_eq!(repo.list_refs("refs/heads/a").unwrap(), expected);
        assert_eq!(repo.list_refs("refs/heads/a/").unwrap(), expected);
        assert_eq!(repo.resolve_revision("refs/heads/a").unwrap(), None);
        assert_eq!(repo.resolve_revision("HEAD").unwrap().as_ref(), Some(base));
        assert_eq!(repo.read_head().unwrap().branch.unwrap(), "main");
        assert_eq!(repo.read_commit_message(base).unwrap(), "Start");
        assert_eq!(repo.read_file(base, "src/b.txt").unwrap().unwrap(), "b\n");
        assert_eq!(repo.read_file(base, "./src/b.txt").unwrap().unwrap(), "b\n");
        assert_eq!(repo.read_file(base, "src/absent").unwrap(), None);
        assert_diff_matches_git(&project, &project.create_snapshot("echo 10 >>a.txt").commit);
        assert_eq!(
            repo.try_read_in_process(|reader| reader.read_message(base))
                .is_none(),
            repo.get_common_dir().join("reftable").exists()
        );
    }
}

#[test]
fn replace_refs_apply_to_reads() {
    let project = Project::new();
    let replacement = project.create_snapshot("echo replaced >a.txt").tree;
    let base = &project.base;
    project.run_script(&format!(
        "git replace {base} $(git commit-tree -m Replaced {replacement})"
    ));
    let repo =
        Repo::discover_repository(project.spawner.clone(), project.repo.get_checkout()).unwrap();
    assert_eq!(repo.read_commit_message(base).unwrap(), "Replaced");
    assert_eq!(repo.get_tree(base).unwrap(), replacement);
}

#[test]
fn partial_and_shallow_clones_are_readable() {
    for option in ["--filter=blob:none", "--filter=tree:0", "--depth=2"] {
        let mut project = Project::new();
        project.advance_base("echo old >src/b.txt; git config uploadpack.allowFilter true");
        let parent = project.base.clone();
        project.advance_base("echo new >src/b.txt");
        project.run_script(&format!("git clone -q {option} file://$PWD ../clone"));
        let clone = project.temp.path().join("clone");
        let repo = Repo::discover_repository(project.spawner.clone(), &clone).unwrap();
        assert_eq!(
            repo.read_file(&parent, "src/b.txt").unwrap().unwrap(),
            "old\n"
        );
        let diff = repo.get_truncated_diff(&parent, &project.base).unwrap();
        assert!(diff.ends_with("-old\n+new\n"), "{option}: {diff}");
    }
}
