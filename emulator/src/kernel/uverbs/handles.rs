//! The objects of one file, by handle, and who uses whom.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::{Errno, Mapping, Result};

/// What a handle stands for. A bare number is the adapter's own for the object, or its key.
#[derive(Clone, Debug)]
pub(super) enum Object {
    Pd(u32),
    Region(u32),
    Window(u32),
    Cq(u32),
    Srq(u32),
    Qp(u32),
    Xrcd(u32),
    AddressHandle(u16),
    DeviceMemory(DeviceMemory),
    Uar(u32),
}

#[derive(Clone, Debug)]
pub(super) struct DeviceMemory {
    pub pages: Mapping,
    pub length: u64,
    pub page_index: u16,
}

/// An object with its handle.
#[derive(Clone, Copy, Debug)]
pub(super) struct Found {
    pub handle: u32,
    pub number: u32,
}

#[derive(Debug)]
struct Slot {
    object: Object,
    /// The handles of the objects that this one keeps from being destroyed.
    parents: Vec<u32>,
    users: u32,
}

/// Like the kernel's table, it always gives the lowest free handle.
#[derive(Debug, Default)]
pub(super) struct Handles {
    slots: Vec<Option<Slot>>,
    free: BinaryHeap<Reverse<u32>>,
}

macro_rules! lookups {
    ($($name:ident: $variant:ident,)*) => {$(
        pub(super) fn $name(&self, handle: u32) -> Result<Found> {
            match *self.get(handle)? {
                Object::$variant(number) => Ok(Found { handle, number }),
                _ => Err(Errno::INVAL),
            }
        }
    )*};
}

impl Handles {
    lookups! {
        pd: Pd,
        region: Region,
        cq: Cq,
        srq: Srq,
        qp: Qp,
        xrcd: Xrcd,
    }

    pub(super) fn get(&self, handle: u32) -> Result<&Object> {
        let slot = self.slots.get(handle as usize).and_then(Option::as_ref);
        Ok(&slot.ok_or(Errno::NOENT)?.object)
    }

    fn slot(&mut self, handle: u32) -> Option<&mut Slot> {
        self.slots.get_mut(handle as usize)?.as_mut()
    }

    pub(super) fn insert(&mut self, object: Object, parents: Vec<u32>) -> u32 {
        let handle = self
            .free
            .pop()
            .map_or(self.slots.len() as u32, |lowest| lowest.0);
        if handle as usize == self.slots.len() {
            self.slots.push(None);
        }
        self.count_users(&parents, 1);
        self.slots[handle as usize] = Some(Slot {
            object,
            parents,
            users: 0,
        });
        handle
    }

    /// Gives a handle another object, and another parent if one is named.
    pub(super) fn replace(&mut self, handle: u32, object: Object, parent: Option<u32>) {
        let Some(slot) = self.slot(handle) else {
            return;
        };
        slot.object = object;
        if let Some(parent) = parent {
            let former = std::mem::replace(&mut slot.parents, vec![parent]);
            self.count_users(&former, -1);
            self.count_users(&[parent], 1);
        }
    }

    pub(super) fn remove(&mut self, handle: u32) -> Result<Object> {
        let slot = self
            .slots
            .get_mut(handle as usize)
            .filter(|slot| slot.is_some());
        let unused = slot.ok_or(Errno::NOENT)?.take_if(|slot| slot.users == 0);
        let slot = unused.ok_or(Errno::BUSY)?;
        self.count_users(&slot.parents, -1);
        self.free.push(Reverse(handle));
        Ok(slot.object)
    }

    /// The handles that nothing uses. There are some as long as there are any.
    pub(super) fn unused(&self) -> Vec<u32> {
        let is_unused = |slot: &Option<Slot>| slot.as_ref().is_some_and(|slot| slot.users == 0);
        let slots = self.slots.iter().zip(0..);
        slots
            .filter_map(|(slot, handle)| is_unused(slot).then_some(handle))
            .collect()
    }

    fn count_users(&mut self, parents: &[u32], change: i32) {
        for &parent in parents {
            if let Some(parent) = self.slot(parent) {
                parent.users = parent.users.wrapping_add_signed(change);
            }
        }
    }
}
