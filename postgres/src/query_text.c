/*
 * query_text.c
 *	  Giving a new query its row and its text.
 */
#include "postgres.h"

#include "statements.h"

pg_noinline void
ws_add_query(const char *source, int location, int length)
{
	if (source == NULL)
	{
		waitscope_execution_add_query(ws_writer, NULL, 0);
		return;
	}
	/* One message may hold thousands of statements, so do not measure it all. */
	if (location < 0)
		location = length = 0;
	length = length > 0 ? strnlen(source + location, length) : strlen(source + location);
	source = ws_to_utf8(source + location, &length);
	waitscope_execution_add_query(ws_writer, source, length);
}
