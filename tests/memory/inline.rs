//! Inline sends that the adapter can't take in the request go through bounce buffers.

use uverbs::memory::BufMut;
use uverbs::{ErrorKind, Request};

use crate::rig::{Link, PATIENCE, Rig};

const MESSAGES: usize = 10_000;
const ROUND: usize = 25;

fn compose(number: usize, lengths: (usize, usize), buffer: &mut [u8]) -> &[u8] {
    let message = &mut buffer[..lengths.0 + number * 7 % (lengths.1 - lengths.0 + 1)];
    message.fill(number as u8);
    message[..8].copy_from_slice(&(number as u64).to_le_bytes());
    message
}

/// Sends in rounds of one doorbell each, so that the stack buffer has been overwritten many times
/// before the adapter looks at any request.
fn overwritten_messages_arrive_intact(rig: &Rig, lengths: (usize, usize)) {
    let mut link = Link::with_inline(rig, lengths.1 as u32);
    let pool = rig.pd.alloc_pool(ROUND, lengths.1).unwrap();
    let mut stack = [0; 2048];
    for first in (0..MESSAGES).step_by(ROUND) {
        let round = first..first + ROUND;
        let mut batch = link.qp.send_queue().batch();
        for number in round.clone() {
            link.peer.post_recv(0, pool.get().unwrap()).unwrap();
            let request = Request::send(compose(number, lengths, &mut stack)).cookie(number as u64);
            batch
                .push(if number + 1 < round.end {
                    request.unsignaled()
                } else {
                    request
                })
                .unwrap();
            stack.fill(0xee);
        }
        batch.ring();
        assert_eq!(link.finish().unwrap().cookie(), round.end as u64 - 1);
        for number in round {
            let arrived: BufMut = link.peer_cq.wait(PATIENCE).unwrap().take().unwrap();
            assert_eq!(*arrived, *compose(number, lengths, &mut stack));
        }
    }
}

#[test]
fn a_device_that_inlines_nothing_takes_inline_sends() {
    overwritten_messages_arrive_intact(&Rig::configured(|config| config.inline = false), (8, 300));
}

#[test]
#[ignore = "needs a kernel with rxe0"]
fn kernel_rxe_takes_inline_sends_past_its_limit() {
    // rxe inlines at most 512 bytes.
    overwritten_messages_arrive_intact(&Rig::rxe(), (513, 1000));
}

#[test]
fn a_ring_is_made_only_where_the_device_inlines_too_little() {
    let rig = Rig::emulated();
    for (max_inline, rings) in [(200, 0), (2048, 1)] {
        let mut link = Link::with_inline(&rig, max_inline);
        assert_eq!(rig.emulator().counters().regions(), rings);
        let message = vec![3; link.qp.limits().max_inline as usize + 1];
        let refused = link.qp.post_send(Request::send(&message[..])).unwrap_err();
        assert_eq!(
            uverbs::Error::from(refused).kind(),
            ErrorKind::LimitExceeded
        );
        assert_eq!(link.send(&message[1..]), message[1..]);
    }
}
