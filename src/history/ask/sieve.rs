//! Which cells of a batch pass a question's filter, and may be shown to whoever asks.

use foldhash::HashMap;

use super::coverage::Coverage;
use super::dimension::Dimension;
use super::question::Question;
use crate::Result;
use crate::history::model::{Cell, Interval, Names, OTHER, ObjectCell, Place, Slow, Work};
use crate::model::EventName;
use crate::units::Nanos;

/// Something for each place in a list of names, and for [`OTHER`].
#[derive(Default)]
pub(super) struct ByPlace<T> {
    known: Vec<T>,
    other: T,
}

impl<T: Copy> ByPlace<T> {
    pub fn of<N>(names: &[N], other: T, each: impl FnMut(&N) -> T) -> Result<Self> {
        let mut known = Vec::new();
        known.try_reserve_exact(names.len())?;
        known.extend(names.iter().map(each));
        Ok(Self { known, other })
    }

    pub fn at(&self, place: Place) -> T {
        self.known.get(place as usize).copied().unwrap_or(self.other)
    }
}

/// Of a cell's four verdicts, the greatest holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    #[default]
    Passes,
    /// The cell has lost what the filter asks about.
    Unseen,
    Fails,
}

impl Verdict {
    pub fn of(passes: bool) -> Self {
        if passes { Self::Passes } else { Self::Fails }
    }

    /// Counts the time where it belongs, and says whether it passes.
    pub fn tally(self, time: Nanos, coverage: &mut Coverage) -> bool {
        match self {
            Self::Passes => coverage.total += time,
            Self::Unseen => coverage.unseen += time,
            Self::Fails => {}
        }
        self == Self::Passes
    }
}

#[derive(Default)]
pub(super) struct Sieve {
    pub events: ByPlace<Verdict>,
    pub queries: ByPlace<Verdict>,
    pub origins: ByPlace<Verdict>,
    pub sessions: ByPlace<Verdict>,
    admits_cpu: bool,
}

impl Sieve {
    pub fn new(question: &Question, names: &Names) -> Result<Self> {
        let filter = &question.filter;
        let lost = |is_it: fn(Dimension) -> bool| match question.filters_by(is_it) {
            true => Verdict::Unseen,
            false => Verdict::Passes,
        };
        let lost_query = lost(|it| it == Dimension::Query);
        // Time with no origin may be anyone's, so not even its amount is told.
        let lost_origin = lost(Dimension::is_of_origin).max(Verdict::of(question.may_show(None)));
        Ok(Self {
            admits_cpu: filter.admits_event(&EventName::cpu()),
            events: ByPlace::of(
                &names.events,
                lost(|it| matches!(it, Dimension::Type | Dimension::Event)),
                |it| Verdict::of(filter.admits_event(it)),
            )?,
            queries: ByPlace::of(&names.queries, lost_query, |(work, _)| match work {
                Work::Query(key) if key.other || !question.may_show(key.userid) => lost_query,
                Work::Query(key) => Verdict::of(filter.admits_query(key.queryid)),
                Work::Background | Work::Unnamed(_) => Verdict::of(filter.admits_query(None)),
            })?,
            origins: ByPlace::of(&names.origins, lost_origin, |it| {
                let kept = if filter.asks_what_is_lost(it) { Verdict::Unseen } else { Verdict::Passes };
                Verdict::of(question.may_show(it.userid) && filter.may_admit(it)).max(kept)
            })?,
            sessions: ByPlace::of(&names.sessions, lost(|it| it == Dimension::Session), |&(id, pid)| {
                Verdict::of(filter.admits_session(id, pid))
            })?,
        })
    }

    pub fn verdict(&self, cell: &Cell) -> Verdict {
        let who = self.origins.at(cell.origin).max(self.sessions.at(cell.session));
        self.events.at(cell.event).max(self.queries.at(cell.query)).max(who)
    }

    pub fn verdict_on_object(&self, &ObjectCell { event, query, origin, .. }: &ObjectCell) -> Verdict {
        self.verdict(&Cell { event, query, origin, session: OTHER, ..Cell::default() })
    }

    /// An execution passes a filter by event if it had that event. Each has `CPU*`.
    pub fn admits_slow(&self, slow: &Slow) -> bool {
        let who = self.origins.at(slow.origin).max(self.sessions.at(slow.session));
        who.max(self.queries.at(slow.query)) == Verdict::Passes
            && (self.admits_cpu
                || slow.parts.iter().any(|part| self.events.at(part.event) == Verdict::Passes))
    }
}

/// Of the cells that `counts`, replaces those that have lost their query with the small queries, which have lost their
/// origin instead. What those do not list stays as it was, in one cell for each event.
pub(super) fn prefer_queries(interval: &mut Interval, counts: impl Fn(&Cell) -> bool) -> Result<()> {
    let Interval { cells, small_queries, .. } = interval;
    small_queries.retain(&counts);
    if small_queries.is_empty() {
        return Ok(());
    }
    let mut rest = HashMap::<Place, Cell>::default();
    for cell in cells.extract_if(.., |cell| cell.query == OTHER && counts(cell)) {
        let sum = rest.entry(cell.event).or_insert(Cell {
            calls: 0,
            errors: 0,
            time: Nanos(0),
            kernel: Default::default(),
            ..cell
        });
        sum.add_figures(&cell);
    }
    for listed in &*small_queries {
        rest.entry(listed.event).and_modify(|sum| {
            sum.calls = sum.calls.saturating_sub(listed.calls);
            sum.errors = sum.errors.saturating_sub(listed.errors);
            (sum.time, sum.kernel) = (sum.time - listed.time, sum.kernel - listed.kernel);
        });
    }
    cells.try_reserve(small_queries.len() + rest.len())?;
    cells.append(small_queries);
    cells.extend(
        rest.into_values().filter(|sum| sum.time.0 != 0 || sum.calls != 0 || sum.kernel.known().is_some()),
    );
    Ok(())
}
