//! XRC: one connection to many shared receive queues.

use uverbs::memory::{Access, BufMut};
use uverbs::{AsyncEvent, CompletionQueue, ErrorKind, Operation, PostErrorKind, ProtectionDomain};
use uverbs::{QpState, Rc, Request, SharedReceiveQueue, Status, Xrc, XrcDomain, XrcTarget};

use crate::one_sided::exposed;
use crate::rig::{End, Feature, Rig, Side};
use crate::support::{buffer_of, connect, done, ends, fails_with, pattern, returned};

on_every_device!(
    each_message_reaches_the_queue_that_it_names,
    one_sided_requests_have_the_rights_of_the_queue_that_they_name,
    a_long_read_does_not_divert_the_send_behind_it,
    the_raw_level_sends_and_receives,
    a_queue_of_another_domain_is_out_of_reach,
    contexts_share_a_domain_and_its_target_by_a_file,
    a_targets_completions_outlive_it_and_its_number,
    misuse_is_explained,
);

/// A shared receive queue with a CQ of its own.
struct Inbox {
    srq: SharedReceiveQueue,
    cq: CompletionQueue,
    pd: ProtectionDomain,
    number: u32,
}

impl Inbox {
    fn new(side: &Side, domain: &XrcDomain, pd: &ProtectionDomain) -> Self {
        let cq = side.cq(64);
        let srq = domain.create_srq(pd, &cq, 4, 1).unwrap();
        let (pd, number) = (pd.clone(), srq.number().unwrap());
        Self {
            srq,
            cq,
            pd,
            number,
        }
    }

    fn offer(&mut self, cookie: u64, len: usize) {
        let room = self.pd.alloc_buf(len).unwrap();
        self.srq.post(cookie, room).unwrap();
    }
}

/// A domain on the second device, if that has XRC.
fn domain(rig: &Rig) -> Option<XrcDomain> {
    let domain = rig.b.context.create_xrc_domain();
    if rig.skips(Feature::Xrc) {
        assert_eq!(domain.unwrap_err().kind(), ErrorKind::Unsupported);
        let sender = rig.a.pd.qp_builder(&rig.a.cq(1)).build::<Xrc>();
        fails_with(sender, &["XRC"]);
        return None;
    }
    Some(domain.unwrap())
}

fn reach(rig: &Rig, domain: &XrcDomain) -> (End<Xrc>, XrcTarget) {
    let (sender, target) = (rig.a.end::<Xrc>(|qp| qp), domain.create_target().unwrap());
    target.connect(&sender.qp.endpoint().unwrap()).unwrap();
    sender.qp.connect(&target.endpoint().unwrap()).unwrap();
    (sender, target)
}

fn deliver(sender: &mut End<Xrc>, bytes: &[u8], srq: u32) {
    let request = Request::send(bytes).to_srq(srq);
    sender.qp.post_send(request).unwrap();
    done(&mut sender.cq, 0);
}

fn each_message_reaches_the_queue_that_it_names(rig: &Rig) {
    let Some(domain) = domain(rig) else { return };
    let other_pd = rig.b.context.alloc_pd().unwrap();
    let mut inboxes = [&rig.b.pd, &other_pd].map(|pd| Inbox::new(&rig.b, &domain, pd));
    let (mut sender, target) = reach(rig, &domain);
    // Many times round both rings, with messages of no, one and many packets.
    for (round, len) in (0..60).zip([0, 5, 100, 4097, 70_000].into_iter().cycle()) {
        let inbox = &mut inboxes[usize::from(round % 3 == 0)];
        let bytes = pattern(round, len);
        inbox.offer(round, 70_000);
        let request = Request::send_with_immediate(buffer_of(&rig.a.pd, &bytes), round as u32);
        sender
            .qp
            .post_send(request.to_srq(inbox.number).cookie(round))
            .unwrap();
        let mut came = done(&mut inbox.cq, round);
        assert_eq!(
            (came.qp_number(), came.immediate()),
            (target.number(), Some(round as u32))
        );
        assert!(came.take::<BufMut>().unwrap()[..] == bytes);
        done(&mut sender.cq, round);
    }
    for mut inbox in inboxes {
        assert!(inbox.cq.poll().is_none());
        inbox.offer(9, 8);
        assert_eq!(inbox.srq.close().unwrap().len(), 1);
    }
    target.close().unwrap();
    domain.close().unwrap();
}

fn one_sided_requests_have_the_rights_of_the_queue_that_they_name(rig: &Rig) {
    let Some(domain) = domain(rig) else { return };
    let mut inbox = Inbox::new(&rig.b, &domain, &rig.b.pd);
    let stranger = Inbox::new(&rig.b, &domain, &rig.b.context.alloc_pd().unwrap());
    let (End { mut qp, mut cq }, _target) = reach(rig, &domain);
    let ((memory, remote), srq) = (exposed(rig, 8), inbox.number);
    let room = || rig.a.pd.alloc_buf(8).unwrap();

    inbox.offer(1, 8);
    let forty = 40_u64.to_ne_bytes();
    let write = Request::write_with_immediate(&forty, remote, 7);
    qp.post_send(write.to_srq(srq)).unwrap();
    assert_eq!(done(&mut inbox.cq, 1).operation(), Operation::RecvWrite);
    done(&mut cq, 0);
    qp.post_send(Request::fetch_add(room(), remote, 2).to_srq(srq))
        .unwrap();
    assert_eq!(returned(&mut cq, 0)[..], 40_u64.to_ne_bytes());
    qp.post_send(Request::compare_swap(room(), remote, 42, 43).to_srq(srq))
        .unwrap();
    assert_eq!(returned(&mut cq, 0)[..], 42_u64.to_ne_bytes());
    qp.post_send(Request::read(room(), remote).to_srq(srq))
        .unwrap();
    assert_eq!(returned(&mut cq, 0)[..], 43_u64.to_ne_bytes());

    qp.post_send(Request::write(b"stranger", remote).to_srq(stranger.number))
        .unwrap();
    ends(&mut cq, 0, Status::RemoteAccess);
    assert_eq!(memory.to_vec(), 43_u64.to_ne_bytes());
}

fn a_long_read_does_not_divert_the_send_behind_it(rig: &Rig) {
    let Some(domain) = domain(rig) else { return };
    let library = Inbox::new(&rig.b, &domain, &rig.b.pd);
    let mut inbox = Inbox::new(&rig.b, &domain, &rig.b.context.alloc_pd().unwrap());
    let (mut sender, _target) = reach(rig, &domain);
    let (read, sent) = (pattern(1, 2 << 20), pattern(2, 300_000));
    let (source, remote) = exposed(rig, read.len());
    source.write_at(0, &read).unwrap();
    inbox.offer(3, sent.len());

    let fetch = Request::read(rig.a.pd.alloc_buf(read.len()).unwrap(), remote);
    let send = Request::send(buffer_of(&rig.a.pd, &sent));
    let mut batch = sender.qp.send_queue().batch();
    batch.push(fetch.to_srq(library.number).cookie(1)).unwrap();
    batch.push(send.to_srq(inbox.number).cookie(2)).unwrap();
    drop(batch);
    assert!(returned(&mut sender.cq, 1)[..] == read);
    assert!(returned(&mut inbox.cq, 3)[..] == sent);
}

fn the_raw_level_sends_and_receives(rig: &Rig) {
    let Some(domain) = domain(rig) else { return };
    let raw_cq = |side: &Side| {
        side.context
            .cq_builder(8)
            .raw()
            .own_channel()
            .build()
            .unwrap()
    };
    let (mut from, mut into) = (*b"by address and key", [0_u8; 18]);
    let register = |side: &Side, bytes: *mut u8| {
        // SAFETY: the registration is dropped before the bytes.
        unsafe { side.pd.reg_mr_raw(bytes, 18, Access::LOCAL_WRITE) }.unwrap()
    };
    let source = register(&rig.a, from.as_mut_ptr());
    let room = register(&rig.b, into.as_mut_ptr());
    let (mut sent, mut came) = (raw_cq(&rig.a), raw_cq(&rig.b));
    let mut srq = domain.create_srq(&rig.b.pd, &came, 4, 1).unwrap();
    let mut sender = rig.a.pd.qp_builder(&sent).build::<Xrc>().unwrap();
    let target = rig
        .b
        .pd
        .qp_builder(&came)
        .build_xrc_target(&domain)
        .unwrap();
    target.connect(&sender.endpoint().unwrap()).unwrap();
    sender.connect(&target.endpoint().unwrap()).unwrap();

    let request = Request::send(source.sge(0..18).unwrap()).to_srq(srq.number().unwrap());
    // SAFETY: the memory outlives the queues, and is read only after the completion.
    unsafe {
        srq.post(2, room.sge(0..18).unwrap()).unwrap();
        sender.post_send(request.cookie(1)).unwrap();
        done(&mut sent, 1);
        assert_eq!(done(&mut came, 2).byte_len(), 18);
        assert_eq!(&(&raw const into).read_volatile(), b"by address and key");
    }
}

fn a_queue_of_another_domain_is_out_of_reach(rig: &Rig) {
    let Some(domain) = domain(rig) else { return };
    let elsewhere = rig.b.context.create_xrc_domain().unwrap();
    let mut inbox = Inbox::new(&rig.b, &elsewhere, &rig.b.pd);
    inbox.offer(1, 8);
    let (mut sender, target) = reach(rig, &domain);
    sender
        .qp
        .post_send(Request::send(b"lost").to_srq(inbox.number))
        .unwrap();
    ends(&mut sender.cq, 0, Status::RemoteInvalidRequest);
    rig.b.expect_event(AsyncEvent::QpRequestError(target.id()));
    assert_eq!(target.query().unwrap().state(), QpState::Error);
    assert!(inbox.cq.poll().is_none());
}

fn contexts_share_a_domain_and_its_target_by_a_file(rig: &Rig) {
    if rig.skips(Feature::Xrc) {
        return;
    }
    let file = tempfile::tempfile().unwrap();
    let second = Side::new(rig.b.context.device().open().unwrap());
    let [first_view, domain] =
        [&rig.b, &second].map(|side| side.context.open_xrc_domain(&file).unwrap());
    let (mut sender, target) = reach(rig, &first_view);
    let mut inbox = Inbox::new(&second, &domain, &second.pd);
    let (number, opened) = (
        target.number(),
        domain.open_target(target.number()).unwrap(),
    );
    target.close().unwrap();
    first_view.close().unwrap();

    inbox.offer(1, 8);
    deliver(&mut sender, b"shared", inbox.number);
    assert_eq!(&returned(&mut inbox.cq, 1)[..], b"shared");
    assert_eq!(opened.query().unwrap().state(), QpState::ReadyToSend);
    opened.close().unwrap();
    fails_with(domain.open_target(number), &["no target"]);
}

fn a_targets_completions_outlive_it_and_its_number(rig: &Rig) {
    let Some(domain) = domain(rig) else { return };
    let mut inbox = Inbox::new(&rig.b, &domain, &rig.b.pd);
    let (mut sender, target) = reach(rig, &domain);
    inbox.offer(1, 8);
    deliver(&mut sender, b"early", inbox.number);
    target.close().unwrap();

    // The emulator gives it the target's number.
    let mut heir = rig.b.pd.qp_builder(&inbox.cq).build::<Rc>().unwrap();
    let mut client = rig.a.end::<Rc>(|qp| qp);
    connect(&heir, &client.qp);
    heir.post_recv(2, rig.b.pd.alloc_buf(8).unwrap()).unwrap();
    client.qp.post_send(Request::send(b"late")).unwrap();
    assert_eq!(&returned(&mut inbox.cq, 1)[..], b"early");
    assert_eq!(&returned(&mut inbox.cq, 2)[..], b"late");
}

fn misuse_is_explained(rig: &Rig) {
    let Some(domain) = domain(rig) else { return };
    let inbox = Inbox::new(&rig.b, &domain, &rig.b.pd);
    let (End { mut qp, .. }, _target) = reach(rig, &domain);
    for request in [
        Request::send(b"where"),
        Request::send(b"there").to_srq(1 << 24),
    ] {
        assert_eq!(
            qp.post_send(request).unwrap_err().kind(),
            PostErrorKind::NoSrqNumber
        );
    }
    assert_eq!(
        qp.post_recv(0, ()).unwrap_err().kind(),
        PostErrorKind::NoSlots
    );

    let on_the_queue = || rig.b.pd.qp_builder(&inbox.cq).srq(&inbox.srq);
    fails_with(on_the_queue().build::<Rc>(), &["XRC domain"]);
    fails_with(on_the_queue().build::<Xrc>(), &["only sends"]);
    fails_with(
        domain.create_srq(&rig.a.pd, &inbox.cq, 4, 1),
        &["protection domain"],
    );
    assert_eq!(rig.b.pd.create_srq(4, 1).unwrap().number(), None);
    assert_eq!(domain.close().unwrap_err().kind(), ErrorKind::Busy);
}
