//! Ioctl requests, case by case.

use uverbs_abi::ioctl::method::{advise_mr, destroy_pd, invoke_write};
use uverbs_abi::ioctl::{AttrId, DecodeError, Description, Message, Request, TooLarge};
use uverbs_abi::verbs::ReqNotifyCq;
use uverbs_abi::{DriverId, Errno};

use crate::decoder::example;

fn verdict(request: &mut Request<'_>) -> Result<(), DecodeError> {
    Message::parse(request.encode(DriverId::RXE).unwrap())?.check(destroy_pd::SPEC.attrs, &[])
}

#[test]
#[cfg(target_endian = "little")]
fn a_request_has_the_bytes_that_the_headers_describe() {
    let mut request = Request::new(destroy_pd::ID);
    request.handle(destroy_pd::HANDLE, 0x0a0b);
    let expected = [
        [40, 0, 1, 0, 0, 0, 1, 0],
        [0; 8],
        [14, 0, 0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 1, 0, 0, 0],
        [0x0b, 0x0a, 0, 0, 0, 0, 0, 0],
    ];
    assert_eq!(
        request.encode(DriverId::RXE).unwrap(),
        expected.as_flattened()
    );
}

#[test]
fn what_does_not_fit_is_refused_rather_than_cut() {
    let list = vec![0u8; 1 << 16];
    let mut request = Request::new(advise_mr::ID);
    request.input(advise_mr::SGE_LIST, list.as_slice());
    assert_eq!(request.encode(DriverId::RXE), Err(TooLarge));

    let mut request = Request::new(advise_mr::ID);
    for id in 0..100 {
        request.create(AttrId(id));
    }
    assert_eq!(request.encode(DriverId::RXE), Err(TooLarge));
}

#[test]
fn attributes_are_held_to_their_method() {
    let bare = || Request::new(destroy_pd::ID);
    let (handle, unknown) = (destroy_pd::HANDLE, AttrId(9));
    assert_eq!(verdict(&mut bare()), Err(DecodeError::Missing("HANDLE")));
    assert_eq!(
        verdict(bare().value(handle, 1u32)),
        Err(DecodeError::Malformed("HANDLE"))
    );
    assert_eq!(
        verdict(bare().handle(handle, 1).handle(handle, 1)),
        Err(DecodeError::Repeated("HANDLE"))
    );
    assert_eq!(
        verdict(bare().handle(handle, 1).create(unknown)),
        Err(DecodeError::Unknown(unknown))
    );
    assert_eq!(
        verdict(bare().handle(handle, 1).create(unknown).optional()),
        Ok(())
    );
}

#[test]
fn a_bad_header_gives_the_errno_that_linux_gives() {
    let valid = example(&destroy_pd::SPEC);
    let errno = |bytes: &[u8]| Message::parse(bytes).err().map(Errno::from);
    let flipped = |offset: usize| {
        let mut bytes = valid.clone();
        bytes[offset] ^= 1;
        errno(&bytes)
    };
    assert_eq!(errno(&valid), None);
    assert_eq!(errno(&valid[..valid.len() - 1]), Some(Errno::EFAULT));
    assert_eq!(flipped(0), Some(Errno::EINVAL));
    assert_eq!(flipped(8), Some(Errno::EPROTONOSUPPORT));
}

#[test]
fn a_description_names_the_fields_and_the_outcome() {
    let (command, mut response) = (
        ReqNotifyCq {
            cq_handle: 3,
            solicited_only: 1,
        },
        (),
    );
    let mut request = Request::write(&command, &mut response);
    let message = Message::parse(&*request.encode(DriverId::RXE).unwrap()).unwrap();
    assert_eq!(message.method(), invoke_write::ID);
    let description = Description::new(message, Err(Errno::EINVAL), &|_, _| unreachable!());
    assert_eq!(
        description.to_string(),
        "invoke_write(WRITE_CMD=0x17, CORE_IN=ReqNotifyCq { cq_handle: 3, solicited_only: 1 }) = EINVAL"
    );
}
