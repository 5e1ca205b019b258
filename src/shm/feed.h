/* A feed tells a client which of its slots may have ended. Whoever ends one marks it, bottom level first, and
 * wakes the supervisor if the feed is armed; the supervisor then makes the client's descriptor readable.
 * Going through the supervisor spares the client a thread, and the same descriptor reports its death.
 * Marks are hints: a spurious one is harmless, so recovery may repeat them. */
#pragma once

#include "shm/shm.h"

/* Marks taken out of the shared bitmap and not yet looked at. */
struct tp_feed_reader {
    uint64_t top, middle, leaf;
    uint32_t top_at, middle_at, leaf_at;
};

void tp_feed_mark(struct tp_shm *shm, uint32_t client, uint32_t index);
bool tp_feed_has_marks(const struct tp_feed *feed);

/* Asks for the descriptor to become readable once there is a mark, which may be now. */
void tp_feed_arm(struct tp_shm *shm, struct tp_feed *feed);

/* Goes round the slots, so that busy low ones cannot starve the rest. Returns false when none is marked. */
bool tp_feed_take(struct tp_feed *feed, struct tp_feed_reader *reader, uint32_t *index);
