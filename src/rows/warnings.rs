//! The rows of `waitscope_warnings`.

use super::declaration::{Audience, row};
use crate::model::Warning;

row!(Warning, Audience::Everyone, |warning| {
    "kind": Text => warning.kind.clone(),
    "count": Int8 => warning.count,
    "last_at": Time => warning.last_at,
    "message": Text => warning.message.clone(),
    "first_at": Time => warning.first_at,
    "ongoing": Bool => warning.ongoing,
});
