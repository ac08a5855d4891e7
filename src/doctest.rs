//! Set-up that the examples in the documentation share.

use crate::emulator::{Emulator, Model};
use crate::memory::Pool;
use crate::{CompletionQueue, QueuePair, Result};

/// One end of a connection.
#[derive(Debug)]
pub struct End {
    pub qp: QueuePair,
    pub cq: CompletionQueue,
}

/// Buffers, and two connected ends in one domain of an emulated adapter.
pub fn pair() -> Result<(Pool, End, End)> {
    let context = Emulator::new(Model::Mlx5)?.open()?;
    let pd = context.alloc_pd()?;
    let end = || -> Result<End> {
        let cq = context.cq_builder(256).own_channel().build()?;
        let qp = pd.create_qp(&cq)?;
        Ok(End { qp, cq })
    };
    let (a, b) = (end()?, end()?);
    a.qp.connect(&b.qp.endpoint()?)?;
    b.qp.connect(&a.qp.endpoint()?)?;
    Ok((pd.alloc_pool(16, 4096)?, a, b))
}
