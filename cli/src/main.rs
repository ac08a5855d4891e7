//! The `uverbs` command. Each subcommand is a module with its `Args` and a `run` function.

mod device;
mod message;
mod pingpong;
mod run;

use std::process::ExitCode;

use clap::Parser;

/// List, inspect, diagnose and measure RDMA devices.
#[derive(Parser)]
#[command(name = "uverbs", version)]
enum Command {
    /// Run a C program on the drop-in libibverbs
    Run(run::Args),
    /// Measure round trips with another `uverbs pingpong`, a stock ping-pong, or itself
    Pingpong(pingpong::Args),
}

impl Command {
    fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(&args),
            Self::Pingpong(args) => pingpong::run(&args),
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
