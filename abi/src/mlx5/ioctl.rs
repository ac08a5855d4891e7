//! The objects, methods and attributes that `mlx5_ib` adds to the ioctl interface
//! (`<rdma/mlx5_user_ioctl_cmds.h>`).

/// The first id of a driver's own namespace.
const DRIVER: u16 = 1 << 12;

/// In, `u32`, optional, on the generic method that creates a CQ: the id of its UAR. The two ids
/// before it carry the private data.
pub const CREATE_CQ_UAR_INDEX: u16 = DRIVER + 2;

/// A dynamically allocated user access region.
pub mod uar {
    use super::DRIVER;

    /// The object.
    pub const OBJECT: u16 = DRIVER + 8;

    /// The method that allocates one.
    pub const ALLOC: u16 = DRIVER;
    /// The new object.
    pub const ALLOC_HANDLE: u16 = DRIVER;
    /// In, a 64-bit constant: the [`Kind`].
    pub const ALLOC_TYPE: u16 = DRIVER + 1;
    /// Out, `u64`: the offset to map.
    pub const ALLOC_MMAP_OFFSET: u16 = DRIVER + 2;
    /// Out, `u32`: the length to map.
    pub const ALLOC_MMAP_LENGTH: u16 = DRIVER + 3;
    /// Out, `u32`: the id by which a QP or CQ names the first UAR of the page.
    pub const ALLOC_PAGE_ID: u16 = DRIVER + 4;

    /// The method that frees one.
    pub const DESTROY: u16 = DRIVER + 1;
    /// The object to free.
    pub const DESTROY_HANDLE: u16 = DRIVER;

    crate::mlx5::codes! {
        /// How a UAR is mapped.
        pub enum Kind {
            /// Write-combining, for BlueFlame.
            BlueFlame = 0,
            /// Uncached, for plain doorbells.
            NonCached = 1,
        }
    }
}

/// The device's method that describes a port to direct verbs (Linux 5.14).
pub mod query_port {
    use super::DRIVER;
    use crate::ioctl::Object;

    /// The object.
    pub const OBJECT: u16 = Object::Device.raw();
    /// The method.
    pub const METHOD: u16 = DRIVER;
    /// In, `u32`: the port.
    pub const PORT_NUM: u16 = DRIVER;
    /// Out: a [`PortInfo`](crate::mlx5::command::PortInfo).
    pub const INFO: u16 = DRIVER + 1;
}

/// The attribute added to the generic method that describes a context.
pub mod context {
    /// Out: the context's [`AllocContextResponse`](crate::mlx5::command::AllocContextResponse).
    pub const QUERY_RESPONSE: u16 = super::DRIVER;
}

/// The method added to protection domains.
pub mod pd {
    use super::DRIVER;

    /// The method that describes one.
    pub const QUERY: u16 = DRIVER;
    /// The domain.
    pub const QUERY_HANDLE: u16 = DRIVER;
    /// Out, `u32`: the adapter's number for it.
    pub const QUERY_PDN: u16 = DRIVER + 1;
}

/// Firmware commands that the kernel passes on. A few queries need no DevX context.
pub mod devx {
    use super::DRIVER;

    /// The object.
    pub const OBJECT: u16 = DRIVER;
    /// The method that runs a command which concerns no object.
    pub const OTHER: u16 = DRIVER;
    /// In: the command.
    pub const OTHER_IN: u16 = DRIVER;
    /// Out: its answer.
    pub const OTHER_OUT: u16 = DRIVER + 1;
}

/// Attributes added to the generic method that allocates device memory, and a method of mlx5's own.
pub mod dm {
    use super::DRIVER;

    /// Out, `u64`: where the memory starts within its first page.
    pub const ALLOC_START_OFFSET: u16 = DRIVER;
    /// Out, `u16`: the index of [`Command::DeviceMemory`](crate::mlx5::mmap::Command).
    pub const ALLOC_PAGE_INDEX: u16 = DRIVER + 1;
    /// In, a 64-bit constant, optional: the type of memory.
    pub const ALLOC_TYPE: u16 = DRIVER + 2;

    /// The method that describes an allocation.
    pub const QUERY: u16 = DRIVER + 1;
    /// The allocation.
    pub const QUERY_HANDLE: u16 = DRIVER;
    /// Out, `u64`: as [`ALLOC_START_OFFSET`].
    pub const QUERY_START_OFFSET: u16 = DRIVER + 1;
    /// Out, `u16`: as [`ALLOC_PAGE_INDEX`].
    pub const QUERY_PAGE_INDEX: u16 = DRIVER + 2;
    /// Out, `u64`: the length that was asked for.
    pub const QUERY_LENGTH: u16 = DRIVER + 3;

    /// The type that can be mapped and registered, and the default.
    pub const TYPE_MEMIC: u64 = 0;
    /// Device memory is allocated in blocks of this many bytes.
    pub const BLOCK_SIZE: u64 = 64;
    /// The CPU reaches device memory in aligned words of this many bytes.
    pub const ACCESS_SIZE: usize = 4;
}
