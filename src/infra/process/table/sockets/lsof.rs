//! Sockets and their owners on macOS, from the system's `lsof` and `netstat`.
#![cfg_attr(not(target_os = "macos"), expect(dead_code))]

use std::collections::HashMap;

use super::{Connection, Listener};

fn read_output(program: &str, arguments: &[&str]) -> String {
    match std::process::Command::new(program).args(arguments).output() {
        Ok(output) => String::from_utf8_lossy(&output.stdout).into_owned(),
        Err(error) => {
            tracing::warn!(%error, program, "cannot list TCP sockets");
            String::new()
        }
    }
}

pub(crate) fn list_listeners() -> Vec<Listener> {
    let arguments = ["-nPw", "-iTCP", "-sTCP:LISTEN", "-Fpn"];
    parse_listeners(&read_output("/usr/sbin/lsof", &arguments))
}

/// Unlike `lsof`, `netstat` includes connections in TIME_WAIT.
pub(crate) fn list_connections() -> Vec<Connection> {
    let output = read_output("/usr/sbin/netstat", &["-n", "-p", "tcp"]);
    output.lines().filter_map(parse_connection).collect()
}

pub(crate) fn find_owners(listeners: &[Listener]) -> HashMap<Listener, u32> {
    let pair_with_pid = |listener: &Listener| (*listener, listener.id as u32);
    listeners.iter().map(pair_with_pid).collect()
}

/// The process that holds each open connection to `server_port`, by the connection's local port.
pub(crate) fn find_client_processes(server_port: u16) -> HashMap<u16, u32> {
    let selection = format!("-iTCP:{server_port}");
    let arguments = ["-nPw", &selection, "-sTCP:ESTABLISHED", "-Fpn"];
    let sockets = parse_listeners(&read_output("/usr/sbin/lsof", &arguments)).into_iter();
    sockets
        .map(|socket| (socket.port, socket.id as u32))
        .collect()
}

/// A line `pPID` precedes one line `nADDRESS:PORT` for each socket of that process. The line of a
/// connected socket continues with `->` and the remote address.
fn parse_listeners(output: &str) -> Vec<Listener> {
    let mut pid = None;
    let parse_line = |line: &str| {
        if let Some(number) = line.strip_prefix('p') {
            pid = number.parse().ok();
        }
        let local_address = line.strip_prefix('n')?.split("->").next()?;
        let port = local_address.rsplit_once(':')?.1.parse().ok()?;
        Some(Listener { port, id: pid? })
    };
    output.lines().filter_map(parse_line).collect()
}

/// The fourth and fifth columns are `ADDRESS.PORT`.
fn parse_connection(line: &str) -> Option<Connection> {
    let mut ports =
        (line.split_whitespace().skip(3)).map(|address| address.rsplit_once('.')?.1.parse().ok());
    Some(Connection {
        local_port: ports.next()??,
        remote_port: ports.next()??,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_sockets_round_trip() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..200 {
            let id = random.u64(1..99_999);
            let first_port = random.u16(..);
            let second_port = random.u16(..);
            let output =
                format!("p{id}\nf5\nn*:{first_port}\nf6\nn[::1]:{second_port}->[::1]:80\n");
            let expected = [first_port, second_port].map(|port| Listener { port, id });
            assert_eq!(parse_listeners(&output), expected);

            let line = format!("tcp4  0  0  127.0.0.1.{first_port}  ::1.{second_port}  TIME_WAIT");
            let connection = parse_connection(&line).unwrap();
            assert_eq!(connection.local_port, first_port);
            assert_eq!(connection.remote_port, second_port);
        }
        let header = "Proto Recv-Q Send-Q  Local Address  Foreign Address  (state)";
        assert_eq!(parse_connection(header), None);
    }
}
