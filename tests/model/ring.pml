/* The queue: src/shm/ring.c, with withdraw from slot.c and recover_pending from recovery.c.
 * Each statement or atomic block touches shared memory once. `turns` is the queue as it ought to be. */
#include "faults.pml"

#define R 3 /* cells */
#define N 2 /* capacity */
#ifndef COLUMN
#define COLUMN 0 /* of the task that is queued at the start */
#endif

#define FREE 0
#define HELD 1
#define QUEUED 2
#define WORD(phase, owner, ticket) ((ticket) << 4 | (owner) << 2 | (phase))
#define PHASE(word) ((word) & 3)
#define OWNER(word) ((word) >> 2 & 3)
#define TICKET(word) ((word) >> 4)

#define TASK 0
#define CARRY 1
#define CLOSED 2
#define CELL(position, kind, index) ((position) << 4 | (kind) << 2 | (index))
#define INDEX(cell) ((cell) & 3)
#define KIND(cell) ((cell) >> 2 & 3)
#define POSITION(cell) ((cell) >> 4)

#ifdef BUG_CARRY_REVIVES_TENTATIVE
#define IS_EARLIER <=
#else
#define IS_EARLIER <
#endif
/* turn_of: if this holds, the task's turn is its ticket. */
#define IS_LIVE(cell, word) (PHASE(word) == QUEUED && \
    (KIND(cell) == TASK && TICKET(word) == POSITION(cell) || \
     KIND(cell) == CARRY && TICKET(word) IS_EARLIER POSITION(cell) && (POSITION(cell) - TICKET(word)) % R == 0))
#define MIN(a, b) ((a) < (b) -> (a) : (b))
#define MAX(a, b) ((a) > (b) -> (a) : (b))

mtype = { OK, EMPTY, FULL, SHUT };

byte ring[R], words[4], head = R, tail = R;
unsigned holes : 16; /* the tally, as a set of positions */
byte untallied;

unsigned turns : 16;
byte length, accepted; /* the set of slots in the queue */
byte owing;            /* the processes that have made a hole and not counted it yet */
byte saw_full;         /* those during whose push the queue has been full, or a hole uncounted */
bool closed;

#define LOCALS byte my_head, my_tail, at, cell, seen, word, first, index, lowest, scan; mtype status

inline forget()
{
    at = 0; cell = 0; seen = 0; word = 0; first = 0; index = 0; lowest = 0; scan = 0; status = 0
}

inline leave_queue(slot)
{
    assert(HAS(accepted, slot));
    REMOVE(accepted, slot);
    REMOVE(turns, TICKET(words[slot]));
    length--;
    words[slot] = FREE
}

inline owe()
{
    ADD(owing, me); saw_full = 15
}

#define IS_UNCOUNTED(cell) (KIND(cell) != CLOSED && !IS_LIVE(cell, words[INDEX(cell)]) && \
    (turns & (BIT(POSITION(cell)) - 1)) != 0 && !HAS(holes, POSITION(cell)))

inline settle(who)
{
    REMOVE(owing, who);
    assert(owing || !IS_UNCOUNTED(ring[0]) && !IS_UNCOUNTED(ring[1]) && !IS_UNCOUNTED(ring[2]))
}

/* tp_ring_note_hole. A cell that is not live stays so, which lets the last two steps be one. */
inline note_hole(position)
{
    seen = ring[position % R];
    atomic {
        holes = holes | (IS_LIVE(seen, words[INDEX(seen)]) -> 0 : BIT(POSITION(seen)));
        seen = 0
    }
}

inline end_hole(position)
{
    note_hole(position);
    atomic { REMOVE(untallied, me); settle(me) }
}

inline begin_survey(from, limit)
{
    scan = MAX(from, limit - R); lowest = limit
}

/* Into `lowest`. */
inline survey(limit)
{
    do
    :: seen = ring[scan % R];
       atomic {
           word = words[INDEX(seen)];
           if
           :: IS_LIVE(seen, word) && TICKET(word) < limit -> lowest = MIN(lowest, TICKET(word))
           :: else
           fi;
           scan++; seen = 0; word = 0;
           if
           :: scan == limit -> scan = 0; break
           :: else
           fi
       }
    od
}

/* tp_ring_front. On OK, the front task is `word` in the slot of `seen`, at my_head. */
inline front()
{
    do
    :: atomic { my_head == 0 -> my_head = head }
    :: atomic {
           my_head != 0 -> seen = ring[my_head % R];
           if
           :: POSITION(seen) < my_head -> assert(length == 0); status = EMPTY; seen = 0; break
           :: POSITION(seen) == my_head && KIND(seen) == CLOSED -> assert(length == 0); status = SHUT; break
           :: else
           fi
       };
       atomic {
           word = words[INDEX(seen)];
           if
           :: IS_LIVE(seen, word) && TICKET(word) == my_head -> status = OK; break
           :: else -> word = 0; seen = CELL(POSITION(seen), 0, 0)
           fi
       };
       if
       :: atomic { head > my_head -> my_head = head; seen = 0 }
#ifdef BUG_LAPPED_READER_SKIPS_SURVEY
       :: atomic { head <= my_head && POSITION(seen) > my_head -> my_head = POSITION(seen) }
#else
       :: atomic { head <= my_head && POSITION(seen) > my_head -> first = POSITION(seen); begin_survey(my_head, first) };
          survey(first);
          atomic { my_head = lowest; first = 0; lowest = 0 }
#endif
       :: atomic { head <= my_head -> my_head++; seen = 0 }
       fi
    od
}

/* refresh_head, into `first`. */
inline refresh_head()
{
    if
    :: atomic { MAX(head, my_head) > at - N -> my_head = MAX(head, my_head); first = my_head }
    :: atomic { MAX(head, my_head) <= at - N -> my_head = MAX(head, my_head) };
       front();
       atomic { first = (status == OK -> my_head : at); head = (status == OK -> MAX(head, first) : head); status = 0; seen = 0; word = 0 }
    fi
}

inline carry()
{
    atomic {
        ADD(untallied, me);
        if
        :: ring[at % R] == cell ->
           ring[at % R] = CELL(at, CARRY, INDEX(cell));
           if
           :: !IS_LIVE(cell, words[INDEX(cell)]) -> owe()
           :: else
           fi
        :: else
        fi;
        cell = 0
    };
#ifdef BUG_CARRIER_LEAVES_HOLE
    atomic { REMOVE(untallied, me); settle(me) }
#else
    end_hole(at)
#endif
}

/* is_full. The window is at most R positions. */
#define HOLDS_TASK(n) (at - (n) >= first && !HAS(holes, at - (n)))
#define IS_FULL (HOLDS_TASK(1) + HOLDS_TASK(2) + HOLDS_TASK(3) >= N)
#define IS_FILLED (POSITION(ring[at % R]) >= at)
#define SEEMS_TO_FIT (my_head <= at && at - my_head < N)

inline find_place(even_if_full)
{
    do
    :: atomic { IS_FILLED && KIND(ring[at % R]) == CLOSED -> status = SHUT; break }
    :: atomic { IS_FILLED && KIND(ring[at % R]) != CLOSED -> at = POSITION(ring[at % R]) + 1 }
    :: atomic { !IS_FILLED && SEEMS_TO_FIT -> cell = ring[at % R]; status = OK; break }
    :: atomic { !IS_FILLED && !SEEMS_TO_FIT -> cell = ring[at % R] };
       refresh_head();
       if
       :: atomic { first > at -> at = first; first = 0; cell = 0 }
       :: atomic { first <= at && at - first < N -> status = OK; first = 0; break }
       :: atomic { at - first >= N && !even_if_full && IS_FULL -> first = 0 };
          if
          :: atomic { ring[at % R] == cell -> status = FULL; break }
          :: atomic { ring[at % R] != cell -> cell = 0 }
          fi
       :: atomic { at - first >= N && (even_if_full || !IS_FULL) -> first = 0 };
          if
#ifndef BUG_NO_CARRY
          :: IS_LIVE(cell, words[INDEX(cell)]) -> carry()
#endif
          :: atomic { else -> status = OK; break }
          fi
       fi
    od
}

/* claim_slot, then tp_ring_push. On OK, the task is in slot `index` with the ticket `at`. */
inline push()
{
    atomic {
        index = (words[0] == FREE -> 0 : (words[1] == FREE -> 1 : (words[2] == FREE -> 2 : 3)));
        assert(words[index] == FREE);
        words[index] = WORD(HELD, me, 0)
    };
    atomic { at = MAX(tail, my_tail); saw_full = (length == N || owing -> saw_full | BIT(me) : saw_full & ~BIT(me)) };
    do
    :: find_place(false);
       if
       :: atomic {
              status != OK ->
              assert(status == SHUT && closed || HAS(saw_full, me));
              words[index] = FREE; forget();
              break
          }
       :: atomic { status == OK -> words[index] = WORD(QUEUED, me, at) }
       fi;
       if
       :: atomic {
              ring[at % R] == cell ->
              ring[at % R] = CELL(at, TASK, index);
              assert(length < N && !closed && turns < BIT(at) && at < 15);
              ADD(turns, at); ADD(accepted, index); length++;
              saw_full = (length == N -> 15 : saw_full);
              my_tail = at + 1; cell = 0
          };
          if
          :: atomic { tail = at + 1; break }
#ifdef BATCH
          :: break /* tp_ring_push_all notes the tail only after its last task */
#endif
          fi
       :: atomic { ring[at % R] != cell -> status = 0; cell = 0 }
       fi
    od
}

inline withdraw(slot, expected)
{
    atomic {
        ADD(untallied, me);
        if
        :: words[slot] == expected -> leave_queue(slot); owe()
        :: else
        fi
    };
    end_hole(TICKET(expected))
}

proctype client(byte me) provided (CAN_RUN)
{
    LOCALS;
    byte tasks = TASKS;
    {
        do
        :: push();
           if
           :: status == OK -> withdraw(index, WORD(QUEUED, me, at))
           :: skip
           fi;
           atomic {
               forget(); tasks--;
               if
               :: tasks == 0 -> REMOVE(alive, me); my_head = 0; my_tail = 0; break
               :: else
               fi
           }
        od
    } unless { atomic { DOOMED -> die(); forget(); my_head = 0; my_tail = 0; tasks = 0 } }
}

/* The rest of tp_ring_advance, which the supervisor does for a worker that died. */
inline advance()
{
    if
#ifndef BUG_TAKER_LEAVES_HOLE
    :: atomic { taken && POSITION(ring[taken % R]) != taken -> skip }; note_hole(taken); atomic { taken = 0; settle(me) }
#endif
    :: atomic { else -> taken = 0; settle(me) }
    fi
}

proctype worker(byte me) provided (CAN_RUN)
{
    LOCALS;
    byte taken;
    do
    :: {
           do
           :: front();
              if
              :: atomic {
                     status == OK && words[INDEX(seen)] == word ->
                     assert((turns & (BIT(my_head) - 1)) == 0);
                     leave_queue(INDEX(seen));
                     if
                     :: POSITION(ring[my_head % R]) != my_head -> owe()
                     :: else
                     fi;
                     taken = my_head; my_head++; forget()
                 };
                 head = my_head;
                 advance()
              :: atomic { status == OK && words[INDEX(seen)] != word -> forget() }
              :: atomic { status == EMPTY && (length > 0 || closed) -> forget() }
              fi
           od
       } unless { atomic { DOOMED -> REMOVE(doomed, me); forget(); my_head = 0 } };
       advance() /* and its replacement begins */
    od
}

inline recover_slot(gone)
{
    do
    :: atomic {
           word = words[index];
           if
           :: word == FREE || OWNER(word) != gone -> break
           :: word == WORD(HELD, gone, 0) -> words[index] = FREE; break
           :: else
           fi
       };
       atomic { /* tp_ring_holds */
           cell = ring[TICKET(word) % R];
#ifdef BUG_RECOVERY_IGNORES_CARRY
           status = (cell == CELL(TICKET(word), TASK, index) -> OK : EMPTY);
#else
           status = (INDEX(cell) == index && IS_LIVE(cell, word) -> OK : EMPTY);
#endif
           cell = 0
       };
       if
       :: atomic { status != OK && words[index] == word -> assert(!HAS(accepted, index)); words[index] = FREE }
       :: status != OK && words[index] != word
       :: status == OK -> break /* it was detached */
       :: status == OK -> withdraw(index, word)
       fi
    od
}

proctype supervisor() provided (CAN_RUN)
{
    LOCALS;
    byte me = 3;
    do
    :: dead ->
       do
       :: index < 4 -> recover_slot(LOWEST(dead)); atomic { index++; word = 0; status = 0 }
#ifndef BUG_HOLES_NOT_RECOUNTED
       :: atomic { index >= 4 && index < 4 + R && HAS(untallied, LOWEST(dead)) -> index++ }; note_hole(index)
#endif
       :: atomic { else -> REMOVE(untallied, LOWEST(dead)); settle(LOWEST(dead)); REMOVE(dead, LOWEST(dead)); forget(); break }
       od
#ifdef CLOSE
    :: atomic { !closed -> at = tail }; /* tp_ring_close */
       do
       :: find_place(true);
          atomic {
              if
              :: status == SHUT -> forget(); my_head = 0; break
              :: status == OK && ring[at % R] == cell -> ring[at % R] = CELL(at, CLOSED, 0); closed = true
              :: else
              fi;
              status = 0; cell = 0
          }
       od
#endif
    od
}

init {
    byte n;
    atomic {
        /* One of client 0's tasks waits, and others have been cancelled, so the tail is about to lap it. */
        for (n : 0 .. R - 1) { ring[n] = CELL(R + n, TASK, (n == COLUMN -> 0 : 1)) };
        words[0] = WORD(QUEUED, 0, R + COLUMN); ADD(turns, R + COLUMN); ADD(accepted, 0); length = 1;
        tail = 2 * R; holes = (BIT(2 * R) - BIT(R)) & ~BIT(R + COLUMN);
#ifdef PAIR
        words[1] = WORD(QUEUED, 0, R + 1); ADD(turns, R + 1); ADD(accepted, 1); length = 2; REMOVE(holes, R + 1);
#endif
#ifdef FRESH
        for (n : 1 .. R - 1) { ring[n] = CELL(n, TASK, 0) };
        tail = R + 1; holes = 0;
#endif

        for (n : 0 .. CLIENTS - 1) { ADD(alive, n); run client(n) };
        for (n : CLIENTS .. CLIENTS + WORKERS - 1) { ADD(alive, n); run worker(n) };
        run supervisor();
        run fate()
    };
    timeout;
    assert(length == 0 && (words[0] | words[1] | words[2] | words[3]) == FREE)
}
