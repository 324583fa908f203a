/* Tells which file's function is first on the hooks that waits come from. */
#include "postgres.h"

#include <dlfcn.h>

#include "executor/executor.h"
#include "fmgr.h"
#include "utils/builtins.h"

#include "waitscope.h"

PG_MODULE_MAGIC;

static const char *
owner(const char *servers_pointer, waitscope_hook wrappers_hook)
{
	waitscope_hook *pointer = dlsym(RTLD_DEFAULT, servers_pointer);
	Dl_info		found;

	if (!dladdr(pointer != NULL ? *pointer : wrappers_hook, &found))
		elog(ERROR, "the hook is not set");
	return last_dir_separator(found.dli_fname) + 1;
}

PG_FUNCTION_INFO_V1(hook_owner);
Datum
hook_owner(PG_FUNCTION_ARGS)
{
	const char *name = owner("wait_event_begin_hook", waitscope_begin_hook);

	if (strcmp(name, owner("wait_event_end_hook", waitscope_end_hook)) != 0)
		elog(ERROR, "the two hooks have different owners");
	PG_RETURN_TEXT_P(cstring_to_text(name));
}

PG_FUNCTION_INFO_V1(executor_is_hooked);
Datum
executor_is_hooked(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(ExecutorStart_hook != NULL);
}
