/*
 * statements.c
 *	  Telling the library where a client's statements begin and end.
 *
 * No hook sees a statement's whole life: locks are awaited before parse
 * analysis ends, the commit follows ExecutorEnd, and an error skips it.  So
 * hooks only say *which* statement is running.  That one has begun is known
 * from debug_query_string, and that it is over from the messages that the
 * client is sent.
 *
 * The hooks are installed when a backend first collects.  Others pay nothing
 * for them, and ours are then the outermost whatever the order of loading, so
 * they see a utility statement's id before pg_stat_statements zeroes it.
 */
#include "postgres.h"

#include "commands/prepare.h"
#include "executor/executor.h"
#include "libpq/libpq.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/backend_status.h"
#include "utils/wait_event.h"

#include "extension.h"

/* What the library's execution is doing, as far as this file has told it. */
typedef enum Stage
{
	STAGE_BETWEEN,				/* nothing, unless a wait has started one */
	STAGE_SKIPPING,				/* capture came on in mid-statement */
	STAGE_RUNNING,				/* running, as query_id */
	STAGE_PARSED,				/* held after Parse or Bind; more may follow */
	STAGE_COMPLETED,			/* held; its commit may follow at Sync */
	STAGE_UNCOMMITTED,			/* ended by an idle wait before that Sync */
	STAGE_COMMITTING,			/* that late Sync is committing it */
	STAGE_FAILED,				/* held until the abort is over */
} Stage;

static Stage stage = STAGE_BETWEEN;
static int64 query_id = 0;
static Oid	query_role = InvalidOid;

/* The client's current message has named its statement; others are nested. */
static bool is_named = false;

/* That statement has started to run, so even one with its id is nested. */
static bool has_run = false;

/* The text of the prepared statement that it runs.  Only compared, never read. */
static const char *prepared_source = NULL;

static post_parse_analyze_hook_type previous_post_parse = NULL;
static ExecutorStart_hook_type previous_executor_start = NULL;
static ExecutorRun_hook_type previous_executor_run = NULL;
static ProcessUtility_hook_type previous_process_utility = NULL;
static const PQcommMethods *previous_methods = NULL;
static PQcommMethods methods;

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
	return ws_level != WAITSCOPE_LEVEL_OFF && stage != STAGE_SKIPPING;
}

/*
 * Whether a statement that reaches a portal now is the client's own.  A
 * function that is run while planning may have portals too.
 */
static inline bool
is_unnamed(void)
{
	return !is_named && debug_query_string != NULL && ActivePortal != NULL &&
		(ActivePortal->sourceText == debug_query_string || strcmp(ActivePortal->sourceText, debug_query_string) == 0);
}

/* The library keeps one slow execution, so this must come between any two ends. */
static inline void
write_slow_log(void)
{
	if (ws_log_min_duration >= 0)
		ws_slow_log_write();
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
	if (id == 0 && (stage == STAGE_RUNNING || stage == STAGE_PARSED))
		id = query_id;
	is_named = true;
	if (stage == STAGE_RUNNING && id == query_id && OidIsValid(query_role))
		return;

	if (!ws_query_text || id == 0)
		source = NULL;
	stage = STAGE_RUNNING;
	query_id = id;
	query_role = GetUserId();
	if (waitscope_execution_identify(ws_writer, id, MyDatabaseId, query_role, source != NULL) == WAITSCOPE_NEW_QUERY)
		add_query(source, location, length);
	write_slow_log();
}

/* For a Bind or an Execute that has met no hook: the server has reported its id. */
static pg_noinline void
name_as_reported(void)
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
	prepared_source = prepared->plansource->query_string;
	query = linitial_node(Query, prepared->plansource->query_list);
	name_statement(query->queryId, prepared->plansource->query_string, query->stmt_location, query->stmt_len);
	return true;
}

/* Whether a statement that is about to run is inside another. */
static inline bool
is_nested(int64 id)
{
	if (!is_named || has_run || (id != query_id && id != 0))
		return true;
	has_run = true;
	return false;
}

static void
post_parse_analyze(ParseState *pstate, Query *query, JumbleState *jstate)
{
	/* EXECUTE analyzes its statement again when a table or search_path has changed, and the id may change. */
	if (is_following() && !has_run && debug_query_string != NULL &&
		(pstate->p_sourcetext == debug_query_string ||
		 (prepared_source != NULL && pstate->p_sourcetext == prepared_source)))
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
	if ((stage == STAGE_PARSED && plan->queryId != 0 && (int64) plan->queryId == query_id) || is_unnamed())
		name_statement(plan->queryId, queryDesc->sourceText, plan->stmt_location, plan->stmt_len);
}

static void
executor_start(QueryDesc *queryDesc, int eflags)
{
	if (is_following())
		name_plan(queryDesc);
	previous_executor_start(queryDesc, eflags);
}

/* Makes sure that an execution is running, for a statement that may have met no hook. */
static inline void
ensure_running(void)
{
	if (stage == STAGE_RUNNING)
		return;
	waitscope_execution_begin(ws_writer);
	stage = STAGE_RUNNING;
	query_id = 0;
	query_role = InvalidOid;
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
	if (context != PROCESS_UTILITY_TOPLEVEL && is_named && has_run)
		return true;
	if (IsA(pstmt->utilityStmt, ExecuteStmt) && !has_run)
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

static inline void
end_execution(uint32 outcome)
{
	if (ws_names_wanted)
		ws_publish_custom_names();
	write_slow_log();
	waitscope_execution_end(ws_writer, outcome);
	write_slow_log();
	stage = STAGE_BETWEEN;
}

static inline void
statement_done(uint32 outcome)
{
	if (stage != STAGE_SKIPPING)
		ensure_running();
	if (stage == STAGE_SKIPPING || !IsTransactionState())
		end_execution(outcome);
	else
	{
		/* Naming it may have ended the one before. */
		write_slow_log();
		waitscope_execution_complete(ws_writer, outcome);
		stage = STAGE_COMPLETED;
	}
}

/* The statement that a late Sync commits has ended, but its query still pays. */
static pg_noinline void
name_late_commit(void)
{
	stage = STAGE_COMMITTING;
	if (OidIsValid(query_role))
		waitscope_execution_identify(ws_writer, query_id, MyDatabaseId, query_role, false);
}

/* Whether an ErrorResponse is about a prepared statement or a portal that does not exist. */
static bool
is_unknown_name(const char *body, size_t length)
{
	for (size_t at = 0; at < length; at += strnlen(body + at, length - at) + 1)
		if (body[at] == PG_DIAG_SQLSTATE && length - at > 6)
			return strncmp(body + at + 1, "26000", 5) == 0 || strncmp(body + at + 1, "34000", 5) == 0;
	return false;
}

/* This runs inside the reporting of an error, so it must not log. */
static pg_noinline void
statement_failed(const char *body, size_t length)
{
	bool		is_late_commit = stage == STAGE_COMMITTING && debug_query_string == NULL;

	/* Any other error with no statement is that of the held one's commit. */
	if (is_late_commit)
		name_late_commit();
	else if (stage != STAGE_SKIPPING && stage != STAGE_FAILED &&
			 (debug_query_string == NULL ? is_unknown_name(body, length) :
			  ws_statements_activity(0) == WAITSCOPE_ACTIVITY_EXECUTION))
		ensure_running();
	waitscope_execution_complete(ws_writer, is_late_commit ? WAITSCOPE_OUTCOME_COMMIT : WAITSCOPE_OUTCOME_ERROR);
	stage = STAGE_FAILED;
}

/* Follows the messages of the frontend/backend protocol. */
static inline void
message_sent(char type, const char *body, size_t length)
{
	switch (type)
	{
		case '1':				/* ParseComplete */
		case '2':				/* BindComplete */
			if (stage == STAGE_RUNNING && (is_named || type == '1'))
			{
				waitscope_execution_complete(ws_writer, WAITSCOPE_OUTCOME_PREPARED);
				stage = STAGE_PARSED;
			}
			else if (type == '2' && stage != STAGE_PARSED && stage != STAGE_SKIPPING)
				ensure_running();
			break;
		case 'I':				/* EmptyQueryResponse */
			statement_done(WAITSCOPE_OUTCOME_OK);
			break;
		case 'C':				/* CommandComplete */
		case 's':				/* PortalSuspended */
			if (!is_named && stage != STAGE_SKIPPING)
				name_as_reported();
			statement_done(type == 'C' ? WAITSCOPE_OUTCOME_OK : WAITSCOPE_OUTCOME_SUSPENDED);
			break;
		case 'E':				/* ErrorResponse */
			statement_failed(body, length);
			break;
		case 'Z':				/* ReadyForQuery */
			if (stage == STAGE_RUNNING && query_id == 0)
				name_as_reported();
			else if (stage == STAGE_COMMITTING)
				name_late_commit();
			end_execution(stage == STAGE_COMMITTING ? WAITSCOPE_OUTCOME_COMMIT : WAITSCOPE_OUTCOME_PREPARED);
			break;
		case 'S':				/* ParameterStatus, perhaps application_name */
			ws_session_refresh_identity();
			return;
		default:
			return;
	}
	is_named = has_run = false;
	prepared_source = NULL;
}

static pg_noinline int
put_and_follow(char type, const char *body, size_t length)
{
	int			result = previous_methods->putmessage(type, body, length);

	message_sent(type, body, length);
	return result;
}

/* Each row comes through here, so it only jumps on. */
static int
put_message(char type, const char *body, size_t length)
{
	/* DataRow, RowDescription, CopyData */
	if (type == 'D' || type == 'T' || type == 'd' || ws_level == WAITSCOPE_LEVEL_OFF)
		return previous_methods->putmessage(type, body, length);
	return put_and_follow(type, body, length);
}

/* What a wait that begins now belongs to.  Runs in a hook. */
uint32
ws_statements_activity(uint32 event)
{
	if (event == WAIT_EVENT_CLIENT_READ)
	{
		if (debug_query_string != NULL || stage == STAGE_RUNNING || stage == STAGE_PARSED)
			return WAITSCOPE_ACTIVITY_BACKGROUND;
		if (stage == STAGE_COMPLETED)
			stage = STAGE_UNCOMMITTED;
		return IsTransactionOrTransactionBlock() ? WAITSCOPE_ACTIVITY_IDLE_IN_TRANSACTION : WAITSCOPE_ACTIVITY_IDLE;
	}
	if (stage == STAGE_SKIPPING || stage == STAGE_FAILED)
		return WAITSCOPE_ACTIVITY_BACKGROUND;
	if (debug_query_string == NULL)
	{
		/* Deferred triggers run before the commit is announced. */
		if (stage == STAGE_UNCOMMITTED && WS_CLASS_OF(event) != PG_WAIT_CLIENT)
			stage = STAGE_COMMITTING;
		return stage == STAGE_COMMITTING ? WAITSCOPE_ACTIVITY_EXECUTION : WAITSCOPE_ACTIVITY_BACKGROUND;
	}
	/* Bind reports its statement's id; another Parse clears it. */
	if (stage == STAGE_PARSED && (int64) pgstat_get_my_query_id() == query_id)
		return WAITSCOPE_ACTIVITY_BACKGROUND;
	return WAITSCOPE_ACTIVITY_EXECUTION;
}

void
ws_statements_transaction_event(XactEvent event)
{
	static bool has_written = false;
	uint32		marker;

	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
			has_written = TransactionIdIsValid(GetTopTransactionIdIfAny());
			if (!has_written)
				return;
			if ((stage == STAGE_UNCOMMITTED || stage == STAGE_COMMITTING) && debug_query_string == NULL)
				name_late_commit();
			marker = WAITSCOPE_RECORD_COMMIT_START;
			break;
		case XACT_EVENT_COMMIT:
			/* For a statement that only read and was its own transaction, its end says it all. */
			if (!has_written && ActivePortal == NULL && !IsTransactionBlock())
				return;
			marker = WAITSCOPE_RECORD_COMMIT;
			break;
		case XACT_EVENT_ABORT:
			write_slow_log();
			marker = WAITSCOPE_RECORD_ABORT;
			break;
		default:
			return;
	}
	if (ws_level == WAITSCOPE_LEVEL_TRACE)
		waitscope_execution_mark(ws_writer, marker);
}

static void
subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB && ws_level != WAITSCOPE_LEVEL_OFF)
		write_slow_log();
}

/* This can raise an error, so it cannot wait for the assign hook. */
void
ws_statements_init(void)
{
	RegisterSubXactCallback(subtransaction_event, NULL);
}

/* Called each time that capture comes on. */
void
ws_statements_start(void)
{
	/* An execution with its start missing would show a wrong time. */
	stage = debug_query_string != NULL ? STAGE_SKIPPING : STAGE_BETWEEN;
	is_named = has_run = false;
	prepared_source = NULL;
	if (previous_methods != NULL)
		return;

	previous_post_parse = post_parse_analyze_hook;
	post_parse_analyze_hook = post_parse_analyze;
	previous_executor_start = ExecutorStart_hook ? ExecutorStart_hook : standard_ExecutorStart;
	ExecutorStart_hook = executor_start;
	previous_executor_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
	ExecutorRun_hook = executor_run;
	previous_process_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = process_utility;

	previous_methods = PqCommMethods;
	methods = *previous_methods;
	methods.putmessage = put_message;
	PqCommMethods = &methods;
}
