//! The commands of the older `write` interface, each tied to its number and its response.

use core::fmt::{self, Debug};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::*;

/// Marks the number of an extensible command.
const EXTENDED: u32 = 1 << 31;

/// A command that `INVOKE_WRITE` carries.
pub trait WriteCommand: FromBytes + IntoBytes + Immutable + Debug {
    /// Its number.
    const OPCODE: WriteOpcode;
    /// What the kernel answers: `()` for nothing.
    type Response: FromBytes + IntoBytes + Immutable + Debug;
}

/// Reads a `T` as the kernel does: from bytes of any length, with zeros for what is missing.
pub fn read_extensible<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut value = T::new_zeroed();
    let len = bytes.len().min(size_of::<T>());
    value.as_mut_bytes()[..len].copy_from_slice(&bytes[..len]);
    value
}

macro_rules! write_commands {
    ($($command:ident = $opcode:expr => $response:ty,)*) => {
        c_enum! {
            /// The number of a [`WriteCommand`], named as its struct is.
            enum WriteOpcode: u32 {
                $($command = $opcode,)*
            }
        }

        $(impl WriteCommand for $command {
            const OPCODE: WriteOpcode = WriteOpcode::$command;
            type Response = $response;
        })*

        impl WriteOpcode {
            /// The sizes of the command and of its response.
            pub const fn sizes(self) -> (usize, usize) {
                match self {
                    $(Self::$command => (size_of::<$command>(), size_of::<$response>()),)*
                }
            }

            /// Prints `bytes` as this command.
            pub fn fmt_command(self, bytes: &[u8], f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$command => read_extensible::<$command>(bytes).fmt(f),)*
                }
            }

            /// Prints `bytes` as this command's response.
            pub fn fmt_response(self, bytes: &[u8], f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$command => read_extensible::<$response>(bytes).fmt(f),)*
                }
            }
        }
    };
}

write_commands! {
    QueryDevice = 1 => QueryDeviceResp,
    AllocPd = 3 => AllocPdResp,
    CreateAh = 5 => CreateAhResp,
    RegMr = 9 => RegMrResp,
    ReregMr = 11 => ReregMrResp,
    AllocMw = 14 => AllocMwResp,
    CreateCompChannel = 17 => CreateCompChannelResp,
    ResizeCq = 19 => ResizeCqResp,
    ReqNotifyCq = 23 => (),
    QueryQp = 25 => QueryQpResp,
    ModifyQp = 26 => (),
    PostSend = 28 => PostSendResp,
    AttachMcast = 30 => (),
    DetachMcast = 31 => (),
    ModifySrq = 33 => (),
    QuerySrq = 34 => QuerySrqResp,
    OpenXrcd = 37 => OpenXrcdResp,
    OpenQp = 40 => OpenQpResp,
    ExQueryDevice = EXTENDED | 1 => ExQueryDeviceResp,
    ExModifyQp = EXTENDED | 26 => ExModifyQpResp,
    ExModifyCq = EXTENDED | 57 => (),
}
