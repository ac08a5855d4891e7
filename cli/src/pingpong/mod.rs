//! `uverbs pingpong`: round trips with another of its kind, a stock ping-pong, or itself.

mod greeting;
mod handshake;
mod link;
mod mailbox;
mod options;
mod pattern;
mod player;
mod report;
mod station;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use uverbs::emulator::{Emulator, Model};
use uverbs::{Context, Gid};

pub(crate) use options::Args;

use greeting::Greeting;
use options::Transport;
use player::Player;
use report::{Meter, Report};
use station::Station;

const LOCAL: &str = "local address: ";
const REMOTE: &str = "remote address:";

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    args.validate()?;
    let stand_in = match args.transport {
        Transport::Srd => Model::Efa,
        _ => Model::Mlx5,
    };
    let context = crate::device::choose_or(args.device.as_deref(), stand_in)?.open()?;
    let report = match &args.host {
        _ if args.loopback => loopback(&context, args)?,
        Some(host) => client(&context, args, host)?,
        None => server(&context, args)?,
    };

    let mut out = io::stdout().lock();
    write!(out, "{report}")?;
    if args.check() {
        writeln!(out, "checked every byte of every message")?;
    }
    if let Some(emulator) = Emulator::of(context.device()).filter(|_| args.on_demand()) {
        writeln!(
            out,
            "page faults on the emulated adapter: {}",
            emulator.counters().page_faults()
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

/// One thread plays both ends in turn, so that the figures don't depend on the scheduler.
fn loopback(context: &Context, args: &Args) -> Result<Report> {
    let (mut near, mut far) = (Station::new(context, args)?, Station::new(context, args)?);
    let (local, remote) = (near.greeting()?, far.greeting()?);
    show(LOCAL, &local)?;
    show(REMOTE, &remote)?;
    near.connect(&remote)?;
    far.connect(&local)?;

    let (mut client, mut server) = (Player::new(near, args)?, Player::new(far, args)?);
    let report = play(args, |round, meter| {
        client.serve(round)?;
        server.echo(round, None)?;
        client.catch(meter)
    })?;
    server.finish()?;
    Ok(report)
}

fn client(context: &Context, args: &Args, host: &str) -> Result<Report> {
    let (mut station, local) = prepare(context, args)?;
    let remote = handshake::call(host, args.port, &local, args.timeout())?;
    show(REMOTE, &remote)?;
    station.connect(&remote)?;

    let mut client = Player::new(station, args)?;
    play(args, |round, meter| {
        client.serve(round)?;
        client.catch(meter)
    })
}

fn server(context: &Context, args: &Args) -> Result<Report> {
    let (mut station, local) = prepare(context, args)?;
    // No other machine could reach such a device, so none need reach the handshake.
    let loopback_only = Gid::from(local.gid).to_ip().is_loopback();
    let listener = handshake::listen(args.port, loopback_only)?;
    writeln!(io::stdout(), "  listening on {}", listener.local_addr()?)?;
    let remote = handshake::serve(listener, &local, args.timeout(), |peer| {
        station.connect(peer)
    })?;
    show(REMOTE, &remote)?;

    let mut server = Player::new(station, args)?;
    let report = play(args, |round, meter| server.echo(round, Some(meter)))?;
    server.finish()?;
    Ok(report)
}

/// Sets up an end whose peer is another process.
fn prepare<'a>(context: &Context, args: &'a Args) -> Result<(Station<'a>, Greeting)> {
    let station = Station::new(context, args)?;
    let local = station.greeting()?;
    show(LOCAL, &local)?;
    Ok((station, local))
}

fn play(args: &Args, mut round_trip: impl FnMut(u32, &mut Meter) -> Result<()>) -> Result<Report> {
    let mut meter = Meter::start(args.iterations, args.size());
    for round in 1..=args.iterations {
        round_trip(round, &mut meter)
            .with_context(|| format!("round {round} of {}", args.iterations))?;
    }
    Ok(meter.finish())
}

fn show(label: &str, greeting: &Greeting) -> io::Result<()> {
    writeln!(io::stdout(), "  {label} {greeting}")
}
