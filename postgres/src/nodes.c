/*
 * nodes.c
 *	  Which node of an explained plan a wait belongs to.
 *
 * Each node's function is wrapped to note that it is the innermost one
 * running, so a wait finds its node without a walk of the plan.  Only plans
 * that are instrumented during an EXPLAIN (WAITS) are wrapped.
 *
 * The server calls a few kinds of node past any wrapper.  Their parent knows
 * them, and their instrumentation says whether they are running.
 */
#include "postgres.h"

#include "nodes.h"

#if PG_VERSION_NUM >= 180000

#include "executor/executor.h"
#include "lib/ilist.h"
#include "nodes/nodeFuncs.h"

typedef struct WatchedNode
{
	PlanState  *state;
	ExecProcNodeMtd function;	/* its own */
	struct WatchedNode *first_hidden;	/* its children that no wrapper may see */
	struct WatchedNode *next_hidden;
	bool		has_waited;		/* until then, its sums are not even zeroed */
} WatchedNode;

/* It lives in the executor's memory, and so ends with the plan, after an error too. */
typedef struct WatchedPlan
{
	dlist_node	link;
	MemoryContextCallback on_end;
	EState	   *estate;
	WatchedNode *running;		/* or NULL */
	int			count;
	WatchedNode *nodes;			/* by plan_node_id */
	WsWaitSums *sums;			/* likewise */
} WatchedPlan;

/* The innermost first.  There are several only if one EXPLAIN runs inside another. */
static dlist_head plans = DLIST_STATIC_INIT(plans);

static WatchedPlan *
plan_of(const PlanState *state)
{
	dlist_iter	each;

	dlist_foreach(each, &plans)
	{
		WatchedPlan *plan = dlist_container(WatchedPlan, link, each.cur);

		if (plan->estate == state->state)
			return plan;
	}
	return NULL;
}

/* An error that passes through here ends the plan, so nothing needs to be put back. */
static TupleTableSlot *
run_node(PlanState *state)
{
	WatchedPlan *plan = plan_of(state);
	WatchedNode *caller = plan->running;
	TupleTableSlot *slot;

	plan->running = &plan->nodes[state->plan->plan_node_id];
	slot = plan->running->function(state);
	plan->running = caller;
	return slot;
}

static void
wrap(WatchedNode *node)
{
	if (node->state->ExecProcNodeReal == run_node)
		return;
	node->function = node->state->ExecProcNodeReal;
	node->state->ExecProcNodeReal = run_node;
}

/* Those that give all their result at once, and one that replaces its function as workers start. */
static bool
is_hidden(const PlanState *state)
{
	return IsA(state, HashState) || IsA(state, BitmapIndexScanState) ||
		IsA(state, BitmapAndState) || IsA(state, BitmapOrState) ||
		(IsA(state, HashJoinState) && state->plan->parallel_aware);
}

static bool
count_nodes(PlanState *state, WatchedPlan *plan)
{
	plan->count = Max(plan->count, state->plan->plan_node_id + 1);
	return planstate_tree_walker(state, count_nodes, plan);
}

/* `running` stands for the parent meanwhile. */
static bool
wrap_nodes(PlanState *state, WatchedPlan *plan)
{
	WatchedNode *parent = plan->running;
	WatchedNode *node = &plan->nodes[state->plan->plan_node_id];

	/* Several expressions can share a subplan. */
	if (node->state != NULL)
		return false;
	node->state = state;
	wrap(node);
	if (parent != NULL && state->instrument != NULL && is_hidden(state))
	{
		/* With TIMING off, the times that this takes are not shown. */
		state->instrument->need_timer = true;
		node->next_hidden = parent->first_hidden;
		parent->first_hidden = node;
	}
	plan->running = node;
	planstate_tree_walker(state, wrap_nodes, plan);
	plan->running = parent;
	return false;
}

/* A subplan may be linked to its node only once that runs. */
static void
walk_plan(QueryDesc *query, bool (*visit) (PlanState *, WatchedPlan *), WatchedPlan *plan)
{
	visit(query->planstate, plan);
	foreach_ptr(PlanState, subplan, query->estate->es_subplanstates)
		if (subplan != NULL)
			visit(subplan, plan);
}

static void
forget_plan(void *plan)
{
	dlist_delete(&((WatchedPlan *) plan)->link);
}

/* For a plan that has been started and not yet run. */
void
ws_nodes_watch(QueryDesc *query)
{
	MemoryContext memory = query->estate->es_query_cxt;
	WatchedPlan *plan = MemoryContextAllocZero(memory, sizeof(WatchedPlan));

	plan->estate = query->estate;
	walk_plan(query, count_nodes, plan);
	plan->nodes = MemoryContextAllocZero(memory, plan->count * sizeof(WatchedNode));
	plan->sums = MemoryContextAllocHuge(memory, plan->count * sizeof(WsWaitSums));
	plan->on_end = (MemoryContextCallback) {.func = forget_plan, .arg = plan};
	MemoryContextRegisterResetCallback(memory, &plan->on_end);
	dlist_push_head(&plans, &plan->link);
	walk_plan(query, wrap_nodes, plan);
}

static WatchedNode *
innermost(WatchedNode *node)
{
	WatchedNode *child = node->first_hidden;

	while (child != NULL)
	{
		if (INSTR_TIME_IS_ZERO(child->state->instrument->starttime))
		{
			child = child->next_hidden;
			continue;
		}
		/* A join has its last function by now, so its later calls need not be found this way. */
		wrap(child);
		node = child;
		child = node->first_hidden;
	}
	return node;
}

/* Adds to the running node of each plan.  Safe in a hook. */
void
ws_nodes_add_wait(int place, WsWaitSum wait)
{
	dlist_iter	each;

	dlist_foreach(each, &plans)
	{
		WatchedPlan *plan = dlist_container(WatchedPlan, link, each.cur);
		WatchedNode *node;
		WsWaitSums *sums;

		if (plan->running == NULL)
			continue;
		node = innermost(plan->running);
		sums = &plan->sums[node - plan->nodes];
		if (!node->has_waited)
			memset(sums, 0, sizeof(*sums));
		node->has_waited = true;
		ws_add_wait(&sums->of[place], wait);
	}
}

/* A node's own waits, or NULL if it had none. */
const WsWaitSums *
ws_node_waits(const PlanState *state)
{
	WatchedPlan *plan = plan_of(state);
	int			id = state->plan->plan_node_id;

	return plan != NULL && id < plan->count && plan->nodes[id].has_waited ? &plan->sums[id] : NULL;
}

#endif
