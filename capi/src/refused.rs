//! The functions that we lack, most of which belong to the provider libraries.
//!
//! The version scripts list them. None looks at its arguments and each answers in one register, so
//! one signature serves for all.

use crate::boundary::Failure;

const EOPNOTSUPP: isize = libc::EOPNOTSUPP as isize;

macro_rules! refused {
    ($name:ident, $result:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> isize {
            Failure::Unsupported(stringify!($name)).report();
            $result
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/refused.rs"));
