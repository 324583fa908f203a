//! The options that name a session.

use anyhow::{Result, anyhow};
use clap::Args;
use waitscope::SessionId;
use waitscope::history::Filter;
use waitscope::model::{Session, Snapshot};

use super::advice::why_empty;

#[derive(Args)]
#[group(multiple = false)]
pub struct Selector {
    /// The newest session with this process id
    #[arg(long, value_name = "N")]
    pub pid: Option<u32>,
    /// The session with this id
    #[arg(long, value_name = "N")]
    pub session: Option<u64>,
}

impl Selector {
    /// The session that the options name, if they name one.
    pub fn find<'a>(&self, snapshot: &'a Snapshot) -> Result<Option<&'a Session>> {
        let mut newest_first = snapshot.sessions.iter().rev();
        let (found, named) = match (self.pid, self.session) {
            (Some(pid), _) => (newest_first.find(|session| session.pid == pid), format!("pid {pid}")),
            (_, Some(id)) => (newest_first.find(|session| session.id == SessionId(id)), format!("id {id}")),
            (None, None) => return Ok(None),
        };
        let advice = || {
            why_empty(snapshot).unwrap_or_else(|| {
                "it does not collect, or it ended and left no ring. See `waitscope sessions`".into()
            })
        };
        found.map(Some).ok_or_else(|| anyhow!("there is no session with {named}: {}", advice()))
    }

    /// The session that the options name, or else all.
    pub fn among<'a>(&self, snapshot: &'a Snapshot) -> Result<&'a [Session]> {
        Ok(self.find(snapshot)?.map_or(&snapshot.sessions, std::slice::from_ref))
    }
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct OneSession {
    /// A process id, as for --pid
    #[arg(value_name = "PID")]
    process: Option<u32>,
    /// The newest session with this process id
    #[arg(long, value_name = "N")]
    pid: Option<u32>,
    /// The session with this id
    #[arg(long, value_name = "N")]
    session: Option<u64>,
}

impl OneSession {
    /// The same, for history.
    pub fn filter(&self) -> Result<Filter> {
        let mut filter = Filter::default();
        self.pid.or(self.process).map(|pid| filter.add("pid", &pid.to_string())).transpose()?;
        self.session.map(|id| filter.add("session", &id.to_string())).transpose()?;
        Ok(filter)
    }

    pub fn find<'a>(&self, snapshot: &'a Snapshot) -> Result<&'a Session> {
        let found = Selector { pid: self.pid.or(self.process), session: self.session }.find(snapshot)?;
        found.ok_or_else(|| anyhow!("name a session with --pid or --session"))
    }
}
