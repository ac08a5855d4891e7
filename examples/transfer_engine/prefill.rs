//! The process that has the pages. Each rail's thread sleeps on its CQ, and is woken for orders.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{io, thread};

use uverbs::memory::{Access, Buf, Region, RemoteBuf};
use uverbs::{CqHandle, ErrorKind, Request};

use crate::rail::{self, Event, Rail};
use crate::{CACHE_PAGES, Call, PAGE_LEN, Result, contents};

enum Order {
    Write {
        page: Buf,
        to: RemoteBuf,
        transfer: u32,
    },
    Stop,
}

/// How to reach a rail's thread.
struct Mailbox {
    orders: Sender<Order>,
    cq: CqHandle,
}

impl Mailbox {
    fn send(&self, order: Order) {
        // A thread that has ended reports why when it is joined.
        let _ = self.orders.send(order);
        self.cq.wake();
    }
}

/// Serves until standard input ends, but writes no more than `budget` pages on each rail.
pub(crate) fn run(budget: usize) -> Result<()> {
    let mut rails = Rail::open_all()?;
    let cache = fill_cache(&rails)?;
    let mut input = io::stdin().lines();
    rail::connect(&mut rails, &input.next().ok_or("decode has gone")??)?;
    println!("{}", rail::endpoints(&rails)?);

    let mailbox = |rail: &Rail| {
        let (orders, inbox) = mpsc::channel();
        let cq = rail.cq.handle().clone();
        (Mailbox { orders, cq }, inbox)
    };
    let (mailboxes, inboxes): (Vec<_>, Vec<_>) = rails.iter().map(mailbox).unzip();
    let on_call = |call| distribute(call, &cache, &mailboxes);
    thread::scope(|scope| {
        let start = |(rail, inbox)| scope.spawn(move || serve(rail, &inbox, budget, on_call));
        let threads: Vec<_> = rails.into_iter().zip(inboxes).map(start).collect();
        input.map_while(io::Result::ok).for_each(drop);
        mailboxes
            .iter()
            .for_each(|mailbox| mailbox.send(Order::Stop));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().expect("no rail panics"))
    })
}

/// One region, which the queues of every rail take.
fn fill_cache(rails: &[Rail]) -> Result<Buf> {
    let mut region = Region::new(CACHE_PAGES * PAGE_LEN)?;
    for rail in rails {
        rail.pd.reg_mr(&region, Access::empty())?;
    }
    let mut cache = region.buf_mut()?;
    let bytes = (0..CACHE_PAGES).flat_map(contents);
    cache
        .iter_mut()
        .zip(bytes)
        .for_each(|(byte, value)| *byte = value);
    Ok(cache.freeze())
}

/// Deals a call's pages out to the rails in turn.
fn distribute(call: Call, cache: &Buf, mailboxes: &[Mailbox]) -> Result<()> {
    let Call::Fetch {
        transfer,
        pages,
        targets,
    } = call
    else {
        return Ok(());
    };
    let bytes = |page: usize| {
        page.saturating_mul(PAGE_LEN)..page.saturating_add(1).saturating_mul(PAGE_LEN)
    };
    let rails = mailboxes.iter().zip(&targets).cycle();
    for ((place, &page), (mailbox, target)) in pages.iter().enumerate().zip(rails) {
        let (page, to) = (cache.slice(bytes(page))?, target.slice(bytes(place))?);
        mailbox.send(Order::Write { page, to, transfer });
    }
    Ok(())
}

fn serve(
    mut rail: Rail,
    inbox: &Receiver<Order>,
    mut budget: usize,
    on_call: impl Fn(Call) -> Result<()>,
) -> Result<()> {
    let mut waiting = VecDeque::new();
    loop {
        for order in inbox.try_iter() {
            let Order::Write { page, to, transfer } = order else {
                return Ok(());
            };
            waiting.push_back(
                Request::write_with_immediate(page, to, transfer).cookie(rail.connection),
            );
        }
        let count = waiting
            .len()
            .min(budget)
            .min(rail.qp.send_queue().free_slots() as usize);
        budget -= count;
        let mut batch = rail.qp.send_queue().batch();
        waiting
            .drain(..count)
            .try_for_each(|write| batch.push(write))?;
        batch.ring();

        match rail.cq.wait(None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            completion => match rail.interpret(completion?)? {
                Event::Call(call) => on_call(call)?,
                Event::Failure(error) => return Err(error.into()),
                Event::Page(_) | Event::Nothing => {}
            },
        }
    }
}
