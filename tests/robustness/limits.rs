//! Sizes past a device's limits are refused at once, with the limit, before anything is made.

use std::fmt::Debug;

use uverbs::emulator::Emulator;
use uverbs::internal::prelude::*;
use uverbs::memory::Region;
use uverbs::{Context, Device, ErrorKind, Rc, Result};

use crate::MODELS;
use crate::interpose::{IOCTL, MMAP};

/// Checks that `attempt` is refused, for the size just past `limit` and for the largest, without
/// a command or a mapping.
#[track_caller]
fn refused<T: Debug>(context: &Context, limit: u32, mut attempt: impl FnMut(u32) -> Result<T>) {
    let commands = || Emulator::of(context.device()).map(|it| it.counters().commands());
    for size in [limit + 1, u32::MAX] {
        let before = commands();
        [&IOCTL, &MMAP]
            .into_iter()
            .for_each(|calls| calls.set(Some(0)));
        let outcome = attempt(size);
        let untouched = [IOCTL.take(), MMAP.take()] == [Some(0); 2] && commands() == before;
        let error = outcome.expect_err("a refusal");
        assert_eq!(error.kind(), ErrorKind::LimitExceeded, "{error}");
        assert!(error.to_string().contains(&limit.to_string()), "{error}");
        assert!(untouched, "{error}");
    }
}

fn oversize_queues_are_refused(context: &Context) -> Result<()> {
    let limits = context.attributes().raw().base;
    let (pd, mut cq) = (context.alloc_pd()?, context.create_cq(16)?);
    let qp = pd.qp_builder(&cq);
    refused(context, limits.max_cqe, |size| context.create_cq(size));
    refused(context, limits.max_cqe, |size| cq.resize(size));
    refused(context, limits.max_qp_wr, |size| {
        qp.clone().send_depth(size).build::<Rc>()
    });
    refused(context, limits.max_qp_wr, |size| {
        qp.clone().recv_depth(size).build::<Rc>()
    });
    refused(context, limits.max_sge, |size| {
        qp.clone().max_send_sge(size).build::<Rc>()
    });
    refused(context, limits.max_sge, |size| {
        qp.clone().max_recv_sge(size).build::<Rc>()
    });
    refused(context, limits.max_srq_wr, |size| pd.create_srq(size, 1));
    refused(context, limits.max_srq_sge, |size| pd.create_srq(1, size));
    let error = qp
        .max_inline(u32::MAX)
        .build::<Rc>()
        .expect_err("a refusal");
    assert_eq!(error.kind(), ErrorKind::LimitExceeded, "{error}");
    Ok(())
}

#[test]
fn oversize_queues_are_refused_with_the_limit() -> Result<()> {
    let mut contexts = MODELS.into_iter().map(|model| Emulator::new(model)?.open());
    contexts.try_for_each(|context| oversize_queues_are_refused(&context?))
}

#[test]
#[ignore = "needs the lab's kernel"]
fn oversize_queues_are_refused_with_the_kernels_limit() -> Result<()> {
    oversize_queues_are_refused(&Device::find("rxe0")?.open()?)
}

#[test]
fn sizes_that_overflow_are_refused() -> Result<()> {
    let context = Emulator::new(MODELS[0])?.open()?;
    let (pd, huge) = (context.alloc_pd()?, usize::MAX);
    let limit = context.attributes().raw().max_dm_size;
    refused(&context, limit as u32, |size| {
        context.alloc_dm(size as usize, 64)
    });
    for error in [
        Region::new(huge).err(),
        pd.alloc_buf(huge).err(),
        pd.alloc_pool(huge, 2).err(),
        pd.alloc_pool(2, huge).err(),
        pd.alloc_pool(1 << 33, 1 << 33).err(),
        context.alloc_dm(huge, 64).err(),
    ] {
        let error = error.expect("a refusal");
        assert!(
            matches!(
                error.kind(),
                ErrorKind::InvalidInput | ErrorKind::LimitExceeded
            ),
            "{error}"
        );
    }
    Ok(())
}
