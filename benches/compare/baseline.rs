//! The baseline workflow: tasks run layer by layer, each in a new worktree, and are merged in the
//! checkout.

use std::sync::Mutex;

use crate::plans::Task;
use crate::support::project::Project;

/// Executes `tasks` on the checkout's branch with `jobs` threads. `check` runs only in each task's
/// own worktree.
pub(crate) fn run_baseline(project: &Project, tasks: &[Task], jobs: usize, check: &str) {
    // Concurrent `git worktree add` commands can fail because of lock contention.
    let worktree_lock = Mutex::new(());
    let get_worktree_path =
        |task: &Task| project.side_directory.join(&task.id).display().to_string();
    let run_task = |task: &Task| {
        let guard = worktree_lock.lock().unwrap();
        project.run_git(&format!(
            "worktree add -q --no-checkout -b {} {}",
            task.id,
            get_worktree_path(task)
        ));
        drop(guard);
        let script = format!(
            "git reset -q --hard && $SIDE/agent && ({check}) >/dev/null && git add -A && git commit -qm {}",
            task.id
        );
        let mut shell = project.create_command("sh");
        shell
            .args(["-c", &script])
            .current_dir(get_worktree_path(task))
            .env("CANTATA_TASK", &task.id);
        assert!(shell.status().unwrap().success());
    };
    for layer in tasks.chunk_by(|left, right| left.layer == right.layer) {
        let remaining_tasks = Mutex::new(layer.iter());
        let take_next_task = || remaining_tasks.lock().unwrap().next();
        std::thread::scope(|scope| {
            for _ in 0..jobs {
                scope.spawn(|| std::iter::from_fn(take_next_task).for_each(run_task));
            }
        });
        for task in layer {
            project.run_git(&format!("merge -q --no-edit {}", task.id));
            project.run_git(&format!(
                "worktree remove --force {}",
                get_worktree_path(task)
            ));
        }
    }
}
