//! The cells of the interval in progress, in bounded memory.

use std::hash::Hash;

use foldhash::HashMap;

use super::causes::{Found, KeptExecution, OWN_DATABASE};
use super::gain::{Gain, Task};
use crate::format::key::EventKey;
use crate::format::lane::LONG;
use crate::format::plain::{Label, nonzero};
use crate::format::reports::Who;
use crate::format::slot::QueryKey;
use crate::histogram::Distribution;
use crate::history::model::{
    Batch, Cell, EventLatency, ExecutionName, Interval, Names, OTHER, ObjectCell, Origin, Place,
    QueryLatency, Slow, SlowPart, Work,
};
use crate::history::thin_causes::keep_fairly;
use crate::load::sums::Sums;
use crate::model::{EventName, Object, Query, RelationKey, Text};
use crate::scheduler::KernelTime;
use crate::segment::Segment;
use crate::units::{Nanos, SessionId, WaitEvent};
use crate::{load, reader};

/// Past so many cells, a new one that is short loses its session. Past twice as many it loses its origin too, and
/// past three times its query.
const MOST_CELLS: usize = 1 << 15;
/// Past so many queries a new one is `<other>`, and past so many origins a new one loses its application, and then its
/// client too. A long gain keeps them all.
const MOST_NAMES: usize = 1 << 13;

const MOST_KEPT: usize = 1024;

/// An origin that is still to be named.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Actor {
    who: Who,
    /// The role that was at work.
    role: u32,
    lost_application: bool,
    lost_client: bool,
}

/// Gives each value its place in a list.
struct Places<T>(HashMap<T, Place>);

impl<T> Default for Places<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T: Hash + Eq> Places<T> {
    fn of(&mut self, value: T) -> Place {
        let next = self.0.len() as Place;
        *self.0.entry(value).or_insert(next)
    }

    fn within(&mut self, most: usize, value: T) -> Place {
        if self.0.len() < most { self.of(value) } else { self.0.get(&value).copied().unwrap_or(OTHER) }
    }

    fn into_list(self) -> impl Iterator<Item = T> {
        let mut list: Vec<_> = self.0.into_iter().collect();
        list.sort_unstable_by_key(|&(_, place)| place);
        list.into_iter().map(|(value, _)| value)
    }
}

#[derive(Default)]
pub struct Sheet {
    tasks: Places<Task>,
    origins: Places<Actor>,
    sessions: Places<(SessionId, u32)>,
    /// By event, task, origin and session.
    cells: HashMap<(EventKey, Place, Place, Place), Gain>,
    /// By event, task, origin and object.
    objects: HashMap<(WaitEvent, Place, Place, Option<Object>), Gain>,
    /// Each with its task, origin and session.
    kept: Vec<(KeptExecution, [Place; 3])>,
    latencies: HashMap<Place, Box<Distribution>>,
    late_names: Vec<(ExecutionName, load::QueryKey)>,
}

/// The texts of the last batch's queries, which the next is likely to want too.
pub type Texts = HashMap<QueryKey, Text>;

fn most_names(time: Nanos) -> usize {
    if time >= LONG { usize::MAX } else { MOST_NAMES }
}

fn role_of(task: Task, who: &Who) -> u32 {
    match task {
        Task::Query(query) => nonzero(query.database_and_role & 0xFFFF_FFFF).unwrap_or(who.userid),
        _ => who.userid,
    }
}

impl Sheet {
    fn task(&mut self, task: Task, time: Nanos) -> Place {
        if task == Task::Other { OTHER } else { self.tasks.within(most_names(time), task) }
    }

    fn origin(&mut self, who: &Who, is_sure: bool, role: u32, time: Nanos) -> Place {
        let mut actor = Actor { who: *who, role, lost_application: false, lost_client: false };
        let mut place = if is_sure { self.origins.within(most_names(time), actor) } else { OTHER };
        if place == OTHER {
            (actor.who.application_name, actor.lost_application) = (Label::default(), true);
            place = self.origins.within(MOST_NAMES + MOST_NAMES / 8, actor);
        }
        if place == OTHER {
            (actor.who.client_addr, actor.lost_client) = (Label::default(), true);
            place = self.origins.within(2 * MOST_NAMES, actor);
        }
        place
    }

    /// Adds one session's gains. `who` has its process id too. Unless `is_sure`, its application may have been another.
    pub fn add_all(
        &mut self,
        id: SessionId,
        who: Option<(u32, &Who)>,
        is_sure: bool,
        gains: impl Iterator<Item = ((Task, EventKey), Gain)>,
    ) {
        let mut last_origin = None;
        for ((task, event), gain) in gains {
            let pressure = if gain.time >= LONG { 0 } else { self.cells.len() / MOST_CELLS };
            let (mut origin, mut session) = (OTHER, OTHER);
            if let Some((pid, who)) = who {
                let role = role_of(task, who);
                origin = match last_origin {
                    Some((of, place)) if of == role && gain.time < LONG => place,
                    _ => self.origin(who, is_sure, role, gain.time),
                };
                last_origin = Some((role, origin));
                session = if pressure == 0 { self.sessions.of((id, pid)) } else { OTHER };
            }
            let task = self.task(task, gain.time);
            let choices = [(task, origin), (task, origin), (task, OTHER), (OTHER, OTHER)];
            let [cell, coarser @ ..] = choices.map(|(task, origin)| (event, task, origin, session));
            let allowed = coarser[..pressure.min(3)].last().copied().unwrap_or(cell);
            let cell = if pressure > 1 && self.cells.contains_key(&cell) { cell } else { allowed };
            *self.cells.entry(cell).or_default() += gain;
        }
    }

    /// The same for its objects and its kept executions.
    pub fn add_causes(&mut self, id: SessionId, who: Option<(u32, &Who)>, is_sure: bool, found: Found) {
        let in_own_database = |object: Object| match object.key.dbid {
            OWN_DATABASE => Object {
                key: RelationKey { dbid: who.map_or(0, |(_, who)| who.dbid), ..object.key },
                ..object
            },
            _ => object,
        };
        let mut origins = HashMap::default();
        let mut places = |sheet: &mut Self, task, time| {
            let origin = who.map_or(OTHER, |(_, who)| {
                *origins
                    .entry(role_of(task, who))
                    .or_insert_with_key(|&role| sheet.origin(who, is_sure, role, time))
            });
            (sheet.task(task, time), origin)
        };
        for ((task, event, object), gain) in found.objects {
            let ((task, origin), object) = (places(self, task, gain.time), object.map(in_own_database));
            let cell = match self.objects.len() / MOST_CELLS {
                0 => (event, task, origin, object),
                1 => (event, OTHER, origin, object.map(|object| object.key.into())),
                _ => (event, OTHER, OTHER, None),
            };
            *self.objects.entry(cell).or_default() += gain;
        }
        for mut execution in found.kept {
            execution.objects.iter_mut().for_each(|(_, object, _)| *object = in_own_database(*object));
            let (task, origin) = places(self, Task::Query(execution.kept.query), LONG);
            let session = who.map_or(OTHER, |(pid, _)| self.sessions.of((id, pid)));
            self.kept.push((execution, [task, origin, session]));
        }
        if self.kept.len() > 2 * MOST_KEPT {
            keep_fairly(&mut self.kept, MOST_KEPT, |(it, _)| (it.kept.query, it.kept.elapsed, &mut it.more));
        }
    }

    /// Makes up for what no account knows of, so that an event has at least this much.
    pub fn make_up(&mut self, load: &Sums<EventKey>) {
        let waits = load.waits.0.iter().map(|(&event, &(calls, time))| (event, calls, time));
        let mut sums = HashMap::<_, Gain>::default();
        self.cells.iter().for_each(|(cell, &gain)| *sums.entry(cell.0).or_default() += gain);
        for (event, calls, time) in waits.chain([(EventKey::CPU, 0, load.cpu)]) {
            let has = sums.get(&event).copied().unwrap_or_default();
            let lack =
                Gain { calls: calls.saturating_sub(has.calls), time: time - has.time, ..Gain::default() };
            if lack != Gain::default() {
                *self.cells.entry((event, OTHER, OTHER, OTHER)).or_default() += lack;
            }
        }
    }

    pub fn latency(&mut self, task: Task) -> &mut Distribution {
        let place = self.task(task, Nanos(0));
        self.latencies.entry(place).or_default()
    }

    pub fn name_late(&mut self, name: ExecutionName, query: QueryKey) {
        self.late_names.push((name, load::QueryKey::of_slot(&query)));
    }

    /// What still matters of an interval that is left out.
    pub fn into_late_names(self) -> Vec<(ExecutionName, load::QueryKey)> {
        self.late_names
    }

    /// Names everything. `interval` has only its times so far.
    pub fn into_batch<'a>(
        self,
        segment: &Segment,
        (legend, texts): (&reader::names::Names, &mut Texts),
        mut interval: Interval,
        finished: impl Iterator<Item = (&'a Option<Text>, EventKey, Distribution)>,
    ) -> Batch {
        let (mut events, mut known) = (Places::default(), HashMap::default());
        let mut event = |key: EventKey| {
            let name = || if key == EventKey::CPU { EventName::cpu() } else { legend.key(key) };
            *known.entry(key).or_insert_with(|| events.of(name()))
        };
        let tasks: Vec<_> = self.tasks.into_list().collect();
        let mut origins = Places::default();
        let places: Vec<_> =
            self.origins.into_list().map(|actor| origins.of(origin(segment, &actor, &tasks))).collect();
        let place = |origin: Place| places.get(origin as usize).copied().unwrap_or(OTHER);
        for ((key, query, origin, session), Gain { calls, errors, time, kernel }) in self.cells {
            let (event, origin) = (event(key), place(origin));
            interval.cells.push(Cell { event, query, origin, session, calls, errors, time, kernel });
        }
        let (mut objects, epoch) = (Places::default(), segment.epoch());
        let key_of = |event| EventKey::new(event, false, epoch);
        for ((wait, query, origin, object), Gain { calls, time, .. }) in self.objects {
            let (event, object) = (event(key_of(wait)), object.map_or(OTHER, |it| objects.of(it)));
            interval.objects.push(ObjectCell { event, query, origin: place(origin), object, calls, time });
        }
        for (KeptExecution { kept, statement, waits, objects: own, more }, [query, origin, session]) in
            self.kept
        {
            let waits = waits.iter().map(|it| (EventKey(it.key), OTHER, it.calls, it.time));
            let own =
                own.iter().map(|&(wait, object, it)| (key_of(wait), objects.of(object), it.calls, it.time));
            let parts = waits.chain(own).map(|(key, object, calls, time)| SlowPart {
                event: event(key),
                object,
                calls,
                time,
            });
            // The wait for a processor before it began is in the reading too.
            let run_queue = kept.kernel.run_queue.min(kept.elapsed - kept.kernel.on_cpu);
            interval.slow.push(Slow {
                query,
                origin: place(origin),
                session,
                execution: kept.execution,
                started_at: segment.time_of(kept.start),
                elapsed: kept.elapsed,
                outcome: kept.outcome,
                kernel: KernelTime { run_queue, ..kept.kernel },
                more,
                statement,
                parts: parts.collect(),
            });
        }
        for (backend_type, key, waits) in finished {
            let origin = origins.of(Origin { backend_type: backend_type.clone(), ..Origin::default() });
            let (is_idle, is_in_transaction) = (key.is_idle(), key.is_in_transaction());
            interval.event_latencies.push(EventLatency {
                event: event(key),
                origin,
                is_idle,
                is_in_transaction,
                waits,
            });
        }
        let latencies = self.latencies.into_iter().filter(|(_, executions)| executions.calls() != 0);
        interval.query_latencies =
            latencies.map(|(query, it)| QueryLatency { query, executions: *it }).collect();

        let earlier = std::mem::take(texts);
        let queries = tasks.iter().map(|task| match *task {
            Task::Query(query) => {
                let text = earlier.get(&query).cloned().or_else(|| text_of(segment, &query));
                texts.extend(text.clone().map(|text| (query, text)));
                (Work::Query(load::QueryKey::of_slot(&query)), text)
            }
            Task::Unnamed(name) => (Work::Unnamed(name), None),
            Task::Background | Task::Other => (Work::Background, None),
        });
        let names = Names {
            queries: queries.collect(),
            events: events.into_list().collect(),
            origins: origins.into_list().collect(),
            sessions: self.sessions.into_list().collect(),
            objects: objects.into_list().map(|object| (object, None)).collect(),
        };
        Batch { names, intervals: vec![interval], late_names: self.late_names }
    }
}

/// Workers store no text, and take their leader's.
fn text_of(segment: &Segment, query: &QueryKey) -> Option<Text> {
    match query.queryid {
        0 => Some(Query::NO_ID.into()),
        _ => segment.describe_query(&QueryKey { worker: 0, ..*query })?.0?.text(),
    }
}

/// A role other than the session's has its name in the rows of its queries.
fn origin(segment: &Segment, actor: &Actor, tasks: &[Task]) -> Origin {
    let &Actor { ref who, role, lost_application, lost_client } = actor;
    let name_in_row = |task: &Task| match *task {
        Task::Query(query) if query.database_and_role as u32 == role => {
            Some(segment.describe_query(&QueryKey { worker: 0, ..query })?.1.usename)
                .filter(|it| *it != Label::default())
        }
        _ => None,
    };
    let usename = if role == who.userid { Some(who.usename) } else { tasks.iter().find_map(name_in_row) };
    Origin {
        backend_type: who.backend_type.text(),
        dbid: nonzero(who.dbid.into()),
        datname: who.datname.text(),
        userid: nonzero(role.into()),
        usename: usename.and_then(|name| name.text()),
        application_name: who.application_name.text(),
        client_addr: who.client_addr.text(),
        lost_application,
        lost_client,
    }
}
