//! The rights that a registration grants, and the keys that present them.

use std::fmt;

use crate::Result;
use crate::memory::bounds::invalid;

bitflags::bitflags! {
    /// What a registration allows, beyond local reads.
    #[doc(alias = "ibv_access_flags")]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u32 {
        /// The local adapter may write: receives, RDMA reads and the results of atomics.
        const LOCAL_WRITE = 1 << 0;
        /// Peers may write.
        const REMOTE_WRITE = 1 << 1;
        /// Peers may read.
        const REMOTE_READ = 1 << 2;
        /// Peers may compare-and-swap and fetch-and-add.
        const REMOTE_ATOMIC = 1 << 3;
        /// Memory windows may be bound to the region.
        const MW_BIND = 1 << 4;
        /// Addresses are offsets from the start: for device memory and type 2 windows.
        const ZERO_BASED = 1 << 5;
        /// Pages are faulted in as the adapter needs them, and never pinned.
        const ON_DEMAND = 1 << 6;
        /// The whole on-demand region lies in huge pages.
        const HUGETLB = 1 << 7;
        /// Peers may flush their writes to global visibility.
        const FLUSH_GLOBAL = 1 << 8;
        /// Peers may flush their writes to persistence.
        const FLUSH_PERSISTENT = 1 << 9;
        /// The adapter may reorder its writes to the region. Ignored where it can't.
        const RELAXED_ORDERING = 1 << 20;
    }
}

impl Access {
    /// The rights through which a peer can come to change the memory.
    pub(crate) const PEER_WRITES: Self = Self::REMOTE_WRITE
        .union(Self::REMOTE_ATOMIC)
        .union(Self::MW_BIND);

    /// What a peer can do with a key.
    pub(crate) const REMOTE: Self = Self::REMOTE_WRITE
        .union(Self::REMOTE_READ)
        .union(Self::REMOTE_ATOMIC)
        .union(Self::FLUSH_GLOBAL)
        .union(Self::FLUSH_PERSISTENT);

    /// Refuses rights that would make a key useless to a peer.
    pub(crate) fn check_remote(self) -> Result<()> {
        if self.intersects(Self::REMOTE) {
            return Ok(());
        }
        Err(invalid(
            "name what the peer may do, such as REMOTE_READ or REMOTE_WRITE",
        ))
    }
}

macro_rules! key {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(u32);

        impl $name {
            /// The key with this number.
            #[inline]
            pub const fn new(key: u32) -> Self {
                Self(key)
            }

            /// The key's number.
            #[inline]
            pub const fn get(self) -> u32 {
                self.0
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({:#x})", stringify!($name), self.0)
            }
        }
    };
}

key! {
    /// Names a registration to the local adapter.
    LKey
}

key! {
    /// Names a registration or a memory window in a peer's requests.
    RKey
}

impl RKey {
    /// The key that follows this one on the same window: only the low byte is the user's to choose.
    #[doc(alias = "ibv_inc_rkey")]
    #[must_use]
    pub const fn next(self) -> Self {
        let [tag, a, b, c] = self.0.to_le_bytes();
        Self(u32::from_le_bytes([tag.wrapping_add(1), a, b, c]))
    }
}
