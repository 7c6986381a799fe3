//! A mock forge on loopback, backed by a bare repository. It implements GitHub's documented REST
//! API, and Gitea's under `/api/v1`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::{Header, Request, Response, Server};

use crate::support::exit_code::*;
use crate::support::project::{CANTATA_BINARY, CommandOutput, Project};

pub const TOKEN: &str = "dummy-token";
pub const THREE_TASK_CHAIN: &str = "[{id: a, description: Do a}, {id: b, description: Do b, dependencies: [a]}, {id: c, description: Do c, dependencies: [b]}]";
/// The page size. It is smaller than any client requests, which forces pagination.
const PAGE_SIZE: usize = 2;

pub struct MockForge {
    server: Arc<Server>,
    bare_repository: PathBuf,
    pull_requests: Arc<Mutex<Vec<Value>>>,
}

impl MockForge {
    /// Serves the repository `me/app` and adds it to `project` as `origin`. `get_remote_url` maps
    /// the server's URL to the remote's URL.
    pub fn start(project: &Project, get_remote_url: impl Fn(&str) -> String) -> Self {
        let forge = Self {
            server: Arc::new(Server::http("127.0.0.1:0").unwrap()),
            bare_repository: project.side_directory.join("app.git"),
            pull_requests: Arc::default(),
        };
        let url = get_remote_url(&forge.get_url());
        let repository_path = forge.bare_repository.clone();
        project.run_git(&format!("init -q --bare -b trunk {repository_path:?}"));
        project.run_git(&format!(
            "config --global url.{repository_path:?}.insteadOf {url}"
        ));
        project.run_git(&format!("remote add origin {url}"));
        project.run_git("push -q origin trunk");
        let server = Arc::clone(&forge.server);
        let pull_requests = Arc::clone(&forge.pull_requests);
        std::thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let (status, body) = handle_request(
                    &mut request,
                    &mut pull_requests.lock().unwrap(),
                    &repository_path,
                );
                let content_type = Header::from_bytes("content-type", "application/json").unwrap();
                let response = Response::from_data(body.to_string()).with_status_code(status);
                request.respond(response.with_header(content_type)).unwrap();
            }
        });
        forge
    }

    pub fn get_url(&self) -> String {
        format!("http://{}", self.server.server_addr())
    }

    pub fn get_pull_request(&self, number: usize) -> Value {
        self.pull_requests.lock().unwrap()[number - 1].clone()
    }

    pub fn edit_pull_request(&self, number: usize, edit: impl FnOnce(&mut Value)) {
        edit(&mut self.pull_requests.lock().unwrap()[number - 1]);
    }

    /// Formats each open pull request as `HEAD>BASE:FILES`.
    pub fn format_open_pull_requests(&self) -> String {
        let pull_requests = self.pull_requests.lock().unwrap();
        let open_pull_requests = pull_requests
            .iter()
            .filter(|pull_request| pull_request["state"] == "open");
        let format_pull_request = |pull_request: &Value| {
            let [head, base] =
                ["head", "base"].map(|key| pull_request[key]["ref"].as_str().unwrap());
            let files = run_git(
                &self.bare_repository,
                &["diff", "--name-only", &format!("{base}...{head}")],
            );
            format!("{head}>{base}:{}", files.unwrap().replace('\n', ","))
        };
        let lines: Vec<String> = open_pull_requests.map(format_pull_request).collect();
        lines.join(" ").replace("cantata-stack/feature/", "")
    }

    /// Merges pull request `number` by running `merge_script` on its base branch, with its head
    /// branch in `$HEAD`.
    pub fn merge_pull_request(&self, project: &Project, number: usize, merge_script: &str) {
        self.edit_pull_request(number, |pull_request| {
            let [head, base] =
                ["head", "base"].map(|key| pull_request[key]["ref"].as_str().unwrap());
            push_as_other_user(
                project,
                base,
                &format!("HEAD=origin/{head}; {merge_script}"),
            );
            pull_request["head"]["sha"] =
                run_git(&self.bare_repository, &["rev-parse", head]).into();
            pull_request["state"] = "closed".into();
            pull_request["merged_at"] = "2030-01-01T00:00:00Z".into();
        });
    }
}

impl Drop for MockForge {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

pub const SQUASH: &str = "git merge -q --squash $HEAD; git commit -qm squashed";

/// Runs the shell commands `commands` on `branch` in another user's clone, then force-pushes
/// `branch`.
#[track_caller]
pub fn push_as_other_user(project: &Project, branch: &str, commands: &str) {
    let script = format!(
        "url=$(git config remote.origin.url); rm -rf \"$SIDE/clone\"
         git clone -q -b {branch} $url \"$SIDE/clone\"; cd \"$SIDE/clone\"
         git config user.name Colleague; git config user.email colleague@example.invalid
         {commands}
         git push -qf origin {branch}"
    );
    CommandOutput::from(
        project
            .create_command("sh")
            .args(["-ec", &script])
            .output()
            .unwrap(),
    )
    .assert_exit_code(EXIT_SUCCESS);
}

/// Runs `cantata stack` with `arguments` and the additional environment variables `variables`.
pub fn run_stack_with_env(
    project: &Project,
    variables: &[(&str, &str)],
    arguments: &str,
) -> CommandOutput {
    let mut command = project.create_command(CANTATA_BINARY);
    command.arg("stack").args(arguments.split_whitespace());
    command
        .envs(variables.iter().copied())
        .output()
        .unwrap()
        .into()
}

fn run_git(repository_path: &Path, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    let output = CommandOutput::from(
        command
            .arg("--git-dir")
            .arg(repository_path)
            .args(arguments)
            .output()
            .unwrap(),
    );
    (output.exit_code == 0).then(|| output.stdout.trim().to_owned())
}

fn handle_request(
    request: &mut Request,
    pull_requests: &mut Vec<Value>,
    repository_path: &Path,
) -> (u16, Value) {
    let url = request.url().to_owned();
    let method = request.method().to_string();
    if url == "/api/v1/version" {
        return (200, json!({"version": "1.25.5"}));
    }
    let has_token = |header: &Header| {
        header.field.equiv("authorization") && header.value.as_str().ends_with(TOKEN)
    };
    if !request.headers().iter().any(has_token) {
        return (401, json!({"message": "Bad credentials"}));
    }
    let Some((_, path_suffix)) = url.split_once("/repos/me/app/pulls") else {
        return (404, json!({"message": "Not Found"}));
    };
    let create_validation_error = |message: &str| {
        (
            422,
            json!({"message": "Validation Failed", "errors": [{"message": message}]}),
        )
    };
    let fields: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
    let resolve_branch = |name: &Value| {
        let sha = run_git(
            repository_path,
            &[
                "rev-parse",
                "--verify",
                &format!("refs/heads/{}", name.as_str()?),
            ],
        )?;
        Some(json!({"ref": name, "sha": sha, "repo": {"id": 1}}))
    };
    let mut open_pull_requests = pull_requests
        .iter()
        .rev()
        .filter(|pull_request| pull_request["state"] == "open");
    match (method.as_str(), path_suffix.strip_prefix('/')) {
        ("GET", None) => {
            let page: usize = path_suffix
                .rsplit_once("&page=")
                .map_or(1, |(_, page)| page.parse().unwrap());
            (
                200,
                open_pull_requests
                    .skip((page - 1) * PAGE_SIZE)
                    .take(PAGE_SIZE)
                    .cloned()
                    .collect(),
            )
        }
        ("POST", None) => {
            let (Some(head), Some(base)) = (
                resolve_branch(&fields["head"]),
                resolve_branch(&fields["base"]),
            ) else {
                return create_validation_error("No such branch");
            };
            if open_pull_requests.any(|pull_request| {
                pull_request["head"]["ref"] == head["ref"]
                    && pull_request["head"]["repo"] == head["repo"]
            }) {
                return create_validation_error("A pull request already exists");
            }
            let number = pull_requests.len() + 1;
            pull_requests.push(json!({
                "number": number, "html_url": format!("https://forge.invalid/me/app/pull/{number}"),
                "state": "open", "merged_at": null, "head": head, "base": base,
                "title": fields["title"], "body": fields["body"], "draft": fields["draft"] == true,
            }));
            (201, pull_requests[number - 1].clone())
        }
        (_, number) => {
            let pull_request = &mut pull_requests[number.unwrap().parse::<usize>().unwrap() - 1];
            if method == "PATCH" && !fields["base"].is_null() {
                match resolve_branch(&fields["base"]).filter(|_| pull_request["state"] == "open") {
                    Some(base) => pull_request["base"] = base,
                    None => return create_validation_error("Cannot change the base branch"),
                }
            }
            if method == "PATCH" && !fields["body"].is_null() {
                pull_request["body"] = fields["body"].clone();
            }
            (200, pull_request.clone())
        }
    }
}
