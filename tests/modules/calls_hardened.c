/*
 * Puts the process that loads it under a policy that forbids making pages
 * writable, as a hardened service's may.
 */
#include "postgres.h"

#include "fmgr.h"

#include "../../ctests/calls/forbid_mprotect.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void);

void
_PG_init(void)
{
	if (!forbid_mprotect())
		elog(ERROR, "could not install the seccomp filter: %m");
}
