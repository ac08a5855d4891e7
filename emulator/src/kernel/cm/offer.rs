//! What the two sides offer each other: from a command to a message, and from that to an event.

use uverbs_abi::cm::{self, ConnParam, Ece, Event, EventKind, EventParam, PrivateData, UdParam};
use uverbs_abi::verbs::QpType;

use super::id::{Agreement, DEFAULT_ACK_TIMEOUT, Id};
use super::message::{Kind, MAX_24_BITS, MAX_RETRIES, Message};
use crate::{Errno, Result};

/// The type of queue pair that is connected to one of `own`.
pub(super) fn counterpart(own: QpType) -> QpType {
    match own {
        QpType::XrcIni => QpType::XrcTgt,
        QpType::XrcTgt => QpType::XrcIni,
        other => other,
    }
}

pub(super) fn private_data(data: &PrivateData, length: u8, limit: usize) -> Result<&[u8]> {
    data.0[..limit].get(..length.into()).ok_or(Errno::INVAL)
}

impl Id {
    /// The private data that fits a message of this kind.
    pub(super) fn data_size(&self, kind: Kind) -> usize {
        let has_no_ip_header = self.local.is_some_and(|local| local.is_gid);
        let spare = usize::from(has_no_ip_header) * cm::IP_HEADER_SIZE;
        match (kind, self.is_datagram()) {
            (Kind::Request, true) => cm::LOOKUP_DATA_SIZE + spare,
            (Kind::Request, false) => cm::REQUEST_DATA_SIZE + spare,
            (_, true) => cm::LOOKUP_ANSWER_DATA_SIZE,
            (Kind::Accept, false) => cm::ACCEPT_DATA_SIZE,
            (_, false) => cm::REJECT_DATA_SIZE,
        }
    }

    /// The request or the acceptance that makes the program's offer.
    pub(super) fn introduction(&self, kind: Kind) -> Result<Message> {
        let (param, ece) = &self.offer;
        let data = private_data(
            &param.private_data,
            param.private_data_len,
            self.data_size(kind),
        )?;
        let mut message = Message::new(kind, data).sent_by(self.adapter()?);
        let (endpoint, terms) = (&mut message.head.endpoint, &mut message.terms);
        endpoint.responder_resources = param.responder_resources;
        endpoint.qp_number.set(param.qp_num & MAX_24_BITS);
        endpoint.psn.set(self.psn);
        terms.qp_type = self.qp_type.map_or(0, QpType::raw);
        terms.port_space.set(self.space.raw());
        terms.initiator_depth = param.initiator_depth;
        terms.flow_control = param.flow_control.min(1);
        terms.retry_count = param.retry_count.min(MAX_RETRIES);
        terms.rnr_retry_count = param.rnr_retry_count.min(MAX_RETRIES);
        terms.srq = param.srq.min(1);
        terms.traffic_class = self.options.traffic_class;
        terms.ack_timeout = self.options.ack_timeout.unwrap_or(DEFAULT_ACK_TIMEOUT);
        terms.qkey.set(self.qkey());
        terms.ece = [ece.vendor_id.into(), ece.attr_mod.into()];
        terms.source = self.local.ok_or(Errno::INVAL)?.into();
        terms.destination = self.remote.ok_or(Errno::INVAL)?.into();
        Ok(message)
    }

    /// Records the program's offer, and gives its message. Too much private data is refused.
    pub(super) fn make_offer(&mut self, kind: Kind, param: ConnParam, ece: Ece) -> Result<Message> {
        self.offer = (param, ece);
        self.agreement.responder_resources = param.responder_resources;
        self.agreement.initiator_depth = param.initiator_depth;
        self.introduction(kind)
    }

    /// Takes the peer's request or acceptance, and describes it in an event.
    pub(super) fn take_offer(&mut self, kind: EventKind, message: &Message) -> Event {
        let (endpoint, terms) = (message.head.endpoint, message.terms);
        let is_request = message.head.kind == Kind::Request;
        self.peer = endpoint;
        self.agreement = Agreement {
            responder_resources: terms.initiator_depth,
            initiator_depth: endpoint.responder_resources,
            retry_count: match is_request {
                true => terms.retry_count.min(MAX_RETRIES),
                false => self.offer.0.retry_count.min(MAX_RETRIES),
            },
            rnr_retry_count: terms.rnr_retry_count.min(MAX_RETRIES),
        };
        let data = self.data_of(message);
        let param = match self.is_datagram() {
            true if is_request => datagram(data).into(),
            true => EventParam::from(UdParam {
                qp_num: endpoint.qp_number.get(),
                qkey: terms.qkey.get(),
                ah_attr: self.address_vector().unwrap_or_default(),
                ..datagram(data)
            }),
            false => EventParam::from(ConnParam {
                qp_num: endpoint.qp_number.get(),
                srq: terms.srq,
                responder_resources: self.agreement.responder_resources,
                initiator_depth: self.agreement.initiator_depth,
                flow_control: terms.flow_control,
                retry_count: u8::from(is_request) * self.agreement.retry_count,
                rnr_retry_count: self.agreement.rnr_retry_count,
                ..connection(data)
            }),
        };
        Event {
            param,
            ece: terms.ece(),
            ..self.event(kind)
        }
    }

    pub(super) fn data_of<'m>(&self, message: &'m Message) -> &'m [u8] {
        &message.private_data[..self.data_size(message.head.kind)]
    }
}

pub(super) fn connection(data: &[u8]) -> ConnParam {
    ConnParam {
        private_data: PrivateData::new(data),
        private_data_len: data.len() as u8,
        ..ConnParam::default()
    }
}

pub(super) fn datagram(data: &[u8]) -> UdParam {
    UdParam {
        private_data: PrivateData::new(data),
        private_data_len: data.len() as u8,
        ..UdParam::default()
    }
}
