//! The private network of each program in the Linux sandbox.
#![cfg(target_os = "linux")]

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Stdio;

use crate::support::exit_code::*;
use crate::support::project::{self, CANTATA_BINARY, CommandOutput, Project, wait_for_output};

/// Python functions for the scripts of agents and checks.
const PYTHON_PRELUDE: &str = r#"
import os, select, socket, subprocess, sys, threading, time
TASK, SIDE = os.environ.get("CANTATA_TASK"), os.environ["SIDE"]
PORT = int(os.environ.get("PORT", 0))
def serve(port, reply, host="127.0.0.1"):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    server = socket.create_server((host, port), family=family)
    def accept_forever():
        while True:
            with server.accept()[0] as client:
                client.sendall(reply.encode())
    threading.Thread(target=accept_forever, daemon=True).start()
    return server.getsockname()[1]
def query(port, host="127.0.0.1"):
    with socket.create_connection((host, port)) as client:
        return client.recv(100).decode()
def poll_server(port):
    while True:
        try:
            return query(port)
        except ConnectionRefusedError:
            time.sleep(0.02)
def set_flag(name):
    open(f"{SIDE}/{name}", "w").close()
def wait_for_flag(name):
    deadline = time.monotonic() + 60
    while not os.path.exists(f"{SIDE}/{name}"):
        assert time.monotonic() < deadline, name
        time.sleep(0.02)
"#;

/// A sandboxed project whose agent and check are Python scripts, with `port` in `PORT`.
fn create_project(tasks: &str, agent: &str, check: &str, port: u16) -> Project {
    let mut project = Project::new(
        tasks,
        r#"echo $T > $T.txt; exec python3 "$SIDE/agent.py""#,
        r#"exec python3 "$SIDE/check.py""#,
    );
    for (file, body) in [("agent.py", agent), ("check.py", check)] {
        let script = format!("{PYTHON_PRELUDE}{body}\n");
        std::fs::write(project.side_directory.join(file), script).unwrap();
    }
    project.write_config("attempts = 1");
    let config = format!("[sandbox]\nwritable = [{:?}]\n", project.side_directory);
    project.write_user_file("config.toml", &config);
    project.env_vars.push(("PORT", port.to_string()));
    project
}

/// Starts a server outside the sandbox at `address` that replies `host`, and returns its port.
fn start_host_server(address: &str) -> u16 {
    let listener = TcpListener::bind(address).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.write_all(b"host");
        }
    });
    port
}

fn find_free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

#[test]
fn concurrent_checks_reach_own_server_on_same_port() {
    let check = r#"
serve(PORT, TASK), serve(PORT, TASK, "::1")
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("127.0.0.1", PORT))
set_flag(TASK), wait_for_flag("a"), wait_for_flag("b")
assert query(PORT) == query(PORT, "::1") == TASK
assert query(serve(0, "ephemeral")) == "ephemeral"
client = socket.socket(type=socket.SOCK_DGRAM)
client.sendto(TASK.encode(), ("127.0.0.1", PORT))
datagrams.sendto(*datagrams.recvfrom(100))
assert client.recv(100).decode() == TASK
member = socket.socket(type=socket.SOCK_DGRAM)
member.bind(("", PORT + 1))
member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, socket.inet_aton("239.1.2.3") + bytes(4))
client.sendto(TASK.encode(), ("239.1.2.3", PORT + 1))
assert select.select([member], [], [], 30)[0] and member.recv(100).decode() == TASK"#;
    let port = start_host_server("127.0.0.1:0");
    create_project(project::TWO_TASKS, "", check, port).run_plan_with_expected_code(EXIT_SUCCESS);
}

#[test]
fn host_services_are_reachable_even_if_started_later() {
    let script = r#"
set_flag("started")
assert poll_server(PORT) == "host"
assert query(int(os.environ["IPV6_PORT"]), "::1") == "host"
for send in ("sendto", "sendmsg"):
    client, address = socket.socket(type=socket.SOCK_DGRAM), ("127.0.0.53", int(os.environ["UDP_PORT"]))
    client.sendto(b"x", address) if send == "sendto" else client.sendmsg([b"x"], [], 0, address)
    assert client.recvfrom(100) == (b"host", address)"#;
    let port = find_free_port();
    let mut project = create_project(project::ONE_TASK, script, script, port);
    let resolver = UdpSocket::bind("127.0.0.53:0").unwrap();
    project.env_vars.extend([
        ("IPV6_PORT", start_host_server("[::1]:0").to_string()),
        (
            "UDP_PORT",
            resolver.local_addr().unwrap().port().to_string(),
        ),
    ]);
    std::thread::spawn(move || {
        while let Ok((_, client)) = resolver.recv_from(&mut [0; 16]) {
            resolver.send_to(b"host", client).unwrap();
        }
    });
    let run = project.spawn_cantata("run feature.plan.yaml");
    project.wait_for_flag("started");
    start_host_server(&format!("127.0.0.1:{port}"));
    wait_for_output(run).assert_exit_code(EXIT_SUCCESS);
}

#[test]
fn replaced_socket_keeps_options_flags_and_epoll_registration() {
    let agent = r#"
def connect():
    client = socket.socket()
    client.setblocking(False)
    client.set_inheritable(True)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    epoll = select.epoll()
    epoll.register(client, select.EPOLLIN | select.EPOLLET)
    client.connect_ex(("127.0.0.1", PORT))
    assert [number for number, _ in epoll.poll(30)] == [client.fileno()]
    assert client.recv(100) == b"host"
    epoll.unregister(client)
    assert client.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
    assert client.get_inheritable() and not os.get_blocking(client.fileno())
import concurrent.futures
concurrent.futures.ThreadPoolExecutor().submit(connect).result()"#;
    create_project(
        project::ONE_TASK,
        agent,
        "",
        start_host_server("127.0.0.1:0"),
    )
    .run_plan_with_expected_code(EXIT_SUCCESS);
}

#[test]
fn agent_reaches_host_service_after_closing_own_port() {
    let agent = r#"
assert query(PORT) == "host"
with socket.create_server(("127.0.0.1", PORT)) as server:
    with socket.create_connection(("127.0.0.1", PORT)):
        assert select.select([server], [], [], 30)[0]
assert query(PORT) == "host""#;
    create_project(
        project::ONE_TASK,
        agent,
        "",
        start_host_server("127.0.0.1:0"),
    )
    .run_plan_with_expected_code(EXIT_SUCCESS);
}

#[test]
fn host_server_does_not_answer_for_starting_server() {
    // The server is a separate process, which never binds if the first query receives a response.
    let separate_process = r#"
if sys.argv[1:]:
    wait_for_flag("polled"), serve(PORT, "own"), time.sleep(60)
subprocess.Popen([sys.executable, __file__, "server"])
try:
    sys.exit(query(PORT))
except ConnectionRefusedError:
    set_flag("polled")
assert poll_server(PORT) == "own""#;
    for check in [separate_process, REUSES_RUNNING_SERVER] {
        let port = start_host_server("127.0.0.1:0");
        let project = create_project(project::ONE_TASK, "", check, port);
        project.run_plan_with_expected_code(EXIT_SUCCESS);
        let logs = project.run_cantata(EXIT_SUCCESS, "logs a");
        assert!(!logs.stdout.contains("Result discarded"), "{}", logs.stdout);
    }
}

#[test]
fn host_server_does_not_mask_broken_task_server() {
    // The check needs a service, before or after its first request to its own server.
    let service = "assert query(int(os.environ['SERVICE_PORT'])) == 'host'";
    let request = "socket.socket().connect_ex(('127.0.0.1', PORT))";
    for preamble in [
        String::new(),
        service.to_owned(),
        format!("{request}\n{service}"),
    ] {
        let check = format!(
            "{preamble}\nif not os.path.exists('b.txt'): serve(PORT, 'own')\nassert query(PORT)"
        );
        let port = start_host_server("127.0.0.1:0");
        let service_port = start_host_server("127.0.0.1:0").to_string();
        for (task, expected_state) in [("a", "landed"), ("b", "failed")] {
            let tasks = format!("[{{id: {task}, description: x}}]");
            let mut project = create_project(&tasks, "", &check, port);
            project
                .env_vars
                .push(("SERVICE_PORT", service_port.clone()));
            wait_for_output(project.spawn_cantata("run feature.plan.yaml"));
            assert_eq!(project.get_task_states(), expected_state, "{preamble}");
        }
    }
}

/// A check that starts its server only if none answers.
const REUSES_RUNNING_SERVER: &str = r#"
try:
    query(PORT)
except ConnectionRefusedError:
    serve(PORT, "own")
assert query(PORT) == "own""#;

/// Runs one task while a server that the user started in the checkout is listening, and returns the
/// task's state.
fn run_with_development_server(check: &str) -> String {
    let project = create_project(project::ONE_TASK, "", check, find_free_port());
    let script = format!("{PYTHON_PRELUDE}serve(PORT, 'host'), set_flag('up'), sys.stdin.read()");
    let mut server = project.create_command("python3");
    let server = server.args(["-c", &script]).stdin(Stdio::piped()).spawn();
    project.wait_for_flag("up");
    wait_for_output(project.spawn_cantata("run feature.plan.yaml"));
    assert!(server.unwrap().wait().unwrap().success());
    project.get_task_states()
}

#[test]
fn check_does_not_reuse_development_server() {
    assert_eq!(run_with_development_server(REUSES_RUNNING_SERVER), "landed");
}

#[test]
fn development_server_does_not_answer_test_that_task_adds() {
    let check = "assert not os.path.exists('a.txt') or query(PORT)";
    assert_eq!(run_with_development_server(check), "failed");
}

#[test]
fn development_server_does_not_mask_broken_task_server() {
    let check = r#"
if not os.path.exists("a.txt"):
    serve(PORT, "own")
assert query(PORT)"#;
    assert_eq!(run_with_development_server(check), "failed");
}

#[test]
fn service_started_in_checkout_is_reachable() {
    let check = "assert query(PORT) == 'host'";
    assert_eq!(run_with_development_server(check), "landed");
}

#[test]
fn failing_or_polling_check_is_rerun_with_host_service() {
    let background_check = "subprocess.Popen(['sleep', '60'])\nassert query(PORT) == 'host'";
    for check in [background_check, "assert poll_server(PORT) == 'host'"] {
        let project = create_project(
            project::ONE_TASK,
            "",
            check,
            start_host_server("127.0.0.1:0"),
        );
        project.run_plan_with_expected_code(EXIT_SUCCESS);
        (project.run_cantata(EXIT_SUCCESS, "logs a"))
            .assert_output_contains("so it needs the host's server");
    }
}

#[test]
fn only_port_block_is_published_and_only_to_host() {
    let agent = r#"
if TASK == "a":
    published = int(os.environ["CANTATA_PORT"]) + 1
    serve(published, "published"), serve(PORT, "private")
    assert query(published) == "published"
    with open(f"{SIDE}/port", "w") as file:
        file.write(str(published))
    set_flag("serving"), wait_for_flag("release")
else:
    wait_for_flag("serving")
    for port in (PORT, int(open(f"{SIDE}/port").read())):
        assert socket.socket().connect_ex(("127.0.0.1", port)) != 0
    set_flag("refused")"#;
    let port = find_free_port();
    let project = create_project(project::TWO_TASKS, agent, "", port);
    let run = project.spawn_cantata("run feature.plan.yaml");
    project.wait_for_flag("refused");
    let mut reply = String::new();
    let mut client =
        TcpStream::connect(format!("127.0.0.1:{}", project.read_side_file("port"))).unwrap();
    client.read_to_string(&mut reply).unwrap();
    assert_eq!(reply, "published");
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    project.set_flag("release");
    wait_for_output(run).assert_exit_code(EXIT_SUCCESS);
}

/// Connects this network namespace, as 198.51.100.1, to a new one at 198.51.100.2 that has a TCP
/// server and a UDP echo server. Then runs its arguments as a user without capabilities.
const TWO_HOST_NETWORK_SCRIPT: &str = r#"
set -e
ip link set lo up
echo 0 0 > /proc/sys/net/ipv4/ping_group_range
echo 80 > /proc/sys/net/ipv4/ip_unprivileged_port_start
unshare --net sh -c 'touch "$SIDE/created"; exec python3 "$SIDE/agent.py" remote' &
remote=$!
trap 'kill $remote' EXIT
until [ -e "$SIDE/created" ]; do sleep 0.02; done
ip link add near type veth peer name far netns $remote
ip address add 198.51.100.1/24 dev near
ip link set near up
nsenter --target $remote --net sh -c 'ip address add 198.51.100.2/24 dev far; ip link set far up'
until [ -e "$SIDE/remote" ]; do sleep 0.02; done
unshare --map-user=1000 --map-group=1000 "$@"
"#;

#[test]
fn unprivileged_user_reaches_remote_hosts() {
    let script = r#"
REMOTE = "198.51.100.2"
datagrams = socket.socket(type=socket.SOCK_DGRAM)
if sys.argv[1:]:
    serve(PORT, "remote", "0.0.0.0"), datagrams.bind(("", PORT)), set_flag("remote")
    while True:
        datagrams.sendto(*datagrams.recvfrom(100))
assert os.getuid() == 1000 and [name for _, name in socket.if_nameindex()].count("near") == 0
import ctypes
PR_SET_DUMPABLE = 4
ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
serve(PORT, "own", "0.0.0.0")
assert query(PORT, REMOTE) == "remote"
assert query(PORT, "198.51.100.1") == "own"
assert socket.getaddrinfo(REMOTE, PORT, socket.AF_INET, flags=socket.AI_ADDRCONFIG)
import errno
assert socket.socket().connect_ex((REMOTE, PORT + 1)) == errno.ECONNREFUSED
assert query(serve(80, "http")) == "http"
ping = socket.socket(socket.AF_INET, socket.SOCK_DGRAM, socket.IPPROTO_ICMP)
ping.settimeout(30), ping.sendto(b"\x08" + bytes(7) + b"ping", (REMOTE, 0))
assert ping.recv(100).endswith(b"ping")
epoll = select.epoll()
epoll.register(datagrams, select.EPOLLIN)
datagrams.sendto(b"echo", (REMOTE, PORT))
assert epoll.poll(30) and datagrams.recv(100) == b"echo""#;
    let project = create_project(project::ONE_TASK, script, script, 3000);
    let mut command = project.create_command("unshare");
    command.args([
        "--map-root-user",
        "--net",
        "sh",
        "-c",
        TWO_HOST_NETWORK_SCRIPT,
        "sh",
    ]);
    command.args([CANTATA_BINARY, "run", "feature.plan.yaml"]);
    CommandOutput::from(command.output().unwrap()).assert_exit_code(EXIT_SUCCESS);
    assert_eq!(project.list_landed_files(), "a.txt");
}
