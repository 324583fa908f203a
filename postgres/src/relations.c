/*
 * relations.c
 *	  Looking up the names of relations.
 *
 * Only a process that is connected to a database can read its catalog, and no
 * client's may be borrowed for that.  So the worker starts a short-lived one
 * for each batch of keys that the library wants named, one at a time.
 *
 * DROP DATABASE and CREATE DATABASE fail if they find another process in
 * their database.  They first lock it, though, and this one holds a lock on it
 * from before it can be found until after.  So they wait a moment instead.
 */
#include "postgres.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/pg_class.h"
#include "catalog/pg_database.h"
#include "catalog/pg_tablespace.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/relmapper.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "extension.h"

#if PG_VERSION_NUM < 160000
#define RelationMapFilenumberToOid RelationMapFilenodeToOid
#endif

#define MAX_KEYS		1024
#define PAUSE_MS		50
/* It gives up after this long, whatever it waits for. */
#define DEADLINE_MS		2000
#define MAIN_FUNCTION	"waitscope_names_main"

/* From the worker to the process that it starts.  Each key stands for itself, so a torn batch does no harm. */
typedef struct Batch
{
	size_t		count;
	waitscope_relation_key keys[MAX_KEYS];
} Batch;

static Batch *batch = MAP_FAILED;

PGDLLEXPORT void waitscope_names_main(Datum arg);

void
ws_relations_init(void)
{
	batch = mmap(NULL, sizeof(Batch), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

bool
ws_is_naming_process(void)
{
	return MyBgworkerEntry != NULL && strcmp(MyBgworkerEntry->bgw_function_name, MAIN_FUNCTION) == 0;
}

/* For the worker.  With no slot free, the library asks again later. */
void
ws_name_relations(waitscope_monitor *monitor)
{
	static BackgroundWorkerHandle *running = NULL;
	static TimestampTz looked_at = 0;
	TimestampTz now = GetCurrentTimestamp();
	BackgroundWorker worker = {
		.bgw_name = "waitscope names",
		.bgw_type = "waitscope names",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_ConsistentState,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "waitscope",
		.bgw_function_name = MAIN_FUNCTION,
	};
	MemoryContext caller;
	pid_t		pid;
	uint32		database;

	if (batch == MAP_FAILED || (now >= looked_at && !TimestampDifferenceExceeds(looked_at, now, PAUSE_MS)))
		return;
	looked_at = now;
	if (running != NULL)
	{
		if (GetBackgroundWorkerPid(running, &pid) != BGWH_STOPPED)
			return;
		pfree(running);
		running = NULL;
	}
	if (waitscope_monitor_next_relations(monitor, MAX_KEYS, batch->keys, &batch->count, &database) != WAITSCOPE_OK)
		return;
	worker.bgw_main_arg = ObjectIdGetDatum(database);
	caller = MemoryContextSwitchTo(TopMemoryContext);
	RegisterDynamicBackgroundWorker(&worker, &running);
	MemoryContextSwitchTo(caller);
}

/* Any version will do: the relation may be uncommitted, or have been dropped or given another file since. */
static bool
find_class_row(Oid index, ScanKey keys, int count, FormData_pg_class *row)
{
	Relation	catalog = table_open(RelationRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, index, true, SnapshotAny, count, keys);
	HeapTuple	tuple;
	bool		is_found = false;

	for (; (tuple = systable_getnext(scan)) != NULL; is_found = true)
		memcpy(row, GETSTRUCT(tuple), CLASS_TUPLE_SIZE);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return is_found;
}

static bool
find_by_oid(Oid relation, FormData_pg_class *row)
{
	ScanKeyData key;

	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relation));
	return find_class_row(ClassOidIndexId, &key, 1, row);
}

static Oid
relation_of_file(Oid tablespace, Oid file)
{
	Oid			mapped = InvalidOid;
	ScanKeyData keys[2];
	FormData_pg_class row;

	if (tablespace == GLOBALTABLESPACE_OID || tablespace == MyDatabaseTableSpace)
		mapped = RelationMapFilenumberToOid(file, tablespace == GLOBALTABLESPACE_OID);
	ScanKeyInit(&keys[0], Anum_pg_class_reltablespace, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(tablespace == MyDatabaseTableSpace ? InvalidOid : tablespace));
	ScanKeyInit(&keys[1], Anum_pg_class_relfilenode, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(file));
	if (OidIsValid(mapped))
		return mapped;
	/* A relation's first file has its OID, even when the row that said so has been pruned. */
	if (!find_class_row(ClassTblspcRelfilenodeIndexId, keys, 2, &row) && !find_by_oid(file, &row))
		return InvalidOid;
	/* VACUUM FULL and its like fill the file under a passing name. */
	return OidIsValid(row.relrewrite) ? row.relrewrite : row.oid;
}

/* In UTF-8 and with its schema, or NULL. */
static const char *
name_of_relation(Oid relation)
{
	FormData_pg_class row;
	const char *name;
	int			length;

	if (!find_by_oid(relation, &row))
		return NULL;
	name = get_rel_name(relation);
	name = name != NULL ? quote_qualified_identifier(get_namespace_name(get_rel_namespace(relation)), name) :
		quote_qualified_identifier(get_namespace_name(row.relnamespace), NameStr(row.relname));
	length = strlen(name);
	name = ws_to_utf8(name, &length);
	return pnstrdup(name, length);
}

static void
name_batch(void)
{
	static waitscope_relation_name names[MAX_KEYS];
	const char *database = get_database_name(MyDatabaseId);
	size_t		count = 0;

	for (size_t i = 0; i < Min(batch->count, MAX_KEYS); i++)
	{
		waitscope_relation_key key = ((volatile Batch *) batch)->keys[i];
		waitscope_relation_name name = {.key = key,.datname = OidIsValid(key.dbid) ? database : NULL};

		CHECK_FOR_INTERRUPTS();
		if (OidIsValid(key.dbid) && key.dbid != MyDatabaseId)
			continue;
		name.relation = OidIsValid(key.tablespace) ? relation_of_file(key.tablespace, key.number) : key.number;
		name.relname = OidIsValid(name.relation) ? name_of_relation(name.relation) : NULL;
		if (name.relname != NULL || !OidIsValid(key.number))
			names[count++] = name;
	}
	ws_check(waitscope_segment_name_relations(ws_segment, names, count));
}

static void
give_up(void)
{
	kill(MyProcPid, SIGTERM);
}

static void
leave_database(int code, Datum arg)
{
	MyProc->databaseId = InvalidOid;
	LockReleaseSession(DEFAULT_LOCKMETHOD);
}

/* A database that has gone, or a catalog that is locked, is nothing for the postmaster to log. */
static void
exit_quietly(int code, Datum arg)
{
	_exit(0);
}

void
waitscope_names_main(Datum arg)
{
	Oid			database = DatumGetObjectId(arg);
	LOCKTAG		tag;

	if (log_min_messages > DEBUG1)
		SetConfigOption("log_min_messages", "panic", PGC_SUSET, PGC_S_OVERRIDE);
	on_proc_exit(exit_quietly, 0);
	before_shmem_exit(leave_database, 0);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	enable_timeout_after(RegisterTimeout(USER_TIMEOUT, give_up), DEADLINE_MS);

	SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, database, 0);
	if (LockAcquire(&tag, RowExclusiveLock, true, true) == LOCKACQUIRE_NOT_AVAIL)
		return;
	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
	StartTransactionCommand();
	/* A snapshot keeps the rows that are read from being vacuumed away meanwhile. */
	PushActiveSnapshot(GetCatalogSnapshot(RelationRelationId));
	name_batch();
	PopActiveSnapshot();
	CommitTransactionCommand();
	pgstat_report_stat(true);
}
