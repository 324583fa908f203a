//! Squares and bars in the colours of what they stand for.

use maud::{Markup, html};
use waitscope::Nanos;
use waitscope::model::{EventName, Text};

use crate::output::colours::{Colour, class_colour};
use crate::output::{human, text};

pub fn key(colour: Colour) -> Markup {
    html! { svg.key aria-hidden="true" { rect width="100%" height="100%" fill=(colour.css) opacity=(colour.opacity) {} } }
}

/// A square of its class's colour, and its name.
pub fn event(event: &EventName) -> Markup {
    html! { (key(class_colour(&event.class))) (text::line(&human::event(event))) }
}

/// Each part has its class and its name. The whole width stands for `scale`.
fn bar<'a>(parts: impl Iterator<Item = (&'a str, String, Nanos)> + Clone, scale: Nanos) -> Markup {
    let (whole, mut before) = (parts.clone().map(|part| part.2).sum(), Nanos(0));
    let placed = parts.map(|(class, name, time)| {
        before += time;
        (class, name, before - time, time)
    });
    html! { svg.split {
        @for (class, name, start, time) in placed.filter(|part| human::ratio(part.3, scale) >= 0.001) {
            rect x=(human::share(start, scale)) width=(human::share(time, scale)) height="100%" fill=(class_colour(class).css) {
                title { (text::line(&name)) " " (human::share(time, whole)) }
            }
        }
    } }
}

pub fn by_class(classes: &[(Text, Nanos)], scale: Nanos) -> Markup {
    bar(classes.iter().map(|(class, time)| (&**class, class.to_string(), *time)), scale)
}

pub fn by_event(parts: &[(&EventName, Nanos)], scale: Nanos) -> Markup {
    bar(parts.iter().map(|&(event, time)| (&*event.class, human::event(event), time)), scale)
}

/// A whole bar, and its largest parts in words. `parts` has the largest first.
pub fn split<'a>(parts: impl Iterator<Item = (&'a EventName, Nanos)>) -> Markup {
    let parts = Vec::from_iter(parts);
    let whole: Nanos = parts.iter().map(|&(_, time)| time).sum();
    let large = parts.iter().take(2).filter(|&&(_, time)| human::ratio(time, whole) >= 0.01);
    let named = large.map(|&(event, time)| format!("{} {}", human::event(event), human::share(time, whole)));
    html! { (by_event(&parts, whole)) (text::line(&Vec::from_iter(named).join(", "))) }
}
