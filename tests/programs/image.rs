//! Images built by real buildah, on a base whose apk is a script that unpacks archives.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::exit_code::*;
use crate::support::package_mirror::PackageMirror;
use crate::support::project::{
    CANTATA_BINARY, CommandOutput, ONE_TASK, Project, wait_for_output, wait_until,
};

const PACKAGES: &str = "wolfi-baselayout ca-certificates-bundle busybox bash ripgrep git wget
    nodejs-22 npm rust-1.97 build-base glibc libgcc wants-apk";
const TAG: &str = "localhost/my-repo:latest";

const RUST_SERVER: &str = r#"
use std::io::{BufRead, BufReader, Write};
fn main() {
    let port: u16 = std::env::var("PORT").unwrap().parse().unwrap();
    std::thread::spawn(|| {
        std::thread::sleep(std::time::Duration::from_secs(90));
        std::process::exit(1);
    });
    for stream in std::net::TcpListener::bind(("127.0.0.1", port)).unwrap().incoming() {
        let mut stream = stream.unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: String = lines.take_while(|line| !line.is_empty()).collect();
        let page = std::fs::read_to_string("static/page").unwrap();
        write!(stream, "HTTP/1.0 200 OK\r\n\r\n{page}").unwrap();
        if head.contains("/last") {
            return;
        }
    }
}"#;

const NODE_SERVER: &str = "
setTimeout(() => process.exit(1), 90000);
require('http').createServer((request, response) => {
    const page = [require('greeting'), require('./built'), process.getuid(), process.env.ODD];
    response.end(page.join(' '), () => request.url == '/last' && process.exit(0));
}).listen(process.env.PORT, '127.0.0.1');";

struct ImageFixture {
    project: Project,
    mirror: PackageMirror,
    port: u16,
}

impl ImageFixture {
    fn new() -> Self {
        let project = Project::new(ONE_TASK, "", "");
        let mirror = PackageMirror::start(&project, PACKAGES);
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let graph_root = project.side_directory.join("images");
        let run_root = project.side_directory.join("run");
        let storage = format!(
            "[storage]\ndriver = 'overlay'\ngraphroot = {graph_root:?}\nrunroot = {run_root:?}\n\
             [storage.options.overlay]\nskip_mount_home = 'true'\n"
        );
        project.write_file("../side/storage.conf", &storage);
        project.write_file(".env.example", &format!("PORT={port}\n"));
        project.write_file(".env", "KEY=private\n");
        project.write_file("compose.yaml", "test: wget http://localhost/health\n");
        let fixture = Self {
            project,
            mirror,
            port,
        };
        let directory = fixture.project.side_directory.join("base");
        fs::create_dir(&directory).unwrap();
        let mut script = fixture.create_command("sh");
        script.args(["-c", include_str!("image_base.sh"), "sh"]);
        script
            .arg(&fixture.mirror.directory)
            .current_dir(directory)
            .env("RUST", get_rust_sysroot());
        CommandOutput::from(script.output().unwrap()).assert_exit_code(EXIT_SUCCESS);
        fixture
    }

    fn create_command(&self, program: &str) -> Command {
        let mut command = self.project.create_command(program);
        let path = std::env::var("PATH").unwrap() + ":/usr/sbin";
        let side_directory = &self.project.side_directory;
        command.env("PATH", path).env("TMPDIR", side_directory);
        command.env(
            "CONTAINERS_STORAGE_CONF",
            side_directory.join("storage.conf"),
        );
        command
    }

    #[track_caller]
    fn run_image(&self, expected_code: i32, options: &str) -> CommandOutput {
        let arguments = format!(
            "image --builder buildah --no-attestations --base localhost/base --repository {} \
             {options} -- --network host --volume {}:/rust:ro",
            self.mirror.get_url(),
            get_rust_sysroot()
        );
        let mut command = self.create_command(CANTATA_BINARY);
        CommandOutput::from(command.args(arguments.split_whitespace()).output().unwrap())
            .assert_exit_code(expected_code)
    }

    #[track_caller]
    fn run_buildah(&self, arguments: &[&str]) -> String {
        let output = self
            .create_command("buildah")
            .args(arguments)
            .output()
            .unwrap();
        CommandOutput::from(output)
            .assert_exit_code(EXIT_SUCCESS)
            .stdout
            .trim()
            .to_owned()
    }

    fn get_image_config(&self, tag: &str) -> Value {
        let image = self.run_buildah(&["inspect", "--type", "image", tag]);
        serde_json::from_str::<Value>(&image).unwrap()["Docker"]["config"].take()
    }

    /// Starts the image's default command, runs its health check, and returns the body of its HTTP
    /// response.
    fn fetch_service_response(&self) -> String {
        let image_config = self.get_image_config(TAG);
        assert_eq!(
            image_config["ExposedPorts"],
            json!({format!("{}/tcp", self.port): {}})
        );
        let spawn_in_container = |arguments: &[Value]| {
            let mut command = self.create_command("buildah");
            command.args([
                "run",
                "--network",
                "host",
                &self.run_buildah(&["from", TAG]),
                "--",
            ]);
            command.args(arguments.iter().map(|argument| argument.as_str().unwrap()));
            command
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap()
        };
        let mut server = spawn_in_container(image_config["Cmd"].as_array().unwrap());
        let fetch_path = |path: &str| {
            let mut stream = TcpStream::connect(("127.0.0.1", self.port)).ok()?;
            write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
            let mut response = String::new();
            stream.read_to_string(&mut response).unwrap();
            Some(response.split_once("\r\n\r\n")?.1.to_owned())
        };
        wait_until("an HTTP response", || {
            fetch_path("/").is_some() || server.try_wait().unwrap().is_some()
        });
        let health_check = wait_for_output(spawn_in_container(
            &image_config["Healthcheck"]["Test"].as_array().unwrap()[1..],
        ));
        let response_body = fetch_path("/last");
        wait_for_output(server).assert_exit_code(EXIT_SUCCESS);
        health_check.assert_exit_code(EXIT_SUCCESS);
        response_body.unwrap()
    }

    /// Lists the names of the files in all of the image's layers.
    fn list_image_files(&self) -> Vec<String> {
        let directory = self.project.side_directory.join("layers");
        let destination = format!("dir:{}", directory.display());
        self.run_buildah(&["push", "--disable-compression", TAG, &destination]);
        let manifest = self.project.read_side_file("layers/manifest.json");
        let manifest: Value = serde_json::from_str(&manifest).unwrap();
        let mut names = Vec::new();
        for layer in manifest["layers"].as_array().unwrap() {
            let file = directory.join(&layer["digest"].as_str().unwrap()["sha256:".len()..]);
            let mut archive = tar::Archive::new(fs::File::open(file).unwrap());
            names.extend(archive.entries().unwrap().map(|entry| {
                let path = entry.unwrap().path().unwrap().into_owned();
                path.file_name().unwrap_or_default().display().to_string()
            }));
        }
        names
    }
}

fn get_rust_sysroot() -> String {
    let output = Command::new("rustc").args(["--print", "sysroot"]).output();
    CommandOutput::from(output.unwrap())
        .stdout
        .trim()
        .to_owned()
}

#[track_caller]
fn assert_image_files(files: &[String], expected_file: &str, forbidden_files: &[&str]) {
    assert!(files.iter().any(|name| name == expected_file));
    let forbidden_file = files
        .iter()
        .find(|name| forbidden_files.contains(&name.as_str()));
    assert_eq!(forbidden_file, None);
}

#[test]
#[ignore = "needs root"]
fn rust_service_responds_from_image_without_build_tools() {
    let fixture = ImageFixture::new();
    let manifest = "[package]\nname = 'server'\nversion = '0.1.0'\nedition = '2021'\n";
    fixture.project.write_file("Cargo.toml", manifest);
    fixture.project.write_file("src/main.rs", RUST_SERVER);
    fixture.project.write_file("static/page", "from Rust");
    fixture
        .run_image(EXIT_SUCCESS, "")
        .assert_output_contains(TAG);
    assert_eq!(fixture.fetch_service_response(), "from Rust");
    assert_image_files(
        &fixture.list_image_files(),
        "server",
        &["apk", "sh", "cargo", "main.rs", ".env"],
    );

    let description = fixture.run_image(EXIT_SUCCESS, "--describe").stdout;
    fixture
        .project
        .write_file("ignored.json", &description.replace("libgcc", "wants-apk"));
    fixture
        .run_image(EXIT_ERROR, "--from ignored.json")
        .assert_output_contains("\na runtime package depends on apk-tools");
}

#[test]
#[ignore = "needs root"]
fn node_service_responds_with_edited_description_values() {
    let fixture = ImageFixture::new();
    let manifest = json!({
        "engines": {"node": "22"},
        "scripts": {"start": "node server.js", "build": "echo 'module.exports = \"Node\"' > built.js"},
        "dependencies": {"greeting": "file:vendored/greeting"},
    });
    let project = &fixture.project;
    project.write_file("package.json", &manifest.to_string());
    project.write_file("server.js", NODE_SERVER);
    project.write_file(
        "vendored/greeting/package.json",
        r#"{"name": "greeting", "version": "1.0.0"}"#,
    );
    project.write_file("vendored/greeting/index.js", "module.exports = 'from'");
    project.write_file(
        ".npmrc",
        "offline=true\naudit=false\nupdate-notifier=false\n",
    );
    let special_characters = r#"$HOME ${A:-b} "c" 'd' \e <<F # 主题 \"#;
    let mut description = fixture.run_image(EXIT_SUCCESS, "--describe").parse_json();
    let service = &mut description["services"][0];
    service["runtime"]["environment"]["ODD"] = special_characters.into();
    let commands = service["build"]["commands"].as_array_mut().unwrap();
    commands.push("cat > note <<END\nFROM nowhere\nEND\ngrep nowhere note".into());
    project.write_file("ignored.json", &description.to_string());
    fixture.run_image(EXIT_SUCCESS, "--from ignored.json");
    assert_eq!(
        fixture.fetch_service_response(),
        format!("from Node 65532 {special_characters}")
    );
    assert_image_files(
        &fixture.list_image_files(),
        "note",
        &["apk", "npm", "sh", ".env"],
    );
}

#[test]
#[ignore = "needs root"]
fn dev_image_runs_with_any_uid() {
    let fixture = ImageFixture::new();
    fixture
        .project
        .write_file("package.json", r#"{"engines": {"node": "22"}}"#);
    fixture.project.write_file("a.js", "");
    let tag = "localhost/cantata-dev-my-repo:latest";
    fixture
        .run_image(EXIT_SUCCESS, "--dev")
        .assert_output_contains(tag);
    let entry_point = fixture.get_image_config(tag)["Entrypoint"].take();
    assert!(
        entry_point.as_array().is_none_or(Vec::is_empty),
        "{entry_point}"
    );
    let script = "export HOME=/tmp; cd /root && cd && test ! -e /app && git init -q a && \
                  tar cf a.tar a && npm config get cache";
    let container = fixture.run_buildah(&["from", tag]);
    let arguments = [
        "run",
        "--network",
        "host",
        "--user",
        "4321",
        &container,
        "sh",
        "-c",
        script,
    ];
    assert_eq!(fixture.run_buildah(&arguments), "/tmp/.npm");
}
