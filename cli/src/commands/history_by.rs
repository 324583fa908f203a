//! `waitscope history --by`: a line for each step, and a column for each of the heaviest groups.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use unicode_width::UnicodeWidthStr;
use waitscope::Nanos;
use waitscope::history::{Dimension, Group, LoadRow, Window};
use waitscope::rows::{Declared, Row};

use crate::analysis::groups;
use crate::answers::load::{self, Line, Ranking};
use crate::answers::{Inquiry, timeline};
use crate::args::History;
use crate::output::console::{self, Ink};
use crate::output::human;
use crate::output::split::Bars;
use crate::output::table::{Cell, Table};

/// The most lines of a table, unless --step says otherwise.
const LINES: u64 = 60;
/// A group that is not among so many in a step has under 1% of it, and counts with the rest.
const RANKS: usize = 100;
const BAR: usize = 16;
/// A longer name is given below the table.
const LONGEST_HEADING: usize = 18;

pub fn run(inquiry: &Inquiry, options: &History) -> Result<()> {
    let by = groups::in_order(&options.by);
    let step = options.step.filter(|&step| step > Nanos(0));
    if !options.layout.is_brief() {
        return print(inquiry, &by, step.unwrap_or(Nanos::from_millis(1000)), options);
    }
    let step = step.unwrap_or_else(|| timeline::step_for(inquiry, LINES));
    let answer = load::ranked(inquiry, &by, Some(step), RANKS)?;
    if let Some(period) = answer.period {
        draw(period.window, &answer.rows, &by, options.limit)?;
    }
    super::conclude(&answer.notes)
}

fn print(inquiry: &Inquiry, by: &[Dimension], step: Nanos, options: &History) -> Result<()> {
    let mut answer = load::question(inquiry, by, Some(step)).load(&inquiry.store)?;
    let mut printer = options.layout.printer(LoadRow::FIELDS.into(), &[])?;
    let (mut period, mut rank) = (None, 0);
    for row in answer.by_ref() {
        let row = row?;
        rank = if period.replace(row.period) == Some(row.period) { rank + 1 } else { 0 };
        if options.limit.is_none_or(|limit| rank < limit) {
            printer.push(row.values())?;
        }
    }
    printer.flush()?;
    super::conclude(&inquiry.notes(answer.coverage(), Some(step))?)
}

struct Column {
    group: Group,
    heading: String,
    /// What the heading stands for, if it is only a number.
    footnote: Option<String>,
}

/// The groups with the highest peaks, so that a short spike has its column.
fn columns(steps: &[Ranking], by: &[Dimension], limit: Option<usize>, mut room: usize) -> Vec<Column> {
    let mut peaks = BTreeMap::<Group, (Nanos, &Group)>::new();
    for line in steps.iter().flat_map(|step| &step.lines) {
        let (peak, named) = peaks.entry(groups::identity(&line.group)).or_insert((line.time, &line.group));
        *peak = line.time.max(*peak);
        if line.group.query.is_some() {
            *named = &line.group;
        }
    }
    let mut peaks = Vec::from_iter(peaks);
    peaks.sort_by_key(|&(_, (peak, _))| Reverse(peak));
    let is_visible = |peak: Nanos| limit.is_some() || human::ratio(peak, peaks[0].1.0) >= 0.005;
    let mut columns = Vec::new();
    for (group, (_, named)) in
        peaks.iter().take(limit.unwrap_or(8)).filter(|(_, (peak, _))| is_visible(*peak))
    {
        let name = Vec::from_iter(by.iter().map(|&dimension| groups::name(named, dimension))).join(", ");
        let (heading, footnote) = match group.queryid {
            None if name.width() <= LONGEST_HEADING => (name, None),
            _ => (format!("[{}]", columns.len() + 1), Some(name)),
        };
        match room.checked_sub(heading.width().max(6) + 2) {
            None if limit.is_none() && !columns.is_empty() => break,
            left => room = left.unwrap_or(0),
        }
        columns.push(Column { group: group.clone(), heading, footnote });
    }
    columns
}

fn draw(whole: Window, steps: &[Ranking], by: &[Dimension], limit: Option<usize>) -> Result<()> {
    let Some(step) = steps.first().map(|first| first.period.window.length()) else { return Ok(()) };
    let mut out = console::stdout();
    let heading = format!("{}: active sessions in steps of {}", human::window(whole), human::length(step));
    writeln!(out, "{}\n", Ink::Bold.paint(&heading))?;

    let format = match (whole.length().seconds() > 86_400.0, step.0.is_multiple_of(60_000_000_000)) {
        (true, true) => "%F %R",
        (true, false) => "%F %T",
        (false, _) => "%T",
    };
    let fixed = human::local(whole.since, format).len() + "  active  ".len() + BAR + "    rest".len();
    let columns = columns(steps, by, limit, console::width().unwrap_or(120).saturating_sub(fixed));
    let active = |step: &Ranking| step.period.active_sessions(step.whole.time);
    let peak = steps.iter().map(active).fold(0.0, f64::max);
    let mut bars = Bars::new(peak, BAR);
    let has_column = |line: &Line| columns.iter().any(|column| groups::identity(&line.group) == column.group);
    let has_rest = !steps.iter().flat_map(|step| &step.lines).all(has_column);
    let headings = columns.iter().map(|column| &*column.heading);
    let mut table = Table::new(
        &mut out,
        ["from", "active", ""].into_iter().chain(headings).chain(has_rest.then_some("rest")),
    );
    let mut previous = whole.since;
    for one in steps {
        // The time since the last line that nobody watched, within this step too.
        let until = one.period.window.until.min(whole.until);
        let gap = until.since(std::mem::replace(&mut previous, until)) - one.period.watched;
        if gap.0 > (step.0 / 20).max(Nanos::from_millis(500).0) {
            let words = Cell::text(format!("(gap of {})", human::duration(gap))).ink(Ink::WARNING);
            table.aside(2, words)?;
        }
        let time_of = |column: &Column| {
            one.lines
                .iter()
                .filter(|line| groups::identity(&line.group) == column.group)
                .map(|line| line.time)
                .sum()
        };
        let mut times: Vec<Nanos> = columns.iter().map(time_of).collect();
        times.extend(has_rest.then_some(one.whole.time - times.iter().copied().sum()));
        let figure = |time: Nanos| match time {
            Nanos(0) => Cell::number(""),
            time => Cell::number(human::load(one.period.active_sessions(time), peak)),
        };
        let lead = [
            Cell::text(human::local(one.period.window.since, format)),
            Cell::number(human::load(active(one), peak)),
            bars.draw(active(one), &one.whole.classes),
        ];
        table.push(lead.into_iter().chain(times.into_iter().map(figure)))?;
    }
    table.flush()?;
    writeln!(out, "\n{}", bars.legend())?;
    let mut footnotes = Table::new(&mut out, [""; 0]);
    let has_ids = columns.iter().any(|column| column.group.queryid.is_some());
    for Column { group, heading, footnote } in &columns {
        let Some(words) = footnote else { continue };
        let id = has_ids.then(|| Cell::number(group.queryid.map(|id| id.to_string()).unwrap_or_default()));
        footnotes.push([Cell::text(heading)].into_iter().chain(id).chain([Cell::text(words)]))?;
    }
    Ok(footnotes.flush()?)
}
