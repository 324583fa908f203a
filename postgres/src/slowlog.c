/*
 * slowlog.c
 *	  waitscope.log_min_duration: one line for each slow execution.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"

#include "extension.h"

/* More than a session can tell apart. */
#define MAX_EVENTS 128
#define MILLISECONDS(nanoseconds) ((nanoseconds) / 1e6)

static const char *const outcome_names[] = {
	[WAITSCOPE_OUTCOME_OK] = "ok",
	[WAITSCOPE_OUTCOME_ERROR] = "error",
	[WAITSCOPE_OUTCOME_SUSPENDED] = "suspended",
	[WAITSCOPE_OUTCOME_PREPARED] = "prepared",
	[WAITSCOPE_OUTCOME_COMMIT] = "commit",
};

void
ws_slow_log_set_threshold(int milliseconds)
{
	if (ws_writer != NULL)
		waitscope_execution_set_slow_threshold(ws_writer, (int64) milliseconds * 1000000);
}

/* Logs the latest slow execution, if that has not been done. */
void
ws_slow_log_write(void)
{
	waitscope_wait_total waits[MAX_EVENTS];
	waitscope_slow_execution slow = {.size = sizeof(slow)};
	StringInfoData line;

	if (waitscope_execution_take_slow(ws_writer, lengthof(waits), waits, &slow) != WAITSCOPE_OK)
		return;

	initStringInfo(&line);
	appendStringInfo(&line, "duration: %.3f ms  outcome: %s  queryid: %lld  CPU*: %.3f ms  waits:",
					 MILLISECONDS(slow.elapsed_ns), outcome_names[slow.outcome], (long long) slow.queryid,
					 MILLISECONDS(slow.cpu_ns));
	for (size_t i = 0; i < slow.wait_count; i++)
		appendStringInfo(&line, "%s %s:%s %.3f ms (%llu)", i == 0 ? "" : ",",
						 ws_event_type(waits[i].wait_event_info), ws_event_name(waits[i].wait_event_info),
						 MILLISECONDS(waits[i].total_ns), (unsigned long long) waits[i].calls);
	if (slow.wait_count == 0)
		appendStringInfoString(&line, " none");
	if (slow.query_length > 0 && ws_query_text)
	{
		appendStringInfoString(&line, "  query: ");
		/* A quoted identifier can hold a line break. */
		for (size_t i = 0; i < slow.query_length; i++)
			appendStringInfoChar(&line, (unsigned char) slow.query[i] < ' ' ? ' ' : slow.query[i]);
	}

	/* Logging checks for a cancel, whose error must not follow ReadyForQuery. */
	HOLD_INTERRUPTS();
	/* The statement as it was sent has its literals. */
	ereport(LOG_SERVER_ONLY, (errmsg("waitscope: %s", line.data), errhidestmt(true), errhidecontext(true)));
	RESUME_INTERRUPTS();
	pfree(line.data);
}
