//! The choices that go into a connection.

use std::time::Duration;

use crate::{Error, Mtu, Result};

/// How to [connect](crate::QpControl::connect_with). Only reliable connections have timers and retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ConnectOptions {
    pub(crate) mtu: Option<Mtu>,
    ack_timeout: Duration,
    pub(crate) retry_count: u8,
    pub(crate) rnr_retry: u8,
    pub(crate) read_depth: u8,
    pub(crate) traffic_class: u8,
    pub(crate) service_level: u8,
    pub(crate) min_rnr_timer: u8,
    pub(crate) hop_limit: Option<u8>,
    pub(crate) flow_label: Option<u32>,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            mtu: None,
            ack_timeout: Duration::from_millis(500),
            retry_count: 6,
            rnr_retry: 7,
            read_depth: u8::MAX,
            traffic_class: 0,
            service_level: 0,
            min_rnr_timer: 12,
            hop_limit: None,
            flow_label: None,
        }
    }
}

impl ConnectOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size of packets, which both ends must agree on. The default is the smaller port's.
    pub fn mtu(mut self, mtu: Mtu) -> Self {
        self.mtu = Some(mtu);
        self
    }

    /// The wait for an acknowledgement, rounded up to 4.096 µs times a power of two. The default
    /// is half a second.
    pub fn ack_timeout(mut self, timeout: Duration) -> Self {
        self.ack_timeout = timeout;
        self
    }

    /// How often an unanswered packet is sent again, up to 7.
    ///
    /// The default is 6, since rxe takes 7 to mean for ever.
    pub fn retry_count(mut self, count: u8) -> Self {
        self.retry_count = count;
        self
    }

    /// How often a message is sent again when the peer has no receive. The default, 7, is for ever.
    pub fn rnr_retry(mut self, count: u8) -> Self {
        self.rnr_retry = count;
        self
    }

    /// The most reads and atomics to have outstanding. The default is what both ends can do.
    pub fn read_depth(mut self, depth: u8) -> Self {
        self.read_depth = depth;
        self
    }

    /// The traffic class: on RoCE v2, the DSCP and ECN bits. The default is 0.
    pub fn traffic_class(mut self, class: u8) -> Self {
        self.traffic_class = class;
        self
    }

    /// The service level, which is the priority on Ethernet. The default is 0.
    pub fn service_level(mut self, level: u8) -> Self {
        self.service_level = level;
        self
    }

    /// How long the peer must wait before it sends again a message that found no receive here, in
    /// InfiniBand's code: from 1 for 10 µs to 31 for 491 ms, and 0 for 655 ms. The default, 12, is
    /// 640 µs.
    pub fn min_rnr_timer(mut self, code: u8) -> Self {
        self.min_rnr_timer = code;
        self
    }

    /// The number of routers that a packet may pass, on a path that has a GID. The default is 64,
    /// or through [`cm`](crate::cm) the route's. On RoCE, Linux always puts its route's in its place.
    pub fn hop_limit(mut self, hops: u8) -> Self {
        self.hop_limit = Some(hops);
        self
    }

    /// The 20-bit flow label, by which switches choose among equal paths, on a path that has a GID.
    /// The default is 0, or through [`cm`](crate::cm) the route's.
    pub fn flow_label(mut self, label: u32) -> Self {
        self.flow_label = Some(label);
        self
    }

    pub(crate) fn timeout_exponent(&self) -> u8 {
        const UNIT_NANOS: u128 = 4096;
        let wanted = self.ack_timeout.as_nanos();
        (1..31).find(|&n| UNIT_NANOS << n >= wanted).unwrap_or(31)
    }

    /// The drivers cut these to their width without a word.
    pub(crate) fn check(&self) -> Result<()> {
        Error::check_limit("the retry count", self.retry_count, 7u8)?;
        Error::check_limit("the RNR retry count", self.rnr_retry, 7u8)?;
        Error::check_limit("the RNR timer's code", self.min_rnr_timer, 31u8)?;
        Error::check_limit(
            "the flow label",
            self.flow_label.unwrap_or(0),
            (1u32 << 20) - 1,
        )?;
        Error::check_limit("the service level", self.service_level, 15u8)
    }
}
