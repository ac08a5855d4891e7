//! Arbitrary bytes are refused, or are a request that the encoder would write the same way.

use uverbs_abi::DriverId;
use uverbs_abi::ioctl::{AttrKind, Description, Header, Message, MethodSpec, Request, method};
use zerocopy::IntoBytes;

/// Stands in for whatever an attribute points to.
static ZEROS: [u8; 1 << 16] = [0; 1 << 16];

/// A valid request for each method.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    method::ALL.iter().map(example).collect()
}

/// A request with every attribute of the method, each as short as it may be.
pub(crate) fn example(spec: &MethodSpec) -> Vec<u8> {
    let mut request = Request::new(spec.id);
    for attr in spec.attrs {
        match attr.kind {
            // Only the lengths matter, so outputs can be given as inputs.
            AttrKind::Input { min, .. } | AttrKind::Output { min, .. } | AttrKind::Struct(min) => {
                request.input(attr.id, &ZEROS[..min.into()])
            }
            _ => request.create(attr.id),
        };
    }
    request.encode(DriverId::MLX5).unwrap().to_vec()
}

pub(crate) fn check(data: &[u8]) {
    let Ok(message) = Message::parse(data) else {
        return;
    };
    let attrs: Vec<_> = message.attrs().collect();
    let header = Header {
        length: (size_of::<Header>() + attrs.as_bytes().len()) as u16,
        object_id: message.method().object,
        method_id: message.method().method,
        num_attrs: attrs.len() as u16,
        driver_id: message.driver().0,
        ..Header::default()
    };
    assert!(data.starts_with(&[header.as_bytes(), attrs.as_bytes()].concat()));

    let read = |address, len| {
        assert!(
            attrs
                .iter()
                .any(|attr| (attr.data, attr.len.into()) == (address, len))
        );
        &ZEROS[..len]
    };
    let line = Description::new(message, Ok(()), &read).to_string();
    assert!(!line.contains(char::is_control));

    if let Some(spec) = method::find(message.method())
        && message.check(spec.attrs, &[]).is_ok()
    {
        for expected in spec.attrs {
            let given: Vec<_> = attrs
                .iter()
                .filter(|attr| attr.id() == expected.id)
                .collect();
            assert!((usize::from(expected.required)..=1).contains(&given.len()));
            assert!(given.iter().all(|attr| attr.reserved == 0));
        }
    }
}
