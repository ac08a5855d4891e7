//! The `tracing` feature.

use std::io::{Read, Seek};
use std::sync::Arc;

use uverbs::Device;
use uverbs::emulator::{Emulator, Model};

use crate::child::{is_child, rerun};
use crate::exchange;

/// In a process of its own: `tracing` remembers for all threads whether anyone listens.
fn only_the_control_path_makes_events(device: impl FnOnce() -> Device) {
    if !is_child() {
        let stderr = rerun(|command| command.env("UVERBS_LOG", "trace"));
        return assert!(stderr.contains("ModifyQp"), "{stderr}");
    }
    let file = Arc::new(tempfile::tempfile().unwrap());
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_max_level(tracing::Level::TRACE);
    subscriber.with_writer(Arc::clone(&file)).init();
    let log = || {
        let mut text = String::new();
        (&*file).rewind().unwrap();
        (&*file).read_to_string(&mut text).unwrap();
        text
    };

    let device = device();
    let pd = device.open().unwrap().alloc_pd().unwrap();
    let mut before = String::new();
    let _ends = exchange(&pd, || before = log());
    assert_eq!(log(), before);
    let named = format!("device=\"{}\"", device.name());
    let is_change = |line: &str| {
        ["TRACE uverbs:", "ModifyQp", &named]
            .iter()
            .all(|part| line.contains(part))
    };
    assert!(before.lines().any(is_change), "{before}");

    pd.context().query_gid(1, 100_000).unwrap_err();
    assert!(log()[before.len()..].contains("DEBUG uverbs:"), "{}", log());
}

#[test]
fn on_the_emulator() {
    only_the_control_path_makes_events(|| Emulator::new(Model::Mlx5).unwrap().device());
}

#[test]
#[ignore = "needs a kernel with rxe0"]
fn on_the_kernel_whose_doorbells_are_commands() {
    only_the_control_path_makes_events(|| Device::find("rxe0").unwrap());
}
