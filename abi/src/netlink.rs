//! RDMA netlink: the device list, each device's character device, and copy-on-fork.
//!
//! A datagram holds messages, and a message holds attributes. Both start with their length, and
//! are padded to four bytes.

use core::ffi::CStr;

use zerocopy::{FromBytes, IntoBytes};

use crate::{DriverId, Errno};

const ALIGN: usize = 4;

/// The client that knows devices, placed as it is in a message's type.
const NLDEV: u16 = 5 << 10;

/// The two flags at the top of an attribute's type are no part of its number.
const ATTR_TYPE_MASK: u16 = u16::MAX >> 2;

c_enum! {
    /// The type of a message.
    enum MessageType: u16 {
        Error = 2,
        Done = 3,
        Get = NLDEV + 1,
        SysGet = NLDEV + 6,
        GetChardev = NLDEV + 15,
    }

    /// The type of an attribute.
    enum AttrType: u16 {
        DevIndex = 1,
        DevName = 2,
        NodeGuid = 6,
        DevNodeType = 14,
        ChardevType = 69,
        ChardevName = 70,
        ChardevAbi = 71,
        Chardev = 72,
        UverbsDriverId = 73,
        CopyOnFork = 93,
    }
}

c_flags! {
    /// The flags of a message.
    struct MessageFlags: u16 {
        REQUEST = 1 << 0,
        /// More messages follow, up to one of type `Done`.
        MULTI = 1 << 1,
        DUMP = 0b11 << 8,
    }
}

c_struct! {
    /// The start of a message.
    struct MessageHeader = "nlmsghdr" {
        nlmsg_len: u32,
        nlmsg_type: u16,
        nlmsg_flags: u16,
        nlmsg_seq: u32,
        nlmsg_pid: u32,
    }

    /// The start of an attribute.
    struct AttrHeader = "nlattr" {
        nla_len: u16,
        nla_type: u16,
    }
}

/// A question for the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    /// One [`DeviceInfo`] for each device.
    Devices,
    /// The [`Chardev`] for verbs of the device with this index.
    Chardev(u32),
    /// The settings of the whole subsystem: see [`Attrs::copy_on_fork`].
    System,
}

impl Query {
    /// Room for the longest query.
    pub const MAX_LEN: usize = 40;

    /// Writes the message into `buffer`, and returns the part that it takes.
    pub fn encode(self, buffer: &mut [u8; Self::MAX_LEN]) -> &[u8] {
        let mut message = Writer::new(buffer);
        let (kind, flags) = match self {
            Self::Devices => (MessageType::Get, MessageFlags::DUMP),
            Self::System => (MessageType::SysGet, MessageFlags::empty()),
            Self::Chardev(index) => {
                message.attribute(AttrType::DevIndex.raw(), index.as_bytes());
                message.attribute(AttrType::ChardevType.raw(), c"uverbs".to_bytes_with_nul());
                (MessageType::GetChardev, MessageFlags::empty())
            }
        };
        message.finish(kind.raw(), flags)
    }
}

/// A request that is being written into a buffer with room for it.
pub(crate) struct Writer<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(buffer: &'a mut [u8]) -> Self {
        buffer.fill(0);
        let len = size_of::<MessageHeader>();
        Self { buffer, len }
    }

    pub(crate) fn append(&mut self, bytes: &[u8]) {
        self.buffer[self.len..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len().next_multiple_of(ALIGN);
    }

    pub(crate) fn attribute(&mut self, nla_type: u16, value: &[u8]) {
        let nla_len = (size_of::<AttrHeader>() + value.len()) as u16;
        self.append(AttrHeader { nla_len, nla_type }.as_bytes());
        self.append(value);
    }

    pub(crate) fn finish(self, nlmsg_type: u16, flags: MessageFlags) -> &'a [u8] {
        let header = MessageHeader {
            nlmsg_len: self.len as u32,
            nlmsg_type,
            nlmsg_flags: (flags | MessageFlags::REQUEST).bits(),
            ..MessageHeader::default()
        };
        self.buffer[..size_of_val(&header)].copy_from_slice(header.as_bytes());
        &self.buffer[..self.len]
    }
}

/// Hands each answer in `datagram` to `visit`, and tells whether the reply is now complete.
///
/// A refusal gives the kernel's error; a malformed datagram gives `EPROTO`.
pub fn decode<'a>(mut datagram: &'a [u8], mut visit: impl FnMut(Attrs<'a>)) -> Result<bool, Errno> {
    loop {
        let (header, _) = MessageHeader::read_from_prefix(datagram).map_err(|_| Errno::EPROTO)?;
        let body = take_record::<MessageHeader>(&mut datagram, header.nlmsg_len as usize)
            .ok_or(Errno::EPROTO)?;
        if let Some(MessageType::Error | MessageType::Done) =
            MessageType::from_raw(header.nlmsg_type)
        {
            return match i32::read_from_prefix(body) {
                Ok((0, _)) => Ok(true),
                Ok((status @ -4095..0, _)) => Err(Errno(-status)),
                _ => Err(Errno::EPROTO),
            };
        }
        visit(Attrs(body));
        if !MessageFlags::from_bits_retain(header.nlmsg_flags).contains(MessageFlags::MULTI) {
            return Ok(true);
        }
        if datagram.is_empty() {
            return Ok(false);
        }
    }
}

/// Takes a padded record of `len` bytes off `bytes`, and returns what follows its header `H`.
fn take_record<'a, H>(bytes: &mut &'a [u8], len: usize) -> Option<&'a [u8]> {
    let body = bytes.get(size_of::<H>()..len)?;
    *bytes = bytes.get(len.next_multiple_of(ALIGN)..).unwrap_or_default();
    Some(body)
}

/// The attributes of one answer.
#[derive(Clone, Copy, Debug)]
pub struct Attrs<'a>(pub(crate) &'a [u8]);

/// A device, as [`Query::Devices`] lists it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceInfo<'a> {
    /// The kernel's index, which survives a renaming.
    pub index: u32,
    /// Its name, such as `mlx5_0`.
    pub name: &'a CStr,
    /// Its node GUID.
    pub node_guid: u64,
    /// A [`NodeType`](crate::verbs::NodeType).
    pub node_type: u8,
}

/// The character device through which a device takes verbs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chardev<'a> {
    /// Its name in `/dev/infiniband`.
    pub name: &'a CStr,
    /// Its device number, encoded as `stat` gives it.
    pub number: u64,
    /// The version of the driver's private data.
    pub abi_version: u32,
    /// The driver behind it.
    pub driver: DriverId,
}

impl<'a> Attrs<'a> {
    /// Reads an answer to [`Query::Devices`].
    pub fn device(self) -> Option<DeviceInfo<'a>> {
        Some(DeviceInfo {
            index: self.number(AttrType::DevIndex.raw())?,
            name: self.string(AttrType::DevName.raw())?,
            node_guid: self.number(AttrType::NodeGuid.raw())?,
            node_type: self.number(AttrType::DevNodeType.raw())?,
        })
    }

    /// Reads the answer to [`Query::Chardev`].
    pub fn chardev(self) -> Option<Chardev<'a>> {
        Some(Chardev {
            name: self.string(AttrType::ChardevName.raw())?,
            number: self.number(AttrType::Chardev.raw())?,
            // The upper half is reserved.
            abi_version: self.number::<u64>(AttrType::ChardevAbi.raw())? as u32,
            driver: DriverId(
                self.number(AttrType::UverbsDriverId.raw())
                    .unwrap_or_default(),
            ),
        })
    }

    /// Reads from the answer to [`Query::System`] whether `fork` copies pinned pages at once.
    /// A kernel that doesn't say, doesn't.
    pub fn copy_on_fork(self) -> bool {
        self.number(AttrType::CopyOnFork.raw()).unwrap_or(0u8) != 0
    }

    pub(crate) fn find(mut self, kind: u16) -> Option<&'a [u8]> {
        loop {
            let (header, _) = AttrHeader::read_from_prefix(self.0).ok()?;
            let value = take_record::<AttrHeader>(&mut self.0, header.nla_len.into())?;
            if header.nla_type & ATTR_TYPE_MASK == kind {
                return Some(value);
            }
        }
    }

    pub(crate) fn number<T: FromBytes>(self, kind: u16) -> Option<T> {
        T::read_from_bytes(self.find(kind)?).ok()
    }

    pub(crate) fn string(self, kind: u16) -> Option<&'a CStr> {
        CStr::from_bytes_until_nul(self.find(kind)?).ok()
    }
}
