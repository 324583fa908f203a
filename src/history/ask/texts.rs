//! Queries' texts, which are kept apart from the cells and fetched only for the rows that show them.

use foldhash::HashMap;

use super::window::Window;
use crate::Result;
use crate::history::read::scan::Scan;
use crate::load::QueryKey;
use crate::model::Text;

/// With more than this remembered, all is forgotten.
const MAX_BYTES: usize = 8 << 20;

/// A row's place for the text of a query.
pub(super) struct Blank<'a> {
    pub key: QueryKey,
    /// Some time in which the query ran.
    pub window: Window,
    pub text: &'a mut Option<Text>,
}

#[derive(Default)]
pub(super) struct Texts {
    /// `None` for one that was looked for in vain.
    known: HashMap<QueryKey, Option<Text>>,
    bytes: usize,
}

impl Texts {
    pub fn fill(&mut self, scan: &Scan, mut blanks: Vec<Blank>) -> Result<()> {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        blanks.retain(|blank| blank.key.queryid.is_some());
        let unknown = blanks.iter().filter(|blank| !self.known.contains_key(&blank.key));
        if let Some(window) = unknown.clone().map(|blank| blank.window).reduce(Window::joined) {
            let keys: Vec<_> = unknown.map(|blank| blank.key).collect();
            let found = scan.texts(&window.into(), &keys)?;
            self.known.try_reserve(keys.len())?;
            self.bytes += keys.len() * 100 + found.values().map(|text| text.len()).sum::<usize>();
            self.known.extend(keys.into_iter().map(|key| (key, found.get(&key).cloned())));
        }
        blanks.into_iter().for_each(|blank| blank.text.clone_from(&self.known[&blank.key]));
        Ok(())
    }
}
