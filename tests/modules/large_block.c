/* Tells whether malloc maps a large block by itself, as it does until one that large has been freed. */
#include "postgres.h"

#include <unistd.h>

#include "fmgr.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(large_block_is_mapped);
Datum
large_block_is_mapped(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL((uintptr_t) palloc(1536 * 1024) > (uintptr_t) sbrk(0));
}
