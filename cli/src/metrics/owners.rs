//! Counters of active time by database, role and application. Each scrape adds the seconds that history has gained.

use std::collections::BTreeMap;

use anyhow::Result;
use waitscope::history::{Dimension, Question, Window};
use waitscope::model::Text;
use waitscope::{Nanos, Timestamp};

use super::series::Page;
use crate::analysis::groups;
use crate::output::text;
use crate::source::Source;
use crate::when::nearest_second;

const OTHER: &str = "<other>";
/// A name that has had no load for so long gives up its series, if another wants them.
const REST: Nanos = Nanos::from_millis(3_600_000);

pub struct Owners {
    by: BTreeMap<Dimension, Names>,
    limit: usize,
    /// Where the seconds that have been added end.
    reached: Timestamp,
}

/// For each name, when it last had load, and its time by class.
#[derive(Default)]
struct Names(BTreeMap<String, (Timestamp, BTreeMap<Text, Nanos>)>);

impl Names {
    fn add(&mut self, name: &str, class: Text, time: Nanos, now: Timestamp, limit: usize) {
        let is_full = |names: &Self| names.0.len() - usize::from(names.0.contains_key(OTHER)) >= limit;
        let is_new = !self.0.contains_key(name);
        if is_new && is_full(self) {
            self.0.retain(|name, (at, _)| name == OTHER || now.since(*at) < REST);
        }
        let (at, times) =
            self.0.entry(if is_new && is_full(self) { OTHER } else { name }.into()).or_default();
        *at = now;
        *times.entry(class).or_default() += time;
    }
}

impl Owners {
    pub fn new(by: &[Dimension], limit: usize) -> Self {
        Self {
            by: by.iter().map(|&dimension| (dimension, Names::default())).collect(),
            limit,
            reached: nearest_second(Timestamp::now()),
        }
    }

    pub fn advance(&mut self, source: &Source) -> Result<()> {
        let store = (!self.by.is_empty()).then(|| source.store()).transpose()?;
        let Some(store) = store else { return Ok(()) };
        let Some(recorded) = store.span()? else { return Ok(()) };
        // A second belongs to the window that has its middle, so no two scrapes share one.
        let until = nearest_second(recorded.end);
        let since = self.reached.min(until);
        let mut question = Question::new(Window { since, until });
        question.group_by = self.by.keys().copied().chain([Dimension::Type]).collect();
        let (rows, coverage) = question.load(&store)?.read_all()?;
        self.reached = until;
        // Only coarser sums are left, which hold time that was added before.
        if since == until || coverage.is_widened() {
            return Ok(());
        }
        // The heaviest come first, and so take the places that are free.
        for row in rows.iter().filter(|row| row.time > Nanos(0)) {
            for (&dimension, names) in &mut self.by {
                let name = groups::filter_value(&row.group, dimension).unwrap_or(OTHER.into());
                let class = row.group.wait_event_type.clone().unwrap_or(OTHER.into());
                names.add(&text::inert(&name), class, row.time, until, self.limit);
            }
        }
        Ok(())
    }

    pub fn add_to(&self, page: &mut Page) {
        for (&dimension, Names(names)) in &self.by {
            let each = names
                .iter()
                .flat_map(|(name, (_, times))| times.iter().map(move |it| (&**name, &**it.0, *it.1)));
            page.active_time_by(dimension, each);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::second;

    #[test]
    fn names_past_the_limit_are_other_until_one_has_rested_for_an_hour() {
        let mut names = Names::default();
        let mut add = |name: &str, at| {
            names.add(name, "IO".into(), Nanos(1), second(at), 2);
            Vec::from_iter(names.0.keys().cloned()).join(" ")
        };
        assert_eq!(
            [add("a", 0), add("b", 0), add("c", 0), add("b", 3000)],
            ["a", "a b", "<other> a b", "<other> a b"]
        );
        assert_eq!(
            [add("c", 3599), add("c", 3600), add("d", 3600)],
            ["<other> a b", "<other> b c", "<other> b c"]
        );
    }
}
