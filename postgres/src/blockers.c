/*
 * blockers.c
 *	  Copying a lock's holders and queue for the monitor.  Runs in the worker.
 *
 * pg_blocking_pids() queues for all of the lock manager's partitions while it
 * holds ProcArrayLock, which in a pile-up stalls every commit.  This takes the
 * lock's one partition, only if it is free, and holds it for a copy into
 * memory that is already there.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "storage/lock.h"
#include "storage/proc.h"
#include "utils/memutils.h"

#include "extension.h"

/* Room for every process and prepared transaction, as a holder and as a waiter. */
static waitscope_lock_member *members;
static size_t max_members;

static waitscope_lock_member *
add_member(waitscope_lock *copy, const PGPROC *proc, const PGPROC *leader)
{
	waitscope_lock_member *member = &members[copy->member_count];

	copy->member_count = Min(copy->member_count + 1, max_members);
	*member = (waitscope_lock_member) {
		.pid = proc->pid,
		.leader_pid = leader != proc ? leader->pid : 0,
		.xid = leader->xid,
		.dbid = proc->databaseId,
		.userid = proc->roleId,
		.is_waiting = proc->waitLock != NULL,
	};
	return member;
}

static void
add_holder(waitscope_lock *copy, const PROCLOCK *held)
{
	if (held->holdMask != 0)
		add_member(copy, held->tag.myProc, held->groupLeader)->held_modes = held->holdMask;
}

static void
add_waiter(waitscope_lock *copy, const LOCK *lock, PGPROC *proc)
{
	waitscope_lock_member *member = add_member(copy, proc, proc->waitProcLock->groupLeader);
	TimestampTz since = pg_atomic_read_u64(&proc->waitStart);

	member->wanted_mode = proc->waitLockMode;
	member->conflicting_modes = GetLocksMethodTable(lock)->conflictTab[proc->waitLockMode];
	member->waiting_since_ns = since != 0 ? (since + WS_UNIX_TO_POSTGRES_USECS) * 1000 : 0;
}

/* The caller holds the lock's partition. */
static void
copy_members(waitscope_lock *copy, LOCK *lock)
{
#if PG_VERSION_NUM >= 160000
	dlist_iter	at;

	dlist_foreach(at, &lock->procLocks)
		add_holder(copy, dlist_container(PROCLOCK, lockLink, at.cur));
	dclist_foreach(at, &lock->waitProcs)
		add_waiter(copy, lock, dlist_container(PGPROC, links, at.cur));
#else
	for (SHM_QUEUE *at = lock->procLocks.next; at != &lock->procLocks; at = at->next)
		add_holder(copy, (PROCLOCK *) ((char *) at - offsetof(PROCLOCK, lockLink)));
	for (SHM_QUEUE *at = lock->waitProcs.links.next; at != &lock->waitProcs.links; at = at->next)
		add_waiter(copy, lock, (PGPROC *) ((char *) at - offsetof(PGPROC, links)));
#endif
}

static LOCK *
awaited_lock(PGPROC *proc)
{
	return proc != NULL ? *(LOCK *volatile *) &proc->waitLock : NULL;
}

static int32
copy_lock(uint32 pid, waitscope_lock *copy, void *arg)
{
	PGPROC	   *proc = ws_find_process(pid);
	LOCK	   *lock = awaited_lock(proc);
	LOCKTAG		tag;
	LWLock	   *partition;
	bool		is_same_wait;

	if (lock == NULL)
		return WAITSCOPE_END;

	/* The lock may be freed and reused at any time, so its tag is only a guess until the partition is held. */
	tag = lock->tag;
	partition = LockHashPartitionLock(LockTagHashCode(&tag));
	if (!LWLockConditionalAcquire(partition, LW_SHARED))
		return WAITSCOPE_BUSY;
	is_same_wait = awaited_lock(proc) == lock;
	pg_read_barrier();
	is_same_wait &= memcmp(&lock->tag, &tag, sizeof(tag)) == 0;
	if (is_same_wait)
		copy_members(copy, lock);
	LWLockRelease(partition);

	copy->members = members;
	copy->subject_type = WS_SUBJECT_OF(tag.locktag_type);
	ws_copy_lock_tag(&tag, copy->subject_fields);
	return is_same_wait ? WAITSCOPE_OK : WAITSCOPE_END;
}

void
ws_blockers_start(waitscope_monitor *monitor)
{
	waitscope_lock_manager manager = {
		.size = sizeof(manager),
		.copy_lock = copy_lock,
		.describe = ws_describe_process,
	};

	/* Zeroing it puts pages behind it.  The one more takes whatever cannot happen. */
	max_members = 2 * ProcGlobal->allProcCount + max_prepared_xacts;
	members = MemoryContextAllocZero(TopMemoryContext, sizeof(*members) * (max_members + 1));
	ws_check(waitscope_monitor_set_lock_manager(monitor, &manager));
}
