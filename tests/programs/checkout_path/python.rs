//! The user's Python environments, with and without the sandbox.

use std::path::Path;

use super::environment::{assert_only_first_task_lands, create_project, prepend_to_path};
use super::run_as_user;
use crate::support::project::{
    ONE_TASK, Project, TWO_TASK_CHAIN, WRITE_TASK_FILE, assert_run_lands,
};

/// Task `a` adds a module, and task `b` breaks `calc`.
const AGENT: &str = "echo $T > $T.txt; touch src/calc/added.py
    test $T = a || echo 'SUM = 500' > src/calc/__init__.py";
/// Builds a wheel of the package `tool`, which has a console script that tests `calc`.
const BUILD_WHEEL: &str = r#"mkdir -p "$SIDE/wheel/tool-1.dist-info"; cd "$SIDE/wheel"
    printf 'def main():\n import calc.added\n assert calc.SUM == 4\n' > tool.py
    printf 'Metadata-Version: 2.1\nName: tool\nVersion: 1\n' > tool-1.dist-info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > tool-1.dist-info/WHEEL
    printf '[console_scripts]\ntool = tool:main\n' > tool-1.dist-info/entry_points.txt
    printf 'tool.py,,\n' > tool-1.dist-info/RECORD
    python3 -m zipfile -c ../tool-1-py3-none-any.whl *"#;
const INSTALL_BY_PATH_FILE: &str = r#"echo "$PWD/src" > "$SITE/calc.pth""#;
/// Writes the import finder that setuptools generates for a project without a `src` layout.
const INSTALL_BY_FINDER: &str = r#"echo 'import __editable___calc_finder' > "$SITE/calc.pth"
    cat > "$SITE/__editable___calc_finder.py" <<END
import importlib.util, sys
MAPPING = {'calc': '$PWD/src/calc'}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + '/__init__.py')
sys.meta_path.append(Finder)
END"#;
const INSTALL_AS_COPY: &str = r#"cp -R src/calc "$SITE"; mkdir "$SITE/calc-1.dist-info"
    echo calc/__init__.py,, > "$SITE/calc-1.dist-info/RECORD"
    echo "{\"url\": \"file://$PWD\", \"dir_info\": {}}" > "$SITE/calc-1.dist-info/direct_url.json""#;

fn create_python_project(tasks: &str, agent: &str, check: &str, is_sandboxed: bool) -> Project {
    let project = create_project(tasks, agent, check, is_sandboxed);
    project.write_file("src/calc/__init__.py", "SUM = 4\n");
    project.write_file(".git/info/exclude", "__pycache__\n");
    project.commit_all_changes();
    run_as_user(&project, BUILD_WHEEL);
    project
}

/// Creates a virtualenv at `prefix` that contains `tool`, and runs `install` with `$SITE` set.
fn create_virtualenv(project: &Project, prefix: &Path, install_script: &str) {
    let script = format!(
        r#"python3 -m venv --without-pip {prefix:?}
        uv pip install -q --offline --link-mode copy --python {prefix:?} "$SIDE"/tool-1-*.whl
        SITE=$(ls -d {prefix:?}/lib/*/site-packages)
        {install_script}"#
    );
    run_as_user(project, &script);
}

fn list_checksums(project: &Project, prefix: &Path) -> String {
    run_as_user(
        project,
        &format!("find {prefix:?} -type f -exec cksum {{}} + | sort"),
    )
}

#[test]
fn active_virtualenv_imports_worktree_and_is_not_modified() {
    let agent = format!(r#"{AGENT}; touch "$VIRTUAL_ENV/bin/planted""#);
    for is_sandboxed in [true, false] {
        for (location, install_script, check) in [
            ("../home/venv", INSTALL_BY_PATH_FILE, "tool"),
            ("../home/venv", INSTALL_AS_COPY, "tool"),
            (".venv", INSTALL_BY_FINDER, "tool && .venv/bin/tool"),
        ] {
            let mut project = create_python_project(TWO_TASK_CHAIN, &agent, check, is_sandboxed);
            let prefix = project.repo.join(location);
            create_virtualenv(&project, &prefix, install_script);
            prepend_to_path(&mut project, &prefix.join("bin"));
            (project.env_vars).push(("VIRTUAL_ENV", prefix.display().to_string()));
            let initial_checksums = list_checksums(&project, &prefix);
            assert_only_first_task_lands(&project);
            assert_eq!(
                project.list_landed_files(),
                "a.txt src/calc/__init__.py src/calc/added.py"
            );
            assert_eq!(list_checksums(&project, &prefix), initial_checksums);
        }
    }
}

#[test]
fn inactive_environment_imports_worktree() {
    for is_sandboxed in [true, false] {
        for install_script in [INSTALL_BY_PATH_FILE, INSTALL_BY_FINDER] {
            let project =
                create_python_project(TWO_TASK_CHAIN, AGENT, "~/venv/bin/tool", is_sandboxed);
            create_virtualenv(&project, &project.repo.join("../home/venv"), install_script);
            assert_only_first_task_lands(&project);
        }
    }
}

#[test]
fn setup_installs_into_private_copy_of_active_virtualenv() {
    for is_sandboxed in [true, false] {
        let mut project = create_python_project(TWO_TASK_CHAIN, AGENT, "tool", is_sandboxed);
        project
            .write_config("attempts = 1\nsetup = ['uv pip install --offline $SIDE/tool-1-*.whl']");
        let prefix = project.repo.join("../home/venv");
        let install_script =
            format!("{INSTALL_BY_PATH_FILE}; uv pip uninstall --python {prefix:?} tool");
        create_virtualenv(&project, &prefix, &install_script);
        prepend_to_path(&mut project, &prefix.join("bin"));
        let initial_checksums = list_checksums(&project, &prefix);
        assert_only_first_task_lands(&project);
        assert_eq!(list_checksums(&project, &prefix), initial_checksums);
    }
}

#[test]
fn uv_syncs_copy_of_active_project_environment() {
    let manifest = "[project]\nname = 'calc'\nversion = '1'\nrequires-python = '>=3.9'\n\
                    [build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'";
    for is_sandboxed in [true, false] {
        let mut project =
            create_python_project(TWO_TASK_CHAIN, AGENT, "tool && uv run tool", is_sandboxed);
        project.write_config("attempts = 1\nsetup = ['uv sync']");
        project.write_file("pyproject.toml", manifest);
        project.env_vars.push(("UV_OFFLINE", "1".into()));
        run_as_user(&project, r#"uv add -q "$SIDE"/tool-1-*.whl"#);
        project.commit_all_changes();
        let prefix = project.repo.join(".venv");
        prepend_to_path(&mut project, &prefix.join("bin"));
        let initial_checksums = list_checksums(&project, &prefix);
        assert_only_first_task_lands(&project);
        assert_eq!(list_checksums(&project, &prefix), initial_checksums);
    }
}

#[test]
fn uvx_runs_tool() {
    let check = r#"PYTHONPATH=src uvx --offline --from "$SIDE"/tool-1-*.whl tool"#;
    assert_only_first_task_lands(&create_python_project(TWO_TASK_CHAIN, AGENT, check, true));
}

#[test]
fn poetry_has_user_packages_in_private_virtualenv() {
    let manifest = "[project]\nname = 'calc'\nversion = '1'\nrequires-python = '>=3.9'\n\
                    [tool.poetry]\npackages = [{include = 'calc', from = 'src'}]";
    let agent = format!(r#"{AGENT}; poetry install && touch "$(poetry env info --path)/planted""#);
    for is_sandboxed in [true, false] {
        let project =
            create_python_project(TWO_TASK_CHAIN, &agent, "poetry run tool", is_sandboxed);
        project.write_file("pyproject.toml", manifest);
        let install_script = r#"poetry install -q; poetry run pip install -q --no-index "$SIDE"/tool-1-*.whl
            poetry env info --path"#;
        let prefix = run_as_user(&project, install_script);
        project.commit_all_changes();
        let initial_checksums = list_checksums(&project, prefix.as_ref());
        assert_only_first_task_lands(&project);
        assert_eq!(list_checksums(&project, prefix.as_ref()), initial_checksums);
    }
}

#[test]
fn poetry_creates_no_virtualenv_in_user_cache() {
    for is_sandboxed in [true, false] {
        let project = create_project(
            ONE_TASK,
            WRITE_TASK_FILE,
            "poetry run python -V",
            is_sandboxed,
        );
        project.write_file("pyproject.toml", "[tool.poetry]\npackage-mode = false");
        project.commit_all_changes();
        assert_run_lands(&project);
        assert_eq!(run_as_user(&project, "poetry env list"), "");
    }
}
