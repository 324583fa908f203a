//! The load over time as a chart stacks it: a few groups with a colour each, and the rest.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::Result;
use waitscope::history::{Dimension, Group, Window};
use waitscope::model::HistoryPoint;
use waitscope::{Nanos, Timestamp};

use super::inquiry::Inquiry;
use super::load;
use super::note::Note;
use crate::analysis::groups;
use crate::output::colours::{Colour, GREY, PALETTE, class_colour};
use crate::output::human;

/// A group that is not among so many in a step has under 2% of it, and counts with the rest.
const RANKS: usize = 50;
/// The most classes or events that are told apart.
const WAITS: usize = 10;
const OPACITIES: [f32; 4] = [1.0, 0.68, 0.45, 0.28];

pub struct Series {
    /// `None` for the rest.
    pub group: Option<Group>,
    pub name: String,
    pub colour: Colour,
}

/// One step that was watched. Its figures are numbers of sessions.
#[derive(Default)]
pub struct Column {
    pub window: Window,
    pub active: f64,
    pub run_queue: Option<f64>,
    /// For each series.
    pub loads: Vec<f64>,
}

#[derive(Default)]
pub struct Stack {
    /// From the bottom up.
    pub series: Vec<Series>,
    pub columns: Vec<Column>,
    pub cores: Option<u32>,
}

/// A column that has no series yet, and its heaviest groups.
type Step = (Column, Vec<(Group, f64)>);

impl Stack {
    /// With its notes.
    pub fn of_cells(inquiry: &Inquiry, by: Dimension, step: Nanos) -> Result<(Self, Vec<Note>)> {
        let mut question = load::question(inquiry, &[by], Some(step));
        question.align = aligned(question.align, step);
        let (mut answer, mut steps) = (question.load(&inquiry.store)?, Vec::<Step>::new());
        for row in answer.by_ref() {
            let row = row?;
            if steps.last().is_none_or(|(last, _)| last.window != row.period.window) {
                steps.push((Column { window: row.period.window, ..Column::default() }, vec![]));
            }
            let (column, heaviest) = steps.last_mut().expect("one was just added");
            let load = row.period.active_sessions(row.time);
            column.active += load;
            if let Some(queued) = row.run_queue {
                *column.run_queue.get_or_insert(0.0) += row.period.active_sessions(queued);
            }
            heaviest.extend((heaviest.len() < RANKS).then_some((row.group, load)));
        }
        // The first and the last step may have been watched only in part.
        let found = answer.coverage().period.unwrap_or_default().window;
        for (Column { window, .. }, _) in &mut steps {
            *window = Window { since: window.since.max(found.since), until: window.until.min(found.until) };
        }
        let stack = Self { cores: answer.coverage().cores, ..Self::new(steps, by) };
        Ok((stack, inquiry.notes(answer.coverage(), Some(step))?))
    }

    /// By type or by event.
    pub fn of_points(points: &[HistoryPoint], by: Dimension) -> Self {
        let step = |point: &HistoryPoint| {
            let loads = Vec::from_iter(point.load.iter().map(|load| {
                let mut group = Group::default();
                group.wait_event_type = Some(load.event.class.clone());
                group.wait_event = (by == Dimension::Event).then(|| load.event.name.clone());
                (group, human::ratio(load.time, point.interval))
            }));
            let window = Window { since: point.at - point.interval, until: point.at };
            (Column { window, active: loads.iter().map(|it| it.1).sum(), ..Column::default() }, loads)
        };
        Self::new(points.iter().map(step).collect(), by)
    }

    fn new(steps: Vec<Step>, by: Dimension) -> Self {
        let least = steps.iter().map(|(column, _)| column.active).fold(0.0, f64::max) / 200.0;
        let mut series = coloured(chosen(&steps, by, least), by);
        let identities = Vec::from_iter(series.iter().map(|it| it.group.as_ref().map(groups::identity)));
        let column = |(column, heaviest): Step| {
            let mut loads = vec![0.0; identities.len()];
            for (group, load) in heaviest {
                let identity = Some(groups::identity(&group));
                identities.iter().position(|it| *it == identity).inspect(|&at| loads[at] += load);
            }
            loads.push((column.active - loads.iter().sum::<f64>()).max(0.0));
            Column { loads, ..column }
        };
        let mut columns = Vec::from_iter(steps.into_iter().map(column));
        if columns.iter().any(|column| column.loads[series.len()] > least) {
            series.push(Series {
                group: None,
                name: "the rest".into(),
                colour: Colour { opacity: 0.55, ..GREY },
            });
        }
        columns.iter_mut().for_each(|column| column.loads.truncate(series.len()));
        Self { series, columns, cores: None }
    }

    pub fn peak(&self) -> f64 {
        self.columns.iter().map(|column| column.active).fold(0.0, f64::max)
    }
}

/// Steps of hours are read from the sums of hours, which are those of UTC, if they begin where those do.
pub fn aligned(midnight: Timestamp, step: Nanos) -> Timestamp {
    let hour = Nanos::from_millis(3_600_000);
    if step < hour { midnight } else { midnight - Nanos(midnight.0.rem_euclid(hour.0 as i64) as u64) }
}

/// The groups that can be seen, by the sum of their squares: so a short spike counts, and a steady load too.
fn chosen(steps: &[Step], by: Dimension, least: f64) -> Vec<Group> {
    let mut weights = BTreeMap::<Group, (f64, &Group)>::new();
    for (group, load) in steps.iter().flat_map(|step| &step.1).filter(|it| it.1 > least) {
        let (weight, named) = weights.entry(groups::identity(group)).or_insert((0.0, group));
        *weight += load * load;
        *named = if group.query.is_some() { group } else { named };
    }
    let mut ranked = Vec::from_iter(weights.into_values());
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let most = if matches!(by, Dimension::Type | Dimension::Event) { WAITS } else { PALETTE.len() };
    ranked.into_iter().take(most).map(|(_, group)| group.clone()).collect()
}

/// Waits have their class's colour and place. Any other group's go by its name, so they seldom change between views.
fn coloured(heaviest_first: Vec<Group>, by: Dimension) -> Vec<Series> {
    let mut series = Vec::<Series>::new();
    for group in heaviest_first {
        let colour = match &group.wait_event_type {
            Some(class) => {
                let heavier = series.iter().filter(|it| it.colour.css == class_colour(class).css).count();
                Colour { opacity: OPACITIES[heavier.min(OPACITIES.len() - 1)], ..class_colour(class) }
            }
            None => {
                let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(groups::identity(&group));
                let mut choices =
                    PALETTE.iter().cycle().skip(hash as usize % PALETTE.len()).take(PALETTE.len());
                *choices.find(|&&colour| series.iter().all(|it| it.colour != colour)).unwrap_or(&GREY)
            }
        };
        series.push(Series { name: groups::name(&group, by), group: Some(group), colour });
    }
    series.sort_by_cached_key(|it| {
        let class = it.group.as_ref().and_then(|group| group.wait_event_type.clone());
        (class.as_deref() != Some("CPU*"), class)
    });
    series
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(loads: &[(&str, f64)]) -> Step {
        let named = |&(name, load): &(&str, f64)| {
            let mut group = Group::default();
            group.application_name = Some(name.into());
            (group, load)
        };
        (
            Column { active: loads.iter().map(|it| it.1).sum(), ..Column::default() },
            loads.iter().map(named).collect(),
        )
    }

    #[test]
    fn a_short_spike_has_a_series_beside_steady_groups_and_the_layers_add_up() {
        let names = Vec::from_iter((0..20).map(|number| format!("steady {number}")));
        let steady = Vec::from_iter(names.iter().map(|name| (name.as_str(), 0.5)));
        let mut steps = Vec::from_iter((0..100).map(|_| step(&steady)));
        steps.push(step(&[("spike", 12.0)]));
        let stack = Stack::new(steps, Dimension::Application);
        assert_eq!([&*stack.series[0].name, &stack.series[PALETTE.len()].name], ["spike", "the rest"]);
        assert!(PALETTE.iter().all(|colour| stack.series.iter().any(|it| it.colour == *colour)));
        assert!(stack.columns.iter().all(|it| (it.loads.iter().sum::<f64>() - it.active).abs() < 1e-9));
    }
}
