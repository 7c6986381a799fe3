//! Configures the loopback interface of a new namespace over rtnetlink.
//!
//! That requires CAP_NET_ADMIN in the sandbox's user namespace, which this process has as a process
//! of its owner in an ancestor namespace.

use std::io::{self, Read};
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use nix::net::if_::InterfaceFlags;
use nix::sys::socket::{MsgFlags, NetlinkAddr, sendto};
use socket2::Socket;

const LOOPBACK_INDEX: u32 = 1;
const HEADER_SIZE: usize = size_of::<libc::nlmsghdr>();

/// The addresses of the host's active interfaces, except loopback and IPv6 link-local addresses.
pub(super) fn list_host_addresses() -> io::Result<Vec<IpAddr>> {
    let get_address = |interface: nix::ifaddrs::InterfaceAddress| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        let v6 = address.as_sockaddr_in6().map(|address| address.ip());
        v4.or(v6.filter(|ip| !ip.is_unicast_link_local()).map(IpAddr::V6))
    };
    Ok(nix::ifaddrs::getifaddrs()?
        .filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP))
        .filter_map(get_address)
        .filter(|ip| !ip.is_loopback())
        .collect())
}

/// Adds `ip` in the namespace of the rtnetlink socket `netlink`.
///
/// Without the host's addresses, `getaddrinfo` with `AI_ADDRCONFIG` finds no address of a requested
/// family, and a program cannot bind the address of its host name.
pub(super) fn add_address(netlink: &Socket, ip: IpAddr) -> io::Result<()> {
    let (family, octets) = match ip {
        IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
    };
    let prefix_length = 8 * octets.len() as u8;
    // A `struct ifaddrmsg`.
    let mut body = vec![family as u8, prefix_length, libc::IFA_F_NODAD as u8, 0];
    body.extend(LOOPBACK_INDEX.to_ne_bytes());
    append_attribute(&mut body, libc::IFA_LOCAL, &octets);
    send_request(netlink, libc::RTM_NEWADDR, &body)
}

/// Routes 224.0.0.0/4 to the interface, which must be up. Joining a multicast group needs a route.
pub(super) fn add_multicast_route(netlink: &Socket) -> io::Result<()> {
    // A `struct rtmsg`.
    let mut body = vec![libc::AF_INET as u8, 4, 0, 0];
    body.extend([libc::RT_TABLE_MAIN, libc::RTPROT_STATIC]);
    body.extend([libc::RT_SCOPE_LINK, libc::RTN_UNICAST, 0, 0, 0, 0]);
    append_attribute(&mut body, libc::RTA_DST, &[224, 0, 0, 0]);
    append_attribute(&mut body, libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes());
    send_request(netlink, libc::RTM_NEWROUTE, &body)
}

fn append_attribute(body: &mut Vec<u8>, kind: u16, value: &[u8]) {
    body.extend((4 + value.len() as u16).to_ne_bytes());
    body.extend(kind.to_ne_bytes());
    body.extend(value);
}

fn send_request(mut netlink: &Socket, kind: u16, body: &[u8]) -> io::Result<()> {
    let flags = libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE | libc::NLM_F_REPLACE;
    let mut request = Vec::new();
    request.extend(((HEADER_SIZE + body.len()) as u32).to_ne_bytes());
    request.extend(kind.to_ne_bytes());
    request.extend((flags as u16).to_ne_bytes());
    request.resize(HEADER_SIZE, 0);
    request.extend(body);
    // With an explicit address the kernel checks the sender's capabilities, not the creator's.
    let kernel = NetlinkAddr::new(0, 0);
    sendto(netlink.as_raw_fd(), &request, &kernel, MsgFlags::empty())?;

    let mut reply = [0; HEADER_SIZE + 4];
    netlink.read_exact(&mut reply)?;
    let [.., a, b, c, d] = reply;
    match i32::from_ne_bytes([a, b, c, d]) {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(-code)),
    }
}
