//! Writes one buffer to several peers at once, through two devices, without copying it.

use uverbs::memory::{Access, Region};
use uverbs::{Request, devices};

const PEERS_PER_DEVICE: usize = 3;
const LEN: usize = 64 << 10;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut contexts = devices()?.into_iter().filter_map(|it| it.open().ok());
    let (Some(first), Some(second)) = (contexts.next(), contexts.next()) else {
        return Err("this needs two devices: try UVERBS_EMULATE=mlx5,mlx5".into());
    };
    let domains = [first.alloc_pd()?, second.alloc_pd()?];

    // One allocation, with a registration on each device.
    let mut region = Region::new(LEN)?;
    for pd in &domains {
        pd.reg_mr(&region, Access::empty())?;
    }
    let mut weights = region.buf_mut()?;
    (weights.iter_mut().zip((0..251).cycle())).for_each(|(byte, value)| *byte = value);
    let weights = weights.freeze();

    let (mut links, mut cqs) = (Vec::new(), Vec::new());
    for (ours, theirs) in domains.iter().zip(domains.iter().rev()) {
        let (cq, their_cq) = (
            ours.context().create_cq(16)?,
            theirs.context().create_cq(16)?,
        );
        for _ in 0..PEERS_PER_DEVICE {
            let (mut qp, peer) = (ours.create_qp(&cq)?, theirs.create_qp(&their_cq)?);
            qp.connect(&peer.endpoint()?)?;
            peer.connect(&qp.endpoint()?)?;
            let inbox = theirs.alloc_volatile(LEN, Access::REMOTE_WRITE)?;
            // The clone is of the handle. The queue finds the key for its own device.
            qp.post_send(Request::write(weights.clone(), inbox.remote(theirs)?))?;
            links.push((qp, peer, inbox));
        }
        cqs.push(cq);
    }

    for cq in &mut cqs {
        (0..PEERS_PER_DEVICE).try_for_each(|_| cq.wait(None)?.check())?;
    }
    assert!(
        links
            .iter()
            .all(|(.., inbox)| inbox.to_vec() == weights[..])
    );
    println!("{} peers have the same {LEN} bytes", links.len());
    Ok(())
}
