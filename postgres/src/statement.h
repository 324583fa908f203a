/*
 * statement.h
 *	  Asking and telling the library about this process's statement.
 *
 * The library has the one state machine, and the extension keeps no state of
 * its own: it reads the phase in ws_statement, and reports what it sees.
 *
 * No hook sees a statement's whole life: locks are awaited before parse
 * analysis ends, the commit follows ExecutorEnd, and an error skips it.  So
 * debug_query_string says that one has begun (statement.c), the hooks say
 * which it is (queries.c), and the messages to the client say that it is over
 * (messages.c).
 */
#ifndef WAITSCOPE_STATEMENT_H
#define WAITSCOPE_STATEMENT_H

#include "catalog/objectaccess.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "tcop/utility.h"

#include "extension.h"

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

/* statement.c */
extern uint32 ws_statement_activity(const waitscope_statement *statement, uint32 event);
extern const char *ws_statement_text(const char *source, int location, int *length);
extern void ws_add_query(const char *source, int location, int length);

/* queries.c */
extern void ws_install_query_hooks(void);
extern void ws_name_as_reported(void);
extern object_access_hook_type ws_previous_object_access;
extern void ws_watch_fast_path(ObjectAccessType access, Oid class, Oid function, int part, void *arg);

/* nested.c */
extern void ws_run_nested(ExecutorRun_hook_type run, RUN_PARAMETERS);
extern void ws_process_nested(ProcessUtility_hook_type process, UTILITY_PARAMETERS);

#pragma GCC visibility pop

static inline bool
is_following(void)
{
	return ws_statement->phase > WAITSCOPE_PHASE_SKIPPING;
}

/* Whether the client's current message has said which its statement is.  Others are then inside it. */
static inline bool
is_named(void)
{
	return ws_statement->phase == WAITSCOPE_PHASE_NAMED || ws_statement->phase == WAITSCOPE_PHASE_RUNNING;
}

/* Whether a statement is being worked on that has met no hook, and has no execution yet. */
static inline bool
has_begun_unseen(void)
{
	return ws_statement_activity(ws_statement, 0) == WAITSCOPE_ACTIVITY_EXECUTION;
}

/* The library keeps one slow execution, so this must come between any two ends. */
static inline void
write_slow_log(void)
{
	if (unlikely(ws_log_min_duration >= 0))
		ws_slow_log_write();
}

/* Says which query is running.  If that is a new one, ws_add_query must follow. */
static inline bool
is_new_query(int64 id, Oid role, bool has_source)
{
	bool		has_text = has_source && id != 0 && ws_query_text;

	return unlikely(waitscope_statement_identify(id, MyDatabaseId, role, has_text) == WAITSCOPE_NEW_QUERY);
}

/* Both steps.  The query's text is the given part of `source`, which may be NULL. */
static inline void
identify_query(int64 id, Oid role, const char *source, int location, int length)
{
	if (is_new_query(id, role, source != NULL))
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

#endif							/* WAITSCOPE_STATEMENT_H */
