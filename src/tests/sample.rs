//! A segment for tests that need a bit of everything.

use super::*;
use crate::format::plain::ShortStatement;
use crate::model::TraceKind;
use crate::monitor::Monitor;
use crate::monitor::blockers::host::Process;
use crate::segment::names::{NameKind, Property, event_number};

/// The bytes of a segment that has something in every table, and sessions in every state.
pub fn sample() -> Vec<u8> {
    let config = Config { max_bytes: Some(2 << 20), max_queries: 4, history_seconds: 4, ..small() };
    let data_directory = tempfile::tempdir().unwrap();
    let host = Host::new(Config { data_directory: Some(data_directory.path().into()), ..config });
    for (kind, number, name) in [
        (NameKind::Class, READ.class().into(), "IO"),
        (NameKind::Event, event_number(READ, 0), "DataFileRead"),
        (NameKind::Subject, 1, "relation"),
        (NameKind::SubjectFormat, 1, "relation {r} of database {0}"),
        (NameKind::Mode, 0, "ShareLock"),
        (NameKind::Property, Property::Source as u64, "hooks"),
    ] {
        host.segment.set_name(kind, number, name.as_bytes()).unwrap();
    }
    host.lock().reset_all();
    execute(&mut host.open(Level::Stats), 1, &[READ, WRITE]);
    host.die(Level::Trace, |writer| {
        execute(writer, 1, &[LOCK]);
        writer.begin(CLIENT);
    });
    let mut writer = host.open(Level::Trace);
    start(&mut writer, 1);
    writer.begin_nested(9);
    (0..PLACES).for_each(|_| wait(&mut writer, READ));
    writer.end_nested(9);
    writer.end_execution(Outcome::Error);
    host.lock().reset(writer.claim().id).unwrap();
    for queryid in 2..20 {
        wait(&mut writer, CLIENT);
        start(&mut writer, queryid);
        writer.begin_nested(9);
        wait(&mut writer, LOCK);
        writer.end_nested(9);
        writer.complete(Outcome::Ok);
        writer.mark(TraceKind::Commit);
        wait(&mut writer, WRITE);
    }
    start(&mut writer, 1);
    writer.begin(LOCK);

    let mut monitor = Monitor::open(host.segment.clone()).unwrap();
    while host.reader.history().unwrap().is_empty() || host.reader.blockers().unwrap().is_empty() {
        let sleep = monitor.tick(Some(Nanos(0)));
        if monitor.watcher.next_waiter().is_some() {
            let blocking = (Process { pid: 1, ..Process::default() }, Default::default());
            monitor.watcher.report(ShortStatement::new(b"LOCK t"), &[blocking]);
        }
        std::thread::sleep(std::time::Duration::from_nanos(sleep.0));
    }
    std::fs::read(&host.segment.path).unwrap()
}
