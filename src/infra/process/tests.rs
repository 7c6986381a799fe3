//! Tests with real processes and pseudo-terminals.

use std::os::unix::fs::PermissionsExt;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};

use super::*;

/// Spawns an orphan in a new session, which then prints its pid.
#[cfg(target_os = "linux")]
const SPAWN_ORPHAN: &str = "(setsid sh -c 'echo $$; exec sleep 600' &)";

fn create_spawner() -> ProcessSpawner {
    ProcessSpawner::new(Environment::from_current_process())
}

fn create_spawner_with_variables(variables: &[(&str, &str)]) -> ProcessSpawner {
    let pairs = variables
        .iter()
        .map(|(name, value)| (name.into(), value.into()));
    ProcessSpawner::new(pairs.collect::<Vec<_>>().into())
}

fn build_shell_command(script: &str) -> Command {
    Command::from_shell_line(script, Path::new("/"))
}

fn is_running(pid: u32) -> bool {
    table::read_status(pid).is_some_and(|status| !status.zombie)
}

async fn read_line(stream: impl AsyncRead + Unpin) -> String {
    let mut line = String::new();
    BufReader::with_capacity(1, stream)
        .read_line(&mut line)
        .await
        .unwrap();
    line.trim().to_owned()
}

/// Spawns `script`, which must print a pid, and returns the process and that pid.
async fn spawn_script(host: &ProcessSpawner, script: &str) -> (PipedProcess, u32) {
    let mut piped = host.spawn(&build_shell_command(script)).unwrap();
    let pid = read_line(&mut piped.stdout).await.parse().unwrap();
    (piped, pid)
}

#[test]
fn inherited_git_repository_variables_are_removed() {
    let host = create_spawner_with_variables(&[
        ("GIT_DIR", "/user"),
        ("GIT_INDEX_FILE", "/user"),
        ("GIT_CONFIG_COUNT", "0"),
        ("PWD", "/user"),
    ]);
    let command = Command::new("env", Path::new("/")).env("GIT_INDEX_FILE", "/ours");
    let output = String::from_utf8(host.capture_output(&command, b"").unwrap().stdout).unwrap();
    assert_eq!(output, "GIT_CONFIG_COUNT=0\nGIT_INDEX_FILE=/ours\nPWD=/\n");
}

#[test]
fn program_lookup_uses_only_absolute_path_entries() {
    let dir = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/echo", dir.path().join("echo")).unwrap();
    std::fs::write(dir.path().join("data"), "").unwrap();
    std::fs::set_permissions(dir.path().join("data"), PermissionsExt::from_mode(0o644)).unwrap();
    let host = create_spawner_with_variables(&[("PATH", dir.path().to_str().unwrap())]);
    assert_eq!(host.find_program("echo"), Some(dir.path().join("echo")));
    assert_eq!(
        (host.find_program("data"), host.find_program("sh")),
        (None, None)
    );

    let host = create_spawner_with_variables(&[("PATH", ".:")]);
    let error = host
        .capture_output(&Command::new("echo", dir.path()), b"")
        .unwrap_err();
    assert_eq!(error.to_string(), "echo is not on the PATH");
    let output = host.capture_output(&Command::new("./echo", dir.path()).args(["hi"]), b"");
    assert_eq!(output.unwrap().stdout, b"hi\n");
}

#[tokio::test]
async fn piped_process_exposes_streams_and_exit_status() {
    let mut piped = create_spawner()
        .spawn(&build_shell_command(
            "read word; echo $word; echo oops >&2; exit 3",
        ))
        .unwrap();
    piped.stdin.write_all(b"hello\n").await.unwrap();
    assert_eq!(read_line(piped.stdout).await, "hello");
    assert_eq!(read_line(piped.stderr).await, "oops");
    assert_eq!(
        piped.process.wait().await.unwrap().to_string(),
        "exit status 3"
    );
}

#[tokio::test]
async fn process_ignoring_sigterm_is_killed() {
    let (mut piped, child_pid) = spawn_script(
        &create_spawner(),
        "trap '' TERM; sleep 600 & echo $!; exec sleep 600",
    )
    .await;
    piped.process.terminate_tree().await;
    assert!(!is_running(child_pid));
    assert_eq!(piped.process.wait().await.unwrap().to_string(), "signal 9");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn termination_kills_only_own_orphans() {
    let (mut other, unrelated_pid) = spawn_script(&create_spawner(), SPAWN_ORPHAN).await;
    for script in [
        SPAWN_ORPHAN,
        &SPAWN_ORPHAN.replace("setsid", "env -i setsid"),
    ] {
        let (mut piped, orphan_pid) = spawn_script(&create_spawner(), script).await;
        assert!(piped.process.wait().await.unwrap().is_success());
        assert!(is_running(orphan_pid));
        piped.process.terminate_tree().await;
        assert!(!is_running(orphan_pid));
    }
    assert!(is_running(unrelated_pid));
    other.process.terminate_tree().await;
}

#[tokio::test]
async fn dropped_process_is_terminated() {
    let (
        PipedProcess {
            mut stdout,
            process,
            ..
        },
        _,
    ) = spawn_script(&create_spawner(), "sleep 600 & echo $!; wait").await;
    drop(process);
    assert_eq!(stdout.read_to_end(&mut Vec::new()).await.unwrap(), 0);
}

#[tokio::test]
async fn processes_are_terminated_by_owner_name() {
    let name = uuid::Uuid::new_v4().to_string();
    let script = "sleep 600 & echo $!; wait";
    let (_owned, child_pid) = spawn_script(&create_spawner().with_owner(&name), script).await;
    let (mut other, unrelated_pid) =
        spawn_script(&create_spawner().with_owner(&format!("{name}2")), script).await;
    terminate_owned_processes(&name);
    assert!(!is_running(child_pid));
    assert!(is_running(unrelated_pid));
    other.process.terminate_tree().await;
}

#[tokio::test]
async fn only_this_engines_descendants_are_supervised() {
    let (mut piped, child_pid) = spawn_script(
        &create_spawner(),
        "env -i sh -c 'echo $$; exec sleep 600' & wait",
    )
    .await;
    assert!(is_supervised(child_pid));
    piped.process.terminate_tree().await;

    let outer_command =
        build_shell_command("exec sleep 600").env("CANTATA_MARKS", "engine.owner.token");
    let mut unrelated = create_spawner()
        .spawn_detached_process(&outer_command)
        .unwrap();
    assert_eq!(table::get_session_id(unrelated.id()), Some(unrelated.id()));
    assert!(!is_supervised(unrelated.id()));
    assert!(!is_supervised(std::process::id()));
    tree::terminate_processes(|pid| pid == unrelated.id());
    unrelated.wait().unwrap();
}

#[test]
fn parent_ignores_sigint_during_interactive_program() {
    let status = create_spawner()
        .run_interactive(&build_shell_command("kill -INT $PPID; exit 4"))
        .unwrap();
    assert_eq!(status.code(), Some(4));
}

/// Becoming a subreaper affects the whole process, so the test reruns itself in a child process,
/// which it supervises as an outer engine would.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn nested_engine_reaps_orphans_and_keeps_outer_tags() {
    const TEST_NAME: &str =
        "infra::process::tests::nested_engine_reaps_orphans_and_keeps_outer_tags";
    if std::env::var_os("INNER_ENGINE").is_none() {
        let command = Command::new(std::env::current_exe().unwrap(), Path::new("/"))
            .args(["--exact", TEST_NAME, "--nocapture"])
            .env("INNER_ENGINE", "1");
        let mut inner_engine = create_spawner().spawn(&command).unwrap();
        let first_line = read_line(&mut inner_engine.stderr).await;
        let leaked_pid: u32 = first_line.parse().expect(&first_line);
        assert!(inner_engine.process.wait().await.unwrap().is_success());
        assert!(is_running(leaked_pid) && is_supervised(leaked_pid));
        inner_engine.process.terminate_tree().await;
        return assert!(!is_running(leaked_pid));
    }
    adopt_orphans();
    let (mut piped, orphan_pid) = spawn_script(
        &create_spawner(),
        &SPAWN_ORPHAN.replace("setsid", "env -i setsid"),
    )
    .await;
    piped.process.wait().await.unwrap();
    assert!(is_supervised(orphan_pid));

    let mut supervised_child = create_spawner()
        .spawn(&build_shell_command("exit 5"))
        .unwrap();
    let mut std_child = std::process::Command::new("false").spawn().unwrap();
    while is_running(supervised_child.process.get_pid()) || is_running(std_child.id()) {
        tokio::task::yield_now().await;
    }
    create_spawner()
        .capture_output(&build_shell_command(&format!("kill {orphan_pid}")), b"")
        .unwrap();
    while table::read_status(orphan_pid).is_some() {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    assert_eq!(
        supervised_child.process.wait().await.unwrap().get_code(),
        Some(5)
    );
    assert_eq!(std_child.wait().unwrap().code(), Some(1));

    let (leaked, leaked_pid) = spawn_script(&create_spawner(), SPAWN_ORPHAN).await;
    std::mem::forget(leaked);
    eprintln!("{leaked_pid}");
}

#[tokio::test]
async fn pty_supports_term_variable_resize_and_input() {
    let script =
        "stty -echo; echo $TERM $(stty size); read line; stty size </dev/tty; exec sleep 600";
    let mut pty = create_spawner()
        .spawn_in_pty(&build_shell_command(script), 100, 30)
        .unwrap();
    assert_eq!(read_line(&mut pty.reader).await, "xterm-256color 30 100");
    pty.input.set_window_size(50, 10);
    pty.input.send_bytes(b"\r".to_vec());
    assert_eq!(read_line(&mut pty.reader).await, "10 50");
    pty.input.send_bytes(b"\x03".to_vec());
    assert_eq!(pty.reader.read_to_end(&mut Vec::new()).await.unwrap(), 0);
    assert_eq!(pty.process.wait().await.unwrap().to_string(), "signal 2");
}

#[tokio::test]
async fn input_larger_than_pty_buffer_arrives_in_order() {
    let sent: String = (0..50_000).map(|number| format!("{number},")).collect();
    let script = format!("stty raw -echo; echo; head -c {}", sent.len());
    let mut pty = create_spawner()
        .spawn_in_pty(&build_shell_command(&script), 80, 24)
        .unwrap();
    read_line(&mut pty.reader).await;
    for chunk in sent.as_bytes().chunks(7000) {
        pty.input.send_bytes(chunk.to_vec());
    }
    let mut received = String::new();
    pty.reader.read_to_string(&mut received).await.unwrap();
    assert!(received == sent);
}
