//! Bars that are split by class of wait, and their legend. Without colour, each class has a letter.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use waitscope::Nanos;
use waitscope::model::Text;

use super::colours::class_colour;
use super::console::{Ink, has_colour};
use super::human;
use super::table::Cell;

/// Draws bars to one scale, and remembers the classes that they showed.
pub struct Bars {
    /// What a bar of full length stands for.
    peak: f64,
    columns: usize,
    shown: BTreeSet<(bool, Text)>,
}

impl Bars {
    pub fn new(peak: f64, columns: usize) -> Self {
        Self { peak, columns, shown: BTreeSet::new() }
    }

    /// The bar for `amount`, which these classes share. Anything above zero shows.
    pub fn draw(&mut self, amount: f64, classes: &[(Text, Nanos)]) -> Cell {
        let length = (amount / self.peak * self.columns as f64).round() as usize;
        let length = if amount > 0.0 { length.clamp(1, self.columns) } else { 0 };
        let widths = apportion(&Vec::from_iter(classes.iter().map(|&(_, time)| time)), length);
        let parts = classes.iter().zip(widths).filter(|&(_, width)| width > 0).map(|((class, _), width)| {
            self.shown.insert((&**class != "CPU*", class.clone()));
            (mark(class).repeat(width), Ink::of_class(class))
        });
        Cell::of_parts(parts.collect())
    }

    pub fn legend(&self) -> String {
        let key = |(_, class): &(bool, Text)| Ink::of_class(class).paint(&format!("{} {class}", mark(class)));
        Vec::from_iter(self.shown.iter().map(key)).join("   ")
    }
}

fn mark(class: &str) -> String {
    if has_colour() { '█' } else { class_colour(class).glyph }.into()
}

/// Shares out `columns` by these times. Those left over by rounding down go to the greatest remainders.
fn apportion(times: &[Nanos], columns: usize) -> Vec<usize> {
    let whole = times.iter().copied().sum();
    let exact = Vec::from_iter(times.iter().map(|&time| human::ratio(time, whole) * columns as f64));
    let mut widths = Vec::from_iter(exact.iter().map(|&width| width as usize));
    let mut order = Vec::from_iter((0..times.len()).filter(|&at| times[at].0 > 0));
    order.sort_by_key(|&at| Reverse((exact[at].fract() * 1e6) as u32));
    let left = columns.saturating_sub(widths.iter().sum());
    order.into_iter().take(left).for_each(|at| widths[at] += 1);
    widths
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_bar_fill_it_exactly() {
        assert_eq!(apportion(&[1, 1, 1].map(Nanos), 10), [4, 3, 3]);
        assert_eq!(apportion(&[0, 4, 96].map(Nanos), 10), [0, 0, 10]);
        assert_eq!(apportion(&[30, 36, 34].map(Nanos), 1), [0, 1, 0]);
        assert_eq!(apportion(&[Nanos(0)], 5), [0]);
    }
}
