//! The boundary that no panic crosses.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::status::{CResult, Failure, waitscope_status};

/// Runs the body of a C function, and turns its failure or panic into a status.
#[inline(always)]
pub(super) fn guard(body: impl FnOnce() -> CResult) -> waitscope_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => waitscope_status::WAITSCOPE_OK,
        Ok(Err(failure)) => failure.report(),
        Err(_) => Failure::Status(waitscope_status::WAITSCOPE_INTERNAL_ERROR).report(),
    }
}
