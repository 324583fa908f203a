/*
 * A writer is stopped after each store of an operation in turn, in a fresh segment each time: once to go
 * on, and once to be killed. The clock is frozen and each wait lasts 1 ms, so every number is known.
 */
#include <sys/stat.h>

#include "fake_clock.h"
#include "stepper.h"
#include "support.h"

#define SLOTS 5
#define QUERIES 10
#define RING_RECORDS 256
/* So many executions earn a query a lane, and a session has so many. */
#define LANE_PRICE 32
#define LANES 16

/* What readers show. */
struct counts {
    int64_t totals, own, traced, executions, query_calls;
};

/* The victim's own account. While it is inside a call, each count may be as before it or as after it. */
static volatile struct {
    struct counts before, after;
    uint64_t session;
} *account;

static waitscope_writer *writer, *bystander;
static uint64_t bystanders_session;
/* The hooks take their short path only with the processor's counter, whose durations cannot be foretold. */
static bool uses_counter;

static void settle_account(void) {
    account->before = account->after;
}

static void expect_a_wait(void) {
    account->after.totals++;
    account->after.own++;
    account->after.traced++;
}

static void wait_for(uint32_t event) {
    OK(waitscope_writer_begin(writer, event));
    advance_clocks(MS);
    expect_a_wait();
    OK(waitscope_writer_end(writer));
    settle_account();
    advance_clocks(MS);
}

static void execute(int64_t queryid) {
    start_query(writer, queryid);
    wait_for(READ);
    account->after.executions++;
    account->after.query_calls++;
    OK(waitscope_execution_end(writer, WAITSCOPE_OUTCOME_OK));
    settle_account();
}

static void attach_at(uint32_t level) {
    account->after.own = account->after.traced = 0;
    settle_account();
    writer = open_writer("worker", level);
}

static void work(void) {
    wait_for(READ);
    wait_for(WRITE);
    wait_for(READ);
}

/* Whoever takes it first after a death repairs what was left half done. */
static void take_the_lock(void) {
    GIVES(NO_SUCH_SESSION, waitscope_segment_reset(segment, UINT64_MAX));
}

/* The operations, and what comes before them */

static void nothing(void) {
}

static void attach(void) {
    attach_at(WAITSCOPE_LEVEL_TRACE);
    account->session = session_of(writer);
}

static void attach_and_work(void) {
    attach();
    work();
}

static void work_without_a_ring(void) {
    attach_at(WAITSCOPE_LEVEL_STATS);
    work();
    wait_for(ROW_LOCK);
}

static void detach(void) {
    OK(waitscope_writer_close(writer));
}

static void fill_with_orphans(void) {
    for (int orphan = 1; orphan < SLOTS; orphan++) {
        attach_at(WAITSCOPE_LEVEL_TRACE);
        work();
        detach();
    }
}

static void wrap_the_ring(void) {
    attach();
    describe_row_locks(writer);
    /* A longest wait that the later ones do not beat, so that each run makes the same stores. */
    OK(waitscope_writer_begin(writer, READ));
    usleep(uses_counter ? 2000 : 0);
    advance_clocks(MS);
    expect_a_wait();
    OK(waitscope_writer_end(writer));
    for (int wait = 1; wait < 2 * RING_RECORDS - 1; wait++)
        wait_for(READ);
}

static void record_plainly(void) {
    for (int wait = 0; wait < 3; wait++)
        wait_for(READ);
}

static void record_in_every_way(void) {
    work();
    wait_for(ROW_LOCK);

    OK(waitscope_writer_begin(writer, WRITE));
    advance_clocks(MS);
    expect_a_wait();
    OK(waitscope_writer_pause(writer));
    OK(waitscope_writer_resume(writer, WRITE));
    OK(waitscope_writer_end(writer));
    settle_account();
    execute(1);
}

static void trace_the_bystander(void) {
    OK(waitscope_segment_start_trace(segment, bystanders_session, SECOND));
    OK(waitscope_segment_stop_trace(segment, bystanders_session));
}

static void attach_and_get_an_offer(void) {
    attach_at(WAITSCOPE_LEVEL_STATS);
    OK(waitscope_segment_start_trace(segment, session_of(writer), SECOND));
    account->session = session_of(writer);
}

static void reset_own(void) {
    account->after.own = 0;
    OK(waitscope_segment_reset(segment, account->session));
    settle_account();
    advance_clocks(MS);
    wait_for(READ);
}

static void reset_own_twice(void) {
    reset_own();
    reset_own();
}

static void fill_the_queries(void) {
    attach();
    for (int64_t queryid = 1; queryid <= QUERIES + 2; queryid++)
        execute(queryid);
}

/* While the lock is not to be had, a new query's execution goes straight to the "other" row. */
static void spill_an_execution(void) {
    pid_t holder = IN_CHILD(stop_after_steps(3, false); take_the_lock());

    CHECK(has_stopped(holder));
    int64_t folded = info("queries_folded");
    execute(50);
    CHECK(info("queries_folded") == folded + 1 && kill(holder, SIGCONT) == 0);
    join(holder);
}

static void fill_the_queries_and_spill_one(void) {
    fill_the_queries();
    spill_an_execution();
    CHECK_EQUAL(info("lock_sleeps"), 0);
}

static void evict(void) {
    execute(100);
}

static void repeat(int64_t queryid, int times) {
    while (times-- > 0)
        execute(queryid);
}

static void earn_a_lane(void) {
    attach_at(WAITSCOPE_LEVEL_STATS);
    repeat(1, LANE_PRICE);
}

/* The first takes the lane, the second gives its event a tally there, and the third touches nothing else. */
static void take_a_lane(void) {
    repeat(1, 3);
}

static void fill_a_lane(void) {
    earn_a_lane();
    repeat(1, 5);
}

static void earn_a_lane_when_all_are_taken(void) {
    attach_at(WAITSCOPE_LEVEL_STATS);
    for (int64_t queryid = 2; queryid < 2 + LANES; queryid++)
        repeat(queryid, LANE_PRICE + 5);
    /* Rare queries evict their rows while the lanes rest, so the one that is folded goes to the "other" row. */
    for (int rare = 0; rare < 1600; rare++)
        execute(1000 + 2 * rare);
    repeat(1, LANE_PRICE);
}

static void reset_all(void) {
    account->after = (struct counts){.traced = account->after.traced};
    OK(waitscope_segment_reset_all(segment));
    settle_account();
    advance_clocks(MS);
    wait_for(WRITE);
}

static void leave_dead_sessions(void) {
    for (int dead = 0; dead < 2; dead++)
        join(IN_CHILD(work_without_a_ring()));
}

static void fold(void) {
    sweep();
}

static void die_in_mid_fold(void) {
    pid_t child = IN_CHILD(work_without_a_ring(); stop_after_steps(25, false); detach());

    CHECK(has_stopped(child));
    GIVES(BUSY, waitscope_segment_reset(segment, UINT64_MAX));
    kill_9(child);
}

/* The checks */

static int64_t traced_waits(uint64_t session) {
    waitscope_record records[RING_RECORDS + 1];
    waitscope_cursor *cursor;
    size_t read;
    uint64_t lost, last_start = 0;

    OK(waitscope_cursor_open(reader, session, &cursor));
    OK(waitscope_cursor_read(cursor, LENGTH(records), records, &read, &lost));
    OK(waitscope_cursor_close(cursor));
    /* Only waits are ever overwritten here, and only when the ring is full. */
    CHECK(lost == 0 || read >= RING_RECORDS - 1);
    int64_t waits = lost;
    for (size_t at = 0; at < read; at++) {
        if (records[at].kind != WAITSCOPE_RECORD_WAIT)
            continue;
        CHECK(records[at].ticks > last_start);
        CHECK(uses_counter || records[at].duration_ns == MS);
        last_start = records[at].ticks;
        waits++;
    }
    return waits;
}

#define CHECK_ACCOUNT(field) \
    CHECK_EQUAL(seen.field, seen.field == account->after.field ? seen.field : account->before.field)

static struct counts read_and_check(void) {
    /* The account leaves out the library's own waits for its lock. They take no time, since the clocks stand. */
    int64_t sleeps = sum("calls", FROM(WAITS, .where = "wait_event", .is = "0x0700ffff"));
    struct counts seen = {
        .totals = total_calls() - sleeps,
        .executions = total_executions(),
        .query_calls = sum("calls", FROM(QUERY_WAITS)) - sleeps,
    };

    CHECK_ACCOUNT(totals);
    CHECK_ACCOUNT(executions);
    CHECK_ACCOUNT(query_calls);
    if (!uses_counter)
        CHECK_EQUAL(sum("total_ms", FROM(WAITS)), seen.totals * MS);
    if (account->session != 0) {
        seen.own = session_calls(account->session);
        seen.traced = traced_waits(account->session);
        CHECK_ACCOUNT(own);
        CHECK_ACCOUNT(traced);
    }
    return seen;
}

static void check_same(struct counts seen, struct counts earlier) {
    CHECK_EQUAL(seen.totals, earlier.totals);
    CHECK_EQUAL(seen.executions, earlier.executions);
    CHECK_EQUAL(seen.query_calls, earlier.query_calls);
}

/* Takes every slot, ring and query row, and gives the memory that the segment then holds. */
static int64_t use_everything(struct counts seen) {
    waitscope_writer *writers[SLOTS], *one_more;
    struct stat file;

    account->session = 0;
    account->before = account->after = seen;
    take_the_lock();
    check_same(read_and_check(), seen);

    /* A session that was there all along still counts, and finds each query that has a row. */
    writer = bystander;
    advance_clocks(MS);
    spill_an_execution();
    FOR_ROWS (rows, FROM(QUERY_WAITS, .where = "wait_event", .is = "CPU*")) {
        if (number_of(rows, "queryid") != 0) {
            OK(waitscope_execution_identify(writer, number_of(rows, "queryid"), 5, 10, false));
            execute(number_of(rows, "queryid"));
        }
    }
    seen = read_and_check();
    /* Its fold takes the number of any that was cut short, and must commit none of that one's work. */
    detach();
    check_same(read_and_check(), seen);
    sweep();
    check_same(read_and_check(), seen);
    CHECK_EQUAL(count(FROM(SESSIONS)), 0);

    for (int slot = 0; slot < SLOTS; slot++) {
        writer = writers[slot] = open_writer("worker", WAITSCOPE_LEVEL_TRACE);
        for (int query = 0; query < 3; query++)
            execute(200 + 3 * slot + query);
    }
    GIVES(FULL, try_open_writer("worker", &one_more));
    CHECK_EQUAL(sum("calls", FROM(SESSION_WAITS)), 3 * SLOTS);
    /* Each query has a row, and so has the sum of the evicted. */
    CHECK_EQUAL(count(FROM(QUERY_WAITS, .where = "wait_event", .is = "CPU*")), QUERIES + 1);
    for (int slot = 0; slot < SLOTS; slot++)
        OK(waitscope_writer_close(writers[slot]));
    read_and_check();

    CHECK(stat(segment_path, &file) == 0);
    CHECK_EQUAL(file.st_size, info("memory_bytes"));
    return file.st_size;
}

/* A session that has left, so that the totals hold something, and one that stays throughout. */
static void set_the_scene(void) {
    /* The counter is calibrated against a clock that must be running. */
    uses_counter ? thaw_clocks() : freeze_clocks();
    CREATE_SEGMENT(.max_bytes = 2 * MIB, .ring_bytes = 32 * RING_RECORDS, .max_sessions = SLOTS,
                   .max_queries = QUERIES, .flags = uses_counter ? 0 : WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    freeze_clocks();
    account->after = (struct counts){0};
    account->session = 0;
    attach_at(WAITSCOPE_LEVEL_STATS);
    work();
    detach();
    attach_at(WAITSCOPE_LEVEL_STATS);
    work();
    bystander = writer;
    bystanders_session = session_of(writer);
}

/* Another writer is let in or turned away, and is not left waiting. Says whether the lock was held. */
static bool is_turned_away(void) {
    waitscope_writer *visitor;
    waitscope_status status = try_open_writer("visitor", &visitor);

    if (status == WAITSCOPE_BUSY)
        return true;
    OK(status);
    OK(waitscope_writer_close(visitor));
    return false;
}

static void at_every_step(void (*prepare)(void), void (*operate)(void), bool takes_the_lock) {
    int64_t memory = 0;
    int steps = 0, locked_steps = 0;

    account = shared_memory(sizeof *account);
    for (int trial = 0;; trial++) {
        int step = trial / 2 + 1;
        bool is_killed = trial % 2;

        snprintf(circumstances, sizeof circumstances, "%s at %d", is_killed ? "killed" : "stopped", step);
        set_the_scene();
        pid_t victim = IN_CHILD(prepare(); stop_after_steps(step, uses_counter); operate(); stop_now());
        CHECK(has_stopped(victim));
        struct counts stopped = read_and_check(), ended;

        if (is_killed) {
            kill_9(victim);
            ended = read_and_check();
            /* A paused wait counts once it cannot resume. */
            CHECK_BETWEEN(ended.totals, stopped.totals, stopped.totals + 1);
            CHECK_EQUAL(count(FROM(SESSIONS, .where = "state", .is = "live")), 1);
        } else {
            locked_steps += is_turned_away();
            check_same(read_and_check(), stopped);
            CHECK(kill(victim, SIGCONT) == 0);
            /* If this was the stop at the end, there are no more steps. */
            if (!has_stopped(victim))
                break;
            steps = step;
            ended = read_and_check();
            CHECK_EQUAL(ended.totals, account->after.totals);
            kill_9(victim);
        }
        int64_t held = use_everything(ended);
        memory = memory ? memory : held;
        CHECK_EQUAL(held, memory);
        remove_segment();
    }
    CHECK(steps >= 10);
    CHECK_EQUAL(locked_steps > 0, takes_the_lock);
    printf("%d steps, %d with the lock held\n", steps, locked_steps);
}

static void attaching_to_a_new_slot(void) {
    at_every_step(nothing, attach, true);
}

static void attaching_to_an_orphans_slot(void) {
    at_every_step(fill_with_orphans, attach, true);
}

static void recording_on_the_short_path(void) {
    uses_counter = true;
    CREATE_SEGMENT();
    need(strcmp(text("clock", FROM(INFO)), "tsc") == 0, "a kernel that trusts the processor's counter");
    remove_segment();
    at_every_step(wrap_the_ring, record_plainly, false);
}

static void recording_on_the_long_paths(void) {
    at_every_step(wrap_the_ring, record_in_every_way, true);
}

static void resetting_a_session(void) {
    at_every_step(attach_and_work, reset_own_twice, true);
}

static void resetting_everything(void) {
    at_every_step(fill_the_queries_and_spill_one, reset_all, true);
}

static void tracing_another_session(void) {
    at_every_step(nothing, trace_the_bystander, true);
}

static void taking_up_a_ring_that_was_offered(void) {
    at_every_step(attach_and_get_an_offer, work, false);
}

static void evicting_a_query(void) {
    at_every_step(fill_the_queries, evict, true);
}

static void taking_a_lane_and_adding_to_it(void) {
    at_every_step(earn_a_lane, take_a_lane, false);
}

static void folding_a_lane_for_another_query(void) {
    at_every_step(earn_a_lane_when_all_are_taken, take_a_lane, true);
}

static void detaching_with_a_lane(void) {
    at_every_step(fill_a_lane, detach, true);
}

static void folding_the_dead(void) {
    at_every_step(leave_dead_sessions, fold, true);
}

static void repairing_a_fold_that_was_cut_short(void) {
    at_every_step(die_in_mid_fold, fold, true);
}

static void detaching_with_a_ring(void) {
    at_every_step(attach_and_work, detach, true);
}

static void detaching_without_a_ring(void) {
    at_every_step(work_without_a_ring, detach, true);
}

/* With the real clock, so that the wait for the lock is real. */
static void a_stopped_holder_of_the_lock_delays_only_the_first_to_come(void) {
    CREATE_SEGMENT(.flags = WAITSCOPE_SEGMENT_MONOTONIC_CLOCK);
    pid_t holder = IN_CHILD(stop_after_steps(10, false); open_writer("holder", WAITSCOPE_LEVEL_STATS));
    CHECK(has_stopped(holder));

    int64_t start = true_time();
    CHECK(is_turned_away());
    CHECK_BETWEEN(true_time() - start, SECOND * 9 / 10, 10 * SECOND);
    start = true_time();
    for (int visitor = 0; visitor < 20; visitor++)
        CHECK(is_turned_away());
    CHECK_BETWEEN(true_time() - start, 0, 10 * SECOND);
    CHECK_EQUAL(info("sessions_refused"), 21);
    CHECK_EQUAL(info("lock_timeouts"), 21);

    CHECK(kill(holder, SIGCONT) == 0);
    join(holder);
    CHECK(!is_turned_away());
}

MAIN(TEST(attaching_to_a_new_slot),
     TEST(attaching_to_an_orphans_slot),
     TEST(recording_on_the_short_path),
     TEST(recording_on_the_long_paths),
     TEST(resetting_a_session),
     TEST(resetting_everything),
     TEST(tracing_another_session),
     TEST(taking_up_a_ring_that_was_offered),
     TEST(evicting_a_query),
     TEST(taking_a_lane_and_adding_to_it),
     TEST(folding_a_lane_for_another_query),
     TEST(detaching_with_a_lane),
     TEST(folding_the_dead),
     TEST(repairing_a_fold_that_was_cut_short),
     TEST(detaching_with_a_ring),
     TEST(detaching_without_a_ring),
     TEST(a_stopped_holder_of_the_lock_delays_only_the_first_to_come))
