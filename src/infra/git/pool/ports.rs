//! A block of ports for each worktree.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::worktree::Worktree;
use crate::infra::git::error::{Error, Result};

pub const PORTS_PER_WORKTREE: u16 = 10;

/// The blocks end below 32768, where Linux's ephemeral port range starts.
const FIRST_PORT: u16 = 20_000;
const BLOCK_COUNT: u16 = 1_200;

impl Worktree {
    pub fn get_port_range(&self) -> Range<u16> {
        self.get_first_port()..self.get_first_port().saturating_add(PORTS_PER_WORKTREE)
    }
}

/// The first port of a free block. The search starts at an offset derived from the path `pool`.
pub(super) fn find_free_block(pool: &Path, is_assigned: impl Fn(u16) -> bool) -> Result<u16> {
    let hash = Sha256::digest(pool.as_os_str().as_bytes());
    let start = u16::from_le_bytes([hash[0], hash[1]]) % BLOCK_COUNT;
    (0..BLOCK_COUNT)
        .map(|offset| FIRST_PORT + (start + offset) % BLOCK_COUNT * PORTS_PER_WORKTREE)
        .find(|first_port| !is_assigned(*first_port) && is_block_free(*first_port))
        .ok_or(Error::NoPorts)
}

pub(super) fn is_block_free(first_port: u16) -> bool {
    (first_port..first_port.saturating_add(PORTS_PER_WORKTREE)).all(|port| {
        !TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    })
}
