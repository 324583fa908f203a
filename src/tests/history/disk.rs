//! What the files hold after each kind of stop, and under each limit.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use super::*;
use crate::history::folder::default_directory;
use crate::history::read::catalog::MOST_HELD;
use crate::history::recorder::Recorder;
use crate::history::write::keeper::{Clock, Keeper};
use crate::history::write::limits::{Limits, spare_bytes};
use crate::history::write::saver::Saver;

const HOURS: i64 = 3600;
const DAYS: i64 = 24 * HOURS;

fn bytes_on_disk(server: &Server) -> u64 {
    server.files().iter().map(|(_, path)| fs::metadata(path).unwrap().len()).sum()
}

#[test]
fn a_clean_stop_loses_nothing_and_a_power_cut_the_open_minute() {
    let server = Server::new();
    let mut run = server.start();
    let mut kept = record_marks(&mut run, 0..100, 1);
    run.stop().unwrap();
    let mut run = server.start();
    record_marks(&mut run, 110..239, 1);
    fs::remove_file(&run.segment.path).unwrap();
    drop(run);
    kept.extend((110..180).chain(record_marks(&mut server.start(), 300..360, 1)));
    for step in [None, Some(60), Some(1)] {
        assert_eq!(marks(&server.disk(), ALWAYS, step).0, kept);
    }
}

#[test]
fn the_next_start_saves_what_a_killed_server_left_in_its_segment_once() {
    let server = Server::new();
    let all = record_marks(&mut server.start(), 0..100, 1);
    assert_eq!(marks(&server.disk(), ALWAYS, None).0, all[..60]);
    assert_eq!(marks(&server.store(), ALWAYS, None).0, all);
    server.start().stop().unwrap();
    let bytes = bytes_on_disk(&server);
    server.start().stop().unwrap();
    assert_eq!((marks(&server.disk(), ALWAYS, Some(1)).0, bytes_on_disk(&server)), (all, bytes));
}

#[test]
fn a_monitor_that_dies_at_any_point_is_followed_without_loss_or_doubling() {
    for_seeds(10, |random| {
        let server = Server::new();
        let (mut run, saved) = (server.start(), std::cell::Cell::new(0));
        for mark in (3400..3800).step_by(5) {
            run.record(marked(mark, at(mark), seconds(5))).unwrap();
            let told = &run.segment.header().saving.0.blocks;
            if random.u8(..8) == 0 {
                // Perhaps between writing a minute and saying so.
                told.set(if random.bool() { saved.get() } else { told.get() });
                run.recorder = Recorder::new(run.segment.clone());
                run.saver = Saver::open(run.segment.clone(), &default_directory()).unwrap();
            } else if random.u8(..4) == 0 {
                saved.set(told.get());
            }
        }
        run.stop().unwrap();
        for step in [None, Some(60), Some(1)] {
            assert_eq!(marks(&server.disk(), ALWAYS, step).0, Vec::from_iter((3400..3800).step_by(5)));
        }
    });
}

#[test]
fn seconds_stay_for_a_day_and_minutes_for_the_retention() {
    for (days, slack) in [(2, HOURS), (7, DAYS)] {
        let server = Server::new();
        let mut run = server.start();
        run.limits.retention = seconds(days * DAYS);
        let end = (days + 2) * DAYS + 5 * HOURS;
        for start in (0..end).step_by(2 * HOURS as usize) {
            record_marks(&mut run, start..start + 60, 30);
        }
        let now = end - HOURS + 60;
        let (found, _) = marks(&server.disk(), ALWAYS, Some(60));
        assert!((now - days * DAYS - slack..=now - days * DAYS).contains(&found[0]), "{}", found[0]);
        assert_eq!(found.len() as i64, 2 * ((now - found[0]) / (2 * HOURS) + 1));
        let step = |age: i64| marks(&server.disk(), at(now - age)..at(now), Some(1)).1.step;
        assert_eq!([step(DAYS + 60), step(DAYS + 2 * HOURS + 60)], [seconds(30), seconds(60)]);
    }
}

#[test]
fn the_files_never_pass_their_size_and_the_newest_stay() {
    let (server, mut workload) = (Server::new(), Workload::new(1, 6, 20, 2));
    let mut run = server.start();
    run.limits.max_bytes = 160 << 10;
    let batches: Vec<_> = (0..40).map(|hour| rounded(&mut workload, hour * HOURS, 60)).collect();
    for batch in &batches {
        run.record(batch.clone()).unwrap();
        assert!(bytes_on_disk(&server) <= run.limits.max_bytes);
    }
    let (found, _) = scan(&server.disk(), ALWAYS, Some(60), Lists::Cells);
    assert!((4..20).contains(&found.len()), "{}", found.len());
    assert_eq!(by_query(&found), by_query(&batches[40 - found.len()..]));
}

#[test]
fn seconds_and_locks_give_way_before_older_minutes_once_they_pass_their_share() {
    let file = |kind, from, bytes| {
        (FileName { kind, run: 1, first_second: 0, from, until: from + 1, attempt: 0 }, bytes)
    };
    let limits = Limits { retention: seconds(DAYS), max_bytes: 100 };
    let surplus =
        |files: &[_]| Vec::from_iter(limits.surplus(files.to_vec(), 10).iter().map(|it| (it.kind, it.from)));
    let old = [file(Kind::Texts, 1, 5), file(Kind::Minutes, 1, 25), file(Kind::Minutes, 2, 25)];
    let with = |kind, bytes| surplus(&[&old[..], &[file(kind, 8, bytes), file(kind, 9, bytes)]].concat());
    assert_eq!(with(Kind::Seconds, 17), []);
    assert_eq!(with(Kind::Seconds, 20), [(Kind::Minutes, 1)]);
    assert_eq!(with(Kind::Seconds, 30), [(Kind::Seconds, 8)]);
    assert_eq!(with(Kind::Incidents, 20), [(Kind::Incidents, 8)]);
}

#[test]
fn a_retention_of_zero_removes_history_and_nothing_else() {
    let server = Server::new();
    let mut run = server.start();
    record_marks(&mut run, 0..60, 10);
    let (folder, stranger) = (server.folder(), "seconds-kept-by-hand.wsh");
    fs::write(folder.join(stranger), "").unwrap();
    run.limits.retention = Nanos(0);
    run.saver.tidy(&run.limits, at(60)).unwrap();
    record_marks(&mut run, 60..180, 10);
    assert_eq!(Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name())), [stranger]);
}

#[test]
fn a_file_system_keeps_its_last_gigabyte_or_twentieth() {
    const GB: u64 = 1 << 30;
    assert_eq!([spare_bytes(100 * GB, GB + 7), spare_bytes(100 * GB, GB - 7)], [7, 0]);
    assert_eq!([spare_bytes(2000, 107), spare_bytes(2000, 93)], [7, 0]);
}

#[test]
fn a_folder_that_others_can_write_to_is_neither_written_nor_read() {
    let server = Server::new();
    let mut run = server.start();
    record_marks(&mut run, 0..60, 10);
    fs::set_permissions(server.folder(), fs::Permissions::from_mode(0o777)).unwrap();
    assert_eq!(run.record(marked(60, at(60), seconds(60))).unwrap_err().raw_os_error(), Some(libc::EPERM));
    assert!(marks(&server.store(), ALWAYS, None).1.is_unreadable);
}

#[test]
fn a_wall_clock_that_leaps_ahead_expires_nothing_for_an_hour() {
    let start = Instant::now();
    let mut clock = Clock::new(at(0), start);
    let mut believes = |wall, steady| clock.believes(at(wall), start + Duration::from_secs(steady));
    assert!(believes(600, 1) && believes(-DAYS, 2));
    assert!(!believes(365 * DAYS, 3) && !believes(365 * DAYS + 3500, 3503));
    assert!(believes(365 * DAYS + 3700, 3703));
}

#[test]
fn a_wall_clock_that_is_far_ahead_of_the_files_at_the_start_expires_nothing_yet() {
    let server = Server::new();
    let mut run = server.start();
    let a_year_ago = (Timestamp::now().0 - START) / SECOND / 60 * 60 - 365 * DAYS;
    let all = record_marks(&mut run, a_year_ago..a_year_ago + 60, 10);
    run.stop().unwrap();

    let run = server.start();
    let keeper = Keeper::start(run.segment.clone(), default_directory(), run.limits);
    // Packing comes after removal.
    let started = Instant::now();
    while server.files().iter().any(|(name, _)| name.kind == Kind::RecentMinute) {
        assert!(started.elapsed().as_secs() < 60);
        std::thread::sleep(Duration::from_millis(5));
    }
    drop(keeper);
    assert_eq!(marks(&server.disk(), ALWAYS, None).0, all);
}

#[test]
fn an_hour_that_cannot_be_read_is_packed_once_it_can() {
    let server = Server::new();
    let mut run = server.start();
    let all = record_marks(&mut run, 0..120, 10);
    run.stop().unwrap();
    server.remove(&[Kind::Seconds]);
    let (recent, aside) = (server.files().remove(0).1, server.data.path().join("aside"));
    fs::rename(&recent, &aside).unwrap();
    std::os::unix::fs::symlink(&aside, &recent).unwrap();

    let mut run = server.start();
    assert!(run.saver.tidy(&run.limits, at(120)).is_err());
    assert!(recent.is_symlink());
    fs::rename(aside, &recent).unwrap();
    assert!(run.saver.tidy(&run.limits, at(120)).unwrap());
    assert!(!recent.exists());
    assert_eq!(marks(&server.disk(), ALWAYS, Some(60)).0, all);
}

#[test]
fn a_snapshot_of_a_data_directory_has_its_own_folder_in_a_shared_directory() {
    let server = Server::new();
    let [original, snapshot] = ["original", "snapshot"].map(|name| server.data.path().join(name));
    let folders = |data: &PathBuf| {
        [server.memory.path(), &default_directory()]
            .map(|it| folder::own(data, it).unwrap().file_name().unwrap().to_owned())
    };
    fs::create_dir(&original).unwrap();
    let before = folders(&original);
    // Like a snapshot, this keeps the inode and the time of birth.
    fs::rename(&original, &snapshot).unwrap();
    std::os::unix::fs::symlink(&snapshot, &original).unwrap();
    let after = folders(&snapshot);
    assert!(before[0] != after[0] && before[1] == after[1]);
    assert_eq!(folders(&original), after);
}

#[test]
fn any_number_of_open_scans_hold_only_a_few_descriptors_and_lose_nothing_to_packing() {
    let server = Server::new();
    let mut run = server.start();
    record_marks(&mut run, 3480..3600, 10);
    let wanted = Wanted { window: at(0)..at(3600), step: None, origin: at(0), lists: Lists::Cells };
    let scans: Vec<_> = (0..50).map(|_| server.disk().scan(wanted.clone()).unwrap()).collect();
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|it| fs::read_link(it.ok()?.path()).ok());
    assert!(targets.filter(|target| target.starts_with(server.data.path())).count() <= MOST_HELD);
    record_marks(&mut run, 3600..3660, 10);
    for scan in scans {
        assert_eq!(by_event(&scan.map(Result::unwrap).collect::<Vec<_>>()).len(), 12);
    }
}
