/*
 * explain.c
 *	  EXPLAIN (ANALYZE, WAITS), where the server lets extensions add options.
 *
 * This is a second consumer on the hooks, with sums of its own: with capture
 * off it must need no session, and leave nothing in the segment.  The sums only
 * grow; each EXPLAIN shows what was added since its own copy of them, which
 * lets one EXPLAIN run inside another.  nodes.c keeps each plan node's share.
 *
 * It is on the wait hooks and the executor's only while it is needed, so that
 * other statements pay nothing.
 */
#include "postgres.h"

#include "extension.h"
#include "nodes.h"

#if PG_VERSION_NUM >= 180000

#include "commands/defrem.h"
#include "commands/explain.h"
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "portability/instr_time.h"
#include "utils/acl.h"
#include "utils/wait_event.h"

#define NO_WAIT (-1)

typedef struct Request
{
	bool		wanted;
	MemoryContextCallback on_end;
	WsWaitSums	before;
	WsWaitSums	in_nodes;		/* of the plan that is being shown */
} Request;

typedef struct EventWaits
{
	uint32		event;
	WsWaitSum	sum;
} EventWaits;

static int	extension_id;
static int	active_requests = 0;
static uint32 events[WS_EXPLAINED_EVENTS];
static WsWaitSums sums;
static int	open_place = NO_WAIT;
static bool open_is_new;		/* and not more of the last wait */
static instr_time open_since;
/* The last wait was for this request, if it is not 0, and ended at open_since. */
static uint64 request_number = 0;
static int	request_place;

static bool is_chained = false;
static waitscope_hook previous_begin = NULL;
static waitscope_hook previous_end = NULL;
static bool is_on_executor = false;
static ExecutorStart_hook_type previous_start = NULL;
static explain_validate_options_hook_type previous_validate = NULL;
static explain_per_plan_hook_type previous_per_plan = NULL;
static explain_per_node_hook_type previous_per_node = NULL;

static pg_noinline void
close_wait(void)
{
	instr_time	since = open_since;
	WsWaitSum	wait = {.calls = open_is_new};

	INSTR_TIME_SET_CURRENT(open_since);
	wait.nanoseconds = INSTR_TIME_GET_NANOSEC(open_since) - INSTR_TIME_GET_NANOSEC(since);
	ws_add_wait(&sums.of[open_place], wait);
	ws_nodes_add_wait(open_place, wait);
	open_place = NO_WAIT;
}

static int
place_of(uint32 event)
{
	int			place = 0;

	while (place < WS_EXPLAINED_EVENTS - 1 && events[place] != event && events[place] != 0)
		place++;
	if (place < WS_EXPLAINED_EVENTS - 1)
		events[place] = event;
	return place;
}

static pg_noinline void
begin_counted(uint32 event)
{
	previous_begin(event);
	if (open_place != NO_WAIT)
		close_wait();

	/* As in the statistics, all until a request is answered is one wait. */
	if (request_number != 0 && request_number == ws_pending_request())
	{
		open_place = request_place;
		open_is_new = false;
		return;
	}
	open_place = request_place = place_of(event);
	open_is_new = !ws_source_is_calls || !waitscope_calls_resuming();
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
	(unlikely(open_place != NO_WAIT) ? end_counted : previous_end) (event);
}

/* No hook is given the ExplainState with its plan, but only EXPLAIN asks for instrumentation this early. */
static void
start_plan(QueryDesc *query, int eflags)
{
	bool		is_explained = active_requests > 0 && query->instrument_options != 0;

	(previous_start ? previous_start : standard_ExecutorStart) (query, eflags);
	if (is_explained)
		ws_nodes_watch(query);
}

static void
join_hooks(void)
{
	/* The library's own pair is there already, so the previous hooks are never NULL. */
	if (!is_chained)
		ws_source_chain(begin_hook, end_hook, &previous_begin, &previous_end);
	if (!is_on_executor)
	{
		previous_start = ExecutorStart_hook;
		ExecutorStart_hook = start_plan;
	}
	is_chained = is_on_executor = true;
}

static void
leave_hooks(void)
{
	is_chained = !ws_source_unchain(begin_hook, end_hook, previous_begin, previous_end);
	is_on_executor = ExecutorStart_hook != start_plan;
	if (!is_on_executor)
		ExecutorStart_hook = previous_start;
}

static void
end_request(void *arg)
{
	if (--active_requests == 0)
	{
		open_place = NO_WAIT;
		request_number = 0;
		memset(events, 0, sizeof(events));
		memset(&sums, 0, sizeof(sums));
		leave_hooks();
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

	join_hooks();
	request->before = sums;
	request->on_end.func = end_request;
	MemoryContextRegisterResetCallback(GetMemoryChunkContext(request), &request->on_end);
	active_requests++;
}

static int
longest_first(const void *a, const void *b)
{
	int64		first = ((const EventWaits *) a)->sum.nanoseconds;
	int64		second = ((const EventWaits *) b)->sum.nanoseconds;

	return (first < second) - (first > second);
}

static void
show_wait(ExplainState *es, const EventWaits *wait)
{
	double		milliseconds = wait->sum.nanoseconds / 1e6;

	if (es->format == EXPLAIN_FORMAT_TEXT)
	{
		ExplainIndentText(es);
		appendStringInfo(es->str, "  %s:%s calls=" INT64_FORMAT " time=%.3f ms\n",
						 ws_event_type(wait->event), ws_event_name(wait->event), wait->sum.calls, milliseconds);
		return;
	}
	ExplainOpenGroup("Wait", NULL, true, es);
	ExplainPropertyText("Wait Event Type", ws_event_type(wait->event), es);
	ExplainPropertyText("Wait Event", ws_event_name(wait->event), es);
	ExplainPropertyInteger("Calls", NULL, wait->sum.calls, es);
	ExplainPropertyFloat("Time", "ms", milliseconds, 3, es);
	ExplainCloseGroup("Wait", NULL, true, es);
}

/* `shown` may be NULL.  In text an empty list is left out, unless it `says_none`. */
static void
show_list(ExplainState *es, const char *label, const WsWaitSums *shown, bool says_none)
{
	EventWaits	waits[WS_EXPLAINED_EVENTS];
	int			count = 0;

	for (int i = 0; shown != NULL && i < WS_EXPLAINED_EVENTS; i++)
		if (shown->of[i].calls > 0)
			waits[count++] = (EventWaits) {events[i], shown->of[i]};
	qsort(waits, count, sizeof(EventWaits), longest_first);

	ExplainOpenGroup(label, label, false, es);
	if (es->format == EXPLAIN_FORMAT_TEXT && (count > 0 || says_none))
	{
		ExplainIndentText(es);
		appendStringInfo(es->str, "%s:%s\n", label, count > 0 ? "" : " none");
	}
	for (int i = 0; i < count; i++)
		show_wait(es, &waits[i]);
	ExplainCloseGroup(label, label, false, es);
}

static void
show_node(PlanState *node, List *ancestors, const char *relationship, const char *plan_name, ExplainState *es)
{
	Request    *request = request_of(es);
	const WsWaitSums *own;

	if (previous_per_node)
		previous_per_node(node, ancestors, relationship, plan_name, es);
	if (request == NULL)
		return;

	own = ws_node_waits(node);
	for (int i = 0; own != NULL && i < WS_EXPLAINED_EVENTS; i++)
		ws_add_wait(&request->in_nodes.of[i], own->of[i]);
	show_list(es, "Node Waits", own, false);
}

static void
subtract(WsWaitSums *whole, const WsWaitSums *part)
{
	for (int i = 0; i < WS_EXPLAINED_EVENTS; i++)
		ws_add_wait(&whole->of[i], (WsWaitSum) {-part->of[i].calls, -part->of[i].nanoseconds});
}

static void
show_statement(PlannedStmt *plan, IntoClause *into, ExplainState *es, const char *source,
			   ParamListInfo params, QueryEnvironment *queryEnv)
{
	Request    *request = request_of(es);
	WsWaitSums	all;
	WsWaitSums	outside;

	if (previous_per_plan)
		previous_per_plan(plan, into, es, source, params, queryEnv);
	if (request == NULL)
		return;

	all = sums;
	subtract(&all, &request->before);
	outside = all;
	subtract(&outside, &request->in_nodes);
	/* A rule's action is another plan, with waits of its own. */
	request->before = sums;
	memset(&request->in_nodes, 0, sizeof(request->in_nodes));

	ws_publish_custom_names();
	show_list(es, "Waits Outside Nodes", &outside, false);
	show_list(es, "Waits", &all, true);
}

void
ws_explain_init(void)
{
	extension_id = GetExplainExtensionId("waitscope");
	RegisterExtensionExplainOption("waits", parse_option);
	previous_validate = explain_validate_options_hook;
	explain_validate_options_hook = validate_options;
	previous_per_plan = explain_per_plan_hook;
	explain_per_plan_hook = show_statement;
	previous_per_node = explain_per_node_hook;
	explain_per_node_hook = show_node;
}

#else

void
ws_explain_init(void)
{
}

#endif
