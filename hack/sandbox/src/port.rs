//! Loopback ports for child processes, safe from parallel sandboxes in any process.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the range from which the kernel picks, so that no outgoing connection takes a port while its owner restarts.
const CANDIDATES: Range<u16> = 20_000..30_000;

/// A TCP port that no other sandbox will pick while this value lives.
pub struct Port {
    pub number: u16,
    /// The UDP port of the same number is the lock: the kernel grants it once and frees it when we die.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        (0..1000).find_map(|_| Self::try_reserve(rand::random_range(CANDIDATES))).context("no free port on 127.0.0.1")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let address = (Ipv4Addr::LOCALHOST, number);
        let lock = UdpSocket::bind(address).ok()?;
        let listener = TcpListener::bind(address).ok()?;
        // A child that another thread is spawning holds a copy of the socket for a moment; this frees the port anyway.
        let _ = rustix::net::shutdown(&listener, rustix::net::Shutdown::Both);
        Some(Self { number, _lock: lock })
    }
}
