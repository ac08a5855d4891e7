//! Doorbells, completions and events.

use std::os::fd::OwnedFd;

use uverbs_abi::ioctl::method::{async_event_alloc, destroy_cq, destroy_qp};
use uverbs_abi::mlx5::command::QpFlags;
use uverbs_abi::mlx5::cqe::{Kind, Scatter, Syndrome};
use uverbs_abi::mlx5::doorbell::{Arm, CQ_DOORBELL_OFFSET, CqDoorbell};
use uverbs_abi::mlx5::wqe::{InlineHeader, Opcode, SrqNext};
use uverbs_abi::verbs::{
    AllocPd, AsyncEventDesc, CreateCompChannel, EventType, ModifySrq, QpState, QpType, SrqAttrMask,
};
use uverbs_emulator::Errno;
use zerocopy::{IntoBytes, transmute};

use crate::client::objects::{Queue, SLOTS, USER_HANDLE};
use crate::client::rig::Rig;
use crate::{Loop, next_event, own};

fn with_async_events() -> (Loop, OwnedFd) {
    use async_event_alloc::{FD_HANDLE, ID};
    let mut rig = Rig::new(|_| ());
    let reply = rig
        .call(ID)
        .handle(FD_HANDLE, 0)
        .run()
        .expect("a descriptor");
    let events = own(reply.created(FD_HANDLE));
    (Loop::on(rig, None), events)
}

fn async_events(fd: &OwnedFd) -> Vec<EventType> {
    let events = std::iter::from_fn(|| next_event::<AsyncEventDesc>(fd));
    events
        .filter_map(|event| EventType::from_raw(event.event_type))
        .collect()
}

impl Loop {
    fn nop(&self) {
        self.rig.post(self.qp, Opcode::Nop, 0, &[]);
    }

    fn send_inline(&self, bytes: &[u8]) {
        let header = InlineHeader::new(bytes.len() as u32);
        self.rig
            .post(self.qp, Opcode::Send, 0, &[header.as_bytes(), bytes]);
    }

    fn arm(&self, events: u32, solicited_only: bool) {
        let doorbell = CqDoorbell {
            arm: Arm::new(events, solicited_only, self.polled),
            cqn: self.cq.number.into(),
        };
        self.rig
            .file
            .mmio_write(CQ_DOORBELL_OFFSET as u64, transmute!(doorbell));
    }
}

#[test]
fn a_small_message_arrives_inside_its_completion_if_asked_for() {
    let mut it = Loop::new(|_| ());
    let parents = (it.pd, it.cq, None);
    it.qp = it
        .rig
        .qp(QpType::Rc, parents, |qp| qp.flags = QpFlags::SCATTER_CQE)
        .unwrap();
    it.rig.connect(it.qp, QpType::Rc);
    it.rig.store(it.qp.ring, &[it.entry(0, 64); 2]);
    it.rig.store(it.qp.record, &2u32.to_be_bytes());

    it.send_inline(&[7; 32]);
    let cqe = it.poll().unwrap();
    assert_eq!(cqe.op_own.scatter(), Some(Scatter::Inline32));
    assert_eq!(
        (&cqe.as_bytes()[..32], cqe.byte_cnt.get()),
        (&[7; 32][..], 32)
    );
    assert_eq!((it.outcome(), it.rig.load::<u8>(it.page)), (Ok(()), 0));

    it.send_inline(&[8; 33]);
    let later = it.poll().unwrap();
    assert_eq!(later.op_own.scatter(), Some(Scatter::None));
    assert_eq!(it.rig.load::<[u8; 33]>(it.page), [8; 33]);
    assert!(later.timestamp.get() > cqe.timestamp.get());
}

#[test]
fn a_device_without_inline_data_fails_an_inline_request() {
    let mut it = Loop::new(|config| config.inline = false);
    it.send_inline(b"x");
    assert_eq!(it.outcome(), Err(Syndrome::LocalQpOperation));
}

#[test]
fn a_doorbell_counts_only_through_the_queue_pairs_own_uar() {
    let mut it = Loop::new(|_| ());
    assert_ne!(it.qp.uar, 0);
    it.rig.post(Queue { uar: 0, ..it.qp }, Opcode::Nop, 0, &[]);
    assert_eq!(it.poll(), None);
    it.nop();
    assert_eq!([it.outcome(), it.outcome()], [Ok(()); 2]);
}

#[test]
fn a_wqe_that_is_out_of_place_fails() {
    let mut it = Loop::new(|_| ());
    it.rig.store(it.qp.record + 4, &1u32.to_be_bytes());
    it.nop();
    assert_eq!(
        [it.outcome(), it.outcome()],
        [Err(Syndrome::LocalQpOperation), Err(Syndrome::Flushed)]
    );
}

#[test]
fn a_pause_holds_work_back_but_not_its_flush() {
    let mut it = Loop::new(|_| ());
    it.rig.device.set_paused(true);
    it.nop();
    assert_eq!(it.poll(), None);
    it.rig.device.set_paused(false);
    assert_eq!(it.outcome(), Ok(()));

    it.rig.device.set_paused(true);
    it.nop();
    it.rig
        .write(it.rig.step(it.qp, QpType::Rc, QpState::Rts, QpState::Err))
        .unwrap();
    assert_eq!(it.outcome(), Err(Syndrome::Flushed));
}

#[test]
fn an_arm_gives_one_event_and_destroying_takes_back_the_unread() {
    let mut rig = Rig::new(|_| ());
    let fd = rig.write(CreateCompChannel::default()).unwrap().fd;
    let (mut it, channel) = (Loop::on(rig, Some(fd)), own(fd));
    it.arm(0, true);
    it.nop();
    assert_eq!(next_event::<u64>(&channel), None, "not solicited");
    it.arm(0, false);
    assert_eq!(next_event(&channel), Some(USER_HANDLE), "not yet polled");
    it.arm(0, false);
    it.nop();
    assert_eq!(next_event::<u64>(&channel), None, "a stale sequence number");
    it.arm(1, false);

    it.rig.destroy(&destroy_qp::SPEC, it.qp.handle).unwrap();
    assert_eq!(it.rig.destroy(&destroy_cq::SPEC, it.cq.handle), Ok(1));
    assert_eq!(next_event::<u64>(&channel), None);
    assert_eq!(it.rig.cq(Some(0), |_| ()).err(), Some(Errno::BADF));
}

#[test]
fn arming_again_raises_no_second_event_for_the_same_completion() {
    let mut rig = Rig::new(|_| ());
    let fd = rig.write(CreateCompChannel::default()).unwrap().fd;
    let (it, channel) = (Loop::on(rig, Some(fd)), own(fd));
    it.arm(0, false);
    it.nop();
    assert_eq!(next_event(&channel), Some(USER_HANDLE));
    it.arm(1, false);
    assert_eq!(next_event::<u64>(&channel), None, "unpolled, but notified");
    it.nop();
    assert_eq!(next_event(&channel), Some(USER_HANDLE));
    it.nop();
    it.arm(2, false);
    assert_eq!(next_event(&channel), Some(USER_HANDLE), "after the event");
}

#[test]
fn an_overrun_is_fatal_to_the_queue_and_its_queue_pair() {
    let (mut it, events) = with_async_events();
    (0..SLOTS).for_each(|_| it.nop());
    assert_eq!(async_events(&events), []);
    (0..2).for_each(|_| it.nop());
    assert_eq!(
        async_events(&events),
        [EventType::CqErr, EventType::QpFatal]
    );
    assert_eq!(std::iter::from_fn(|| it.poll()).count(), SLOTS as usize);
}

#[test]
fn a_shared_queue_follows_its_links_and_warns_once_at_its_limit() {
    let (mut it, events) = with_async_events();
    let srq = it.rig.srq(it.pd, 3, |_| ()).unwrap();
    it.qp = it
        .rig
        .qp(QpType::Rc, (it.pd, it.cq, Some(srq)), |_| ())
        .unwrap();
    it.rig.connect(it.qp, QpType::Rc);
    for (index, next) in [(0, 3u16), (3, 1), (1, 2)] {
        let link = SrqNext {
            next_wqe_index: next.into(),
            ..SrqNext::default()
        };
        it.rig.store(srq.ring + index * 32, &link);
        it.rig
            .store(srq.ring + index * 32 + 16, &it.entry(index, 1));
    }
    it.rig.store(srq.record, &3u32.to_be_bytes());
    let attr_mask = SrqAttrMask::LIMIT.bits();
    let limit = ModifySrq {
        srq_handle: srq.handle,
        attr_mask,
        max_wr: 0,
        srq_limit: 2,
    };
    assert_eq!(
        it.rig.write(ModifySrq {
            srq_limit: 4,
            ..limit
        }),
        Err(Errno::INVAL)
    );
    it.rig.write(limit).unwrap();

    for (index, warnings) in [(0, 0), (3, 1), (1, 0)] {
        it.send_inline(b"x");
        let cqe = it.poll().unwrap();
        assert_eq!(cqe.op_own.kind(), Some(Kind::Send));
        assert_eq!(
            (cqe.wqe_counter.get(), cqe.srqn_uidx.get()),
            (index, srq.number)
        );
        assert_eq!(
            async_events(&events),
            vec![EventType::SrqLimitReached; warnings]
        );
        assert_eq!(it.outcome(), Ok(()));
    }
}

#[test]
fn ports_and_removal_raise_events() {
    let (mut it, events) = with_async_events();
    for up in [false, false, true] {
        it.rig.device.set_port_up(up);
    }
    it.rig.device.remove();
    let expected = [
        EventType::PortErr,
        EventType::PortActive,
        EventType::DeviceFatal,
    ];
    assert_eq!(async_events(&events), expected);
    it.nop();
    assert_eq!(it.poll(), None);
    assert_eq!(it.rig.write(AllocPd::default()), Err(Errno::IO));
    assert_eq!(it.rig.device.open().err(), Some(Errno::IO));
}
