//! The `serde` forms. Programs store them, so these texts must always read.

use serde_json::{from_str, json, to_string, to_value};
use uverbs::emulator::{Emulator, Model};
use uverbs::memory::{RKey, RemoteBuf};
use uverbs::{Endpoint, Mtu};

const ENDPOINT: &str =
    r#"{"gid":"::ffff:192.0.2.1","lid":7,"qp_number":256,"psn":99,"mtu":1024,"read_depth":16}"#;

#[test]
fn what_goes_to_a_peer_reads_back() {
    let endpoint = Endpoint::new("192.0.2.1".parse().unwrap(), 7, 256, 99);
    let endpoint = endpoint.with_mtu(Mtu::Bytes1024).with_read_depth(16);
    assert_eq!(to_string(&endpoint).unwrap(), ENDPOINT);
    assert_eq!(from_str::<Endpoint>(ENDPOINT).unwrap(), endpoint);

    let text = r#"{"addr":18446744073709547520,"len":4096,"rkey":7}"#;
    let remote = RemoteBuf::new(u64::MAX - 4095, 4096, RKey::new(7));
    assert_eq!(to_string(&remote).unwrap(), text);
    assert_eq!(from_str::<RemoteBuf>(text).unwrap(), remote);
}

#[test]
fn a_wrong_endpoint_is_refused_with_the_reason() {
    for (right, wrong, reason) in [
        ("1024", "1000", "1000 is no MTU"),
        ("256", "16777216", "more than 24 bits"),
        ("192.0.2.1", "home", "not a GID"),
        ("psn", "sn", "missing field `psn`"),
    ] {
        let error = from_str::<Endpoint>(&ENDPOINT.replace(right, wrong)).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn attributes_are_written_under_their_accessors_names() {
    let context = Emulator::new(Model::Mlx5).unwrap().open().unwrap();
    let device = to_value(context.attributes()).unwrap();
    assert_eq!(device["max_qp"], context.attributes().max_qp());
    assert!(
        device["capabilities"]
            .as_array()
            .unwrap()
            .contains(&json!("ATOMICS"))
    );
    assert_eq!(device["odp"]["implicit"], true);
    let port = to_value(context.query_port(1).unwrap()).unwrap();
    assert_eq!(
        (&port["state"], &port["link_layer"]),
        (&json!("active"), &json!("Ethernet"))
    );
    assert_eq!(
        to_value(context.default_gid(1).unwrap()).unwrap()["gid_type"],
        "RoCE v2"
    );

    let cq = context.create_cq(4).unwrap();
    let qp = context.alloc_pd().unwrap().create_qp(&cq).unwrap();
    qp.connect(&qp.endpoint().unwrap()).unwrap();
    assert_eq!(to_value(qp.query().unwrap()).unwrap()["state"], "RTS");
    assert_eq!(
        to_value(qp.limits()).unwrap()["send_depth"],
        qp.limits().send_depth
    );
}
