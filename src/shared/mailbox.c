/* Mailboxes. Clients and the supervisor fill them; workers, or the supervisor for a dead one, do the rest. */
#include "shared/mailbox.h"

#include "shared/doorbell.h"
#include "shared/fault.h"

enum { TICKET_SHIFT = 3 + TP_INDEX_BITS };

/* Half the ticket space away from where the ring starts, so that the two kinds do not meet. */
static uint64_t letter_ticket(uint64_t letter)
{
    return UINT64_C(1) << (TP_TICKET_BITS - 1) | letter >> TICKET_SHIFT;
}

uint64_t tp_mailbox_address(struct tp_shm *shm, uint32_t index, uint64_t held)
{
    uint64_t letter =
        atomic_fetch_add(&shm->header->handoffs, 1) << TICKET_SHIFT | (uint64_t)index << 3 | TP_MAILBOX_FULL;
    /* Tentative, as in the ring: killed here, recovery finds it in no mailbox. */
    tp_publish(&shm->slots[index].word,
               tp_word(TP_PHASE_HANDED, tp_word_owner(held), letter_ticket(letter), held & TP_WORD_FLAGS));
    TP_FAULT_POINT("handoff.addressed");
    return letter;
}

uint64_t tp_letter_task(const struct tp_shm *shm, uint64_t letter)
{
    if (tp_mailbox_state(letter) != TP_MAILBOX_FULL)
        return 0;
    uint64_t word = tp_load(&shm->slots[tp_letter_index(letter)].word);
    return tp_word_phase(word) == TP_PHASE_HANDED && tp_word_ticket(word) == letter_ticket(letter) ? word : 0;
}

bool tp_mailbox_holds(struct tp_shm *shm, uint64_t word)
{
    for (uint32_t seat = 0, span = tp_seat_span(shm); seat < span; seat++)
        if (tp_letter_task(shm, tp_load(&shm->header->seats[seat].mailbox)) == word)
            return true;
    return false;
}

/* With letter 0 it only looks. */
static bool deliver(struct tp_shm *shm, uint64_t letter)
{
    for (uint32_t group = 0, span = tp_seat_span(shm); group * 64 < span; group++) {
        for (uint64_t idle = tp_idle_seats(shm, group); idle; idle &= idle - 1) {
            uint32_t seat = group * 64 + (uint32_t)__builtin_ctzll(idle);
            _Atomic uint64_t *mailbox = &shm->header->seats[seat].mailbox;
            uint64_t open = TP_MAILBOX_OPEN;
            bool taken = letter ? tp_cas(mailbox, &open, letter) : tp_load(mailbox) == open;
            TP_FAULT_POINT("handoff.before_wake");
            /* Also when another submitter got there first: it may be stopped short of its own wake. */
            if (letter || !taken)
                tp_wake(shm, seat);
            if (taken)
                return true;
        }
    }
    return false;
}

bool tp_mailbox_offer(struct tp_shm *shm, uint32_t index, uint64_t held)
{
    if (deliver(shm, tp_mailbox_address(shm, index, held)))
        return true;
    tp_publish(&shm->slots[index].word, held);
    return false;
}

bool tp_mailbox_any_open(struct tp_shm *shm)
{
    return deliver(shm, 0);
}

bool tp_mailbox_set(struct tp_shm *shm, struct tp_seat *seat, enum tp_mailbox_state state)
{
    uint64_t mailbox = tp_load(&seat->mailbox);
    do {
        if (tp_letter_task(shm, mailbox))
            return false;
    } while (!tp_cas(&seat->mailbox, &mailbox, (mailbox & TP_MAILBOX_SEALED) | state));
    return true;
}
