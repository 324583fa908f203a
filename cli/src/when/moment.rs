//! Finds the moments that typed times stand for.

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, ToSpan};
use waitscope::{Nanos, Timestamp};

use super::span::Span;
use super::typed::{Day, Point, Precision, When};
use crate::output::human;

/// What typed times are measured from.
pub struct Clock {
    /// The moment that the source describes, which `10m` and `03:10` count back from.
    pub now: Timestamp,
    /// The moment of typing. `yesterday` is the typist's, even if the server stopped the day before.
    pub wall: Timestamp,
    pub zone: TimeZone,
}

impl Clock {
    pub fn local(now: Timestamp) -> Self {
        Self { now, wall: Timestamp::now(), zone: TimeZone::system() }
    }

    /// The moment that a time names. A time of day is the last such time up to now.
    pub fn moment(&self, when: &When) -> Result<Timestamp, String> {
        let (day, time, zone) = match when.point {
            Point::Ago(length) => return Ok(self.now - length),
            Point::Exact(moment) => return Ok(timestamp(moment.as_duration())),
            Point::Civil { day, time, is_utc } => (day, time, self.zone(is_utc)),
        };
        let today = date_of(self.wall, zone);
        let date = match day {
            Day::Unsaid => {
                let date = date_of(self.now, zone);
                let has_come = earliest(date.to_datetime(time), zone) <= self.now;
                date.saturating_sub(i64::from(!has_come).days())
            }
            Day::Ago(days) => today.saturating_sub(i64::from(days).days()),
            Day::Last(weekday) => today.saturating_sub(today.weekday().since(weekday).days()),
            Day::Date(date) => date,
        };
        // A day has a start even where the clocks change at midnight.
        let local = date.to_datetime(time);
        if when.precision == Precision::Day { Ok(earliest(local, zone)) } else { self.only(local, zone) }
    }

    /// All that a time stands for: `03:10` is that minute, and `yesterday` that day.
    pub fn whole(&self, when: &When) -> Result<Span, String> {
        let from = self.moment(when)?;
        let length = match (when.precision, when.point) {
            (Precision::Day, Point::Civil { is_utc, .. }) => {
                let next = date_of(from, self.zone(is_utc)).saturating_add(1.day());
                earliest(next.to_datetime(Time::midnight()), self.zone(is_utc)).since(from)
            }
            (Precision::Minute, _) => Nanos::from_millis(60_000),
            (Precision::Second, _) => Nanos::from_millis(1000),
            _ => Nanos(0),
        };
        Ok(Span::starting(from, length - Nanos(1)))
    }

    /// The span between `--since` and `--until`. In `--since 23:50 --until 00:10` the end follows the start.
    pub fn between(&self, since: Option<&When>, until: Option<&When>) -> Result<Span, String> {
        let from = since.map_or(Ok(Span::ALWAYS.from), |since| self.moment(since))?;
        let has_day = since.is_some_and(|since| !matches!(since.point, Point::Ago(_)));
        let to = match until {
            None => Span::ALWAYS.to,
            Some(&When { point: Point::Civil { day: Day::Unsaid, time, is_utc }, .. }) if has_day => {
                let (zone, date) = (self.zone(is_utc), date_of(from, self.zone(is_utc)));
                let local = date.to_datetime(time);
                let is_past =
                    zone.to_ambiguous_timestamp(local).later().is_ok_and(|at| at < human::instant(from));
                self.only(local.saturating_add(i64::from(is_past).days()), zone)?
            }
            Some(until) => self.moment(until)?,
        };
        if to < from {
            let (from, to) = (human::moment(from), human::moment(to));
            return Err(format!("--since ({from}) is later than --until ({to}); swap them"));
        }
        Ok(Span { from, to })
    }

    fn zone(&self, is_utc: bool) -> &TimeZone {
        static UTC: TimeZone = TimeZone::UTC;
        if is_utc { &UTC } else { &self.zone }
    }

    /// The one moment at which a zone's clocks showed a time. A second one that is still to come does not count.
    fn only(&self, local: DateTime, zone: &TimeZone) -> Result<Timestamp, String> {
        let shown = local.strftime("%F %T%.f");
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Fold { before, after } if at_offset(local, after) <= self.now => Err(format!(
                "{shown} came twice, since the clocks went back. Say which: \"{shown}{before}\" is the first, \
                 and \"{shown}{after}\" the second"
            )),
            AmbiguousOffset::Gap { before, after } => Err(format!(
                "{shown} never came, since the clocks went forward. Give a time outside the skipped hour, or \
                 one with its offset: \"{shown}{before}\" or \"{shown}{after}\""
            )),
            _ => Ok(earliest(local, zone)),
        }
    }
}

fn date_of(at: Timestamp, zone: &TimeZone) -> Date {
    zone.to_datetime(human::instant(at)).date()
}

fn earliest(local: DateTime, zone: &TimeZone) -> Timestamp {
    let (AmbiguousOffset::Unambiguous { offset }
    | AmbiguousOffset::Gap { before: offset, .. }
    | AmbiguousOffset::Fold { before: offset, .. }) = zone.to_ambiguous_timestamp(local).offset();
    at_offset(local, offset)
}

fn at_offset(local: DateTime, offset: Offset) -> Timestamp {
    let epoch = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);
    timestamp(local.duration_since(epoch) - offset.duration_since(Offset::UTC))
}

fn timestamp(since_epoch: SignedDuration) -> Timestamp {
    Timestamp(since_epoch.as_nanos().clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}
