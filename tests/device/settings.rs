//! The grammar of `UVERBS_EMULATE`, and the builder's side of it.

use std::time::Duration;

use uverbs::emulator::{Builder, Emulator, Faults, Model};
use uverbs::internal::parse_emulation;
use uverbs::{ErrorKind, GidType, LinkLayer, Mtu, Request, Ud};

use crate::assert_refused;

fn mlx5() -> Builder {
    Emulator::builder(Model::Mlx5)
}

#[test]
fn each_spelling_means_what_the_builder_says() {
    let at = |address: &str| mlx5().address(address.parse().unwrap());
    let faults = Faults::seeded(255)
        .loss(0.01)
        .duplication(0.5)
        .reordering(0.025);
    for (text, builder) in [
        (" MLX5 : InfiniBand ", mlx5().infiniband()),
        ("mlx5:link = IB", mlx5().infiniband()),
        ("mlx5:ib:roce", mlx5()),
        ("mlx5@::1", at("::1")),
        ("mlx5@[fd00::2]:roce", at("fd00::2")),
        ("mlx5@fd00::2:mtu=1K", at("fd00::2").mtu(Mtu::Bytes1024)),
        ("mlx5:mtu=512@127.0.0.9", at("127.0.0.9").mtu(Mtu::Bytes512)),
        ("mlx5:address=::ffff:127.0.0.9", at("::ffff:127.0.0.9")),
        (
            "mlx5:NAME=Mlx5_0:pci=3B:00.1:numa=1",
            mlx5()
                .name("Mlx5_0")
                .pci_address("0000:3b:00.1")
                .numa_node(1),
        ),
        (
            "mlx5:pcap=/a@2/B=.pcap:ib",
            mlx5().pcap("/a@2/B=.pcap").infiniband(),
        ),
        (
            "mlx5:inline=0:odp=False",
            mlx5().inline(false).on_demand_paging(false),
        ),
        (
            "mlx5:loss=1%:duplication=0.5:seed=0xFF:reordering=2.5 %:delay=2ms",
            mlx5().faults(faults.delay(Duration::from_millis(2))),
        ),
    ] {
        let parsed: Builder = text.parse().unwrap();
        assert_eq!(format!("{parsed:?}"), format!("{builder:?}"), "{text}");
    }
    for (list, count) in [("1", 1), (" False ", 0), ("mlx5,, mthca-tavor,", 2)] {
        assert_eq!(parse_emulation(list).unwrap().len(), count);
    }
}

#[test]
fn a_wrong_setting_is_answered_with_the_choices() {
    for (list, words) in [
        (
            "mlx5:infinibnd",
            &["\"infinibnd\"", "infiniband, roce", "mtu="][..],
        ),
        ("mlx5:speed=9", &["\"speed\"", "numa="]),
        ("mlx5:", &["not a setting"]),
        ("mlx5:name=a,mtu=1024", &["not a model", "colon"]),
        ("mlx5:mtu=1500", &["mtu", "1024", "\"1500\""]),
        ("mlx5:loss=5", &["loss", "0 to 1", "1%"]),
        ("mlx5:loss=nan", &["loss"]),
        ("mlx5:delay=2", &["delay", "2ms"]),
        ("mlx5:delay=-1s", &["delay"]),
        ("mlx5:pci=0:0:20.0", &["0000:3b:00.0"]),
        ("mlx5:numa=-1", &["numa"]),
        ("mlx5:odp=maybe", &["0 or 1"]),
        ("mlx5:name=../é", &["name", "letters"]),
        ("mlx5:name=a,mlx5:name=a", &["two devices"]),
        ("mthca-tavor:roce", &["InfiniBand only"]),
    ] {
        assert_refused(parse_emulation(list), ErrorKind::InvalidInput, words);
    }
    assert_refused(
        mlx5().pci_address("slot 3").build(),
        ErrorKind::InvalidInput,
        &["slot 3"],
    );
    assert_refused(
        mlx5().faults(Faults::default().loss(2.0)).build(),
        ErrorKind::InvalidInput,
        &["loss"],
    );
}

#[test]
fn the_device_is_what_its_settings_say() {
    let text = "mlx5:infiniband:name=ib0:mtu=2048:pci=3b:00.1:numa=1:loss=100%";
    let emulator = text.parse::<Builder>().unwrap().build().unwrap();
    let (device, context) = (emulator.device(), emulator.open().unwrap());
    assert_eq!((device.name(), device.numa_node()), ("ib0", Some(1)));
    assert_eq!(device.pci_address().unwrap(), "0000:3b:00.1");
    let port = context.default_port().unwrap();
    assert_eq!(
        (port.link_layer(), port.active_mtu()),
        (LinkLayer::InfiniBand, Mtu::Bytes2048)
    );

    let (pd, mut cq) = (context.alloc_pd().unwrap(), context.create_cq(512).unwrap());
    let mut qp = pd.qp_builder(&cq).build::<Ud>().unwrap();
    let itself = pd
        .create_ah(&qp.address_of(&qp.endpoint().unwrap()).unwrap())
        .unwrap();
    qp.post_send(Request::send_to(b"lost", &itself, qp.number(), 0))
        .unwrap();
    cq.wait(Duration::from_secs(60)).unwrap();
    let counters = emulator.counters();
    assert_eq!(
        (counters.packets_sent(), counters.packets_received()),
        (1, 0)
    );
}

#[test]
fn the_first_four_gids_are_the_address_and_have_an_interface() {
    let context = mlx5().build().unwrap().open().unwrap();
    let (table, default) = (
        context.gid_table(1).unwrap(),
        context.default_gid(1).unwrap(),
    );
    assert_eq!((table.len(), default.index()), (4, 0));
    for entry in table {
        let found = (entry.gid(), entry.gid_type(), entry.interface_index());
        assert_eq!(found, (default.gid(), GidType::RoceV2, Some(1)));
    }
}
