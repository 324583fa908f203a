use jiff::tz::TimeZone;
use waitscope::{Nanos, Timestamp};

use super::*;

fn utc(text: &str) -> Timestamp {
    Timestamp(format!("{text}Z").parse::<jiff::Timestamp>().unwrap().as_nanosecond() as i64)
}

/// In Central European time, where 2031-03-30 has 23 hours and 2031-10-26 has 25.
fn clock(now: &str) -> Clock {
    Clock { now: utc(now), wall: utc(now), zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap() }
}

fn when(typed: &str) -> When {
    typed.parse().expect(typed)
}

#[test]
fn times_are_read_as_people_type_them() {
    // A Sunday.
    let clock = clock("2031-05-04T10:00");
    for (typed, meant) in [
        ("now", "2031-05-04T10:00"),
        ("10m", "2031-05-04T09:50"),
        ("10M", "2031-05-04T09:50"),
        ("-10m", "2031-05-04T09:50"),
        ("now-10m", "2031-05-04T09:50"),
        ("10 minutes ago", "2031-05-04T09:50"),
        ("1h30m", "2031-05-04T08:30"),
        ("1.5h", "2031-05-04T08:30"),
        ("2d", "2031-05-02T10:00"),
        ("1w", "2031-04-27T10:00"),
        (" 03:10 ", "2031-05-04T01:10"),
        ("3:10", "2031-05-04T01:10"),
        ("03:10:05", "2031-05-04T01:10:05"),
        ("03:10:05.25", "2031-05-04T01:10:05.25"),
        ("03:10 UTC", "2031-05-04T03:10"),
        ("23:00", "2031-05-03T21:00"),
        ("3am", "2031-05-04T01:00"),
        ("3 A.M.", "2031-05-04T01:00"),
        ("03:10 pm", "2031-05-03T13:10"),
        ("12am", "2031-05-03T22:00"),
        ("12:30pm", "2031-05-03T10:30"),
        ("noon", "2031-05-04T10:00"),
        ("today", "2031-05-03T22:00"),
        ("Yesterday", "2031-05-02T22:00"),
        ("yesterday 03:10", "2031-05-03T01:10"),
        ("yesterday at 11pm", "2031-05-03T21:00"),
        ("3am yesterday", "2031-05-03T01:00"),
        ("friday 03:10", "2031-05-02T01:10"),
        ("Sun", "2031-05-03T22:00"),
        ("2031-05-01", "2031-04-30T22:00"),
        ("2031/05/01 3pm", "2031-05-01T13:00"),
        ("2031-01-01 03:10", "2031-01-01T02:10"),
        ("2031-05-01T03:10:07", "2031-05-01T01:10:07"),
        ("20310501T031007", "2031-05-01T01:10:07"),
        ("2031-05-01t03:10z", "2031-05-01T03:10"),
        ("2031-05-01 03:10:00.123 UTC", "2031-05-01T03:10:00.123"),
        ("2031-05-01 03:10:00.123456-05", "2031-05-01T08:10:00.123456"),
        ("2031-05-01 03:10:00 +0530", "2031-04-30T21:40"),
    ] {
        assert_eq!(clock.moment(&when(typed)), Ok(utc(meant)), "{typed}");
    }
}

#[test]
fn what_could_be_misread_is_refused() {
    let times = ["", "10", "0310", "25:00", "03:10+02", "13:10 pm", "0am", "3.10am", "yesterday 3", "1mo"];
    let dates = ["2031-02-30", "2031-05-01 03:10 CST", "05/04/2031", "today yesterday", "tomorrow", "utc"];
    for typed in times.into_iter().chain(dates) {
        assert!(typed.parse::<When>().is_err(), "{typed}");
    }
    assert!(duration("-1s").is_err() && duration("200").is_err() && interval("1ms").is_err());
    assert!(length("0").is_err() && length("10").is_err());
    assert_eq!(duration("250us"), Ok(Nanos(250_000)));
    assert_eq!(["hour", "yesterday", "last week"].map(length), ["1h", "24h", "7d"].map(duration));
}

#[test]
fn yesterdays_time_of_day_allows_for_a_clock_change() {
    assert_eq!(clock("2031-03-30T10:00").moment(&when("23:00")), Ok(utc("2031-03-29T22:00")));
}

#[test]
fn a_time_that_came_twice_or_never_is_refused_with_spellings_that_work() {
    for (now, meant) in [
        ("2031-10-26T10:00", ["2031-10-26T00:30", "2031-10-26T01:30"]),
        ("2031-03-30T10:00", ["2031-03-30T01:30", "2031-03-30T00:30"]),
    ] {
        let clock = clock(now);
        let refusal = clock.moment(&when("02:30")).unwrap_err();
        let offered = refusal.split('"').skip(1).step_by(2).map(|typed| clock.moment(&when(typed)).unwrap());
        assert_eq!(Vec::from_iter(offered), meant.map(utc), "{refusal}");
        assert_eq!(clock.between(Some(&when("01:00")), Some(&when("02:30"))), Err(refusal));
    }
    assert_eq!(clock("2031-10-26T00:45").moment(&when("02:30")), Ok(utc("2031-10-26T00:30")));
}

#[test]
fn a_stopped_servers_durations_count_from_its_end_and_its_days_from_the_calendar() {
    let clock = Clock { wall: utc("2031-05-04T07:00"), ..clock("2031-05-03T21:55") };
    for typed in ["10m", "23:45", "yesterday 23:45"] {
        assert_eq!(clock.moment(&when(typed)), Ok(utc("2031-05-03T21:45")), "{typed}");
    }
}

#[test]
fn a_time_stands_for_as_much_as_was_left_unsaid() {
    let clock = clock("2031-03-31T10:00");
    for (typed, seconds) in [
        ("03:10", 60),
        ("3am", 60),
        ("2031-03-01T03:10+05:30", 60),
        ("2031-03-01 03:10:00+02", 1),
        ("03:10:00", 1),
        ("03:10:00.0", 0),
        ("10m", 0),
        ("2031-03-01", 24 * 3600),
        ("yesterday", 23 * 3600),
    ] {
        let span = clock.whole(&when(typed)).unwrap();
        assert_eq!(span.to.since(span.from), Nanos::from_millis(1000 * seconds) - Nanos(1), "{typed}");
    }
}

#[test]
fn the_end_of_a_span_follows_its_start() {
    let between = |since, until| clock("2031-05-04T01:10").between(Some(&when(since)), Some(&when(until)));
    let ends = |since, until| between(since, until).unwrap().to;
    assert_eq!(ends("03:00", "03:20"), utc("2031-05-04T01:20"));
    assert_eq!(ends("23:50", "00:10"), utc("2031-05-03T22:10"));
    assert_eq!(ends("yesterday 3am", "4am"), utc("2031-05-03T02:00"));
    assert_eq!(ends("2031-05-01 03:00", "03:20"), utc("2031-05-01T01:20"));
    assert_eq!(ends("0001-01-01", "9999-12-31 23:59"), Span::ALWAYS.to);
    assert!(between("5m", "10m").unwrap_err().contains("swap"));
}
