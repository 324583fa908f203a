//! What is asked.

use super::dimension::Dimension;
use super::filter::Filter;
use super::window::Window;
use crate::history::codec::Lists;
use crate::history::model::{Names, Place};
use crate::history::read::scan::Wanted;
use crate::units::{Nanos, Timestamp};
use crate::{Error, Result};

/// A question to history. Its methods ask it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Question {
    /// When. It is widened to whole seconds, and further where only coarser sums are left.
    pub window: Window,
    /// Which part of the load.
    pub filter: Filter,
    /// For [`Question::load`]: what to tell apart.
    pub group_by: Vec<Dimension>,
    /// How long a time each row of the load, of the cells and of the latencies is for. With none, the load is of the
    /// whole window.
    pub step: Option<Nanos>,
    /// A moment at which a step starts, such as a local midnight. By default, a midnight in UTC.
    pub align: Timestamp,
    /// The only roles whose work may show, sorted. `None` for someone who may see everything.
    pub(crate) roles: Option<Vec<u32>>,
}

impl Question {
    /// Asks about everything in a window, as one sum.
    pub fn new(window: Window) -> Self {
        let (filter, align) = (Filter::default(), Timestamp(0));
        Self { window, filter, group_by: Vec::new(), step: None, align, roles: None }
    }

    pub(crate) fn only_roles(&mut self, roles: &[u32]) -> Result<()> {
        let mut sorted = Vec::new();
        sorted.try_reserve_exact(roles.len())?;
        sorted.extend(roles);
        sorted.sort_unstable();
        self.roles = Some(sorted);
        Ok(())
    }

    /// What to ask of a store, if no intervals need be told apart.
    pub(super) fn wanted(&self, lists: Lists) -> Result<Wanted> {
        self.check()?;
        Ok(Wanted { window: self.window.in_whole_seconds().into(), step: None, origin: self.align, lists })
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.window.since > self.window.until {
            Err(Error::InvalidArgument("the window ends before it starts: since must not be after until"))
        } else if self.step == Some(Nanos(0)) {
            Err(Error::InvalidArgument("the step must be longer than zero"))
        } else {
            Ok(())
        }
    }

    pub(super) fn filters_by(&self, is_it: impl Fn(Dimension) -> bool) -> bool {
        self.filter.dimensions().any(is_it)
    }

    /// A process that needs a buffer writes out any database's, whose names its role need not be allowed to see.
    pub(super) fn may_name(&self, names: &Names, origin: Place, object: Place) -> bool {
        let own = names.origins.get(origin as usize).and_then(|origin| origin.dbid);
        let dbid = names.objects.get(object as usize).map_or(0, |(object, _)| object.key.dbid);
        self.roles.is_none() || dbid == 0 || Some(dbid) == own
    }

    /// Whether the work of a role may show. What belongs to no role is for those who may see everything.
    pub(super) fn may_show(&self, role: Option<u32>) -> bool {
        self.roles.as_ref().is_none_or(|roles| role.is_some_and(|role| roles.binary_search(&role).is_ok()))
    }
}
