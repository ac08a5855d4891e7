//! Queries, default choices and events, on emulated devices.

use std::collections::HashSet;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use uverbs::emulator::{Emulator, Faults, Model};
use uverbs::internal::prelude::*;
use uverbs::{
    AsyncEvent, Capabilities, ErrorKind, Gid, GidType, LinkLayer, Mtu, OdpOperations, PortState,
};
use uverbs::{ConnectOptions, DEFAULT_QKEY, Request, Ud};
use uverbs_emulator::Config;

use crate::{PATIENCE, absurd_answers, assert_refused, until};

fn mlx5(change: impl FnOnce(&mut Config)) -> Emulator {
    let mut config = Config::new(uverbs_emulator::Model::Mlx5);
    change(&mut config);
    Emulator::from_config(config).unwrap()
}

#[test]
fn every_model_opens_and_describes_itself() {
    for &model in Model::ALL {
        assert_eq!(model.to_string().parse::<Model>().unwrap(), model);
        let emulator = Emulator::builder(model)
            .infiniband()
            .mtu(Mtu::Bytes512)
            .build()
            .unwrap();
        let context = emulator.open().unwrap();
        let (attributes, limits) = (context.attributes(), emulator.raw().config().limits);
        assert_eq!(
            (attributes.max_qp(), attributes.max_cqe()),
            (limits.max_qp, limits.max_cqe)
        );
        assert!(attributes.capabilities().contains(Capabilities::ATOMICS));
        assert_eq!(attributes.odp().explicit(), model == Model::Mlx5);

        let port = context.default_port().unwrap();
        assert_eq!(
            (port.link_layer(), port.active_mtu()),
            (LinkLayer::InfiniBand, Mtu::Bytes512)
        );
        assert!(port.lid() != 0 && !port.requires_gid() && port.megabits_per_second() >= 10_000);
        let gid = context.default_gid(1).unwrap();
        assert_eq!((gid.index(), gid.gid_type()), (0, GidType::InfiniBand));
        assert_eq!(context.query_pkey(1, 0).unwrap(), 0xffff);

        drop(context);
        assert_eq!(
            (
                emulator.raw().counters().files,
                emulator.counters().objects()
            ),
            (0, 0)
        );
    }
}

#[test]
fn on_demand_paging_is_reported_as_offered() {
    let odp = |offered| {
        mlx5(|config| config.on_demand_paging = offered)
            .open()
            .unwrap()
            .attributes()
            .odp()
    };
    assert!(
        odp(true).implicit()
            && odp(true)
                .rc()
                .contains(OdpOperations::SEND | OdpOperations::READ)
    );
    assert!(!odp(false).explicit() && odp(false).rc().is_empty());
}

#[test]
fn the_default_gid_is_routable_roce_v2() {
    let context = mlx5(|config| config.full_gid_table = true).open().unwrap();
    let table = context.gid_table(1).unwrap();
    assert!(table[0].gid().is_link_local() && table[0].gid_type() == GidType::RoceV1);
    let default = context.default_gid(1).unwrap();
    assert_eq!((default.index(), default.gid_type()), (3, GidType::RoceV2));
    assert!(default.gid().to_ip().is_loopback());
    for entry in table {
        assert_eq!(context.query_gid(1, entry.index()).unwrap(), entry);
    }
}

#[test]
fn the_default_port_is_an_active_one() {
    let emulator = mlx5(|config| config.uncabled_first_port = true);
    let context = emulator.open().unwrap();
    assert_eq!(context.query_port(1).unwrap().state(), PortState::Down);
    assert_eq!(context.default_port().unwrap().number(), 2);

    emulator.set_port_up(false);
    let words = ["port 1 is down", "port 2 is down", "cable"];
    assert_refused(context.default_port(), ErrorKind::InvalidState, &words);
}

#[test]
fn a_bad_port_or_index_is_answered_with_what_there_is() {
    let context = mlx5(|_| ()).open().unwrap();
    let absent = ErrorKind::NotFound;
    for port in [0, 2, u8::MAX] {
        assert_refused(context.query_port(port), absent, &["its only port is 1"]);
        assert_refused(context.gid_table(port), absent, &["its only port is 1"]);
    }
    let len = context.query_port(1).unwrap().gid_table_len();
    for index in [len, u32::MAX] {
        let error = assert_refused(
            context.query_gid(1, index),
            absent,
            &[&format!("length is {len}")],
        );
        assert_eq!(error.raw_os_error(), Some(libc::EINVAL));
    }
    let error = assert_refused(context.query_gid(1, len - 1), absent, &["is empty"]);
    assert_eq!(error.raw_os_error(), Some(libc::ENODATA));
    assert_refused(
        context.query_pkey(1, u16::MAX),
        absent,
        &["P_Key index 65535"],
    );
}

#[test]
fn events_can_be_polled_awaited_or_watched() {
    let emulator = mlx5(|_| ());
    let events = emulator.open().unwrap().events().unwrap();
    let readable = |timeout: Duration| {
        let timeout = Timespec::try_from(timeout).unwrap();
        poll(&mut [PollFd::new(&events, PollFlags::IN)], Some(&timeout)).unwrap() == 1
    };
    assert_eq!(events.try_next().unwrap(), None);
    assert_refused(
        events.wait(Duration::from_millis(5)),
        ErrorKind::TimedOut,
        &["event"],
    );
    assert!(!readable(Duration::ZERO));

    emulator.set_port_up(false);
    assert!(readable(PATIENCE));
    assert_eq!(events.try_next().unwrap(), Some(AsyncEvent::PortDown(1)));

    let waiter = std::thread::spawn(move || events.wait(PATIENCE));
    emulator.set_port_up(true);
    assert_eq!(waiter.join().unwrap().unwrap(), AsyncEvent::PortActive(1));
}

#[test]
fn removal_gives_a_fatal_event_and_then_errors() {
    let emulator = mlx5(|_| ());
    let context = emulator.open().unwrap();
    let events = context.events().unwrap();
    emulator.remove();
    assert_eq!(events.wait(PATIENCE).unwrap(), AsyncEvent::DeviceFatal);
    assert_refused(events.wait(PATIENCE), ErrorKind::DeviceGone, &["removed"]);
    assert_refused(context.query_port(1), ErrorKind::DeviceGone, &["removed"]);
    assert!(emulator.open().is_err());
}

#[test]
fn one_failed_command_is_not_taken_for_removal() {
    let emulator = mlx5(|_| ());
    let context = emulator.open().unwrap();
    emulator.fail_command(1, libc::EIO).unwrap();
    context.query_port(1).unwrap();
    let error = assert_refused(context.query_port(1), ErrorKind::Other, &["query the port"]);
    assert_eq!(error.raw_os_error(), Some(libc::EIO));
    context.query_port(1).unwrap();
}

#[test]
fn counters_show_lost_packets_being_sent_again() {
    let emulator = mlx5(|_| ());
    let context = emulator.open().unwrap();
    let (pd, mut cq) = (context.alloc_pd().unwrap(), context.create_cq(256).unwrap());
    let mut qp = pd.create_qp(&cq).unwrap();
    // The retries must outlast any pause of this thread.
    let options = ConnectOptions::new().ack_timeout(Duration::from_secs(1));
    qp.connect_with(&qp.endpoint().unwrap(), &options).unwrap();

    emulator.set_faults(Faults::seeded(1).loss(1.0)).unwrap();
    qp.post_recv(0, ()).unwrap();
    qp.post_send(Request::send(())).unwrap();
    until(|| emulator.counters().packets_sent() > 0);
    assert_eq!(emulator.counters().packets_received(), 0);

    emulator.set_faults(Faults::default()).unwrap();
    until(|| cq.poll().is_some());
    let counters = emulator.counters();
    assert!(counters.packets_retransmitted() > 0 && counters.packets_received() > 0);
}

#[test]
fn impossible_faults_are_refused() {
    let emulator = mlx5(|_| ());
    for (faults, word) in [
        (Faults::default().loss(1.5), "loss is 1.5"),
        (Faults::default().duplication(-0.1), "duplication"),
        (Faults::default().reordering(f64::NAN), "reordering"),
        (Faults::default().delay(Duration::MAX), "delay"),
    ] {
        assert_refused(
            emulator.set_faults(faults),
            ErrorKind::InvalidInput,
            &[word],
        );
    }
    for errno in [-1, 0, 4096] {
        assert_refused(
            emulator.fail_command(0, errno),
            ErrorKind::InvalidInput,
            &["errno"],
        );
    }
}

#[test]
fn gids_and_mtus_convert_both_ways() {
    for text in [
        "fe80::1",
        "::ffff:169.254.0.1",
        "::ffff:192.0.2.1",
        "2001:db8::1",
    ] {
        let gid: Gid = text.parse().unwrap();
        assert_eq!(gid.to_string(), text);
        assert_eq!(
            (Gid::from(gid.octets()), Gid::from(gid.to_ip())),
            (gid, gid)
        );
        assert_eq!(
            gid.is_link_local(),
            text.contains("fe80") || text.contains("169")
        );
    }
    assert_refused(
        "gid\n".parse::<Gid>(),
        ErrorKind::InvalidInput,
        &["not a GID"],
    );

    for (code, bytes) in (1..).zip([256, 512, 1024, 2048, 4096]) {
        let mtu = Mtu::from_bytes(bytes).unwrap();
        assert_eq!((mtu.code(), Mtu::from_code(code)), (code, Some(mtu)));
    }
    assert_eq!((Mtu::from_bytes(1500), Mtu::from_code(0)), (None, None));
}

#[test]
fn absurd_answers_are_survived() {
    let mut random = fastrand::Rng::with_seed(1);
    absurd_answers::seeds()
        .iter()
        .for_each(|seed| absurd_answers::check(seed));
    for model in 0..Model::ALL.len() as u8 {
        let words = absurd_answers::run(&[model]).unwrap() as u16;
        assert!(words < absurd_answers::WORDS);
        let refusals = (0..words).filter(|&word| {
            let value = random.choice([0, 1 << 31, u32::MAX]).unwrap();
            absurd_answers::run(&absurd_answers::input(model, word, value)).is_err()
        });
        assert_ne!(refusals.count(), 0, "the lies went unheard");
    }
}

#[test]
#[allow(clippy::mutable_key_type, reason = "a handle's identity never changes")]
fn handles_are_equal_when_they_name_the_same_object() {
    let (one, other) = (mlx5(|_| ()), mlx5(|_| ()));
    let devices = HashSet::from([one.device(), one.device(), other.device()]);
    let context = one.open().unwrap();
    let contexts = HashSet::from([context.clone(), context.clone(), one.open().unwrap()]);
    let pd = context.alloc_pd().unwrap();
    let domains = HashSet::from([pd.clone(), pd, context.alloc_pd().unwrap()]);
    assert_eq!([devices.len(), contexts.len(), domains.len()], [2; 3]);
    assert_eq!(*context.device(), one.device());
}

#[test]
fn a_send_queue_keeps_few_of_the_addresses_that_it_is_done_with() {
    const DEPTH: u32 = 16;
    for model in [Model::Mlx5, Model::Efa] {
        let emulator = Emulator::new(model).unwrap();
        let context = emulator.open().unwrap();
        let (pd, mut cq) = (context.alloc_pd().unwrap(), context.create_cq(64).unwrap());
        // A context keeps what it made for its first queue pair.
        drop(pd.qp_builder(&cq).build::<Ud>().unwrap());
        let without_qp = emulator.counters().objects();
        let mut qp = pd.qp_builder(&cq).send_depth(DEPTH).build::<Ud>().unwrap();
        let address = qp.address_of(&qp.endpoint().unwrap()).unwrap();
        let without_addresses = emulator.counters().objects();
        for _ in 0..10 * DEPTH {
            let brief = pd.create_ah(&address).unwrap();
            let request = Request::send_to(b"x", &brief, qp.number(), DEFAULT_QKEY);
            qp.post_send(request).unwrap();
            drop(brief);
            let kept = emulator.counters().objects() - without_addresses;
            assert!(
                (1..=2 * u64::from(DEPTH) + 1).contains(&kept),
                "{model:?}: {kept}"
            );
            cq.wait(PATIENCE).unwrap().check().unwrap();
        }
        drop(qp);
        assert_eq!(emulator.counters().objects(), without_qp, "{model:?}");
    }
}
