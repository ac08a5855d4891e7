//! Memory that adapters read and write behind the process's back.

mod access;
mod allocation;
mod bounds;
mod buffer;
mod bytes;
mod chunks;
mod epoch;
mod keyring;
pub mod kind;
mod madvise;
mod mapping;
mod pool;
mod region;
mod remote;
mod slice;
mod volatile;

pub use access::{Access, LKey, RKey};
pub use buffer::{Buffer, DeviceBuf, WritableBuffer};
pub use bytes::{Buf, BufMut};
pub use madvise::{fail_madvise, madvise_calls};
pub use pool::Pool;
pub use region::Region;
pub use remote::RemoteBuf;
pub use volatile::VolatileBuf;

pub(crate) use buffer::SliceWrapper;
pub(crate) use epoch::{Epoch, PerProcess};
pub(crate) use mapping::Mapping;
pub(crate) use slice::{Slice, SliceKind};
