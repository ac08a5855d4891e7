//! Tavor's and Arbel's part of the trace.

use std::collections::HashMap;

use fastrand::Rng;
use uverbs_abi::ioctl::method::{create_cq, create_qp, create_srq, get_context, invoke_write};
use uverbs_abi::ioctl::{Object, UHW_IN};
use uverbs_abi::mthca::{
    AddressVector, Cqe, CreateCq, CreateQp, CreateSrq, ErrorCqe, Generation, Link, NextSegment,
    QpGeometry, QueueGeometry, RECORD_PAGE_SIZE, RECORDS_PER_PAGE, Record, RegMr, ResizeCq,
    Service, TavorUdSegment, WqeFlags,
};
use uverbs_abi::verbs::{self, QpCap, QpType, WriteOpcode};

use super::watch::{Watch, Watches, edit};
use super::{Adapter, Command, Excused};
use crate::trap::PAGE_SIZE;

/// The program keeps too few queues for the records at the table's start to get this far.
const FAR_RECORDS: usize = 4 * RECORDS_PER_PAGE;

#[derive(Debug)]
pub(super) struct Mthca {
    generation: Generation,
    excused: Excused,
    /// The address and length of each region, by its lkey.
    regions: HashMap<u32, (u64, u64)>,
    /// Pages of records, in the order of their first use.
    record_pages: Vec<u64>,
}

impl Adapter for Mthca {
    fn command(&mut self, command: &Command, watches: &mut Watches) -> Option<String> {
        let text = match (command.method, command.write_opcode()) {
            (get_context::ID, _) => "GetContext".into(),
            (create_cq::ID, _) => self.create_cq(command, watches)?,
            (create_qp::ID, _) => self.create_qp(command, watches)?,
            (create_srq::ID, _) => self.create_srq(command, watches)?,
            (_, Some(WriteOpcode::AllocPd)) => "AllocPd".into(),
            (_, Some(WriteOpcode::RegMr)) => self.reg_mr(command, watches),
            (_, Some(WriteOpcode::ResizeCq)) => {
                let data: ResizeCq = command.input(UHW_IN);
                let entries = command.input::<verbs::ResizeCq>(invoke_write::CORE_IN).cqe;
                watches.add(command.object(), self.cq_ring(data.lkey)?);
                format!("{data:?} of {entries}")
            }
            _ => return None,
        };
        Some(format!("{text}, {}", command.private_sizes()))
    }
}

impl Mthca {
    pub(super) fn new(generation: Generation, excused: Excused) -> Self {
        Self {
            generation,
            excused,
            regions: HashMap::new(),
            record_pages: Vec::new(),
        }
    }

    fn reg_mr(&mut self, command: &Command, watches: &mut Watches) -> String {
        let verbs::RegMr {
            start,
            length,
            hca_va,
            access_flags,
            ..
        } = command.input(invoke_write::CORE_IN);
        let made: verbs::RegMrResp = command.output(invoke_write::CORE_OUT);
        self.regions.insert(made.lkey, (start, length));
        if hca_va == start && access_flags == 0 {
            let size = size_of::<AddressVector>();
            let vectors = Watch::new(
                "address vectors",
                start,
                (length as usize / size) as u32,
                size,
            );
            watches.add((Object::Mr.raw(), made.mr_handle.into()), vectors);
        }
        let data: RegMr = command.input(UHW_IN);
        format!(
            "{data:?} of {length}, access {access_flags}, based at zero: {}",
            hca_va == 0
        )
    }

    /// Watches a record, and replaces the address of its page with a serial number.
    fn record(
        &mut self,
        name: &'static str,
        page: &mut u64,
        index: &mut u32,
        command: &Command,
        watches: &mut Watches,
    ) {
        if self.generation == Generation::Tavor {
            return;
        }
        let address = *page + (*index as usize % RECORDS_PER_PAGE * size_of::<Record>()) as u64;
        watches.add(
            command.object(),
            Watch::new(name, address, 1, size_of::<Record>()),
        );
        let serial = self
            .record_pages
            .iter()
            .position(|known| known == page)
            .unwrap_or_else(|| {
                self.record_pages.push(*page);
                self.record_pages.len() - 1
            });
        *page = (serial * RECORD_PAGE_SIZE) as u64;
        if self.excused.has("record-spacing") {
            // Which end of the table it is at still shows.
            (*page, *index) = (0, u32::from(*index as usize >= FAR_RECORDS));
        }
    }

    fn cq_ring(&self, lkey: u32) -> Option<Watch> {
        let (address, length) = *self.regions.get(&lkey)?;
        let spent = self.excused.has("spent-cqe");
        let ring = Watch::new(
            "cq ring",
            address,
            length as u32 / size_of::<Cqe>() as u32,
            size_of::<Cqe>(),
        );
        Some(ring.varying(vary).blanking(move |entry| {
            edit(entry, |cqe: &mut Cqe| {
                if spent && cqe.owner == Cqe::ADAPTER_OWNS {
                    *cqe = Cqe {
                        owner: cqe.owner,
                        ..Cqe::default()
                    };
                }
            });
        }))
    }

    fn create_cq(&mut self, command: &Command, watches: &mut Watches) -> Option<String> {
        let mut data: CreateCq = command.input(UHW_IN);
        watches.add(command.object(), self.cq_ring(data.lkey)?);
        self.record(
            "consumer record",
            &mut data.set_db_page,
            &mut data.set_db_index,
            command,
            watches,
        );
        self.record(
            "arming record",
            &mut data.arm_db_page,
            &mut data.arm_db_index,
            command,
            watches,
        );
        Some(format!(
            "{data:?} of {}",
            command.input::<u32>(create_cq::CQE)
        ))
    }

    fn wqes(&self, name: &'static str, lkey: u32, queue: QueueGeometry) -> Option<Watch> {
        let address = self.regions.get(&lkey)?.0 + u64::from(queue.base);
        Some(Watch::new(
            name,
            address,
            queue.slots,
            queue.stride() as usize,
        ))
    }

    fn create_srq(&mut self, command: &Command, watches: &mut Watches) -> Option<String> {
        let mut data: CreateSrq = command.input(UHW_IN);
        let (depth, entries) = (
            command.input(create_srq::MAX_WR),
            command.input(create_srq::MAX_SGE),
        );
        let queue = QueueGeometry::shared(self.generation, depth, entries)?;
        let (free_list, relinking) = (
            self.excused.has("srq-free-list"),
            self.excused.has("srq-relinking"),
        );
        let ring = self
            .wqes("shared ring", data.lkey, queue)?
            .blanking(move |wqe| {
                edit(wqe, |header: &mut NextSegment| {
                    if free_list {
                        header.immediate = 0.into();
                    }
                    if relinking {
                        relink(header, |link| Link {
                            offset: 0,
                            opcode: 0,
                            ..link
                        });
                    }
                });
            });
        watches.add(command.object(), ring);
        self.record(
            "shared record",
            &mut data.db_page,
            &mut data.db_index,
            command,
            watches,
        );
        Some(format!("{data:?} of {depth} by {entries}"))
    }

    fn create_qp(&mut self, command: &Command, watches: &mut Watches) -> Option<String> {
        let mut data: CreateQp = command.input(UHW_IN);
        let cap: QpCap = command.input(create_qp::CAP);
        let is_datagram = command.input::<u64>(create_qp::TYPE) == QpType::Ud as u64;
        let service = if is_datagram {
            Service::Datagram
        } else {
            Service::Connected
        };
        let QpGeometry { send, receive } = QpGeometry::new(
            self.generation,
            (
                cap.max_send_wr,
                service.send_size(cap.max_send_sge, cap.max_inline_data),
            ),
            (
                cap.max_recv_wr,
                QueueGeometry::receive_size(cap.max_recv_sge),
            ),
        )?;

        let immediate = self.excused.has("unused-immediate");
        let signals = self.excused.has("signal-all") && command.signals_all();
        let has_pointer = is_datagram && self.generation == Generation::Tavor;
        let sends = self
            .wqes("send ring", data.lkey, send)?
            .blanking(move |wqe| {
                if immediate {
                    edit(wqe, |header: &mut NextSegment| header.immediate = 0.into());
                }
                if signals {
                    edit(wqe, |header: &mut NextSegment| {
                        header.flags &= !WqeFlags::SIGNALED.bits()
                    });
                }
                if has_pointer {
                    let body = &mut wqe[size_of::<NextSegment>()..];
                    edit(body, |to: &mut TavorUdSegment| {
                        to.vector_address %= PAGE_SIZE as u64
                    });
                }
            });
        let size = self.excused.has("receive-size");
        let receives = self
            .wqes("receive ring", data.lkey, receive)?
            .blanking(move |wqe| {
                if size {
                    edit(wqe, |header| {
                        relink(header, |link| Link {
                            segments: 0,
                            ..link
                        })
                    });
                }
            });
        watches.add(command.object(), sends);
        watches.add(command.object(), receives);
        self.record(
            "send record",
            &mut data.sq_db_page,
            &mut data.sq_db_index,
            command,
            watches,
        );
        self.record(
            "receive record",
            &mut data.rq_db_page,
            &mut data.rq_db_index,
            command,
            watches,
        );
        Some(format!("{data:?} of {cap:?}"))
    }
}

fn relink(header: &mut NextSegment, change: impl FnOnce(Link) -> Link) {
    header.link = change(Link::decode(header.link.get())).encode().into();
}

/// Gives a failure any syndrome, known or not, and a receive any source.
fn vary(entry: &mut [u8], rng: &mut Rng) {
    const PAST_THE_LAST_SYNDROME: u8 = 0x28;
    const OF_RELIABLE_DATAGRAMS: [u8; 5] = [0x03, 0x20, 0x21, 0x23, 0x24];
    edit(entry, |cqe: &mut Cqe| match cqe.error() {
        _ if cqe.owner == Cqe::ADAPTER_OWNS => {}
        Some(error) => {
            let (syndrome, vendor_syndrome) = (rng.u8(..PAST_THE_LAST_SYNDROME), rng.u8(..));
            if OF_RELIABLE_DATAGRAMS.contains(&syndrome) {
                return;
            }
            *cqe = ErrorCqe {
                syndrome,
                vendor_syndrome,
                ..error
            }
            .into();
        }
        None if cqe.is_send() => {}
        None => {
            (cqe.source_qpn, cqe.source_lid) = (rng.u32(..).into(), rng.u16(..).into());
            cqe.path = rng.u16(..).into();
        }
    });
}
