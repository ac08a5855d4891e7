//! Arbitrary bytes as a program of safe calls on an emulated device.
//!
//! Any call may fail. None may panic or hang, no request may complete twice or on another queue
//! pair, and in the end every buffer and every object must be back.

use std::collections::HashMap;

use uverbs::emulator::Emulator;
use uverbs::internal::prelude::*;
use uverbs::memory::{Access, Pool, RKey, RemoteBuf, VolatileBuf};
use uverbs::{
    CompletionQueue, Context, ProtectionDomain, QueuePair, Request, Result, SharedReceiveQueue,
};
use uverbs_emulator::{Attachment, Config, Model};

const MODELS: [Model; 3] = [Model::Mlx5, Model::MthcaTavor, Model::MthcaArbel];
/// The most objects of one kind.
const MOST: usize = 6;

struct Program {
    qps: Vec<QueuePair>,
    srqs: Vec<SharedReceiveQueue>,
    cqs: Vec<CompletionQueue>,
    pool: Pool,
    target: VolatileBuf,
    pd: ProtectionDomain,
    context: Context,
    emulator: Emulator,
    /// The requests that may still complete, with their queue pair unless an SRQ has them.
    posted: HashMap<u64, Option<u32>>,
    cookies: u64,
}

fn pick<T>(items: &mut [T], choice: u8) -> Option<&mut T> {
    items.get_mut(usize::from(choice).checked_rem(items.len())?)
}

fn take<T>(items: &mut Vec<T>, choice: u8) -> Option<T> {
    Some(items.swap_remove(usize::from(choice).checked_rem(items.len())?))
}

impl Program {
    fn new(choice: u8) -> Result<Self> {
        let mut config = Config::new(MODELS[usize::from(choice) % MODELS.len()]);
        // This link never leaves the process.
        config.attachment = Attachment::InfiniBand;
        config.reuse_qp_numbers = true;
        config.inline = choice & 0x10 == 0;
        config.dynamic_uars = choice & 0x20 == 0;
        let emulator = Emulator::from_config(config)?;
        let context = emulator.open()?;
        let pd = context.alloc_pd()?;
        let rights = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        Ok(Self {
            qps: Vec::new(),
            srqs: Vec::new(),
            cqs: vec![context.create_cq(64)?],
            pool: pd.alloc_pool(64, 256)?,
            target: pd.alloc_volatile(512, rights | Access::LOCAL_WRITE)?,
            pd,
            context,
            emulator,
            posted: HashMap::new(),
            cookies: 0,
        })
    }

    fn create_qp(&mut self, a: u8, b: u8) -> Option<()> {
        let mut builder = self.pd.qp_builder(pick(&mut self.cqs, a)?);
        builder = builder
            .recv_cq(pick(&mut self.cqs, a >> 4)?)
            .max_inline((b & 0xf0).into());
        builder = builder
            .send_depth((b % 8).into())
            .recv_depth((b % 7).into());
        if let Some(srq) = pick(&mut self.srqs, b).filter(|_| a & 4 != 0) {
            builder = builder.srq(srq);
        }
        if a & 8 != 0 {
            builder = builder.scatter_to_cqe();
        }
        for _ in 0..2 {
            self.qps.push(builder.build().ok()?);
        }
        let last = self.qps.len() as u8 - 1;
        self.connect(last - 1, last)
    }

    fn connect(&mut self, a: u8, b: u8) -> Option<()> {
        for (from, to) in [(a, b), (b, a)] {
            let peer = pick(&mut self.qps, to)?.endpoint().ok()?;
            pick(&mut self.qps, from)?.connect(&peer).ok()?;
        }
        Some(())
    }

    fn send(&mut self, a: u8, b: u8, cookie: u64) -> Option<u32> {
        let (qp, mut buffer) = (pick(&mut self.qps, a)?, self.pool.get()?);
        let whole = self.target.remote(&self.pd).ok()?;
        let rkey = if a == u8::MAX {
            RKey::new(0)
        } else {
            whole.rkey()
        };
        let remote = RemoteBuf::new(whole.addr(), whole.len(), rkey);
        buffer.set_len(if b % 8 == 5 { 8 } else { b.into() }).ok()?;
        let request = match b % 8 {
            0 => {
                let inline = Request::send(&buffer[..]).cookie(cookie);
                return qp.post_send(inline).ok().map(|()| qp.number());
            }
            1 | 2 => Request::send(buffer),
            3 => Request::write_with_immediate(buffer, remote, 1),
            4 => Request::read(buffer, remote),
            5 => Request::fetch_add(buffer, remote, 1),
            _ => Request::write(buffer, remote).fenced(),
        };
        let request = if a & 0x40 == 0 {
            request
        } else {
            request.unsignaled()
        };
        qp.post_send(request.cookie(cookie))
            .ok()
            .map(|()| qp.number())
    }

    fn poll(&mut self, a: u8, most: usize) -> Option<()> {
        pick(&mut self.cqs, a)?.poll_each(most, |completion| {
            let qp = self.posted.remove(&completion.cookie());
            let qp = qp.unwrap_or_else(|| panic!("{completion:?} was not outstanding"));
            assert!(
                qp.is_none_or(|qp| qp == completion.qp_number()),
                "{completion:?}"
            );
        });
        Some(())
    }

    /// One call, or none if its object is missing.
    fn step(&mut self, [call, a, b]: [u8; 3]) -> Option<()> {
        self.cookies += 1;
        let cookie = self.cookies;
        match call % 64 {
            0 if self.cqs.len() < MOST => {
                let builder = self.context.cq_builder(b.into());
                let builder = if a % 2 == 0 {
                    builder.own_channel()
                } else {
                    builder
                };
                self.cqs.push(builder.build().ok()?);
            }
            1 if self.srqs.len() < MOST => {
                self.srqs.push(self.pd.create_srq((b % 16).into(), 1).ok()?)
            }
            2..6 if self.qps.len() < MOST => self.create_qp(a, b)?,
            6 if self.cqs.len() > 1 => drop(take(&mut self.cqs, a)),
            7 => drop(take(&mut self.srqs, a)?.close()),
            8 => drop(take(&mut self.qps, a)),
            9 => take(&mut self.qps, a)?.close().ok()?,
            10 => drop(take(&mut self.qps, a)?.split()),
            11 => pick(&mut self.qps, a)?.abort().ok()?,
            12 | 13 => {
                pick(&mut self.qps, a)?.reset().ok()?;
                pick(&mut self.qps, b)?.reset().ok()?;
                self.connect(a, b)?;
            }
            14 => pick(&mut self.cqs, a)?.resize(b.into()).ok()?,
            15 => pick(&mut self.cqs, a)?.arm().ok()?,
            16 => pick(&mut self.srqs, a)?
                .handle()
                .set_limit((b % 8).into())
                .ok()?,
            17 => drop(self.context.events().ok()?.try_next()),
            18 => self.emulator.raw().set_paused(a % 4 == 0),
            19 => self.emulator.set_port_up(a % 8 != 0),
            20 if (a, b % 4) == (0, 0) => self.emulator.remove(),
            21..26 => {
                pick(&mut self.srqs, a)?
                    .post(cookie, self.pool.get()?)
                    .ok()?;
                self.posted.insert(cookie, None);
            }
            26..36 => {
                let qp = pick(&mut self.qps, a)?;
                qp.post_recv(cookie, self.pool.get()?).ok()?;
                self.posted.insert(cookie, Some(qp.number()));
            }
            36..54 => {
                let qp = self.send(a, b, cookie)?;
                self.posted.insert(cookie, Some(qp));
            }
            _ => self.poll(a, (b % 16).into())?,
        }
        Some(())
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut program = || {
        std::iter::repeat_with(|| random.u8(..))
            .take(1500)
            .collect()
    };
    (0..90).map(|_| program()).collect()
}

pub(crate) fn check(input: &[u8]) {
    let Some((&choice, steps)) = input.split_first() else {
        return;
    };
    let mut program = Program::new(choice).expect("a device");
    for &step in steps.as_chunks().0 {
        program.step(step);
    }
    let (pool, emulator) = (program.pool.clone(), program.emulator.clone());
    drop(program);
    let free: Vec<_> = std::iter::from_fn(|| pool.get()).collect();
    assert_eq!(free.len(), pool.chunk_count());
    drop((free, pool));
    let left = emulator.raw().counters();
    assert_eq!((left.files, left.objects, left.pinned_bytes), (0, 0, 0));
}
