//! Statement text that is safe to store: no byte of a literal or a comment is left in it.
//!
//! The rules are those of PostgreSQL's lexer in releases 14 to 18. Where the releases, or the two values of
//! `standard_conforming_strings`, disagree on what is inside a literal, the rest of the text is given up. Bytes
//! of 0x80 and above are letters, which holds in every encoding that a server can use.

/// Stands for the middle of a text that does not fit.
pub const CUT: &[u8] = b" ... ";

/// Copies `sql` to `out` with `?` for each literal and one space for each run of comments and white space.
///
/// Returns the length written. A text that does not fit loses its middle to [`CUT`], between UTF-8 characters,
/// and its end gets a third of the room. `sql` may itself have been cut anywhere; if that was inside a literal or
/// a block comment, the text ends in `...`. Nothing is allocated, and no byte is read more than a few times.
pub fn strip_literals(sql: &[u8], out: &mut [u8]) -> usize {
    let mut text = Text::new(out);
    let mut rest = sql;
    let mut after_blank = false;
    while let Some((token, tail)) = next_token(rest) {
        if (after_blank && token != Token::Blank || token == Token::OpenComment) && text.next > 0 {
            text.push(b" ");
        }
        text.push(match token {
            Token::Blank => b"",
            Token::Kept => &rest[..rest.len() - tail.len()],
            Token::Literal => b"?",
            Token::Unsure => b"? ...",
            Token::OpenComment => b"...",
        });
        if token == Token::Unsure {
            break;
        }
        after_blank = token == Token::Blank;
        rest = tail;
    }
    text.finish()
}

/// The first `head` bytes of a text, and after them a ring of its latest.
struct Text<'a> {
    out: &'a mut [u8],
    head: usize,
    next: usize,
    has_wrapped: bool,
}

impl<'a> Text<'a> {
    fn new(out: &'a mut [u8]) -> Self {
        Self { head: out.len().saturating_sub(CUT.len()) / 3 * 2, out, next: 0, has_wrapped: false }
    }

    fn push(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.next == self.out.len() {
                (self.next, self.has_wrapped) = (self.head, true);
            }
            if let Some(place) = self.out.get_mut(self.next) {
                *place = byte;
                self.next += 1;
            }
        }
    }

    /// Puts the ring in order behind the mark, and returns the text's length.
    fn finish(self) -> usize {
        let Self { out, head, next, has_wrapped } = self;
        if !has_wrapped {
            return next;
        }
        if out.len() < CUT.len() {
            return 0;
        }
        out[head..].rotate_left(next - head);
        let mark = whole_characters(&out[..head]).trim_ascii_end().len();
        let latest = &out[head + CUT.len()..];
        let partial = latest.iter().take(3).take_while(|&&byte| is_continuation(byte)).count();
        let tail = latest[partial..].trim_ascii_start().len();
        out[mark..][..CUT.len()].copy_from_slice(CUT);
        out.copy_within(out.len() - tail.., mark + CUT.len());
        mark + CUT.len() + tail
    }
}

/// `text` without the UTF-8 character that it ends in the middle of, if it does.
fn whole_characters(text: &[u8]) -> &[u8] {
    match (text.len().saturating_sub(3)..text.len()).rfind(|&start| !is_continuation(text[start])) {
        Some(start) if start + text[start].leading_ones() as usize > text.len() => &text[..start],
        _ => text,
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token {
    /// White space or a comment.
    Blank,
    /// A name, a parameter or punctuation.
    Kept,
    Literal,
    /// A literal whose end cannot be known.
    Unsure,
    /// A block comment with no end.
    OpenComment,
}

/// What a backslash does in a quoted string.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Backslash {
    Escapes,
    IsText,
    DependsOnSetting,
}

/// The first token of `sql`, and what follows it.
fn next_token(sql: &[u8]) -> Option<(Token, &[u8])> {
    Some(match sql {
        [] | [0, ..] => return None,
        [first, ..] if is_space(*first) => (Token::Blank, skip(sql, is_space)),
        [b'-', b'-', ..] => (Token::Blank, skip(sql, |byte| !is_newline(byte))),
        [b'/', b'*', rest @ ..] => block_comment(rest),
        [b'e' | b'E', b'\'', rest @ ..] => quoted_string(rest, Backslash::Escapes),
        [b'u' | b'U', b'&', b'\'', rest @ ..] => quoted_string(rest, Backslash::IsText),
        // A bit string has no doubled quotes: to the server, what follows one is a plain string.
        [b'b' | b'B' | b'x' | b'X' | b'n' | b'N', b'\'', rest @ ..] | [b'\'', rest @ ..] => {
            quoted_string(rest, Backslash::DependsOnSetting)
        }
        [b'"', rest @ ..] => match skip(rest, |byte| byte != b'"' && byte != 0) {
            [b'"', rest @ ..] | rest => (Token::Kept, rest),
        },
        [b'$', b'0'..=b'9', ..] => match skip(&sql[1..], |byte| byte.is_ascii_digit()) {
            // Only some releases take this for part of the parameter's number.
            rest @ [b'_', ..] => (Token::Unsure, rest),
            rest => (Token::Kept, rest),
        },
        [b'$', ..] => dollar_string(sql),
        [b'.', b'.', rest @ ..] => (Token::Kept, rest),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(sql),
        [first, ..] if is_word(*first) => (Token::Kept, skip(sql, |byte| is_word(byte) || byte == b'$')),
        [_, rest @ ..] => (Token::Kept, rest),
    })
}

fn block_comment(mut rest: &[u8]) -> (Token, &[u8]) {
    let mut depth = 1_usize;
    while depth > 0 {
        (depth, rest) = match rest {
            [] => return (Token::OpenComment, rest),
            [b'/', b'*', tail @ ..] => (depth + 1, tail),
            [b'*', b'/', tail @ ..] => (depth - 1, tail),
            [_, tail @ ..] => (depth, tail),
        };
    }
    (Token::Blank, rest)
}

/// Reads a string from just after its opening quote, with the parts that continue it on later lines.
fn quoted_string(mut rest: &[u8], backslash: Backslash) -> (Token, &[u8]) {
    loop {
        rest = match rest {
            [] => return (Token::Unsure, rest),
            [b'\\', b'\'', ..] if backslash == Backslash::DependsOnSetting => return (Token::Unsure, rest),
            [b'\\', _, tail @ ..] if backslash != Backslash::IsText => tail,
            [b'\'', b'\'', tail @ ..] => tail,
            [b'\'', tail @ ..] => match continuation(tail) {
                Some(next_part) => next_part,
                None => return (Token::Literal, tail),
            },
            [_, tail @ ..] => tail,
        };
    }
}

/// A string goes on if only white space and line comments, with a newline among them, precede another quote.
fn continuation(mut rest: &[u8]) -> Option<&[u8]> {
    let mut on_later_line = false;
    loop {
        rest = match rest {
            [b'\'', tail @ ..] if on_later_line => return Some(tail),
            [b'-', b'-', ..] => skip(rest, |byte| !is_newline(byte)),
            [first, tail @ ..] if is_space(*first) => {
                on_later_line |= is_newline(*first);
                tail
            }
            _ => return None,
        };
    }
}

fn dollar_string(sql: &[u8]) -> (Token, &[u8]) {
    let mut rest = match skip(&sql[1..], is_word) {
        [b'$', body @ ..] => body,
        rest => return (Token::Unsure, rest),
    };
    let tag = &sql[1..sql.len() - rest.len() - 1];
    while let [_, candidate @ ..] = skip(rest, |byte| byte != b'$') {
        rest = skip(candidate, is_word);
        if let [b'$', tail @ ..] = rest
            && candidate[..candidate.len() - rest.len()] == *tag
        {
            return (Token::Literal, tail);
        }
    }
    (Token::Unsure, &[])
}

/// Reads a number, with any letters stuck to it: releases differ on how many of those belong to it.
fn number(sql: &[u8]) -> (Token, &[u8]) {
    let is_digit = |byte: u8| byte.is_ascii_digit() || byte == b'_';
    let mut rest = skip(sql, is_digit);
    if rest.starts_with(b".") && !rest.starts_with(b"..") {
        rest = skip(&rest[1..], is_digit);
    }
    if let [b'e' | b'E', b'+' | b'-', exponent @ ..] = rest
        && exponent.first().is_none_or(u8::is_ascii_digit)
    {
        rest = exponent;
    }
    match skip(rest, is_word) {
        // This may open a dollar quote, or be the middle of a name.
        rest @ [b'$', ..] => (Token::Unsure, rest),
        rest => (Token::Literal, rest),
    }
}

fn skip(bytes: &[u8], skipped: impl Fn(u8) -> bool) -> &[u8] {
    &bytes[bytes.iter().position(|&byte| !skipped(byte)).unwrap_or(bytes.len())..]
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte >= 0x80
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

fn is_newline(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::{CUT, strip_literals};

    fn strip_into(sql: &[u8], room: usize) -> Vec<u8> {
        let mut out = vec![0; room];
        let length = strip_literals(sql, &mut out);
        out.truncate(length);
        out
    }

    fn strip(sql: &[u8]) -> Vec<u8> {
        strip_into(sql, sql.len() + 8)
    }

    fn assert_stripped(cases: &[(&str, &str)]) {
        for (sql, expected) in cases {
            assert_eq!(String::from_utf8_lossy(&strip(sql.as_bytes())), *expected, "from {sql:?}");
        }
    }

    #[test]
    fn every_quoting_form_becomes_a_question_mark() {
        assert_stripped(&[
            ("ALTER ROLE r PASSWORD 'it''s' LOGIN", "ALTER ROLE r PASSWORD ? LOGIN"),
            (r"E'a\'b\\', e'\\\'', 'c:\dir\\', x", "?, ?, ?, x"),
            (r"U&'d!0061\' UESCAPE '!', u&'\0061'", "? UESCAPE ?, ?"),
            ("B'01', b'1', X'fF', x'', N'a''b', n'c'", "?, ?, ?, ?, ?, ?"),
            ("$$a'b$$, $x$ $$ $y$x $X$ $$x$, $é$--$é$ z", "?, ?, ? z"),
            ("date'2020-01-01', type'a'", "date?, type?"),
        ]);
    }

    #[test]
    fn a_continued_string_keeps_the_mode_of_its_first_part() {
        assert_stripped(&[
            ("E'a'\n'b\\' c', x", "?, x"),
            ("E'a' -- it's\r\n -- more\n\t'b\\' c', x", "?, x"),
            ("U&'a'\n'b\\' UESCAPE '!', x", "? UESCAPE ?, x"),
            ("E'a' 'b\\' c', x", "? ? ..."),
            ("E'a' /**/\n'b\\' c', x", "? ? ..."),
        ]);
    }

    #[test]
    fn numbers_go_in_every_spelling() {
        assert_stripped(&[
            ("1, 1.5, .5, 5., 1e9, 1.e-9, .1E+9_0, 1_000.0_1", "?, ?, ?, ?, ?, ?, ?, ?"),
            ("0xFF_e+1, 0o17, 0B10, -4, 1..20, a[1:2]", "?+?, ?, ?, -?, ?..?, a[?:?]"),
            ("1e--x\ny", "? y"),
        ]);
    }

    #[test]
    fn names_and_parameters_stay() {
        let sql = r#"SELECT t1.a$b$, "it's  ""--"" 1", U&"x", e, é9, $1, $23::int FROM t1"#;
        assert_stripped(&[(sql, sql), ("$1$a$x$a$", "$1?")]);
    }

    #[test]
    fn comments_and_white_space_fold_to_one_space() {
        assert_stripped(&[
            (" /* a /* 'b */ c **/ x\t\n--'y\rz -- w", "x z"),
            ("a+/*/ */b-/**/-c<--d", "a+ b- -c<"),
            ("a /* /* */ b", "a ..."),
        ]);
    }

    #[test]
    fn text_that_servers_read_differently_is_given_up() {
        assert_stripped(&[
            (r"f('a\', 'secret')", "f(? ..."),
            (r"f(N'a\\\'secret')", "f(? ..."),
            (r"f(B'1''\'secret')", "f(? ..."),
            (r"1e'\'secret'", "?? ..."),
            ("1e5$a$secret$a$", "? ..."),
            ("$1_0$a$secret$a$", "? ..."),
            ("a\0secret", "a"),
        ]);
    }

    /// Random contents for a literal or comment. The only letter in them is `Z`, which no kept token has.
    fn secret(rng: &mut Rng, hazards: &[&[u8]]) -> Vec<u8> {
        let common: [&[u8]; 6] = [b"Z", b"Z7", b" Z", b"\"Z", b"--Z", b"\xE9Z"];
        let mut pick = || *rng.choice(&[&common, hazards].concat()).unwrap();
        [pick(), pick(), pick(), pick()][rng.usize(..=4)..].concat()
    }

    /// A random token, and what must be left of it.
    fn token(rng: &mut Rng) -> (Vec<u8>, &'static [u8]) {
        let kept: [&[u8]; 9] = [b"a", b"e", b"b$c$", b"$1", b"\"q'--\"", b"\xC3\xA9", b"\xFF1", b"<=", b"("];
        let numbers: [&[u8]; 6] = [b"7", b"7.7", b".7e-7", b"0x7F", b"7_777", b"7.E+7"];
        let (open, hazards, close): (&[u8], &[&[u8]], &[u8]) = match rng.u8(..10) {
            0 => (b"'", &[b"''", b"\\\\", b"\\Z", b"'\n'", b"$$", b"/*"], b"'"),
            1 => (b"E'", &[b"''", b"\\\\", b"\\'", b"' --Z'\n'", b"\n"], b"'"),
            2 => (b"U&'", &[b"''", b"\\", b"'\r'"], b"'"),
            3 => (rng.choice([b"N'", b"B'", b"x'"]).unwrap(), &[b"'\n'"], b"'"),
            4 => (b"$$", &[b"'", b"$Z", b"\\"], b"$$"),
            5 => (b"$Z7$", &[b"'", b"$$ ", b"$Z$ ", b"$Z7 ", b"$Z77$ "], b"$Z7$"),
            6 => {
                let comment =
                    [b"/*", &*secret(rng, &[b"'", b"/*Z*/", b"*Z", b"\n"]), b"*/--", &secret(rng, &[b"'"])];
                return ([b"a", &*comment.concat(), b"\na"].concat(), b"a a");
            }
            7 => return (rng.choice(numbers).unwrap().to_vec(), b"?"),
            _ => return rng.choice(kept).map(|word| (word.to_vec(), word)).unwrap(),
        };
        ([open, &secret(rng, hazards), close].concat(), b"?")
    }

    fn statement(seed: u64) -> (Vec<u8>, Vec<u8>) {
        let mut rng = Rng::with_seed(seed);
        let (mut sql, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..rng.usize(1..10) {
            let (written, left) = token(&mut rng);
            let separator: &[u8] = if rng.bool() { b"," } else { b" ;" };
            sql.extend([&written, separator].concat());
            expected.extend([left, separator].concat());
        }
        (sql, expected)
    }

    #[test]
    fn random_statements_lose_their_literals_and_nothing_else() {
        for seed in 0..3000 {
            let (sql, expected) = statement(seed);
            assert_eq!(strip(&sql), expected, "from {}", sql.escape_ascii());
        }
    }

    #[test]
    fn input_cut_anywhere_shows_no_secret() {
        for seed in 0..500 {
            let (sql, _) = statement(seed);
            for cut in 0..sql.len() {
                let text = strip(&sql[..cut]);
                assert!(
                    !text.iter().any(|byte| b"Z7\xE9".contains(byte)),
                    "from {}",
                    sql[..cut].escape_ascii()
                );
            }
        }
    }

    #[test]
    fn input_that_ends_inside_a_literal_or_a_comment_says_so() {
        assert_stripped(&[("f('a", "f(? ..."), ("f($x$a$x", "f(? ..."), ("a/*b", "a ..."), ("/*", "...")]);
    }

    #[test]
    fn a_text_that_does_not_fit_loses_its_middle() {
        let sql = b"SELECT one, two, three, 'secret', four FROM t WHERE a = 7";
        assert_eq!(strip_into(sql, 41), b"SELECT one, two, three, ... WHERE a = ?");
        assert_eq!(strip_into(sql, 50), b"SELECT one, two, three, ?, four FROM t WHERE a = ?");
    }

    /// The text is whole if it fits, and otherwise fills the room with its start, the mark and its end.
    fn assert_fitted(sql: &[u8], room: usize) {
        let (whole, text) = (strip(sql), strip_into(sql, room));
        let is_split_at = |at: usize| {
            text[at..]
                .strip_prefix(CUT)
                .is_some_and(|end| whole.starts_with(&text[..at]) && whole.ends_with(end))
        };
        let is_right = match room {
            _ if whole.len() <= room => text == whole,
            _ if room < CUT.len() => text.is_empty(),
            _ => (0..text.len()).any(is_split_at) && text.len() + 12 >= room,
        };
        assert!(is_right, "{} in {room} gave {}", sql.escape_ascii(), text.escape_ascii());
    }

    #[test]
    fn output_is_cut_between_characters() {
        let text = "SELECT é€𝄞, \"𝄞€\" FROM ü𝄞€é𝄞".as_bytes();
        for room in 0..=text.len() {
            assert_fitted(text, room);
            assert!(str::from_utf8(&strip_into(text, room)).is_ok());
        }
    }

    #[test]
    fn noise_in_a_small_buffer_gives_both_ends_of_the_whole_text() {
        let mut rng = Rng::with_seed(1);
        let alphabet = b"''\"\\$$eEuU&bx01._-+/* \n\x80\xC3\xF0\xFFa";
        for _ in 0..20_000 {
            let sql: Vec<u8> = (0..rng.usize(..48)).map(|_| *rng.choice(alphabet).unwrap()).collect();
            assert_fitted(&sql, rng.usize(..32));
        }
    }

    /// Each of these would take hours if any part were read again for each repeat.
    #[test]
    fn long_repeats_are_read_in_one_pass() {
        let repeat = |part: &str| part.repeat(300_000);
        assert_stripped(&[
            (&format!("${0}${1}${0}$ x", repeat("a"), repeat("$a")), "? x"),
            (&format!("'a'{}x", repeat("\n--")), "?"),
            (&format!("{}{} x", repeat("/* "), repeat("*/ ")), "x"),
        ]);
        assert_eq!(strip_into(format!("{}z", repeat("a,1,")).as_bytes(), 14), b"a,?,a, ... ?,z");
    }
}
