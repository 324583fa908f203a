//! Each query's figures, in a window or since the last reset.

use std::cmp::Reverse;

use anyhow::Result;
use waitscope::Nanos;
use waitscope::history::Origin;
use waitscope::history::{Dimension, Filter, QueryTotals};
use waitscope::load::QueryKey;

use super::coverage;
use super::inquiry::{Answered, Inquiry};
use super::note::Note;
use crate::output::human;
use crate::source::Source;

/// What the totals can be filtered by.
pub const OF_TOTALS: [Dimension; 3] = [Dimension::Query, Dimension::Database, Dimension::User];

/// The totals that pass a filter, the heaviest first.
pub fn since_reset(source: &Source, filter: &Filter) -> Result<Answered<QueryTotals>> {
    filter.only_by(&OF_TOTALS, "the totals of queries")?;
    let (mut rows, mut notes) = (source.query_totals()?, vec![]);
    if !filter.is_empty() {
        let unseen = rows.extract_if(.., |it| it.query.other).map(|it| it.query.elapsed()).sum();
        rows.retain(|QueryTotals { query, datname, usename, .. }| {
            let mut origin = Origin::default();
            (origin.dbid, origin.datname) = (query.dbid, datname.clone());
            (origin.userid, origin.usename) = (query.userid, usename.clone());
            filter.admits_origin(&origin) && filter.admits_query(query.queryid)
        });
        notes.extend(coverage::unseen(unseen, rows.iter().map(|it| it.query.elapsed()).sum::<Nanos>()));
        if rows.is_empty() {
            let advice =
                if source.info()?.format_version == 1 { "; waitscope 1.0 kept OIDs, not names" } else { "" };
            notes.push(Note::new(format!("no query passes the filter{advice}")));
        }
    }
    rows.sort_by_cached_key(|totals| (Reverse(totals.query.elapsed()), QueryKey::of(&totals.query)));
    Ok(Answered { rows, period: None, notes })
}

/// The heaviest first.
pub fn within(inquiry: &Inquiry) -> Result<Answered<QueryTotals>> {
    let (rows, coverage) = inquiry.question.queries(&inquiry.store)?.read_all()?;
    let mut notes = inquiry.notes(&coverage, None)?;
    let timed = rows.iter().find_map(|row| row.latency_window);
    match timed.zip(coverage.period) {
        Some((timed, period)) if timed != period.window => {
            notes.push(Note::new(format!(
                "the quantiles are of {}; they are kept no finer there",
                human::window(timed)
            )));
        }
        None if rows.iter().any(|row| row.query.executions > 0) => {
            notes.push(Note::new(
                "there are no quantiles: they are kept for the heavier queries, by database and role",
            ));
        }
        _ => {}
    }
    if rows.is_empty() && coverage.total.0 > 0 {
        notes.push(Note::new("all of that time was outside statements; `waitscope load` shows it"));
    }
    Ok(Answered { rows, period: coverage.period, notes })
}
