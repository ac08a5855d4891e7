//! The offsets at which `mlx5_ib` offers its pages. Counted in pages, an offset is:
//!
//! ```text
//!  23           16 15            8 7             0
//! | index, high   | command       | index, low    |
//! ```

use super::codes;

codes! {
    /// What a mapping holds.
    pub enum Command {
        /// A static UAR page, write-combining where the machine can.
        RegularPage = 0,
        /// A static UAR page, write-combining.
        WriteCombiningPage = 2,
        /// A static UAR page, uncached.
        NonCachedPage = 3,
        /// The page with the adapter's cycle counter, read-only.
        CoreClock = 5,
        /// A UAR page that the mapping itself allocates.
        AllocWriteCombining = 6,
        /// The factors that turn cycles into time, read-only.
        ClockInfo = 7,
        /// Device memory.
        DeviceMemory = 8,
        /// The page of a UAR object, whose offset the kernel gave out.
        UarObject = 9,
    }
}

impl Command {
    /// The offset in bytes of this command's page number `index`.
    pub const fn offset(self, index: u16, page_size: usize) -> u64 {
        let [high, low] = index.to_be_bytes();
        u32::from_be_bytes([0, high, self as u8, low]) as u64 * page_size as u64
    }

    /// The command and index that an offset in bytes stands for.
    pub fn from_offset(offset: u64, page_size: usize) -> Option<(Self, u16)> {
        let page = offset.checked_div(page_size as u64)?;
        let [0, 0, 0, 0, 0, high, command, low] = page.to_be_bytes() else {
            return None;
        };
        Some((Self::from_code(command)?, u16::from_be_bytes([high, low])))
    }
}

#[cfg(test)]
mod tests {
    use super::Command;

    #[test]
    fn a_wide_index_straddles_the_command() {
        let offset = Command::DeviceMemory.offset(0x0123, 4096);
        assert_eq!(offset, 0x01_08_23 * 4096);
        assert_eq!(
            Command::from_offset(offset, 4096),
            Some((Command::DeviceMemory, 0x0123))
        );
        assert_eq!(Command::from_offset(1 << 40, 4096), None);
    }
}
