//! A command in progress, and its way to the attributes of its request.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use bitflags::Flags;
use uverbs_abi::ioctl::{AttrId, Input, Message};
use uverbs_abi::verbs::read_extensible;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Session;
use super::handles::Object;
use crate::kernel::Hca;
use crate::kernel::model::{DriverData, Features};
use crate::transport::Transport;
use crate::{Errno, Result};

pub(super) struct Command<'a> {
    pub session: &'a mut Session,
    pub hca: &'a mut Hca,
    pub transport: &'a mut Transport,
    pub message: Message<&'a mut [u8]>,
    pub data: DriverData,
    /// The object made so far, which goes again if the command fails after all.
    pub created: Option<u32>,
    /// Likewise the descriptor opened.
    pub opened: Option<OwnedFd>,
}

impl Command<'_> {
    pub(super) fn has(&self, id: AttrId) -> bool {
        self.message.attr(id).is_some()
    }

    pub(super) fn require(&self, feature: Features) -> Result<()> {
        match self.hca.front.config.features().contains(feature) {
            true => Ok(()),
            false => Err(Errno::OPNOTSUPP),
        }
    }

    /// The bytes of an input, or none if it was left out.
    pub(super) fn bytes(&self, id: AttrId) -> Result<Vec<u8>> {
        match self.message.attr(id).as_ref().map(|attr| attr.input()) {
            None => Ok(Vec::new()),
            Some(Input::Inline(bytes)) => Ok(bytes.to_vec()),
            Some(Input::Pointer { address, len }) => {
                let mut bytes = vec![0; len];
                self.hca.front.host.bus.read(address, &mut bytes)?;
                Ok(bytes)
            }
        }
    }

    /// A struct, of which a longer form passes only if the surplus is zero.
    pub(super) fn input<T: FromBytes + IntoBytes>(&self, id: AttrId) -> Result<T> {
        let bytes = self.bytes(id)?;
        match bytes.iter().skip(size_of::<T>()).all(|&byte| byte == 0) {
            true => Ok(read_extensible(&bytes)),
            false => Err(Errno::OPNOTSUPP),
        }
    }

    /// A number that must fit `T`, or zero if it was left out.
    pub(super) fn number<T: TryFrom<u64>>(&self, id: AttrId) -> Result<T> {
        let number = self.message.attr(id).map_or(Some(0), |attr| attr.number());
        number
            .and_then(|number| number.try_into().ok())
            .ok_or(Errno::INVAL)
    }

    pub(super) fn flags<F: Flags<Bits = u32>>(&self, id: AttrId) -> Result<F> {
        F::from_bits(self.number(id)?).ok_or(Errno::INVAL)
    }

    pub(super) fn handle(&self, id: AttrId) -> Result<u32> {
        let attr = self.message.attr(id).ok_or(Errno::NOENT)?;
        attr.data.try_into().map_err(|_| Errno::INVAL)
    }

    pub(super) fn fd(&self, id: AttrId) -> Result<Option<RawFd>> {
        let fd = self
            .message
            .attr(id)
            .map(|attr| attr.data.cast_signed().try_into());
        fd.transpose().map_err(|_| Errno::BADF)
    }

    /// How many bytes an output has room for.
    pub(super) fn room(&self, id: AttrId) -> usize {
        self.message.attr(id).map_or(0, |attr| attr.len.into())
    }

    /// Writes as much of `value` as fits, if the output was given.
    pub(super) fn output<T>(&mut self, id: AttrId, value: &T) -> Result<()>
    where
        T: IntoBytes + Immutable + ?Sized,
    {
        if let Some(attr) = self.message.attr(id) {
            let mut bytes = value.as_bytes().to_vec();
            bytes.truncate(attr.len.into());
            if let (Some(filter), None) = (&self.hca.front.answer_filter, &self.opened) {
                filter(&mut bytes);
            }
            self.hca.front.host.bus.write(attr.data, &bytes)?;
            self.message.set_written(id);
        }
        Ok(())
    }

    /// Writes a struct, and clears the room beyond it.
    pub(super) fn output_struct<T: IntoBytes + Immutable>(
        &mut self,
        id: AttrId,
        value: &T,
    ) -> Result<()> {
        let mut bytes = value.as_bytes().to_vec();
        bytes.resize(self.room(id), 0);
        self.output(id, &bytes[..])
    }

    /// Gives a new object its handle.
    pub(super) fn create(&mut self, object: Object, parents: Vec<u32>) -> u32 {
        let handle = self.session.handles.insert(object, parents);
        self.hca.front.counters.objects += 1;
        self.created = Some(handle);
        handle
    }

    /// The same, for a method that returns the handle in the attribute `id`.
    pub(super) fn create_as(&mut self, id: AttrId, object: Object, parents: Vec<u32>) {
        let handle = self.create(object, parents);
        self.message.set_created(id, handle);
    }

    /// Makes a descriptor the caller's if the command succeeds, and returns its number.
    pub(super) fn hand_over(&mut self, fd: OwnedFd) -> u32 {
        self.opened.insert(fd).as_raw_fd().cast_unsigned()
    }
}
