//! The screen of `top`.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Wrap};
use waitscope::Nanos;
use waitscope::load::{EventWork, Figures, QueryWork, SessionWork};
use waitscope::model::{EventName, Session, SessionState, Warning};

use super::app::App;
use super::cells::{event, figure, table, words};
use super::chart::{Chart, class_style};
use super::locks::Root;
use super::{draw_recorded, view};
use crate::output::{human, text};
use crate::source;

/// The most blockers that get a line above the chart.
const ROOTS: usize = 3;
/// The most lines for warnings.
const WARNINGS: usize = 3;

pub fn screen(frame: &mut Frame, app: &App) {
    let warning_lines = Length(app.warnings.len().min(WARNINGS) as u16);
    let [title, status, warnings, body, keys] =
        Layout::vertical([Length(1), Length(1), warning_lines, Fill(1), Length(1)]).areas(frame.area());
    draw_warnings(frame, warnings, &app.warnings);
    draw_title(frame, title, app);
    frame.render_widget(status_line(app), status);
    frame.render_widget(key_line(app), keys);
    let advice = app.trouble.clone().or_else(|| source::why_empty(&app.latest.overview.snapshot));
    if let Some(recorded) = &app.recorded {
        draw_recorded::body(frame, body, recorded);
    } else if let Some(advice) = advice {
        let [chart, _, rest] = Layout::vertical([Length(body.height / 3), Length(1), Fill(1)]).areas(body);
        frame.render_widget(Chart(&app.stack()), chart);
        frame.render_widget(Paragraph::new(words(advice)).wrap(Wrap { trim: true }), rest);
    } else if let Some(id) = app.selected.filter(|_| app.is_drilled) {
        match app.latest.session(id).and_then(|session| app.latest.overview.complete(session).ok()) {
            Some(session) => draw_session(frame, body, app, &session),
            None => frame.render_widget(words(format!("Session {id} has ended, and left no ring.")), body),
        }
    } else {
        draw_overview(frame, body, app);
    }
}

/// The last line names all that have no line of their own.
fn draw_warnings(frame: &mut Frame, area: Rect, warnings: &[Warning]) {
    let (own, rest) =
        warnings.split_at(if warnings.len() > WARNINGS { WARNINGS - 1 } else { warnings.len() });
    let kinds: Vec<_> = rest.iter().map(|warning| &*warning.kind).collect();
    let lines = own.iter().map(|warning| format!("{}: {}", warning.kind, warning.message));
    let lines = lines
        .chain((!rest.is_empty()).then(|| format!("`waitscope warnings` also has {}", kinds.join(", "))));
    let lines =
        lines.map(|line| words(text::fit(&text::line(&format!("! {line}")), area.width.into())).bold());
    frame.render_widget(Paragraph::new(Vec::from_iter(lines)), area);
}

fn draw_title(frame: &mut Frame, area: Rect, app: &App) {
    let info = &app.latest.overview.snapshot.info;
    let clock = human::local(info.at, if app.is_live { " %T" } else { " %F %T" });
    let [left, right] = Layout::horizontal([Fill(1), Length(clock.len() as u16)]).areas(area);
    let version = info.server_version.as_deref().and_then(|version| version.split(' ').next());
    let server = version.map(|version| format!("PostgreSQL {version}  ")).unwrap_or_default();
    let place = format!("  {server}{}", info.data_directory.as_ref().unwrap_or(&info.segment));
    frame.render_widget(Line::from(vec!["waitscope".bold(), text::line(&place).into_owned().into()]), left);
    frame.render_widget(figure(clock), right);
}

fn status_line(app: &App) -> Line<'static> {
    let state = match () {
        () if app.trouble.is_some() => Some("waiting for the server"),
        () if !app.latest.overview.snapshot.info.running => Some("server not running"),
        () if !app.is_live => Some("saved file"),
        () => app.is_paused.then_some("paused"),
    };
    if let Some(recorded) = &app.recorded {
        return draw_recorded::status_line(&app.choice, recorded, state);
    }
    let mut spans =
        Vec::from_iter(state.into_iter().flat_map(|state| [format!(" {state} ").reversed(), " ".into()]));
    match app.view.interval {
        Some(interval) => {
            spans.push(format!("{:.2}", human::ratio(app.view.active, interval)).bold());
            spans.push(format!(" active sessions in the last {}", human::duration(interval)).into());
        }
        None if app.is_live && app.trouble.is_none() => spans.push("measuring".into()),
        None => {}
    }
    if app.trouble.is_none() && app.latest.overview.snapshot.info.running {
        let live = app
            .latest
            .overview
            .snapshot
            .sessions
            .iter()
            .filter(|session| session.state == SessionState::Live);
        spans.push(format!("; {} collecting", live.count()).into());
        spans.extend(app.kernel.as_ref().map(|kernel| format!("; {kernel}").into()));
    }
    spans.into()
}

fn key_line(app: &App) -> Line<'static> {
    let mut keys =
        vec![("q", "quit".to_string()), ("p", if app.is_paused { "resume" } else { "pause" }.into())];
    if app.recorded.is_some() {
        keys.extend([("b", format!("by: {}", app.choice.by.name())), ("[ ]", "a step".into())]);
        keys.extend([("{ }", "60 steps".into()), ("n", "now".into())]);
    } else {
        keys.push(("s", format!("sort: {}", app.sort.name())));
        keys.push(("i", format!("idle: {}", if app.shows_idle { "shown" } else { "hidden" })));
        keys.extend(match app.is_drilled {
            true => vec![("Esc", "back".into())],
            false => vec![("↑↓ Enter", "session".into()), ("b", "by".into()), ("[", "past".into())],
        });
    }
    keys.into_iter().flat_map(|(key, does)| [key.bold(), Span::from(format!(" {does}  ")).dim()]).collect()
}

fn draw_overview(frame: &mut Frame, area: Rect, app: &App) {
    let [roots, area] =
        Layout::vertical([Length(app.locks.roots.len().min(ROOTS) as u16), Fill(1)]).areas(area);
    draw_roots(frame, roots, app);
    let gap = u16::from(area.height >= 28);
    let chart = (area.height * 3 / 10).min(14);
    let room = area.height.saturating_sub(chart + 3 * gap);
    // Each list may have a third, and what one leaves goes to the next.
    let wanted = |rows: usize| u16::try_from(rows + 1).unwrap_or(u16::MAX);
    let events = wanted(app.view.events.len()).max(room / 4).min(room.div_ceil(3));
    let queries = wanted(app.view.queries.len()).max(room / 4).min((room - events) / 2);
    let [chart, events, queries, sessions] =
        Layout::vertical([Length(chart), Length(events), Length(queries), Fill(1)]).spacing(gap).areas(area);
    frame.render_widget(Chart(&app.stack()), chart);
    draw_events(frame, events, Period::Last(app.view.interval), &app.view.events);
    draw_queries(frame, queries, app);
    draw_sessions(frame, sessions, app);
}

fn draw_roots(frame: &mut Frame, area: Rect, app: &App) {
    let line = |root: &Root| {
        let query = root.query.as_ref().map(|query| format!(": {query}")).unwrap_or_default();
        words(format!("{}, blocks {}{query}", root.who, root.waiting)).style(class_style("Lock").bold())
    };
    frame.render_widget(Paragraph::new(Vec::from_iter(app.locks.roots.iter().map(line))), area);
}

fn rate(calls: u64, interval: Nanos) -> String {
    match calls as f64 / interval.seconds() {
        _ if calls == 0 => String::new(),
        rate if rate < 9.95 => format!("{rate:.1}"),
        rate => human::count(rate.round() as u64),
    }
}

/// Active sessions, the share of all active time, and calls a second.
fn load_cells(figures: &Figures, interval: Option<Nanos>, active: Nanos) -> [Line<'static>; 3] {
    let Some(interval) = interval else { return Default::default() };
    let share = human::share(figures.time.min(active), active);
    [format!("{:.2}", human::ratio(figures.time, interval)), share, rate(figures.calls, interval)].map(figure)
}

/// How many are in progress, and the age of the oldest.
fn progress_cells(figures: &Figures) -> [Line<'static>; 2] {
    if figures.in_progress == 0 {
        return Default::default();
    }
    [figures.in_progress.to_string(), human::duration(figures.longest)].map(figure)
}

/// What the figures of a list of events cover.
#[derive(Clone, Copy)]
enum Period {
    /// The last interval, once there is one.
    Last(Option<Nanos>),
    /// All time since what this heading names.
    Since(&'static str),
}

fn draw_events(frame: &mut Frame, area: Rect, period: Period, rows: &[EventWork]) {
    let [time, calls, heading] = match period {
        Period::Last(_) => ["active", "calls/s", "event"],
        Period::Since(heading) => ["total", "calls", heading],
    };
    let active: Nanos = rows.iter().filter(|row| !row.idle).map(|row| row.figures.time).sum();
    let bar_width = area.width.saturating_sub(86);
    let row = |row: &EventWork| {
        let Figures { time, calls, .. } = row.figures;
        let mut load = match period {
            Period::Last(interval) => load_cells(&row.figures, interval, active),
            Period::Since(_) => {
                let calls = if calls == 0 { String::new() } else { human::count(calls) };
                [human::duration(time), human::share(time, active), calls].map(figure)
            }
        };
        if row.idle {
            load[1] = figure("idle");
        }
        let finished = row.finished.as_ref();
        let mean = finished.map(|stats| human::mean(stats.total, stats.calls()));
        let p99 = finished.and_then(|stats| stats.quantile(0.99)).map(human::duration);
        let share =
            if row.idle { 0.0 } else { (human::ratio(row.figures.time, active) * 200.0).round() / 200.0 };
        let mut name = event(&row.event);
        let bar = Line::styled(human::bar(share, bar_width.into()), name.style);
        name.style = if row.idle { name.style.dim() } else { name.style };
        let timing = [mean, p99].map(|length| figure(length.unwrap_or_default()));
        Row::new(load.into_iter().chain(timing).chain(progress_cells(&row.figures)).chain([
            Line::default(),
            name,
            bar,
        ]))
    };
    let columns = [
        (time, Length(7)),
        ("share", Length(6)),
        (calls, Length(8)),
        ("mean", Length(8)),
        ("p99", Length(8)),
        ("now", Length(4)),
        ("oldest", Length(7)),
        ("", Length(0)),
        (heading, Fill(1)),
        ("", Length(bar_width)),
    ];
    table(frame, area, &columns, rows.iter().map(row));
}

fn draw_queries(frame: &mut Frame, area: Rect, app: &App) {
    let interval = app.view.interval.filter(|_| app.change().is_some());
    let is_wide = area.width >= 110;
    let row = |(row, label): &(QueryWork, String)| {
        let load = load_cells(&row.figures, interval, app.view.active);
        let mut cells = Vec::from(load);
        cells.push(figure(human::mean(row.finished, row.figures.calls)));
        cells.extend(progress_cells(&row.figures));
        cells.push(Line::default());
        cells.extend(is_wide.then(|| row.main_event().map(event).unwrap_or_default()));
        cells.push(words(label));
        Row::new(cells)
    };
    let mut columns = vec![
        ("active", Length(7)),
        ("share", Length(6)),
        ("runs/s", Length(8)),
        ("mean", Length(8)),
        ("now", Length(4)),
        ("oldest", Length(7)),
        ("", Length(0)),
    ];
    columns.extend(is_wide.then_some(("<mostly", Length(22))));
    columns.push(("query", Fill(1)));
    table(frame, area, &columns, app.view.queries.iter().map(row));
}

fn doing(app: &App, session: &Session) -> Option<String> {
    let statement = session.execution.as_ref().map(|execution| app.texts.title(session, execution));
    statement.or(session.wait.as_ref().map(|wait| format!("({})", wait.activity.name())))
}

fn draw_sessions(frame: &mut Frame, area: Rect, app: &App) {
    let interval = app.view.interval.filter(|_| app.change().is_some());
    let (selected, is_wide) = (app.selected_row(), area.width >= 110);
    let first = (selected + 2).saturating_sub(area.height.into());
    let blocked_by = |row: &SessionWork| app.locks.blocked_by(row.id);
    let shown = app.view.sessions.iter().skip(first).take(area.height.into());
    let blockers_width = shown.filter_map(blocked_by).map(|by| by.chars().count().max(10) as u16).max();
    let row = |(at, row): (usize, &SessionWork)| {
        let session = app.latest.session(row.id)?;
        let [active, share, _] = load_cells(&row.figures, interval, app.view.active);
        let wait = session.wait.as_ref();
        let mut cells = vec![active, share, figure(session.pid.to_string())];
        cells.push(figure(wait.map(|wait| human::duration(wait.age)).unwrap_or_default()));
        cells.push(Line::default());
        let now_in = wait.map_or_else(|| event(&EventName::cpu()), |wait| event(&wait.event));
        cells.push(if at == selected { now_in.style(Style::new()) } else { now_in });
        cells.extend(blockers_width.map(|_| words(blocked_by(row).unwrap_or_default())));
        cells.push(words(human::who(session)));
        cells.extend(is_wide.then(|| words(doing(app, session).unwrap_or_default())));
        Some(Row::new(cells).style(if at == selected { Style::new().reversed() } else { Style::new() }))
    };
    let heading = format!("<session ({})", app.view.sessions.len());
    let mut columns = vec![
        ("active", Length(7)),
        ("share", Length(6)),
        ("pid", Length(8)),
        ("waiting", Length(8)),
        ("", Length(0)),
        ("<now in", Length(22)),
    ];
    columns.extend(blockers_width.map(|width| ("<blocked by", Length(width))));
    columns.push((&heading, if is_wide { Length(28) } else { Fill(1) }));
    columns.extend(is_wide.then_some(("query", Fill(1))));
    table(frame, area, &columns, app.view.sessions.iter().enumerate().skip(first).filter_map(row));
}

fn draw_session(frame: &mut Frame, area: Rect, app: &App, session: &Session) {
    let wait = session.wait.as_ref().map(|wait| {
        let detail = wait
            .detail
            .as_ref()
            .map(|detail| format!(", {}", app.locks.relations.spell(detail, session.dbid)));
        let detail = detail.unwrap_or_default();
        let by = app.locks.blocked_by(session.id).map(|by| format!(", blocked by {by}")).unwrap_or_default();
        format!("{} for {}{detail}{by}", human::event(&wait.event), human::duration(wait.age))
    });
    let elapsed =
        session.execution.as_ref().map(|execution| format!("{}  ", human::duration(execution.elapsed)));
    let facts = [
        ("session", format!("{}, pid {}, {}", session.id, session.pid, human::who(session))),
        (
            "state",
            format!(
                "{}, capture {}, started {}",
                session.state.name(),
                session.capture.name(),
                human::moment(session.started_at)
            ),
        ),
        ("wait", wait.unwrap_or("none".into())),
        ("query", elapsed.unwrap_or_default() + &doing(app, session).unwrap_or_default()),
    ];
    let [top, recent, total] = Layout::vertical([Length(5), Fill(1), Fill(1)]).spacing(1).areas(area);
    let line = |(name, fact): (&str, String)| {
        Line::from_iter([format!("{name:8}").bold()].into_iter().chain(words(fact)))
    };
    frame.render_widget(Paragraph::new(Vec::from(facts.map(line))).wrap(Wrap { trim: false }), top);
    let shown = |events| view::events(events, app.sort, app.shows_idle);
    let lately = app.change().and_then(|change| change.session_events(session.id)).unwrap_or_default();
    draw_events(frame, recent, Period::Last(app.view.interval), &shown(lately));
    let since = if session.resets == 0 { "since it started" } else { "since its reset" };
    draw_events(frame, total, Period::Since(since), &shown(EventWork::of_session(session)));
}
