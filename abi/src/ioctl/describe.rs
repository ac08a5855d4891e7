//! Puts a command and its outcome into words: `method(inputs) = ok(outputs)`.

use core::fmt::{self, Formatter};

use super::method::{self, invoke_write};
use super::{Attr, AttrFlags, AttrKind, AttrSpec, Input, Message};
use crate::Errno;
use crate::verbs::WriteOpcode;

/// Gives the bytes that an attribute points to, from their address and length.
pub type Reader<'a> = &'a dyn Fn(u64, usize) -> &'a [u8];

/// Of a longer buffer, only the start is shown.
const MAX_SHOWN: usize = 96;

/// A command that has run, for display.
pub struct Description<'a> {
    message: Message<&'a [u8]>,
    outcome: Result<(), Errno>,
    read: Reader<'a>,
}

impl<'a> Description<'a> {
    /// Describes `message` as the device left it.
    ///
    /// `read` is asked only for inputs that are too long to be inline, and for outputs that the
    /// device marked as written.
    pub fn new(message: Message<&'a [u8]>, outcome: Result<(), Errno>, read: Reader<'a>) -> Self {
        Self {
            message,
            outcome,
            read,
        }
    }

    /// Whether it only stands in for a doorbell, on a device that has none.
    pub fn is_doorbell(&self) -> bool {
        matches!(
            self.write_opcode(),
            Some(WriteOpcode::PostSend | WriteOpcode::ReqNotifyCq)
        )
    }

    fn spec(&self, attr: &Attr) -> Option<&'static AttrSpec> {
        method::find(self.message.method())?.attr(attr.id())
    }

    fn write_opcode(&self) -> Option<WriteOpcode> {
        let number = self.message.attr(invoke_write::WRITE_CMD)?.number()?;
        WriteOpcode::from_raw(number.try_into().ok()?)
            .filter(|_| self.message.method() == invoke_write::ID)
    }

    fn is_result(&self, attr: &Attr) -> bool {
        match self.spec(attr).map(|spec| spec.kind) {
            Some(AttrKind::NewHandle(_) | AttrKind::NewFd(_) | AttrKind::Output { .. }) => true,
            Some(_) => false,
            None => attr.has(AttrFlags::VALID_OUTPUT),
        }
    }

    fn list(&self, f: &mut Formatter<'_>, results: bool) -> fmt::Result {
        f.write_str("(")?;
        let attrs = self.message.attrs();
        for (position, attr) in attrs
            .filter(|attr| self.is_result(attr) == results)
            .enumerate()
        {
            f.write_str(if position == 0 { "" } else { ", " })?;
            match self.spec(&attr) {
                Some(spec) => write!(f, "{}=", spec.name)?,
                None => write!(f, "{:#x}=", attr.attr_id)?,
            }
            self.value(f, &attr)?;
        }
        f.write_str(")")
    }

    fn value(&self, f: &mut Formatter<'_>, attr: &Attr) -> fmt::Result {
        let bytes = match attr.input() {
            _ if attr.len == 0 => return write!(f, "{}", attr.data.cast_signed()),
            _ if attr.has(AttrFlags::VALID_OUTPUT) => (self.read)(attr.data, attr.len.into()),
            _ if self.is_result(attr) => return f.write_str("unwritten"),
            Input::Inline(bytes) => bytes,
            Input::Pointer { address, len } => (self.read)(address, len),
        };
        match (self.write_opcode(), attr.id()) {
            (Some(opcode), invoke_write::CORE_IN) => opcode.fmt_command(bytes, f),
            (Some(opcode), invoke_write::CORE_OUT) => opcode.fmt_response(bytes, f),
            _ => plain(f, bytes),
        }
    }
}

/// Shows a number as such, and anything else as 32-bit words in the order of memory.
fn plain(f: &mut Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    if let Ok(number) = bytes.try_into() {
        return write!(f, "{}", u32::from_ne_bytes(number));
    }
    if let Ok(number) = bytes.try_into() {
        return write!(f, "{:#x}", u64::from_ne_bytes(number));
    }
    for (position, byte) in bytes.iter().take(MAX_SHOWN).enumerate() {
        let starts_word = position != 0 && position.is_multiple_of(size_of::<u32>());
        write!(f, "{}{byte:02x}", if starts_word { "_" } else { "" })?;
    }
    f.write_str(if bytes.len() > MAX_SHOWN { "…" } else { "" })
}

impl fmt::Display for Description<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let id = self.message.method();
        match method::find(id) {
            Some(spec) => f.write_str(spec.name)?,
            None => write!(f, "driver_method[{:#x}, {:#x}]", id.object, id.method)?,
        }
        self.list(f, false)?;
        match self.outcome {
            Ok(()) => f.write_str(" = ok").and_then(|()| self.list(f, true)),
            Err(errno) => write!(f, " = {errno}"),
        }
    }
}
