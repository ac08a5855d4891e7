//! How many BlueFlame registers a context takes. An adapter has only some thousand for all of its
//! processes, so the numbers and the variables that change them are the stock provider's.

use uverbs_abi::mlx5::doorbell::{MAX_STATIC_REGISTERS, UAR_SIZE, USER_REGISTERS_PER_UAR};

use crate::{Error, Result};

const DEFAULT_REGISTERS: u32 = 16;
const DEFAULT_DEDICATED: u32 = 4;
/// Any registers beyond this many are dedicated.
const MOST_SHARED: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub(super) registers: u32,
    /// How many of them serve one QP each, and so need no lock.
    pub(super) dedicated: u32,
}

impl Plan {
    pub(super) fn from_environment(page_size: usize) -> Result<Self> {
        let [total, dedicated] = ["MLX5_TOTAL_UUARS", "MLX5_NUM_LOW_LAT_UUARS"]
            .map(|name| std::env::var_os(name).unwrap_or_default());
        Self::new(
            page_size,
            &total.to_string_lossy(),
            &dedicated.to_string_lossy(),
        )
    }

    fn new(page_size: usize, total: &str, dedicated: &str) -> Result<Self> {
        let number = |text: &str, default| match text.trim() {
            "" => Some(default),
            text => text.parse::<u32>().ok(),
        };
        let in_a_page = (page_size / UAR_SIZE * USER_REGISTERS_PER_UAR) as u32;
        let registers = number(total, DEFAULT_REGISTERS)
            .filter(|&total| (1..=MAX_STATIC_REGISTERS).contains(&(total as usize)))
            .ok_or(Error::Invalid(
                "MLX5_TOTAL_UUARS must be a number from 1 to 512",
            ))?
            .max(in_a_page)
            .next_multiple_of(USER_REGISTERS_PER_UAR as u32);
        let dedicated = number(dedicated, DEFAULT_DEDICATED.min(registers - 1))
            .filter(|&dedicated| dedicated < registers)
            .ok_or(Error::Invalid("MLX5_NUM_LOW_LAT_UUARS must be a number below MLX5_TOTAL_UUARS, whose default is 16"))?
            .max(registers.saturating_sub(MOST_SHARED));
        Ok(Self {
            registers,
            dedicated,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_set_the_numbers_or_are_named_in_the_error() {
        let plan = |page_size, total, dedicated| {
            let plan = Plan::new(page_size, total, dedicated);
            plan.map(|plan| (plan.registers, plan.dedicated))
                .map_err(|error| error.to_string())
        };
        assert_eq!(plan(4096, "", ""), Ok((16, 4)));
        assert_eq!(plan(65536, "", ""), Ok((32, 20)));
        assert_eq!(plan(4096, " 63 ", ""), Ok((64, 52)));
        assert_eq!(plan(4096, "1", ""), Ok((2, 1)));
        assert_eq!(plan(4096, "8", "0"), Ok((8, 0)));
        assert_eq!(plan(4096, "512", "511"), Ok((512, 511)));
        for total in ["0", "-1", "513", "many"] {
            assert!(
                plan(4096, total, "")
                    .unwrap_err()
                    .contains("MLX5_TOTAL_UUARS must")
            );
        }
        for dedicated in ["16", "-1"] {
            assert!(
                plan(4096, "", dedicated)
                    .unwrap_err()
                    .contains("MLX5_NUM_LOW_LAT_UUARS must")
            );
        }
    }
}
