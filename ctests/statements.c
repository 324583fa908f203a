/* The hooked writer's statement: its phases, and when the host is asked about a wait. */
#include "support.h"

#define CHECK_PHASE(name) CHECK_EQUAL(statement->phase, WAITSCOPE_PHASE_##name)

enum { QUERY = 7, OTHER_QUERY = 8, DATABASE = 5, ROLE = 10 };

static waitscope_writer *writer;
static waitscope_statement *statement;
/* What the callback says, how often it was asked, and the phase that it last saw. */
static uint32_t answer, questions, phase_when_asked;

static void describe(uint32_t event, waitscope_wait_context *context, void *argument) {
    (void) event, (void) argument;
    context->activity = answer;
    phase_when_asked = context->current->phase;
    questions++;
}

static void start(void) {
    CREATE_SEGMENT();
    writer = open_writer("client", WAITSCOPE_LEVEL_TRACE);
    OK(waitscope_writer_set_context(writer, describe, NULL, 1 << (CLIENT >> 24), WAITSCOPE_CONTEXT_RUNS_STATEMENTS));
    OK(waitscope_hooks_set_writer(writer));
    OK(waitscope_writer_statement(writer, &statement));
}

static void identify(int64_t queryid) {
    if (waitscope_statement_identify(queryid, DATABASE, ROLE, false) == WAITSCOPE_NEW_QUERY)
        OK(waitscope_execution_add_query(writer, NULL, 0));
}

/* Makes a wait, and gives the activity that readers saw it have. */
static const char *wait_for(uint32_t event, uint32_t activity) {
    const char *seen;

    answer = activity;
    waitscope_begin(event);
    seen = text("activity", FROM(SESSIONS));
    waitscope_end(event);
    return seen;
}

static int64_t executions_that_were(const char *outcome) {
    return count(FROM(EXECUTIONS, .session = session_of(writer), .where = "outcome", .is = outcome));
}

static void a_prepared_statement_that_runs_next_is_one_execution(void) {
    start();
    CHECK_PHASE(BETWEEN);
    identify(QUERY);
    CHECK_PHASE(NAMED);
    CHECK(statement->queryid == QUERY && statement->userid == ROLE);
    waitscope_statement_complete(WAITSCOPE_OUTCOME_PREPARED);
    CHECK_PHASE(PREPARED);
    waitscope_statement_run();
    CHECK_PHASE(RUNNING);
    waitscope_statement_complete(WAITSCOPE_OUTCOME_OK);
    CHECK_PHASE(SUCCEEDED);
    CHECK_TEXT(wait_for(WRITE, WAITSCOPE_ACTIVITY_BACKGROUND), "execution");
    CHECK_EQUAL(phase_when_asked, WAITSCOPE_PHASE_SUCCEEDED);
    waitscope_statement_end(WAITSCOPE_OUTCOME_ERROR, 0, false);
    CHECK_PHASE(BETWEEN);
    CHECK_EQUAL(executions_that_were("ok"), 1);
    CHECK_EQUAL(total_executions(), 1);
}

static void only_the_idle_wait_that_was_announced_spares_the_callback(void) {
    start();
    waitscope_statement_end(WAITSCOPE_OUTCOME_OK, CLIENT, true);
    CHECK_TEXT(wait_for(WRITE, WAITSCOPE_ACTIVITY_BACKGROUND), "background");
    questions = 0;
    CHECK_TEXT(wait_for(CLIENT, WAITSCOPE_ACTIVITY_IDLE), "idle in transaction");
    CHECK_EQUAL(questions, 0);
    CHECK_TEXT(wait_for(CLIENT, WAITSCOPE_ACTIVITY_IDLE), "idle");

    waitscope_statement_end(WAITSCOPE_OUTCOME_OK, CLIENT, false);
    identify(QUERY);
    CHECK_TEXT(wait_for(CLIENT, WAITSCOPE_ACTIVITY_IDLE), "execution");
    CHECK_EQUAL(questions, 2);
}

static void a_late_commit_goes_to_the_latest_query_and_never_swallows_idle_time(void) {
    start();
    identify(QUERY);
    waitscope_statement_complete(WAITSCOPE_OUTCOME_OK);
    CHECK_TEXT(wait_for(CLIENT, WAITSCOPE_ACTIVITY_IDLE), "idle");
    CHECK_PHASE(UNCOMMITTED);
    CHECK_TEXT(wait_for(WRITE, WAITSCOPE_ACTIVITY_LATE_COMMIT), "execution");
    CHECK_EQUAL(sum("queryid", FROM(SESSIONS)), QUERY);
    CHECK_TEXT(wait_for(CLIENT, WAITSCOPE_ACTIVITY_IDLE), "idle");
    identify(OTHER_QUERY);
    waitscope_statement_end(WAITSCOPE_OUTCOME_OK, 0, false);
    waitscope_statement_commit_late();
    CHECK_PHASE(BETWEEN);
    CHECK_EQUAL(executions_that_were("commit"), 1);
    CHECK_EQUAL(total_executions(), 2);
}

static void a_skipped_statement_is_background_until_its_end(void) {
    start();
    waitscope_statement_skip();
    identify(QUERY);
    CHECK_TEXT(wait_for(READ, WAITSCOPE_ACTIVITY_EXECUTION), "background");
    waitscope_statement_complete(WAITSCOPE_OUTCOME_OK);
    CHECK_PHASE(SKIPPING);
    waitscope_statement_end(WAITSCOPE_OUTCOME_OK, 0, false);
    CHECK_TEXT(wait_for(READ, WAITSCOPE_ACTIVITY_EXECUTION), "execution");
    CHECK_PHASE(STARTED);
    CHECK_EQUAL(total_executions(), 0);
}

/* One statement as a client's usually goes, with its idle wait. */
static void run_and_idle(bool waits) {
    identify(QUERY);
    waitscope_statement_run();
    if (waits) {
        answer = WAITSCOPE_ACTIVITY_EXECUTION;
        waitscope_begin(READ);
        waitscope_end(READ);
    }
    waitscope_statement_complete(WAITSCOPE_OUTCOME_OK);
    waitscope_statement_end(WAITSCOPE_OUTCOME_ERROR, CLIENT, false);
    waitscope_begin(CLIENT);
    waitscope_end(CLIENT);
}

static void a_frequent_query_is_counted_like_any_other(void) {
    start();
    for (int i = 0; i < 200; i++) {
        if (i == 100)
            OK(waitscope_writer_set_level(writer, WAITSCOPE_LEVEL_STATS));
        run_and_idle(i % 4 == 0);
    }
    CHECK_EQUAL(executions_that_were("ok"), 100);
    CHECK_EQUAL(total_executions(), 200);
    CHECK_EQUAL(sum("calls", FROM(QUERY_WAITS)), 50);
    CHECK_EQUAL(total_calls(), 250);
}

static void a_frequent_query_is_skipped_though_idleness_was_announced(void) {
    start();
    for (int i = 0; i < 100; i++)
        run_and_idle(false);
    waitscope_statement_end(WAITSCOPE_OUTCOME_OK, CLIENT, false);
    waitscope_statement_skip();
    wait_for(CLIENT, WAITSCOPE_ACTIVITY_IDLE);
    identify(QUERY);
    CHECK_PHASE(SKIPPING);
}

static void at_level_off_nothing_moves(void) {
    start();
    identify(QUERY);
    waitscope_statement_end(WAITSCOPE_OUTCOME_OK, CLIENT, false);
    OK(waitscope_writer_set_level(writer, WAITSCOPE_LEVEL_OFF));
    identify(QUERY);
    OK(waitscope_execution_begin(writer));
    OK(waitscope_writer_begin(writer, CLIENT));
    OK(waitscope_writer_end(writer));
    CHECK_PHASE(OFF);
    CHECK_EQUAL(total_calls(), 0);
    CHECK_EQUAL(total_executions(), 1);
}

MAIN(TEST(a_prepared_statement_that_runs_next_is_one_execution),
     TEST(only_the_idle_wait_that_was_announced_spares_the_callback),
     TEST(a_late_commit_goes_to_the_latest_query_and_never_swallows_idle_time),
     TEST(a_skipped_statement_is_background_until_its_end),
     TEST(a_frequent_query_is_counted_like_any_other),
     TEST(a_frequent_query_is_skipped_though_idleness_was_announced),
     TEST(at_level_off_nothing_moves))
