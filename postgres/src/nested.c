/*
 * nested.c
 *	  Running a statement inside another, between the trace's markers.
 */
#include "postgres.h"

#include "statement.h"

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

void
ws_run_nested(ExecutorRun_hook_type run, RUN_PARAMETERS)
{
	int64		id = queryDesc->plannedstmt->queryId;

	CALL_NESTED(id, run(RUN_ARGUMENTS));
}

void
ws_process_nested(ProcessUtility_hook_type process, UTILITY_PARAMETERS)
{
	int64		id = pstmt->queryId;

	CALL_NESTED(id, process(UTILITY_ARGUMENTS));
}
