//! Where PostgreSQL keeps a relation's files.

use crate::model::RelationKey;

const DEFAULT_TABLESPACE: u32 = 1663;
const SHARED_TABLESPACE: u32 = 1664;

/// The relation's file at a path from the data directory, if it is one. All its forks and gigabytes are the same.
pub fn relation_file(path: &[u8]) -> Option<RelationKey> {
    let mut parts = path.split(|&byte| byte == b'/');
    let (tablespace, dbid) = match parts.next()? {
        b"base" => (DEFAULT_TABLESPACE, number(parts.next()?)?),
        b"global" => (SHARED_TABLESPACE, 0),
        b"pg_tblspc" => (number(parts.next()?)?, number(parts.nth(1)?)?),
        _ => return None,
    };
    let name = parts.next().filter(|_| parts.next().is_none())?;
    // A temporary relation's begins with its backend's number.
    let mut pieces = name.split(|&byte| byte == b'_' || byte == b'.').skip(name.starts_with(b"t").into());
    Some(RelationKey { dbid, tablespace, number: number(pieces.next()?)? })
}

fn number(digits: &[u8]) -> Option<u32> {
    let digit = |sum: u32, byte: &u8| sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?);
    digits.iter().try_fold(0, digit).filter(|&number| number != 0)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn only_a_relations_file_has_a_key() {
        let key = |path: &str| relation_file(path.as_bytes()).map(|it| (it.tablespace, it.dbid, it.number));
        for name in
            ["16400", "16400.1", "16400_fsm", "16400_vm.2", "16400_init", "t3_16400", "t3_16400_fsm.1"]
        {
            assert_eq!(key(&format!("base/5/{name}")), Some((1663, 5, 16400)), "{name}");
            assert_eq!(key(&format!("pg_tblspc/17000/PG_15_202209061/5/{name}")), Some((17000, 5, 16400)));
        }
        assert_eq!(key("global/1262"), Some((1664, 0, 1262)));
        let others = "global/pg_control base/5 base/5/ base/5/PG_VERSION base/5/pg_filenode.map base/5/1/2 \
                      base/pgsql_tmp/pgsql_tmp12.0 pg_tblspc/17000/PG_15_202209061/pgsql_tmp/pgsql_tmp1.0 \
                      pg_wal/000000010000000000000001 pg_xact/0000 /base/5/16400 base/5/4294967296 base/5/t3";
        others.split(' ').for_each(|path| assert_eq!(key(path), None, "{path}"));
    }
}
