//! The command line: the flags and defaults of `ibv_rc_pingpong`, and a few more.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgGroup, ValueEnum};
use uverbs::Mtu;

use crate::numbers::{positive, size, within};

/// Which kind of queue pair carries the messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Transport {
    /// Reliable connection, as ibv_rc_pingpong
    Rc,
    /// Unreliable connection, as ibv_uc_pingpong
    Uc,
    /// Unreliable datagram, as ibv_ud_pingpong
    Ud,
    /// Scalable reliable datagram, which only an EFA has
    Srd,
}

#[derive(clap::Args, Debug)]
#[command(args_override_self = true, group = ArgGroup::new("paging").multiple(true))]
pub(crate) struct Args {
    /// The server to connect to. Without one, be the server
    pub(super) host: Option<String>,
    /// Run both ends in this process, and check every message
    #[arg(long, conflicts_with = "host")]
    pub(super) loopback: bool,
    /// The TCP port of the handshake; a server given 0 takes a free one
    #[arg(short, long, default_value_t = 18515, value_parser = within::<u16, 0, 0xffff>)]
    pub(super) port: u16,
    /// The device [default: the first, or an emulated one if there is none]
    #[arg(short = 'd', long = "ib-dev", value_name = "NAME")]
    pub(super) device: Option<String>,
    /// The device's port [default: the first active one]
    #[arg(short = 'i', long, value_name = "NUMBER", value_parser = within::<u8, 0, 0xff>)]
    pub(super) ib_port: Option<u8>,
    /// The local GID's index [default: on RoCE, a routable RoCE v2 GID]
    #[arg(short = 'g', long = "gid-idx", value_name = "INDEX", value_parser = within::<u32, 0, 0xffff_ffff>)]
    pub(super) gid_index: Option<u32>,
    /// Bytes in each message, such as 4096, 4k, 1M or 0x1000 [default: 4096, or 1024 with `--transport ud`]
    #[arg(short, long, value_name = "BYTES", value_parser = size)]
    size: Option<u32>,
    /// The path MTU [default: 1024]
    #[arg(short, long, value_name = "BYTES", value_parser = mtu)]
    pub(super) mtu: Option<Mtu>,
    /// How many receives to keep posted
    #[arg(short, long, value_name = "COUNT", default_value_t = 500, value_parser = positive)]
    pub(super) rx_depth: u32,
    /// How many round trips to make
    #[arg(short = 'n', long = "iters", value_name = "COUNT", default_value_t = 1000, value_parser = positive)]
    pub(super) iterations: u32,
    /// The service level
    #[arg(short = 'l', long = "sl", value_name = "LEVEL", default_value_t = 0, value_parser = within::<u8, 0, 15>)]
    pub(super) service_level: u8,
    /// Sleep until each completion instead of polling
    #[arg(short, long)]
    pub(super) events: bool,
    /// Check every byte received
    #[arg(short, long = "chk")]
    check: bool,
    /// Register the buffers for on-demand paging
    #[arg(short, long, group = "paging")]
    odp: bool,
    /// Register the whole address space for on-demand paging
    #[arg(short = 'O', long = "iodp", group = "paging")]
    pub(super) implicit_odp: bool,
    /// With -o or -O, prefetch the buffers
    #[arg(short = 'P', long)]
    pub(super) prefetch: bool,
    /// Report the adapter's own clock between receives
    #[arg(short, long = "ts")]
    pub(super) timestamps: bool,
    /// Keep the buffers in the adapter's memory
    #[arg(short = 'j', long = "dm", conflicts_with = "paging")]
    pub(super) device_memory: bool,
    /// Accepted for ibv_rc_pingpong's sake: there is only one way to post here
    #[arg(short = 'N', long = "new_send")]
    _new_send: bool,
    /// The kind of queue pair
    #[arg(long, value_enum, default_value_t = Transport::Rc)]
    pub(super) transport: Transport,
    /// Receive through a shared receive queue
    #[arg(long)]
    pub(super) srq: bool,
    /// Give up when the peer has been silent for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = positive)]
    timeout: u32,
}

impl Args {
    /// Refuses the combinations that clap's own words wouldn't explain.
    pub(super) fn validate(&self) -> Result<()> {
        ensure!(
            !self.prefetch || self.on_demand(),
            "-P prefetches on-demand memory, so it needs -o or -O"
        );
        ensure!(
            self.mtu.is_none() || !matches!(self.transport, Transport::Ud | Transport::Srd),
            "datagrams have no path MTU: leave out -m"
        );
        Ok(())
    }

    pub(super) fn size(&self) -> usize {
        let default = if self.transport == Transport::Ud {
            1024
        } else {
            4096
        };
        self.size.unwrap_or(default) as usize
    }

    pub(super) fn check(&self) -> bool {
        self.check || self.loopback
    }

    pub(super) fn on_demand(&self) -> bool {
        self.odp || self.implicit_odp
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }
}

fn mtu(text: &str) -> Result<Mtu, &'static str> {
    size(text)
        .ok()
        .and_then(Mtu::from_bytes)
        .ok_or("expected 256, 512, 1024, 2048 or 4096")
}

#[cfg(test)]
impl Args {
    pub(super) fn of(flags: &[&str]) -> Self {
        use clap::{Args as _, FromArgMatches};
        let command = Self::augment_args(clap::Command::new("pingpong").no_binary_name(true));
        Self::from_arg_matches(&command.get_matches_from(flags)).unwrap()
    }
}
