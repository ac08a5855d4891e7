//! Serves an emulated adapter to one virtual machine.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, ValueEnum};
use log::{LevelFilter, Log, Metadata, Record};
use uverbs_pci::{Efa, Function, Guest, LinkLayer, Mlx5, Server};

/// Serves an emulated RDMA adapter as a PCI device over vfio-user, until its client goes.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The adapter
    device: Device,
    /// The Unix socket to listen at, which must not exist yet
    socket: PathBuf,
    /// Log every firmware command, and not only those that are refused
    #[arg(long)]
    trace: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Device {
    /// A ConnectX-5 on InfiniBand
    Mlx5Ib,
    /// A ConnectX-5 on Ethernet
    Mlx5Roce,
    /// An Elastic Fabric Adapter
    Efa,
}

impl Device {
    fn plug_in(self, guest: &Arc<Guest>) -> io::Result<Box<dyn Function>> {
        Ok(match self {
            Self::Mlx5Ib => Box::new(Mlx5::new(guest, LinkLayer::InfiniBand)?),
            Self::Mlx5Roce => Box::new(Mlx5::new(guest, LinkLayer::Ethernet)?),
            Self::Efa => Box::new(Efa::new(guest)),
        })
    }
}

struct StandardError;

impl Log for StandardError {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() <= LevelFilter::Warn || metadata.target().starts_with("uverbs_pci")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            let line = format!("uverbs-pci: {}\n", record.args());
            // The device outlives a reader of its log.
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }

    fn flush(&self) {}
}

fn serve(args: &Args) -> io::Result<()> {
    let server = Server::bind(&args.socket, |guest| args.device.plug_in(guest))?;
    writeln!(io::stdout(), "Listening at {}", args.socket.display())?;
    server.run()
}

fn main() -> ExitCode {
    let args = Args::parse();
    log::set_logger(&StandardError).expect("this is the only logger");
    log::set_max_level(match args.trace {
        true => LevelFilter::Debug,
        false => LevelFilter::Warn,
    });
    match serve(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::error!("{}: {error}", args.socket.display());
            ExitCode::FAILURE
        }
    }
}
