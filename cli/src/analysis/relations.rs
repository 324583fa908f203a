//! Relations and databases by name, for people. Programs get a lock's words as they are, with its numbers.

use std::collections::HashMap;

use anyhow::Result;
use waitscope::history::ObjectName;
use waitscope::model::{BlockerEntry, RelationName, Text};

use crate::source::Source;

#[derive(Default)]
pub struct Relations {
    /// By database and OID.
    relations: HashMap<(Option<u32>, u32), Text>,
    databases: HashMap<u32, Text>,
}

impl Relations {
    pub fn of(source: &Source) -> Result<Self> {
        let mut known = Self::default();
        for RelationName { dbid, datname, relation, relname, .. } in source.relation_names()? {
            known.relations.extend(relation.map(|oid| (dbid, oid)).zip(relname));
            known.databases.extend(dbid.zip(datname));
        }
        Ok(known)
    }

    /// A lock in words, with the names that are known. One that names no database is in its waiter's, `own`.
    pub fn spell(&self, detail: &str, own: Option<u32>) -> Text {
        let named = detail.split_once("database ").and_then(|(_, rest)| rest.parse().ok());
        let dbid = named.map_or(own, |dbid| Some(dbid).filter(|&dbid| dbid != 0));
        with_names(detail, |oid| self.relations.get(&(dbid, oid)), |oid| self.databases.get(&oid))
    }
}

/// The same for the lock that an entry is about.
pub fn lock_of(entry: &BlockerEntry) -> Option<Text> {
    let database = |oid| entry.datname.as_ref().filter(|_| entry.edge.dbid == Some(oid));
    Some(with_names(entry.edge.detail.as_ref()?, |_| entry.relname.as_ref(), database))
}

fn with_names<'a>(
    detail: &'a str,
    relation: impl Fn(u32) -> Option<&'a Text>,
    database: impl Fn(u32) -> Option<&'a Text>,
) -> Text {
    let befores = [""].into_iter().chain(detail.split(' '));
    let words = befores.zip(detail.split(' ')).map(|(before, word)| {
        let name = match before {
            "relation" => word.parse().ok().and_then(&relation),
            "database" => word.parse().ok().and_then(&database),
            _ => None,
        };
        name.map_or(word, |name| name)
    });
    Vec::from_iter(words).join(" ").into()
}

/// `public.orders`, or what stands for it.
pub fn relation(object: Option<&ObjectName>) -> String {
    object.map_or("<other>".into(), |object| object.relname().unwrap_or("<no relation>".into()).to_string())
}

/// `public.orders (0,1)`.
pub fn object(object: &ObjectName) -> String {
    let within =
        object.tuple().map(|it| format!(" {it}")).or(object.page.map(|page| format!(" page {page}")));
    relation(Some(object)) + &within.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_numbers_of_relations_and_databases_become_names() {
        let known = Relations {
            relations: [((Some(5), 7), "public.orders".into()), ((None, 7), "shared".into())].into(),
            databases: [(5, "shop".into())].into(),
        };
        for (detail, own, spelled) in [
            ("page 7 of relation 7 of database 5", None, "page 7 of relation public.orders of database shop"),
            (
                "transaction 7 for a key in relation 7",
                Some(5),
                "transaction 7 for a key in relation public.orders",
            ),
            ("relation 7 of database 0", Some(5), "relation shared of database 0"),
            ("relation 7 of database 6", Some(5), "relation 7 of database 6"),
        ] {
            assert_eq!(&*known.spell(detail, own), spelled);
        }
    }
}
