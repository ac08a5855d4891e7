//! Memory that adapters read and write behind the process's back.
//!
//! A [`Region`] owns memory, and is registered on any number of protection domains. Buffers are
//! cheap slices of it, which queues take and hand back:
//!
//! | [Region kind](kind) | Buffer | The CPU may | Peers may be allowed to |
//! |---|---|---|---|
//! | `Bytes` | [`BufMut`], unique | read and write a `[u8]` | read |
//! | `Bytes` | [`Buf`], shared | read a `[u8]` | read |
//! | `Volatile` | [`VolatileBuf`] | copy, and use atomics | read and write |
//! | `Opaque` | [`DeviceBuf`] | do nothing | read and write |
//!
//! A [`Pool`] recycles buffers of one size. An [`MrCache`] registers memory from elsewhere, and
//! [`Mr`] is a bare registration, as in C. [`fork_status`] tells what protects them from a fork.
//!
//! ```
//! # use uverbs::emulator::{Emulator, Model};
//! # let pd = Emulator::new(Model::Mlx5)?.open()?.alloc_pd()?;
//! use uverbs::memory::Access;
//!
//! let pool = pd.alloc_pool(64, 4096)?;
//! let mut message = pool.get().expect("a new pool has free buffers");
//!
//! // Tell a peer where it may write.
//! let inbox = pd.alloc_volatile(1 << 20, Access::REMOTE_WRITE)?;
//! message.extend_from_slice(&inbox.remote(&pd)?.to_bytes())?;
//! # Ok::<(), uverbs::Error>(())
//! ```

mod access;
mod advise;
mod allocation;
mod bounds;
mod buffer;
mod bytes;
mod cache;
mod chunks;
mod claims;
mod device_memory;
mod epoch;
mod fork;
#[doc(hidden)]
pub mod internals;
mod keyring;
pub mod kind;
mod madvise;
mod mapping;
pub(crate) mod memlock;
mod mr;
mod pool;
mod range_map;
mod region;
mod register;
mod register_raw;
mod remote;
mod slice;
mod volatile;
mod window;

pub use access::{Access, LKey, RKey};
pub use advise::{Advice, AdviseFlags};
pub use buffer::{Buffer, DeviceBuf, WritableBuffer};
pub use bytes::{Buf, BufMut};
pub use cache::{CacheStats, Invalidation, Lease, MrCache, MrCacheBuilder};
pub use device_memory::DeviceMemory;
pub use fork::{ForkMode, ForkStatus, fork_init, fork_status, set_fork_mode};
pub use mr::Mr;
pub use pool::Pool;
pub use region::Region;
pub use remote::RemoteBuf;
pub use volatile::VolatileBuf;
pub use window::{MemoryWindow, WindowType};

pub(crate) use buffer::SliceWrapper;
pub(crate) use epoch::{Epoch, PerProcess};
pub(crate) use mapping::Mapping;
pub(crate) use slice::{Slice, SliceKind};
