//! What iWARP does in its own way, and what it says of all that it lacks.

use uverbs::Request;
use uverbs::memory::{RKey, RemoteBuf};

use crate::rig::End;
use crate::support::{done, is_iwarp};

/// Returns once the peer has taken all that `end` has sent. On iWARP a completion doesn't show
/// that, but the answer to a read does.
pub(crate) fn await_arrival(end: &mut End) {
    if is_iwarp(end.qp.pd().context()) {
        let nothing = RemoteBuf::new(0, 0, RKey::new(0));
        end.qp
            .post_send(Request::read::<uverbs::Safe>((), nothing))
            .unwrap();
        done(&mut end.cq, 0);
    }
}

mod kernel_on_siw {
    use uverbs::memory::{Access, BufMut, Region};
    use uverbs::{
        Address, Buffers, ErrorKind, Operation, PostErrorKind, QpState, Rc, Request, Status, Uc,
        Ud, cm,
    };

    use super::await_arrival;
    use crate::one_sided::exposed;
    use crate::rig::{Kind, Rig};
    use crate::support::{
        PATIENCE, buffer_of, done, ends, eventually, fails_with, next, pattern, returned,
    };

    const UNSUPPORTED: &str = "not supported on this device";

    #[test]
    #[ignore = "needs siw"]
    fn connecting_by_hand_says_to_use_cm() {
        let rig = Rig::new(Kind::Kernel);
        let end = rig.a.end::<Rc>(|qp| qp);
        let refused = end.qp.connect(&end.qp.endpoint().unwrap());
        let error = fails_with(refused, &[UNSUPPORTED, "uverbs::cm"]);
        assert_eq!(error.kind(), ErrorKind::Unsupported);
    }

    #[test]
    #[ignore = "needs siw"]
    fn what_it_lacks_is_refused_and_leaves_the_connection_working() {
        let rig = Rig::new(Kind::Kernel);
        let (mut a, _b) = rig.pair();
        let (pd, (_memory, remote)) = (&rig.a.pd, exposed(&rig, 16));
        fails_with(pd.qp_builder(&a.cq).build::<Uc>(), &[UNSUPPORTED]);
        fails_with(pd.qp_builder(&a.cq).build::<Ud>(), &[UNSUPPORTED]);
        let gid = rig.a.context.default_gid(1).unwrap().gid();
        fails_with(pd.create_ah(&Address::new(1).gid(gid, 0)), &[UNSUPPORTED]);
        fails_with(a.qp.reset(), &[UNSUPPORTED, "make a new one"]);

        let room = || pd.alloc_buf(8).unwrap();
        let word = remote.slice(..8).unwrap();
        let rooms = Buffers::from_iter([room(), room()]);
        let refusals = [
            a.qp.post_send(Request::send_with_immediate((), 1))
                .unwrap_err()
                .kind(),
            a.qp.post_send(Request::write_with_immediate((), word, 1))
                .unwrap_err()
                .kind(),
            a.qp.post_send(Request::fetch_add(room(), word, 1))
                .unwrap_err()
                .kind(),
            a.qp.post_send(Request::read(rooms, remote))
                .unwrap_err()
                .kind(),
            a.qp.post_send(Request::read(room(), word).fenced())
                .unwrap_err()
                .kind(),
            a.qp.post_send(Request::send_with_invalidate(b"inline", word.rkey()))
                .unwrap_err()
                .kind(),
        ];
        assert_eq!(refusals, [PostErrorKind::Unsupported; 6]);
        await_arrival(&mut a);
    }

    #[test]
    #[ignore = "needs siw"]
    fn writes_land_before_a_later_message() {
        let rig = Rig::new(Kind::Kernel);
        let (mut a, mut b) = rig.pair();
        let ((target, remote), bytes) = (exposed(&rig, 300_003), pattern(1, 300_000));
        b.qp.post_recv(1, ()).unwrap();
        let large = Request::write(buffer_of(&rig.a.pd, &bytes), remote.slice(3..).unwrap());
        a.qp.post_send(large.unsignaled()).unwrap();
        // The buffer is the caller's again, so this must not reach the peer.
        returned(&mut a.cq, 0).fill(0);
        a.qp.post_send(Request::write(b"tag", remote)).unwrap();
        a.qp.post_send(Request::send(())).unwrap();
        done(&mut b.cq, 1);
        assert!(target.to_vec() == [&b"tag"[..], &bytes].concat());
    }

    #[test]
    #[ignore = "needs siw"]
    fn a_send_completes_after_the_read_before_it() {
        const LEN: usize = 2 << 20;
        let rig = Rig::new(Kind::Kernel);
        let (mut a, mut b) = rig.pair();
        let ((source, remote), bytes) = (exposed(&rig, LEN), pattern(2, LEN));
        source.write_at(0, &bytes).unwrap();
        for signaled in [true, false] {
            b.qp.post_recv(0, ()).unwrap();
            let read = Request::read(rig.a.pd.alloc_buf(LEN).unwrap(), remote).cookie(1);
            let mut batch = a.qp.send_queue().batch();
            batch
                .push(if signaled { read } else { read.unsignaled() })
                .unwrap();
            batch.push(Request::send(()).cookie(2)).unwrap();
            batch.ring();
            assert!(returned(&mut a.cq, 1)[..] == bytes);
            done(&mut a.cq, 2);
        }
    }

    #[test]
    #[ignore = "needs siw"]
    fn a_solicited_message_wakes_a_solicited_wait() {
        let rig = Rig::new(Kind::Kernel);
        let (mut a, mut b) = rig.pair();
        b.qp.post_recv(1, ()).unwrap();
        b.cq.arm_solicited().unwrap();
        a.qp.post_send(Request::send(()).solicited()).unwrap();
        assert_eq!(b.cq.channel().unwrap().wait(PATIENCE).unwrap(), b.cq.id());
    }

    #[test]
    #[ignore = "needs siw"]
    fn a_write_without_the_right_ends_the_connection_and_changes_nothing() {
        let rig = Rig::new(Kind::Kernel);
        let (mut a, _b) = rig.pair();
        let mut region = Region::new(4096).unwrap();
        rig.b.pd.reg_mr(&region, Access::REMOTE_READ).unwrap();
        let read_only = region.buf_mut().unwrap();
        a.qp.post_recv(1, rig.a.pd.alloc_buf(8).unwrap()).unwrap();
        let write = Request::write(b"oops", read_only.remote(&rig.b.pd).unwrap());
        a.qp.post_send(write.unsignaled()).unwrap();
        assert_eq!(ends(&mut a.cq, 1, Status::Flushed).into_buffers().len(), 1);
        assert!(read_only[..] == [0; 4096]);
    }

    #[test]
    #[ignore = "needs siw"]
    fn a_message_longer_than_the_receive_fails_it() {
        let rig = Rig::new(Kind::Kernel);
        let (mut a, mut b) = rig.pair();
        b.qp.post_recv(1, rig.b.pd.alloc_buf(4).unwrap()).unwrap();
        a.qp.post_send(Request::send(b"too long")).unwrap();
        let mut failed = next(&mut b.cq);
        assert_eq!((failed.cookie(), failed.operation()), (1, Operation::Recv));
        assert!(failed.check().is_err() && failed.take::<BufMut>().unwrap().is_empty());
    }

    #[test]
    #[ignore = "needs siw"]
    fn an_abort_returns_the_buffers_at_both_ends() {
        let rig = Rig::new(Kind::Kernel);
        let (mut a, mut b) = rig.pair();
        a.qp.post_recv(1, rig.a.pd.alloc_buf(8).unwrap()).unwrap();
        b.qp.post_recv(2, rig.b.pd.alloc_buf(8).unwrap()).unwrap();
        a.qp.abort().unwrap();
        for (end, cookie) in [(&mut a, 1), (&mut b, 2)] {
            assert_eq!(
                ends(&mut end.cq, cookie, Status::Flushed)
                    .into_buffers()
                    .len(),
                1
            );
            eventually(|| end.qp.query().unwrap().state() == QpState::Error);
            assert!(end.cq.poll().is_none());
        }
    }

    #[test]
    #[ignore = "needs siw"]
    fn private_data_rejection_and_disconnection_travel() {
        let rig = Rig::new(Kind::Kernel);
        let options = cm::Options::new().timeout(PATIENCE);
        let mut listener = options.listen("192.0.2.1:0").unwrap();
        let address = listener.local_addr();
        let [a, refused, unheard] = [(); 3].map(|()| rig.a.end::<Rc>(|qp| qp));
        let ask = |qp, data| options.resolve(address).unwrap().start(qp, data);

        let asking = ask(&refused.qp, b"old").unwrap();
        listener.wait(PATIENCE).unwrap().reject(b"too old").unwrap();
        let error = asking.wait().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Rejected);
        assert_eq!(error.private_data().unwrap()[..8], *b"too old\0");

        let (asking, b) = (ask(&a.qp, b"new").unwrap(), rig.b.end::<Rc>(|qp| qp));
        let incoming = listener.wait(PATIENCE).unwrap();
        assert_eq!(incoming.private_data(), [&b"new"[..], &[0; 53]].concat());
        let mut accepted = incoming.accept(&b.qp, b"welcome").unwrap();
        let connection = asking.wait().unwrap();
        assert_eq!(
            connection.private_data(),
            [&b"welcome"[..], &[0; 189]].concat()
        );
        assert_eq!(accepted.private_data().len(), 56);
        drop(connection);
        accepted.wait_disconnected(PATIENCE).unwrap();

        drop(listener);
        let nobody = options.resolve(address).unwrap().connect(&unheard.qp, b"");
        assert_eq!(nobody.unwrap_err().kind(), ErrorKind::Rejected);
    }
}
