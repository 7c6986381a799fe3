//! Local model inference, with the real llama-server and a small real model.

use std::path::PathBuf;

use crate::support::exit_code::*;
use crate::support::project::{CANTATA_BINARY, CommandOutput, ONE_TASK, Project};

#[test]
fn llama_server_answers_and_is_terminated() {
    let [server, model] = ["CANTATA_TEST_LLAMA", "CANTATA_TEST_GGUF"].map(|name| {
        let path = std::env::var_os(name).and_then(|path| PathBuf::from(path).canonicalize().ok());
        path.unwrap_or_else(|| {
            panic!("{name} must be the path of an existing file; .ci/run sets it")
        })
    });
    let project = Project::new(ONE_TASK, "", "");
    project.write_file("app/README.md", "The server listens on port 8123.\n");
    project.write_user_file("config.toml", &format!("[model]\nfile = {model:?}\n"));
    project.write_script(
        &project.side_directory.join("llama-server"),
        &format!("echo $$ > \"$SIDE/pid\"; exec {server:?} \"$@\""),
    );
    let mut command = project.create_command(CANTATA_BINARY);
    // Use one thread, because multiple threads busy-wait for each other when the host is under
    // load.
    command
        .env("PATH", &project.side_directory)
        .env("LLAMA_ARG_THREADS", "1");
    command.args(["detect", "app", "--mode=full", "--timeout=300"]);
    // A model this small is often wrong, so any answer that matches the schema passes.
    CommandOutput::from(command.output().unwrap())
        .assert_exit_code(EXIT_SUCCESS)
        .assert_output_contains("answered by local/");
    assert!(!project.is_process_running("pid"));
}
