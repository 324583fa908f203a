//! The colours of classes of wait, which are the same in every view, and those of other groups.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Colour {
    /// Among a terminal's 256.
    pub index: u8,
    /// The same, for a page.
    pub css: &'static str,
    /// What stands for it where there is no colour.
    pub glyph: char,
    /// On a page, the lighter events of a class are paler.
    pub opacity: f32,
}

const fn colour(index: u8, css: &'static str, glyph: char) -> Colour {
    Colour { index, css, glyph, opacity: 1.0 }
}

/// For whatever has none of its own.
pub const GREY: Colour = colour(245, "#8a8a8a", ':');

/// For queries, roles and so on. None is a class's.
pub const PALETTE: [Colour; 8] = [
    colour(61, "#5f5faf", 'A'),
    colour(116, "#87d7d7", 'B'),
    colour(96, "#875f87", 'C'),
    colour(186, "#d7d787", 'D'),
    colour(30, "#008787", 'E'),
    colour(183, "#d7afff", 'F'),
    colour(58, "#5f5f00", 'G'),
    colour(110, "#87afd7", 'H'),
];

pub fn class_colour(class: &str) -> Colour {
    match class {
        "CPU*" => colour(71, "#5faf5f", '#'),
        "IO" => colour(33, "#0087ff", 'o'),
        "Lock" => colour(167, "#d75f5f", 'X'),
        "LWLock" => colour(214, "#ffaf00", '='),
        "IPC" => colour(135, "#af5fff", '+'),
        "Client" => colour(37, "#00afaf", 'c'),
        "Timeout" => colour(137, "#af875f", 't'),
        "BufferPin" => colour(211, "#ff87af", 'b'),
        "Extension" => colour(142, "#afaf00", 'e'),
        _ => GREY,
    }
}
