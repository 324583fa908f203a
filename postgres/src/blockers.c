/*
 * blockers.c
 *	  Asking the lock manager who blocks a process.  Runs in the worker.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "nodes/pg_list.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "utils/array.h"
#include "utils/backend_status.h"
#include "utils/fmgrprotos.h"

#include "extension.h"

#if PG_VERSION_NUM < 160000
#define pgstat_get_local_beentry_by_index pgstat_fetch_stat_local_beentry
#endif

#if PG_VERSION_NUM >= 170000
#define IS_SAME_TRANSACTION(proc, held) \
	((proc)->vxid.procNumber == (held)->vxid.procNumber && (proc)->vxid.lxid == (held)->vxid.localTransactionId)
#else
#define IS_SAME_TRANSACTION(proc, held) ((proc)->backendId == (held)->backend && (proc)->lxid == (held)->lxid)
#endif

static LocalPgBackendStatus *
status_of(int pid)
{
	for (int i = pgstat_fetch_stat_numbackends(); i > 0; i--)
	{
		LocalPgBackendStatus *status = pgstat_get_local_beentry_by_index(i);

		if (status->backendStatus.st_procpid == pid)
			return status;
	}
	return NULL;
}

static const char *
query_of(const LocalPgBackendStatus *status)
{
	return status != NULL && ws_query_text ? status->backendStatus.st_activity_raw : NULL;
}

/* As pg_stat_activity spells them. */
static const char *
state_name(BackendState state)
{
	switch (state)
	{
		case STATE_IDLE:
			return "idle";
		case STATE_RUNNING:
			return "active";
		case STATE_IDLEINTRANSACTION:
			return "idle in transaction";
		case STATE_FASTPATH:
			return "fastpath function call";
		case STATE_IDLEINTRANSACTION_ABORTED:
			return "idle in transaction (aborted)";
		case STATE_DISABLED:
			return "disabled";
		default:
			return NULL;
	}
}

static waitscope_blocker *
new_blocker(void)
{
	waitscope_blocker *blocker = palloc0(sizeof(waitscope_blocker));

	blocker->size = sizeof(waitscope_blocker);
	return blocker;
}

static waitscope_blocker *
describe_process(int pid)
{
	waitscope_blocker *blocker = new_blocker();
	LocalPgBackendStatus *status = status_of(pid);

	blocker->pid = pid;
	if (status != NULL)
	{
		blocker->state = state_name(status->backendStatus.st_state);
		blocker->query = query_of(status);
		blocker->application_name = status->backendStatus.st_appname;
		blocker->xid = status->backend_xid;
		blocker->userid = status->backendStatus.st_userid;
	}
	return blocker;
}

static waitscope_blocker *
describe_prepared(const LockInstanceData *held)
{
	waitscope_blocker *blocker = new_blocker();

	blocker->state = "prepared transaction";
	for (int i = 0; i < max_prepared_xacts; i++)
	{
		const PGPROC *proc = &PreparedXactProcs[i];

		if (IS_SAME_TRANSACTION(proc, held) && TransactionIdIsValid(proc->xid))
		{
			blocker->xid = proc->xid;
			blocker->userid = proc->roleId;
		}
	}
	return blocker;
}

/* pg_blocking_pids() says only that some prepared transaction blocks. */
static List *
prepared_blockers(int pid)
{
	BlockedProcsData *data = GetBlockerStatusData(pid);
	List	   *blockers = NIL;

	for (int i = 0; i < data->nprocs; i++)
	{
		const LockInstanceData *locks = &data->locks[data->procs[i].first_lock];
		int			count = data->procs[i].num_locks;
		LOCKMASK	conflicts = 0;

		if (data->procs[i].pid != pid)
			continue;
		for (int j = 0; j < count; j++)
			if (locks[j].pid == pid)
				conflicts = GetLockTagsMethodTable(&locks[j].locktag)->conflictTab[locks[j].waitLockMode];
		for (int j = 0; j < count; j++)
			if (locks[j].pid == 0 && (locks[j].holdMask & conflicts) != 0)
				blockers = lappend(blockers, describe_prepared(&locks[j]));
	}
	return blockers;
}

void
ws_report_blockers(waitscope_monitor *monitor, int pid)
{
	ArrayType  *answer = DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(pid)));
	const int32 *found = (const int32 *) ARR_DATA_PTR(answer);
	List	   *pids = NIL;
	List	   *blockers = NIL;
	const waitscope_blocker **array;
	ListCell   *cell;

	/* A parallel group shows as its leader, once for each member. */
	for (int i = 0; i < ArrayGetNItems(ARR_NDIM(answer), ARR_DIMS(answer)); i++)
		pids = list_append_unique_int(pids, found[i]);
	if (pids == NIL)
		return;
	foreach(cell, pids)
	{
		if (lfirst_int(cell) == 0)
			blockers = list_concat(prepared_blockers(pid), blockers);
		else
			blockers = lappend(blockers, describe_process(lfirst_int(cell)));
	}

	array = palloc(sizeof(*array) * list_length(blockers));
	foreach(cell, blockers)
		array[foreach_current_index(cell)] = lfirst(cell);
	ws_check(waitscope_monitor_report(monitor, query_of(status_of(pid)), array, list_length(blockers)));
}
