//! Memory regions, memory windows and device memory.

mod device;
mod region;
mod window;

pub(crate) use self::device::{Dm, alloc_dm, free_dm};
pub(crate) use self::region::{Mr, advise_mr, reg_dm_mr};
pub(crate) use self::window::{Mw, alloc_mw, dealloc_mw};
