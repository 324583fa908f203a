//! A session's tallies of files, and the queries of its transaction.

use super::memory::{Bound, check, race};
use crate::format::files::{FILE_TALLIES, FilePlace, FileTallies, FileTally};
use crate::format::transaction::{Step, Transaction};
use crate::sync::Word;

#[derive(Default)]
struct Files(Word, [FilePlace; FILE_TALLIES]);

impl Files {
    fn tallies(&self) -> FileTallies<'_> {
        FileTallies { taken: &self.0, places: &self.1 }
    }
}

#[test]
fn a_counted_tally_is_never_the_one_that_an_earlier_session_left() {
    check(Bound::NONE, &[None, Some(Some(2))], || {
        let (files, mut seen) = (Files::default(), Vec::new());
        let begin = |queryid| _ = files.tallies().begin(&FileTally { queryid, ..FileTally::default() });
        begin(1);
        files.0.set(0);
        let read = |turn| files.tallies().read(turn).map(|tally| tally.queryid);
        race(&mut [&mut || begin(2), &mut || seen.push(files.tallies().turns().next().map(read))]);
        seen
    });
}

#[test]
fn a_counted_query_of_a_transaction_is_there() {
    check(Bound::NONE, &[None, Some([7, 8])], || {
        let (transaction, mut seen) = (Transaction::default(), Vec::new());
        transaction.begin_execution();
        let ran = |step: &Step| if let Step::Ran(query) = *step { Some(query) } else { None };
        race(&mut [&mut || transaction.end_execution([7, 8], true), &mut || {
            seen.push(transaction.read().first().and_then(ran));
        }]);
        seen
    });
}
