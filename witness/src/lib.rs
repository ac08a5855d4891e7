//! A library for `LD_PRELOAD` that makes an emulated adapter look like hardware, called `witness0`.
//!
//! A verbs library above it, the stock one or ours, takes the path that it takes on a real machine:
//! sysfs, the character device, `ioctl`, `mmap`, and plain stores to doorbell registers.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `WITNESS_MODEL` | The adapter: see `config` below |
//! | `SYSFS_PATH` | An empty directory, in which the device is described |
//! | `WITNESS_DOORBELLS=ignored` | Doorbell pages are ordinary memory, and CQEs come from `witness_complete` |
//! | `WITNESS_ADDRESS` | The address of a RoCE port; by default a free one on loopback |
//! | `WITNESS_TRACE` | A file for the trace |
//! | `WITNESS_EXCUSED` | Comma-separated names of the differences to leave out of the trace |
//!
//! Catching stores needs x86-64, and a program that rings doorbells from one thread.

#![cfg(target_arch = "x86_64")]

mod interpose;
mod sysfs;
mod trace;
mod trap;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{env, io};

use uverbs_emulator::{Attachment, Config, Device, File, Model};

use trace::{Paused, Trace};

static WITNESS: OnceLock<Witness> = OnceLock::new();

/// No lock here is held while the emulator runs, since its own calls to libc come back to us.
#[derive(Debug)]
struct Witness {
    device: Device,
    files: Mutex<BTreeMap<c_int, Arc<File>>>,
    trace: Option<Mutex<Trace>>,
    /// Present if doorbells are ignored.
    paused: Option<Mutex<Paused>>,
}

impl Witness {
    fn from_environment() -> io::Result<Self> {
        let missing = |what| io::Error::other(format!("{what} is unset, or has an unknown value"));
        let config = env::var("WITNESS_MODEL")
            .ok()
            .and_then(|name| config(&name));
        let device = Device::new(config.ok_or_else(|| missing("WITNESS_MODEL"))?)?;
        let root = env::var_os("SYSFS_PATH").ok_or_else(|| missing("SYSFS_PATH"))?;
        sysfs::describe(Path::new(&root), device.identity())?;

        let excused = env::var("WITNESS_EXCUSED").unwrap_or_default();
        let trace = env::var_os("WITNESS_TRACE")
            .map(|path| Trace::create(Path::new(&path), device.config().model, &excused));
        let ignored = env::var_os("WITNESS_DOORBELLS").is_some_and(|value| value == "ignored");
        Ok(Self {
            files: Mutex::default(),
            trace: trace.transpose()?.map(Mutex::new),
            paused: ignored.then(|| Mutex::new(Paused::new(device.config().model))),
            device,
        })
    }

    fn file(&self, fd: c_int) -> Option<Arc<File>> {
        lock(&self.files).get(&fd).cloned()
    }

    fn mapped(&self, key: u64, address: u64) {
        if let Some(trace) = &self.trace {
            lock(trace).mapped(key, address);
        }
        if let Some(paused) = &self.paused {
            lock(paused).mapped(key, address);
        }
    }

    fn record(&self, entry: impl FnOnce(&mut Trace) -> io::Result<()>) {
        if let Some(trace) = &self.trace {
            entry(&mut lock(trace)).unwrap_or_else(|error| die(&error));
        }
    }
}

fn config(name: &str) -> Option<Config> {
    let address = env::var("WITNESS_ADDRESS").ok();
    let attachment = Attachment::Roce(address.and_then(|text| text.parse().ok()));
    let config = match name {
        "mlx5" => Config {
            attachment,
            ..Config::new(Model::Mlx5)
        },
        // What the first doesn't reach: InfiniBand addressing, an older driver, and PCI atomics.
        "mlx5-infiniband" => Config {
            attachment: Attachment::InfiniBand,
            dynamic_uars: false,
            pci_atomics: [0b011, 0b001, 0b110],
            ..Config::new(Model::Mlx5)
        },
        "mthca-tavor" => Config::new(Model::MthcaTavor),
        "mthca-arbel" => Config::new(Model::MthcaArbel),
        "efa" => Config {
            attachment,
            ..Config::new(Model::Efa)
        },
        // When a held request is let go depends on the clock, so only this one's traces repeat.
        "efa-in-order" => Config {
            attachment,
            reorder_seed: None,
            ..Config::new(Model::Efa)
        },
        _ => return None,
    };
    Some(Config {
        name: Some("witness0".into()),
        key_seed: Some(1),
        ..config
    })
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A witness that can't do its job must not let a test pass.
fn die(error: &io::Error) -> ! {
    eprintln!("witness: {error}");
    std::process::abort()
}
