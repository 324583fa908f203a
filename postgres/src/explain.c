/*
 * explain.c
 *	  EXPLAIN (ANALYZE, WAITS), where the server lets extensions add options.
 *
 * This is a second consumer on the hooks, with counters of its own, so it
 * works with capture off.  They only grow; each EXPLAIN shows what was added
 * since its own copy of them, which lets one EXPLAIN run inside another.
 *
 * It is on the hooks only while it is needed, because the wrappers have a
 * direct path for when the library is the only consumer.
 */
#include "postgres.h"

#include "extension.h"

#if PG_VERSION_NUM >= 180000

#include "commands/defrem.h"
#include "commands/explain.h"
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#include "miscadmin.h"
#include "portability/instr_time.h"
#include "utils/acl.h"
#include "utils/wait_event.h"

/* The last is for the events that find no room. */
#define MAX_EVENTS 128

typedef struct Counter
{
	uint32		event;
	int64		calls;
	int64		nanoseconds;
} Counter;

typedef struct Request
{
	bool		wanted;
	MemoryContextCallback on_end;
	Counter		before[MAX_EVENTS];
} Request;

static int	extension_id;
static int	active_requests = 0;
static Counter counters[MAX_EVENTS];
static Counter *open_wait = NULL;
static instr_time open_since;
/* The last wait was for this request, if it is not 0, and ended at open_since. */
static uint64 request_number = 0;
static Counter *request_wait;

static bool is_chained = false;
static waitscope_hook previous_begin = NULL;
static waitscope_hook previous_end = NULL;
static explain_validate_options_hook_type previous_validate = NULL;
static explain_per_plan_hook_type previous_per_plan = NULL;

static pg_noinline void
close_wait(void)
{
	instr_time	since = open_since;

	INSTR_TIME_SET_CURRENT(open_since);
	open_wait->nanoseconds += INSTR_TIME_GET_NANOSEC(open_since) - INSTR_TIME_GET_NANOSEC(since);
	open_wait = NULL;
}

static pg_noinline void
begin_counted(uint32 event)
{
	Counter    *counter = counters;

	previous_begin(event);
	if (open_wait != NULL)
		close_wait();

	/* As in the statistics, all until a request is answered is one wait. */
	if (request_number != 0 && request_number == ws_pending_request())
	{
		open_wait = request_wait;
		return;
	}
	while (counter < &counters[MAX_EVENTS - 1] && counter->event != event && counter->event != 0)
		counter++;
	if (counter < &counters[MAX_EVENTS - 1])
		counter->event = event;
	if (!ws_source_is_calls || !waitscope_calls_resuming())
		counter->calls++;
	open_wait = request_wait = counter;
	request_number = WS_IS_REQUEST(event) ? ws_pending_request() : 0;
	INSTR_TIME_SET_CURRENT(open_since);
}

static pg_noinline void
end_counted(uint32 event)
{
	close_wait();
	previous_end(event);
}

/* These stay on the hooks for good if another consumer chains on them meanwhile. */
static void
begin_hook(uint32 event)
{
	(unlikely(active_requests > 0) ? begin_counted : previous_begin) (event);
}

static void
end_hook(uint32 event)
{
	(unlikely(open_wait != NULL) ? end_counted : previous_end) (event);
}

static void
end_request(void *arg)
{
	if (--active_requests == 0)
	{
		open_wait = NULL;
		memset(counters, 0, sizeof(counters));
		is_chained = !ws_source_unchain(begin_hook, end_hook, previous_begin, previous_end);
	}
}

static void
parse_option(ExplainState *es, DefElem *option, ParseState *pstate)
{
	Request    *request = palloc0(sizeof(Request));

	request->wanted = defGetBoolean(option);
	SetExplainExtensionState(es, extension_id, request);
}

static Request *
request_of(ExplainState *es)
{
	Request    *request = GetExplainExtensionState(es, extension_id);

	return request != NULL && request->wanted ? request : NULL;
}

/* Counting starts here, so that it covers planning too. */
static void
validate_options(ExplainState *es, List *options, ParseState *pstate)
{
	Request    *request = request_of(es);

	if (previous_validate)
		previous_validate(es, options, pstate);
	if (request == NULL)
		return;

	if (!es->analyze)
		ereport(ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg("EXPLAIN option %s requires ANALYZE", "WAITS")));
	if (pg_parameter_aclcheck("waitscope.capture", GetUserId(), ACL_SET) != ACLCHECK_OK)
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied to use EXPLAIN option WAITS"),
				 errdetail("It is for roles that may set \"waitscope.capture\".")));
	if (!ws_source_start())
		ereport(ERROR,
				(errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				 errmsg("waitscope cannot see this server's waits"),
				 errhint("See the reason in waitscope_info.")));

	/* The library's own pair is there already, so the previous hooks are never NULL. */
	if (!is_chained)
		ws_source_chain(begin_hook, end_hook, &previous_begin, &previous_end);
	is_chained = true;

	memcpy(request->before, counters, sizeof(counters));
	request->on_end.func = end_request;
	MemoryContextRegisterResetCallback(GetMemoryChunkContext(request), &request->on_end);
	active_requests++;
}

static int
longest_first(const void *a, const void *b)
{
	int64		first = ((const Counter *) a)->nanoseconds;
	int64		second = ((const Counter *) b)->nanoseconds;

	return (first < second) - (first > second);
}

static void
show_wait(ExplainState *es, const Counter *wait)
{
	double		milliseconds = wait->nanoseconds / 1e6;

	if (es->format == EXPLAIN_FORMAT_TEXT)
	{
		ExplainIndentText(es);
		appendStringInfo(es->str, "  %s:%s calls=" INT64_FORMAT " time=%.3f ms\n",
						 ws_event_type(wait->event), ws_event_name(wait->event), wait->calls, milliseconds);
		return;
	}
	ExplainOpenGroup("Wait", NULL, true, es);
	ExplainPropertyText("Wait Event Type", ws_event_type(wait->event), es);
	ExplainPropertyText("Wait Event", ws_event_name(wait->event), es);
	ExplainPropertyInteger("Calls", NULL, wait->calls, es);
	ExplainPropertyFloat("Time", "ms", milliseconds, 3, es);
	ExplainCloseGroup("Wait", NULL, true, es);
}

static void
show_waits(PlannedStmt *plan, IntoClause *into, ExplainState *es, const char *source,
		   ParamListInfo params, QueryEnvironment *queryEnv)
{
	Request    *request = request_of(es);
	Counter		waits[MAX_EVENTS];
	int			count = 0;

	if (previous_per_plan)
		previous_per_plan(plan, into, es, source, params, queryEnv);
	if (request == NULL)
		return;

	for (int i = 0; i < MAX_EVENTS; i++)
		if (counters[i].calls > request->before[i].calls)
		{
			waits[count] = counters[i];
			waits[count].calls -= request->before[i].calls;
			waits[count++].nanoseconds -= request->before[i].nanoseconds;
		}
	/* A rule's action is another plan, with waits of its own. */
	memcpy(request->before, counters, sizeof(counters));
	qsort(waits, count, sizeof(Counter), longest_first);
	ws_publish_custom_names();

	ExplainOpenGroup("Waits", "Waits", false, es);
	if (es->format == EXPLAIN_FORMAT_TEXT)
	{
		ExplainIndentText(es);
		appendStringInfoString(es->str, count > 0 ? "Waits:\n" : "Waits: none\n");
	}
	for (int i = 0; i < count; i++)
		show_wait(es, &waits[i]);
	ExplainCloseGroup("Waits", "Waits", false, es);
}

void
ws_explain_init(void)
{
	extension_id = GetExplainExtensionId("waitscope");
	RegisterExtensionExplainOption("waits", parse_option);
	previous_validate = explain_validate_options_hook;
	explain_validate_options_hook = validate_options;
	previous_per_plan = explain_per_plan_hook;
	explain_per_plan_hook = show_waits;
}

#else

void
ws_explain_init(void)
{
}

#endif
