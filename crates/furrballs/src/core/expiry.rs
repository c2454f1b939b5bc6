//! Deadlines: setting them, checking them, extending them on reads, and refreshing ahead of them.

use std::time::Duration;

use super::clock::{Clock, Time};

/// The settings that concern time. `Duration::MAX` is for ever.
#[derive(Clone, Debug)]
pub struct ExpirySettings {
    pub clock: Clock,
    pub time_to_live: Duration,
    /// Whether the user has a function that gives each entry its time to live.
    pub is_ttl_computed: bool,
    pub time_to_idle: Duration,
    pub refresh_ahead: Option<Duration>,
}

impl Default for ExpirySettings {
    fn default() -> Self {
        Self {
            clock: Clock::System,
            time_to_live: Duration::MAX,
            is_ttl_computed: false,
            time_to_idle: Duration::MAX,
            refresh_ahead: None,
        }
    }
}

/// A write's time to live, where that is not the default.
#[derive(Clone, Copy, Debug)]
pub enum Ttl {
    For(Duration),
    /// What is left of an older entry's.
    Kept(Expiration),
}

/// When an entry ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expiration {
    /// The earlier of the end of its time to live and of its time to idle.
    pub expires_at: Time,
    /// The end of its time to live, which no read can extend.
    pub ttl_end: Time,
    pub renewal: Renewal,
}

impl Expiration {
    pub const NEVER: Self = Self::at(Time::NEVER);

    /// With no time to idle and no refresh.
    #[inline(always)]
    pub const fn at(time: Time) -> Self {
        Self { expires_at: time, ttl_end: time, renewal: Renewal::NONE }
    }

    /// How many of the three fields a store must keep, from the first. The others are as [`at`](Self::at)
    /// makes them.
    #[inline(always)]
    pub fn words(&self) -> usize {
        match self {
            _ if self.renewal != Renewal::NONE => 3,
            _ if self.expires_at != self.ttl_end => 2,
            _ => usize::from(self.expires_at != Time::NEVER),
        }
    }
}

/// What refresh-ahead remembers of an entry: the span that a refresh gives it again, and how much of
/// the refresh window must pass before the next try.
///
/// ```text
///  63    8       7        6       0
/// |  span  | in seconds |  delay   |
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Renewal(pub u64);

impl Renewal {
    pub const NONE: Self = Self(0);
    /// The delay counts this many steps to the window. At the last, no more tries are made.
    const STEPS: u64 = 127;
    const LEAST_DELAY: u64 = 4;
    /// For spans of over two years, whose nanoseconds do not fit.
    const IN_SECONDS: u64 = 1 << 7;
    const SPAN_SHIFT: u32 = 8;

    fn new(span: Duration) -> Self {
        let nanos = Time(0).plus(span).0;
        Self(match nanos.leading_zeros() >= Self::SPAN_SHIFT {
            true => nanos << Self::SPAN_SHIFT,
            false => span.as_secs() << Self::SPAN_SHIFT | Self::IN_SECONDS,
        })
    }

    /// The time to live that the entry was written with.
    pub fn span(self) -> Duration {
        let span = self.0 >> Self::SPAN_SHIFT;
        match self.0 & Self::IN_SECONDS {
            0 => Duration::from_nanos(span),
            _ => Duration::from_secs(span),
        }
    }
}

/// A cache's rules of time.
#[derive(Debug)]
pub struct Expiry {
    pub clock: Clock,
    time_to_live: Option<Ttl>,
    time_to_idle: Option<Duration>,
    /// A read extends a deadline only by more than this, so that hot reads rarely write.
    idle_grain: Duration,
    refresh_ahead: Option<Duration>,
}

impl Expiry {
    pub fn new(settings: &ExpirySettings) -> Self {
        let finite = |span: Duration| Some(span).filter(|&span| span != Duration::MAX);
        Self {
            clock: settings.clock.clone(),
            time_to_live: match settings.is_ttl_computed {
                true => Some(Ttl::For(Duration::MAX)),
                false => finite(settings.time_to_live).map(Ttl::For),
            },
            time_to_idle: finite(settings.time_to_idle),
            idle_grain: match settings.clock {
                Clock::System => settings.time_to_idle / 1024,
                Clock::Manual(_) => Duration::ZERO,
            },
            refresh_ahead: settings.refresh_ahead,
        }
    }

    /// Whether entries get a deadline unless their write says otherwise.
    pub fn has_default(&self) -> bool {
        self.time_to_live.is_some() || self.time_to_idle.is_some()
    }

    pub fn has_default_ttl(&self) -> bool {
        self.time_to_live.is_some()
    }

    /// The expiration of an entry that is written now.
    #[inline(always)]
    pub fn expiration(&self, ttl: Option<&Ttl>) -> Expiration {
        self.expiration_or(ttl, || None)
    }

    /// As [`expiration`](Self::expiration), for a write whose time to live may be `computed` by the user.
    /// A cache with no default never asks.
    #[inline(always)]
    pub fn expiration_or(
        &self,
        ttl: Option<&Ttl>,
        computed: impl FnOnce() -> Option<Duration>,
    ) -> Expiration {
        match ttl.or(self.time_to_live.as_ref()) {
            None if self.time_to_idle.is_none() => Expiration::NEVER,
            Some(Ttl::Kept(older)) if self.time_to_idle.is_none() => {
                Expiration { expires_at: older.ttl_end, ..*older }
            }
            _ if ttl.is_some() => self.expiration_from_now(ttl),
            default => self.expiration_from_now(computed().map(Ttl::For).as_ref().or(default)),
        }
    }

    fn expiration_from_now(&self, ttl: Option<&Ttl>) -> Expiration {
        let now = self.clock.now();
        let (ttl_end, renewal) = match ttl {
            None => (Time::NEVER, Renewal::NONE),
            Some(Ttl::Kept(older)) => (older.ttl_end, older.renewal),
            Some(&Ttl::For(span)) => match now.plus(span) {
                end if end != Time::NEVER && self.refreshes() => (end, Renewal::new(span)),
                end => (end, Renewal::NONE),
            },
        };
        let expires_at = self.time_to_idle.map_or(ttl_end, |idle| ttl_end.min(now.plus(idle)));
        Expiration { expires_at, ttl_end, renewal }
    }

    /// The deadline that reading an entry now should give it, if that is worth a write.
    #[inline]
    pub fn extension(&self, expiration: &Expiration) -> Option<Time> {
        let Expiration { expires_at, ttl_end, .. } = *expiration;
        let idle = self.time_to_idle.filter(|_| expires_at < ttl_end)?;
        // The coarse clock will do if its tick, 10 ms at worst, is within the grain.
        let coarse = self.idle_grain >= Duration::from_millis(10);
        let idle_end = if coarse { self.clock.coarse() } else { self.clock.now() }.plus(idle);
        (idle_end > expires_at.plus(self.idle_grain)).then(|| ttl_end.min(idle_end))
    }

    #[inline(always)]
    pub fn refreshes(&self) -> bool {
        self.refresh_ahead.is_some()
    }

    /// The start of the time in which an entry is refreshed, and the length of one step of it.
    fn refresh_window(&self, expiration: &Expiration) -> Option<(Time, u64)> {
        let ahead = self.refresh_ahead.filter(|_| expiration.renewal != Renewal::NONE)?;
        let length = Time(0).plus(ahead.min(expiration.renewal.span())).0;
        Some((Time(expiration.ttl_end.0.saturating_sub(length)), length.div_ceil(Renewal::STEPS)))
    }

    /// Whether a loading call should reload a live entry.
    pub fn is_refresh_due(&self, expiration: &Expiration) -> bool {
        self.refresh_window(expiration).is_some_and(|(start, step)| {
            let delay = step.saturating_mul(expiration.renewal.0 & Renewal::STEPS);
            !self.clock.is_before(Time(start.0.saturating_add(delay)))
        })
    }

    /// Backs off after a refresh has failed. The wait is as long as the window has been open, so it
    /// doubles, but at most half of what is left.
    pub fn postpone_refresh(&self, expiration: Expiration) -> Option<Expiration> {
        let (start, step) = self.refresh_window(&expiration)?;
        let open_for = self.clock.now().0.saturating_sub(start.0);
        let passed = open_for.div_ceil(step.max(1)).min(Renewal::STEPS);
        let wait = passed.min((Renewal::STEPS - passed) / 2).max(Renewal::LEAST_DELAY);
        let delay = (passed + wait).min(Renewal::STEPS);
        let renewal = Renewal(expiration.renewal.0 & !Renewal::STEPS | delay);
        Some(Expiration { renewal, ..expiration })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewal_keeps_short_spans_exactly_and_long_ones_to_the_second() {
        let year = Duration::from_secs(365 * 86_400);
        for span in [Duration::from_nanos(1), 2 * year + Duration::from_nanos(1), 500 * year] {
            assert_eq!(Renewal::new(span).span(), span);
        }
    }
}
