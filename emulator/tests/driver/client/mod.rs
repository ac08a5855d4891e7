//! A client of raw commands, and what it makes of arbitrary bytes: commands, ring contents and
//! doorbells for a device that is in full use.
//!
//! The device is confined to the rig's arena, and its link never leaves the process. It must not
//! panic or hang, and closing the file must leave nothing behind.

pub(crate) mod objects;
pub(crate) mod rig;

use uverbs_abi::ioctl::Message;
use uverbs_abi::ioctl::method::{self, async_event_alloc, invoke_write};
use uverbs_abi::mlx5::wqe::{Data, Opcode, RemoteAddress};
use uverbs_abi::verbs::{
    AccessFlags, AllocMw, AttachMcast, ExQueryDevice, ModifySrq, QpType, QueryQp, ReregMr,
    ResizeCq, Sge, WriteOpcode,
};
use zerocopy::IntoBytes;

use objects::Queue;
use rig::Rig;

/// The input, which reads as zeros past its end.
struct Tape<'a>(&'a [u8]);

impl<'a> Tape<'a> {
    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(length.min(self.0.len()));
        self.0 = rest;
        taken
    }

    fn byte(&mut self) -> u8 {
        self.take(1).first().copied().unwrap_or(0)
    }

    fn some(&mut self, most: u8) -> &'a [u8] {
        let length = self.byte() % most;
        self.take(length.into())
    }

    fn below(&mut self, end: usize) -> usize {
        usize::from(u16::from_le_bytes([self.byte(), self.byte()])) % end
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }
}

struct Scene {
    rig: Rig,
    queues: Vec<Queue>,
    buffer: Data,
}

impl Scene {
    /// Makes one of everything, so that the rig's history has a request of each kind to vary.
    fn new() -> Self {
        let mut rig = Rig::new(|config| config.key_seed = Some(0));
        let (pd, start) = (rig.pd(), rig.pages(1));
        let cq = rig.cq(None, |_| ()).expect("a CQ");
        let srq = rig.srq(pd, 7, |_| ()).expect("an SRQ");
        let rights = AccessFlags::from_bits_retain((AccessFlags::MW_BIND.bits() << 1) - 1);
        let mr = rig.register(pd, start, 4096, rights).expect("a region");
        let paged = rig.register(pd, 0, u64::MAX, rights | AccessFlags::ON_DEMAND);
        let mut queues = vec![cq, srq];
        for (kind, srq) in [
            (QpType::Rc, None),
            (QpType::Uc, Some(srq)),
            (QpType::Ud, None),
        ] {
            let qp = rig.qp(kind, (pd, cq, srq), |_| ()).expect("a QP");
            rig.connect(qp, kind);
            queues.push(qp);
        }
        let (qp_handle, mr_handle) = (queues[4].handle, mr.mr_handle);
        let range = Sge {
            addr: start,
            length: 1,
            lkey: paged.expect("a region").lkey,
        };
        // Whether these succeed doesn't matter.
        let _ = rig.write(AllocMw {
            pd_handle: pd,
            mw_type: 2,
            ..AllocMw::default()
        });
        let _ = rig.write(ReregMr {
            mr_handle,
            start,
            length: 1,
            ..ReregMr::default()
        });
        let _ = rig.write(AttachMcast {
            gid: [0xff; 16],
            qp_handle,
            mlid: 0xc001,
            reserved: 0,
        });
        let _ = rig.write(QueryQp {
            qp_handle,
            ..QueryQp::default()
        });
        let _ = rig.write(ModifySrq {
            srq_handle: srq.handle,
            ..ModifySrq::default()
        });
        let _ = rig.write(ResizeCq {
            cq_handle: cq.handle,
            cqe: 1,
            response: 0,
        });
        let _ = rig.write(ExQueryDevice::default());
        let _ = rig.advise(pd, 0, true, range);
        let _ = rig.device_memory(64);
        let buffer = Data::new(start, 64, mr.lkey);
        Self {
            rig,
            queues,
            buffer,
        }
    }

    /// Submits a request, unless it would open a descriptor, which nobody would close.
    fn submit(&self, mut request: Vec<u8>) {
        let opens = Message::parse(&request).is_ok_and(|message| {
            let command = message
                .attr(invoke_write::WRITE_CMD)
                .and_then(|attr| attr.number());
            message.method() == async_event_alloc::ID
                || command == Some(WriteOpcode::CreateCompChannel.raw().into())
        });
        if !opens {
            let _ = self.rig.submit(&mut request);
        }
    }

    /// Repeats an earlier request with some of its bytes changed, or of those that it points to.
    fn vary(&self, tape: &mut Tape<'_>) {
        let mut request = tape.pick(&self.rig.history);
        let message = Message::parse(&request).expect("a request");
        let attr = tape.pick(&message.attrs().collect::<Vec<_>>());
        let patch = tape.some(9);
        if usize::from(attr.len) > size_of::<u64>() && !tape.byte().is_multiple_of(4) {
            self.rig
                .store(attr.data + tape.below(attr.len.into()) as u64, patch);
        } else {
            let at = tape.below(request.len());
            request[at..]
                .iter_mut()
                .zip(patch)
                .for_each(|(byte, new)| *byte = *new);
        }
        self.submit(request);
    }

    fn post(&self, tape: &mut Tape<'_>) {
        let Some(opcode) = Opcode::from_code(tape.byte() % 0x28) else {
            return;
        };
        let remote = RemoteAddress::new(self.buffer.addr.get(), self.buffer.lkey.get());
        let noise = tape.some(u8::MAX);
        let choices = [remote.as_bytes(), self.buffer.as_bytes(), noise, &[]];
        let segments = [
            tape.pick(&choices),
            tape.pick(&choices),
            tape.pick(&choices),
        ];
        self.rig.post(
            tape.pick(&self.queues[2..]),
            opcode,
            remote.rkey.get(),
            &segments,
        );
    }

    fn destroy(&mut self, tape: &mut Tape<'_>) {
        let destroys = method::ALL
            .iter()
            .filter(|spec| spec.name.starts_with("destroy"));
        let spec = tape.pick(&destroys.collect::<Vec<_>>());
        let _ = self.rig.destroy(spec, tape.below(16) as u32);
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let noise = |seed| {
        let mut input = vec![0; 4096];
        fastrand::Rng::with_seed(seed).fill(&mut input);
        input
    };
    (0..100).map(noise).collect()
}

/// Plays `input` as a program of such steps.
pub(crate) fn check(input: &[u8]) {
    let (mut scene, mut tape) = (Scene::new(), Tape(input));
    while !tape.0.is_empty() {
        let (rig, queue) = (&scene.rig, tape.pick(&scene.queues));
        let page = (tape.below(1 << 12) * rustix::param::page_size()) as u64;
        match tape.byte() % 16 {
            0 => scene.submit(tape.some(u8::MAX).to_vec()),
            1 => rig.store(queue.ring + tape.below(1 << 10) as u64, tape.some(64)),
            2 => rig.store(queue.record + tape.below(8) as u64, tape.some(4)),
            3 => {
                let value = uverbs_abi::verbs::read_extensible(tape.take(8));
                rig.file
                    .mmio_write(queue.uar + tape.below(1 << 7) as u64 * 32, value);
            }
            4 => drop(rig.file.mmap(page, tape.below(1 << 13))),
            5 => scene.destroy(&mut tape),
            6..10 => scene.post(&mut tape),
            _ => scene.vary(&mut tape),
        }
    }
    let device = scene.rig.device.clone();
    drop(scene);
    let left = device.counters();
    assert_eq!(
        (left.files, left.objects, left.regions, left.pinned_bytes),
        (0, 0, 0, 0)
    );
}
