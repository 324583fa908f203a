//! The slow executions in a block of intervals.

use super::block::Span;
use super::columns::{Damage, Decoded, Draft, Payload, Strings, Table};
use super::names::{place, stored};
use crate::history::model::{Interval, Names, Slow, SlowPart};
use crate::model::Outcome;
use crate::scheduler::KernelTime;
use crate::units::{Nanos, Timestamp};

pub const MOST: usize = 1 << 12;
pub const MOST_PARTS: usize = 1 << 15;
/// Their times are kept to the microsecond.
const UNIT: u64 = 1000;

pub fn put(draft: &mut Draft, intervals: &[(Span, Interval)]) {
    let (mut rows, mut parts) = (Vec::new(), Vec::new());
    for (at, (_, interval)) in intervals.iter().enumerate() {
        for slow in &interval.slow {
            rows.push([
                at as u64,
                stored(slow.query),
                stored(slow.origin),
                stored(slow.session),
                slow.execution,
                (slow.started_at.0 / UNIT as i64) as u64,
                slow.elapsed.0 / UNIT,
                slow.outcome as u64,
                slow.kernel.on_cpu.0 / UNIT,
                slow.kernel.run_queue.0 / UNIT,
                slow.more,
                draft.string(slow.statement.as_ref()),
                slow.parts.len() as u64,
            ]);
            let row =
                |part: &SlowPart| [stored(part.event), stored(part.object), part.calls, part.time.0 / UNIT];
            parts.extend(slow.parts.iter().map(row));
        }
    }
    draft.put_rows(Table::Slow, &rows);
    draft.put_rows(Table::SlowParts, &parts);
}

/// Gives each to `found`, with the place of its interval.
pub fn take(
    payload: &Payload,
    (names, strings): (&Names, &Strings),
    mut found: impl FnMut(usize, Slow) -> Decoded<()>,
) -> Decoded<()> {
    let time = |units: u64| Nanos(units.saturating_mul(UNIT));
    let part = |&[event, object, calls, units]: &[u64; 4]| {
        let (event, object) = (place(event, &names.events)?, place(object, &names.objects)?);
        Ok(SlowPart { event, object, calls, time: time(units) })
    };
    let all_parts = payload.rows(Table::SlowParts, MOST_PARTS)?;
    let mut parts = &all_parts[..];
    for row in payload.rows::<13>(Table::Slow, MOST)? {
        let [at, query, origin, session, execution, start, elapsed, outcome, rest @ ..] = row;
        let [on_cpu, run_queue, more, statement, count] = rest;
        let slow = Slow {
            query: place(query, &names.queries)?,
            origin: place(origin, &names.origins)?,
            session: place(session, &names.sessions)?,
            execution,
            started_at: Timestamp((start as i64).saturating_mul(UNIT as i64)),
            elapsed: time(elapsed),
            outcome: Outcome::from_code(outcome).ok_or(Damage)?,
            kernel: KernelTime { on_cpu: time(on_cpu), run_queue: time(run_queue) },
            more,
            statement: strings.get(statement),
            parts: parts
                .split_off(..count as usize)
                .ok_or(Damage)?
                .iter()
                .map(part)
                .collect::<Decoded<_>>()?,
        };
        found(at as usize, slow)?;
    }
    Ok(())
}
