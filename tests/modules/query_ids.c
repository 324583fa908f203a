/*
 * Computes query ids in place of the server, as some extensions do.  A
 * statement's is its length, and the planner adds 1000 to that of a DELETE.
 */
#include "postgres.h"

#include "fmgr.h"
#include "optimizer/planner.h"
#include "parser/analyze.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

static post_parse_analyze_hook_type previous_post_parse;
static planner_hook_type previous_planner;

static void
post_parse_analyze(ParseState *pstate, Query *query, JumbleState *jstate)
{
	query->queryId = strlen(pstate->p_sourcetext);
	if (previous_post_parse)
		previous_post_parse(pstate, query, jstate);
}

static PlannedStmt *
plan(Query *query, const char *source, int options, ParamListInfo params)
{
	PlannedStmt *planned = previous_planner(query, source, options, params);

	if (planned->commandType == CMD_DELETE)
		planned->queryId += 1000;
	return planned;
}

void
_PG_init(void)
{
	previous_post_parse = post_parse_analyze_hook;
	post_parse_analyze_hook = post_parse_analyze;
	previous_planner = planner_hook ? planner_hook : standard_planner;
	planner_hook = plan;
}
