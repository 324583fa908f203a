/*
 * views.h
 *	  What the files behind the SQL views share.
 */
#ifndef WAITSCOPE_VIEWS_H
#define WAITSCOPE_VIEWS_H

#include "fmgr.h"

#include "extension.h"

typedef struct WsQuestion
{
	waitscope_question *handle;
	int64		since_ns;		/* since 1970 */
	int64		until_ns;
	uint64		step_ns;		/* 0 if there is none */
	MemoryContextCallback closer;
} WsQuestion;

static inline TimestampTz
ws_timestamp_of(int64 nanoseconds)
{
	return nanoseconds / 1000 - WS_UNIX_TO_POSTGRES_USECS;
}

#pragma GCC visibility push(hidden)

/* question.c */
extern WsQuestion *ws_question_of(FunctionCallInfo fcinfo, bool sees_all_roles);

/* coverage.c */
extern void ws_report_coverage(const WsQuestion *question, waitscope_rows *rows);

#pragma GCC visibility pop

#endif							/* WAITSCOPE_VIEWS_H */
