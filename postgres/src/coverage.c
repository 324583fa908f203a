/*
 * coverage.c
 *	  Telling a client how an answer from history differs from what was asked.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "views.h"

#define SECOND_NS	INT64CONST(1000000000)
/* An edge that is off by less is no news: the newest second is still being counted. */
#define SLACK_NS	(3 * SECOND_NS)
#define GAPS_NAMED	3

/* To the nearest second. */
static const char *
moment(int64 nanoseconds)
{
	int64		whole = (nanoseconds + SECOND_NS / 2) / SECOND_NS * SECOND_NS;

	return pstrdup(timestamptz_to_str(ws_timestamp_of(whole)));
}

static void
report_period(const WsQuestion *question, const waitscope_coverage *found)
{
	int64		now_ns = (GetCurrentStatementStartTimestamp() + WS_UNIX_TO_POSTGRES_USECS) * 1000;
	bool		is_wider = found->since_ns + SLACK_NS < question->since_ns || found->until_ns - SLACK_NS > question->until_ns;
	bool		is_narrower = found->since_ns - SLACK_NS > question->since_ns ||
		found->until_ns + SLACK_NS < Min(question->until_ns, now_ns);

	if (is_wider || is_narrower)
		ereport(NOTICE,
				(errmsg("waitscope: this covers %s to %s", moment(found->since_ns), moment(found->until_ns)),
				 !is_wider ? errdetail("The rest of the window has no history.") :
				 !is_narrower ? errdetail("These figures are kept no finer there.") :
				 errdetail("These figures are kept no finer there, and not for all of the window.")));
	if (found->step_ns != question->step_ns)
		ereport(NOTICE,
				(errmsg("waitscope: the step is widened to %.0f s", found->step_ns / 1e9),
				 errdetail("History is kept no finer there.")));
}

static void
report_gaps(waitscope_rows *rows, const waitscope_coverage *found)
{
	StringInfoData named;
	int64		since_ns;
	int64		until_ns;

	initStringInfo(&named);
	for (int i = 0; i <= GAPS_NAMED && waitscope_rows_gap(rows, i, &since_ns, &until_ns) == WAITSCOPE_OK; i++)
		appendStringInfo(&named, "%s%s", i > 0 ? ", " : "",
						 i < GAPS_NAMED ? psprintf("%s to %s", moment(since_ns), moment(until_ns)) : "and more");
	if (named.len > 0)
		ereport(NOTICE,
				(errmsg("waitscope: history has gaps, so this covers %.0f s of %.0f s",
						found->watched_ns / 1e9, (found->until_ns - found->since_ns) / 1e9),
				 errdetail("Nothing is known of %s.", named.data)));
}

/* Called after the last row.  "rows" is NULL if there is no segment. */
void
ws_report_coverage(const WsQuestion *question, waitscope_rows *rows)
{
	waitscope_coverage found = {.size = sizeof(found)};

	if (rows != NULL)
		ws_check(waitscope_rows_coverage(rows, &found));
	if (found.unreadable != NULL)
		ereport(WARNING,
				(errmsg("waitscope: history on disk is left out: %s",
						text_to_cstring(ws_from_utf8(found.unreadable, strlen(found.unreadable))))));
	if (found.damaged_blocks > 0)
		ereport(WARNING,
				(errcode(ERRCODE_DATA_CORRUPTED),
				 errmsg_plural("waitscope: %llu damaged block of history could not be read",
							   "waitscope: %llu damaged blocks of history could not be read",
							   found.damaged_blocks, (unsigned long long) found.damaged_blocks)));
	if (found.since_ns == found.until_ns)
	{
		ereport(NOTICE,
				(errmsg("waitscope: there is no history for this window"),
				 errhint("waitscope_warnings says if none is being kept.")));
		return;
	}
	report_period(question, &found);
	report_gaps(rows, &found);
	if (found.unseen_ns > 0)
		ereport(NOTICE,
				(errmsg("waitscope: the filter found %.3f ms, and could not see into another %.3f ms",
						found.total_ns / 1e6, found.unseen_ns / 1e6),
				 errdetail("That time is in <other>, which has lost what the filter asks about. Some of it may match.")));
}
