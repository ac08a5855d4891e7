//! Completion channels and completion queues.

use std::time::Duration;

use uverbs_abi::ioctl::method::create_cq;
use uverbs_abi::verbs::{
    CqAttrMask, CqFlags, CreateCompChannel, CreateCompChannelResp, ExModifyCq, ResizeCq,
    ResizeCqResp,
};

use super::COMPLETION_VECTORS;
use super::arguments::Command;
use super::handles::Object;
use crate::hca::{Cq, Moderation};
use crate::kernel::events::{EventFile, Subscriber};
use crate::kernel::model::{CqRequest, Features};
use crate::kernel::queues::KernelCq;
use crate::{Errno, Result};

const FEW_CHANNELS: usize = 16;
/// In microseconds: the field has twelve bits.
pub(super) const MAX_MODERATION_PERIOD: u16 = (1 << 12) - 1;

impl Command<'_> {
    pub(super) fn create_comp_channel(
        &mut self,
        _: CreateCompChannel,
    ) -> Result<CreateCompChannelResp> {
        // A channel ends when its descriptor is closed, which the emulator has to look for.
        // Among many channels it looks only when their number has doubled.
        let channels = &mut self.session.channels;
        if channels.len() < FEW_CHANNELS || channels.len() == channels.capacity() {
            channels.retain(|file| !file.is_abandoned());
            channels.shrink_to_fit();
            channels.reserve(channels.len());
        }
        let (file, reader) = EventFile::new()?;
        self.session.channels.push(file);
        let fd = self.hand_over(reader);
        Ok(CreateCompChannelResp { fd })
    }

    pub(super) fn create_cq(&mut self) -> Result<()> {
        use create_cq::*;
        let channel = self.fd(COMP_CHANNEL)?;
        let channel = channel.map(|fd| EventFile::find(&mut self.session.channels, fd));
        let channel = Subscriber::new(channel.transpose()?, self.number(USER_HANDLE)?);
        let events = self.subscriber(EVENT_FD, USER_HANDLE)?;
        let (entries, flags) = (self.number(CQE)?, self.flags::<CqFlags>(FLAGS)?);
        let too_large = entries > self.hca.front.config.limits.max_cqe;
        if too_large || self.number::<u32>(COMP_VECTOR)? >= COMPLETION_VECTORS {
            return Err(Errno::INVAL);
        }
        if !flags.is_empty() {
            self.require(Features::CREATION_FLAGS)?;
        }
        let number = self.hca.front.cq_numbers.peek()?;
        let request = CqRequest {
            number,
            entries,
            ignore_overrun: flags.contains(CqFlags::IGNORE_OVERRUN),
        };
        let driver = self.session.driver()?;
        let ring = driver.create_cq(&self.hca.front.host, &request, &mut self.data)?;
        let granted = ring.capacity();
        self.hca.front.cq_numbers.take(number);
        let front = KernelCq {
            file: self.session.id,
            watched: None,
            channel,
            events,
        };
        self.hca.cqs.insert(number, Cq::new(number, ring, front));
        self.create_as(HANDLE, Object::Cq(number), Vec::new());
        self.output(RESP_CQE, &granted)
    }

    pub(super) fn modify_cq(&mut self, request: ExModifyCq) -> Result<()> {
        self.require(Features::CQ_MODERATION)?;
        if request.attr_mask == 0 || request.reserved != 0 {
            return Err(Errno::INVAL);
        }
        CqAttrMask::from_bits(request.attr_mask).ok_or(Errno::OPNOTSUPP)?;
        let number = self.session.handles.cq(request.cq_handle)?.number;
        if request.cq_period > MAX_MODERATION_PERIOD {
            return Err(Errno::INVAL);
        }
        self.hca
            .cqs
            .get_mut(&number)
            .ok_or(Errno::NOENT)?
            .moderation = Moderation {
            count: request.cq_count,
            period: Duration::from_micros(request.cq_period.into()),
        };
        Ok(())
    }

    pub(super) fn resize_cq(&mut self, request: ResizeCq) -> Result<ResizeCqResp> {
        let number = self.session.handles.cq(request.cq_handle)?.number;
        if !(1..=self.hca.front.config.limits.max_cqe).contains(&request.cqe) {
            return Err(Errno::INVAL);
        }
        let ring = &mut self.hca.cqs.get_mut(&number).ok_or(Errno::NOENT)?.ring;
        let driver = self.session.driver()?;
        driver.resize_cq(
            &self.hca.front.host,
            ring.as_mut(),
            request.cqe,
            &mut self.data,
        )?;
        Ok(ResizeCqResp {
            cqe: ring.capacity(),
            reserved: 0,
        })
    }
}
