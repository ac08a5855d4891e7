//! `uverbs completions`: the script that teaches a shell this command's words.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::CommandFactory;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<ExitCode> {
    // The generator panics if a write fails, so it doesn't get the pipe.
    let mut script = Vec::new();
    clap_complete::generate(
        args.shell,
        &mut crate::Command::command(),
        "uverbs",
        &mut script,
    );
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
