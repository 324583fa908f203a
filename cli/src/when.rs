//! Durations and times, as people type them.

use std::str::FromStr;
use std::time::Duration;

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, ToSpan, civil};
use waitscope::{Nanos, Timestamp};

use crate::output::human;

/// Parses `200ms`, `1.5s`, `1h30m` or `2 days`. A day is 24 hours.
pub fn duration(text: &str) -> Result<Nanos, &'static str> {
    if text == "0" {
        return Ok(Nanos(0));
    }
    let span = text.trim().to_lowercase().parse::<jiff::Span>().ok();
    let length = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    let nanos = length.and_then(|length| u64::try_from(length.as_nanos()).ok());
    nanos.map(Nanos).ok_or("give a length of time with its unit, as in 200ms, 10s or 1h30m")
}

/// Parses the time between two readings.
pub fn interval(text: &str) -> Result<Duration, &'static str> {
    let length = Duration::from_nanos(duration(text)?.0);
    if length < Duration::from_millis(10) { Err("the shortest interval is 10ms") } else { Ok(length) }
}

/// A time that may still need a reference moment and a zone.
#[derive(Clone, Debug, PartialEq)]
pub enum When {
    Ago(Nanos),
    TimeOfDay(civil::Time),
    Local(civil::DateTime),
    Exact(jiff::Timestamp),
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("now") {
            return Ok(Self::Ago(Nanos(0)));
        }
        let parsed = if text.get(4..5) == Some("-") || Pieces::parse(text).is_ok() {
            date_and_time(text)
        } else if text.contains(':') {
            // The parser would take a zone here, and ignore it.
            let plain = text.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte));
            let padding = if text.find(':') == Some(1) { "0" } else { "" };
            format!("{padding}{text}").parse().ok().filter(|_| plain).map(Self::TimeOfDay)
        } else {
            let length = text.strip_suffix("ago").or(text.strip_prefix('-')).unwrap_or(text);
            duration(length).ok().map(Self::Ago)
        };
        parsed
            .ok_or("give a time such as 10m, 1h30m, 03:10, \"2031-05-04 03:10\" or 2031-05-04T03:10:00+02:00")
    }
}

/// ISO 8601, and the forms of a server log and of `date`: `… 03:10:00.123 UTC`, `… 03:10:00 +0200`.
fn date_and_time(text: &str) -> Option<When> {
    let text = text.to_uppercase().replace(" UTC", "Z").replace(" GMT", "Z");
    let text = text.replace(" +", "+").replace(" -", "-").replace(" Z", "Z");
    let pieces = Pieces::parse(&text).ok()?;
    match (pieces.offset(), pieces.time_zone_annotation()) {
        (Some(_), _) => text.parse().ok().map(When::Exact),
        (None, Some(_)) => text.parse().ok().map(|zoned: jiff::Zoned| When::Exact(zoned.timestamp())),
        (None, None) => text.parse().ok().map(When::Local),
    }
}

impl When {
    /// The moment that this names. A time of day is the last such time up to `now`.
    pub fn resolve(&self, now: Timestamp, zone: &TimeZone) -> Timestamp {
        match *self {
            Self::Ago(length) => now - length,
            Self::TimeOfDay(time) => {
                let today = on_day(now, 0, time, zone);
                if today <= now { today } else { on_day(now, -1, time, zone) }
            }
            Self::Local(local) => in_zone(local, zone),
            Self::Exact(moment) => timestamp(moment.as_duration()),
        }
    }
}

fn on_day(near: Timestamp, days_later: i32, time: civil::Time, zone: &TimeZone) -> Timestamp {
    let day = zone.to_datetime(human::instant(near)).date().saturating_add(days_later.days());
    in_zone(day.to_datetime(time), zone)
}

fn in_zone(local: civil::DateTime, zone: &TimeZone) -> Timestamp {
    // Only the first and last days of the calendar have no timestamp.
    let edge = Timestamp(if local.year() < 0 { i64::MIN } else { i64::MAX });
    zone.to_timestamp(local).map_or(edge, |moment| timestamp(moment.as_duration()))
}

fn timestamp(since_epoch: SignedDuration) -> Timestamp {
    Timestamp(since_epoch.as_nanos().clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

/// A stretch of time, both ends included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Span {
    pub const ALWAYS: Self = Self { from: Timestamp(i64::MIN), to: Timestamp(i64::MAX) };

    pub fn starting(from: Timestamp, length: Nanos) -> Self {
        Self { from, to: from + length }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }
}

/// The span between `--since` and `--until`. In `--since 23:50 --until 00:10` the end follows the start.
pub fn span(
    since: Option<&When>,
    until: Option<&When>,
    now: Timestamp,
    zone: &TimeZone,
) -> Result<Span, String> {
    let from = since.map_or(Span::ALWAYS.from, |since| since.resolve(now, zone));
    let to = match (since, until) {
        (_, None) => Span::ALWAYS.to,
        (None | Some(When::Ago(_)), Some(until)) => until.resolve(now, zone),
        (Some(_), Some(&When::TimeOfDay(time))) => {
            let same_day = on_day(from, 0, time, zone);
            if same_day >= from { same_day } else { on_day(from, 1, time, zone) }
        }
        (Some(_), Some(until)) => until.resolve(now, zone),
    };
    if to < from {
        let (from, to) = (human::moment(from), human::moment(to));
        return Err(format!("--since ({from}) is later than --until ({to}); swap them"));
    }
    Ok(Span { from, to })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utc(text: &str) -> Timestamp {
        timestamp(format!("{text}Z").parse::<jiff::Timestamp>().unwrap().as_duration())
    }

    /// Central European time, in which 2031-03-30 has 23 hours.
    fn zone() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        let now = utc("2031-05-04T10:00");
        for (typed, meant) in [
            ("now", "2031-05-04T10:00"),
            ("10m", "2031-05-04T09:50"),
            ("10M", "2031-05-04T09:50"),
            ("-10m", "2031-05-04T09:50"),
            ("10 minutes ago", "2031-05-04T09:50"),
            ("1h30m", "2031-05-04T08:30"),
            ("1.5h", "2031-05-04T08:30"),
            ("2d", "2031-05-02T10:00"),
            (" 03:10 ", "2031-05-04T01:10"),
            ("3:10", "2031-05-04T01:10"),
            ("03:10:05.25", "2031-05-04T01:10:05.25"),
            ("23:00", "2031-05-03T21:00"),
            ("2031-05-01", "2031-04-30T22:00"),
            ("2031-01-01 03:10", "2031-01-01T02:10"),
            ("2031-05-01T03:10:07", "2031-05-01T01:10:07"),
            ("20310501T031007", "2031-05-01T01:10:07"),
            ("2031-05-01t03:10z", "2031-05-01T03:10"),
            ("2031-05-01 03:10:00.123 UTC", "2031-05-01T03:10:00.123"),
            ("2031-05-01 03:10:00.123456-05", "2031-05-01T08:10:00.123456"),
            ("2031-05-01 03:10:00 +0530", "2031-04-30T21:40"),
        ] {
            let when: When = typed.parse().expect(typed);
            assert_eq!(when.resolve(now, &zone()), utc(meant), "{typed}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for typed in
            ["", "10", "0310", "25:00", "03:10+02", "03:10 pm", "2031-02-30", "2031-05-01 03:10 CST", "1mo"]
        {
            assert!(typed.parse::<When>().is_err(), "{typed}");
        }
        assert!(duration("-1s").is_err() && duration("200").is_err() && interval("1ms").is_err());
        assert_eq!(duration("250us"), Ok(Nanos(250_000)));
    }

    #[test]
    fn yesterdays_time_of_day_allows_for_a_clock_change() {
        let when: When = "23:00".parse().unwrap();
        assert_eq!(when.resolve(utc("2031-03-30T10:00"), &zone()), utc("2031-03-29T22:00"));
    }

    #[test]
    fn the_end_of_a_span_follows_its_start() {
        let between = |since: &str, until: &str| {
            span(
                Some(&since.parse().unwrap()),
                Some(&until.parse().unwrap()),
                utc("2031-05-04T01:10"),
                &zone(),
            )
        };
        let ends = |since, until| between(since, until).unwrap().to;
        assert_eq!(ends("03:00", "03:20"), utc("2031-05-04T01:20"));
        assert_eq!(ends("23:50", "00:10"), utc("2031-05-03T22:10"));
        assert_eq!(ends("2031-05-01 03:00", "03:20"), utc("2031-05-01T01:20"));
        assert_eq!(ends("0001-01-01", "9999-12-31 23:59"), Span::ALWAYS.to);
        assert!(between("5m", "10m").unwrap_err().contains("swap"));
    }
}
