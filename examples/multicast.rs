//! Sends one datagram to every member of a multicast group, over RoCE.

use std::time::Duration;

use uverbs::memory::BufMut;
use uverbs::{Address, DEFAULT_QKEY, GRH_LEN, MULTICAST_QP_NUMBER, Request, Ud, devices};

const MEMBERS: u64 = 3;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut contexts = devices()?.into_iter().filter_map(|it| it.open().ok());
    let (Some(first), Some(second)) = (contexts.next(), contexts.next()) else {
        return Err("this needs two devices: try UVERBS_EMULATE=mlx5,mlx5".into());
    };
    let group = "::ffff:239.1.2.3".parse()?;

    let (pd, mut arrivals) = (second.alloc_pd()?, second.create_cq(16)?);
    let mut members = Vec::new();
    for number in 0..MEMBERS {
        let mut member = pd.qp_builder(&arrivals).build::<Ud>()?;
        member.attach_multicast(group, 0)?;
        member.post_recv(number, pd.alloc_buf(GRH_LEN + 64)?)?;
        members.push(member);
    }

    let (pd, cq) = (first.alloc_pd()?, first.create_cq(16)?);
    let port = first.default_port()?.number();
    let source = first.default_gid(port)?.index();
    let everyone = pd.create_ah(&Address::new(port).gid(group, source.try_into()?))?;
    let mut sender = pd.qp_builder(&cq).build::<Ud>()?;
    sender.post_send(Request::send_to(
        b"news",
        &everyone,
        MULTICAST_QP_NUMBER,
        DEFAULT_QKEY,
    ))?;

    for _ in 0..MEMBERS {
        // Datagrams may be lost, so a real receiver does not wait for ever either.
        let mut completion = arrivals.wait(Duration::from_secs(60))?;
        completion.check()?;
        let datagram: BufMut = completion.take().expect("each receive has a buffer");
        assert_eq!(&datagram[GRH_LEN..], b"news");
        println!("member {} has the news", completion.cookie());
    }
    Ok(())
}
