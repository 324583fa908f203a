/*
 * processes.c
 *	  What any process is and is doing, read with no lock and no catalog.
 *
 * The server's own reader of pg_stat_activity takes ProcArrayLock or
 * SInvalWriteLock for each process, and spins for as long as one is stopped
 * in mid-change.  Role names are only in the catalog, so each client leaves
 * its own in the server's shared memory, whether or not it collects.
 */
#include "postgres.h"

#include <netdb.h>

#include "common/ip.h"
#include "libpq/libpq-be.h"
#include "miscadmin.h"
#include "postmaster/autovacuum.h"
#include "replication/walsender.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "extension.h"

#if PG_VERSION_NUM >= 170000
#define STATUS_SLOTS (MaxBackends + NUM_AUXILIARY_PROCS)
#else
#define STATUS_SLOTS (MaxBackends + NUM_AUXPROCTYPES)
#endif

/* A status that changes during each of so many copies is left out. */
#define ATTEMPTS 100
/* Follows a statement that the server has cut.  The line break ends a comment that would swallow it. */
#define CUT_MARK "\n..."

/* The role of the last client that had a process number.  Only that process writes it. */
typedef struct RoleName
{
	Oid			role;			/* invalid while the name changes */
	NameData	name;
} RoleName;

/* Each is NULL if it was not to be had. */
static volatile RoleName *role_names = NULL;
static volatile PgBackendStatus *statuses = NULL;

static shmem_startup_hook_type previous_shmem_startup = NULL;

/* Says whether this client is the first with its role and its process number. */
bool
ws_publish_role(void)
{
	RoleName   *own = role_names != NULL ? (RoleName *) &role_names[MyProc - ProcGlobal->allProcs] : NULL;

	if (own == NULL)
		return true;
	if (own->role == MyProc->roleId && namestrcmp(&own->name, MyProcPort->user_name) == 0)
		return false;
	own->role = InvalidOid;
	pg_write_barrier();
	namestrcpy(&own->name, MyProcPort->user_name);
	pg_write_barrier();
	own->role = MyProc->roleId;
	return true;
}

/* On some majors a process that has gone leaves its pid behind.  It always gives up its latch. */
PGPROC *
ws_find_process(int pid)
{
	for (uint32 i = 0; i < ProcGlobal->allProcCount && pid != 0; i++)
		if (ProcGlobal->allProcs[i].pid == pid && ProcGlobal->allProcs[i].procLatch.owner_pid == pid)
			return &ProcGlobal->allProcs[i];
	return NULL;
}

/* Those that have connected.  A state may be a moment out of date. */
void
ws_visit_background_workers(void (*visit) (int pid, bool says_idle, TimestampTz since))
{
	for (int i = 0; i < MaxBackends && statuses != NULL; i++)
		if (statuses[i].st_procpid != 0 && statuses[i].st_backendType == B_BG_WORKER)
			visit(statuses[i].st_procpid, statuses[i].st_state == STATE_IDLE, statuses[i].st_state_start_timestamp);
}

/* A process that has no client, or a prepared transaction, borrows the name from any client of its role. */
static const char *
role_name(Oid role, const PGPROC *proc)
{
	static NameData name;
	int			first = proc != NULL ? proc - ProcGlobal->allProcs : 0;

	for (int i = 0; i < MaxBackends && role_names != NULL && OidIsValid(role); i++)
	{
		volatile RoleName *known = &role_names[(first + i) % MaxBackends];

		if (known->role != role)
			continue;
		pg_read_barrier();
		strlcpy(NameStr(name), (const char *) NameStr(known->name), sizeof(name));
		pg_read_barrier();
		if (known->role == role)
			return NameStr(name);
	}
	return NULL;
}

/* As pg_stat_activity spells them. */
static const char *
state_name(BackendState state)
{
	switch (state)
	{
#if PG_VERSION_NUM >= 180000
		case STATE_STARTING:
			return "starting";
#endif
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

/* It holds until the next call. */
const char *
ws_client_address(const SockAddr *client)
{
	static char host[NI_MAXHOST];

	if (client->addr.ss_family == AF_UNIX)
		return "local";
	if (client->addr.ss_family != AF_INET && client->addr.ss_family != AF_INET6)
		return NULL;
	if (pg_getnameinfo_all(&client->addr, client->salen, host, sizeof(host), NULL, 0, NI_NUMERICHOST) != 0)
		return NULL;
	clean_ipv6_addr(client->addr.ss_family, host);
	return host;
}

/* The server keeps only so much of a statement, and may stop in the middle of a character. */
static void
mark_if_cut(char *statement)
{
	int			length = strlen(statement);

	if (length < pgstat_track_activity_query_size - 1)
		return;
	while (length > 0 && IS_HIGHBIT_SET(statement[length - 1]))
		length--;
	strcpy(statement + length, CUT_MARK);
}

/* The copy's strings last until the next call. */
static bool
copy_status(int pid, PgBackendStatus *copy)
{
	static char application[NAMEDATALEN];
	static char *statement = NULL;

	if (statement == NULL)
		statement = MemoryContextAllocExtended(TopMemoryContext, pgstat_track_activity_query_size + strlen(CUT_MARK),
											   MCXT_ALLOC_NO_OOM);
	for (int i = 0; i < STATUS_SLOTS && statuses != NULL && statement != NULL; i++)
		for (int attempt = 0; attempt < ATTEMPTS && statuses[i].st_procpid == pid; attempt++)
		{
			int			before;
			int			after;

			pgstat_begin_read_activity(&statuses[i], before);
			memcpy(copy, (const PgBackendStatus *) &statuses[i], sizeof(*copy));
			/* The two pointers never change, and each buffer's last byte stays zero. */
			strlcpy(application, copy->st_appname, sizeof(application));
			strlcpy(statement, copy->st_activity_raw, pgstat_track_activity_query_size);
			pgstat_end_read_activity(&statuses[i], after);
			copy->st_appname = application;
			copy->st_activity_raw = statement;
			if (pgstat_read_activity_complete(before, after) && copy->st_procpid == pid)
				return true;
		}
	return false;
}

/* Raises no error, since the library calls it. */
void
ws_describe_process(waitscope_blocker *process, void *arg)
{
	PgBackendStatus status;

	process->usename = role_name(process->userid, ws_find_process(process->pid));
	if (process->pid == 0)
		process->state = "prepared transaction";
	if (process->pid == 0 || !copy_status(process->pid, &status))
		return;
	process->backend_type = GetBackendTypeDesc(status.st_backendType);
	process->client_addr = ws_client_address(&status.st_clientaddr);
	process->application_name = status.st_appname;
	process->state = state_name(status.st_state);
	mark_if_cut(status.st_activity_raw);
	process->query = ws_query_text ? status.st_activity_raw : NULL;
	if (status.st_xact_start_timestamp != 0)
		process->xact_start_ns = (status.st_xact_start_timestamp + WS_UNIX_TO_POSTGRES_USECS) * 1000;
}

/* A server whose array has another size than we expect raises an error, which must not stop it from starting. */
static void
find_statuses(void)
{
	MemoryContext context = CurrentMemoryContext;

	statuses = NULL;
	PG_TRY();
	{
		bool		found;
		void	   *array = ShmemInitStruct("Backend Status Array", sizeof(PgBackendStatus) * STATUS_SLOTS, &found);

		statuses = found ? array : NULL;
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		FlushErrorState();
	}
	PG_END_TRY();
	if (statuses == NULL)
		ereport(LOG, (errmsg("waitscope cannot read this server's activity, so blockers will lack their statements")));
}

static void
shmem_startup(void)
{
	if (previous_shmem_startup)
		previous_shmem_startup();
	role_names = ShmemAllocNoError(sizeof(RoleName) * MaxBackends);
	if (role_names != NULL)
		memset((RoleName *) role_names, 0, sizeof(RoleName) * MaxBackends);
	find_statuses();
}

#if PG_VERSION_NUM >= 150000
static shmem_request_hook_type previous_shmem_request = NULL;

static void
shmem_request(void)
{
	if (previous_shmem_request)
		previous_shmem_request();
	RequestAddinShmemSpace(sizeof(RoleName) * MaxBackends);
}
#endif

void
ws_processes_init(void)
{
#if PG_VERSION_NUM >= 150000
	previous_shmem_request = shmem_request_hook;
	shmem_request_hook = shmem_request;
#else
	/* MaxBackends is not set yet. */
	RequestAddinShmemSpace(sizeof(RoleName) *
						   (MaxConnections + autovacuum_max_workers + 1 + max_worker_processes + max_wal_senders));
#endif
	previous_shmem_startup = shmem_startup_hook;
	shmem_startup_hook = shmem_startup;
}
