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

#pragma GCC visibility push(hidden)

extern Statement ws_statement;

/* queries.c */
extern void ws_install_query_hooks(void);
extern void ws_name_as_reported(void);

#pragma GCC visibility pop

/* The library keeps one slow execution, so this must come between any two ends. */
static inline void
write_slow_log(void)
{
	if (ws_log_min_duration >= 0)
		ws_slow_log_write();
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
