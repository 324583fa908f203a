//! Who blocks whom right now.

use std::collections::BTreeSet;

use anyhow::Result;
use waitscope::SessionId;
use waitscope::model::{QueuedSession, Text};

use crate::analysis::blocking;
use crate::analysis::relations::Relations;
use crate::source::Source;

/// A session that blocks others and does not wait itself. It need not collect.
pub struct Root {
    pub pid: Option<u32>,
    pub who: String,
    pub waiting: u64,
    pub query: Option<Text>,
}

#[derive(Default)]
pub struct Locks {
    pub queued: Vec<QueuedSession>,
    pub relations: Relations,
    /// The one with the most waiting first.
    pub roots: Vec<Root>,
    /// Theirs, and those of the roots that the log has no room for.
    root_pids: BTreeSet<u32>,
}

impl Locks {
    pub fn read(source: &Source) -> Result<Self> {
        let queued = source.queued_sessions()?;
        let mut entries = if queued.iter().any(|it| it.is_blocked) { source.blockers()? } else { Vec::new() };
        entries.retain(|entry| entry.edge.ongoing);
        let root = |tree: &blocking::Tree| Root {
            pid: tree.root.edge.blocker_pid,
            who: blocking::blocker(tree.root),
            waiting: tree.waiting(),
            query: tree.root.edge.blocker_query.clone(),
        };
        let mut roots: Vec<_> = blocking::trees(&entries).iter().map(root).collect();
        roots.sort_by_key(|root| std::cmp::Reverse(root.waiting));
        let pids = roots.iter().map(|root| root.pid).chain(queued.iter().map(|session| session.root_pid));
        Ok(Self { root_pids: pids.flatten().collect(), queued, relations: Relations::of(source)?, roots })
    }

    pub fn is_root(&self, pid: u32) -> bool {
        self.root_pids.contains(&pid)
    }

    /// A session's first blocker, and the root if that is another: `4243 → 4242`.
    pub fn blocked_by(&self, id: SessionId) -> Option<String> {
        let session = self.queued.iter().find(|session| session.session_id == id && session.is_blocked)?;
        let name = |pid: Option<u32>| pid.map_or("prepared".into(), |pid| pid.to_string());
        let root =
            (session.root_pid != session.blocker_pid).then(|| format!(" → {}", name(session.root_pid)));
        Some(name(session.blocker_pid) + &root.unwrap_or_default())
    }
}
