//! The options that name a window of time.

use std::ffi::OsString;

use clap::Args;
use waitscope::{Nanos, Timestamp};

use super::usage::WrongUsage;
use crate::when::{self, Clock, Span, When};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Window")]
pub struct Window {
    /// From this time: 10m (ago), 03:10, 3am, "yesterday 03:10" or 2031-05-04T03:10:00Z
    #[arg(long, visible_alias = "from", alias = "start", value_name = "TIME", allow_hyphen_values = true)]
    pub since: Option<When>,
    /// Up to this time
    #[arg(long, visible_alias = "to", alias = "end", value_name = "TIME", allow_hyphen_values = true)]
    pub until: Option<When>,
    /// So long, up to now or to --until: 10m, 2h, 7d
    #[arg(long, value_name = "DURATION", value_parser = when::length, conflicts_with = "since")]
    pub last: Option<Nanos>,
    /// All that this time stands for: 03:10 is that minute, 03:10:05 that second, yesterday that day
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["since", "until", "last"])]
    pub at: Option<When>,
}

impl Window {
    pub fn is_given(&self) -> bool {
        self.since.is_some() || self.until.is_some() || self.last.is_some() || self.at.is_some()
    }

    /// The span that these options name, seen from the moment `now`. An end that they leave out is open.
    pub fn span(&self, now: Timestamp) -> Result<Span, WrongUsage> {
        let clock = Clock::local(now);
        let span = match &self.at {
            Some(at) => clock.whole(at),
            None => clock.between(self.since.as_ref(), self.until.as_ref()),
        };
        let span = span.map_err(WrongUsage)?;
        let end = if self.until.is_some() { span.to } else { now };
        Ok(Span { from: self.last.map_or(span.from, |length| end - length), ..span })
    }
}

/// The arguments, with each time that was typed without its quotes made one: `--since yesterday 03:10`.
pub fn with_times_joined(mut words: Vec<OsString>) -> Vec<OsString> {
    let mut at = 1;
    while at < words.len() && words[at - 1] != "--" {
        let is_whole: fn(&str) -> bool = match words[at - 1].to_str() {
            Some("--since" | "--from" | "--start" | "--until" | "--to" | "--end" | "--at") => {
                |text| text.parse::<When>().is_ok()
            }
            Some("--last" | "--against" | "--step") => |text| when::length(text).is_ok(),
            _ => |_| false,
        };
        let joined = |end: usize| words[at..end].join(" ".as_ref() as &std::ffi::OsStr);
        let mut ends = (at + 2..=words.len().min(at + 5)).rev();
        if let Some(end) = ends.find(|&end| joined(end).to_str().is_some_and(is_whole)) {
            let time = joined(end);
            words.splice(at..end, [time]);
        }
        at += 1;
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_no_quotes_and_takes_no_other_argument() {
        for (typed, meant) in [
            ("--since yesterday 03:10 --to 4 am", "--since|yesterday 03:10|--to|4 am"),
            ("--at 2031-05-04 03:10:05 UTC -w", "--at|2031-05-04 03:10:05 UTC|-w"),
            ("--from 10 minutes ago out.waitscope", "--from|10 minutes ago|out.waitscope"),
            ("--last 10 minutes -", "--last|10 minutes|-"),
            ("--since 03:10 -n 3", "--since|03:10|-n|3"),
            ("-- --since today 03:10", "--|--since|today|03:10"),
        ] {
            let words = with_times_joined(typed.split(' ').map(Into::into).collect());
            assert_eq!(words, Vec::from_iter(meant.split('|')));
        }
    }
}
