//! Conversions of `enum ibv_rate`.

use std::ffi::c_int;

/// `IBV_RATE_MAX`, which also stands for a rate that has no enumerator.
const UNLIMITED: c_int = 0;
const NONE: c_int = -1;

struct Rate {
    code: c_int,
    /// The multiple of 2.5 Gb/s, where libibverbs gives one.
    multiple: c_int,
    /// The signalling rate.
    mbps: c_int,
}

const fn rate(code: c_int, multiple: c_int, mbps: c_int) -> Rate {
    Rate {
        code,
        multiple,
        mbps,
    }
}

const RATES: &[Rate] = &[
    rate(2, 1, 2_500),
    rate(3, 4, 10_000),
    rate(4, 12, 30_000),
    rate(5, 2, 5_000),
    rate(6, 8, 20_000),
    rate(7, 16, 40_000),
    rate(8, 24, 60_000),
    rate(9, 32, 80_000),
    rate(10, 48, 120_000),
    rate(11, NONE, 14_062),
    rate(12, NONE, 56_250),
    rate(13, NONE, 112_500),
    rate(14, NONE, 168_750),
    rate(15, NONE, 25_781),
    rate(16, NONE, 103_125),
    rate(17, NONE, 206_250),
    rate(18, NONE, 309_375),
    rate(19, 11, 28_125),
    rate(20, 20, 53_125),
    rate(21, 160, 425_000),
    rate(22, 240, 637_500),
    rate(23, 320, 850_000),
    rate(24, 480, 1_275_000),
];

fn find(wanted: impl Fn(&Rate) -> bool) -> Option<&'static Rate> {
    RATES.iter().find(|rate| wanted(rate))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_rate_to_mult(code: c_int) -> c_int {
    find(|rate| rate.code == code).map_or(NONE, |rate| rate.multiple)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_rate_to_mbps(code: c_int) -> c_int {
    find(|rate| rate.code == code).map_or(NONE, |rate| rate.mbps)
}

#[unsafe(no_mangle)]
extern "C" fn mult_to_ibv_rate(multiple: c_int) -> c_int {
    find(|rate| rate.multiple == multiple && multiple != NONE).map_or(UNLIMITED, |rate| rate.code)
}

#[unsafe(no_mangle)]
extern "C" fn mbps_to_ibv_rate(mbps: c_int) -> c_int {
    find(|rate| rate.mbps == mbps).map_or(UNLIMITED, |rate| rate.code)
}
