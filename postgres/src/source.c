/*
 * source.c
 *	  Where waits come from: a patched server's hooks, or wrapped libc calls.
 *
 * With either, the calls on files are wrapped, to know each wait's relation.
 */
#include "postgres.h"

#include <dlfcn.h>
#include <sys/epoll.h>

#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/wait_event.h"

#include "extension.h"

bool		ws_source_is_calls = false;

static bool can_wrap = false;

/* The pointers that consumers chain on, or NULL if there is no source. */
static waitscope_hook *begin_pointer = NULL;
static waitscope_hook *end_pointer = NULL;

/* Waits that make several calls.  Their numbers differ between versions. */
static const char *const multi_call_names[] = {
	"WalInitWrite", "RelationMapReplace", "VersionFileSync", "TwophaseFileWrite"
};
static uint32 multi_call_events[lengthof(multi_call_names)];
static size_t multi_call_count = 0;

/* A symbol of the server itself: another library may export the same name. */
static void *
server_symbol(const char *name)
{
	void	   *symbol = dlsym(RTLD_DEFAULT, name);
	Dl_info		found;
	Dl_info		server;

	if (symbol == NULL || !dladdr(symbol, &found) || !dladdr(&my_wait_event_info, &server))
		return NULL;
	return found.dli_fbase == server.dli_fbase ? symbol : NULL;
}

static void
note_multi_call_event(uint32 event, const char *name)
{
	for (size_t i = 0; i < lengthof(multi_call_names); i++)
		if (pg_strcasecmp(name, multi_call_names[i]) == 0 && multi_call_count < lengthof(multi_call_events))
			multi_call_events[multi_call_count++] = event;
}

void
ws_source_init(void)
{
	waitscope_hook *begin = server_symbol("wait_event_begin_hook");
	waitscope_hook *end = server_symbol("wait_event_end_hook");
	bool		has_hooks = begin != NULL && end != NULL;

	if (ws_source_setting == WS_SOURCE_HOOKS && !has_hooks)
	{
		ws_refuse("this server has no wait event hooks; set waitscope.source to \"auto\" or \"calls\"");
		return;
	}
	can_wrap = waitscope_calls_check() == WAITSCOPE_OK;
	if (ws_source_setting == WS_SOURCE_CALLS || !has_hooks)
	{
		if (!can_wrap)
		{
			ws_refuse(waitscope_last_error());
			return;
		}
		ws_source_is_calls = true;
		begin = &waitscope_begin_hook;
		end = &waitscope_end_hook;
		ws_visit_builtin_events(note_multi_call_event);
	}
	if (waitscope_hooks_install(begin, end) != WAITSCOPE_OK)
	{
		ws_refuse(waitscope_last_error());
		return;
	}
	begin_pointer = begin;
	end_pointer = end;
	ws_source_name = ws_source_is_calls ? "calls" : "hooks";
}

/* Adds another consumer to the source, which must have started. */
void
ws_source_chain(waitscope_hook begin, waitscope_hook end,
				waitscope_hook *previous_begin, waitscope_hook *previous_end)
{
	*previous_begin = *begin_pointer;
	*previous_end = *end_pointer;
	*begin_pointer = begin;
	*end_pointer = end;
}

/* Takes it off again, unless another has chained on it since. */
bool
ws_source_unchain(waitscope_hook begin, waitscope_hook end,
				  waitscope_hook previous_begin, waitscope_hook previous_end)
{
	if (*begin_pointer != begin || *end_pointer != end)
		return false;
	*begin_pointer = previous_begin;
	*end_pointer = previous_end;
	return true;
}

/* The server's only epoll sets are its wait event sets. */
static bool
drain_follows(const void *epoll_events, int count)
{
	const struct epoll_event *events = epoll_events;

	/* There is at least one. */
	while (((const WaitEvent *) events->data.ptr)->events != WL_LATCH_SET)
	{
		if (--count == 0)
			return false;
		events++;
	}
	return true;
}

static bool
will_sleep_again(void)
{
	return MyLatch != NULL && MyLatch->maybe_sleeping && !MyLatch->is_set;
}

/*
 * Makes this process's waits fire the hooks.  Until then, it runs untouched
 * code.  Raises no error.
 */
bool
ws_source_start(void)
{
	static bool is_wrapped = false;
	static bool has_failed = false;
	waitscope_calls_config config = {
		.size = sizeof(config),
		.wait_event_word = &my_wait_event_info,
		.drain_follows = drain_follows,
		.will_sleep_again = will_sleep_again,
		.multi_call_events = multi_call_events,
		.multi_call_event_count = multi_call_count,
		.flags = WAITSCOPE_CALLS_FOLLOW_FILES | (ws_source_is_calls ? 0 : WAITSCOPE_CALLS_FIRE_NO_HOOKS),
	};

	if (begin_pointer == NULL || has_failed)
		return false;
	if (!is_wrapped && can_wrap && waitscope_calls_wrap(&config) == WAITSCOPE_OK)
	{
		/* The server opens its files again as it needs them, and then they are known. */
		closeAllVfds();
		is_wrapped = true;
	}
	if (is_wrapped || !ws_source_is_calls)
		return true;

	has_failed = true;
	ereport(LOG_SERVER_ONLY,
			(errmsg("waitscope is not collecting in this process: %s", waitscope_last_error())));
	waitscope_segment_set_name(ws_segment, WAITSCOPE_NAME_REASON, 0, "a process could not wrap its calls; see the log");
	return false;
}
