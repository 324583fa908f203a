/*
 * nodes.h
 *	  The waits of a plan's nodes, for EXPLAIN.
 */
#ifndef WAITSCOPE_NODES_H
#define WAITSCOPE_NODES_H

#include "executor/execdesc.h"

/* The last place is for the events that find no room. */
#define WS_EXPLAINED_EVENTS 128

typedef struct WsWaitSum
{
	int64		calls;
	int64		nanoseconds;
} WsWaitSum;

/* An event has the same place in all of these. */
typedef struct WsWaitSums
{
	WsWaitSum	of[WS_EXPLAINED_EVENTS];
} WsWaitSums;

static inline void
ws_add_wait(WsWaitSum *sum, WsWaitSum more)
{
	sum->calls += more.calls;
	sum->nanoseconds += more.nanoseconds;
}

#pragma GCC visibility push(hidden)

extern void ws_nodes_watch(QueryDesc *query);
extern void ws_nodes_add_wait(int place, WsWaitSum wait);
extern const WsWaitSums *ws_node_waits(const PlanState *state);

#pragma GCC visibility pop

#endif							/* WAITSCOPE_NODES_H */
