//! Compares cantata's panes with tmux's. Each server has a client attached at 200×50, which is
//! included in the measurement.

use std::time::Duration;

use crate::support::exit_code::*;
use crate::support::project::{Project, wait_until};
use crate::support::pty::{PtySession, format_view};
use crate::{compute_percentile, measure_duration, print_comparison, read_proc_megabytes};

/// A server with programs in panes, and a client attached to the first pane.
struct Panes {
    client: PtySession,
    server: u32,
    is_tmux: bool,
    project: Project,
}

impl Panes {
    /// Starts cantata and then tmux. `script` runs in each of `pane_count` panes, with `$T` set to
    /// `t0`, `t1` and so on.
    fn start_each_server(pane_count: usize, script: &str) -> impl Iterator<Item = Self> {
        [false, true].into_iter().map(move |is_tmux| {
            let tasks: Vec<String> = (0..pane_count).map(|index| format!("{{id: t{index}, description: x}}")).collect();
            let project = Project::new(&format!("[{}]", tasks.join(", ")), "", "true");
            let program = project.side_directory.join("agent");
            project.write_script(&program, &format!("log_line $T; echo ready; wait_for_flag go; {script}"));
            let format_line = |index: usize| format!("\x1b[32mok\x1b[m {index:>8} test parser::reads_a_line_of_an_ordinary_length … \x1b[2m{} ms\x1b[m\n", index % 97);
            project.write_file("../side/lines", &(0..10_000).map(format_line).collect::<String>());
            let (server, attach_command) = if is_tmux {
                project.write_file("../side/tmux.conf", "set -g history-limit 10000\nset -g status off\nset -s escape-time 0\n");
                for index in 0..pane_count {
                    let subcommand = if index == 0 { "new-session -d -x 200 -y 50" } else { "new-window -d" };
                    run_tmux(&project, &format!("{subcommand} -e CANTATA_TASK=t{index} {}", program.display()));
                }
                (run_tmux(&project, "display -p '#{pid}'").trim().parse().unwrap(), "exec tmux -S $SIDE/socket attach")
            } else {
                project.run_cantata(EXIT_SUCCESS, &format!("run feature.plan.yaml --jobs {pane_count} --detach"));
                (project.get_status()["engine_pid"].as_u64().unwrap() as u32, "exec cantata attach t0")
            };
            wait_until("every pane", || project.read_script_log().len() == pane_count);
            let client = PtySession::spawn_shell(&project, attach_command, 200, 50);
            client.wait_for_text("ready");
            Self { client, server, is_tmux, project }
        })
    }

    fn get_pids(&self) -> [u32; 2] {
        [self.server, self.client.get_pid()]
    }

    fn read_cpu_time(&self) -> Duration {
        let read_ticks = |pid: &u32| {
            let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
            let fields = stat.rsplit(')').next().unwrap().split_whitespace();
            fields
                .skip(11)
                .take(2)
                .map(|field| field.parse::<u64>().unwrap())
                .sum::<u64>()
        };
        Duration::from_millis(10 * self.get_pids().iter().map(read_ticks).sum::<u64>())
    }
}

impl Drop for Panes {
    fn drop(&mut self) {
        if self.is_tmux {
            run_tmux(&self.project, "kill-server");
        }
    }
}

fn run_tmux(project: &Project, arguments: &str) -> String {
    let script = format!("tmux -u -S $SIDE/socket -f $SIDE/tmux.conf {arguments}");
    let output = project
        .create_command("sh")
        .args(["-c", &script])
        .output()
        .unwrap();
    crate::support::project::CommandOutput::from(output)
        .assert_exit_code(EXIT_SUCCESS)
        .stdout
}

pub(crate) fn measure_output_cpu() {
    let script = "cat $(yes $SIDE/lines | head -n 60) | head -c 50000000; echo; echo all-out; exec sleep 600";
    let cpu_times = Vec::from_iter(Panes::start_each_server(1, script).map(|panes| {
        let initial_cpu_time = panes.read_cpu_time();
        panes.project.set_flag("go");
        panes.client.wait_for_text("all-out");
        panes.read_cpu_time() - initial_cpu_time
    }));
    print_comparison(
        "CPU for 50 MB of output",
        cpu_times[0],
        "tmux",
        cpu_times[1],
    );
}

pub(crate) fn measure_memory() {
    let memory_usage = Vec::from_iter(
        Panes::start_each_server(20, "cat $SIDE/lines; log_line $T; exec sleep 600").map(|panes| {
            panes.project.set_flag("go");
            wait_until("all the output", || {
                panes.project.read_script_log().len() == 40
            });
            std::thread::sleep(Duration::from_secs(1));
            panes
                .get_pids()
                .map(|pid| read_proc_megabytes(pid, "smaps_rollup", "Pss").unwrap())
                .iter()
                .sum::<f64>()
        }),
    );
    let label = "Memory, 20 panes of 10,000 lines";
    let ratio = memory_usage[0] / memory_usage[1];
    println!(
        "{label:46} {:6.0} MB   {:14} {:6.0} MB   {ratio:.2}x",
        memory_usage[0], "tmux", memory_usage[1]
    );
}

pub(crate) fn measure_echo_latency() {
    let script =
        "[ $T = t0 ] && exec cat; exec yes \"ok, a line of $T that is of an ordinary length\"";
    let latencies = Vec::from_iter(Panes::start_each_server(21, script).map(|panes| {
        panes.project.set_flag("go");
        std::thread::sleep(Duration::from_secs(2));
        let measure_key_press = |index: usize| {
            std::thread::sleep(Duration::from_millis(fastrand::u64(15..35)));
            let is_typed = index.is_multiple_of(2);
            let key = if is_typed { "@" } else { "\x7f" };
            measure_duration(|| {
                panes
                    .client
                    .send_keys(key)
                    .wait_for_view("the echo", |view| {
                        format_view(view).contains('@') == is_typed
                    })
            })
        };
        (0..300).map(measure_key_press).collect::<Vec<_>>()
    }));
    for percent in [50, 99] {
        let [measured, baseline] =
            [0, 1].map(|index| compute_percentile(&latencies[index], percent));
        print_comparison(
            &format!("Key echo beside 20 unthrottled panes, p{percent}"),
            measured,
            "tmux",
            baseline,
        );
    }
}
