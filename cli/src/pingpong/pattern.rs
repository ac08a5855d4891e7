//! What messages contain, and the check of it.
//!
//! A server, ours or the stock one, sends back what it received. The stock `-c` wants a zero at
//! the start of each page, so both patterns have one.

use anyhow::{Result, bail};

/// The smallest page size of any peer.
pub(super) const PAGE: usize = 4096;

/// What the stock client fills its buffer with.
const STOCK_FILL: u8 = 0x7b;

/// Overwrites a checked message, so that it can't pass for the next one.
pub(super) const POISON: u8 = 0xff;

/// Fills `message` as the stock client does.
pub(super) fn fill_plain(message: &mut [u8]) {
    message.fill(STOCK_FILL);
    clear_page_starts(message);
}

/// Fills `message` with bytes that differ from place to place and from round to round.
pub(super) fn fill(message: &mut [u8], round: u32) {
    fastrand::Rng::with_seed(round.into()).fill(message);
    clear_page_starts(message);
}

/// Changes every byte, far faster than [`fill`]. It serves where both ends are in one process.
pub(super) fn advance(message: &mut [u8]) {
    for byte in message {
        *byte = byte.wrapping_add(1);
    }
}

fn clear_page_starts(message: &mut [u8]) {
    message.iter_mut().step_by(PAGE).for_each(|byte| *byte = 0);
}

/// Whether `message` is what a stock client sends, with or without `-c`, or ours without.
pub(super) fn is_plain(message: &[u8]) -> bool {
    message.chunks(PAGE).all(|page| {
        matches!(page[0], 0 | STOCK_FILL) && page[1..].iter().all(|&byte| byte == STOCK_FILL)
    })
}

/// Fails at the first byte in which the two differ.
pub(super) fn compare(received: &[u8], expected: &[u8]) -> Result<()> {
    if received != expected {
        let offset = received
            .iter()
            .zip(expected)
            .take_while(|(a, b)| a == b)
            .count();
        bail!(
            "invalid data: byte {offset} is {:#04x}, not {:#04x}",
            received[offset],
            expected[offset]
        );
    }
    Ok(())
}
