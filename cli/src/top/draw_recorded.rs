//! The screen of `top` while it shows history.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Wrap};
use waitscope::history::Dimension;

use super::cells::{figure, table, words};
use super::chart::{Chart, class_style};
use super::recorded::{Choice, Recorded};
use crate::analysis::groups;
use crate::answers::load::{self, Ranking};
use crate::output::human;

const BAR: u16 = 16;

pub fn status_line(choice: &Choice, recorded: &Recorded, state: Option<&str>) -> Line<'static> {
    let state = choice.until.map(|_| "looking back").or(state);
    let mut line =
        Line::from_iter(state.into_iter().flat_map(|state| [format!(" {state} ").reversed(), " ".into()]));
    if let Some((_, Ranking { period, whole, .. })) = recorded.lists.first() {
        line.push_span(format!("{:.2}", period.active_sessions(whole.time)).bold());
        line.push_span(format!(" active sessions from {}", human::window(period.window)));
    }
    if !choice.words.is_empty() {
        line.extend(words(format!("  only {}", choice.words)));
    }
    line
}

pub fn body(frame: &mut Frame, area: Rect, Recorded { stack, lists, notes }: &Recorded) {
    let heights = [Length((area.height * 3 / 10).min(14)), Fill(1), Length(notes.len().min(2) as u16)];
    let [chart, rest, foot] = Layout::vertical(heights).spacing(u16::from(area.height >= 28)).areas(area);
    frame.render_widget(Chart(stack), chart);
    frame.render_widget(
        Paragraph::new(Vec::from_iter(notes.iter().map(|note| words(note.to_string()))))
            .wrap(Wrap { trim: true }),
        foot,
    );
    let areas = Layout::vertical(lists.iter().map(|_| Fill(1))).split(rest);
    lists.iter().zip(areas.iter()).for_each(|((by, ranking), &area)| list(frame, area, *by, ranking));
}

fn list(frame: &mut Frame, area: Rect, by: Dimension, Ranking { period, whole, lines, .. }: &Ranking) {
    let row = |line: &load::Line| {
        let mut filled = 0f64;
        let bar = line.classes.iter().map(|(class, time)| {
            let before = filled;
            filled += f64::from(BAR) * human::ratio(*time, whole.time);
            Span::styled("█".repeat((filled.round() - before.round()) as usize), class_style(class))
        });
        let active = format!("{:.2}", period.active_sessions(line.time));
        Row::new([
            figure(active),
            figure(human::share(line.time, whole.time)),
            bar.collect(),
            words(groups::name(&line.group, by)),
        ])
    };
    let columns = [("active", Length(7)), ("share", Length(6)), ("", Length(BAR)), (by.name(), Fill(1))];
    table(frame, area, &columns, lines.iter().map(row));
}
