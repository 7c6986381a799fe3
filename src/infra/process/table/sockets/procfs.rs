//! Sockets and their owners, from `/proc`.

use std::collections::HashMap;
use std::fs;

use super::{Connection, Listener, sock_diag};
use crate::infra::process::table;

const STATE_LISTEN: u8 = 10;

#[derive(Debug, PartialEq)]
struct Row {
    ports: Connection,
    state: u8,
    inode: u64,
}

fn parse_row(line: &str) -> Option<Row> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let parse_port = |field: &str| u16::from_str_radix(field.split_once(':')?.1, 16).ok();
    Some(Row {
        ports: Connection {
            local_port: parse_port(fields.get(1)?)?,
            remote_port: parse_port(fields.get(2)?)?,
        },
        state: u8::from_str_radix(fields.get(3)?, 16).ok()?,
        inode: fields.get(9)?.parse().ok()?,
    })
}

/// The IPv4 and IPv6 sockets of `protocol`, `tcp` or `udp`, in the network namespace of `pid`.
fn read_rows(pid: u32, protocol: &str) -> impl Iterator<Item = Row> {
    ["", "6"].into_iter().flat_map(move |suffix| {
        let text = fs::read_to_string(format!("/proc/{pid}/net/{protocol}{suffix}"));
        Vec::from_iter(text.unwrap_or_default().lines().filter_map(parse_row))
    })
}

/// Whether a TCP listener, or else a UDP socket, has `port` in the network namespace of `pid`.
pub(crate) fn is_port_bound(pid: u32, port: u16, is_tcp: bool) -> bool {
    read_rows(pid, if is_tcp { "tcp" } else { "udp" })
        .any(|row| row.ports.local_port == port && (!is_tcp || row.state == STATE_LISTEN))
}

pub(crate) fn list_listeners() -> Vec<Listener> {
    // sock_diag is an optional kernel module. `/proc` is much slower, as it visits every connection.
    sock_diag::list_sockets(STATE_LISTEN).unwrap_or_else(|_| {
        let rows = read_rows(std::process::id(), "tcp").filter(|row| row.state == STATE_LISTEN);
        let to_listener = |row: Row| Listener {
            port: row.ports.local_port,
            id: row.inode,
        };
        rows.map(to_listener).collect()
    })
}

pub(crate) fn list_connections() -> Vec<Connection> {
    let rows = read_rows(std::process::id(), "tcp").filter(|row| row.state != STATE_LISTEN);
    rows.map(|row| row.ports).collect()
}

/// Maps each of `listeners` to the pid of a process that has it open. A listener that is closed or
/// belongs to another user is omitted.
pub(crate) fn find_owners(listeners: &[Listener]) -> HashMap<Listener, u32> {
    let mut unmatched_listeners: HashMap<String, Listener> = (listeners.iter())
        .map(|listener| (format!("socket:[{}]", listener.id), *listener))
        .collect();
    let mut owners = HashMap::new();
    // A new listener usually belongs to a new process.
    for pid in table::list_pids().into_iter().rev() {
        if unmatched_listeners.is_empty() {
            break;
        }
        let entries = fs::read_dir(format!("/proc/{pid}/fd"));
        let owned_listeners = (entries.into_iter().flatten().flatten()).filter_map(|entry| {
            unmatched_listeners.remove(fs::read_link(entry.path()).ok()?.to_str()?)
        });
        owners.extend(owned_listeners.map(|listener| (listener, pid)));
    }
    owners
}

/// The process that holds each open connection to `server_port`, by the connection's local port.
pub(crate) fn find_client_processes(server_port: u16) -> HashMap<u16, u32> {
    let sockets: Vec<Listener> = read_rows(std::process::id(), "tcp")
        .filter(|row| row.ports.remote_port == server_port && row.inode != 0)
        .map(|row| Listener {
            port: row.ports.local_port,
            id: row.inode,
        })
        .collect();
    let owners = find_owners(&sockets).into_iter();
    owners.map(|(socket, pid)| (socket.port, pid)).collect()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn sock_diag_and_procfs_report_the_same_listener() {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        let pid = std::process::id();
        let listener = *list_listeners()
            .iter()
            .find(|listener| listener.port == port)
            .unwrap();
        assert!(read_rows(pid, "tcp").any(|row| row.inode == listener.id));
        assert!(is_port_bound(pid, port, true));
        assert!(find_owners(&[listener]).contains_key(&listener));

        let client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        assert!(list_connections().contains(&Connection {
            local_port: client.local_addr().unwrap().port(),
            remote_port: port,
        }));
        assert!(find_client_processes(port).contains_key(&client.local_addr().unwrap().port()));
    }

    #[test]
    fn random_rows_round_trip_and_truncated_rows_are_rejected() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..500 {
            let local_port = random.u16(..);
            let remote_port = random.u16(..);
            let state = random.u8(1..13);
            let inode = random.u64(..);
            let prefix = format!(
                " 7: 0100007F:{local_port:04X} 00000000:{remote_port:04X} {state:02X} 0:0 00:0 0 1000 0 "
            );
            let ports = Connection {
                local_port,
                remote_port,
            };
            let expected = Row {
                ports,
                state,
                inode,
            };
            assert_eq!(parse_row(&format!("{prefix}{inode} 1")), Some(expected));
            assert_eq!(parse_row(&prefix[..random.usize(..prefix.len())]), None);
        }
    }
}
