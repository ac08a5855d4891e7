//! The adapter's table of address handles, which WQEs and CQEs name by number.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::sync::{Arc, Mutex};

use uverbs_abi::efa::io::UNKNOWN_AH;

use crate::link::lock;

/// A protection domain and a peer.
type Address = (u32, Ipv6Addr);

#[derive(Debug, Default)]
struct Table {
    /// With the count of its handles.
    by_number: BTreeMap<u16, (Address, u32)>,
    by_address: BTreeMap<Address, u16>,
    next: u16,
}

/// Handles for one peer in one domain share a number. Clones are the same table.
#[derive(Clone, Debug, Default)]
pub struct Addresses(Arc<Mutex<Table>>);

impl Addresses {
    /// The most peers.
    pub const MAX: u32 = UNKNOWN_AH as u32;

    /// Adds a handle, and gives its number unless the table is full.
    pub fn open(&self, pd: u32, gid: Ipv6Addr) -> Option<u16> {
        let table = &mut *lock(&self.0);
        let mut round = (table.next..UNKNOWN_AH).chain(0..table.next);
        let known = table.by_address.get(&(pd, gid)).copied();
        let number = known.or_else(|| round.find(|n| !table.by_number.contains_key(n)))?;
        if known.is_none() {
            table.next = number + 1;
            table.by_address.insert((pd, gid), number);
        }
        table.by_number.entry(number).or_insert(((pd, gid), 0)).1 += 1;
        Some(number)
    }

    /// Removes a handle, and says whether there was one.
    pub fn close(&self, number: u16) -> bool {
        let table = &mut *lock(&self.0);
        let Some((address, handles)) = table.by_number.get_mut(&number) else {
            return false;
        };
        *handles -= 1;
        if *handles == 0 {
            table.by_address.remove(address);
            table.by_number.remove(&number);
        }
        true
    }

    pub(super) fn gid(&self, pd: u32, number: u16) -> Option<Ipv6Addr> {
        let &((owner, gid), _) = lock(&self.0).by_number.get(&number)?;
        (owner == pd).then_some(gid)
    }

    pub(super) fn number(&self, pd: u32, gid: Ipv6Addr) -> Option<u16> {
        lock(&self.0).by_address.get(&(pd, gid)).copied()
    }
}
