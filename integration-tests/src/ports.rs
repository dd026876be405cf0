//! Loopback ports that stay a cluster's own while its brokers are down.
//!
//! They lie below every system's ephemeral range, so no outgoing connection takes one. A file lock
//! keeps other clusters off them, in this process and in others.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::jars;

const FIRST: u32 = 21_000;
const BLOCK: u32 = 32;
const BLOCKS: u32 = 256;

pub(crate) struct Ports {
    free: Range<u16>,
    _lock: File,
}

impl Ports {
    pub(crate) fn reserve() -> Self {
        // Moving on each time keeps a finished test's last retries away from the next cluster.
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let dir = jars::cache().join("ports");
        fs::create_dir_all(&dir).unwrap();
        for _ in 0..BLOCKS {
            let block = (std::process::id() + TRIED.fetch_add(1, Ordering::Relaxed)) % BLOCKS;
            let first = FIRST + block * BLOCK;
            let free = first as u16..(first + BLOCK) as u16;
            let lock = File::create(dir.join(first.to_string())).unwrap();
            let unused = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
            if lock.try_lock().is_ok() && free.clone().all(unused) {
                return Self { free, _lock: lock };
            }
        }
        panic!(
            "no {BLOCK} free ports in a row from {FIRST} to {}",
            FIRST + BLOCKS * BLOCK
        );
    }

    pub(crate) fn take(&mut self) -> u16 {
        self.free
            .next()
            .unwrap_or_else(|| panic!("a cluster can have at most {BLOCK} listeners"))
    }
}
