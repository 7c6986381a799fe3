//! The CPU and memory usage of panes, and the input that an attached program receives.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::project::*;
use crate::support::pty::PtySession;

const DETACH_KEY: &str = "\x1d";

/// Reads the numeric field `name` from the `/proc` status file `file`. Returns 0 if it is missing.
#[cfg(target_os = "linux")]
fn read_status_field(file: impl AsRef<std::path::Path>, name: &str) -> u64 {
    let status = std::fs::read_to_string(file).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(name));
    line.map_or(0, |line| {
        line.split_whitespace().next().unwrap().parse().unwrap()
    })
}

#[test]
#[cfg(target_os = "linux")]
fn tui_and_engine_have_no_wakeups_with_twenty_idle_agents() {
    let project = Project::start_twenty_agents("echo ready; exec sleep 600");
    let tui = PtySession::spawn_cantata(&project, "");
    tui.wait_for_text("ready");
    let pids = [
        u64::from(tui.get_pid()),
        project.get_status()["engine_pid"].as_u64().unwrap(),
    ];
    let count_wakeups = || -> u64 {
        let threads = pids.iter().flat_map(|pid| {
            std::fs::read_dir(format!("/proc/{pid}/task"))
                .unwrap()
                .flatten()
        });
        threads
            .map(|thread| {
                read_status_field(thread.path().join("status"), "voluntary_ctxt_switches:")
            })
            .sum()
    };
    wait_until("two seconds without a wakeup", || {
        let initial_count = count_wakeups();
        std::thread::sleep(std::time::Duration::from_secs(2));
        count_wakeups() == initial_count
    });
}

#[test]
#[cfg(target_os = "linux")]
fn heavy_output_keeps_memory_bounded_and_suspended_tui_blocks_nothing() {
    let project = Project::start_twenty_agents(
        "wait_for_flag go; yes \"line of $T, long enough to be like an ordinary line of output\" | head -n 12000; echo $T > $T.txt; log_line printed; wait_for_flag end",
    );
    let suspended_tui = PtySession::spawn_cantata(&project, "");
    let tui = PtySession::spawn_cantata(&project, "");
    suspended_tui.wait_for_text("running");
    kill(
        Pid::from_raw(suspended_tui.get_pid() as i32),
        Signal::SIGSTOP,
    )
    .unwrap();
    project.set_flag("go");
    tui.wait_for_text("line of t")
        .send_keys("?")
        .wait_for_text("Everywhere")
        .send_keys("?")
        .wait_for_text_removal("Everywhere");
    wait_until("every agent to finish printing", || {
        project.read_script_log().len() == 40
    });
    let peak_memory_kb = read_status_field(
        format!("/proc/{}/status", project.get_status()["engine_pid"]),
        "VmHWM:",
    );
    assert!(
        peak_memory_kb < 150_000,
        "the engine's peak memory is {peak_memory_kb} kB"
    );
    project.set_flag("end");
    tui.wait_for_text("finished");
    kill(
        Pid::from_raw(suspended_tui.get_pid() as i32),
        Signal::SIGCONT,
    )
    .unwrap();
    suspended_tui.wait_for_text("finished");
}

#[test]
fn attached_program_receives_standard_terminal_input() {
    // The agent enables application cursor keys, bracketed paste and mouse reporting.
    let agent = r"stty raw -echo; printf '\033[?1h\033[?2004h\033[?1000h\033[?1006hlistening'; cat > $SIDE/typed";
    let project = Project::new(ONE_TASK, agent, "true");
    project.start_detached_run();
    let mut tui = PtySession::spawn_cantata(&project, "attach a");
    tui.wait_for_text("listening")
        .wait_for_text("ctrl-] detach");
    let keys = [
        ("q1:?é", "q1:?é"),
        ("\x1b", "\x1b"),
        ("\x03\x1a\t\x7f", "\x03\x1a\t\x7f"),
        ("\x1bb", "\x1bb"),
        ("\x1b[13;2u", "\r"),
        ("\x1b[A", "\x1bOA"),
        ("\x1b[1;5C", "\x1b[1;5C"),
        (
            "\x1b[200~one\rtwo\r\x1b[201~",
            "\x1b[200~one\rtwo\r\x1b[201~",
        ),
        ("\x1b[<0;10;8M", "\x1b[<0;"),
    ];
    let mut expected = String::new();
    for (sent_bytes, expected_bytes) in keys {
        tui.send_keys(sent_bytes);
        expected += expected_bytes;
        wait_until(&format!("{expected:?}"), || {
            std::fs::read_to_string(project.side_directory.join("typed"))
                .is_ok_and(|received_input| received_input.starts_with(&expected))
        });
    }
    tui.send_keys(DETACH_KEY);
    assert_eq!(tui.wait_for_exit(), Some(0));
    assert_eq!(project.get_task_states(), "working");
}

#[test]
fn pane_shell_is_resized_and_task_is_checked_after_detach() {
    let project = Project::new(ONE_TASK, "PS1='ready> ' exec sh -i", "true");
    let tui = PtySession::spawn_cantata(&project, "run feature.plan.yaml");
    tui.wait_for_text("ready>")
        .send_keys("\r")
        .wait_for_text("detach")
        .send_keys("stty size > $SIDE/small; echo one$((1 + 1))\r")
        .wait_for_text("one2");
    tui.resize_terminal(140, 40);
    wait_until("a larger terminal", || {
        tui.send_keys("stty size > $SIDE/large\r");
        ![project.read_side_file("small"), String::new()].contains(&project.read_side_file("large"))
    });
    tui.send_keys("echo typed > a.txt; exit\r");
    wait_until("the turn to finish", || {
        project.get_task("a")["saved"].is_string()
    });
    assert_ne!(project.get_task_states(), "landed");
    tui.send_keys(DETACH_KEY).wait_for_text("A accept");
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "typed");
}

#[test]
fn simultaneous_resize_and_key_are_both_processed() {
    let project = Project::new(ONE_TASK, "wait_for_flag never", "true");
    let tui = PtySession::spawn_cantata(&project, "run feature.plan.yaml");
    tui.wait_for_text("implement");
    let tui_pid = nix::unistd::Pid::from_raw(tui.get_pid().cast_signed());
    for (columns, key, expected) in [(120, "6", "Nothing needs you"), (90, "5", "enter attach")] {
        kill(tui_pid, Signal::SIGSTOP).unwrap();
        tui.resize_terminal(columns, 30).send_keys(key);
        // The delay lets the key reach the PTY before the process resumes. The assertion does not
        // depend on the delay.
        std::thread::sleep(std::time::Duration::from_millis(50));
        kill(tui_pid, Signal::SIGCONT).unwrap();
        tui.wait_for_text(expected);
    }
}

#[test]
fn scrollback_supports_search_and_copy() {
    let project = Project::new(
        ONE_TASK,
        "seq -f 'row %g.' 500; wait_for_flag never",
        "true",
    );
    let tui = PtySession::spawn_cantata(&project, "run feature.plan.yaml");
    tui.wait_for_text("row 500.")
        .send_keys("z/")
        .wait_for_text("enter done")
        .send_keys("row 123.\r")
        .wait_for_text("row 122.")
        .send_keys("y");
    wait_until("the clipboard", || {
        tui.get_raw_output().contains("\x1b]52;c;")
    });
}
