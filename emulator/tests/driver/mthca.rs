//! `ib_mthca`'s checks, and what Tavor and Arbel make of software that gets their rings wrong.

use rustix::param::page_size;
use uverbs_abi::ioctl::method::{create_cq, create_qp, get_context, invoke_write};
use uverbs_abi::ioctl::{UHW_IN, UHW_OUT};
use uverbs_abi::mthca::{
    AllocContextResponse, ArbelSendDoorbell, Cqe, CreateCq, CreateQp, Link, NextSegment, Opcode,
    RECORDS_PER_PAGE, Record, RecordKind, Register, RemoteSegment, ResizeCq, Syndrome,
    TavorSendDoorbell, WqeFlags,
};
use uverbs_abi::verbs::{self, AccessFlags, AllocPd, AllocPdResp, QpCap, QpType, RegMr};
use uverbs_emulator::{Config, Errno, Model};
use zerocopy::IntoBytes;

use crate::client::objects::Queue;
use crate::client::rig::Rig;

const BOTH: [Model; 2] = [Model::MthcaTavor, Model::MthcaArbel];
const CQ_CAPACITY: u32 = 7;
const STRIDE: u32 = 64;
const SENDS: QpCap = QpCap {
    max_send_wr: 8,
    max_recv_wr: 0,
    max_send_sge: 1,
    max_recv_sge: 0,
    max_inline_data: 0,
};
/// Indices in the one page of records.
const CONSUMER: u32 = 0;
const ARMING: u32 = 1;
const SEND: u32 = 2;
const RECEIVE: u32 = 3;

/// A context with a domain, a page of records and a CQ.
struct Host {
    rig: Rig,
    is_arbel: bool,
    pd: u32,
    pdn: u32,
    records: u64,
    cq: Queue,
}

impl Host {
    fn new(model: Model) -> Self {
        let mut rig = Rig::bare(|config| {
            *config = Config {
                confinement: config.confinement.take(),
                ..Config::new(model)
            }
        });
        rig.call(get_context::ID)
            .output::<AllocContextResponse>(UHW_OUT)
            .run()
            .unwrap();
        let reply = rig.begin(&AllocPd::default()).run().unwrap();
        let (pd, pdn) = (
            reply.get::<AllocPdResp>(invoke_write::CORE_OUT).pd_handle,
            reply.get(UHW_OUT),
        );
        let (records, ring) = (rig.pages(1), rig.pages(1));
        let cq = Queue {
            handle: 0,
            number: 0,
            ring,
            record: records,
            uar: 0,
        };
        let mut host = Self {
            rig,
            is_arbel: model == Model::MthcaArbel,
            pd,
            pdn,
            records,
            cq,
        };
        let command = host.cq_command();
        (host.cq.handle, host.cq.number) = host.create_cq(command.as_bytes()).unwrap();
        host
    }

    fn register_ring(&mut self, start: u64) -> u32 {
        let access_flags = AccessFlags::LOCAL_WRITE.bits();
        let region = RegMr {
            start,
            length: 4096,
            pd_handle: self.pd,
            access_flags,
            ..RegMr::default()
        };
        self.rig.write(region).unwrap().lkey
    }

    fn cq_command(&mut self) -> CreateCq {
        CreateCq {
            lkey: self.register_ring(self.cq.ring),
            pdn: self.pdn,
            arm_db_page: self.records,
            set_db_page: self.records,
            arm_db_index: ARMING,
            set_db_index: CONSUMER,
        }
    }

    /// Returns its handle and its number.
    fn create_cq(&mut self, private: &[u8]) -> Result<(u32, u32), Errno> {
        use create_cq::*;
        let call = self.rig.call(ID).handle(HANDLE, 0).input(CQE, &CQ_CAPACITY);
        let call = call
            .input(USER_HANDLE, &0u64)
            .input(COMP_VECTOR, &0u32)
            .output::<u32>(RESP_CQE);
        let reply = call.input(UHW_IN, private).output::<u64>(UHW_OUT).run()?;
        Ok((reply.created(HANDLE), reply.get(UHW_OUT)))
    }

    fn create_qp(&mut self, kind: QpType, cap: QpCap) -> Result<(Queue, QpCap), Errno> {
        use create_qp::*;
        let ring = self.rig.pages(1);
        let private = CreateQp {
            lkey: self.register_ring(ring),
            reserved: 0,
            sq_db_page: self.records,
            rq_db_page: self.records,
            sq_db_index: SEND,
            rq_db_index: RECEIVE,
        };
        let call = self
            .rig
            .call(ID)
            .handle(HANDLE, 0)
            .handle(PD_HANDLE, self.pd);
        let call = call
            .handle(SEND_CQ_HANDLE, self.cq.handle)
            .handle(RECV_CQ_HANDLE, self.cq.handle);
        let call = call
            .input(USER_HANDLE, &0u64)
            .input(CAP, &cap)
            .input(TYPE, &u64::from(kind.raw()));
        let call = call.input(UHW_IN, &private).output::<QpCap>(RESP_CAP);
        let reply = call.output::<u32>(RESP_QP_NUM).run()?;
        let record = self.records + u64::from(SEND) * size_of::<Record>() as u64;
        let qp = Queue {
            handle: reply.created(HANDLE),
            number: reply.get(RESP_QP_NUM),
            ring,
            record,
            uar: 0,
        };
        Ok((qp, reply.get(RESP_CAP)))
    }

    /// An RC QP connected to itself, whose every WQE is a signalled write of no bytes.
    fn looped(&mut self) -> Queue {
        let (qp, _) = self.create_qp(QpType::Rc, SENDS).unwrap();
        self.rig.connect(qp, QpType::Rc);
        let header = NextSegment {
            flags: (WqeFlags::SEND | WqeFlags::SIGNALED).bits().into(),
            ..NextSegment::default()
        };
        for slot in 0..SENDS.max_send_wr {
            self.rig.store(qp.ring + u64::from(slot * STRIDE), &header);
        }
        qp
    }

    /// Links `link` from the WQE before it.
    fn link(&self, qp: Queue, link: Link) {
        self.rig.store(
            qp.ring + u64::from(link.offset - STRIDE),
            &link.encode().to_be_bytes(),
        );
    }

    fn ring(&self, qp: Queue, first: Link) {
        let (qpn, counter) = (qp.number, (first.offset / STRIDE) as u16);
        let value = match self.is_arbel {
            true => ArbelSendDoorbell {
                qpn,
                counter,
                count: 1,
                first,
            }
            .encode(),
            false => TavorSendDoorbell { qpn, first }.encode(),
        };
        self.rig
            .file
            .mmio_write(Register::Send as u64, value.to_be_bytes());
    }

    /// Each written entry's slot in the send queue, and its syndrome and doorbell count if it failed.
    fn completions(&self) -> Vec<(u32, Option<(Syndrome, u16)>)> {
        let entries: [Cqe; CQ_CAPACITY as usize + 1] = self.rig.load(self.cq.ring);
        let outcome = |cqe: &Cqe| {
            let failure = cqe
                .error()
                .map(|error| (error.syndrome().unwrap(), error.doorbells.get()));
            (cqe.wqe.get() / STRIDE, failure)
        };
        entries
            .iter()
            .filter(|cqe| cqe.qpn != 0)
            .map(outcome)
            .collect()
    }
}

fn write_in(slot: u32) -> Link {
    let segments =
        (size_of::<NextSegment>() + size_of::<RemoteSegment>()) / size_of::<RemoteSegment>();
    Link {
        offset: slot * STRIDE,
        opcode: Opcode::Write as u8,
        segments: segments as u8,
        fence: false,
        needs_doorbell: true,
    }
}

#[test]
fn short_private_data_and_odd_mappings_are_refused() {
    for model in BOTH {
        let mut host = Host::new(model);
        let command = host.cq_command();
        assert_eq!(host.create_cq(&command.as_bytes()[..24]), Err(Errno::FAULT));
        let resize = verbs::ResizeCq {
            cq_handle: host.cq.handle,
            cqe: 100,
            response: 0,
        };
        assert_eq!(host.rig.write(resize), Err(Errno::FAULT));
        assert_eq!(
            host.rig.file.mmap(0, 2 * page_size()).err(),
            Some(Errno::INVAL)
        );
        assert!(host.rig.file.mmap(0, page_size()).is_ok());
    }
}

#[test]
fn only_arbel_checks_where_records_are() {
    for model in BOTH {
        let mut host = Host::new(model);
        let (good, elsewhere) = (host.cq_command(), host.rig.pages(1));
        let next_page = RECORDS_PER_PAGE as u32;
        for (command, errno) in [
            (
                CreateCq {
                    arm_db_index: 1 << 16,
                    ..good
                },
                Errno::INVAL,
            ),
            (
                CreateCq {
                    set_db_page: elsewhere,
                    ..good
                },
                Errno::INVAL,
            ),
            (
                CreateCq {
                    set_db_page: elsewhere + 8,
                    set_db_index: next_page,
                    ..good
                },
                Errno::INVAL,
            ),
            (
                CreateCq {
                    set_db_page: 0,
                    set_db_index: next_page,
                    ..good
                },
                Errno::FAULT,
            ),
        ] {
            assert_eq!(
                host.create_cq(command.as_bytes()).err(),
                host.is_arbel.then_some(errno),
                "{command:?}"
            );
        }
    }
}

#[test]
fn a_qp_is_granted_what_its_strides_hold_and_no_more_than_the_firmware_takes() {
    let asked = QpCap {
        max_send_wr: 5,
        max_recv_wr: 3,
        max_send_sge: 1,
        max_recv_sge: 1,
        max_inline_data: 0,
    };
    for (model, depths, most_inline) in [
        (Model::MthcaTavor, (5, 3), 972),
        (Model::MthcaArbel, (8, 4), 460),
    ] {
        let mut host = Host::new(model);
        let limits = host.rig.device.config().limits;
        let mut grant = |kind, cap| host.create_qp(kind, cap).map(|(_, granted)| granted);
        let connected = QpCap {
            max_send_wr: depths.0,
            max_recv_wr: depths.1,
            max_send_sge: 2,
            max_recv_sge: 3,
            max_inline_data: 28,
        };
        assert_eq!(grant(QpType::Rc, asked), Ok(connected));
        assert_eq!(
            grant(QpType::Ud, asked),
            Ok(QpCap {
                max_send_sge: 4,
                max_inline_data: 60,
                ..connected
            })
        );
        assert!(
            grant(
                QpType::Uc,
                QpCap {
                    max_inline_data: most_inline,
                    ..asked
                }
            )
            .is_ok()
        );
        for too_much in [
            QpCap {
                max_inline_data: most_inline + 1,
                ..asked
            },
            QpCap {
                max_inline_data: u32::MAX,
                ..asked
            },
            QpCap {
                max_recv_wr: limits.max_qp_wr + 1,
                ..asked
            },
            QpCap {
                max_send_sge: limits.max_sge + 1,
                ..asked
            },
        ] {
            assert_eq!(
                grant(QpType::Uc, too_much),
                Err(Errno::INVAL),
                "{too_much:?}"
            );
        }
    }
}

#[test]
fn a_cq_does_not_shrink_below_what_it_holds() {
    let mut host = Host::new(Model::MthcaTavor);
    let qp = host.looped();
    (0..2).for_each(|slot| host.ring(qp, write_in(slot)));
    let private = ResizeCq {
        lkey: host.cq_command().lkey,
        reserved: 0,
    };
    let mut resize = |cqe| {
        let command = verbs::ResizeCq {
            cq_handle: host.cq.handle,
            cqe,
            response: 0,
        };
        host.rig.begin(&command).input(UHW_IN, &private).run().err()
    };
    assert_eq!(
        [1, 0, 2].map(&mut resize),
        [Some(Errno::NOMEM), Some(Errno::INVAL), None]
    );
}

#[test]
fn a_busy_tavor_goes_by_links_and_reports_a_failed_chain_once() {
    let mut host = Host::new(Model::MthcaTavor);
    let qp = host.looped();
    host.rig.device.set_paused(true);
    host.ring(qp, write_in(0));
    // The second doorbell's WQE is not linked. The third brings a chain of two.
    host.ring(qp, write_in(1));
    host.link(qp, write_in(2));
    host.link(
        qp,
        Link {
            needs_doorbell: false,
            ..write_in(3)
        },
    );
    host.ring(qp, write_in(2));
    host.rig.device.set_paused(false);
    assert_eq!(
        host.completions(),
        [(0, None), (1, Some((Syndrome::LocalQpOperation, 1)))]
    );
}

#[test]
fn arbel_takes_a_doorbell_only_after_a_record_that_names_its_queue() {
    let failed = Some((Syndrome::LocalQpOperation, 0));
    for (kind, counter, outcome) in [
        (RecordKind::Send, 1, None),
        (RecordKind::Send, 0, failed),
        (RecordKind::Receive, 1, failed),
    ] {
        let mut host = Host::new(Model::MthcaArbel);
        let qp = host.looped();
        host.rig.store(
            qp.record,
            &Record {
                counter: counter.into(),
                ..Record::new(kind, qp.number)
            },
        );
        host.ring(qp, write_in(0));
        assert_eq!(host.completions(), [(0, outcome)]);
    }
}
