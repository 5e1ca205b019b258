/* The bitmap of ended tasks. Any process marks it; its client reads it. */
#include "shm/feed.h"

#include "os/fault.h"

enum { TOPS = TP_SLOTS / 64 / 64 / 64 };

static void mark(_Atomic uint64_t *level, uint32_t bit)
{
    uint64_t mask = UINT64_C(1) << (bit % 64);
    if (!(tp_load(&level[bit / 64]) & mask))
        atomic_fetch_or(&level[bit / 64], mask);
    TP_FAULT_POINT("feed.marking");
}

static void wake_reader(struct tp_shm *shm, struct tp_feed *feed)
{
    tp_store(&feed->arming, TP_FEED_DUE);
    TP_FAULT_POINT("feed.before_wake");
    tp_wake_supervisor(shm);
}

void tp_feed_mark(struct tp_shm *shm, uint32_t client, uint32_t index)
{
    struct tp_feed *feed = &shm->segment->feeds[client];
    mark(feed->leaves, index);
    mark(feed->middle, index / 64);
    mark(feed->top, index / 64 / 64);
    if (tp_load(&feed->arming) != TP_FEED_UNARMED)
        wake_reader(shm, feed);
}

void tp_feed_arm(struct tp_shm *shm, struct tp_feed *feed)
{
    tp_store(&feed->arming, TP_FEED_ARMED);
    TP_FAULT_POINT("feed.armed");
    if (tp_feed_has_marks(feed))
        wake_reader(shm, feed);
}

bool tp_feed_has_marks(const struct tp_feed *feed)
{
    for (int i = 0; i < TOPS; i++)
        if (tp_load(&feed->top[i]))
            return true;
    return false;
}

static uint32_t pop_bit(uint64_t *bits, uint32_t at)
{
    uint32_t lowest = (uint32_t)__builtin_ctzll(*bits);
    *bits &= *bits - 1;
    return at * 64 + lowest;
}

bool tp_feed_take(struct tp_feed *feed, struct tp_feed_reader *reader, uint32_t *index)
{
    for (int blank_tops = 0; !reader->leaf;) {
        if (reader->middle) {
            reader->leaf_at = pop_bit(&reader->middle, reader->middle_at);
            reader->leaf = atomic_exchange(&feed->leaves[reader->leaf_at], 0);
        } else if (reader->top) {
            reader->middle_at = pop_bit(&reader->top, reader->top_at);
            reader->middle = atomic_exchange(&feed->middle[reader->middle_at], 0);
        } else if (blank_tops++ == TOPS) {
            return false;
        } else {
            reader->top_at = (reader->top_at + 1) % TOPS;
            if (tp_load(&feed->top[reader->top_at])) {
                reader->top = atomic_exchange(&feed->top[reader->top_at], 0);
                blank_tops = 0;
            }
        }
    }
    TP_FAULT_POINT("feed.taken");
    *index = pop_bit(&reader->leaf, reader->leaf_at);
    return true;
}
