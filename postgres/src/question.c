/*
 * question.c
 *	  From the arguments of a function about a window to a question to history.
 */
#include "postgres.h"

#include <math.h>

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/timestamp.h"

#include "views.h"

/* A day of seconds fits.  The rows of a function in FROM are all stored before the first is used. */
#define MAX_STEPS 100000

#define FILTER_HINT errhint("Write a filter such as '{\"application\": \"api\", \"event\": [\"Lock\", \"IO\"]}'.")

/* The library's messages quote what the user wrote. */
static void
check_argument(waitscope_status status)
{
	if (status == WAITSCOPE_INVALID_ARGUMENT)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("%s", text_to_cstring(ws_from_utf8(waitscope_last_error(), strlen(waitscope_last_error()))))));
	ws_check(status);
}

static const char *
utf8_of(const char *text, int length)
{
	text = ws_to_utf8(text, &length);
	return pnstrdup(text, length);
}

/* The library counts nanoseconds, which reach some 260 years each way.  There is no history beyond. */
static int64
nanoseconds_of(TimestampTz time)
{
	const int64 limit = PG_INT64_MAX / 1000 - WS_UNIX_TO_POSTGRES_USECS;

	/* Not with Max() around Min(), which GCC 12 miscompiles here with -O2 -fwrapv. */
	if (time < -limit || time > limit)
		time = time < 0 ? -limit : limit;
	return (time + WS_UNIX_TO_POSTGRES_USECS) * 1000;
}

static TimestampTz
time_argument(FunctionCallInfo fcinfo, int number, const char *name)
{
	if (PG_ARGISNULL(number) || TIMESTAMP_NOT_FINITE(PG_GETARG_TIMESTAMPTZ(number)))
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("%s must be a finite time, not %s", name, PG_ARGISNULL(number) ? "null" : "infinity"),
				 errhint("Left out, since is an hour ago and until is now.")));
	return PG_GETARG_TIMESTAMPTZ(number);
}

static void
group_by(WsQuestion *question, ArrayType *dimensions)
{
	Datum	   *names;
	bool	   *nulls;
	int			count;

	deconstruct_array(dimensions, TEXTOID, -1, false, TYPALIGN_INT, &names, &nulls, &count);
	for (int i = 0; i < count; i++)
	{
		const char *name = nulls[i] ? "null" : TextDatumGetCString(names[i]);

		CHECK_FOR_INTERRUPTS();
		check_argument(waitscope_question_group_by(question->handle, utf8_of(name, strlen(name))));
	}
}

/* Steps count from the midnight before the window, in the session's time zone. */
static void
set_step(WsQuestion *question, const Interval *step)
{
	double		seconds = (double) step->day * SECS_PER_DAY + (double) step->time / USECS_PER_SEC;
	double		steps = ((double) question->until_ns - (double) question->since_ns) / 1e9 / seconds;
	Datum		midnight = DirectFunctionCall2(timestamptz_trunc, CStringGetTextDatum("day"),
											   TimestampTzGetDatum(ws_timestamp_of(question->since_ns)));

	if (step->month != 0)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("the step cannot be in months or years, whose lengths vary"),
				 errhint("Give it in days, such as '30 days'. A minute is '1 min'.")));
	if (seconds >= 1 && steps > MAX_STEPS)
		ereport(ERROR,
				(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				 errmsg("the window has %.0f steps, and at most %d are allowed", steps, MAX_STEPS),
				 errhint("Use a longer step or a shorter window.")));
	question->step_ns = (uint64) rint(Max(0, Min(seconds, 1e9)) * USECS_PER_SEC) * 1000;
	check_argument(waitscope_question_set_step(question->handle, question->step_ns,
											   nanoseconds_of(DatumGetTimestampTz(midnight))));
}

/* NULL for what is no single value. */
static const char *
filter_value(const JsonbValue *value)
{
	if (value->type == jbvString)
		return utf8_of(value->val.string.val, value->val.string.len);
	if (value->type == jbvNumeric)
		return numeric_normalize(value->val.numeric);
	return value->type == jbvNull ? "" : NULL;
}

static void
filter_by(WsQuestion *question, const JsonbValue *key, const JsonbValue *value)
{
	const char *dimension = pnstrdup(key->val.string.val, key->val.string.len);
	bool		is_list = value->type == jbvBinary && JsonContainerIsArray(value->val.binary.data);
	uint32		count = is_list ? JsonContainerSize(value->val.binary.data) : 1;

	for (uint32 i = 0; i < Max(count, 1); i++)
	{
		const JsonbValue *each = is_list ? getIthJsonbValueFromContainer(value->val.binary.data, i) : value;
		const char *text = each != NULL ? filter_value(each) : NULL;

		if (text == NULL)
			ereport(ERROR,
					(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					 errmsg("the filter by %s takes a string, a number, null, or a list of one or more of those",
							dimension),
					 FILTER_HINT));
		check_argument(waitscope_question_filter(question->handle, filter_value(key), text));
		/* The names of roles and databases belong to no encoding, and are kept as the bytes that they are. */
		if (each->type == jbvString && strncmp(text, each->val.string.val, each->val.string.len) != 0)
			check_argument(waitscope_question_filter(question->handle, filter_value(key),
													 pnstrdup(each->val.string.val, each->val.string.len)));
	}
}

static void
filter(WsQuestion *question, Jsonb *object)
{
	JsonbIterator *members = JsonbIteratorInit(&object->root);
	JsonbValue	key;
	JsonbValue	value;

	if (!JB_ROOT_IS_OBJECT(object))
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the filter must be a JSON object"), FILTER_HINT));
	JsonbIteratorNext(&members, &key, true);
	while (JsonbIteratorNext(&members, &key, true) == WJB_KEY)
	{
		JsonbIteratorNext(&members, &value, true);
		filter_by(question, &key, &value);
	}
}

/* The library sums only the work of the roles whose privileges the user has. */
static void
only_own_roles(WsQuestion *question)
{
	Relation	catalog = table_open(AuthIdRelationId, AccessShareLock);
	TableScanDesc scan = table_beginscan_catalog(catalog, 0, NULL);
	StringInfoData roles;
	HeapTuple	tuple;

	initStringInfo(&roles);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)) != NULL)
	{
		Oid			role = ((Form_pg_authid) GETSTRUCT(tuple))->oid;

		if (has_privs_of_role(GetUserId(), role))
			appendBinaryStringInfo(&roles, (const char *) &role, sizeof(role));
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	ws_check(waitscope_question_only_roles(question->handle, (const Oid *) roles.data, roles.len / sizeof(Oid)));
}

static void
close_question(void *question)
{
	waitscope_question_close(((WsQuestion *) question)->handle);
}

/*
 * The arguments are (since, until), (since, until, filter) or (since, until,
 * group_by, step, filter).  The question lasts as long as the memory context.
 */
WsQuestion *
ws_question_of(FunctionCallInfo fcinfo, bool sees_all_roles)
{
	WsQuestion *question = palloc0(sizeof(WsQuestion));

	question->since_ns = nanoseconds_of(time_argument(fcinfo, 0, "since"));
	question->until_ns = nanoseconds_of(time_argument(fcinfo, 1, "until"));
	check_argument(waitscope_question_open(question->since_ns, question->until_ns, &question->handle));
	question->closer = (MemoryContextCallback) {.func = close_question,.arg = question};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &question->closer);

	if (PG_NARGS() == 5 && !PG_ARGISNULL(2))
		group_by(question, PG_GETARG_ARRAYTYPE_P(2));
	if (PG_NARGS() == 5 && !PG_ARGISNULL(3))
		set_step(question, PG_GETARG_INTERVAL_P(3));
	if (PG_NARGS() > 2 && !PG_ARGISNULL(PG_NARGS() - 1))
		filter(question, PG_GETARG_JSONB_P(PG_NARGS() - 1));
	if (!sees_all_roles)
		only_own_roles(question);
	return question;
}
