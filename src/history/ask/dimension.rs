//! What history can be grouped and filtered by.

use std::str::FromStr;

use crate::Error;
use crate::history::model::Origin;

/// One way to divide the load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Dimension {
    /// The class of a wait.
    Type,
    /// The class and the event.
    Event,
    /// The query id, whatever the role and the database.
    Query,
    /// The database.
    Database,
    /// The role.
    User,
    /// What the client called itself.
    Application,
    /// The client's address.
    Client,
    /// The type of process.
    BackendType,
    /// The session.
    Session,
}

impl Dimension {
    /// Every dimension.
    pub const ALL: &'static [Self] = &[
        Self::Type,
        Self::Event,
        Self::Query,
        Self::Database,
        Self::User,
        Self::Application,
        Self::Client,
        Self::BackendType,
        Self::Session,
    ];

    /// Those that the histograms of waits are kept by.
    pub(super) const OF_WAITS: &'static [Self] = &[Self::Type, Self::Event, Self::BackendType];

    /// The name that users see.
    pub const fn name(self) -> &'static str {
        self.spellings()[0]
    }

    /// Its name, then its columns' and whatever else people call it.
    const fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Type => &["type", "wait_event_type", "class"],
            Self::Event => &["event", "wait_event", "wait"],
            Self::Query => &["query", "queryid", "query_id"],
            Self::Database => &["database", "datname", "db"],
            Self::User => &["user", "usename", "role"],
            Self::Application => &["application", "application_name", "app"],
            Self::Client => &["client", "client_addr", "host"],
            Self::BackendType => &["backend_type", "backend-type"],
            Self::Session => &["session", "session_id", "pid"],
        }
    }

    /// Whether it says who did the work, which is not known of the small cells that keep only their query.
    pub(super) fn is_who(self) -> bool {
        !matches!(self, Self::Type | Self::Event | Self::Query)
    }

    pub(super) fn is_lost_by(self, origin: &Origin) -> bool {
        self == Self::Application && origin.lost_application || self == Self::Client && origin.lost_client
    }

    pub(super) fn is_of_origin(self) -> bool {
        self.is_who() && self != Self::Session
    }
}

impl FromStr for Dimension {
    type Err = Error;

    /// Takes its name or a column's, in any case.
    fn from_str(name: &str) -> Result<Self, Error> {
        let is_it = |it: &Self| it.spellings().iter().any(|known| known.eq_ignore_ascii_case(name.trim()));
        Self::ALL.iter().copied().find(is_it).ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|it| it.name()).collect();
            Error::BadQuestion(format!("\"{name:.64}\" is no dimension; use one of {}", names.join(", ")))
        })
    }
}
