//! `cantata image`, with scripts in place of the builders.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, SystemTime};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::exit_code::*;
use crate::support::package_mirror::PackageMirror;
use crate::support::project::{CommandOutput, ONE_TASK, Project, wait_for_output};

const PACKAGES: &str = "wolfi-baselayout ca-certificates-bundle busybox bash git ripgrep wget curl
    build-base just cmake glibc libgcc libstdc++ tzdata zlib zlib-dev openssl-dev libssl3 libcrypto3
    ncurses postgresql-18-dev/postgresql-dev libpq-18/libpq rust-1.95 rust-1.97 go-1.26 go-1.27
    nodejs-20 nodejs-21 nodejs-22 nodejs-24 nodejs-26 npm-12/npm pnpm yarn-berry bun uv python-3.12
    python-3.12-base python-3.12-dev python-3.13 python-3.13-dev py3.13-poetry-bin maven
    openjdk-8-default-jdk openjdk-8-default-jvm openjdk-21-default-jdk openjdk-21-default-jvm
    dotnet-9-sdk aspnet-9-runtime ruby-3.3 ruby-3.3-dev ruby3.3-bundler yaml-dev composer php-8.4
    php-8.4-ctype php-8.4-curl php-8.4-dom php-8.4-fileinfo php-8.4-iconv php-8.4-mbstring
    php-8.4-openssl php-8.4-pdo php-8.4-simplexml php-8.4-xml php-8.4-xmlwriter php-8.4-intl
    php-8.4-phar php-8.4-zip elixir-1.18 erlang-dev";

/// A fake builder that logs its arguments, and saves its Containerfile and a listing of its build
/// context.
const BUILDER: &str = r#"
case "$*" in
"buildx version") is_flag_set buildx; exit ;;
info*) ! is_flag_set containerd || echo '[["driver-type","io.containerd.snapshotter.v1"]]'; exit 0 ;;
"build --help") ! is_flag_set sbom || echo '--sbom preset'; exit 0 ;;
esac
log_line "$(basename "$0") $*"
while [ $# -gt 1 ]; do
    case $1 in --file) cp "$2" "$SIDE/Containerfile" ;; --iidfile) echo sha256:1 > "$2" ;; esac
    shift
done
echo "$1" > "$SIDE/context-directory"
(cd "$1" && find . ! -type d | LC_ALL=C sort | tr '\n' ' ') > "$SIDE/context"
echo a step
if is_flag_set hang; then echo $$ > "$SIDE/pid"; set_flag begun; wait_for_flag never; fi
if is_flag_set fail; then echo 'no space left' >&2; exit 7; fi
"#;

struct ImageFixture {
    project: Project,
    mirror: PackageMirror,
}

impl ImageFixture {
    fn new() -> Self {
        let project = Project::new(ONE_TASK, "", "");
        fs::create_dir(project.side_directory.join("bin")).unwrap();
        for name in ["docker", "buildah"] {
            project.write_script(&project.side_directory.join("bin").join(name), BUILDER);
        }
        let mirror = PackageMirror::start(&project, PACKAGES);
        Self { project, mirror }
    }

    fn with_node_service() -> Self {
        let fixture = Self::new();
        fixture.add_node_service(".", "22");
        fixture
    }

    fn add_node_service(&self, directory: &str, version: &str) {
        let manifest = json!({"scripts": {"start": "node a.js"}, "engines": {"node": version}});
        self.project
            .write_file(&format!("{directory}/package.json"), &manifest.to_string());
        self.project.write_file(&format!("{directory}/a.js"), "");
    }

    #[track_caller]
    fn run_image(&self, expected_code: i32, options: &str) -> CommandOutput {
        self.project
            .run_cantata(expected_code, &self.format_arguments(options))
    }

    fn format_arguments(&self, options: &str) -> String {
        format!("image --repository {} {options}", self.mirror.get_url())
    }

    fn get_description(&self) -> String {
        self.run_image(EXIT_SUCCESS, "--describe").stdout
    }
}

#[test]
fn each_stack_gets_start_command_and_versioned_packages() {
    #[derive(Deserialize)]
    struct Stack {
        start: String,
        #[serde(rename = "has")]
        expected_fragments: Vec<String>,
        files: BTreeMap<String, String>,
    }
    let stacks: BTreeMap<String, Stack> =
        serde_yaml::from_str(include_str!("image_stacks.yaml")).unwrap();
    let fixture = ImageFixture::new();
    let mut mismatches = Vec::new();
    for (name, stack) in stacks {
        for (file, text) in &stack.files {
            fixture.project.write_file(&format!("{name}/{file}"), text);
        }
        let description = fixture
            .run_image(EXIT_SUCCESS, &format!("'{name}' --describe"))
            .parse_json();
        let start = &description["services"][0]["runtime"]["start"];
        if *start != json!(shell_words::split(&stack.start).unwrap()) {
            mismatches.push(format!("{name} has the start command {start}"));
        }
        let result = wait_for_output(
            fixture
                .project
                .spawn_cantata(&fixture.format_arguments(&format!("'{name}' --containerfile"))),
        );
        if result.stdout.is_empty() {
            mismatches.push(format!("{name} is rejected: {}", result.stderr));
        }
        let combined_output = format!("{}{}", result.stdout, result.stderr);
        let missing_fragments = stack
            .expected_fragments
            .iter()
            .filter(|fragment| !combined_output.contains(*fragment));
        mismatches.extend(
            missing_fragments
                .map(|fragment| format!("{name} is missing {fragment}: {}", result.stderr)),
        );
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn description_round_trip_gives_same_containerfile() {
    let fixture = ImageFixture::with_node_service();
    let containerfile = fixture.run_image(EXIT_SUCCESS, "--containerfile").stdout;
    let windows_description = format!(
        "\u{feff}\n{}",
        fixture.get_description().replace('\n', "\r\n")
    );
    fixture
        .project
        .write_file("image.json", &windows_description);
    assert_eq!(
        fixture
            .run_image(EXIT_SUCCESS, "--from image.json --containerfile")
            .stdout,
        containerfile
    );
    let final_stage = containerfile.split_once("FROM scratch\n").unwrap().1;
    assert!(
        !final_stage.contains("RUN") && !final_stage.contains("FROM"),
        "{final_stage}"
    );
}

#[test]
fn description_error_has_line_number_and_hint() {
    let fixture = ImageFixture::with_node_service();
    let description = fixture.get_description();
    for (valid_text, invalid_text, message, hint) in [
        (
            "\"cantata_image\": 1",
            "\"cantata_image\": 2",
            "version 2",
            "update it",
        ),
        (
            "\"commands\"",
            "\"comands\"",
            "unknown field",
            "rename it to `commands`",
        ),
        ("\"npm\"", "\"npm\",,", "expected value", "plain JSON"),
        (
            "\"npm\"",
            "\"nodejs-19\"",
            "no package `nodejs-19`",
            "`nodejs-26`, `nodejs-24`",
        ),
        ("\"npm\"", "\"ripgerp\"", "no package", "`ripgrep`"),
        (
            "\"npm\"",
            "\"--allow-untrusted\"",
            "not the name of a package",
            "entry",
        ),
        (
            "\"wolfi-baselayout\"",
            "\"apk-tools\"",
            "package manager",
            "busybox",
        ),
        (
            "\"ports\": []",
            "\"ports\": [70000]",
            "1 to 65535",
            "--describe",
        ),
        (
            "\"ports\": []",
            "\"ports\": [0]",
            "not a port",
            "1 to 65535",
        ),
        (
            "\"health_check\": []",
            "\"health_check\": \"a b\"",
            "a list",
            "brackets",
        ),
        (
            "\"health_check\": []",
            "\"health_check\": [\"a b\"]",
            "spaces",
            "own entry",
        ),
        ("\"production\"", "\"a\\nRUN b\"", "line break", "one line"),
        (
            "\"path\": \".\"",
            "\"path\": \"..\"",
            "not a directory",
            "path from",
        ),
        ("\"/root/.npm\"", "\"/a,from=b\"", "as text", "plain path"),
        ("\"my-repo\"", "\"My App\"", "cannot name", "lower-case"),
        (
            "wolfi-base:latest",
            "a\\nRUN b",
            "not the name of an image",
            "registry",
        ),
    ] {
        let line = description
            .lines()
            .position(|line| line.contains(valid_text))
            .unwrap()
            + 1;
        fixture.project.write_file(
            "image.json",
            &description.replacen(valid_text, invalid_text, 1),
        );
        let error = &fixture
            .run_image(EXIT_ERROR, "--from image.json --json")
            .parse_json()["error"];
        let get_field = |key: &str| error[key].as_str().unwrap();
        assert!(
            get_field("message").starts_with(&format!("image.json:{line}: ")),
            "{line} {error}"
        );
        assert!(
            get_field("message").contains(message) && get_field("hint").contains(hint),
            "{error}"
        );
    }
    fixture
        .project
        .write_file("image.json", &description.replace("/root/.npm", "/app"));
    fixture
        .run_image(EXIT_ERROR, "--from image.json")
        .assert_output_contains("is in a cache");
    fixture
        .run_image(EXIT_ERROR, "--from image.json --dev")
        .assert_output_contains("has no `dev`");
    assert_eq!(fixture.project.read_script_log(), [""; 0]);
}

#[test]
fn unbuildable_project_is_rejected_but_can_be_described() {
    let fixture = ImageFixture::new();
    fixture
        .run_image(EXIT_ERROR, "")
        .assert_output_contains("no project was detected");
    fixture.project.write_file("Makefile", "all:\n\ttrue\n");
    fixture
        .run_image(EXIT_ERROR, "")
        .assert_output_contains("nothing says how `my-repo` starts")
        .assert_output_contains("--from");
    let description = fixture.run_image(EXIT_SUCCESS, "--describe").parse_json();
    assert_eq!(description["services"][0]["runtime"]["start"], json!([]));
    fixture.add_node_service(".", "19");
    fixture
        .run_image(EXIT_ERROR, "")
        .assert_output_contains("no package `nodejs-19`")
        .assert_output_contains("`nodejs-21`");
    fixture
        .run_image(EXIT_SUCCESS, "--describe")
        .assert_output_contains("note: the index has no package");
    for (address, expected_error) in [
        ("/srv/os", "not an HTTP"),
        ("http://a:hidden@127.0.0.1", "credentials"),
    ] {
        let result = fixture
            .project
            .run_cantata(EXIT_ERROR, &format!("image --repository {address}"));
        assert!(
            !result
                .assert_output_contains(expected_error)
                .stderr
                .contains("hidden")
        );
    }
}

#[test]
fn package_index_is_cached_for_one_day_with_stale_fallback() {
    let fixture = ImageFixture::with_node_service();
    let index_path = fixture.mirror.directory.join("APKINDEX.tar.gz");
    fs::write(&index_path, "<html>").unwrap();
    fixture
        .run_image(EXIT_ERROR, "")
        .assert_output_contains("not an APKINDEX")
        .assert_output_contains("--repository");
    fixture
        .run_image(EXIT_SUCCESS, "--describe")
        .assert_output_contains("were not checked")
        .assert_output_contains("nodejs-22");
    fixture.mirror.write_index(PACKAGES);
    let count_requests = |options: &str| {
        let before = fixture.mirror.get_request_count();
        fixture.run_image(EXIT_SUCCESS, options);
        fixture.mirror.get_request_count() - before
    };
    assert_eq!(["", "", "--refresh-index"].map(count_requests), [1, 0, 1]);
    let home_entries = ignore::WalkBuilder::new(fixture.project.side_directory.join("../home"))
        .hidden(false)
        .build();
    let mut files = home_entries.map(|entry| entry.unwrap().into_path());
    let cached_index = files
        .find(|path| path.parent().unwrap().ends_with("cantata/apk"))
        .unwrap();
    let set_age = |hours: u64| {
        let modified_time = SystemTime::now() - Duration::from_secs(hours * 3600);
        fs::File::open(&cached_index)
            .unwrap()
            .set_modified(modified_time)
            .unwrap();
    };
    set_age(23);
    assert_eq!(count_requests(""), 0);
    set_age(25);
    assert_eq!(count_requests(""), 1);
    set_age(25);
    fs::remove_file(index_path).unwrap();
    fixture
        .run_image(EXIT_SUCCESS, "")
        .assert_output_contains("a stale cached copy is used")
        .assert_output_contains("404");
}

#[test]
fn build_context_excludes_git_ignored_files() {
    let fixture = ImageFixture::with_node_service();
    let project = &fixture.project;
    for file in [
        "ignored-but-tracked",
        "gone",
        "moved/file",
        ".env",
        ".env.tracked",
        "api/.env.local",
        "build/out",
        "own",
    ] {
        project.write_file(file, "x");
    }
    project.run_git("add -f .env.tracked ignored-but-tracked gone moved");
    project.write_file(".git/info/exclude", "own\n");
    fs::remove_file(project.repo.join("gone")).unwrap();
    fs::rename(
        project.repo.join("moved"),
        project.side_directory.join("moved"),
    )
    .unwrap();
    std::os::unix::fs::symlink(
        project.side_directory.join("moved"),
        project.repo.join("moved"),
    )
    .unwrap();
    project.run_git("init -q inner");
    for (file, text) in [(".gitignore", "key"), ("key", ""), ("kept", "")] {
        project.write_file(&format!("inner/{file}"), text);
    }
    let initial_status = project.run_git("status --porcelain --ignored");
    fixture.run_image(EXIT_SUCCESS, "");
    assert_eq!(
        project.read_side_file("context"),
        "./.env.tracked ./.gitignore ./a.js ./ignored-but-tracked ./inner/.gitignore \
         ./inner/kept ./moved ./package.json ./shared.txt"
    );
    assert_eq!(project.read_side_file("moved/file"), "x");
    assert_eq!(
        project.run_git("status --porcelain --ignored"),
        initial_status
    );
    assert!(!fs::exists(project.read_side_file("context-directory")).unwrap());

    fixture.add_node_service("../loose", "22");
    project.write_file("../loose/.gitignore", "key");
    for file in ["key", ".env", "api/.env.production"] {
        project.write_file(&format!("../loose/{file}"), "");
    }
    fixture.run_image(EXIT_SUCCESS, "../loose");
    assert_eq!(
        project.read_side_file("context"),
        "./.gitignore ./a.js ./package.json"
    );
}

#[test]
fn available_builder_gets_supported_attestation_flags() {
    let fixture = ImageFixture::with_node_service();
    let build_image = |options: &str| {
        let result = fixture
            .run_image(EXIT_SUCCESS, &format!("--json {options}"))
            .parse_json();
        let flags = ["sbom", "provenance"].map(|key| result[key] == true);
        (fixture.project.read_script_log().pop().unwrap(), flags)
    };
    fixture
        .run_image(EXIT_ERROR, "--builder docker")
        .assert_output_contains("nothing to build images with");
    let (command_line, flags) = build_image("-- --no-cache");
    assert!(
        command_line.starts_with("buildah build") && command_line.contains("--no-cache /"),
        "{command_line}"
    );
    assert!(!command_line.contains("sbom") && flags == [false, false]);
    fixture.project.set_flag("sbom");
    let (command_line, flags) = build_image("");
    assert!(command_line.contains("--sbom=syft-spdx") && flags == [true, false]);
    fixture.project.set_flag("buildx");
    let (command_line, flags) = build_image("");
    assert!(command_line.starts_with("docker buildx build --load") && flags == [false, false]);
    fixture.project.set_flag("containerd");
    let (command_line, flags) = build_image("");
    assert!(command_line.contains("--sbom=true --provenance=mode=max") && flags == [true, true]);
    let (command_line, flags) = build_image("--no-attestations");
    assert!(command_line.contains("--provenance=false") && flags == [false, false]);
}

#[test]
fn each_service_gets_separate_image() {
    let fixture = ImageFixture::new();
    fixture.add_node_service("api", "20");
    fixture.add_node_service("my web", "22");
    let describe_image = |name: &str| json!({"name": name, "tag": format!("localhost/{name}:latest"), "id": "sha256:1", "ports": []});
    let images = fixture.run_image(EXIT_SUCCESS, "--json").parse_json()["images"].clone();
    assert_eq!(
        images,
        json!([
            describe_image("my-repo-api"),
            describe_image("my-repo-my-web")
        ])
    );
    fixture
        .run_image(EXIT_ERROR, "--tag x")
        .assert_output_contains("--service: my-repo-api, my-repo-my-web");
    fixture
        .run_image(EXIT_ERROR, "--service web")
        .assert_output_contains("choose from my-repo-api");
    fixture
        .run_image(
            EXIT_SUCCESS,
            "--service ./api/ --tag a/b:1 --base mirror/base",
        )
        .assert_output_contains("a step")
        .assert_output_contains("  a/b:1");
    assert!(
        fixture
            .project
            .read_side_file("Containerfile")
            .starts_with("FROM mirror/base AS build")
    );
}

#[test]
fn failed_or_interrupted_build_leaves_no_process_or_context() {
    let fixture = ImageFixture::with_node_service();
    fixture.project.set_flag("fail");
    let error =
        fixture.run_image(EXIT_ERROR, "--json").parse_json()["error"]["message"].to_string();
    assert!(
        error.contains("exit status 7") && error.contains("no space left"),
        "{error}"
    );
    fixture.project.set_flag("hang");
    let child = fixture.project.spawn_cantata(&fixture.format_arguments(""));
    fixture.project.wait_for_flag("begun");
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    wait_for_output(child).assert_exit_code(EXIT_INTERRUPTED);
    assert!(
        !fixture.project.is_process_running("pid")
            && !fs::exists(fixture.project.read_side_file("context-directory")).unwrap()
    );
}

#[test]
fn dev_image_has_all_toolchains_and_no_source() {
    let fixture = ImageFixture::new();
    fixture.add_node_service("api", "20");
    fixture.add_node_service("web", "22");
    fixture
        .project
        .write_file("core/Cargo.toml", "package.name = 'core'");
    fixture.project.write_file("core/src/lib.rs", "");
    let dev_description = &fixture
        .run_image(EXIT_SUCCESS, "--dev --describe --agent codex")
        .parse_json()["dev"];
    let packages = "busybox bash git ripgrep nodejs-22 npm rust-1.97 build-base";
    assert_eq!(
        dev_description["packages"],
        Value::from_iter(packages.split(' '))
    );
    let commands = dev_description["commands"].to_string();
    let version = cantata::config::agent::AgentKind::Codex.get_tested_version();
    assert!(
        commands.contains(&format!("@openai/codex@{version}")),
        "{commands}"
    );
    fixture
        .run_image(EXIT_ERROR, "--dev --agent codx")
        .assert_output_contains("no agent `codx`");
    fixture
        .run_image(EXIT_SUCCESS, "--dev --describe")
        .assert_output_contains("`script` is your own program");
    for kind in cantata::config::agent::AgentKind::BUILT_IN {
        fixture.project.write_file(
            ".cantata/config.toml",
            &format!("agent = '{}'", kind.get_name()),
        );
        fixture
            .run_image(EXIT_SUCCESS, "--dev api")
            .assert_output_contains("localhost/cantata-dev-my-repo:latest");
        let containerfile = fixture.project.read_side_file("Containerfile");
        assert!(
            containerfile.contains(kind.get_tested_version()) && !containerfile.contains("COPY"),
            "{containerfile}"
        );
        assert_eq!(fixture.project.read_side_file("context"), "");
    }
}
