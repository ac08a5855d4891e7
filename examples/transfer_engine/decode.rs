//! The process that needs the pages, and survives the death of the one that has them.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tokio_stream::StreamExt;
use uverbs::Status;
use uverbs::memory::{Access, Allocator, Grant, Region, VolatileBuf};

use crate::rail::{self, Event, Rail};
use crate::{CACHE_PAGES, Call, PAGE_LEN, Result, contents};

/// After this much silence, the peer is probed.
const QUIET: Duration = Duration::from_millis(100);

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run() -> Result<()> {
    let mut rails = Rail::open_all()?;
    // Registered for local use only: a peer gets a key of its own for each transfer.
    let pds: Vec<_> = rails.iter().map(|rail| rail.pd.clone()).collect();
    let cache = Allocator::new(CACHE_PAGES * PAGE_LEN, move |len| {
        let region = Region::new(len)?.into_volatile()?;
        pds.iter()
            .try_for_each(|pd| pd.reg_mr(&region, Access::empty()))?;
        Ok(region)
    });
    let pages: Vec<_> = (0..100).map(|place| place * 7 % CACHE_PAGES).collect();
    let target = cache.alloc(pages.len() * PAGE_LEN)?;

    let mut doomed = start_prefill("prefill-and-hang", &mut rails)?;
    let kill_half_way = |arrived| if arrived == 30 { doomed.kill() } else { Ok(()) };
    let arrived = fetch(&mut rails, 1, &pages, &target, kill_half_way).await?;
    assert!(arrived < pages.len());
    println!(
        "prefill ended ({}) after {arrived} of {} pages",
        doomed.wait()?,
        pages.len()
    );
    rails.iter_mut().try_for_each(Rail::disconnect)?;

    let mut successor = start_prefill("prefill", &mut rails)?;
    let arrived = fetch(&mut rails, 2, &pages, &target, |_| Ok(())).await?;
    assert_eq!(arrived, pages.len());
    assert!(
        target
            .to_vec()
            .into_iter()
            .eq(pages.iter().flat_map(|&page| contents(page)))
    );
    println!("its successor wrote all {arrived}, and every byte is right");
    // Waiting closes its input, which tells it to stop.
    assert!(successor.wait()?.success());
    rails.iter().try_for_each(report)
}

fn start_prefill(role: &str, rails: &mut [Rail]) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command
        .arg(role)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    writeln!(
        child.stdin.as_mut().ok_or("no pipe")?,
        "{}",
        rail::endpoints(rails)?
    )?;
    let mut answer = BufReader::new(child.stdout.as_mut().ok_or("no pipe")?).lines();
    rail::connect(rails, &answer.next().ok_or("prefill did not start")??)?;
    Ok(child)
}

/// Has the peer write `pages` to `target`. Returns how many arrived, which is all unless it died.
async fn fetch(
    rails: &mut [Rail],
    transfer: u32,
    pages: &[usize],
    target: &VolatileBuf,
    mut on_page: impl FnMut(usize) -> std::io::Result<()>,
) -> Result<usize> {
    let grant = |rail: &Rail| rail.pd.grant(target, Access::REMOTE_WRITE);
    let grants = rails
        .iter()
        .map(grant)
        .collect::<uverbs::Result<Vec<_>>>()?;
    let targets = grants.iter().map(Grant::remote).collect();
    rails[0].call(&Call::Fetch {
        transfer,
        pages: pages.to_vec(),
        targets,
    })?;

    let mut arrived = 0;
    while arrived < pages.len() {
        match next_event(rails).await? {
            // The rails race, so pages come in any order: only their number tells the end.
            Event::Page(of) if of == transfer => {
                arrived += 1;
                on_page(arrived)?;
            }
            Event::Failure(error) if error.status() == Some(Status::RetryExceeded) => break,
            // A bad key, say, is a bug that another peer would not cure.
            Event::Failure(error) => return Err(error.into()),
            _ => {}
        }
    }
    // From here on nothing of that peer's can land, even if it only seemed dead.
    grants.into_iter().try_for_each(Grant::revoke)?;
    Ok(arrived)
}

async fn next_event(rails: &mut [Rail]) -> Result<Event> {
    let [first, second] = rails else {
        return Err("this drives two rails".into());
    };
    tokio::select! {
        Some(completion) = first.cq.next() => first.interpret(completion?),
        Some(completion) = second.cq.next() => second.interpret(completion?),
        () = tokio::time::sleep(QUIET) => {
            if first.qp.send_queue().free_slots() > 0 {
                first.call(&Call::Probe)?;
            }
            Ok(Event::Nothing)
        }
    }
}

fn report(rail: &Rail) -> Result<()> {
    let device = rail.pd.context().device();
    let mut counters = device.counters(1)?;
    counters.retain(|_, value| *value != 0);
    println!("{}: {counters:?}", device.name());
    Ok(())
}
