//! Makes other people's text safe to show, and fits it to a width.

use std::borrow::Cow;
use std::fmt::Write;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether a terminal or a browser would act on this character: controls, and marks that reorder text.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn push_inert(out: &mut String, character: char) {
    if !is_active(character) {
        out.push(character);
    } else if character.is_ascii() {
        let _ = write!(out, "\\x{:02x}", character as u32);
    } else {
        let _ = write!(out, "\\u{:04x}", character as u32);
    }
}

/// The text with each active character spelled out, but for line feeds and tabs.
pub fn inert(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut out = String::new();
    for character in text.chars() {
        if matches!(character, '\n' | '\t') { out.push(character) } else { push_inert(&mut out, character) }
    }
    out.into()
}

/// The text on one line: white space that holds a line break or a tab becomes one space, and other active
/// characters are spelled out.
pub fn line(text: &str) -> Cow<'_, str> {
    if !text.contains(is_active) {
        return text.into();
    }
    let mut out = String::new();
    for part in
        text.split(['\n', '\r', '\t']).map(|part| part.trim_matches(' ')).filter(|part| !part.is_empty())
    {
        if !out.is_empty() {
            out.push(' ');
        }
        part.chars().for_each(|character| push_inert(&mut out, character));
    }
    out.into()
}

/// The text as a CSV field that no spreadsheet takes for a formula.
pub fn spreadsheet_cell(text: &str) -> Cow<'_, str> {
    let text = inert(text);
    let formula = text.starts_with(['\t', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if formula { format!("'{text}").into() } else { text }
}

/// The text as a JSON string, which decodes to exactly the text and holds no active character.
pub fn json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    if !quoted.contains(is_active) {
        return quoted;
    }
    let spell = |c: char| if is_active(c) { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    quoted.chars().map(spell).collect()
}

/// The text, cut to at most `columns` of a terminal, with an ellipsis where it was cut.
pub fn fit(text: &str, columns: usize) -> Cow<'_, str> {
    if text.width() <= columns {
        return text.into();
    }
    let mut used = 1;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used <= columns
    };
    text.chars().take_while(fits).chain((columns > 0).then_some('…')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\x1b[2J\u{9b}31m\x07\x7f\u{202e}é\r\n  b\t\"c\\";

    #[test]
    fn a_line_holds_nothing_that_a_terminal_acts_on() {
        assert_eq!(line(HOSTILE), "a\\x1b[2J\\u009b31m\\x07\\x7f\\u202eé b \"c\\");
    }

    #[test]
    fn json_is_inert_and_decodes_to_the_same_text() {
        assert!(!json(HOSTILE).contains(is_active));
        assert_eq!(serde_json::from_str::<String>(&json(HOSTILE)).unwrap(), HOSTILE);
    }

    #[test]
    fn a_cell_never_starts_a_formula() {
        for formula in ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\n=1"] {
            assert_eq!(spreadsheet_cell(formula), format!("'{formula}"));
        }
        assert_eq!(spreadsheet_cell("\r=1"), "\\x0d=1");
        assert_eq!(spreadsheet_cell("a=1\nb"), "a=1\nb");
    }

    #[test]
    fn fitting_counts_columns_not_bytes() {
        assert_eq!(fit("日本語です", 6), "日本…");
        assert_eq!(fit("éé", 2), "éé");
        assert_eq!(fit("abc", 0), "");
    }
}
