//! The system's table of TCP sockets.

#[cfg(any(target_os = "macos", test))]
mod lsof;
#[cfg(target_os = "linux")]
mod procfs;
#[cfg(target_os = "linux")]
mod sock_diag;

#[cfg(target_os = "macos")]
pub(crate) use lsof::{find_client_processes, find_owners, list_connections, list_listeners};
#[cfg(target_os = "linux")]
pub(crate) use procfs::{
    find_client_processes, find_owners, is_port_bound, list_connections, list_listeners,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Listener {
    pub port: u16,
    /// The socket's inode on Linux, and its process's id on macOS.
    id: u64,
}

/// An open or recently closed connection. At least one endpoint of a local connection is listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Connection {
    pub local_port: u16,
    pub remote_port: u16,
}

impl Connection {
    /// The port at the other end, if one end is `port`.
    pub(crate) fn get_peer_port(&self, port: u16) -> Option<u16> {
        (self.local_port == port)
            .then_some(self.remote_port)
            .or((self.remote_port == port).then_some(self.local_port))
    }
}
