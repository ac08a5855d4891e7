//! Numbers and sizes on the command line, as people type them.

use std::time::Duration;

/// A whole number, in decimal or, as the stock tools also take it, in hexadecimal.
fn whole(text: &str) -> Option<u64> {
    let text = text.trim();
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// A whole number from `LEAST` to `MOST`.
pub(crate) fn within<T: TryFrom<u64>, const LEAST: u64, const MOST: u64>(
    text: &str,
) -> Result<T, String> {
    let number = whole(text).filter(|number| (LEAST..=MOST).contains(number));
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| format!("expected a number from {LEAST} to {MOST}"))
}

pub(crate) fn positive(text: &str) -> Result<u32, String> {
    within::<_, 1, { u32::MAX as u64 }>(text)
}

/// A number of bytes. `k`, `M` and `G` are powers of 1024, with or without `B` or `iB`.
pub(crate) fn size(text: &str) -> Result<u32, String> {
    let with_unit = || {
        parse_size::Config::new()
            .with_binary()
            .parse_size(text.trim())
            .ok()
    };
    // Only a multiple may have a fraction.
    let has_multiple = text.contains(['k', 'K', 'm', 'M', 'g', 'G']) || !text.contains('.');
    let bytes = whole(text)
        .or_else(with_unit)
        .filter(|&bytes| has_multiple && bytes != 0);
    bytes
        .and_then(|bytes| bytes.try_into().ok())
        .ok_or_else(|| {
            format!(
                "expected a number from 1 to {}, such as 4096, 4k, 1M or 0x1000",
                u32::MAX
            )
        })
}

/// A time such as `2`, `0.5s` or `100ms`.
pub(crate) fn interval(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = match text.strip_suffix("ms") {
        Some(number) => (number, 0.001),
        None => (text.strip_suffix('s').unwrap_or(&text), 1.0),
    };
    let seconds = number
        .trim()
        .parse::<f64>()
        .map(|number| number * unit)
        .ok();
    seconds
        .filter(|seconds| (0.01..=86400.0).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or("expected a time from 10ms to a day, such as 2, 0.5s or 100ms")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_taken_as_people_type_them() {
        for text in [
            "4096", "4k", "4K", "4KB", "4KiB", "4 kib", " 4k ", "0x1000", "0X1000", "4096B",
            "4_096", "04096",
        ] {
            assert_eq!(size(text), Ok(4096), "{text}");
        }
        assert_eq!(size("1M"), Ok(1 << 20));
        assert_eq!(size("1.5m"), Ok(3 << 19));
        assert_eq!(size("0x1b"), Ok(27));
        assert_eq!(size("2G"), Ok(1 << 31));
        for text in [
            "",
            "0",
            "0k",
            "-1",
            "4G",
            "1.5",
            "k",
            "4q",
            "0x",
            "4kk",
            "1e99",
            "99999999999999999999",
        ] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn intervals_have_units_and_bounds() {
        for text in ["0.5", "0.5s", "500ms", "500 MS"] {
            assert_eq!(interval(text), Ok(Duration::from_millis(500)), "{text}");
        }
        for text in ["", "0", "-1", "nan", "inf", "1e30", "fast"] {
            assert!(interval(text).is_err(), "{text}");
        }
    }
}
