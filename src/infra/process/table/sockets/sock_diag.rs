//! Lists TCP sockets over netlink. See sock_diag(7).

use std::io::{self, Read};

use socket2::{Socket, Type};

use super::Listener;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER_SIZE: usize = size_of::<libc::nlmsghdr>();
/// A header and a `struct inet_diag_req_v2`.
const REQUEST_SIZE: usize = HEADER_SIZE + 56;
/// The offsets of two fields of the `struct inet_diag_msg` that follows a header.
const PORT_OFFSET: usize = HEADER_SIZE + 4;
const INODE_OFFSET: usize = HEADER_SIZE + 68;

/// The TCP sockets in `state`, in this process's network namespace.
pub(super) fn list_sockets(state: u8) -> io::Result<Vec<Listener>> {
    let protocol = Some(libc::NETLINK_SOCK_DIAG.into());
    let mut socket = Socket::new(libc::AF_NETLINK.into(), Type::DGRAM, protocol)?;
    let mut listeners = Vec::new();
    let mut buffer = [0; 8192];
    for family in [libc::AF_INET, libc::AF_INET6] {
        let mut request = Vec::with_capacity(REQUEST_SIZE);
        request.extend((REQUEST_SIZE as u32).to_ne_bytes());
        request.extend(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
        request.extend(((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes());
        request.resize(HEADER_SIZE, 0);
        request.extend([family as u8, libc::IPPROTO_TCP as u8, 0, 0]);
        request.extend((1_u32 << state).to_ne_bytes());
        request.resize(REQUEST_SIZE, 0);
        socket.send(&request)?;
        loop {
            let length = socket.read(&mut buffer)?;
            let is_done = parse_reply(&buffer[..length], &mut listeners);
            if is_done.ok_or(io::ErrorKind::Unsupported)? {
                break;
            }
        }
    }
    Ok(listeners)
}

/// Appends the sockets in `reply`, and returns whether it ends the dump. `None` for an error.
fn parse_reply(mut reply: &[u8], listeners: &mut Vec<Listener>) -> Option<bool> {
    fn read_field<const N: usize>(message: &[u8], offset: usize) -> Option<[u8; N]> {
        message.get(offset..)?.first_chunk().copied()
    }
    while !reply.is_empty() {
        let length = u32::from_ne_bytes(read_field(reply, 0)?) as usize;
        let (message, rest) = reply.split_at_checked(length.next_multiple_of(4))?;
        if u16::from_ne_bytes(read_field(message, 4)?) != SOCK_DIAG_BY_FAMILY {
            // Both NLMSG_DONE and NLMSG_ERROR contain an error code.
            return (read_field(message, HEADER_SIZE)? == [0; 4]).then_some(true);
        }
        listeners.push(Listener {
            port: u16::from_be_bytes(read_field(message, PORT_OFFSET)?),
            id: u32::from_ne_bytes(read_field(message, INODE_OFFSET)?).into(),
        });
        reply = rest;
    }
    Some(false)
}
