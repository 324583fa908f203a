//! More groups than memory is allowed for.

use super::*;

#[test]
fn a_flood_of_sessions_goes_to_other_and_the_heavy_ones_keep_their_sums() {
    const MINUTES: u32 = 70;
    const EACH: u32 = 4000;
    let (mut made, mut names) = (Made::default(), names());
    for minute in 0..MINUTES {
        let session = |place| if place < 2 { place } else { minute * EACH + place };
        names.sessions = (0..EACH).map(|place| (SessionId(session(place).into()), 1)).collect();
        let millis = |place| if place == 0 || place == 1 && minute == MINUTES - 1 { 1000 } else { 1 };
        let cells = (0..EACH).map(|session| Cell { session, ..cell(READ, 0, 1, millis(session)) });
        made.add(
            Kind::Minutes,
            &names,
            interval(60 * i64::from(minute), 60 * i64::from(minute + 1), cells.collect()),
        );
    }
    let mut answer = ask(&[Dimension::Session], &[]).load(&made.store()).unwrap();
    let mut pauses = 0;
    let other = loop {
        match answer.advance().unwrap() {
            Progress::NotYet => pauses += 1,
            Progress::Row(row) => break row,
            Progress::End => unreachable!(),
        }
    };
    assert!(pauses >= MINUTES);
    let (rows, coverage) = answer.read_all().unwrap();
    let rows = [vec![other], rows].concat();
    assert!(rows.len() < (MINUTES * EACH) as usize * 9 / 10);
    assert_eq!(time_of(&rows), coverage.total);
    assert_eq!(rows.iter().filter_map(|row| row.calls).sum::<u64>(), (MINUTES * EACH).into());
    let of = |id| rows.iter().find(|row| row.group.session_id == id).unwrap();
    assert_eq!(
        (of(Some(SessionId(0))).time, &of(None).group.lost[..]),
        (seconds(MINUTES.into()), &[Dimension::Session][..])
    );
    assert!(of(Some(SessionId(1))).time >= seconds(1));
}
