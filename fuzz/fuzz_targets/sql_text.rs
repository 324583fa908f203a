//! The literal stripper. The first byte of an input is the room for a second, shorter copy.

#![no_main]

#[path = "../../src/postgres/sql_text.rs"]
mod sql_text;

fn strip(sql: &[u8], room: usize) -> Vec<u8> {
    let mut out = vec![0; room];
    let length = sql_text::strip_literals(sql, &mut out);
    assert!(length <= room);
    out.truncate(length);
    out
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&room, sql)) = input.split_first() else { return };
    let (whole, cut) = (strip(sql, sql.len() + 8), strip(sql, room.into()));
    let is_split_at = |at: usize| {
        let end = cut[at..].strip_prefix(sql_text::CUT);
        end.is_some_and(|end| whole.starts_with(&cut[..at]) && whole.ends_with(end))
    };
    match usize::from(room) {
        room if whole.len() <= room => assert_eq!(cut, whole),
        room if room < sql_text::CUT.len() => assert!(cut.is_empty()),
        _ => assert!((0..cut.len()).any(is_split_at)),
    }
    assert!(!whole.contains(&0));
    assert!(str::from_utf8(sql).is_err() || str::from_utf8(&whole).and(str::from_utf8(&cut)).is_ok());
    // Outside quoted names, nothing that opens a string or a comment is left.
    for unquoted in whole.split(|&byte| byte == b'"').step_by(2) {
        assert!(
            !unquoted.contains(&b'\'') && !unquoted.windows(2).any(|pair| pair == b"--" || pair == b"/*")
        );
    }
});
