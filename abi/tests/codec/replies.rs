//! Arbitrary bytes as a netlink reply: decoding ends, and invents nothing.

use uverbs_abi::netlink::{self, AttrHeader, AttrType, MessageFlags, MessageHeader, MessageType};
use zerocopy::IntoBytes;

/// A message with these attributes.
pub(crate) fn message(
    kind: MessageType,
    flags: MessageFlags,
    attrs: &[(AttrType, &[u8])],
) -> Vec<u8> {
    let mut body = Vec::new();
    for (kind, value) in attrs {
        let nla_len = (size_of::<AttrHeader>() + value.len()) as u16;
        body.extend(
            AttrHeader {
                nla_len,
                nla_type: kind.raw(),
            }
            .as_bytes(),
        );
        body.extend(*value);
        body.resize(body.len().next_multiple_of(4), 0);
    }
    frame(kind, flags, &body)
}

/// A message that ends a reply with `status`.
pub(crate) fn ending(kind: MessageType, status: i32) -> Vec<u8> {
    frame(kind, MessageFlags::empty(), status.as_bytes())
}

fn frame(kind: MessageType, flags: MessageFlags, body: &[u8]) -> Vec<u8> {
    let header = MessageHeader {
        nlmsg_len: (size_of::<MessageHeader>() + body.len()) as u32,
        nlmsg_type: kind.raw(),
        nlmsg_flags: flags.bits(),
        ..MessageHeader::default()
    };
    [header.as_bytes(), body].concat()
}

/// One part of a dump of devices.
pub(crate) fn device(index: u32, name: &[u8]) -> Vec<u8> {
    let attrs = [
        (AttrType::DevIndex, index.as_bytes()),
        (AttrType::DevName, name),
        (AttrType::NodeGuid, 0x0002_c903_0001_0203_u64.as_bytes()),
        (AttrType::DevNodeType, &[1]),
    ];
    message(MessageType::Get, MessageFlags::MULTI, &attrs)
}

/// A reply of each kind.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let chardev = [
        (AttrType::Chardev, 0xe7c0_u64.as_bytes()),
        (AttrType::ChardevAbi, 2u64.as_bytes()),
        (AttrType::ChardevName, b"uverbs0\0"),
        (AttrType::UverbsDriverId, 14u32.as_bytes()),
    ];
    vec![
        [
            device(0, b"mlx5_0\0"),
            device(1, b"rxe0\0"),
            ending(MessageType::Done, 0),
        ]
        .concat(),
        message(MessageType::GetChardev, MessageFlags::empty(), &chardev),
        message(
            MessageType::SysGet,
            MessageFlags::empty(),
            &[(AttrType::CopyOnFork, &[1])],
        ),
        ending(MessageType::Error, -22),
    ]
}

pub(crate) fn check(data: &[u8]) {
    let mut answers = 0;
    let outcome = netlink::decode(data, |attrs| {
        answers += 1;
        let names = [
            attrs.device().map(|it| it.name),
            attrs.chardev().map(|it| it.name),
        ];
        for name in names.into_iter().flatten() {
            assert!(data.as_ptr_range().contains(&name.as_ptr().cast()));
        }
        let names_the_flag = data
            .windows(2)
            .any(|pair| pair[0] == AttrType::CopyOnFork.raw() as u8);
        assert!(!attrs.copy_on_fork() || names_the_flag);
    });
    assert!(answers <= data.len() / size_of::<MessageHeader>());
    assert!(
        outcome
            .err()
            .is_none_or(|errno| (1..4096).contains(&errno.0))
    );
}
