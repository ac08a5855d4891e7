//! Netlink queries and replies, case by case.

use uverbs_abi::Errno;
use uverbs_abi::netlink::{self, AttrType, MessageFlags, MessageType, Query};
use zerocopy::IntoBytes;

use crate::replies::{device, ending, message};

fn names(datagram: &[u8]) -> (Vec<String>, Result<bool, Errno>) {
    let mut names = Vec::new();
    let outcome = netlink::decode(datagram, |attrs| {
        names.extend(
            attrs
                .device()
                .map(|device| device.name.to_string_lossy().into_owned()),
        );
    });
    (names, outcome)
}

#[test]
fn a_chardev_query_names_the_device_and_the_client() {
    let attrs = [
        (AttrType::DevIndex, 7u32.as_bytes()),
        (AttrType::ChardevType, b"uverbs\0"),
    ];
    let expected = message(MessageType::GetChardev, MessageFlags::REQUEST, &attrs);
    assert_eq!(
        Query::Chardev(7).encode(&mut [0xff; Query::MAX_LEN]),
        expected
    );
}

#[test]
fn a_dump_goes_on_until_done() {
    let first = [device(0, b"a\0"), device(1, b"bcdef\0")].concat();
    assert_eq!(names(&first), (vec!["a".into(), "bcdef".into()], Ok(false)));
    assert_eq!(names(&ending(MessageType::Done, 0)), (vec![], Ok(true)));
}

#[test]
fn a_refusal_gives_its_errno_and_garbage_gives_eproto() {
    assert_eq!(names(&ending(MessageType::Error, -1)).1, Err(Errno::EPERM));
    assert_eq!(names(&ending(MessageType::Done, -12)).1, Err(Errno::ENOMEM));
    assert_eq!(
        names(&ending(MessageType::Error, i32::MIN)).1,
        Err(Errno::EPROTO)
    );
    assert_eq!(names(&device(0, b"a\0")[..20]).1, Err(Errno::EPROTO));
    assert_eq!(names(&[0; 64]).1, Err(Errno::EPROTO));
}

#[test]
fn a_name_without_its_terminator_is_no_device() {
    assert_eq!(names(&device(0, b"abcd")), (vec![], Ok(false)));
}

#[test]
fn copy_on_fork_holds_only_if_the_reply_says_so() {
    let copies = |attrs: &[(AttrType, &[u8])]| {
        let reply = message(MessageType::SysGet, MessageFlags::empty(), attrs);
        let mut copies = None;
        netlink::decode(&reply, |attrs| copies = Some(attrs.copy_on_fork())).unwrap();
        copies.unwrap()
    };
    assert!(copies(&[(AttrType::CopyOnFork, &[1])]));
    assert!(!copies(&[(AttrType::CopyOnFork, &[0])]));
    assert!(!copies(&[(AttrType::DevNodeType, &[1])]));
}
