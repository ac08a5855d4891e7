//! The handshake's one message: whatever is accepted means exactly what it says.

#[path = "../../src/pingpong/greeting.rs"]
mod wire;

pub(crate) use wire::Greeting;

const STOCK: &[u8; Greeting::LEN] = b"0007:000011:a1b2c3:00000000000000000000ffffc0000201\0";

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    vec![STOCK.to_vec()]
}

pub(crate) fn check(bytes: &[u8]) {
    if let Some(greeting) = Greeting::decode(bytes) {
        assert_eq!(greeting.encode(), bytes.to_ascii_lowercase(), "{greeting}");
    }
}

#[test]
fn the_stock_form_is_understood() {
    let greeting = Greeting::decode(STOCK).unwrap();
    assert_eq!(
        greeting.to_string(),
        "LID 0x0007, QPN 0x000011, PSN 0xa1b2c3, GID ::ffff:192.0.2.1"
    );
}

#[test]
fn a_changed_byte_is_refused_or_read_for_what_it_is() {
    for seed in seeds() {
        for position in 0..seed.len() {
            assert_eq!(Greeting::decode(&seed[..position]), None);
            for byte in 0..=u8::MAX {
                let mut bytes = seed.clone();
                bytes[position] = byte;
                check(&bytes);
            }
        }
    }
}
