//! A guest with an emulated PCI device: the device's server, and a QEMU new enough to attach it.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::Device;
use super::guest::MEMORY;
use crate::process::Bounded;
use crate::{apt, dist, workspace};

/// vfio-user came with QEMU 10.1.
const SUITE: &str = "trixie-backports";
const SERVER: &str = "uverbs-pci";

/// A device's server, which ends with this.
pub(super) struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        // It has ended by itself, unless QEMU never reached it.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Starts the server of `device` with its socket in `scratch`, and returns QEMU with it attached.
pub(super) fn attach(device: Device, scratch: &Path) -> Result<(Command, Server)> {
    let (mut qemu, socket) = (qemu()?, scratch.join("socket"));
    let mut server = Command::new(build()?);
    server.arg(device.to_string()).arg(&socket);
    server.args(env::var_os("UVERBS_PCI_TRACE").map(|_| "--trace"));
    // A guest that crashed has left one.
    let _ = fs::remove_file(&socket);
    let mut server = Server(server.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?);
    let mut greeting = BufReader::new(server.0.stdout.take().context("no pipe")?);
    let is_listening = greeting.read_line(&mut String::new())? != 0;
    ensure!(is_listening, "{SERVER} didn't start");

    let memory = format!("memory-backend-memfd,id=ram,size={MEMORY},share=on");
    qemu.args(["-machine", "q35,memory-backend=ram", "-object", &memory]);
    let path = socket.to_str().context("TMPDIR is not UTF-8")?;
    let plug = json!({"driver": "vfio-user-pci", "socket": {"type": "unix", "path": path}});
    qemu.args(["-device", &plug.to_string()]);
    Ok((qemu, server))
}

/// With one of its tests, so that it shares their build of everything below it.
fn build() -> Result<PathBuf> {
    let messages = workspace::cargo(&["build", "--quiet", "--workspace", "--all-features"])
        .args(["--bin", SERVER, "--test", "firmware"])
        .arg("--message-format=json-render-diagnostics")
        .read()?;
    dist::artifact(&messages, SERVER)
}

/// Another release's QEMU needs its C library, and so its loader.
fn qemu() -> Result<Command> {
    let tree = workspace::cached("qemu", |tree| {
        eprintln!("Downloading QEMU from {SUITE}");
        let state = tempfile::tempdir()?;
        apt::Suite::open_with_release(SUITE, state.path())?
            .unpack_with_dependencies(&["-t", SUITE, "qemu-system-x86"], tree)
    })?;
    let libraries = tree.join("usr/lib/x86_64-linux-gnu");
    let mut qemu = Command::new(libraries.join("ld-linux-x86-64.so.2"));
    qemu.env("QEMU_MODULE_DIR", libraries.join("qemu"));
    qemu.arg("--library-path").arg(&libraries);
    qemu.arg(tree.join("usr/bin/qemu-system-x86_64"));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(tree.join(firmware));
    }
    Ok(qemu)
}
