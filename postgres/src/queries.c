/*
 * queries.c
 *	  Telling the library which query a client is running.
 *
 * The hooks are installed when a backend first collects.  Others pay nothing
 * for them, and ours are then the outermost whatever the order of loading, so
 * they see a utility statement's id before pg_stat_statements zeroes it.
 */
#include "postgres.h"

#include "commands/prepare.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/backend_status.h"

#include "statements.h"

static post_parse_analyze_hook_type previous_post_parse = NULL;
static ExecutorStart_hook_type previous_executor_start = NULL;
static ExecutorRun_hook_type previous_executor_run = NULL;
static ProcessUtility_hook_type previous_process_utility = NULL;

#if PG_VERSION_NUM >= 180000
#define RUN_PARAMETERS	QueryDesc *queryDesc, ScanDirection direction, uint64 count
#define RUN_ARGUMENTS	queryDesc, direction, count
#else
#define RUN_PARAMETERS	QueryDesc *queryDesc, ScanDirection direction, uint64 count, bool execute_once
#define RUN_ARGUMENTS	queryDesc, direction, count, execute_once
#endif

/* Makes a call between the markers of a nested statement. */
#define CALL_NESTED(id, call) \
	do { \
		waitscope_execution_begin_nested(ws_writer, id); \
		PG_TRY(); \
		{ \
			call; \
		} \
		PG_FINALLY(); \
		{ \
			waitscope_execution_end_nested(ws_writer, id); \
		} \
		PG_END_TRY(); \
	} while (0)

static inline bool
is_following(void)
{
	return ws_level != WAITSCOPE_LEVEL_OFF && ws_statement.stage != STAGE_SKIPPING;
}

/*
 * Whether a statement that reaches a portal now is the client's own.  A
 * function that is run while planning may have portals too.
 */
static inline bool
is_unnamed(void)
{
	return !ws_statement.is_named && debug_query_string != NULL && ActivePortal != NULL &&
		(ActivePortal->sourceText == debug_query_string || strcmp(ActivePortal->sourceText, debug_query_string) == 0);
}

static pg_noinline void
add_query(const char *source, int location, int length)
{
	if (source == NULL)
	{
		waitscope_execution_add_query(ws_writer, NULL, 0);
		return;
	}
	/* One message may hold thousands of statements, so do not measure it all. */
	if (location < 0)
		location = length = 0;
	length = length > 0 ? strnlen(source + location, length) : strlen(source + location);
	source = ws_to_utf8(source + location, &length);
	waitscope_execution_add_query(ws_writer, source, length);
}

static void
name_statement(int64 id, const char *source, int location, int length)
{
	/* A rule's action has no id, and may be the first step or a later one. */
	if (id == 0)
		id = pgstat_get_my_query_id();
	if (id == 0 && (ws_statement.stage == STAGE_RUNNING || ws_statement.stage == STAGE_PARSED))
		id = ws_statement.query_id;
	ws_statement.is_named = true;
	if (ws_statement.stage == STAGE_RUNNING && id == ws_statement.query_id && OidIsValid(ws_statement.query_role))
		return;

	if (!ws_query_text || id == 0)
		source = NULL;
	ws_statement.stage = STAGE_RUNNING;
	ws_statement.query_id = id;
	ws_statement.query_role = GetUserId();
	if (waitscope_execution_identify(ws_writer, id, MyDatabaseId, ws_statement.query_role,
									 source != NULL) == WAITSCOPE_NEW_QUERY)
		add_query(source, location, length);
	write_slow_log();
}

/* For a Bind or an Execute that has met no hook: the server has reported its id. */
void
ws_name_as_reported(void)
{
	int64		id = pgstat_get_my_query_id();

	if (id != 0)
		name_statement(id, NULL, 0, 0);
}

/* Names the statement after a prepared one, if there is such a one. */
static bool
name_after_prepared(const char *name)
{
	PreparedStatement *prepared = name != NULL ? FetchPreparedStatement(name, false) : NULL;
	Query	   *query;

	if (prepared == NULL || prepared->plansource->query_list == NIL)
		return false;
	ws_statement.prepared_source = prepared->plansource->query_string;
	query = linitial_node(Query, prepared->plansource->query_list);
	name_statement(query->queryId, prepared->plansource->query_string, query->stmt_location, query->stmt_len);
	return true;
}

/* Whether a statement that is about to run is inside another. */
static inline bool
is_nested(int64 id)
{
	if (!ws_statement.is_named || ws_statement.has_run || (id != ws_statement.query_id && id != 0))
		return true;
	ws_statement.has_run = true;
	return false;
}

static void
post_parse_analyze(ParseState *pstate, Query *query, JumbleState *jstate)
{
	/* EXECUTE analyzes its statement again when a table or search_path has changed, and the id may change. */
	if (is_following() && !ws_statement.has_run && debug_query_string != NULL &&
		(pstate->p_sourcetext == debug_query_string ||
		 (ws_statement.prepared_source != NULL && pstate->p_sourcetext == ws_statement.prepared_source)))
	{
		/* As in pg_stat_statements, EXECUTE counts as what it executes. */
		if (query->utilityStmt == NULL || !IsA(query->utilityStmt, ExecuteStmt))
			name_statement(query->queryId, pstate->p_sourcetext, query->stmt_location, query->stmt_len);
	}
	if (previous_post_parse)
		previous_post_parse(pstate, query, jstate);
}

static inline void
name_plan(QueryDesc *queryDesc)
{
	PlannedStmt *plan = queryDesc->plannedstmt;

	/* An Execute after its Bind is known by its id, with no need to compare texts. */
	if ((ws_statement.stage == STAGE_PARSED && plan->queryId != 0 && (int64) plan->queryId == ws_statement.query_id) ||
		is_unnamed())
		name_statement(plan->queryId, queryDesc->sourceText, plan->stmt_location, plan->stmt_len);
}

static void
executor_start(QueryDesc *queryDesc, int eflags)
{
	if (is_following())
		name_plan(queryDesc);
	previous_executor_start(queryDesc, eflags);
}

static pg_noinline void
run_nested(RUN_PARAMETERS)
{
	int64		id = queryDesc->plannedstmt->queryId;

	/* The planner can run a function in Bind, before any hook has named the statement. */
	if (debug_query_string != NULL && ws_statements_activity(0) == WAITSCOPE_ACTIVITY_EXECUTION)
		ensure_running();
	CALL_NESTED(id, previous_executor_run(RUN_ARGUMENTS));
}

static void
executor_run(RUN_PARAMETERS)
{
	if (is_following())
	{
		name_plan(queryDesc);
		if (is_nested(queryDesc->plannedstmt->queryId) && ws_level == WAITSCOPE_LEVEL_TRACE)
		{
			run_nested(RUN_ARGUMENTS);
			return;
		}
	}
	previous_executor_run(RUN_ARGUMENTS);
}

/* Says whether a utility statement is inside another. */
static bool
enter_utility(PlannedStmt *pstmt, const char *source, ProcessUtilityContext context)
{
	if (context == PROCESS_UTILITY_SUBCOMMAND)
		return false;
	if (context != PROCESS_UTILITY_TOPLEVEL && ws_statement.is_named && ws_statement.has_run)
		return true;
	if (IsA(pstmt->utilityStmt, ExecuteStmt) && !ws_statement.has_run)
	{
		/* The plan that it runs is still to come. */
		name_after_prepared(((ExecuteStmt *) pstmt->utilityStmt)->name);
		return false;
	}
	/* pg_stat_statements leaves a cached plan's id zeroed. */
	if (is_unnamed() && (pstmt->queryId != 0 || !name_after_prepared(ActivePortal->prepStmtName)))
		name_statement(pstmt->queryId, source, pstmt->stmt_location, pstmt->stmt_len);
	return is_nested(pstmt->queryId);
}

static void
process_utility(PlannedStmt *pstmt, const char *source, bool readOnlyTree, ProcessUtilityContext context,
				ParamListInfo params, QueryEnvironment *queryEnv, DestReceiver *dest, QueryCompletion *qc)
{
	int64		id = pstmt->queryId;

	if (is_following() && enter_utility(pstmt, source, context) && ws_level == WAITSCOPE_LEVEL_TRACE)
		CALL_NESTED(id, previous_process_utility(pstmt, source, readOnlyTree, context, params, queryEnv, dest, qc));
	else
		previous_process_utility(pstmt, source, readOnlyTree, context, params, queryEnv, dest, qc);
}

void
ws_install_query_hooks(void)
{
	previous_post_parse = post_parse_analyze_hook;
	post_parse_analyze_hook = post_parse_analyze;
	previous_executor_start = ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
	ExecutorStart_hook = executor_start;
	previous_executor_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
	ExecutorRun_hook = executor_run;
	previous_process_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = process_utility;
}
