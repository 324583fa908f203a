/*
 * jobs.c
 *	  The statements that an extension's background worker runs.
 *
 * No client is told when one is over, so here the hooks say it all.  Each hook
 * that is not inside another is a step of a top-level statement.  Between
 * steps its execution is held as "prepared", so that the next step goes on with
 * it, and any other statement closes it.  The last step counts it.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "tcop/utility.h"
#include "utils/backend_status.h"

#include "statement.h"

static post_parse_analyze_hook_type previous_post_parse = NULL;
static ExecutorStart_hook_type previous_executor_start = NULL;
static ExecutorRun_hook_type previous_executor_run = NULL;
static ExecutorFinish_hook_type previous_executor_finish = NULL;
static ProcessUtility_hook_type previous_process_utility = NULL;

typedef struct Job
{
	int64		id;
	const char *source;
	int			location;
	int			length;
} Job;

static bool is_in_step = false;

/* The transaction's latest statement, which pays for the commit.  The role is invalid if there is none. */
static int64 latest_id = 0;
static Oid	latest_role = InvalidOid;

static bool
is_between_steps(void)
{
	return ws_level != WAITSCOPE_LEVEL_OFF && !is_in_step;
}

static Job
job_of(const PlannedStmt *plan, const char *source)
{
	return (Job) {plan->queryId, source, plan->stmt_location, plan->stmt_len};
}

static void
name_job(Job job)
{
	latest_id = job.id;
	latest_role = GetUserId();
	identify_query(job.id, latest_role, job.source, job.location, job.length);
}

static void
end_step(Job job, uint32 outcome)
{
	is_in_step = false;
	if (ws_level == WAITSCOPE_LEVEL_OFF)
		return;
	/* As in pg_stat_statements, it goes to the role that it ends under. */
	if (outcome != WAITSCOPE_OUTCOME_ERROR && GetUserId() != latest_role)
		name_job(job);
	waitscope_statement_complete(outcome);
	if (outcome != WAITSCOPE_OUTCOME_PREPARED)
		waitscope_statement_end(outcome, 0, false);
	/* An error is on its way to the log, so that one waits for the abort. */
	if (outcome == WAITSCOPE_OUTCOME_OK)
		write_slow_log();
}

#define CALL_STEP(of, outcome, call) \
	do { \
		const Job	job = of; \
		name_job(job); \
		is_in_step = true; \
		PG_TRY(); \
		{ \
			call; \
		} \
		PG_CATCH(); \
		{ \
			end_step(job, WAITSCOPE_OUTCOME_ERROR); \
			PG_RE_THROW(); \
		} \
		PG_END_TRY(); \
		end_step(job, outcome); \
	} while (0)

/* As in pg_stat_statements, EXECUTE counts as what it executes. */
static bool
is_execute(const Node *utility)
{
	return utility != NULL && IsA(utility, ExecuteStmt);
}

static void
post_parse_analyze(ParseState *pstate, Query *query, JumbleState *jstate)
{
	if (previous_post_parse)
		previous_post_parse(pstate, query, jstate);
	if (is_between_steps() && !is_execute(query->utilityStmt))
	{
		name_job((Job) {query->queryId, pstate->p_sourcetext, query->stmt_location, query->stmt_len});
		waitscope_statement_complete(WAITSCOPE_OUTCOME_PREPARED);
	}
}

static void
executor_start(QueryDesc *queryDesc, int eflags)
{
	if (is_between_steps())
		CALL_STEP(job_of(queryDesc->plannedstmt, queryDesc->sourceText), WAITSCOPE_OUTCOME_PREPARED,
				  previous_executor_start(queryDesc, eflags));
	else
		previous_executor_start(queryDesc, eflags);
}

static void
executor_run(RUN_PARAMETERS)
{
	if (is_between_steps())
		CALL_STEP(job_of(queryDesc->plannedstmt, queryDesc->sourceText), WAITSCOPE_OUTCOME_PREPARED,
				  previous_executor_run(RUN_ARGUMENTS));
	else if (ws_level == WAITSCOPE_LEVEL_TRACE)
		ws_run_nested(previous_executor_run, RUN_ARGUMENTS);
	else
		previous_executor_run(RUN_ARGUMENTS);
}

static void
executor_finish(QueryDesc *queryDesc)
{
	if (is_between_steps())
		CALL_STEP(job_of(queryDesc->plannedstmt, queryDesc->sourceText), WAITSCOPE_OUTCOME_OK,
				  previous_executor_finish(queryDesc));
	else
		previous_executor_finish(queryDesc);
}

static void
process_utility(UTILITY_PARAMETERS)
{
	if (is_between_steps() && !is_execute(pstmt->utilityStmt))
		CALL_STEP(job_of(pstmt, source), WAITSCOPE_OUTCOME_OK, previous_process_utility(UTILITY_ARGUMENTS));
	else if (ws_level == WAITSCOPE_LEVEL_TRACE && is_in_step && context != PROCESS_UTILITY_SUBCOMMAND)
		ws_process_nested(previous_process_utility, UTILITY_ARGUMENTS);
	else
		previous_process_utility(UTILITY_ARGUMENTS);
}

/* Whether a lock wait that begins now is that of a statement which is being parsed.  Runs in a hook. */
bool
ws_job_is_starting(void)
{
	return previous_executor_run != NULL && MyBEEntry != NULL && MyBEEntry->st_state == STATE_RUNNING &&
		IsTransactionState();
}

void
ws_jobs_transaction_event(XactEvent event)
{
	/* A FATAL error leaves no step, and aborts from inside it. */
	bool		is_outside = !is_in_step || proc_exit_inprogress;

	if (previous_executor_run == NULL)
		return;
	switch (event)
	{
		case XACT_EVENT_PRE_COMMIT:
			if (!TransactionIdIsValid(GetTopTransactionIdIfAny()))
				return;
			if (is_outside && OidIsValid(latest_role))
			{
				waitscope_statement_identify(latest_id, MyDatabaseId, latest_role, false);
				waitscope_statement_complete(WAITSCOPE_OUTCOME_COMMIT);
				latest_role = InvalidOid;
			}
			waitscope_execution_mark(ws_writer, WAITSCOPE_RECORD_COMMIT_START);
			return;
		case XACT_EVENT_COMMIT:
			if (TransactionIdIsValid(GetTopTransactionIdIfAny()) || !is_outside)
				waitscope_execution_mark(ws_writer, WAITSCOPE_RECORD_COMMIT);
			break;
		case XACT_EVENT_ABORT:
			/* A statement that is held has failed, as in planning.  A commit that fails stays a commit. */
			if (is_outside && OidIsValid(latest_role))
				waitscope_statement_complete(WAITSCOPE_OUTCOME_ERROR);
			waitscope_execution_mark(ws_writer, WAITSCOPE_RECORD_ABORT);
			break;
		case XACT_EVENT_PREPARE:
			break;
		default:
			return;
	}
	if (is_outside)
	{
		latest_role = InvalidOid;
		waitscope_statement_end(event == XACT_EVENT_ABORT ? WAITSCOPE_OUTCOME_ERROR : WAITSCOPE_OUTCOME_PREPARED, 0, false);
		write_slow_log();
	}
}

/* Does nothing but once, in a worker that is not the server's own: those have a leader's statement, or none. */
void
ws_jobs_start(void)
{
	if (previous_executor_run != NULL || MyBgworkerEntry == NULL ||
		strcmp(MyBgworkerEntry->bgw_library_name, "postgres") == 0)
		return;
	previous_post_parse = post_parse_analyze_hook;
	post_parse_analyze_hook = post_parse_analyze;
	CHAIN(ExecutorStart, executor_start);
	CHAIN(ExecutorRun, executor_run);
	CHAIN(ExecutorFinish, executor_finish);
	CHAIN(ProcessUtility, process_utility);
}
