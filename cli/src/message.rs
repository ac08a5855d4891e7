//! What the command says on standard error: always one line, which can't drive the terminal.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;

/// The status of a command line that makes no sense.
const USAGE: u8 = 2;

/// Prints a note, a warning or an error.
pub(crate) fn say(message: impl Display) {
    let mut line = String::from("uverbs: ");
    for character in message.to_string().chars() {
        if character.is_control() {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line.push('\n');
    // There is nowhere left to report that this failed.
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Reports a failed subcommand. A reader that went away, such as `head`, needs no message.
pub(crate) fn failure(error: &anyhow::Error) -> ExitCode {
    let outermost = error
        .chain()
        .next()
        .and_then(|cause| cause.downcast_ref::<io::Error>());
    if outermost.is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        say(format_args!("{error:#}"));
    }
    ExitCode::FAILURE
}

/// Prints help as it is, and a mistake in the command line without clap's paragraphs.
pub(crate) fn usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.render().to_string();
    let paragraphs: Vec<_> = text
        .trim_start_matches("error: ")
        .split("\n\n")
        .filter(|paragraph| !paragraph.starts_with("Usage:") && !paragraph.starts_with("For more"))
        .map(|paragraph| paragraph.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    say(format_args!("{}; see --help", paragraphs.join("; ")));
    ExitCode::from(USAGE)
}
