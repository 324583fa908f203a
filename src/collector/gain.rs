//! Some time, and what it was spent for.

use std::ops::AddAssign;

use crate::format::slot::QueryKey;
use crate::history::model::ExecutionName;
use crate::scheduler::KernelTime;
use crate::units::Nanos;

/// What some time was spent for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    Background,
    Query(QueryKey),
    Unnamed(ExecutionName),
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gain {
    pub calls: u64,
    pub errors: u64,
    pub time: Nanos,
    pub kernel: KernelTime,
}

impl AddAssign for Gain {
    fn add_assign(&mut self, more: Self) {
        (self.calls, self.errors) =
            (self.calls.wrapping_add(more.calls), self.errors.wrapping_add(more.errors));
        self.time += more.time;
        self.kernel += more.kernel;
    }
}
