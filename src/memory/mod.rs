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
//! A [`Pool`] recycles buffers of one size, and an [`Allocator`] of any. A [`Grant`] lends one buffer
//! to a peer. An [`MrCache`] registers memory from elsewhere, and [`Mr`] is a bare registration, as
//! in C. [`fork_status`] tells what protects them from a fork.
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

mod bounds;
mod buffer;
mod cache;
pub(crate) mod fork;
pub mod kind;
pub(crate) mod registration;

pub use buffer::allocator::Allocator;
pub use buffer::bytes::{Buf, BufMut};
pub use buffer::pool::Pool;
pub use buffer::region::Region;
pub use buffer::volatile::VolatileBuf;
pub use buffer::{Buffer, DeviceBuf, WritableBuffer};
pub use cache::{CacheStats, Invalidation, Lease, MrCache, MrCacheBuilder};
pub use fork::{ForkMode, ForkStatus, fork_init, fork_status, set_fork_mode};
pub use registration::access::{Access, LKey, RKey};
pub use registration::advise::{Advice, AdviseFlags};
pub use registration::device_memory::DeviceMemory;
pub use registration::grant::Grant;
pub use registration::mr::Mr;
pub use registration::remote::RemoteBuf;
pub use registration::window::{MemoryWindow, WindowType};

pub(crate) use buffer::held::Held;
pub(crate) use buffer::slice::{Slice, SliceKind};
pub(crate) use buffer::{SliceWrapper, list};
pub(crate) use registration::sge::{self, segments};
