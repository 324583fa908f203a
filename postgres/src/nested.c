/*
 * nested.c
 *	  Running a statement inside another, between the trace's markers.
 */
#include "postgres.h"

#include "statement.h"

/* Gives the library a statement's text, the first time that it is traced. */
static void
name_nested(const PlannedStmt *plan, const char *source)
{
	int			length = plan->stmt_len;

	if (!ws_query_text || source == NULL ||
		waitscope_execution_look_up_nested(ws_writer, plan->queryId) != WAITSCOPE_NEW_QUERY)
		return;
	/* A function with a BEGIN ATOMIC body keeps no source for its statements to lie in. */
	if (plan->stmt_location > 0 && strnlen(source, plan->stmt_location) < (size_t) plan->stmt_location)
		source = "";
	else
		source = ws_statement_text(source, plan->stmt_location, &length);
	waitscope_execution_add_nested(ws_writer, plan->queryId, source, *source != '\0' ? length : 0);
}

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

	name_nested(queryDesc->plannedstmt, queryDesc->sourceText);
	CALL_NESTED(id, run(RUN_ARGUMENTS));
}

void
ws_process_nested(ProcessUtility_hook_type process, UTILITY_PARAMETERS)
{
	int64		id = pstmt->queryId;

	name_nested(pstmt, source);
	CALL_NESTED(id, process(UTILITY_ARGUMENTS));
}
