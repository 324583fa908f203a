//! The waits of a window by relation, each with what it was awaited for and its hottest rows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use waitscope::Nanos;
use waitscope::history::{ObjectName, ObjectRow};

use super::inquiry::{Answered, Inquiry};
use super::load::Line;
use super::note::Note;
use crate::analysis::{queries, relations};
use crate::output::human;

/// So many rows are named, if each has a hundredth of its relation's lock time.
const HOTTEST_ROWS: usize = 3;

pub struct Relation {
    /// With no page and no row. `None` for the relations that were too light to keep.
    pub object: Option<ObjectName>,
    pub whole: Line,
    /// By event, query and type of process, whatever the row. The heaviest is first.
    pub parts: Vec<ObjectRow>,
    /// The time for each row, or for each page where the row is not known.
    rows: BTreeMap<(u32, Option<u32>), Nanos>,
}

impl Relation {
    /// `public.orders in shop`.
    pub fn name(&self) -> String {
        let database = self.object.as_ref().and_then(ObjectName::datname).map(|name| format!(" in {name}"));
        relations::relation(self.object.as_ref()) + &database.unwrap_or_default()
    }

    fn add(&mut self, row: ObjectRow) {
        self.whole.add_calls(Some(row.calls));
        self.whole.add_time(&row.event.class, row.time);
        if let Some(&ObjectName { page: Some(page), row: number, .. }) = row.object.as_ref() {
            *self.rows.entry((page, number)).or_default() += row.time;
        }
        let key = |it: &ObjectRow| (it.event.clone(), it.queryid, it.in_statement, it.backend_type.clone());
        match self.parts.iter_mut().find(|part| part.queryid == row.queryid && key(part) == key(&row)) {
            Some(part) => {
                (part.calls, part.time) = (part.calls.saturating_add(row.calls), part.time + row.time)
            }
            None => self.parts.push(row),
        }
    }

    /// `hottest: row (0,1) 62.0%, (0,7) 12.5%; page 0 99.0%, in 143 rows or versions of one`, of its lock time. An update
    /// moves a row, mostly within its page.
    pub fn hottest_rows(&self) -> Option<String> {
        let locks = self.parts.iter().filter(|part| &*part.event.class == "Lock").map(|part| part.time).sum();
        let mut rows =
            Vec::from_iter(self.rows.iter().filter_map(|(&(page, row), &time)| Some((time, page, row?))));
        rows.sort_by_key(|&(time, ..)| Reverse(time));
        let hottest = rows.iter().take(HOTTEST_ROWS).filter(|it| human::ratio(it.0, locks) >= 0.01);
        let named = Vec::from_iter(
            hottest.map(|&(time, page, row)| format!("({page},{row}) {}", human::share(time, locks))),
        );

        let on_page = |page: u32| self.rows.range((page, None)..=(page, Some(u32::MAX)));
        let pages = BTreeSet::from_iter(self.rows.keys().map(|&(page, _)| page));
        let (time, page) =
            pages.into_iter().map(|page| (on_page(page).map(|it| *it.1).sum::<Nanos>(), page)).max()?;
        let versions = on_page(page).filter(|it| it.0.1.is_some()).count();
        let page = (versions != 1).then(|| match versions {
            0 => format!("page {page} {}", human::share(time, locks)),
            _ => format!("page {page} {}, in {versions} rows or versions of one", human::share(time, locks)),
        });
        let rows = (!named.is_empty()).then(|| format!("row {}", named.join(", ")));
        let places = Vec::from_iter(rows.into_iter().chain(page));
        (!places.is_empty()).then(|| format!("hottest: {}", places.join("; ")))
    }
}

/// The query, or else the type of process.
pub fn who(part: &ObjectRow) -> String {
    let kind = part.backend_type.as_deref().unwrap_or("<other>");
    match part.in_statement {
        Some(true) if kind == "client backend" => queries::title(part.query.as_ref(), part.queryid),
        Some(true) => format!("[{kind}] {}", queries::title(part.query.as_ref(), part.queryid)),
        _ => format!("[{kind}]"),
    }
}

pub fn rows(inquiry: &Inquiry) -> Result<Answered<ObjectRow>> {
    let (rows, coverage) = inquiry.question.objects(&inquiry.store)?.read_all()?;
    let mut notes = inquiry.about_source(true);
    notes.extend(inquiry.differences(&coverage, None)?);
    if rows.is_empty() && coverage.period.is_some() {
        let passing = if inquiry.question.filter.is_empty() { "" } else { " that passes the filter" };
        notes.push(Note::new(format!(
            "no wait for a lock or for a relation's file{passing} is on record for that time"
        )));
    }
    Ok(Answered { rows, period: coverage.period, notes })
}

/// The heaviest first.
pub fn by_relation(rows: Vec<ObjectRow>) -> Vec<Relation> {
    let mut relations = BTreeMap::new();
    for row in rows {
        let mut object = row.object.clone();
        object.iter_mut().for_each(|object| (object.page, object.row) = (None, None));
        let new = || Relation {
            object: object.clone(),
            whole: Line::default(),
            parts: vec![],
            rows: BTreeMap::new(),
        };
        relations.entry(object.clone()).or_insert_with(new).add(row);
    }
    let mut relations = Vec::from_iter(relations.into_values());
    relations.iter_mut().for_each(|relation| relation.parts.sort_by_key(|part| Reverse(part.time)));
    relations.sort_by_key(|relation| Reverse(relation.whole.time));
    relations
}
