//! Questions to made-up histories, which go through the real thinning and codec.

mod compare;
mod limits;
mod sums;
mod time;

use super::*;
use crate::histogram::Distribution;
use crate::history::Store;
use crate::history::codec::block::{Block, Kind, Span};
use crate::history::codec::{Stretch, encode_intervals, encode_texts};
use crate::history::dictionary::Dictionary;
use crate::history::model::{Cell, Interval, Names, OTHER, Origin, QueryLatency, SECOND, Work};
use crate::history::thin::{Room, thin};
use crate::load::QueryKey;
use crate::model::EventName;
use crate::units::{Nanos, SessionId, Timestamp};

/// A midnight in UTC.
const START: i64 = 20_000 * 86_400;
const EVENTS: [(&str, &str); 4] =
    [("CPU*", "CPU*"), ("Lock", "relation"), ("Lock", "tuple"), ("IO", "DataFileRead")];
const CPU: u32 = 0;
const READ: u32 = 3;
const ROLES: u32 = 3;
const QUERIES: u32 = 30;
/// The place of the work outside statements.
const BACKGROUND: u32 = QUERIES;
const ORIGINS: u32 = 24;

fn at(second: i64) -> Timestamp {
    Timestamp((START + second) * SECOND)
}

fn window(since: i64, until: i64) -> Window {
    Window { since: at(since), until: at(until) }
}

fn seconds(count: u64) -> Nanos {
    Nanos::from_millis(1000 * count)
}

/// A query and an origin go together if their places are equal modulo `ROLES`. Each role runs each query id.
fn key(place: u32) -> QueryKey {
    let (queryid, role) = (i64::from(place / ROLES) - 3, place % ROLES);
    QueryKey { queryid: Some(queryid), dbid: Some(5), userid: Some(100 + role), ..QueryKey::default() }
}

fn names() -> Names {
    let origin = |place| Origin {
        backend_type: Some("client backend".into()),
        dbid: Some(5),
        datname: Some("shop".into()),
        userid: Some(100 + place % ROLES),
        usename: Some(format!("role{}", place % ROLES).into()),
        application_name: Some(format!("app{}", place / 2).into()),
        client_addr: Some(format!("10.0.0.{}", place % 2).into()),
        ..Origin::default()
    };
    let queries = (0..QUERIES).map(|place| Work::Query(key(place))).chain([Work::Background]);
    Names {
        events: EVENTS.map(|(class, name)| EventName { class: class.into(), name: name.into() }).into(),
        queries: queries.map(|work| (work, None)).collect(),
        origins: (0..ORIGINS).map(origin).collect(),
        sessions: (0..2 * ORIGINS).map(|place| (SessionId(u64::from(place) + 1), 1000 + place)).collect(),
        objects: Vec::new(),
    }
}

fn cell(event: u32, query: u32, calls: u64, millis: u64) -> Cell {
    let origin = query % ROLES;
    Cell { event, query, origin, session: origin, calls, time: Nanos::from_millis(millis), ..Cell::default() }
}

fn interval(since: i64, until: i64, cells: Vec<Cell>) -> Interval {
    Interval {
        start: at(since),
        end: at(until),
        watched: at(until).since(at(since)),
        cells,
        ..Interval::default()
    }
}

/// Blocks, as a saved window has them.
#[derive(Default)]
struct Made(Vec<u8>);

impl Made {
    fn add(&mut self, kind: Kind, names: &Names, interval: Interval) -> &mut Self {
        let number = |time: Timestamp| (time.0 / SECOND - START) as u64;
        let half = Nanos::from_millis(500);
        let numbers = number(interval.start)..number(interval.end);
        let span = Span { numbers, first: interval.start + half, last: interval.end - half };
        let stretch = Stretch { names: names.clone(), intervals: vec![(span, interval)] };
        self.0.extend(encode_intervals(kind, 1, &stretch).bytes);
        self
    }

    fn store(&self) -> Store {
        let texts: Vec<_> =
            (0..QUERIES).map(|it| (key(it), format!("text of role{}", it % ROLES).into())).collect();
        let span = Span { numbers: 0..0, first: at(0), last: at(1 << 20) };
        let texts = Block::new(Kind::Texts, 1, span, &encode_texts(&texts));
        Store::from_bytes([&self.0[..], &texts.bytes].concat()).unwrap()
    }
}

fn ask(group_by: &[Dimension], filter: &[(&str, &str)]) -> Question {
    let mut question = Question { group_by: group_by.into(), ..Question::new(Window::ALL) };
    filter.iter().for_each(|(key, value)| question.filter.add(key, value).unwrap());
    question
}

fn load(question: &Question, store: &Store) -> (Vec<LoadRow>, Coverage) {
    question.load(store).unwrap().read_all().unwrap()
}

fn queries(question: &Question, store: &Store) -> (Vec<QueryTotals>, Coverage) {
    question.queries(store).unwrap().read_all().unwrap()
}

fn time_of(rows: &[LoadRow]) -> Nanos {
    rows.iter().map(|row| row.time).sum()
}
