/* The feed's bitmap against a plain set. */
#include "properties/seeded.h"

#include "shm/feed.h"
#include "shm/regions.h"

#include <sys/eventfd.h>

enum { CLIENT = 5, STEPS = 200000 };

static struct tp_shm shm;
static struct tp_client *client;
static struct tp_feed *feed;
static struct tp_feed_reader reader;

static void create_feed(void)
{
    ck_assert_int_eq(tp_shm_create(&shm, 1, false), 0);
    client = &shm.segment->clients[CLIENT];
    feed = &client->feed;
}

static void destroy_feed(void)
{
    tp_shm_detach(&shm);
}

/* Mostly near the edges of the words, at each level. */
static uint32_t any_index(void)
{
    uint32_t edge = below(4) * TP_FEED_SPAN + below(2) * 64 * TP_FEED_RUN + below(2) * TP_FEED_RUN;
    uint32_t index = one_in(4) ? below(TP_SLOTS) : (edge + below(5) - 2) % TP_SLOTS;
    tp_regions_add(&client->regions, index);
    return index;
}

static bool supervisor_was_woken(void)
{
    return eventfd_read(shm.fds[TP_FD_WAKE], &(eventfd_t){0}) == 0;
}

START_TEST(every_mark_is_taken_and_none_is_made_up)
{
    /* Marks may merge, so a slot comes out after its last mark, and no more often than those that share it.
     */
    static uint32_t marks[TP_FEED_SPAN / TP_FEED_RUN], takes[TP_SLOTS];
    static bool is_owed[TP_SLOTS];
    uint32_t owed = 0, index;
    seed_choices(_i);
    for (int step = 0; step < STEPS || owed; step++) {
        if (step < STEPS && below(1000) < 1U << 2 * _i) {
            index = any_index();
            tp_feed_mark(&shm, CLIENT, index);
            REQUIRE(tp_feed_has_marks(feed));
            marks[index % TP_FEED_SPAN / TP_FEED_RUN]++;
            owed += !is_owed[index];
            is_owed[index] = true;
        } else if (tp_feed_take(client, &reader, &index)) {
            REQUIRE(index < TP_SLOTS && ++takes[index] <= marks[index % TP_FEED_SPAN / TP_FEED_RUN]);
            REQUIRE(tp_regions_have(&client->regions, index));
            owed -= is_owed[index];
            is_owed[index] = false;
        } else {
            REQUIRE(owed == 0 && !tp_feed_has_marks(feed));
        }
    }
    ck_assert(!tp_feed_has_marks(&client[-1].feed) && !tp_feed_has_marks(&client[1].feed));
}
END_TEST

START_TEST(a_busy_slot_starves_no_other)
{
    seed_choices(0);
    for (int round = 0; round < 2000; round++) {
        uint32_t busy = any_index(), quiet = any_index(), index;
        tp_feed_mark(&shm, CLIENT, quiet);
        int turns = 0;
        do {
            tp_feed_mark(&shm, CLIENT, busy);
            REQUIRE(tp_feed_take(client, &reader, &index) &&
                    ++turns <= 2 * TP_SLOTS / TP_FEED_SPAN * TP_FEED_RUN);
        } while (index != quiet);
        while (tp_feed_take(client, &reader, &index))
            continue;
    }
}
END_TEST

START_TEST(the_alarm_sounds_only_when_armed_and_marked)
{
    tp_regions_add(&client->regions, 1);
    tp_feed_mark(&shm, CLIENT, 1);
    ck_assert(!supervisor_was_woken());
    tp_feed_arm(&shm, feed);
    ck_assert(supervisor_was_woken() && tp_load(&feed->arming) == TP_FEED_DUE);

    ck_assert(tp_feed_take(client, &reader, &(uint32_t){0}));
    tp_feed_arm(&shm, feed);
    ck_assert(!supervisor_was_woken());
    tp_feed_mark(&shm, CLIENT, TP_SLOTS - 1);
    ck_assert(supervisor_was_woken() && tp_load(&feed->arming) == TP_FEED_DUE);
}
END_TEST

static void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, create_feed, destroy_feed);
    tcase_add_loop_test(tests, every_mark_is_taken_and_none_is_made_up, 0, 4);
    tcase_add_test(tests, a_busy_slot_starves_no_other);
    tcase_add_test(tests, the_alarm_sounds_only_when_armed_and_marked);
}

int main(void)
{
    return run_suite("feed", add_tests);
}
