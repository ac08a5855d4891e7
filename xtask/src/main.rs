//! The project's tasks: the full test run, the kernel lab, packaging and benchmarks.

mod apt;
mod bench;
mod conda;
mod dist;
mod lab;
mod peers;
mod process;
mod test;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// The project's tasks. docs/testing.md describes them.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every check, or the named steps
    Test(test::Args),
    /// Build the kernel tests here and run them in the lab, in one boot per kernel
    Kernel(test::KernelArgs),
    /// Measure the cost of each operation, beside the stock library
    Bench(bench::Args),
    /// Rewrite the snapshot of the public API
    Api,
    /// Lay out the command and the drop-in C libraries in target/dist
    Dist(dist::Args),
    /// Install the command and the libraries under a prefix, leaving the system's libraries in use
    Install(dist::InstallArgs),
    /// Fetch the newer programs that the tests run, and link them in target/peers
    Peers(peers::Args),
    /// Run a command as root on a real kernel with an RDMA device
    Lab(lab::Args),
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test(args) => test::run(&args).map(|()| ExitCode::SUCCESS),
        Task::Kernel(args) => test::run_kernel(&args).map(|()| ExitCode::SUCCESS),
        Task::Bench(args) => bench::run(&args).map(|()| ExitCode::SUCCESS),
        Task::Api => test::record_api().map(|()| ExitCode::SUCCESS),
        Task::Dist(args) => dist::run(&args).map(|()| ExitCode::SUCCESS),
        Task::Peers(args) => peers::run(&args).map(|()| ExitCode::SUCCESS),
        Task::Install(args) => dist::install(&args).map(|()| ExitCode::SUCCESS),
        Task::Lab(args) => lab::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("xtask: {error:#}");
        ExitCode::FAILURE
    })
}
