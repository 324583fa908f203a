//! Numbers, times and names, as people read them.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use waitscope::history::Window;
use waitscope::model::{EventName, Session};
use waitscope::{Nanos, Timestamp};

static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

/// Three significant digits, of a value from 1 to 999.
fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$}")
}

/// `840 ns`, `12.3 ms`, `2m 05s`, `3d 04h`.
pub fn duration(length: Nanos) -> String {
    let scaled = |unit: f64| three_digits(length.0 as f64 / unit);
    let seconds = length.seconds().round() as u64;
    match length.0 {
        0 => "0".into(),
        nanos @ 1..1_000 => format!("{nanos} ns"),
        1_000..999_500 => format!("{} µs", scaled(1e3)),
        999_500..999_500_000 => format!("{} ms", scaled(1e6)),
        999_500_000..59_950_000_000 => format!("{} s", scaled(1e9)),
        _ if seconds < 3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ if seconds < 86_400 => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d {:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// The same, of milliseconds.
pub fn millis(length: f64) -> String {
    duration(Nanos((length * 1e6).round() as u64))
}

/// A round duration as it would be typed: `10s`, `5m`, `1d`.
pub fn length(length: Nanos) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];
    let mut whole = units.into_iter().map(|(millis, name)| (Nanos::from_millis(millis).0, name));
    let unit = whole.find(|&(unit, _)| length.0.is_multiple_of(unit));
    unit.map_or_else(|| duration(length), |(unit, name)| format!("{}{name}", length.0 / unit))
}

/// Active sessions, with the decimals that suit a table whose greatest figure is `scale`.
pub fn load(sessions: f64, scale: f64) -> String {
    let decimals = [100.0, 0.5, 0.05].iter().filter(|&&limit| scale < limit).count() + 1;
    format!("{sessions:.decimals$}")
}

/// A change in those: `+1.20`, `-0.05`, or `0` if it rounds to that.
pub fn load_change(change: f64, scale: f64) -> String {
    match load(change.abs(), scale) {
        shown if !shown.contains(|digit| ('1'..='9').contains(&digit)) => "0".into(),
        shown => format!("{}{shown}", if change > 0.0 { '+' } else { '-' }),
    }
}

/// `1.90 on CPU and 2.10 in the run queue, with 2 cores`.
pub fn kernel_load([on_cpu, run_queue]: [f64; 2], cores: Option<u32>) -> String {
    let cores = cores.map(|cores| format!(", with {}", counted(cores.into(), "core"))).unwrap_or_default();
    format!("{on_cpu:.2} on CPU and {run_queue:.2} in the run queue{cores}")
}

/// `1.20 s on CPU, 3.40 s in the run queue`, if that is known.
pub fn kernel_time(on_cpu: Option<Nanos>, run_queue: Option<Nanos>) -> Option<String> {
    Some(format!("{} on CPU, {} in the run queue", duration(on_cpu?), duration(run_queue?)))
}

/// How many there are for each of something: `0.25`, `12.5`, `1,200`.
pub fn rate(rate: f64) -> String {
    match rate {
        100.0.. => count(rate.round() as u64),
        0.1.. => three_digits(rate),
        0.01.. => format!("{rate:.3}"),
        0.0 => "0".into(),
        _ => format!("{rate:.4}"),
    }
}

/// `1,234,567`.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// `1 wait`, `2 waits`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `1.50 MiB`.
pub fn bytes(size: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match size.checked_ilog(1024).unwrap_or(0) {
        0 => format!("{size} B"),
        power => format!(
            "{} {}",
            three_digits(size as f64 / 1024f64.powi(power as i32)),
            units[power as usize - 1]
        ),
    }
}

/// `part` over `whole`, or 0 if there is no whole.
pub fn ratio(part: Nanos, whole: Nanos) -> f64 {
    if whole.0 == 0 { 0.0 } else { part.0 as f64 / whole.0 as f64 }
}

/// `12.5%`.
pub fn share(part: Nanos, whole: Nanos) -> String {
    format!("{:.1}%", 100.0 * ratio(part, whole))
}

/// The mean duration, or nothing for no calls.
pub fn mean(total: Nanos, calls: u64) -> String {
    total.0.checked_div(calls).map(|mean| duration(Nanos(mean))).unwrap_or_default()
}

/// A bar that fills this fraction of `columns`, to an eighth of one. Anything above zero shows.
pub fn bar(fraction: f64, columns: usize) -> String {
    let eighths = (fraction.clamp(0.0, 1.0) * (columns * 8) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

/// `Lock:relation`, or just `CPU*`.
pub fn event(event: &EventName) -> String {
    if event.class == event.name { event.name.to_string() } else { format!("{}:{}", event.class, event.name) }
}

/// `role@database (application)` for a client, and otherwise the type of process.
pub fn who(session: &Session) -> String {
    let application = session.application_name.as_deref().filter(|name| !name.is_empty());
    match (session.leader_pid, &session.usename, &session.datname) {
        (Some(leader), ..) => format!("{} of {leader}", session.backend_type),
        (None, Some(role), Some(database)) if &*session.backend_type == "client backend" => {
            format!("{role}@{database}{}", application.map(|name| format!(" ({name})")).unwrap_or_default())
        }
        _ => session.backend_type.to_string(),
    }
}

/// The same moment, for the calendar library, whose range is the wider.
pub fn instant(at: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(at.0.into()).unwrap_or_default()
}

/// Local time in a `strftime` format.
pub fn local(at: Timestamp, format: &str) -> String {
    instant(at).to_zoned(ZONE.clone()).strftime(format).to_string()
}

/// Local date and time, to the second.
pub fn moment(at: Timestamp) -> String {
    local(at, "%F %T")
}

/// `2031-05-04 03:10:00 to 03:20:00`, with a second date only if it differs.
pub fn window(Window { since, until }: Window) -> String {
    // Seconds end a little after the clock's.
    let [since, until] = [since, until].map(|at| at + Nanos::from_millis(500));
    let is_one_day = local(since, "%F") == local(until, "%F");
    let format = if local(since, "%z") != local(until, "%z") { "%F %T %Z" } else { "%F %T" };
    format!("{} to {}", local(since, format), local(until, if is_one_day { &format[3..] } else { format }))
}

/// The start of the local day.
pub fn midnight(at: Timestamp) -> Timestamp {
    let start =
        instant(at).to_zoned(ZONE.clone()).start_of_day().map(|start| start.timestamp().as_nanosecond());
    Timestamp(start.ok().and_then(|nanos| nanos.try_into().ok()).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_into_the_next_unit() {
        for (nanos, shown) in [
            (999, "999 ns"),
            (9_996, "10.0 µs"),
            (999_499, "999 µs"),
            (999_500, "1.00 ms"),
            (12_340_000, "12.3 ms"),
            (59_960_000_000, "1m 00s"),
            (3_599_900_000_000, "1h 00m"),
            (u64::MAX, "213503d 23h"),
        ] {
            assert_eq!(duration(Nanos(nanos)), shown);
        }
    }

    #[test]
    fn counts_and_sizes_are_grouped_and_scaled() {
        assert_eq!(count(1_002_030), "1,002,030");
        assert_eq!([bytes(0), bytes(3 << 19), bytes(u64::MAX)], ["0 B", "1.50 MiB", "16.0 EiB"]);
    }
}
