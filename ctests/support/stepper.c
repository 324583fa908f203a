#include <sys/mman.h>
#include <ucontext.h>

#include "stepper.h"
#include "support.h"

#define TRAP_FLAG 0x100

static char *start, *end;
static int steps_left;
static bool counts_every_store;
/* The bytes that the faulting store can reach, as they were before it. */
static char *target, before[64];
static size_t reach;

void stop_now(void) {
    /* At a process's death the kernel marks the mutexes that it holds, if it can write to them. */
    mprotect(start, end - start, PROT_READ | PROT_WRITE);
    raise(SIGSTOP);
}

static void on_store(int signal_number, siginfo_t *fault, void *context) {
    target = fault->si_addr;
    if (target < start || target >= end) {
        signal(signal_number, SIG_DFL);
        return;
    }
    /* The next page may be past the end of the file. */
    reach = 4096 - (uintptr_t) target % 4096;
    reach = reach < sizeof before ? reach : sizeof before;
    memcpy(before, target, reach);
    mprotect(start, end - start, PROT_READ | PROT_WRITE);
    ((ucontext_t *) context)->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
}

static void after_store(int signal_number, siginfo_t *trap, void *context) {
    (void) signal_number, (void) trap;
    ((ucontext_t *) context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
    steps_left -= counts_every_store || memcmp(before, target, reach) != 0;
    if (steps_left == 0)
        stop_now();
    else
        mprotect(start, end - start, PROT_READ);
}

static void find_writable_mapping(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];

    CHECK(maps != NULL);
    do
        CHECK(fgets(line, sizeof line, maps) != NULL);
    while (!strstr(line, segment_path) || !strstr(line, " rw-s "));
    CHECK_EQUAL(sscanf(line, "%p-%p", (void **) &start, (void **) &end), 2);
    fclose(maps);
}

void stop_after_steps(int steps, bool every_store) {
    find_writable_mapping();
    steps_left = steps;
    counts_every_store = every_store;
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_store, .sa_flags = SA_SIGINFO}, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = after_store, .sa_flags = SA_SIGINFO}, NULL);
    CHECK(mprotect(start, end - start, PROT_READ) == 0);
}
