//! Creating a queue pair: one region holds both of its rings.

use uverbs_abi::mthca::{self as abi, CreateQp, Link, QpGeometry, QueueGeometry, RecordKind};
use zerocopy::IntoBytes;

use super::context::{Context, DomainId, Use};
use super::records::{Counter, Slot};
use super::wqes::Wqes;
use super::{RecvQueue, SendQueue, TOO_LARGE, View, granted, number, within};
use crate::{
    AnyRecvRing, AnySendRing, AnyView, DriverData, Error, INLINE_DATA, NewQp, Ops, QpRequest,
    QpSize, Result, Service, SubmitQp,
};

pub(super) fn create(
    context: &Context,
    domain: DomainId,
    request: &QpRequest<'_>,
    submit: SubmitQp<'_>,
) -> Result<NewQp> {
    let asked = request.size;
    let shared = match request.srq {
        None => None,
        Some(AnyView::Mthca(view)) => Some(view.receive),
        Some(_) => {
            return Err(Error::Invalid(
                "the shared receive queue belongs to another device",
            ));
        }
    };
    let service = match request.service {
        Service::Rc | Service::Uc => abi::Service::Connected,
        Service::Ud | Service::Srd => abi::Service::Datagram,
        Service::Xrc | Service::XrcTarget => return Err(Error::Unsupported("XRC")),
    };
    // The firmware's limit on a WQE is not reported, but the kernel derives `max_sge` from it. More
    // may fit, so this only explains a refusal.
    let known_to_fit = abi::Service::Datagram
        .send_size(request.device_max_sge, 0)
        .min(Link::MAX_WQE_SIZE);
    let explain = |error| {
        let limit = within(
            INLINE_DATA,
            asked.max_inline,
            service.max_inline(known_to_fit),
        );
        limit.err().unwrap_or(error)
    };
    let geometry = lay_out(context, service, asked).map_err(explain)?;
    // Even a QP without queues must name a region.
    let len = geometry.send.end().max(1) as usize;
    let region = context.region(domain, len, Use::WorkQueue)?;
    let send_record = context.record(RecordKind::Send)?;
    let recv_record = context.record(RecordKind::Receive)?;

    let (sq_db_page, sq_db_index) = Slot::locate(send_record.as_ref());
    let (rq_db_page, rq_db_index) = Slot::locate(recv_record.as_ref());
    let command = CreateQp {
        lkey: region.lkey,
        reserved: 0,
        sq_db_page,
        rq_db_page,
        sq_db_index,
        rq_db_index,
    };
    let data = DriverData {
        input: command.as_bytes(),
        output: &mut [],
    };
    let created = submit(asked, data).map_err(explain)?;
    let qpn = number("the QP's number", created.number)?;
    let size = check_grant(service, geometry, asked, created.size)?;

    let send_record = send_record.map(|record| record.assign(qpn));
    let recv_record = recv_record.map(|record| record.assign(qpn));
    let send_wqes = Wqes::new(region.words.clone(), geometry.send);
    let recv_wqes = Wqes::new(region.words.clone(), geometry.receive);
    let view = View::of_qp(context.generation, &send_wqes, &recv_wqes, shared);
    let send = SendQueue::new(
        context,
        qpn,
        send_wqes,
        send_record.as_ref().map(Counter::of),
    )?;
    let recv = RecvQueue::new(
        context,
        qpn,
        recv_wqes,
        size.max_recv_sge,
        recv_record.as_ref().map(Counter::of),
    )?;
    Ok(NewQp {
        send: AnySendRing::Mthca(send),
        recv: AnyRecvRing::Mthca(recv),
        view: AnyView::Mthca(view),
        backing: Box::new((region, send_record, recv_record)),
        size,
        ops: operations(request.service),
    })
}

fn lay_out(context: &Context, service: abi::Service, size: QpSize) -> Result<QpGeometry> {
    const LARGEST: u32 = Link::MAX_WQE_SIZE;
    within(INLINE_DATA, size.max_inline, service.max_inline(LARGEST))?;
    within(
        "the number of gather entries",
        size.max_send_sge,
        service.max_entries(LARGEST),
    )?;
    within(
        "the number of scatter entries",
        size.max_recv_sge,
        QueueGeometry::max_receive_entries(LARGEST),
    )?;
    let send = service.send_size(size.max_send_sge, size.max_inline);
    let receive = QueueGeometry::receive_size(size.max_recv_sge);
    QpGeometry::new(
        context.generation,
        (size.max_send_wr, send),
        (size.max_recv_wr, receive),
    )
    .ok_or(TOO_LARGE)
}

/// The kernel grants whatever fits the strides. Anything else means that it has other rings in
/// mind than ours.
fn check_grant(
    service: abi::Service,
    geometry: QpGeometry,
    asked: QpSize,
    size: QpSize,
) -> Result<QpSize> {
    let QpGeometry { send, receive } = geometry;
    let [send_size, receive_size] =
        [send, receive].map(|queue| queue.stride().min(Link::MAX_WQE_SIZE));
    granted(
        "the send queue's depth",
        size.max_send_wr,
        send.slots..=send.slots,
    )?;
    granted(
        "the receive queue's depth",
        size.max_recv_wr,
        receive.slots..=receive.slots,
    )?;
    let gather = asked.max_send_sge..=service.max_entries(send_size);
    granted("the number of gather entries", size.max_send_sge, gather)?;
    let scatter = asked.max_recv_sge..=QueueGeometry::max_receive_entries(receive_size);
    granted("the number of scatter entries", size.max_recv_sge, scatter)?;
    granted(
        INLINE_DATA,
        size.max_inline,
        0..=service.max_inline(send_size),
    )?;
    Ok(size)
}

fn operations(service: Service) -> Ops {
    let sends = Ops::SEND | Ops::SEND_WITH_IMMEDIATE;
    let writes = Ops::WRITE | Ops::WRITE_WITH_IMMEDIATE;
    match service {
        Service::Xrc | Service::XrcTarget => Ops::empty(),
        Service::Ud | Service::Srd => sends,
        Service::Uc => sends | writes,
        Service::Rc => sends | writes | Ops::READ | Ops::COMPARE_SWAP | Ops::FETCH_ADD,
    }
}
