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
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "statement.h"

#define FAST_PATH_TEXT "FASTPATH "
#define FAST_PATH_SEED 'F'

object_access_hook_type ws_previous_object_access = NULL;

static post_parse_analyze_hook_type previous_post_parse = NULL;
static ExecutorStart_hook_type previous_executor_start = NULL;
static ExecutorRun_hook_type previous_executor_run = NULL;
static ProcessUtility_hook_type previous_process_utility = NULL;

/* The text of the prepared statement that EXECUTE is running, or NULL.  Only compared, never read. */
static const char *prepared_source = NULL;

/*
 * Whether a statement that reaches a portal now is the client's own.  A
 * function that is run while planning may have portals too, but never the
 * unnamed one.
 */
static inline bool
is_clients_portal(void)
{
	return debug_query_string != NULL && ActivePortal != NULL &&
		(ActivePortal->name[0] == '\0' || strcmp(ActivePortal->sourceText, debug_query_string) == 0);
}

/* Whether a plan names the client's statement: the first to come, or one to which a planner hook has given a new id. */
static inline bool
gives_name(int64 id, const char *source)
{
	if (!is_named())
		return is_following() && is_clients_portal();
	return id != ws_statement->queryid && id != 0 && ws_statement->phase == WAITSCOPE_PHASE_NAMED &&
		ActivePortal != NULL && source == ActivePortal->sourceText && is_clients_portal();
}

/* A rule's action has no id, and may be the first step or a later one. */
static pg_noinline int64
missing_id(void)
{
	int64		id = pgstat_get_my_query_id();

	return id == 0 && (is_named() || ws_statement->phase == WAITSCOPE_PHASE_PREPARED) ? ws_statement->queryid : id;
}

static inline void
name_statement(int64 id, const char *source, int location, int length)
{
	identify_query(id != 0 ? id : missing_id(), GetUserId(), source, location, length);
}

/* As in pg_stat_statements, a statement goes to the role that it ends under. */
static pg_noinline void
follow_role(const char *source, int location, int length)
{
	if (ws_statement->phase == WAITSCOPE_PHASE_RUNNING)
		name_statement(ws_statement->queryid, source, location, length);
}

/* A fast-path call has no query id, so it gets one that is made from its function's. */
static pg_noinline void
name_fast_path_call(Oid function)
{
	int64		id = hash_bytes_uint32_extended(function, FAST_PATH_SEED);
	char		text[sizeof(FAST_PATH_TEXT) + 2 * NAMEDATALEN + 2];
	const char *name;

	if (ws_statement->phase != WAITSCOPE_PHASE_BETWEEN ||
		(MyBEEntry->st_state != STATE_FASTPATH && MyBEEntry->st_state != STATE_DISABLED))
		return;
	/* The server has just read the function's row, so it is in the cache. */
	name = get_func_name(function);
	snprintf(text, sizeof(text), FAST_PATH_TEXT "%s", name != NULL ? quote_identifier(name) : "");
	name_statement(id, text, 0, 0);
	waitscope_statement_run();
}

void
ws_watch_fast_path(ObjectAccessType access, Oid class, Oid function, int part, void *arg)
{
	if (access == OAT_FUNCTION_EXECUTE && debug_query_string == NULL)
		name_fast_path_call(function);
	if (ws_previous_object_access)
		ws_previous_object_access(access, class, function, part, arg);
}

/* For a Bind or an Execute that has met no hook: the server has reported its id. */
void
ws_name_as_reported(void)
{
	int64		id = pgstat_get_my_query_id();

	if (id != 0)
		name_statement(id, NULL, 0, 0);
}

/* Names the statement after a prepared one, if there is such a one, and returns its text. */
static const char *
name_after_prepared(const char *name)
{
	PreparedStatement *prepared = name != NULL ? FetchPreparedStatement(name, false) : NULL;
	Query	   *query;

	if (prepared == NULL || prepared->plansource->query_list == NIL)
		return NULL;
	query = linitial_node(Query, prepared->plansource->query_list);
	name_statement(query->queryId, prepared->plansource->query_string, query->stmt_location, query->stmt_len);
	return prepared->plansource->query_string;
}

/* Whether a statement that is about to run is the one that has been named, and not one inside it. */
static inline bool
is_top_level(int64 id)
{
	return ws_statement->phase == WAITSCOPE_PHASE_NAMED && (id == ws_statement->queryid || id == 0);
}

static void
post_parse_analyze(ParseState *pstate, Query *query, JumbleState *jstate)
{
	/* It may be the one that computes the id. */
	if (previous_post_parse)
		previous_post_parse(pstate, query, jstate);

	/* EXECUTE analyzes its statement again when a table or search_path has changed, and the id may change. */
	if (is_following() && ws_statement->phase != WAITSCOPE_PHASE_RUNNING && debug_query_string != NULL &&
		(pstate->p_sourcetext == debug_query_string ||
		 (prepared_source != NULL && pstate->p_sourcetext == prepared_source)))
	{
		/* As in pg_stat_statements, EXECUTE counts as what it executes. */
		if (query->utilityStmt == NULL || !IsA(query->utilityStmt, ExecuteStmt))
			name_statement(query->queryId, pstate->p_sourcetext, query->stmt_location, query->stmt_len);
	}
}

/* This is name_statement, but reads the plan only as it needs to: each value that is kept over a call costs. */
static inline void
name_plan(QueryDesc *queryDesc)
{
	Oid			role;
	int64		id;

	if (!gives_name(queryDesc->plannedstmt->queryId, queryDesc->sourceText))
		return;
	role = GetUserId();
	id = queryDesc->plannedstmt->queryId;
	if (unlikely(id == 0) ? is_new_query(missing_id(), GetUserId(), true) : is_new_query(id, role, true))
		ws_add_query(queryDesc->sourceText, queryDesc->plannedstmt->stmt_location, queryDesc->plannedstmt->stmt_len);
	write_slow_log();
}

static void
executor_start(QueryDesc *queryDesc, int eflags)
{
	replace_object_access_hook(ws_watch_fast_path, ws_previous_object_access);
	name_plan(queryDesc);
	previous_executor_start(queryDesc, eflags);
}

/* For a statement that is named or prepared. */
static inline void
run_top_level(RUN_PARAMETERS)
{
	ws_statement->phase = WAITSCOPE_PHASE_RUNNING;	/* waitscope_statement_run, without the call */
	previous_executor_run(RUN_ARGUMENTS);
	if (unlikely(GetUserId() != ws_statement->userid))
		follow_role(queryDesc->sourceText, queryDesc->plannedstmt->stmt_location, queryDesc->plannedstmt->stmt_len);
}

/* For a portal that was bound before another, or a statement inside the client's. */
static pg_noinline void
run_other(RUN_PARAMETERS)
{
	name_plan(queryDesc);
	if (is_top_level(queryDesc->plannedstmt->queryId))
		run_top_level(RUN_ARGUMENTS);
	else if (ws_level == WAITSCOPE_LEVEL_TRACE && is_following())
	{
		/* The planner can run a function in Bind, before any hook has named the statement. */
		if (has_begun_unseen())
			waitscope_statement_begin();
		ws_run_nested(previous_executor_run, RUN_ARGUMENTS);
	}
	else
		previous_executor_run(RUN_ARGUMENTS);
}

static void
executor_run(RUN_PARAMETERS)
{
	int64		id = queryDesc->plannedstmt->queryId;

	/* An Execute after its Bind is known by its id. */
	if (id == ws_statement->queryid && id != 0 &&
		(ws_statement->phase == WAITSCOPE_PHASE_PREPARED || ws_statement->phase == WAITSCOPE_PHASE_NAMED))
		run_top_level(RUN_ARGUMENTS);
	else
		run_other(RUN_ARGUMENTS);
}

/* The plan that EXECUTE runs is still to come, and is the top-level one. */
static pg_noinline void
process_execute(UTILITY_PARAMETERS)
{
	prepared_source = name_after_prepared(((ExecuteStmt *) pstmt->utilityStmt)->name);
	PG_TRY();
	{
		previous_process_utility(UTILITY_ARGUMENTS);
	}
	PG_FINALLY();
	{
		prepared_source = NULL;
	}
	PG_END_TRY();
}

static bool
sets_application_name(const Node *statement)
{
	const char *name = IsA(statement, VariableSetStmt) ? ((const VariableSetStmt *) statement)->name : NULL;

	return name != NULL && pg_strcasecmp(name, "application_name") == 0;
}

static void
process_utility(UTILITY_PARAMETERS)
{
	/* A ROLLBACK can free the statement. */
	int			location = pstmt->stmt_location;
	int			length = pstmt->stmt_len;

	if (!is_following() || context == PROCESS_UTILITY_SUBCOMMAND)
	{
		previous_process_utility(UTILITY_ARGUMENTS);
		return;
	}
	if (IsA(pstmt->utilityStmt, ExecuteStmt) && ws_statement->phase != WAITSCOPE_PHASE_RUNNING)
	{
		process_execute(UTILITY_ARGUMENTS);
		return;
	}
	/* pg_stat_statements leaves a cached plan's id zeroed. */
	if (gives_name(pstmt->queryId, source) &&
		(pstmt->queryId != 0 || name_after_prepared(ActivePortal->prepStmtName) == NULL))
		name_statement(pstmt->queryId, source, location, length);
	if (is_top_level(pstmt->queryId))
	{
		bool		renames = sets_application_name(pstmt->utilityStmt);

		waitscope_statement_run();
		previous_process_utility(UTILITY_ARGUMENTS);
		/* The client is told only after the last statement of its message. */
		if (renames)
			ws_identity_refresh();
		if (GetUserId() != ws_statement->userid)
			follow_role(source, location, length);
	}
	else if (ws_level == WAITSCOPE_LEVEL_TRACE)
		ws_process_nested(previous_process_utility, UTILITY_ARGUMENTS);
	else
		previous_process_utility(UTILITY_ARGUMENTS);
}

void
ws_install_query_hooks(void)
{
	previous_post_parse = post_parse_analyze_hook;
	post_parse_analyze_hook = post_parse_analyze;
	CHAIN(ExecutorStart, executor_start);
	CHAIN(ExecutorRun, executor_run);
	CHAIN(ProcessUtility, process_utility);
	ws_previous_object_access = object_access_hook;
}
