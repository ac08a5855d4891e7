//! Memory regions, memory windows and device memory.

mod buffer;
mod device;
mod region;
mod register;
mod window;

pub(crate) use self::buffer::Buf;
pub(crate) use self::device::{Dm, alloc_dm, free_dm};
pub(crate) use self::region::{Mr, advise_mr, alloc_null_mr};
pub(crate) use self::register::reg_dm_mr;
pub(crate) use self::window::{Mw, alloc_mw, dealloc_mw};
