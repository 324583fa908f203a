/*
 * settings.c
 *	  The waitscope.* settings.
 */
#include "postgres.h"

#include <limits.h>

#include "access/parallel.h"
#include "datatype/timestamp.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "extension.h"

#define MB 1024					/* in kB */

int			ws_capture = WAITSCOPE_LEVEL_OFF;
bool		ws_capture_is_chosen = false;
int			ws_source_setting = WS_SOURCE_AUTO;
bool		ws_monotonic_clock = false;
int			ws_ring_kb = MB;
int			ws_max_memory_kb = -1;
char	   *ws_directory = NULL;
int			ws_max_queries = 5000;
bool		ws_query_text = true;
int			ws_log_min_duration = -1;
int			ws_keep_slow = 100;
int			ws_blockers_after = 100;
int			ws_history_seconds = 3600;
int			ws_retention_seconds = 30 * SECS_PER_DAY;
int			ws_max_disk_mb = 1024;
char	   *ws_history_directory = NULL;

#define PROPOSAL	"pg_wait_event_tracing"

static const struct config_enum_entry capture_options[] = {
	{"off", WAITSCOPE_LEVEL_OFF, false},
	{"stats", WAITSCOPE_LEVEL_STATS, false},
	{"trace", WAITSCOPE_LEVEL_TRACE, false},
	{NULL, 0, false}
};

static const struct config_enum_entry source_options[] = {
	{"auto", WS_SOURCE_AUTO, false},
	{"hooks", WS_SOURCE_HOOKS, false},
	{"calls", WS_SOURCE_CALLS, false},
	{NULL, 0, false}
};

/* Only notes where the value comes from.  A rollback or a RESET does not come this way. */
static bool
check_capture(int *level, void **extra, GucSource source)
{
	if (source >= PGC_S_DATABASE && source != PGC_S_TEST)
		ws_capture_is_chosen = true;
	return true;
}

static bool
check_max_memory(int *kb, void **extra, GucSource source)
{
	if (*kb == -1 || *kb >= MB)
		return true;
	GUC_check_errdetail("It must be at least 1MB, or -1 to choose by the free space.");
	return false;
}

/* A bare number of days would be taken for seconds, and remove all that is kept. */
static bool
check_retention(int *seconds, void **extra, GucSource source)
{
	if (*seconds == 0 || *seconds >= SECS_PER_HOUR)
		return true;
	GUC_check_errdetail("It must be at least 1h, or 0 to keep nothing on disk.");
	GUC_check_errhint("Give a unit, as in '30d'.");
	return false;
}

/* Only the postmaster speaks of the configuration file, or each reload would warn every client. */
static bool
check_proposals_setting(char **value, void **extra, GucSource source)
{
	if (**value != '\0' && (source > PGC_S_ARGV || !IsUnderPostmaster) && !IsParallelWorker())
		ereport(WARNING,
				(errmsg("\"%s.capture\" has no effect on waitscope", PROPOSAL),
				 errhint("Set \"waitscope.capture\" instead. It takes the same values.")));
	return true;
}

/* A setting that nobody has defined is accepted in silence.  If the proposal's own module is there, it is theirs. */
static void
define_proposals_setting(void)
{
	static char *unused = NULL;

	if (strstr(shared_preload_libraries_string, PROPOSAL) == NULL)
		DefineCustomStringVariable(PROPOSAL ".capture", "Has no effect. See waitscope.capture.", NULL, &unused, "",
								   PGC_USERSET, GUC_NO_SHOW_ALL | GUC_NOT_IN_SAMPLE, check_proposals_setting, NULL, NULL);
}

void
ws_define_settings(WsAssignHooks assign)
{
	DefineCustomEnumVariable("waitscope.capture",
							 "Selects what is recorded of this process's waits.",
							 "\"stats\" keeps counts, times and histograms; \"trace\" also keeps each wait in a ring.",
							 &ws_capture, ws_capture, capture_options,
							 PGC_SUSET, 0, check_capture, assign.capture, NULL);
	DefineCustomEnumVariable("waitscope.source",
							 "Selects how waits are noticed.",
							 "\"hooks\" needs a patched server; \"calls\" wraps the server's calls to the C library.",
							 &ws_source_setting, ws_source_setting, source_options,
							 PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("waitscope.monotonic_clock",
							 "Times waits with CLOCK_MONOTONIC even where the kernel trusts the cycle counter.",
							 NULL,
							 &ws_monotonic_clock, ws_monotonic_clock,
							 PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("waitscope.ring_size",
							"Sets the size of each tracing process's ring.",
							"A record takes 32 bytes.",
							&ws_ring_kb, ws_ring_kb, 8, 32 * MB,
							PGC_POSTMASTER, GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomIntVariable("waitscope.max_memory",
							"Sets the most memory that waitscope's segment may hold.",
							"-1 is 256MB, or more if max_connections needs it, within a quarter of the directory's free space.",
							&ws_max_memory_kb, ws_max_memory_kb, -1, 64 * 1024 * MB,
							PGC_POSTMASTER, GUC_UNIT_KB, check_max_memory, NULL, NULL);
	DefineCustomStringVariable("waitscope.directory",
							   "Sets the directory for waitscope's segment.",
							   "It must be on tmpfs.",
							   &ws_directory, "/dev/shm",
							   PGC_POSTMASTER, GUC_SUPERUSER_ONLY, NULL, NULL, NULL);
	DefineCustomIntVariable("waitscope.max_queries",
							"Sets how many queries have totals of their own.",
							"Past that, the lightest are folded into one row.",
							&ws_max_queries, ws_max_queries, 1, 1000000,
							PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("waitscope.query_text",
							 "Stores the text of statements, without literals and comments.",
							 NULL,
							 &ws_query_text, ws_query_text,
							 PGC_SUSET, 0, NULL, assign.query_text, NULL);
	DefineCustomIntVariable("waitscope.log_min_duration",
							"Logs the waits of each execution that takes at least this long.",
							"-1 turns this off. It needs waitscope.capture.",
							&ws_log_min_duration, ws_log_min_duration, -1, INT_MAX,
							PGC_SUSET, GUC_UNIT_MS, NULL, assign.log_min_duration, NULL);
	DefineCustomIntVariable("waitscope.keep_slow",
							"Keeps each execution that takes at least this long in the history.",
							"So is one that takes over 1ms and ten times its query's median. -1 keeps none.",
							&ws_keep_slow, ws_keep_slow, -1, INT_MAX,
							PGC_SUSET, GUC_UNIT_MS, NULL, assign.keep_slow, NULL);
	DefineCustomIntVariable("waitscope.blockers_after",
							"Records the blockers once an execution has waited for locks this long in all.",
							"-1 turns this off.",
							&ws_blockers_after, ws_blockers_after, -1, INT_MAX,
							PGC_SIGHUP, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable("waitscope.history",
							"Sets how much load history is kept in memory.",
							"0 keeps none, and writes none to disk.",
							&ws_history_seconds, ws_history_seconds, 0, 7 * 24 * 3600,
							PGC_POSTMASTER, GUC_UNIT_S, NULL, NULL, NULL);
	DefineCustomIntVariable("waitscope.retention",
							"Sets how long history is kept on disk.",
							"0 writes nothing, and removes what is there.",
							&ws_retention_seconds, ws_retention_seconds, 0, 3660 * SECS_PER_DAY,
							PGC_SIGHUP, GUC_UNIT_S, check_retention, NULL, NULL);
	DefineCustomIntVariable("waitscope.max_disk",
							"Sets the most that history may take on disk.",
							"Past that, the oldest is removed.",
							&ws_max_disk_mb, ws_max_disk_mb, 1, INT_MAX,
							PGC_SIGHUP, GUC_UNIT_MB, NULL, NULL, NULL);
	DefineCustomStringVariable("waitscope.history_directory",
							   "Sets the directory for history on disk.",
							   "A relative path is in the data directory. Base backups skip the default.",
							   &ws_history_directory, "pg_stat_tmp/waitscope.history",
							   PGC_POSTMASTER, GUC_SUPERUSER_ONLY, NULL, NULL, NULL);
	define_proposals_setting();

#if PG_VERSION_NUM >= 150000
	MarkGUCPrefixReserved("waitscope");
#else
	EmitWarningsOnPlaceholders("waitscope");
#endif
}
