//! Reads the words for a duration or a time. What they mean may still depend on the day and the zone.

use std::str::FromStr;
use std::time::Duration;

use jiff::civil::{Date, DateTime, Time, Weekday};
use jiff::fmt::temporal::Pieces;
use waitscope::Nanos;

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

/// Parses the length of a window, or the distance between two: a duration, `hour`, `week` or `yesterday`.
pub fn length(text: &str) -> Result<Nanos, &'static str> {
    let text = text.trim().to_lowercase();
    let text = text.trim_start_matches("last ").trim_end_matches(" ago");
    let length = match text {
        "yesterday" => duration("1d"),
        "month" => duration("30d"),
        "minute" | "hour" | "day" | "week" => duration(&format!("1 {text}")),
        _ => duration(text),
    }?;
    if length.0 == 0 { Err("give a length of time above zero, as in 10m") } else { Ok(length) }
}

/// A time, with how exactly it was typed.
#[derive(Clone, Debug, PartialEq)]
pub struct When {
    pub(super) point: Point,
    pub(super) precision: Precision,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Point {
    Ago(Nanos),
    /// What a clock showed: the local one, or one that keeps UTC.
    Civil {
        day: Day,
        time: Time,
        is_utc: bool,
    },
    Exact(jiff::Timestamp),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Day {
    /// Only a time of day was typed.
    Unsaid,
    Ago(u8),
    /// The last such day, which may be today.
    Last(Weekday),
    Date(Date),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Precision {
    Day,
    Minute,
    Second,
    Exact,
}

impl Precision {
    /// Of text such as `03:10` or `031005.5`.
    fn of(time: &str) -> Self {
        match time.bytes().take_while(|byte| !b"+-Z[".contains(byte)).filter(u8::is_ascii_digit).count() {
            0..=4 => Self::Minute,
            5..=6 => Self::Second,
            _ => Self::Exact,
        }
    }
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        ago(&text).or_else(|| in_words(&text)).or_else(|| iso(&text)).ok_or(
            "give a time such as 10m, 03:10, 3am, \"yesterday 03:10\", \"2031-05-04 03:10\" or \
             2031-05-04T03:10:00+02:00",
        )
    }
}

fn ago(text: &str) -> Option<When> {
    let length = text.strip_suffix("ago").or(text.strip_prefix("now-")).or(text.strip_prefix('-'));
    let length = match length.unwrap_or(text) {
        "now" => Nanos(0),
        // The parser would take 03:10:00 for three hours and ten minutes.
        clock if clock.contains(':') => return None,
        length => duration(length).ok()?,
    };
    Some(When { point: Point::Ago(length), precision: Precision::Exact })
}

/// A day, a time of day, or both in either order: `yesterday`, `3:10 pm`, `monday at 03:10 utc`.
fn in_words(text: &str) -> Option<When> {
    let (text, is_utc) = text.strip_suffix("utc").map_or((text, false), |rest| (rest, true));
    let words = text.split([' ', ',']).filter(|word| !["", "at"].contains(word));
    let (days, rest): (Vec<_>, Vec<_>) = words.partition(|word| day(word).is_some());
    let (day, (time, precision)) = match (&days[..], rest.join(" ")) {
        ([], time) => (Day::Unsaid, time_of_day(&time)?),
        ([word], time) if time.is_empty() => (day(word)?, (Time::midnight(), Precision::Day)),
        ([word], time) => (day(word)?, time_of_day(&time)?),
        _ => return None,
    };
    Some(When { point: Point::Civil { day, time, is_utc }, precision })
}

fn day(word: &str) -> Option<Day> {
    let names = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
    let mut weekdays = Weekday::Monday.cycle_forward().zip(names);
    match word {
        "today" => Some(Day::Ago(0)),
        "yesterday" => Some(Day::Ago(1)),
        _ if word.len() == "2031-05-04".len() => word.replace('/', "-").parse().ok().map(Day::Date),
        _ => weekdays.find(|(_, name)| word == *name || word == &name[..3]).map(|(day, _)| Day::Last(day)),
    }
}

fn time_of_day(text: &str) -> Option<(Time, Precision)> {
    let text = text.replace("noon", "12pm").replace("midnight", "12am").replace(".m.", "m");
    let half = [("am", 0), ("pm", 12)].into_iter().find(|(name, _)| text.ends_with(name));
    let digits = half.map_or(&*text, |(name, _)| text[..text.len() - name.len()].trim_end());
    // The parser would take a zone here, and ignore it.
    if !digits.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte)) {
        return None;
    }
    let (hour, rest) = digits.split_once(':').or(half.map(|_| (digits, "00")))?;
    let hour = match (hour.parse::<u8>().ok()?, half) {
        (hour, None) => hour,
        (hour @ 1..=12, Some((_, start))) => start + hour % 12,
        _ => return None,
    };
    let digits = format!("{hour:02}:{rest}");
    Some((digits.parse().ok()?, Precision::of(&digits)))
}

/// ISO 8601, and the forms of a server log and of `date`: `… 03:10:00.123 UTC`, `… 03:10:00 +0200`.
fn iso(text: &str) -> Option<When> {
    let text = text.to_uppercase().replace(" UTC", "Z").replace(" GMT", "Z");
    let text = text.replace(" +", "+").replace(" -", "-").replace(" Z", "Z");
    let pieces = Pieces::parse(&text).ok()?;
    let point = match (pieces.offset(), pieces.time_zone_annotation()) {
        (Some(_), _) => Point::Exact(text.parse().ok()?),
        (None, Some(_)) => Point::Exact(text.parse::<jiff::Zoned>().ok()?.timestamp()),
        (None, None) => {
            let local: DateTime = text.parse().ok()?;
            Point::Civil { day: Day::Date(local.date()), time: local.time(), is_utc: false }
        }
    };
    let time = pieces.time().and(text.split_once(['T', ' ']));
    Some(When { point, precision: time.map_or(Precision::Day, |(_, time)| Precision::of(time)) })
}
