//! The waits of a window by what they were for: a relation, and a row of that.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::answer::{Answer, Summing};
use super::coverage::Coverage;
use super::dimension::Dimension;
use super::question::Question;
use super::sieve::Sieve;
use super::texts::Blank;
use super::window::Period;
use crate::Result;
use crate::format::plain::nonzero;
use crate::history::Store;
use crate::history::codec::Lists;
use crate::history::model::{Interval, NamedObject, Names, ObjectCell, Work};
use crate::load::QueryKey;
use crate::model::{EventName, RelationKey, RelationName, Text};
use crate::units::Nanos;

/// With more rows than this, the lighter half keep only their event.
const MAX_ROWS: usize = 50_000;

/// What a wait was for.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct ObjectName {
    /// The relation and its database, as far as they are known. A lock that is on no relation has only a database.
    pub name: RelationName,
    /// The number of a file whose relation is not known.
    pub file: Option<u32>,
    /// The page of the relation.
    pub page: Option<u32>,
    /// The row on that page.
    pub row: Option<u32>,
}

impl ObjectName {
    pub(super) fn of((object, name): &NamedObject) -> Self {
        let number = nonzero(object.key.number.into());
        let mut name = name.clone().unwrap_or_default();
        name.dbid = nonzero(object.key.dbid.into());
        name.relation = name.relation.or(number.filter(|_| !object.key.is_file()));
        Self { file: number.filter(|_| name.relation.is_none()), name, page: object.page, row: object.row }
    }

    /// The relation's name, or its number if that is all that is known.
    pub fn relname(&self) -> Option<Text> {
        let number =
            || self.name.relation.map(|oid| oid.to_string()).or(Some(format!("file {}", self.file?)));
        self.name.relname.clone().or_else(|| number().map(Text::from))
    }

    /// The database's, likewise.
    pub fn datname(&self) -> Option<Text> {
        self.name.datname.clone().or_else(|| Some(self.name.dbid?.to_string().into()))
    }

    /// The row, such as `(0,1)`.
    pub fn tuple(&self) -> Option<Text> {
        Some(format!("({},{})", self.page?, self.row?).into())
    }
}

/// The waits for one event and object, by one query and type of process: a row of `waitscope_objects`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ObjectRow {
    /// What was found of the window, or of the whole minutes around it.
    pub period: Period,
    /// `None` for the objects that were too light to keep.
    pub object: Option<ObjectName>,
    /// Whether the waits were in a statement at all. `None` if they have lost their query.
    pub in_statement: Option<bool>,
    /// The query's id.
    pub queryid: Option<i64>,
    /// Its text.
    pub query: Option<Text>,
    /// `None` if they have lost it.
    pub backend_type: Option<Text>,
    /// What was waited for.
    pub event: EventName,
    /// The waits that finished.
    pub calls: u64,
    /// The time that was spent.
    pub time: Nanos,
    /// What the query's text is found by.
    key: QueryKey,
}

impl Question {
    /// The waits for locks and for relations' files, the heaviest first. They are not kept by session.
    pub fn objects(&self, store: &Store) -> Result<Answer<ObjectRow>> {
        let known_by = Vec::from_iter(Dimension::ALL.iter().copied().filter(|&it| it != Dimension::Session));
        self.filter.only_by(&known_by, "objects")?;
        let (names, sieve, sums, known, rows) = Default::default();
        let summing = Objects { question: self.clone(), names, sieve, sums, known, rows };
        Answer::new(store, self.wanted(Lists::Objects)?, summing)
    }
}

/// What rows are told apart by, with `O` for the object.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key<O> {
    object: Option<O>,
    in_statement: Option<bool>,
    queryid: Option<i64>,
    backend_type: Option<Text>,
    event: EventName,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    calls: u64,
    time: Nanos,
    query: QueryKey,
}

fn add<O: Eq + std::hash::Hash>(sums: &mut HashMap<Key<O>, Sum>, key: Key<O>, more: Sum) -> Result<()> {
    sums.try_reserve(1)?;
    let sum = sums.entry(key).or_default();
    *sum = Sum { calls: sum.calls.saturating_add(more.calls), time: sum.time + more.time, ..more };
    Ok(())
}

fn heaviest_first<O: Ord>(sums: HashMap<Key<O>, Sum>) -> Result<Vec<(Key<O>, Sum)>> {
    let mut all = Vec::new();
    all.try_reserve_exact(sums.len())?;
    all.extend(sums);
    all.sort_unstable_by(|a, b| (Reverse(a.1.time), &a.0).cmp(&(Reverse(b.1.time), &b.0)));
    Ok(all)
}

struct Objects {
    question: Question,
    names: Names,
    sieve: Sieve,
    sums: HashMap<Key<NamedObject>, Sum>,
    /// Names for the intervals that were saved before theirs had come.
    known: HashMap<RelationKey, RelationName>,
    /// The last is the next.
    rows: Vec<ObjectRow>,
}

impl Objects {
    fn add_cell(&mut self, cell: &ObjectCell) -> Result<()> {
        let names = &self.names;
        let work = names.queries.get(cell.query as usize).map(|(work, _)| *work);
        let work = work.filter(|it| !matches!(it, Work::Query(key) if key.userid.is_some() && !self.question.may_show(key.userid)));
        let query = if let Some(Work::Query(key)) = work { key } else { QueryKey::default() };
        let may_name = self.question.may_name(names, cell.origin, cell.object);
        let key = Key {
            object: names.objects.get(cell.object as usize).filter(|_| may_name).cloned(),
            in_statement: work.map(|work| work != Work::Background),
            queryid: query.queryid,
            backend_type: names
                .origins
                .get(cell.origin as usize)
                .map(|it| it.backend_type.clone().unwrap_or_default()),
            event: names.events.get(cell.event as usize).cloned().unwrap_or_else(EventName::overflow),
        };
        add(&mut self.sums, key, Sum { calls: cell.calls, time: cell.time, query })
    }

    fn shrink(&mut self) -> Result<()> {
        for (rank, (key, sum)) in heaviest_first(std::mem::take(&mut self.sums))?.into_iter().enumerate() {
            let event = key.event.clone();
            let rest = Key { object: None, in_statement: None, queryid: None, backend_type: None, event };
            add(&mut self.sums, if rank < MAX_ROWS / 2 { key } else { rest }, sum)?;
        }
        Ok(())
    }
}

impl Summing<ObjectRow> for Objects {
    fn begin(&mut self, names: Names) -> Result<()> {
        self.sieve = Sieve::new(&self.question, &names)?;
        if self.known.len() < MAX_ROWS {
            self.known.try_reserve(names.objects.len())?;
            self.known.extend(names.objects.iter().filter_map(|(it, name)| Some((it.key, name.clone()?))));
        }
        self.names = names;
        Ok(())
    }

    fn add(&mut self, interval: Interval, coverage: &mut Coverage) -> Result<()> {
        for cell in &interval.objects {
            if self.sieve.verdict_on_object(cell).tally(cell.time, coverage) {
                self.add_cell(cell)?;
            }
        }
        if self.sums.len() > MAX_ROWS { self.shrink() } else { Ok(()) }
    }

    /// A relation may have had several files, which become one here.
    fn finish(&mut self, coverage: &mut Coverage) -> Result<()> {
        let mut named = HashMap::default();
        for (Key { object, in_statement, queryid, backend_type, event }, sum) in
            std::mem::take(&mut self.sums)
        {
            let with_name = |(it, name): NamedObject| (it, name.or_else(|| self.known.get(&it.key).cloned()));
            let object = object.map(|object| ObjectName::of(&with_name(object)));
            add(&mut named, Key { object, in_statement, queryid, backend_type, event }, sum)?;
        }
        let (all, period) = (heaviest_first(named)?, coverage.period.unwrap_or_default());
        self.rows.try_reserve_exact(all.len())?;
        self.rows.extend(all.into_iter().rev().map(|(key, Sum { calls, time, query })| {
            let Key { object, in_statement, queryid, backend_type, event } = key;
            ObjectRow {
                period,
                object,
                in_statement,
                queryid,
                query: None,
                backend_type,
                event,
                calls,
                time,
                key: query,
            }
        }));
        Ok(())
    }

    fn next_row(&mut self) -> Option<ObjectRow> {
        self.rows.pop()
    }

    fn blank<'a>(&self, row: &'a mut ObjectRow) -> Option<Blank<'a>> {
        row.queryid?;
        Some(Blank { key: row.key, window: row.period.window, text: &mut row.query })
    }
}
