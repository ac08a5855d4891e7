//! The `uverbs` command. Each subcommand is a module with its `Args` and a `run` function.

mod completions;
mod counters;
mod device;
mod devices;
mod doctor;
mod info;
mod message;
mod numbers;
mod pingpong;
mod run;
mod table;

use std::process::ExitCode;

use clap::Parser;

/// List, inspect, diagnose and measure RDMA devices.
#[derive(Parser)]
#[command(name = "uverbs", version)]
enum Command {
    /// List the devices and the state of their ports
    Devices(devices::Args),
    /// Show a device's limits, ports and GIDs
    Info(info::Args),
    /// Show the ports' counters, once or as they change
    Counters(counters::Args),
    /// Look for what keeps RDMA from working here, and name the cures
    Doctor,
    /// Run a C program on the drop-in libibverbs
    Run(run::Args),
    /// Measure round trips with another `uverbs pingpong`, a stock ping-pong, or itself
    Pingpong(pingpong::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Devices(args) => devices::run(&args),
            Self::Info(args) => info::run(&args),
            Self::Counters(args) => counters::run(&args),
            Self::Doctor => doctor::run(),
            Self::Run(args) => run::run(&args),
            Self::Pingpong(args) => pingpong::run(&args),
            Self::Completions(args) => completions::run(&args),
        }
    }
}

fn main() -> ExitCode {
    match Command::try_parse() {
        Ok(command) => command
            .run()
            .unwrap_or_else(|error| message::failure(&error)),
        Err(error) => message::usage(&error),
    }
}
