/*
 * views.c
 *	  The functions behind the SQL views: the library's rows, for those who may
 *	  see them.
 *
 * Columns are matched by name, so the functions of an older SQL script keep
 * working with a newer library.  The library also says who may see each row
 * and column; this file says what those audiences mean in PostgreSQL.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "views.h"

/* Where an attribute of the result comes from. */
typedef struct ViewColumn
{
	size_t		number;
	waitscope_column declared;
} ViewColumn;

typedef struct ViewScan
{
	uint32		view;
	waitscope_view declared;
	ViewColumn *columns;		/* one for each attribute */
	waitscope_rows *rows;		/* NULL if there are none that the user may see */
	MemoryContextCallback closer;
	WsQuestion *question;		/* for a view of a window, if the user may see any of it */
	bool		sees_session;	/* may the user see the one session asked for? */
} ViewScan;

static waitscope_reader *
reader(void)
{
	static waitscope_reader *opened = NULL;

	if (opened == NULL)
		ws_check(waitscope_reader_open_segment(ws_segment, &opened));
	return opened;
}

static waitscope_value
value_at(waitscope_rows *rows, size_t column)
{
	waitscope_value value = {.size = sizeof(value)};

	ws_check(waitscope_rows_value(rows, column, &value));
	return value;
}

/* What belongs to no role is for those who may see all statistics. */
static bool
may_see_role(Oid role)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS) ||
		(OidIsValid(role) && has_privs_of_role(GetUserId(), role));
}

/* InvalidOid if the session is unknown or has no role. */
static Oid
role_of_session(uint64 session_id)
{
	waitscope_rows *rows;
	waitscope_value role = {.size = sizeof(role)};
	size_t		column;

	if (waitscope_rows_open(reader(), WAITSCOPE_VIEW_SESSIONS, session_id, &rows) != WAITSCOPE_OK)
		return InvalidOid;
	if (waitscope_rows_next(rows) == WAITSCOPE_OK &&
		waitscope_rows_find_column(rows, "userid", &column) == WAITSCOPE_OK)
		waitscope_rows_value(rows, column, &role);
	waitscope_rows_close(rows);
	return (Oid) role.integer;
}

/* Whether the user is in an audience.  Only one of a role needs a current row. */
static bool
may_see(const ViewScan *scan, uint32 audience, size_t role_column)
{
	switch (audience)
	{
		case WAITSCOPE_AUDIENCE_EVERYONE:
		case WAITSCOPE_AUDIENCE_SUMMED_ROLES:	/* the question names the user's roles */
			return true;
		case WAITSCOPE_AUDIENCE_STATISTICS:
			return may_see_role(InvalidOid);
		case WAITSCOPE_AUDIENCE_ROLE:
			return may_see_role((Oid) value_at(scan->rows, role_column).integer);
		case WAITSCOPE_AUDIENCE_SESSION_ROLE:
			return scan->sees_session;
		case WAITSCOPE_AUDIENCE_SETTINGS:
			return has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_SETTINGS);
	}
	return false;
}

static Datum
counts_to_array(const waitscope_value *value)
{
	Datum	   *counts = palloc(sizeof(Datum) * value->length);

	for (size_t i = 0; i < value->length; i++)
		counts[i] = Int64GetDatum(value->counts[i]);
	return PointerGetDatum(construct_array(counts, value->length, INT8OID, sizeof(int64), true, TYPALIGN_DOUBLE));
}

/* One item to a line. */
static Datum
lines_to_array(const waitscope_value *value)
{
	ArrayBuildState *items = initArrayResult(TEXTOID, CurrentMemoryContext, false);

	for (size_t at = 0, length; at < value->length; at += length + 1)
	{
		length = strcspn(value->text + at, "\n");
		accumArrayResult(items, PointerGetDatum(ws_from_utf8(value->text + at, length)), false, TEXTOID,
						 CurrentMemoryContext);
	}
	return makeArrayResult(items, CurrentMemoryContext);
}

static Datum
to_datum(const waitscope_value *value, Form_pg_attribute attribute)
{
	Oid			type = attribute->atttypid;
	uint32		given = value->value_type;

	if (type == BOOLOID && given == WAITSCOPE_TYPE_BOOL)
		return BoolGetDatum(value->integer != 0);
	if (type == INT4OID && given == WAITSCOPE_TYPE_INTEGER)
		return Int32GetDatum(value->integer);
	if (type == INT8OID && given == WAITSCOPE_TYPE_INTEGER)
		return Int64GetDatum(value->integer);
	if ((type == OIDOID || type == XIDOID) && given == WAITSCOPE_TYPE_INTEGER)
		return UInt32GetDatum(value->integer);
	if (type == FLOAT8OID && given == WAITSCOPE_TYPE_REAL)
		return Float8GetDatum(value->real);
	if (type == TEXTOID && given == WAITSCOPE_TYPE_TEXT)
		return PointerGetDatum(ws_from_utf8(value->text, value->length));
	if (type == TEXTARRAYOID && given == WAITSCOPE_TYPE_TEXT)
		return lines_to_array(value);
	if (type == TIDOID && given == WAITSCOPE_TYPE_TEXT)
		return DirectFunctionCall1(tidin, CStringGetDatum(value->text));
	if (type == TIMESTAMPTZOID && given == WAITSCOPE_TYPE_TIME)
		return TimestampTzGetDatum(ws_timestamp_of(value->integer));
	if (type == INT8ARRAYOID && given == WAITSCOPE_TYPE_COUNTS)
		return counts_to_array(value);
	ereport(ERROR,
			(errcode(ERRCODE_DATATYPE_MISMATCH),
			 errmsg("column \"%s\" cannot be of type %s", NameStr(attribute->attname), format_type_be(type))));
}

/* Why there is no segment is told with paths.  A null would say that all is well. */
static const char *
visible_reason(const ViewScan *scan)
{
	if (ws_segment == NULL && !may_see(scan, WAITSCOPE_AUDIENCE_SETTINGS, 0))
		return "the segment could not be made; roles with the privileges of pg_read_all_settings see why";
	return ws_reason;
}

static waitscope_value
text_value(const char *text)
{
	if (text == NULL)
		return (waitscope_value) {.value_type = WAITSCOPE_TYPE_NULL};
	return (waitscope_value) {.value_type = WAITSCOPE_TYPE_TEXT,.text = text,.length = strlen(text)};
}

/* What this backend knows better than the segment, which may not even exist. */
static waitscope_value
local_info(const ViewScan *scan, const char *name)
{
	if (strcmp(name, "source") == 0)
		return text_value(ws_source_name);
	if (strcmp(name, "query_ids") == 0)
		return text_value(ws_query_ids());
	return text_value(strcmp(name, "reason") == 0 ? visible_reason(scan) : NULL);
}

/* The one warning that no segment can give: that there is none. */
static waitscope_value
no_segment_warning(const ViewScan *scan, const char *name)
{
	TimestampTz at = strcmp(name, "first_at") == 0 ? PgStartTime : GetCurrentStatementStartTimestamp();

	if (strcmp(name, "kind") == 0)
		return text_value("not_collecting");
	if (strcmp(name, "message") == 0)
		return text_value(psprintf("Waits are not being collected: %s. Mend that, and restart the server.",
								   visible_reason(scan)));
	if (strcmp(name, "count") == 0)
		return (waitscope_value) {.value_type = WAITSCOPE_TYPE_INTEGER,.integer = 1};
	if (strcmp(name, "ongoing") == 0)
		return (waitscope_value) {.value_type = WAITSCOPE_TYPE_BOOL,.integer = true};
	if (strcmp(name, "first_at") == 0 || strcmp(name, "last_at") == 0)
		return (waitscope_value) {.value_type = WAITSCOPE_TYPE_TIME,.integer = (at + WS_UNIX_TO_POSTGRES_USECS) * 1000};
	return text_value(NULL);
}

static Datum
form_row(const ViewScan *scan, TupleDesc descriptor)
{
	Datum	   *values = palloc0(sizeof(Datum) * descriptor->natts);
	bool	   *nulls = palloc(sizeof(bool) * descriptor->natts);

	for (int i = 0; i < descriptor->natts; i++)
	{
		const ViewColumn *column = &scan->columns[i];
		waitscope_value value = {.value_type = WAITSCOPE_TYPE_NULL};

		if (scan->view == WAITSCOPE_VIEW_INFO)
			value = local_info(scan, column->declared.name);
		else if (scan->rows == NULL)
			value = no_segment_warning(scan, column->declared.name);
		if (value.value_type == WAITSCOPE_TYPE_NULL && scan->rows != NULL &&
			may_see(scan, column->declared.audience, column->declared.role_column))
			value = value_at(scan->rows, column->number);
		nulls[i] = value.value_type == WAITSCOPE_TYPE_NULL;
		if (!nulls[i])
			values[i] = to_datum(&value, TupleDescAttr(descriptor, i));
	}
	return HeapTupleGetDatum(heap_form_tuple(descriptor, values, nulls));
}

/* Looks from "first" on, and then before it: most attributes are where the library has them. */
static ViewColumn
find_column(uint32 view, const char *name, size_t first)
{
	ViewColumn	column = {.declared.size = sizeof(column.declared)};

	for (column.number = first;
		 waitscope_view_describe_column(view, column.number, &column.declared) == WAITSCOPE_OK;
		 column.number++)
		if (strcmp(column.declared.name, name) == 0)
			return column;
	if (first > 0)
		return find_column(view, name, 0);
	ereport(ERROR,
			(errcode(ERRCODE_UNDEFINED_COLUMN),
			 errmsg("the waitscope library has no column \"%s\"", name),
			 errhint("Restart the server if waitscope has been upgraded since it started.")));
}

static void
close_scan(void *scan)
{
	if (((ViewScan *) scan)->rows != NULL)
		waitscope_rows_close(((ViewScan *) scan)->rows);
}

static ViewScan *
begin_scan(uint32 view, TupleDesc descriptor)
{
	ViewScan   *scan = palloc0(sizeof(ViewScan));

	scan->closer = (MemoryContextCallback) {.func = close_scan,.arg = scan};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &scan->closer);
	scan->view = view;
	scan->declared.size = sizeof(scan->declared);
	ws_check(waitscope_view_describe(view, &scan->declared));
	scan->columns = palloc(sizeof(ViewColumn) * descriptor->natts);
	for (int i = 0; i < descriptor->natts; i++)
		scan->columns[i] = find_column(view, NameStr(TupleDescAttr(descriptor, i)->attname), i);
	return scan;
}

static bool
lacks_ring(waitscope_status status)
{
	return status == WAITSCOPE_NO_SUCH_SESSION || status == WAITSCOPE_NO_RING;
}

/* Leaves the scan without rows if there is nothing that the user may see. */
static void
open_rows(ViewScan *scan, FunctionCallInfo fcinfo)
{
	uint32		audience = scan->declared.audience;
	int64		session_id = 0;
	waitscope_status status;

	if (ws_segment == NULL)
		return;
	if (audience == WAITSCOPE_AUDIENCE_SESSION_ROLE)
	{
		session_id = PG_GETARG_INT64(0);
		scan->sees_session = session_id > 0 && (may_see_role(InvalidOid) || may_see_role(role_of_session(session_id)));
	}
	if (audience != WAITSCOPE_AUDIENCE_ROLE && !may_see(scan, audience, 0))
		return;
	ws_publish_custom_names();
	status = waitscope_rows_open(reader(), scan->view, session_id, &scan->rows);
	if (!lacks_ring(status))
		ws_check(status);
}

/* The same for a view of a window.  Bad arguments are refused, whoever gives them. */
static void
ask_history(ViewScan *scan, FunctionCallInfo fcinfo)
{
	WsQuestion *question = ws_question_of(fcinfo, may_see_role(InvalidOid));
	waitscope_history *history;
	waitscope_status status;

	if (!may_see(scan, scan->declared.audience, 0))
		return;
	scan->question = question;
	if (ws_segment == NULL)
		return;
	ws_check(waitscope_history_open(reader(), &history));
	status = waitscope_history_ask(history, scan->view, question->handle, &scan->rows);
	waitscope_history_close(history);
	ws_check(status);
}

static bool
next_row(const ViewScan *scan)
{
	for (;;)
	{
		waitscope_status status;

		CHECK_FOR_INTERRUPTS();
		status = waitscope_rows_try_next(scan->rows);
		if (status == WAITSCOPE_NOT_YET)
			continue;
		if (lacks_ring(status))
			ereport(WARNING, (errmsg("waitscope: the ring was reused while it was read, so its rows are incomplete")));
		if (status == WAITSCOPE_END || lacks_ring(status))
			return false;
		ws_check(status);
		if (may_see(scan, scan->declared.audience, scan->declared.role_column))
			return true;
	}
}

static Datum
read_view(FunctionCallInfo fcinfo, uint32 view, void (*open) (ViewScan *, FunctionCallInfo))
{
	FuncCallContext *call;
	ViewScan   *scan;

	if (SRF_IS_FIRSTCALL())
	{
		MemoryContext caller;

		ws_require_preloaded();
		call = SRF_FIRSTCALL_INIT();
		caller = MemoryContextSwitchTo(call->multi_call_memory_ctx);
		if (get_call_result_type(fcinfo, NULL, &call->tuple_desc) != TYPEFUNC_COMPOSITE)
			elog(ERROR, "return type must be a row type");
		BlessTupleDesc(call->tuple_desc);
		call->user_fctx = begin_scan(view, call->tuple_desc);
		open(call->user_fctx, fcinfo);
		MemoryContextSwitchTo(caller);
	}
	call = SRF_PERCALL_SETUP();
	scan = call->user_fctx;

	/* Even with no segment there is a row of info and a warning, to say why. */
	if (scan->rows != NULL ? next_row(scan) :
		(view == WAITSCOPE_VIEW_INFO || view == WAITSCOPE_VIEW_WARNINGS) && call->call_cntr == 0)
	{
		Datum		row = form_row(scan, call->tuple_desc);

		SRF_RETURN_NEXT(call, row);
	}
	if (scan->question != NULL)
		ws_report_coverage(scan->question, scan->rows);
	SRF_RETURN_DONE(call);
}

#define ROWS_FUNCTION(name, view, open) \
	PG_FUNCTION_INFO_V1(name); \
	Datum name(PG_FUNCTION_ARGS) { return read_view(fcinfo, view, open); } \
	extern int no_such_variable
#define VIEW_FUNCTION(name, view) ROWS_FUNCTION(name, view, open_rows)
#define WINDOW_FUNCTION(name, view) ROWS_FUNCTION(name, view, ask_history)

VIEW_FUNCTION(waitscope_info_1_0, WAITSCOPE_VIEW_INFO);
VIEW_FUNCTION(waitscope_sessions_1_0, WAITSCOPE_VIEW_SESSIONS);
VIEW_FUNCTION(waitscope_session_waits_1_0, WAITSCOPE_VIEW_SESSION_WAITS);
VIEW_FUNCTION(waitscope_waits_1_0, WAITSCOPE_VIEW_WAITS);
VIEW_FUNCTION(waitscope_trace_1_0, WAITSCOPE_VIEW_TRACE);
VIEW_FUNCTION(waitscope_executions_1_0, WAITSCOPE_VIEW_EXECUTIONS);
VIEW_FUNCTION(waitscope_query_waits_1_0, WAITSCOPE_VIEW_QUERY_WAITS);
VIEW_FUNCTION(waitscope_history_1_0, WAITSCOPE_VIEW_HISTORY);
VIEW_FUNCTION(waitscope_blockers_1_0, WAITSCOPE_VIEW_BLOCKERS);
VIEW_FUNCTION(waitscope_warnings_1_1, WAITSCOPE_VIEW_WARNINGS);
VIEW_FUNCTION(waitscope_queries_1_1, WAITSCOPE_VIEW_QUERIES);
WINDOW_FUNCTION(waitscope_load_1_1, WAITSCOPE_VIEW_LOAD);
WINDOW_FUNCTION(waitscope_queries_between_1_1, WAITSCOPE_VIEW_QUERIES_BETWEEN);
WINDOW_FUNCTION(waitscope_waits_between_1_1, WAITSCOPE_VIEW_WAITS_BETWEEN);
WINDOW_FUNCTION(waitscope_objects_1_1, WAITSCOPE_VIEW_OBJECTS);
WINDOW_FUNCTION(waitscope_slow_1_1, WAITSCOPE_VIEW_SLOW);
