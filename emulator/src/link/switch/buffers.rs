//! Frames' buffers, kept for use again: that saves allocating them, and clearing 64 KiB.

/// Longer buffers are kept apart, so that acknowledgements between trains don't shorten them.
const SHORT: usize = 512;
const KEPT: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Buffers([Vec<Vec<u8>>; 2]);

impl Buffers {
    /// `size` bytes of any value.
    pub(super) fn take(&mut self, size: usize) -> Vec<u8> {
        let mut buffer = self.0[usize::from(size > SHORT)].pop().unwrap_or_default();
        buffer.resize(size, 0);
        buffer
    }

    pub(super) fn recycle(&mut self, buffer: Vec<u8>) {
        let kept = &mut self.0[usize::from(buffer.len() > SHORT)];
        if kept.len() < KEPT {
            kept.push(buffer);
        }
    }
}
