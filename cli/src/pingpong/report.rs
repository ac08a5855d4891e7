//! Measurements: the progress bar while they are taken, and the summary afterwards.

use std::fmt;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Round trips between two updates of the bar, which would otherwise show in the figures.
const ROUNDS_PER_UPDATE: u32 = 16;

const PERCENTILES: [f64; 4] = [50.0, 90.0, 99.0, 99.9];

/// One end's measurements so far.
pub(super) struct Meter {
    start: Instant,
    message_size: usize,
    rounds: u32,
    /// In nanoseconds.
    round_trips: Histogram<u64>,
    /// The adapter's clock from one receive to the next.
    ticks: Histogram<u64>,
    last_timestamp: Option<u64>,
    /// Hidden unless standard error is a terminal.
    bar: ProgressBar,
}

impl Meter {
    pub(super) fn start(rounds: u32, message_size: usize) -> Self {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} round trips, {eta} left");
        let histogram = || Histogram::new_with_max(u64::MAX, 3).expect("the bounds are valid");
        Self {
            message_size,
            rounds: 0,
            round_trips: histogram(),
            ticks: histogram(),
            last_timestamp: None,
            bar: ProgressBar::new(rounds.into())
                .with_style(style.expect("the template is valid"))
                .with_finish(ProgressFinish::AndClear),
            start: Instant::now(),
        }
    }

    /// Counts a received message. The server's first answers nothing, so it has no round trip.
    pub(super) fn record(&mut self, round_trip: Option<Duration>, timestamp: Option<u64>) {
        if let Some(time) = round_trip {
            self.round_trips
                .saturating_record(time.as_nanos().try_into().unwrap_or(u64::MAX));
        }
        // The one interval in which the clock wraps round is left out.
        if let Some(ticks) = timestamp
            .zip(self.last_timestamp)
            .and_then(|(now, last)| now.checked_sub(last))
        {
            self.ticks.saturating_record(ticks);
        }
        self.last_timestamp = timestamp;
        self.rounds += 1;
        if self.rounds.is_multiple_of(ROUNDS_PER_UPDATE) {
            self.bar.set_position(self.rounds.into());
        }
    }

    pub(super) fn finish(self) -> Report {
        Report {
            elapsed: self.start.elapsed(),
            bytes: 2 * u64::from(self.rounds) * self.message_size as u64,
            rounds: self.rounds,
            round_trips: self.round_trips,
            ticks: self.ticks,
        }
    }
}

/// A finished run. Its first two lines are the stock tools', for scripts that read those.
pub(super) struct Report {
    elapsed: Duration,
    bytes: u64,
    rounds: u32,
    round_trips: Histogram<u64>,
    ticks: Histogram<u64>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            bytes,
            rounds,
            round_trips,
            ticks,
            ..
        } = self;
        let seconds = self.elapsed.as_secs_f64();
        let megabits = *bytes as f64 * 8.0 / 1e6;
        writeln!(
            f,
            "{bytes} bytes in {seconds:.2} seconds = {:.2} Mbit/sec",
            megabits / seconds
        )?;
        writeln!(
            f,
            "{rounds} iters in {seconds:.2} seconds = {:.2} usec/iter",
            seconds * 1e6 / f64::from(*rounds)
        )?;

        if !round_trips.is_empty() {
            let micros = |nanos: u64| nanos as f64 / 1e3;
            write!(
                f,
                "round trip in usec: min {:.2}",
                micros(round_trips.min())
            )?;
            for percentile in PERCENTILES {
                write!(
                    f,
                    ", p{percentile} {:.2}",
                    micros(round_trips.value_at_percentile(percentile))
                )?;
            }
            writeln!(f, ", max {:.2}", micros(round_trips.max()))?;
        }
        if !ticks.is_empty() {
            let (min, mean, max) = (ticks.min(), ticks.mean(), ticks.max());
            writeln!(
                f,
                "adapter clock cycles between receives: min {min}, mean {mean:.0}, max {max}"
            )?;
        }
        Ok(())
    }
}
