//! Integration tests with real programs: vim and less in an attached pane, llama-server,
//! bubblewrap, Gitea and gh.

mod access;
mod checkout_path;
mod disk;
mod forges;
mod image;
mod llama;
mod loopback;
mod repositories;
mod sandbox;
mod seed;
#[path = "../cli/support/mod.rs"]
pub mod support;

use support::project::{ONE_TASK, Project};
use support::pty::PtySession;

#[test]
fn vim_edit_in_attached_pane_lands() {
    let project = Project::new(
        ONE_TASK,
        "exec vim -u NONE -N -n -c 'set showmode' shared.txt",
        "true",
    );
    let tui = PtySession::spawn_cantata(&project, "run feature.plan.yaml");
    tui.wait_for_text("~")
        .send_keys("\r")
        .wait_for_text("detach")
        .send_keys("o")
        .wait_for_text("INSERT")
        .send_keys("主题 two")
        .wait_for_text("主题 two");
    tui.send_keys("\x1b")
        .wait_for_text_removal("INSERT")
        .send_keys("\x1b[AA!")
        .wait_for_text("one!")
        .send_keys("\x1b")
        .wait_for_text_removal("INSERT")
        .send_keys(":wq\r");
    support::project::wait_until("the turn to finish", || {
        project.get_task("a")["saved"].is_string()
    });
    tui.send_keys("\x1d").wait_for_text("A accept");
    assert_eq!(
        project.run_git("show cantata/feature:shared.txt"),
        "one!\n主题 two"
    );
}

#[test]
fn less_pages_and_searches() {
    let project = Project::new(
        ONE_TASK,
        "seq -f 'row %g.' 900 > a.txt; exec less a.txt",
        "true",
    );
    project.start_detached_run();
    let tui = PtySession::spawn_cantata(&project, "attach a");
    tui.wait_for_text("row 1.")
        .wait_for_text("detach")
        .send_keys("G")
        .wait_for_text("row 900.")
        .send_keys("g/row 456\r")
        .wait_for_text("row 457.")
        .send_keys("\x1b[A")
        .wait_for_text("row 455.");
}
