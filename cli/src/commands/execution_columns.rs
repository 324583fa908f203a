//! The columns that `slow` and `explain` share.

use waitscope::history::ObjectName;
use waitscope::model::{EventName, Execution};
use waitscope::rows::{Declared, Field, Row, Type, Value};

use crate::analysis::executions::Explained;
use crate::analysis::parties::Party;
use crate::analysis::queries::Texts;
use crate::output::field;

/// The columns of `waitscope_slow` that an execution in a ring does not have. The last two go with an event.
pub const KEPT_COLUMNS: [Field; 9] = [
    Field::new("backend_type", Type::Text),
    Field::new("datname", Type::Text),
    Field::new("usename", Type::Text),
    Field::new("application_name", Type::Text),
    Field::new("client_addr", Type::Text),
    field::millis("on_cpu_ms"),
    field::millis("run_queue_ms"),
    Field::new("relname", Type::Text),
    Field::new("tuple", Type::Tid),
];

pub fn kept_values(one: &Explained, event: &EventName) -> [Value; 9] {
    let kept = one.kept.as_ref();
    let origin = kept.map_or_else(|| Party::of_session(&one.session).origin, |kept| kept.origin.clone());
    let object = kept.and_then(|kept| kept.objects.iter().find(|it| it.event == *event)?.object.as_ref());
    [
        origin.backend_type.into(),
        origin.datname.into(),
        origin.usename.into(),
        origin.application_name.into(),
        origin.client_addr.into(),
        kept.and_then(|kept| kept.on_cpu).into(),
        kept.and_then(|kept| kept.run_queue).into(),
        object.and_then(ObjectName::relname).into(),
        object.and_then(ObjectName::tuple).into(),
    ]
}

/// The columns of `waitscope_executions`, with the session before them and the query's text after.
pub fn execution_columns() -> impl Iterator<Item = Field> {
    let session = [Field::new("session_id", Type::Int8), Field::new("pid", Type::Int4)];
    session.into_iter().chain(Execution::FIELDS.iter().copied()).chain([field::QUERY])
}

pub fn execution_values(one: &Explained, texts: &Texts) -> impl Iterator<Item = Value> {
    let query = one.text(texts).cloned();
    [one.session.id.into(), one.session.pid.into()]
        .into_iter()
        .chain(one.execution.values())
        .chain([query.into()])
}
