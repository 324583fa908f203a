//! Which events still get a name when a query's row or a session is nearly full.
//!
//! A place is never taken from its event, since a total would fall. So the last places are kept for events that
//! show themselves to be heavy, and each has a price of its own: lesser events cannot use up the dearer ones.

use crate::units::Nanos;

pub const KEPT_PLACES: usize = PRICES.len();

#[derive(Clone, Copy)]
enum Price {
    /// The time that is being added is this long.
    AtOnce,
    /// It would bring the overflow to this much. Which event does so goes by their shares of the time, so this
    /// finds one whose waits are short and many.
    InAll,
}

const PRICES: [(u64, Price); 8] = [
    (1, Price::AtOnce),
    (10, Price::InAll),
    (10, Price::AtOnce),
    (100, Price::AtOnce),
    (100, Price::AtOnce),
    (500, Price::AtOnce),
    (1000, Price::InAll),
    (5000, Price::AtOnce),
];

/// The kept places, cheapest first, that an event may take with `time` when `overflow` has gone unnamed so far.
pub fn earned(time: Nanos, overflow: Nanos) -> impl Iterator<Item = usize> {
    (0..KEPT_PLACES).filter(move |&place| match PRICES[place] {
        (millis, Price::AtOnce) => time >= Nanos::from_millis(millis),
        (millis, Price::InAll) => overflow + time >= Nanos::from_millis(millis),
    })
}
