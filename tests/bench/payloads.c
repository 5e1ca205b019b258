/* The rows that echo payloads of any size. Each has its task's serial at the start of every page and at its
 * end. */
#include "sizes.h"
#include "slide.h"

#include <stdlib.h>

enum { PAGE = 4096, FILLER = 0x5a, WARM_UPS = 4, STAMP = sizeof(uint64_t) };

static size_t bytes;
static _Alignas(PAGE) char input[MOST_BYTES];

static inline void stamp(char *payload, size_t len, uint64_t serial)
{
    for (size_t at = 0; at + 2 * STAMP <= len; at += PAGE)
        memcpy(payload + at, &serial, STAMP);
    memcpy(payload + len - STAMP, &serial, STAMP);
}

static inline bool has_stamps(const char *payload, size_t len, uint64_t serial)
{
    for (size_t at = 0; at + 2 * STAMP <= len; at += PAGE)
        if (memcmp(payload + at, &serial, STAMP) != 0)
            return false;
    return memcmp(payload + len - STAMP, &serial, STAMP) == 0;
}

/* Every byte is written, as a real producer would have to. */
static void *fill(char *payload, size_t len, uint64_t serial)
{
    stamp(memset(payload, FILLER, len), len, serial);
    return payload;
}

static inline tp_id submit_stamped(tp_pool *pool, uint64_t serial)
{
    tp_id id;
    size_t len = payload_size(bytes, serial);
    stamp(input, len, serial);
    require(tp_submit(pool, "echo", input, len, NULL, &id), "tp_submit");
    return id;
}

static tp_id submit_filled(tp_pool *pool, uint64_t serial)
{
    fill(input, payload_size(bytes, serial), serial);
    return submit_stamped(pool, serial);
}

static tp_id submit_in_place(tp_pool *pool, uint64_t serial)
{
    tp_id id;
    void *payload;
    size_t len = payload_size(bytes, serial);
    require(tp_input_buffer(pool, len, &payload, &id), "tp_input_buffer");
    fill(payload, len, serial);
    require(tp_submit_buffer(pool, "echo-in-place", id, len, NULL), "tp_submit_buffer");
    return id;
}

static inline void collect(tp_pool *pool, tp_id id, uint64_t serial, bool compares_all)
{
    tp_result result;
    size_t len = payload_size(bytes, serial);
    require(tp_wait(pool, id, -1, &result), "tp_wait");
    if (result.outcome != TP_OK || result.len != len || !has_stamps(result.data, len, serial) ||
        (compares_all && memcmp(result.data, fill(input, len, serial), len) != 0))
        errx(1, "task %" PRIu64 " has a wrong reply: outcome %d, %zu bytes", serial, result.outcome,
             result.len);
    tp_release(pool, id);
}

static void collect_every_byte(tp_pool *pool, tp_id id, uint64_t serial)
{
    collect(pool, id, serial, true);
}

static inline void collect_every_stamp(tp_pool *pool, tp_id id, uint64_t serial)
{
    collect(pool, id, serial, false);
}

static void print_rates(double tasks_per_s)
{
    printf("{\"tasks_per_s\":%g,\"mb_per_s\":%g}\n", tasks_per_s,
           tasks_per_s * mean_payload_size(bytes) / 1e6);
}

/* The yardstick checks only a reply's length and first word, so whole replies are compared while untimed. The
 * rest of the warm-up fills the window several times, so that each worker has met most of its memory. */
__attribute__((always_inline)) static inline void measure(const struct trial *trial, submitter *submit_whole,
                                                          submitter *submit)
{
    bytes = trial->bytes;
    slide(trial, warm_up_ns(trial) / WARM_UPS, submit_whole, collect_every_byte);
    for (int i = 1; i < WARM_UPS; i++)
        slide(trial, warm_up_ns(trial) / WARM_UPS, submit, collect_every_stamp);
    print_rates(slide(trial, trial->duration_ns, submit, collect_every_stamp));
}

void measure_sized(const struct trial *trial)
{
    measure(trial, submit_filled, submit_stamped);
}

void measure_in_place(const struct trial *trial)
{
    measure(trial, submit_in_place, submit_in_place);
}

/* ---- The floor: one copy of each payload, to as many places as there are tasks in flight ---- */

static char *places;
static size_t place_bytes;
static unsigned place_count, next_place;

static tp_id copy_to_next_place(tp_pool *pool, uint64_t serial)
{
    (void)pool;
    char *place = places + next_place * place_bytes;
    next_place = next_place + 1 < place_count ? next_place + 1 : 0;
    memcpy(place, input, payload_size(bytes, serial));
    __asm__ volatile("" : : "r"(place) : "memory"); /* so that the copy is not left out */
    return 0;
}

static void collect_nothing(tp_pool *pool, tp_id id, uint64_t serial)
{
    (void)pool, (void)id, (void)serial;
}

void measure_memcpy(const struct trial *trial)
{
    bytes = trial->bytes;
    place_bytes = roundup(bytes == MIXED ? MOST_MIXED_BYTES : bytes, 64);
    place_count = trial->window;
    if (!(places = aligned_alloc(64, place_count * place_bytes)))
        err(1, "cannot allocate");
    memset(input, FILLER, place_bytes);
    memset(places, FILLER, place_count * place_bytes);
    /* Short copies take less time than the reading of the clock that follows each window. */
    struct trial copies = *trial;
    copies.window = place_bytes < 16 * PAGE ? MOST_IN_FLIGHT : trial->window;
    slide(&copies, warm_up_ns(trial), copy_to_next_place, collect_nothing);
    print_rates(slide(&copies, trial->duration_ns, copy_to_next_place, collect_nothing));
    free(places);
}
