/*
 * views.c
 *	  The functions behind the SQL views: the library's rows, for those who may
 *	  see them.
 *
 * Columns are matched by name, so the functions of an older SQL script keep
 * working with a newer library.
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

#include "extension.h"

typedef struct ViewScan
{
	waitscope_rows *rows;
	MemoryContextCallback closer;
	size_t	   *columns;		/* the library's number for each attribute */
} ViewScan;

static bool
may_see_all(void)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
}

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

/* The role in a column of the current row, if there is one.  Raises no error. */
static Oid
role_in(waitscope_rows *rows, const char *name)
{
	waitscope_value value = {.size = sizeof(value)};
	size_t		column;

	if (waitscope_rows_find_column(rows, name, &column) != WAITSCOPE_OK ||
		waitscope_rows_value(rows, column, &value) != WAITSCOPE_OK)
		return InvalidOid;
	return (Oid) value.integer;
}

/* What belongs to no role is for those who may see all. */
static bool
may_see_role(Oid role)
{
	return OidIsValid(role) && has_privs_of_role(GetUserId(), role);
}

static bool
may_see_session(uint64 session_id)
{
	waitscope_rows *rows;
	Oid			role = InvalidOid;

	if (may_see_all())
		return true;
	if (waitscope_rows_open(reader(), WAITSCOPE_VIEW_SESSIONS, session_id, &rows) != WAITSCOPE_OK)
		return false;
	if (waitscope_rows_next(rows) == WAITSCOPE_OK)
		role = role_in(rows, "userid");
	waitscope_rows_close(rows);
	return may_see_role(role);
}

static bool
is_of_one_session(uint32 view)
{
	return view == WAITSCOPE_VIEW_TRACE || view == WAITSCOPE_VIEW_EXECUTIONS;
}

/* Whether a row is shown to a user who may not see all. */
static bool
may_see_row(uint32 view, waitscope_rows *rows)
{
	return view == WAITSCOPE_VIEW_INFO || is_of_one_session(view) || may_see_role(role_in(rows, "userid"));
}

/* Whether a column of such a row is hidden from that user. */
static bool
is_hidden(uint32 view, waitscope_rows *rows, const char *name)
{
	if (view == WAITSCOPE_VIEW_INFO)
		return strcmp(name, "segment") == 0 || strcmp(name, "data_directory") == 0;
	return view == WAITSCOPE_VIEW_BLOCKERS && strncmp(name, "blocker_", strlen("blocker_")) == 0 &&
		!may_see_role(role_in(rows, "blocker_userid"));
}

static Datum
counts_to_array(const waitscope_value *value)
{
	Datum	   *counts = palloc(sizeof(Datum) * value->length);

	for (size_t i = 0; i < value->length; i++)
		counts[i] = Int64GetDatum(value->counts[i]);
	return PointerGetDatum(construct_array(counts, value->length, INT8OID, sizeof(int64), true, TYPALIGN_DOUBLE));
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
	if (type == TIMESTAMPTZOID && given == WAITSCOPE_TYPE_TIME)
		return TimestampTzGetDatum(value->integer / 1000 - WS_UNIX_TO_POSTGRES_USECS);
	if (type == INT8ARRAYOID && given == WAITSCOPE_TYPE_COUNTS)
		return counts_to_array(value);
	ereport(ERROR,
			(errcode(ERRCODE_DATATYPE_MISMATCH),
			 errmsg("column \"%s\" cannot be of type %s", NameStr(attribute->attname), format_type_be(type))));
}

/* What this backend knows better than the segment, which may not even exist. */
static const char *
local_info(const char *name)
{
	if (strcmp(name, "source") == 0)
		return ws_source_name;
	if (strcmp(name, "reason") == 0)
		return ws_reason;
	if (strcmp(name, "query_ids") == 0)
		return ws_query_ids();
	return NULL;
}

static Datum
form_row(uint32 view, const ViewScan *scan, TupleDesc descriptor, bool sees_all)
{
	Datum	   *values = palloc0(sizeof(Datum) * descriptor->natts);
	bool	   *nulls = palloc(sizeof(bool) * descriptor->natts);

	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(descriptor, i);
		const char *name = NameStr(attribute->attname);
		const char *local = view == WAITSCOPE_VIEW_INFO ? local_info(name) : NULL;
		waitscope_value value = {.value_type = WAITSCOPE_TYPE_NULL};

		if (local != NULL)
			value = (waitscope_value) {.value_type = WAITSCOPE_TYPE_TEXT,.text = local,.length = strlen(local)};
		else if (scan->rows != NULL && (sees_all || !is_hidden(view, scan->rows, name)))
			value = value_at(scan->rows, scan->columns[i]);
		nulls[i] = value.value_type == WAITSCOPE_TYPE_NULL;
		if (!nulls[i])
			values[i] = to_datum(&value, attribute);
	}
	return HeapTupleGetDatum(heap_form_tuple(descriptor, values, nulls));
}

static void
close_scan(void *scan)
{
	waitscope_rows_close(((ViewScan *) scan)->rows);
}

/* Leaves the scan without rows if there is nothing that the user may see. */
static void
open_rows(ViewScan *scan, uint32 view, int64 session_id, TupleDesc descriptor)
{
	waitscope_status status;

	if (ws_segment == NULL || (is_of_one_session(view) && (session_id <= 0 || !may_see_session(session_id))))
		return;
	ws_publish_custom_names();
	status = waitscope_rows_open(reader(), view, session_id, &scan->rows);
	if (status == WAITSCOPE_NO_SUCH_SESSION || status == WAITSCOPE_NO_RING)
		return;
	ws_check(status);
	scan->closer = (MemoryContextCallback) {.func = close_scan,.arg = scan};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &scan->closer);

	scan->columns = palloc(sizeof(size_t) * descriptor->natts);
	for (int i = 0; i < descriptor->natts; i++)
		ws_check(waitscope_rows_find_column(scan->rows, NameStr(TupleDescAttr(descriptor, i)->attname),
											&scan->columns[i]));
}

static bool
next_row(uint32 view, waitscope_rows *rows, bool sees_all)
{
	for (;;)
	{
		waitscope_status status;

		CHECK_FOR_INTERRUPTS();
		status = waitscope_rows_next(rows);
		if (status == WAITSCOPE_NO_SUCH_SESSION)
			ereport(WARNING, (errmsg("waitscope: the orphan was freed while it was read, so its rows are incomplete")));
		if (status == WAITSCOPE_END || status == WAITSCOPE_NO_SUCH_SESSION)
			return false;
		ws_check(status);
		if (sees_all || may_see_row(view, rows))
			return true;
	}
}

static Datum
read_view(FunctionCallInfo fcinfo, uint32 view)
{
	FuncCallContext *call;
	ViewScan	   *scan;
	bool		sees_all = may_see_all();

	if (SRF_IS_FIRSTCALL())
	{
		MemoryContext caller;

		ws_require_preloaded();
		call = SRF_FIRSTCALL_INIT();
		caller = MemoryContextSwitchTo(call->multi_call_memory_ctx);
		if (get_call_result_type(fcinfo, NULL, &call->tuple_desc) != TYPEFUNC_COMPOSITE)
			elog(ERROR, "return type must be a row type");
		BlessTupleDesc(call->tuple_desc);
		call->user_fctx = palloc0(sizeof(ViewScan));
		open_rows(call->user_fctx, view, is_of_one_session(view) ? PG_GETARG_INT64(0) : 0, call->tuple_desc);
		MemoryContextSwitchTo(caller);
	}
	call = SRF_PERCALL_SETUP();
	scan = call->user_fctx;

	/* Even with no segment there is a row of info, to say why. */
	if (scan->rows != NULL ? next_row(view, scan->rows, sees_all) : view == WAITSCOPE_VIEW_INFO && call->call_cntr == 0)
	{
		Datum		row = form_row(view, scan, call->tuple_desc, sees_all);

		SRF_RETURN_NEXT(call, row);
	}
	SRF_RETURN_DONE(call);
}

#define VIEW_FUNCTION(name, view) \
	PG_FUNCTION_INFO_V1(name); \
	Datum name(PG_FUNCTION_ARGS) { return read_view(fcinfo, view); } \
	extern int no_such_variable

VIEW_FUNCTION(waitscope_info_1_0, WAITSCOPE_VIEW_INFO);
VIEW_FUNCTION(waitscope_sessions_1_0, WAITSCOPE_VIEW_SESSIONS);
VIEW_FUNCTION(waitscope_session_waits_1_0, WAITSCOPE_VIEW_SESSION_WAITS);
VIEW_FUNCTION(waitscope_waits_1_0, WAITSCOPE_VIEW_WAITS);
VIEW_FUNCTION(waitscope_trace_1_0, WAITSCOPE_VIEW_TRACE);
VIEW_FUNCTION(waitscope_executions_1_0, WAITSCOPE_VIEW_EXECUTIONS);
VIEW_FUNCTION(waitscope_query_waits_1_0, WAITSCOPE_VIEW_QUERY_WAITS);
VIEW_FUNCTION(waitscope_history_1_0, WAITSCOPE_VIEW_HISTORY);
VIEW_FUNCTION(waitscope_blockers_1_0, WAITSCOPE_VIEW_BLOCKERS);
