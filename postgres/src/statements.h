/*
 * statements.h
 *	  What is known of a client's statement.
 *
 * No hook sees a statement's whole life: locks are awaited before parse
 * analysis ends, the commit follows ExecutorEnd, and an error skips it.  So
 * the hooks in queries.c only say *which* statement is running.  statements.c
 * knows that one has begun from debug_query_string, and that it is over from
 * the messages that the client is sent.
 */
#ifndef WAITSCOPE_STATEMENTS_H
#define WAITSCOPE_STATEMENTS_H

#include "catalog/objectaccess.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "tcop/utility.h"

#include "extension.h"

/* What the library's execution is doing, as far as it has been told. */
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

typedef struct Statement
{
	Stage		stage;
	Oid			query_role;
	int64		query_id;

	/* The rest is about the client's current message, and is cleared with it. */

	/* It has named its statement; others are nested. */
	bool		is_named;

	/* That statement has started to run, so even one with its id is nested. */
	bool		has_run;

	/* It has waited, for a lock or before any execution was running. */
	bool		has_waited;

	/* The text of the prepared statement that it runs.  Only compared, never read. */
	const char *prepared_source;
} Statement;

#if PG_VERSION_NUM >= 180000
#define RUN_PARAMETERS	QueryDesc *queryDesc, ScanDirection direction, uint64 count
#define RUN_ARGUMENTS	queryDesc, direction, count
#else
#define RUN_PARAMETERS	QueryDesc *queryDesc, ScanDirection direction, uint64 count, bool execute_once
#define RUN_ARGUMENTS	queryDesc, direction, count, execute_once
#endif

#define UTILITY_PARAMETERS \
	PlannedStmt *pstmt, const char *source, bool readOnlyTree, ProcessUtilityContext context, \
	ParamListInfo params, QueryEnvironment *queryEnv, DestReceiver *dest, QueryCompletion *qc
#define UTILITY_ARGUMENTS pstmt, source, readOnlyTree, context, params, queryEnv, dest, qc

/* Makes `ours` the outermost hook.  It goes on to previous_`ours`. */
#define CHAIN(hook, ours) \
	(previous_##ours = hook##_hook ? hook##_hook : standard_##hook, hook##_hook = ours)

#pragma GCC visibility push(hidden)

extern Statement ws_statement;

/* queries.c */
extern void ws_install_query_hooks(void);
extern void ws_name_as_reported(void);
extern object_access_hook_type ws_previous_object_access;
extern void ws_watch_fast_path(ObjectAccessType access, Oid class, Oid function, int part, void *arg);

/* nested.c */
extern void ws_run_nested(ExecutorRun_hook_type run, RUN_PARAMETERS);
extern void ws_process_nested(ProcessUtility_hook_type process, UTILITY_PARAMETERS);

/* query_text.c */
extern void ws_add_query(const char *source, int location, int length);

#pragma GCC visibility pop

/* The library keeps one slow execution, so this must come between any two ends. */
static inline void
write_slow_log(void)
{
	if (ws_log_min_duration >= 0)
		ws_slow_log_write();
}

/* Says which query is running.  Its text is the given part of `source`, which may be NULL. */
static inline void
identify_query(int64 id, Oid role, const char *source, int location, int length)
{
	if (!ws_query_text || id == 0)
		source = NULL;
	if (waitscope_execution_identify(ws_writer, id, MyDatabaseId, role, source != NULL) == WAITSCOPE_NEW_QUERY)
		ws_add_query(source, location, length);
	write_slow_log();
}

/*
 * Only the object access hook hears which function a fast-path call is for.
 * It would also hear of every function in every plan, so it is set only from
 * ReadyForQuery until a plan starts.  If a library has chained on it
 * meanwhile, it stays.
 */
static inline void
replace_object_access_hook(object_access_hook_type old, object_access_hook_type new)
{
	if (object_access_hook == old)
		object_access_hook = new;
}

/* Makes sure that an execution is running, for a statement that may have met no hook. */
static inline void
ensure_running(void)
{
	if (ws_statement.stage == STAGE_RUNNING)
		return;
	waitscope_execution_begin(ws_writer);
	ws_statement.stage = STAGE_RUNNING;
	ws_statement.query_id = 0;
	ws_statement.query_role = InvalidOid;
}

#endif							/* WAITSCOPE_STATEMENTS_H */
