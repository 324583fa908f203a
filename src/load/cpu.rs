//! Leaving a process's `CPU*` out of the load.

use crate::Result;
use crate::reader::census::Vitals;
use crate::reader::packed::Packed;
use crate::segment::{PATIENCE, Segment};

/// Says whether the time that a process spends outside waits counts as `CPU*` from now on.
pub fn count_cpu(segment: &Segment, pid: u32, counts: bool) -> Result<()> {
    let Some(claim) = segment.session_of_pid(pid).filter(|claim| claim.body.cpu.is_counting() != counts)
    else {
        return Ok(());
    };
    crate::headroom::ensure()?;
    let vitals = Vitals::read(segment, &claim, &segment.full_reset()?, &mut Packed::default())?;
    let _locked = segment.lock(PATIENCE)?;
    if claim.slot.is_still(claim.id) {
        claim.body.cpu.set_counting(counts, vitals.cpu, vitals.unwaited);
    }
    Ok(())
}
