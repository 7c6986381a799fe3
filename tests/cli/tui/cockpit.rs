//! The TUI's layout and inbox decisions, driven by key presses.

use cantata::base::terminal::{Colour, Modes};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::exit_code::*;
use crate::support::project::*;
use crate::support::pty::PtySession;

#[test]
fn footer_hints_lead_from_brief_to_accept() {
    let project = Project::new(ONE_TASK, "echo two > shared.txt", "true");
    let mut tui = PtySession::spawn_cantata(&project, "");
    tui.wait_for_text("enter type a brief")
        .send_keys("\r")
        .wait_for_text("What should be built?");
    tui.send_keys("Fix 1 quirk\r")
        .wait_for_text("Quick")
        .send_keys("2")
        .wait_for_text("finished")
        .wait_for_text("A accept");
    assert_eq!(project.read_file("shared.txt"), "one\n");
    tui.send_keys("A")
        .wait_for_text("Bring 1 commit onto trunk?")
        .send_keys("y")
        .wait_for_text("Accepted");
    assert_eq!(
        (
            project.read_file("shared.txt").as_str(),
            project.run_git("log -1 --format=%s").as_str()
        ),
        ("two\n", "Fix 1 quirk")
    );
    tui.send_keys("q");
    assert_eq!(tui.wait_for_exit(), Some(0));
}

#[test]
fn quick_task_uses_quick_protocol_regardless_of_config() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_config("protocol = 'spir'");
    let tui = PtySession::spawn_cantata(&project, "");
    tui.wait_for_text("enter type a brief").send_keys("\r");
    tui.wait_for_text("What should be built?")
        .send_keys("Fix\r");
    tui.wait_for_text("Quick")
        .send_keys("2")
        .wait_for_text("finished");
    let journal = project.read_file(".git/cantata/runs/fix/journal.jsonl");
    assert!(journal.contains("\"quick\"") && !journal.contains("\"spir\""));
}

#[test]
fn opening_tui_starts_no_engine_or_command() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "log_line checked");
    let mut tui = PtySession::spawn_cantata(&project, "");
    tui.wait_for_text("feature.plan.yaml")
        .send_keys("j")
        .wait_for_text("Do a")
        .send_keys("\r")
        .wait_for_text("waits for your approval")
        .send_keys("q");
    assert_eq!(tui.wait_for_exit(), Some(0));
    assert!(
        project.read_script_log().is_empty()
            && !project.repo.join(".git/cantata/engine.lock").exists()
    );
}

#[test]
fn new_inbox_item_rings_bell_once_and_keeps_input_focus() {
    let agent = "wait_for_flag go; echo the-change > $T.txt";
    let project = Project::new("[{id: a, description: x, gate: true}]", agent, "true");
    let tui = PtySession::spawn_cantata(&project, "run feature.plan.yaml");
    tui.wait_for_text("running")
        .send_keys("+")
        .wait_for_text("New task")
        .send_keys("half a ");
    project.set_flag("go");
    tui.wait_for_text("1 needs you")
        .send_keys("day")
        .wait_for_text("half a day")
        .send_keys("\x1b")
        .wait_for_text_removal("New task");
    assert_eq!(
        (
            project.get_task_states().as_str(),
            tui.get_raw_output().matches('\x07').count()
        ),
        ("needs-you", 1)
    );
    tui.send_keys("n")
        .wait_for_text("the-change")
        .wait_for_text("a approve")
        .send_keys("a")
        .wait_for_text("finished");
    assert_eq!(project.list_landed_files(), "a.txt");
}

#[test]
fn failed_task_is_fixed_in_shell_and_rechecked_from_inbox() {
    let project = Project::new(ONE_TASK, "echo bad > a.txt", REJECT_BAD_FILES);
    project.write_config("attempts = 1");
    project.run_plan_with_expected_code(EXIT_FAILURE);
    let tui = PtySession::spawn_cantata(&project, "");
    tui.wait_for_text("1 needs you")
        .send_keys("6")
        .wait_for_text("./a.txt:bad")
        .send_keys("d")
        .wait_for_text("Drop a?")
        .send_keys("n")
        .wait_for_text_removal("Drop a?");
    tui.send_keys("s")
        .wait_for_text("A shell on a")
        .send_keys("echo fixed > a.txt; exit\r")
        .wait_for_text("Saved as");
    tui.send_keys("c").wait_for_text("finished");
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "fixed");
}

#[test]
fn command_palette_matches_fuzzy_query() {
    let project = Project::new(
        ONE_TASK,
        "echo $$ > $SIDE/pid; setsid sleep 300 & echo $! > $SIDE/child; set_flag up; wait_for_flag never",
        "true",
    );
    let tui = PtySession::spawn_cantata(&project, "run feature.plan.yaml");
    project.wait_for_flag("up");
    tui.wait_for_text("running")
        .send_keys(":")
        .wait_for_text("Commands")
        .send_keys("stprun\r")
        .wait_for_text("Interrupt every agent")
        .send_keys("y")
        .wait_for_text("stopped");
    wait_until("every process to exit", || {
        !project.is_process_running("pid") && !project.is_process_running("child")
    });
}

#[test]
fn tui_exit_restores_terminal_and_leaves_agents_running() {
    let project = Project::new(
        ONE_TASK,
        "echo $$ > $SIDE/pid; set_flag up; wait_for_flag go; echo a > a.txt",
        "true",
    );
    project.start_detached_run();
    project.wait_for_flag("up");
    for signal in [None, Some(Signal::SIGTERM), Some(Signal::SIGHUP)] {
        let script = "before=$(stty -g); sh -c 'echo $$ > $SIDE/ui; exec cantata'; [ $before = $(stty -g) ] && echo restored; read x";
        let tui = PtySession::spawn_shell(&project, script, 100, 30);
        tui.wait_for_text("running");
        assert!(tui.get_view().modes.alternate_screen);
        match signal {
            None => _ = tui.send_keys("q"),
            signal => kill(
                Pid::from_raw(project.read_side_file("ui").parse().unwrap()),
                signal,
            )
            .unwrap(),
        }
        let view = tui.wait_for_text("restored").get_view();
        assert!(
            view.modes == Modes::default()
                && view.cursor.is_some()
                && project.is_process_running("pid")
        );
    }
    project.set_flag("go");
    project.wait_for_states("landed");
}

#[test]
fn tui_survives_engine_kill_and_resumes_run() {
    let project = Project::new(
        ONE_TASK,
        "echo half >> a.txt; is_first_call first && { set_flag up; wait_for_flag never; }; true",
        "true",
    );
    let tui = PtySession::spawn_cantata(&project, "run feature.plan.yaml");
    project.wait_for_flag("up");
    tui.wait_for_text("running");
    project.signal_engine(Signal::SIGKILL);
    tui.wait_for_text("p resume")
        .send_keys("p")
        .wait_for_text("finished");
    assert_eq!(project.run_git("show cantata/feature:a.txt"), "half\nhalf");
}

#[test]
fn theme_and_keymap_errors_show_line_numbers_and_tui_opens() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    project.write_user_file("config.toml", "theme = 'mine'\n");
    project.write_user_file(
        "themes/mine.toml",
        "inherits = 'dark'\n[styles]\nmuted = 'grean'\n",
    );
    project.write_user_file("keymaps/default.toml", "[global]\nquit = 'x'\nhlep = 'h'\n");
    let mut tui = PtySession::spawn_shell(&project, "exec cantata", 160, 40);
    tui.wait_for_text("mine.toml:3")
        .wait_for_text("default.toml:3")
        .wait_for_text("did you mean `help`?")
        .wait_for_text("x leave")
        .send_keys("x");
    assert_eq!(tui.wait_for_exit(), Some(0));
}

#[test]
fn tui_handles_resize_mouse_and_no_color() {
    let project = Project::new(ONE_TASK, WRITE_TASK_FILE, "true");
    let tui = PtySession::spawn_shell(&project, "NO_COLOR=1 exec cantata", 100, 30);
    tui.wait_for_text("Welcome")
        .resize_terminal(40, 10)
        .wait_for_text("too small")
        .resize_terminal(80, 24)
        .wait_for_text("Welcome");
    let spans = tui.get_view().rows.concat();
    assert!(
        spans
            .iter()
            .all(|span| (span.style.foreground, span.style.background)
                == (Colour::Default, Colour::Default))
    );
    assert!(
        spans
            .iter()
            .any(|span| span.style.inverse && span.text.contains("New run"))
    );
    let column = tui
        .get_screen_text()
        .lines()
        .nth(1)
        .unwrap()
        .find("Inbox")
        .unwrap()
        + 1;
    tui.send_keys(&format!("\x1b[<0;{column};2M"))
        .wait_for_text("No run is open");
}

#[test]
fn escape_sequences_and_wide_characters_do_not_corrupt_screens() {
    let escape_sequences = r"\e]52;c;ZXZpbA==\a\e]0;evil\a\e[?1049l";
    let tasks = format!(
        r#"[{{id: "主题 👩‍👩‍👧{escape_sequences}", name: "é́ 类型 🎉{escape_sequences}", description: "x{escape_sequences}", gate: true, requirements: ["FR-1{escape_sequences}"]}}]"#
    );
    let agent = r#"e=$(printf '\033]52;c;ZXZpbA==\007\033]0;evil\007'); echo "printed$e"; echo "名$e" > "文件$e.txt""#;
    let project = Project::new(&tasks, agent, "true");
    project.write_file(
        "feature.md",
        "# 规格\x1b]0;evil\x07\n\n- **FR-1**: 必须\x1b]0;evil\x07 🎉\n",
    );
    project.run_plan_with_expected_code(EXIT_WAITING);
    let tui = PtySession::spawn_cantata(&project, "");
    let expected_texts = [
        "New run", "规格", "必须", "主题", "printed", "文件", "文件", "FR-1",
    ];
    for (key, expected) in (1..).zip(expected_texts) {
        tui.send_keys(&key.to_string())
            .wait_for_text(expected)
            .wait_for_view("whole borders", |view| {
                let ends_with_border = |row: &cantata::base::terminal::TerminalRow| {
                    row.last()
                        .is_some_and(|span| span.text.ends_with(['│', '╮', '╯']))
                };
                // The Trace screen has one extra line above its panels.
                view.modes.alternate_screen
                    && view.rows[2 + key / 8..29].iter().all(ends_with_border)
            });
    }
    assert!(!tui.get_raw_output().contains("\x1b]52") && !tui.get_raw_output().contains("\x1b]0"));
}
