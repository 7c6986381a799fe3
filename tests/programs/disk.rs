//! A full disk: the repository and the home are on a small tmpfs, in a mount namespace.

use crate::support::exit_code::*;
use crate::support::project::{CommandOutput, Project, TWO_TASK_CHAIN};

const PRELUDE: &str = r#"
    disk=$SIDE/disk; mkdir "$disk"; mount -t tmpfs -o size=8m none "$disk"
    cp -a . "$disk/repo"; cp -a "$HOME" "$disk/home"; cd "$disk/repo"; HOME=$disk/home
    cantata() { timeout 60 "$CANTATA" "$@"; }
    assert_fails() { if cantata "$@"; then exit 9; fi; }
    fill_disk() { cat /dev/zero > "$disk/filler" 2>/dev/null || true; }
    free_disk_space() { rm "$disk/filler"; }
    wait_for_flag() { timeout 60 sh -c 'until [ -e "$0" ]; do sleep 0.02; done' "$SIDE/$1"; }
"#;

const AGENT: &str =
    "is_first_call $T && echo $T >> shared.txt; echo $T > $T.txt; set_flag up; wait_for_flag go";

fn run_on_small_disk(script: &str) -> CommandOutput {
    let project = Project::new(TWO_TASK_CHAIN, AGENT, "true");
    let mut command = project.create_command("unshare");
    if !nix::unistd::geteuid().is_root() {
        command.arg("--map-root-user");
    }
    command.args(["--mount", "sh", "-ec", &format!("{PRELUDE}{script}")]);
    CommandOutput::from(command.output().unwrap()).assert_exit_code(EXIT_SUCCESS)
}

#[test]
fn failed_save_lands_after_disk_space_is_freed() {
    let script = r#"
        cantata run feature.plan.yaml --detach; wait_for_flag up
        fill_disk; touch "$SIDE/go"; assert_fails run --resume
        free_disk_space; cantata retry a || true; cantata run --resume
        [ "$(git show cantata/feature:shared.txt | xargs)" = 'one a b' ]"#;
    run_on_small_disk(script).assert_output_contains("space");
}

#[test]
fn failed_journal_write_recovers_after_disk_space_is_freed() {
    let script = r#"
        cantata run feature.plan.yaml --detach; wait_for_flag up
        fill_disk; assert_fails add "$(seq -s ' ' 20000)"; cantata status
        free_disk_space; touch "$SIDE/go"; cantata run --resume
        [ "$(git show cantata/feature:shared.txt | xargs)" = 'one a b' ]"#;
    run_on_small_disk(script).assert_output_contains("No space left on device");
}

#[test]
fn accept_on_full_disk_leaves_checkout_unchanged() {
    let script = r#"
        touch "$SIDE/go"; cantata run feature.plan.yaml
        fill_disk; assert_fails accept --no-wait; [ "$(cat shared.txt)" = one ]
        free_disk_space; [ -z "$(git status --porcelain)" ]
        cantata accept; [ "$(xargs < shared.txt)" = 'one a b' ]"#;
    run_on_small_disk(script).assert_output_contains("space");
}
