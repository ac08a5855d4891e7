//! Any valid call of any method, and any `write` command, decodes to what was encoded.

use uverbs_abi::DriverId;
use uverbs_abi::ioctl::method::{self, invoke_write};
use uverbs_abi::ioctl::{AttrKind, AttrSpec, Input, Message, MethodSpec, Request};
use uverbs_abi::verbs::*;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

/// How far past its least length a buffer goes.
const MAX_SURPLUS: u16 = 300;

/// One input for each method and each `write` command.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let commands = method::ALL.len() + WriteOpcode::ALL.len();
    (0..commands as u8)
        .map(|command| (command..=u8::MAX).collect())
        .collect()
}

pub(crate) fn check(mut data: &[u8]) {
    let command = usize::from(take::<u8>(&mut data)) % (method::ALL.len() + WriteOpcode::ALL.len());
    match method::ALL.get(command) {
        Some(spec) => native(spec, data),
        None => write(WriteOpcode::ALL[command - method::ALL.len()], data),
    }
}

/// The next value of the input, which goes on with zeros for ever.
fn take<T: FromBytes + IntoBytes>(data: &mut &[u8]) -> T {
    let value = read_extensible(data);
    *data = data.get(size_of::<T>()..).unwrap_or_default();
    value
}

#[derive(Clone)]
enum Argument {
    Handle(u32),
    Fd(i32),
    New,
    In(Vec<u8>),
    Out(Vec<u8>),
}

fn argument(spec: &AttrSpec, data: &mut &[u8]) -> Argument {
    let mut buffer = |min: u16, max: u16| {
        let len = min + take::<u16>(data) % ((max - min).min(MAX_SURPLUS) + 1);
        (0..len).map(|_| take(data)).collect()
    };
    match spec.kind {
        AttrKind::Input { min, max } => Argument::In(buffer(min, max)),
        AttrKind::Struct(len) => Argument::In(buffer(len, len)),
        AttrKind::Output { min, max } => Argument::Out(buffer(min, max)),
        AttrKind::Handle(_) => Argument::Handle(take(data)),
        AttrKind::Fd(_) => Argument::Fd(take(data)),
        AttrKind::NewHandle(_) | AttrKind::NewFd(_) => Argument::New,
    }
}

fn native(spec: &MethodSpec, mut data: &[u8]) {
    let (driver, created, given): (_, u32, u32) =
        (DriverId(take(&mut data)), take(&mut data), take(&mut data));
    let attrs = spec.attrs.iter().enumerate();
    let mut arguments: Vec<_> = attrs
        .filter(|(position, attr)| attr.required || given >> position & 1 == 1)
        .map(|(_, attr)| (attr.id, argument(attr, &mut data)))
        .collect();
    let expected = arguments.clone();

    let mut request = Request::new(spec.id);
    let mut addresses = Vec::new();
    for (id, argument) in &mut arguments {
        addresses.push(match argument {
            Argument::In(bytes) | Argument::Out(bytes) => bytes.as_ptr().addr() as u64,
            _ => 0,
        });
        match argument {
            Argument::Handle(handle) => request.handle(*id, *handle),
            Argument::Fd(fd) => request.fd(*id, *fd),
            Argument::New => request.create(*id),
            Argument::In(bytes) => request.input(*id, bytes.as_slice()),
            Argument::Out(bytes) => request.output(*id, bytes.as_mut_slice()),
        };
    }

    let mut message = Message::parse(request.encode(driver).unwrap()).unwrap();
    assert_eq!((message.method(), message.driver()), (spec.id, driver));
    assert_eq!(message.check(spec.attrs, &[]), Ok(()));
    assert_eq!(message.attrs().count(), expected.len());
    for ((id, argument), address) in expected.iter().zip(addresses) {
        let attr = message.attr(*id).unwrap();
        match argument {
            Argument::Handle(handle) => assert_eq!(attr.data, u64::from(*handle)),
            Argument::Fd(fd) => assert_eq!(attr.data.cast_signed(), i64::from(*fd)),
            Argument::New => message.set_created(*id, created),
            Argument::In(bytes) => assert_eq!(attr.input(), input(bytes, address)),
            Argument::Out(bytes) => {
                assert_eq!((attr.data, attr.len.into()), (address, bytes.len()))
            }
        }
    }
    for (id, _) in expected
        .iter()
        .filter(|(_, argument)| matches!(argument, Argument::New))
    {
        assert_eq!(request.created(*id), Some(created));
    }
}

fn input(bytes: &[u8], address: u64) -> Input<'_> {
    match bytes.len() {
        ..=8 => Input::Inline(bytes),
        len => Input::Pointer { address, len },
    }
}

fn write(opcode: WriteOpcode, data: &[u8]) {
    macro_rules! dispatch {
        ($($command:ident)*) => {
            match opcode {
                $(WriteOpcode::$command => write_as::<$command>(opcode, data),)*
            }
        };
    }
    dispatch! {
        QueryDevice AllocPd CreateAh RegMr ReregMr AllocMw CreateCompChannel ResizeCq ReqNotifyCq
        QueryQp ModifyQp PostSend AttachMcast DetachMcast ModifySrq QuerySrq ExQueryDevice
        ExModifyQp ExModifyCq OpenXrcd OpenQp
    }
}

fn write_as<C: WriteCommand>(opcode: WriteOpcode, mut data: &[u8]) {
    let (command, mut response) = (take::<C>(&mut data), C::Response::new_zeroed());
    let mut request = Request::write(&command, &mut response);
    let message = Message::parse(request.encode(DriverId::RXE).unwrap()).unwrap();
    assert_eq!(message.check(invoke_write::SPEC.attrs, &[]), Ok(()));

    let attr = |id| message.attr(id);
    assert_eq!(
        attr(invoke_write::WRITE_CMD).unwrap().number(),
        Some(opcode.raw().into())
    );
    let (bytes, carried) = (command.as_bytes(), attr(invoke_write::CORE_IN).unwrap());
    assert_eq!(carried.input(), input(bytes, bytes.as_ptr().addr() as u64));
    let room = attr(invoke_write::CORE_OUT).map_or(0, |attr| attr.len.into());
    assert_eq!((bytes.len(), room), opcode.sizes());
}
