//! Damage to the files costs the blocks that it touches, and the answer says so.

use std::collections::BTreeSet;

use super::*;
use crate::history::Question;
use crate::history::codec::block::{Block, HEADER_BYTES, Head, Span};
use crate::history::codec::{Stretch, encode_intervals};
use crate::model::Text;

fn blocks_of(bytes: &[u8]) -> Vec<(Range<usize>, Head)> {
    let (mut blocks, mut start) = (Vec::new(), 0);
    while let Some(head) = Head::parse(&bytes[start..]) {
        blocks.push((start..start + head.bytes(), head));
        start = blocks.last().unwrap().0.end;
    }
    blocks
}

fn spoil(bytes: &mut Vec<u8>, random: &mut Rng) {
    let start = random.usize(..bytes.len());
    let stretch = start..bytes.len().min(start + random.usize(1..400));
    match random.u8(..4) {
        0 => bytes.truncate(start + 1),
        1 => bytes[start] ^= 1 << random.u8(..8),
        2 => bytes[stretch].fill(0),
        _ => random.fill(&mut bytes[stretch]),
    }
}

#[test]
fn only_the_damaged_blocks_are_lost_and_the_answer_says_so() {
    let server = Server::new();
    let mut run = server.start();
    let all = record_marks(&mut run, 3300..3900, 10);
    run.stop().unwrap();
    let files: Vec<_> =
        server.files().into_iter().map(|(_, path)| (fs::read(&path).unwrap(), path)).collect();
    let losses = std::cell::Cell::new(0);
    for_seeds(200, |random| {
        let (mut in_whole, mut in_spoilt, mut is_noticeable) = (BTreeSet::new(), BTreeSet::new(), true);
        for (whole, path) in &files {
            let mut bytes = whole.clone();
            (0..random.usize(..4)).for_each(|_| spoil(&mut bytes, random));
            for (place, head) in blocks_of(whole) {
                // A file that is cut between two blocks is one that was never longer.
                is_noticeable &= place.start != bytes.len();
                let is_whole = bytes.get(place.clone()) == Some(&whole[place]);
                let marks = head.span.numbers.map(|number| all[number as usize]);
                if is_whole { &mut in_whole } else { &mut in_spoilt }.extend(marks);
            }
            fs::write(path, bytes).unwrap();
        }
        assert_eq!(marks(&server.disk(), ALWAYS, None).0, Vec::from_iter(in_whole.iter().copied()));
        for step in [None, Some(60), Some(1)] {
            let (found, coverage) = marks(&server.disk(), ALWAYS, step);
            assert!(found.is_sorted_by(|a, b| a < b) && found.iter().all(|mark| in_whole.contains(mark)));
            assert!(all.iter().all(|mark| found.contains(mark) || in_spoilt.contains(mark)));
            assert_eq!(coverage.watched, seconds(10 * found.len() as i64));
            assert!(coverage.damaged_blocks != 0 || found == all || !is_noticeable);
        }
        losses.set(losses.get() + usize::from(in_whole.len() < all.len()));
    });
    assert!(losses.get() > 50);
}

#[test]
fn nonsense_under_a_good_checksum_ends_no_reader() {
    let (server, mut workload) = (Server::new(), Workload::new(1, 4, 6, 2));
    let mut run = server.start();
    (3540..3660).step_by(30).for_each(|start| run.record(rounded(&mut workload, start, 30)).unwrap());
    let whole: Vec<u8> = server.files().iter().flat_map(|(_, path)| fs::read(path).unwrap()).collect();
    let damaged = std::cell::Cell::new(0);
    for_seeds(150, |random| {
        let forge = |(place, head): (Range<usize>, Head)| {
            let mut payload = whole[place][HEADER_BYTES..].to_vec();
            let at = random.usize(..payload.len());
            payload[at] = random.u8(..);
            Block::new(head.kind.unwrap(), head.run, head.span, &payload).bytes
        };
        let store = Store::from_bytes(blocks_of(&whole).into_iter().flat_map(forge).collect()).unwrap();
        damaged.set(
            damaged.get() + Question::new(ALWAYS.into()).save(&store, &|_| true, &mut Vec::new()).unwrap(),
        );
    });
    assert!(damaged.get() > 20);
}

#[test]
fn the_writer_begins_a_new_file_after_one_that_was_cut_or_removed() {
    let server = Server::new();
    let mut run = server.start();
    record_marks(&mut run, 0..120, 10);
    for (_, path) in server.files() {
        let bytes = fs::read(&path).unwrap();
        fs::write(path, &bytes[..bytes.len() - 30]).unwrap();
    }
    let later = record_marks(&mut run, 120..180, 10);
    let (found, coverage) = marks(&server.disk(), ALWAYS, Some(1));
    assert_eq!(found, Vec::from_iter((0..60).step_by(10).chain(later)));
    assert!(coverage.damaged_blocks != 0);

    fs::remove_dir_all(server.folder().parent().unwrap()).unwrap();
    let last = record_marks(&mut run, 180..240, 10);
    assert_eq!(marks(&server.disk(), ALWAYS, None).0, last);
}

#[test]
fn the_parts_of_a_block_do_not_each_hold_its_names() {
    let Batch { mut names, intervals, .. } = marked(0, at(0), seconds(1));
    let role: Text = "role".into();
    names.origins = vec![Origin { usename: Some(role), ..Origin::default() }];
    // Every other second is outside the window, so each of the rest is a part.
    let second = |number: u64| {
        let start = at(number as i64 % 2 * 100);
        let interval = Interval { start, end: start + seconds(1), ..intervals[0].clone() };
        (Span { numbers: number..number + 1, first: start, last: start }, interval)
    };
    let block =
        encode_intervals(Kind::Seconds, 1, &Stretch { names, intervals: (0..1000).map(second).collect() });
    let wanted = Wanted { window: at(0)..at(1), step: None, origin: at(0), lists: Lists::Cells };
    let mut scan = Store::from_bytes(block.bytes).unwrap().scan(wanted).unwrap();
    let first = scan.next().unwrap().unwrap();
    assert_eq!(Text::strong_count(first.names.origins[0].usename.as_ref().unwrap()), 2);
    assert_eq!(scan.count(), 499);
}
