//! The state of the page. Its keys are the command line's options, and take what those do.

use anyhow::{Result, anyhow};
use clap::Parser;
use waitscope::history::{Dimension, Window};
use waitscope::{Nanos, Timestamp};

use crate::args::{self, Filters, Ui, dimension};
use crate::output::human;
use crate::when::{self, Span};

pub const WINDOW: [&str; 6] = ["since", "until", "last", "at", "from", "to"];
/// Those that open one thing of the window.
pub const OPENED: [&str; 4] = ["execution", "incident", "object", "against"];
/// All other keys are filters.
const LOOKS: [&str; 2] = ["by", "more"];

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Asked {
    #[command(flatten)]
    pub window: args::Window,
    #[command(flatten)]
    pub filters: Filters,
    /// What the chart is sliced by.
    #[arg(long, value_parser = dimension, default_value = "event")]
    pub by: Dimension,
    /// The list that is shown at length.
    #[arg(long)]
    pub more: Option<String>,
    /// Compare with the window that is so much earlier.
    #[arg(long, value_parser = when::length)]
    pub against: Option<Nanos>,
    /// A session, its process, and an execution's number.
    #[arg(long, value_delimiter = '.')]
    pub execution: Vec<u64>,
    /// When a tree of blockers began, in milliseconds since 1970, and its root's process.
    #[arg(long, value_delimiter = '.')]
    pub incident: Vec<u64>,
    /// A relation, with its database.
    #[arg(long)]
    pub object: Option<String>,
}

#[derive(Clone, Default)]
pub struct Address(Vec<(String, String)>);

impl Address {
    /// A field of the window that was left empty is no key.
    pub fn parse(query: &str) -> Self {
        let pairs = form_urlencoded::parse(query.as_bytes()).into_owned();
        Self(pairs.filter(|(key, value)| !(WINDOW.contains(&&**key) && value.trim().is_empty())).collect())
    }

    pub fn of_options(Ui { window, filters, .. }: &Ui, now: Timestamp) -> Result<Self> {
        filters.filter()?;
        let mut address =
            Self(filters.values().into_iter().map(|(key, value)| (key.into(), value)).collect());
        if let Some(last) = window.last.filter(|_| window.until.is_none()) {
            return Ok(address.with("last", human::length(last)));
        }
        let span = window.span(now)?;
        for (key, at, open) in [("since", span.from, Span::ALWAYS.from), ("until", span.to, Span::ALWAYS.to)]
        {
            let whole = Window { since: at, until: at }.in_whole_seconds();
            if at != open {
                address =
                    address.with(key, human::instant(if key == "since" { whole.since } else { whole.until }));
            }
        }
        Ok(address)
    }

    pub fn asked(&self) -> Result<Asked> {
        Asked::try_parse_from(self.0.iter().map(|(key, value)| format!("--{key}={value}"))).map_err(|error| {
            let words = error.to_string();
            anyhow!(
                "{}",
                words.lines().next().unwrap_or_default().trim_start_matches("error: ").replace("'--", "'")
            )
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|pair| pair.0 == key).map(|pair| &*pair.1)
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn filters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs().filter(|(key, _)| ![&WINDOW[..], &OPENED, &LOOKS].concat().contains(key))
    }

    pub fn without(&self, keys: &[&str]) -> Self {
        Self(self.0.iter().filter(|pair| !keys.contains(&&*pair.0)).cloned().collect())
    }

    pub fn without_pair(&self, key: &str, value: &str) -> Self {
        Self(self.0.iter().filter(|pair| (&*pair.0, &*pair.1) != (key, value)).cloned().collect())
    }

    pub fn with(&self, key: &str, value: impl ToString) -> Self {
        let mut address = self.without(&[key]);
        address.0.push((key.into(), value.to_string()));
        address
    }

    /// With nothing open, and no list at length.
    pub fn closed(&self) -> Self {
        self.without(&OPENED).without(&["more"])
    }

    pub fn in_window(&self, window: Window) -> Self {
        let Window { since, until } = window.in_whole_seconds();
        self.without(&WINDOW).with("since", human::instant(since)).with("until", human::instant(until))
    }

    pub fn link(&self) -> String {
        format!(
            "?{}",
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(&self.0)
                .finish()
                .replace("%3A", ":")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_survives_a_link_and_stays_one_value() {
        for name in ["", "a&b=c#d", "--since", "x y+z%3A", "\u{202e}é"] {
            let address = Address::parse(&Address::default().with("application", name).link()[1..]);
            assert_eq!(address.asked().unwrap().filters.values(), [("application", name.to_owned())]);
        }
    }
}
