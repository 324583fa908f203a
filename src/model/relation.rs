//! Relations, and their names.

use super::Text;

/// A relation as a lock knows it, or one of its files. A database of 0 is what all databases share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelationKey {
    pub dbid: u32,
    /// Only a file has one.
    pub tablespace: u32,
    /// The relation's OID, or the file's number. 0 stands for the database itself.
    pub number: u32,
}

impl RelationKey {
    pub fn is_file(&self) -> bool {
        self.tablespace != 0
    }
}

/// What a relation and its database were called.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct RelationName {
    /// The database. A catalog that all share has none.
    pub dbid: Option<u32>,
    /// Its name.
    pub datname: Option<Text>,
    /// The relation. `None` where only the database is meant, or a file's relation is not known.
    pub relation: Option<u32>,
    /// Its name, with its schema.
    pub relname: Option<Text>,
}

/// What a wait was for: a relation, and in that perhaps a page, and in that perhaps a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Object {
    pub key: RelationKey,
    pub page: Option<u32>,
    pub row: Option<u32>,
}

impl From<RelationKey> for Object {
    fn from(key: RelationKey) -> Self {
        Self { key, ..Self::default() }
    }
}
