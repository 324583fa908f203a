//! `waitscope objects`.

use std::io::Write;

use anyhow::Result;
use waitscope::history::Dimension;
use waitscope::model::Topic;

use crate::answers::load::Line;
use crate::answers::objects::{self, Relation};
use crate::args::{Objects, WrongUsage};
use crate::output::console::{self, Ink};
use crate::output::human;
use crate::output::table::{Cell, Table};
use crate::source::Source;

/// The relations of a table, unless --limit says otherwise, and the lines under each.
const RELATIONS: usize = 10;
const PARTS: usize = 4;

pub fn run(source: &Source, options: &Objects) -> Result<()> {
    if options.filters.filter()?.dimensions().any(|it| it == Dimension::Session) {
        let advice = "objects are not kept by session; filter by --user, --application or --query";
        return Err(WrongUsage(advice.into()).into());
    }
    let inquiry = super::inquire(source, &options.window, &options.filters, Topic::History)?;
    let mut answer = objects::rows(&inquiry)?;
    if !options.layout.is_brief() {
        answer.rows.truncate(options.limit.unwrap_or(usize::MAX));
        options.layout.print(&[], answer.rows)?;
    } else if super::head(&options.layout, answer.period.filter(|_| !answer.rows.is_empty()))? {
        draw(&objects::by_relation(answer.rows), options.limit.unwrap_or(RELATIONS))?;
    }
    super::conclude(&answer.notes)
}

fn draw(relations: &[Relation], limit: usize) -> Result<()> {
    let (all, mut out) = (Line::sum(relations.iter().map(|it| &it.whole)).time, console::stdout());
    let figures = |time, calls: u64, ink| {
        [human::duration(time), human::share(time, all), human::count(calls)]
            .map(|it| Cell::number(it).ink(ink))
    };
    let mut table = Table::new(&mut out, ["time", "share", "waits", "relation, and who waited for what"]);
    let mut push = |figures: [Cell; 3], words: Cell| table.push(figures.into_iter().chain([words]));
    let (shown, rest) = relations.split_at(limit.min(relations.len()));
    for relation @ Relation { whole, parts, .. } in shown {
        push(
            figures(whole.time, whole.calls.unwrap_or(0), Ink::Plain),
            Cell::text(relation.name()).ink(Ink::Bold),
        )?;
        for part in parts.iter().take(PARTS) {
            let words = Cell::text(format!("  {}  {}", human::event(&part.event), objects::who(part)));
            push(figures(part.time, part.calls, Ink::Dim), words.ink(Ink::of_class(&part.event.class)))?;
        }
        let more = (parts.len() > PARTS).then(|| format!("({} more)", parts.len() - PARTS));
        for words in more.into_iter().chain(relation.hottest_rows()) {
            push(Default::default(), Cell::text(format!("  {words}")))?;
        }
    }
    if !rest.is_empty() {
        let (others, more) = (Line::sum(rest.iter().map(|it| &it.whole)), human::count(rest.len() as u64));
        push(
            figures(others.time, others.calls.unwrap_or(0), Ink::Plain),
            Cell::text(format!("({more} more)")).ink(Ink::Dim),
        )?;
    }
    table.flush()?;
    Ok(out.flush()?)
}
