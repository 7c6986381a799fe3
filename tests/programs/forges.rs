//! Stacks on a real Gitea, and through the real `gh`.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::exit_code::*;
use crate::support::mock_forge::*;
use crate::support::project::{CommandOutput, Project, WRITE_TASK_FILE, wait_until};

fn get_program_path(variable: &str) -> PathBuf {
    let path = std::env::var_os(variable).and_then(|path| PathBuf::from(path).canonicalize().ok());
    path.unwrap_or_else(|| {
        panic!("{variable} must be the path of an existing file; .ci/run sets it")
    })
}

#[test]
fn gitea_stack_is_restacked_after_squash_and_preserves_foreign_push() {
    let project = Project::new(THREE_TASK_CHAIN, WRITE_TASK_FILE, "true");
    let gitea = Gitea::start_server(&project);
    let run_stack = |expected_code, arguments| {
        run_stack_with_env(&project, &[("GITEA_TOKEN", &gitea.token)], arguments)
            .assert_exit_code(expected_code)
    };
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    run_stack(EXIT_SUCCESS, "--yes").assert_output_contains("/me/app/pulls/3");
    gitea.wait_for_pull_requests("a>trunk:a.txt b>a:b.txt c>b:c.txt");
    run_stack(EXIT_SUCCESS, "").assert_output_contains("nothing to send");

    push_as_other_user(
        &project,
        "trunk",
        "echo two > shared.txt; git commit -qam other",
    );
    gitea.squash_merge(1, false);
    run_stack(EXIT_SUCCESS, "--yes").assert_output_contains("restacked");
    gitea.wait_for_pull_requests("b>trunk:b.txt c>b:c.txt");
    let second_pull_request = gitea.call_api(Method::GET, "repos/me/app/pulls/2", Value::Null);
    assert!(
        second_pull_request["body"]
            .as_str()
            .unwrap()
            .contains("its tree differs")
    );
    run_stack(EXIT_SUCCESS, "").assert_output_contains("nothing to send");

    let top_branch = "cantata-stack/feature/c";
    push_as_other_user(
        &project,
        top_branch,
        "echo mine > mine.txt; git add .; git commit -qm mine",
    );
    let foreign_ref = project.run_git(&format!("ls-remote origin {top_branch}"));
    gitea.squash_merge(2, true);
    run_stack(EXIT_FAILURE, "--yes")
        .assert_output_contains(&format!("Someone else has pushed to {top_branch}"));
    assert_eq!(
        project.run_git(&format!("ls-remote origin {top_branch}")),
        foreign_ref
    );
    let pull_requests = gitea.call_api(Method::GET, "repos/me/app/pulls?state=all", Value::Null);
    assert_eq!(pull_requests.as_array().unwrap().len(), 3);
}

#[test]
fn gh_creates_finds_and_retargets_pull_requests() {
    let project = Project::new(THREE_TASK_CHAIN, WRITE_TASK_FILE, "true");
    // `gh` uses plain HTTP for `github.localhost`, and the mock forge is its proxy for every host.
    let forge = MockForge::start(&project, |_| "git@github.localhost:me/app.git".to_owned());
    std::fs::create_dir(project.side_directory.join("bin")).unwrap();
    std::os::unix::fs::symlink(
        get_program_path("CANTATA_TEST_GH"),
        project.side_directory.join("bin/gh"),
    )
    .unwrap();
    let run_stack = |token, arguments| {
        let proxy = forge.get_url();
        let variables = [
            ("GH_HOST", "github.localhost"),
            ("GH_TOKEN", token),
            ("GH_TELEMETRY", "disabled"),
            ("GH_FORCE_TTY", "1"),
            ("HTTP_PROXY", &proxy),
            ("HTTPS_PROXY", &proxy),
        ];
        run_stack_with_env(&project, &variables, arguments)
    };
    project.run_plan_with_expected_code(EXIT_SUCCESS);
    run_stack("wrong", "--yes")
        .assert_exit_code(EXIT_ERROR)
        .assert_output_contains("Bad credentials")
        .assert_output_contains("gh auth status");
    run_stack(TOKEN, "--yes --draft")
        .assert_exit_code(EXIT_SUCCESS)
        .assert_output_contains("/pull/3");
    assert_eq!(
        forge.format_open_pull_requests(),
        "a>trunk:a.txt b>a:b.txt c>b:c.txt"
    );
    let first_pull_request = forge.get_pull_request(1);
    assert_eq!(
        (&first_pull_request["draft"], &first_pull_request["title"]),
        (&json!(true), &json!("Do a"))
    );
    run_stack(TOKEN, "")
        .assert_exit_code(EXIT_SUCCESS)
        .assert_output_contains("nothing to send");
    forge.merge_pull_request(&project, 1, SQUASH);
    run_stack(TOKEN, "--yes").assert_exit_code(EXIT_SUCCESS);
    assert_eq!(forge.format_open_pull_requests(), "b>trunk:b.txt c>b:c.txt");
}

/// A server with the repository `me/app`, which is the project's `origin`.
struct Gitea {
    server: Child,
    base_url: String,
    token: String,
}

impl Gitea {
    fn start_server(project: &Project) -> Self {
        let directory = project.side_directory.join("gitea");
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let root_url = format!("http://{address}");
        let port = address.port();
        let settings = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {root_url}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_TIMEOUT = 60000
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[service]
REQUIRE_SIGNIN_VIEW = true
[cron.update_checker]
ENABLED = false
"
        );
        project.write_file("../side/gitea/custom/conf/app.ini", &settings);
        let create_gitea_command = |arguments: &str| {
            let mut command =
                project.create_command(get_program_path("CANTATA_TEST_GITEA").to_str().unwrap());
            command
                .current_dir(&directory)
                .env("GITEA_WORK_DIR", &directory);
            command.args(arguments.split(' '));
            command
        };
        let run_gitea = |arguments| {
            CommandOutput::from(create_gitea_command(arguments).output().unwrap())
                .assert_exit_code(EXIT_SUCCESS)
                .stdout
        };
        run_gitea("migrate");
        run_gitea(
            "admin user create --username me --password dummy-password --email me@example.invalid --must-change-password=false",
        );
        let token_output =
            run_gitea("admin user generate-access-token --username me --scopes all --raw");
        let server = create_gitea_command("web")
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let token = token_output.split_whitespace().last().unwrap().to_owned();
        let gitea = Self {
            server,
            base_url: root_url,
            token,
        };
        wait_until("Gitea to listen", || TcpStream::connect(address).is_ok());
        let repository = json!({"name": "app", "default_branch": "trunk", "private": true});
        assert_eq!(
            gitea.call_api(Method::POST, "user/repos", repository)["name"],
            "app"
        );
        project.run_git(&format!(
            "remote add origin http://me:{}@{address}/me/app.git",
            gitea.token
        ));
        project.run_git("push -q origin trunk");
        wait_until("Gitea to see the first push", || {
            gitea.call_api(Method::GET, "repos/me/app", Value::Null)["empty"] == false
        });
        gitea
    }

    fn call_api(&self, method: Method, path: &str, fields: Value) -> Value {
        let url = format!("{}/api/v1/{path}", self.base_url);
        let request = cantata::infra::http::build_client(Some(&url))
            .unwrap()
            .request(method, url);
        let request = request.bearer_auth(&self.token).json(&fields);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let response = async {
            request
                .send()
                .await
                .unwrap()
                .json()
                .await
                .unwrap_or_default()
        };
        runtime.enable_all().build().unwrap().block_on(response)
    }

    /// Squash-merges pull request `number`. It retries, because Gitea rejects the request until its
    /// background merge check finishes.
    fn squash_merge(&self, number: u32, should_delete_branch: bool) {
        let pull_request_path = format!("repos/me/app/pulls/{number}");
        let merge_options =
            json!({"Do": "squash", "delete_branch_after_merge": should_delete_branch});
        wait_until("the merge", || {
            self.call_api(
                Method::POST,
                &format!("{pull_request_path}/merge"),
                merge_options.clone(),
            );
            self.call_api(Method::GET, &pull_request_path, Value::Null)["merged"] == true
        });
    }

    /// Waits until the open pull requests, each formatted as `HEAD>BASE:FILES`, equal `expected`.
    #[track_caller]
    fn wait_for_pull_requests(&self, expected: &str) {
        let fetch_list = |path: &str| {
            let response = self.call_api(Method::GET, &format!("repos/me/app/{path}"), Value::Null);
            response.as_array().cloned().unwrap_or_default()
        };
        let format_pull_request = |pull_request: &Value| {
            let [head, base] =
                ["head", "base"].map(|key| pull_request[key]["ref"].as_str().unwrap());
            let files = fetch_list(&format!("pulls/{}/files", pull_request["number"]));
            let files: Vec<&str> = files
                .iter()
                .filter_map(|file| file["filename"].as_str())
                .collect();
            format!("{head}>{base}:{}", files.join(",")).replace("cantata-stack/feature/", "")
        };
        wait_until(expected, || {
            let mut actual: Vec<String> = fetch_list("pulls?state=open")
                .iter()
                .map(format_pull_request)
                .collect();
            actual.sort();
            actual.join(" ") == expected
        });
    }
}

impl Drop for Gitea {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
