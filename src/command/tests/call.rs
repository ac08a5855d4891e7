//! A command as a list of arguments, and the dice that may spoil it.

use uverbs_abi::Errno;
use uverbs_abi::ioctl::method::invoke_write;
use uverbs_abi::ioctl::{AttrId, MethodId, Request};
use uverbs_abi::verbs::WriteCommand;
use uverbs_providers::DriverData;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::sys::Channel;

/// A handle that no object has.
pub(super) const NO_HANDLE: u32 = 0x00ab_cdef;

/// An attribute that no method has.
const NO_ATTR: AttrId = AttrId(29);

/// Seeded choices, which give a command at most one flaw. They never depend on the device.
pub(super) struct Dice {
    pub random: fastrand::Rng,
    pub flaw: Option<String>,
}

impl Dice {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            flaw: None,
        }
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    /// Whether to give the command this flaw.
    pub(super) fn spoil(&mut self, flaw: &str) -> bool {
        let spoil = self.flaw.is_none() && self.random.u8(..8) == 0;
        if spoil {
            self.flaw = Some(flaw.to_owned());
        }
        spoil
    }

    /// `valid`, or now and then `flawed`.
    pub(super) fn or<T>(&mut self, valid: T, flaw: &str, flawed: T) -> T {
        if self.spoil(flaw) { flawed } else { valid }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Argument {
    Handle(u32),
    Fd(i32),
    New,
    In(Vec<u8>),
    Out(Vec<u8>),
}

impl Argument {
    pub(super) fn of(value: impl IntoBytes + Immutable) -> Self {
        Self::In(value.as_bytes().to_vec())
    }

    pub(super) fn room<T>() -> Self {
        Self::Out(vec![0; size_of::<T>()])
    }
}

pub(super) struct Call {
    pub method: MethodId,
    pub arguments: Vec<(AttrId, Argument)>,
}

impl Call {
    pub(super) fn new(method: MethodId, arguments: impl Into<Vec<(AttrId, Argument)>>) -> Self {
        Self {
            method,
            arguments: arguments.into(),
        }
    }

    pub(super) fn write<C: WriteCommand>(command: C) -> Self {
        let mut arguments = vec![
            (
                invoke_write::WRITE_CMD,
                Argument::of(u64::from(C::OPCODE.raw())),
            ),
            (invoke_write::CORE_IN, Argument::of(command)),
        ];
        if size_of::<C::Response>() != 0 {
            arguments.push((invoke_write::CORE_OUT, Argument::room::<C::Response>()));
        }
        Self::new(invoke_write::ID, arguments)
    }

    /// Now and then, breaks the rules of the ioctl itself.
    pub(super) fn garbled(mut self, dice: &mut Dice) -> Self {
        dice.random.shuffle(&mut self.arguments);
        let (id, argument) = self.arguments[0].clone();
        let mut spoil = |how| dice.spoil(&format!("attribute {} {how}", id.0));
        if spoil("missing") {
            self.arguments.remove(0);
        } else if spoil("repeated") {
            self.arguments.push((id, argument));
        } else if spoil("beside an unknown one") {
            self.arguments.push((NO_ATTR, Argument::New));
        } else if spoil("of another method") {
            self.method.method = NO_ATTR.0;
        } else {
            match &mut self.arguments[0].1 {
                Argument::Handle(handle) if spoil("stale") => *handle = NO_HANDLE,
                Argument::Fd(fd) if spoil("no channel") => *fd = libc::STDERR_FILENO,
                Argument::In(bytes) | Argument::Out(bytes) => {
                    if spoil("short") {
                        bytes.truncate(bytes.len() / 2 - 1);
                    } else if spoil("long") {
                        bytes.extend([1; 8]);
                    }
                }
                _ => {}
            }
        }
        self
    }

    /// Returns the handle of the object that was made, if the command makes one.
    pub(super) fn submit(
        mut self,
        channel: &Channel,
        data: DriverData<'_>,
    ) -> Result<Option<u32>, Errno> {
        let mut request = Request::new(self.method);
        let mut place = None;
        for (id, argument) in &mut self.arguments {
            match argument {
                Argument::Handle(handle) => request.handle(*id, *handle),
                Argument::Fd(fd) => request.fd(*id, *fd),
                Argument::New => request.create(*place.insert(*id)),
                Argument::In(bytes) => request.input(*id, bytes.as_slice()),
                Argument::Out(bytes) => request.output(*id, bytes.as_mut_slice()),
            };
        }
        channel.submit(request.driver_data(data.input, data.output))?;
        if let Some(place) = place {
            return Ok(request.created(place));
        }
        // The answer of a `write` command starts with the handle.
        Ok(self
            .arguments
            .iter()
            .find_map(|(_, argument)| match argument {
                Argument::Out(bytes) => Some(u32::read_from_prefix(bytes).ok()?.0),
                _ => None,
            }))
    }
}
