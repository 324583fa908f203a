//! Cells and latencies, stored as series: a key once, and then its figures in each interval that has it, each as
//! the difference from the series' recent average.

use super::columns::{Column, Damage, Decoded, Draft, Numbers, Payload, Table, ensure_room};
use crate::histogram::{BUCKETS, Distribution, lower_edge};
use crate::history::model::Cell;
use crate::scheduler::KernelTime;
use crate::units::Nanos;

/// The columns after those of the series' rows.
const INTERVAL: usize = 16;
const UNIT: usize = 17;
const FIGURES: usize = 18;

/// The scheduler's figures in a cell are whole milliseconds.
pub const KERNEL_UNIT: u64 = 1_000_000;

pub type Key = [u64; 4];

/// A running average, in sixteenths.
#[derive(Clone, Copy, Default)]
struct Average(Option<u64>);

impl Average {
    #[inline]
    fn guess(self) -> Option<u64> {
        self.0.map(|sixteenths| sixteenths.wrapping_add(8) >> 4)
    }

    #[inline]
    fn learn(&mut self, number: u64) -> u64 {
        let sixteenths = number << 4;
        self.0 = Some(self.0.map_or(sixteenths, |old| (old - old / 4).wrapping_add(sixteenths / 4)));
        number
    }

    fn put(&mut self, column: &mut Column, number: u64, first_guess: u64) {
        column.push_near(number, self.guess().unwrap_or(first_guess));
        self.learn(number);
    }

    #[inline]
    fn take(&mut self, column: &mut Numbers, first_guess: u64) -> u64 {
        self.learn(column.take_near(self.guess().unwrap_or(first_guess)))
    }
}

/// What a series has in one interval. An implementation is the memory of one series.
pub trait Figures<const COLUMNS: usize>: Default {
    type Value;
    /// The most values in a table.
    const MOST: usize;
    fn times(value: &Self::Value) -> [Nanos; 2];
    fn put(&mut self, columns: &mut [Column; COLUMNS], value: &Self::Value, unit: u64);
    fn take(&mut self, columns: &mut [Numbers; COLUMNS], unit: u64) -> Self::Value;
}

#[derive(Default)]
pub struct CellFigures {
    time: Average,
    calls: Average,
    kernel: [Average; 2],
}

impl CellFigures {
    /// More calls than usual take longer in all.
    #[inline]
    fn likely_time(&self, calls: u64) -> u64 {
        let (Some(time), Some(usual_calls)) = (self.time.0, self.calls.0) else { return 0 };
        time.wrapping_mul(calls.wrapping_add(1)) / usual_calls.saturating_add(16)
    }

    /// And more time takes more of a processor.
    #[inline]
    fn likely_kernel_time(&self, time: u64) -> [u64; 2] {
        self.kernel.map(|usual| match usual.0.unwrap_or(0) {
            0 => 0,
            usual => usual.wrapping_mul(time) / self.time.0.unwrap_or(0).saturating_add(16),
        })
    }
}

impl Figures<5> for CellFigures {
    type Value = Cell;
    const MOST: usize = 1 << 19;

    fn times(cell: &Cell) -> [Nanos; 2] {
        [cell.time; 2]
    }

    fn put(&mut self, [time, calls, errors, on_cpu, run_queue]: &mut [Column; 5], cell: &Cell, unit: u64) {
        let likely = self.likely_kernel_time(cell.time.0 / unit);
        let kernel = [cell.kernel.on_cpu, cell.kernel.run_queue].map(|time| time.0 / KERNEL_UNIT);
        on_cpu.push_near(self.kernel[0].learn(kernel[0]), likely[0]);
        run_queue.push_near(self.kernel[1].learn(kernel[1]), likely[1]);
        time.push_near(cell.time.0 / unit, self.likely_time(cell.calls));
        self.time.learn(cell.time.0 / unit);
        self.calls.put(calls, cell.calls, 0);
        errors.push(cell.errors);
    }

    #[inline]
    fn take(&mut self, [time, calls, errors, on_cpu, run_queue]: &mut [Numbers; 5], unit: u64) -> Cell {
        let calls = calls.take_near(self.calls.guess().unwrap_or(0));
        let time = time.take_near(self.likely_time(calls));
        let likely = self.likely_kernel_time(time);
        let kernel = KernelTime {
            on_cpu: Nanos(self.kernel[0].learn(on_cpu.take_near(likely[0])).wrapping_mul(KERNEL_UNIT)),
            run_queue: Nanos(self.kernel[1].learn(run_queue.take_near(likely[1])).wrapping_mul(KERNEL_UNIT)),
        };
        let (time, calls) = (Nanos(self.time.learn(time).wrapping_mul(unit)), self.calls.learn(calls));
        Cell { time, calls, errors: errors.take(), kernel, ..Cell::default() }
    }
}

pub struct LatencyFigures {
    ends: [Average; 2],
    buckets: [Average; BUCKETS],
}

impl Default for LatencyFigures {
    fn default() -> Self {
        Self { ends: Default::default(), buckets: [Average::default(); BUCKETS] }
    }
}

/// The total and the maximum that the buckets from `start` up to `end` suggest.
fn suggested(buckets: &[u64; BUCKETS], start: usize, end: usize) -> [u64; 2] {
    let middle = |bucket: usize| (lower_edge(bucket).0 + lower_edge(bucket + 1).0) / 2;
    let total = (start..end).fold(0u64, |sum, at| sum.wrapping_add(buckets[at].wrapping_mul(middle(at))));
    let longest = |last: usize| {
        let (low, high) = (lower_edge(last).0, lower_edge(last + 1).0);
        high - (high - low) / buckets[last].saturating_add(1)
    };
    [total, end.checked_sub(1).map_or(0, longest)]
}

impl Figures<5> for LatencyFigures {
    type Value = Distribution;
    const MOST: usize = 1 << 14;

    fn times(value: &Distribution) -> [Nanos; 2] {
        [value.total, value.max]
    }

    fn put(
        &mut self,
        [starts, ends, counts, totals, maxima]: &mut [Column; 5],
        value: &Distribution,
        unit: u64,
    ) {
        let start = value.buckets.iter().position(|&count| count != 0).unwrap_or(0);
        let end = value.buckets.iter().rposition(|&count| count != 0).map_or(0, |last| last + 1);
        self.ends[0].put(starts, start as u64, 0);
        self.ends[1].put(ends, end as u64, start as u64);
        let mut before = 0;
        for (average, &count) in self.buckets[start..end].iter_mut().zip(&value.buckets[start..]) {
            average.put(counts, count, std::mem::replace(&mut before, count));
        }
        let [total, max] = suggested(&value.buckets, start, end);
        totals.push_near(value.total.0 / unit, total / unit);
        maxima.push_near(value.max.0 / unit, max / unit);
    }

    fn take(&mut self, [starts, ends, counts, totals, maxima]: &mut [Numbers; 5], unit: u64) -> Distribution {
        let start = (self.ends[0].take(starts, 0) as usize).min(BUCKETS);
        let end = (self.ends[1].take(ends, start as u64) as usize).clamp(start, BUCKETS);
        let (mut buckets, mut before) = ([0; BUCKETS], 0);
        for (average, count) in self.buckets[start..end].iter_mut().zip(&mut buckets[start..]) {
            before = average.take(counts, before);
            *count = before;
        }
        let [total, max] = suggested(&buckets, start, end);
        let time =
            |column: &mut Numbers, guess: u64| Nanos(column.take_near(guess / unit).wrapping_mul(unit));
        Distribution { total: time(totals, total), max: time(maxima, max), buckets }
    }
}

/// Each value comes with its key and the place of its interval.
pub fn put<const N: usize, F: Figures<N>>(
    draft: &mut Draft,
    table: Table,
    mut values: Vec<(Key, usize, &F::Value)>,
) {
    if values.is_empty() {
        return;
    }
    values.sort_by_key(|&(key, interval, _)| (key, interval));
    let are_whole = values.iter().flat_map(|(.., value)| F::times(value)).all(|time| time.0 % 1000 == 0);
    let unit = if are_whole { 1000 } else { 1 };
    let (mut rows, mut intervals, mut units) = (Vec::new(), Column::default(), Column::default());
    let mut columns = std::array::from_fn(|_| Column::default());
    for series in values.chunk_by(|one, other| one.0 == other.0) {
        let [first, second, third, fourth] = series[0].0;
        rows.push([first, second, third, fourth, series.len() as u64]);
        let (mut figures, mut next) = (F::default(), 0);
        for &(_, interval, value) in series {
            intervals.push_near(interval as u64, std::mem::replace(&mut next, interval as u64 + 1));
            figures.put(&mut columns, value, unit);
        }
    }
    units.push(unit);
    draft.put_rows(table, &rows);
    draft.put(table, INTERVAL, intervals);
    draft.put(table, UNIT, units);
    columns.into_iter().enumerate().for_each(|(at, column)| draft.put(table, FIGURES + at, column));
}

/// Gives each value to `found`, with what `check` made of its key and with the place of its interval.
pub fn take<const N: usize, F: Figures<N>, K: Copy>(
    payload: &Payload,
    table: Table,
    check: impl Fn(Key) -> Decoded<K>,
    mut found: impl FnMut(K, usize, F::Value) -> Decoded<()>,
) -> Decoded<()> {
    let rows = payload.rows::<5>(table, F::MOST)?;
    let values = rows.iter().fold(0u64, |sum, &[.., length]| sum.saturating_add(length)) as usize;
    if values > F::MOST {
        return Err(Damage);
    }
    let (mut intervals, unit) =
        (payload.column(table, INTERVAL)?, payload.column(table, UNIT)?.take().max(1));
    let mut columns = std::array::from_fn(|_| Numbers::default());
    for (at, column) in columns.iter_mut().enumerate() {
        *column = payload.column(table, FIGURES + at)?;
    }
    // Lists grow by doubling, from four.
    ensure_room(4 * values * size_of::<F::Value>())?;
    for [key @ .., length] in rows {
        let (key, mut figures, mut next) = (check(key)?, F::default(), 0);
        for _ in 0..length {
            let interval = intervals.take_near(next);
            next = interval.wrapping_add(1);
            found(key, interval as usize, figures.take(&mut columns, unit))?;
        }
    }
    Ok(())
}
