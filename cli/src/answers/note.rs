//! What the reader of an answer should be told.

use std::fmt::{self, Display};

#[derive(Clone, PartialEq)]
pub struct Note {
    words: String,
    is_warning: bool,
}

impl Note {
    pub fn new(words: impl Into<String>) -> Self {
        Self { words: words.into(), is_warning: false }
    }

    /// One that says that something was recorded, and is missing from the figures.
    pub fn warning(words: impl Into<String>) -> Self {
        Self { words: words.into(), is_warning: true }
    }

    pub fn is_warning(&self) -> bool {
        self.is_warning
    }

    /// The same, said of one part of an answer.
    pub fn about(self, part: &str) -> Self {
        Self { words: format!("{part}: {}", self.words), ..self }
    }
}

impl Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", if self.is_warning { "warning: " } else { "" }, self.words)
    }
}
