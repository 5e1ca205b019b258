/* A task from its slot's claim to its release, and what the supervisor puts right after a death or a stop:
 * slot.[ch], feed.c, arena.c, worker.c, wait.c, release.c, interrupts.c, exits.c and recovery.c.
 * There is one worker, and each client has one slot. Waiters have no time slices to cover for a lost ring. */
#include "faults.pml"

#define WORKER 0
#define MY_SLOT (me - 1)

/* ticket:1 | interrupt:1 | flags:3 | phase:3 */
#define FREE 0
#define HELD 1
#define SEIZED 2 /* HELD by the other client, which has discarded it */
#define QUEUED 3
#define RUNNING 4
#define ENDED 5
#define DETACHED 8
#define WAITER 16
#define PIN 32
#define INTERRUPT 64
#define PHASE(word) ((word) & 7)
#define MOVED(word, phase) ((word) & ~7 | (phase))

#define INPUT(slot) (2 * (slot))
#define REPLY(slot) (2 * (slot) + 1)

mtype = { UNARMED, ARMED, DUE };

byte words[2], activity;
byte extent_of[4], owner_of[3]; /* each plus 1 */
bool waiter_woken[2], has_feed[2], leaf[2], top[2], readable[2];
mtype arming[2] = UNARMED;
bool supervisor_woken, stopped, signalled;

byte waiting;   /* the slots whose clients are asleep */
bool tasks_end; /* until tasks_end, a task may run until it is interrupted */

/* tp_table_try on the first free extent: the slot names it, and then it names the slot. */
inline claim_extent(use)
{
#ifdef EXTENTS
    do
    :: atomic { extent = (!owner_of[0] -> 0 : (!owner_of[1] -> 1 : 2)); assert(!owner_of[extent]) };
#ifndef BUG_EXTENT_NAMED_LATE
       extent_of[use] = extent + 1;
#endif
       if
       :: atomic { !owner_of[extent] -> owner_of[extent] = use + 1 }; break
       :: owner_of[extent]
       fi
    od;
    atomic { extent_of[use] = extent + 1; extent = 0 }
#else
    skip
#endif
}

inline free_extent(use)
{
    if
    :: atomic {
           extent_of[use] ->
           if
#ifndef BUG_EXTENT_OWNER_NOT_CHECKED
           :: owner_of[extent_of[use] - 1] != use + 1
#endif
           :: else -> assert(!owner_of[extent_of[use] - 1] || owner_of[extent_of[use] - 1] == use + 1); owner_of[extent_of[use] - 1] = 0
           fi
       };
       extent_of[use] = 0
    :: else
    fi
}

inline free_extents(slot)
{
#ifdef EXTENTS
    free_extent(INPUT(slot));
    free_extent(REPLY(slot))
#else
    skip
#endif
}

inline free_slot(slot)
{
    free_extents(slot);
    words[slot] = FREE
}

inline mark_feed(slot)
{
#ifdef BUG_FEED_MARKED_TOP_FIRST
    top[slot] = true;
    leaf[slot] = true;
#else
    leaf[slot] = true;
    top[slot] = true;
#endif
    if
    :: arming[slot] != UNARMED -> arming[slot] = DUE; supervisor_woken = true
    :: else
    fi
}

inline wake_waiter(slot)
{
    waiter_woken[slot] = waiter_woken[slot] || (word & WAITER);
    if
    :: has_feed[slot] -> mark_feed(slot)
    :: else
    fi
}

inline wake_waiter_again(slot)
{
    if
    :: atomic { PHASE(words[slot]) == ENDED -> word = words[slot] }; wake_waiter(slot); word = 0
    :: else
    fi
}

/* A CAS from `word`, into `ok`. A failure updates `word`. */
inline cas(slot, next)
{
    d_step {
        ok = words[slot] == word;
        if
        :: ok -> words[slot] = next
        :: else -> word = words[slot]
        fi
    }
}

/* tp_slot_finish */
inline finish(slot)
{
    if
    :: word & DETACHED -> free_extents(slot); cas(slot, FREE)
    :: else ->
       cas(slot, MOVED(word, ENDED));
       if
       :: ok -> wake_waiter(slot)
       :: else
       fi
    fi
}

/* tp_slot_withdraw */
inline withdraw(slot)
{
    cas(slot, (word & DETACHED -> SEIZED : MOVED(word, ENDED)));
    if
    :: ok && (word & DETACHED) -> free_slot(slot)
    :: ok && !(word & DETACHED) -> wake_waiter(slot)
    :: else
    fi
}

inline run_task()
{
    if
    :: skip
#ifdef CANCEL
    :: signalled || tasks_end
#endif
    fi;
    atomic { assert(!signalled || (words[index] & INTERRUPT)); ok = false };
    claim_extent(REPLY(index));
    free_extent(INPUT(index));
    do
    :: finish(index);
       if
       :: ok -> break
#ifdef BUG_PIN_IS_IGNORED
       :: else
#else
       :: atomic { !ok && !(words[index] & PIN) -> word = words[index]; assert(PHASE(word) == RUNNING) }
#endif
       fi
    od;
    signalled = signalled && !(word & INTERRUPT) /* drain_interrupts */
}

proctype worker(byte me) provided (CAN_RUN)
{
    byte index, word, extent;
    bool ok;
    do
    :: HAS(alive, me) ->
       {
           do
           :: if
              :: atomic { PHASE(words[0]) == QUEUED -> index = 0; word = words[0] }
              :: atomic { PHASE(words[1]) == QUEUED -> index = 1; word = words[1] }
              fi;
#ifdef BUG_ACTIVITY_AFTER_CLAIM
              cas(index, MOVED(word, RUNNING));
              activity = index;
#else
              activity = index;
              cas(index, MOVED(word, RUNNING));
#endif
              if
              :: atomic { ok -> word = MOVED(word, RUNNING) }; run_task()
              :: else
              fi;
              atomic { index = 0; word = 0; ok = false }
           od
       } unless { atomic { DOOMED -> die(); index = 0; word = 0; extent = 0; ok = false } }
    od
}

inline cancel()
{
    do
    :: word = words[MY_SLOT];
       if
       :: PHASE(word) == QUEUED -> withdraw(MY_SLOT)
       :: PHASE(word) == RUNNING ->
          cas(MY_SLOT, word | INTERRUPT);
          supervisor_woken = supervisor_woken || ok
       :: else -> break
       fi;
       if
       :: ok -> break
       :: else
       fi
    od
}

/* Sets a flag unless the task has ended, into `ok`: a CAS loop, which acts as one step. */
inline flag(which)
{
    d_step { ok = PHASE(words[MY_SLOT]) != ENDED; words[MY_SLOT] = words[MY_SLOT] | (ok -> which : 0) }
}

inline sleep_until(woken)
{
    ADD(waiting, MY_SLOT);
    atomic { woken -> REMOVE(waiting, MY_SLOT) }
}

inline wait_by_doorbell()
{
    waiter_woken[MY_SLOT] = false;
    flag(WAITER);
    do
    :: PHASE(words[MY_SLOT]) == ENDED -> break
    :: else -> sleep_until(waiter_woken[MY_SLOT]); waiter_woken[MY_SLOT] = false
    od
}

/* tp_next */
inline wait_by_feed()
{
    do
    :: atomic { top[MY_SLOT] -> top[MY_SLOT] = false };
       atomic { ok = leaf[MY_SLOT]; leaf[MY_SLOT] = false };
       if
       :: ok && PHASE(words[MY_SLOT]) == ENDED -> break
       :: else -> ok = false
       fi
    :: !top[MY_SLOT] ->
       readable[MY_SLOT] = false;
       arming[MY_SLOT] = ARMED;
       if
#ifndef BUG_NO_LOOK_AFTER_ARMING
       :: top[MY_SLOT] -> arming[MY_SLOT] = DUE; supervisor_woken = true
#endif
       :: else
       fi;
       sleep_until(readable[MY_SLOT])
    od
}

proctype client(byte me) provided (CAN_RUN)
{
    byte word, extent, task;
    bool ok;
    {
        do
        :: atomic { task == TASKS -> REMOVE(alive, me); break }
        :: atomic { task < TASKS && words[MY_SLOT] == FREE -> words[MY_SLOT] = HELD };
           claim_extent(INPUT(MY_SLOT));
           atomic { words[MY_SLOT] = task << 7 | QUEUED; task++ };
           if
#ifdef CANCEL
           :: cancel()
#endif
           :: skip
           fi;
           atomic { word = 0; ok = false };
           if
           :: has_feed[MY_SLOT] -> wait_by_feed()
           :: !has_feed[MY_SLOT] -> wait_by_doorbell()
           :: skip
           fi;
           flag(DETACHED); /* tp_dispose */
           if
           :: !ok -> free_slot(MY_SLOT)
           :: else -> ok = false
           fi
        od
    } unless { atomic { DOOMED -> die(); REMOVE(waiting, MY_SLOT); word = 0; extent = 0; task = 0; ok = false } }
}

/* The second client, under discard-oldest. */
proctype discarder(byte me) provided (CAN_RUN)
{
    byte word;
    bool ok;
    {
        atomic { PHASE(words[0]) == QUEUED -> word = words[0] };
        withdraw(0);
        REMOVE(alive, me)
    } unless { atomic { DOOMED -> die(); word = 0; ok = false } }
}

inline process_worker_exit()
{
    atomic { index = activity; REMOVE(dead, WORKER); stopped = false };
    if
    :: PHASE(words[index]) == RUNNING ->
       word = words[index];
       free_extents(index);
       do
       :: !ok -> finish(index)
       :: ok -> break
       od
#ifndef BUG_WAITER_NOT_WOKEN_AFTER_DEATH
    :: else -> wake_waiter_again(index)
#else
    :: else
#endif
    fi;
    atomic { activity = 0; signalled = false; ADD(alive, WORKER) }
}

inline recover_own_slot()
{
    do
    :: word = words[index];
       if
       :: PHASE(word) == HELD || PHASE(word) == ENDED -> free_slot(index); break
       :: PHASE(word) == QUEUED && !(word & DETACHED) -> withdraw(index)
#ifndef BUG_RUNNING_TASK_NOT_DETACHED
       :: PHASE(word) == RUNNING && !(word & DETACHED) -> cas(index, word | INTERRUPT | DETACHED)
#endif
       :: else -> break
       fi
    od
}

inline recover_client()
{
    atomic { index = LOWEST(dead >> 1); REMOVE(dead, index + 1); has_feed[index] = false };
    recover_own_slot();
    if
    :: index == 1 && words[0] == SEIZED -> free_slot(0)
#if defined(DISCARD) && !defined(BUG_NO_WAKE_AFTER_DISCARD)
    :: index == 1 && PHASE(words[0]) == ENDED -> wake_waiter_again(0)
#endif
    :: else
    fi
}

/* interrupt_if_due and signal_task. The signal is sent once, or is SIGKILL. */
inline deliver_interrupts()
{
    do
    :: atomic { index = activity; word = 0; ok = false };
       atomic {
           word = words[index];
           if
           :: PHASE(word) != RUNNING || !(word & INTERRUPT) || signalled -> break
           :: else
           fi
       };
       cas(index, word | PIN);
       if
       :: ok -> signalled = true; words[index] = words[index] & ~PIN; break
       :: atomic { ok && HAS(alive, WORKER) -> assert(words[index] & PIN); signalled = true; kill(WORKER) }; break
       :: else
       fi
    od
}

inline signal_feed(slot)
{
    if
    :: arming[slot] == DUE -> arming[slot] = UNARMED; readable[slot] = true
    :: else
    fi
}

proctype supervisor() provided (CAN_RUN)
{
    byte index, word;
    bool ok;
    do
    :: if
       :: atomic { supervisor_woken -> supervisor_woken = false }
       :: HAS(dead, WORKER) -> process_worker_exit()
       :: dead >> 1 -> recover_client()
       :: atomic { HAS(alive, WORKER) && stopped != HAS(halted, WORKER) -> stopped = !stopped; index = activity };
#ifndef BUG_WAITER_NOT_WOKEN_AFTER_STOP
          wake_waiter_again(index)
#endif
       fi;
       deliver_interrupts();
       atomic { index = 0; word = 0; ok = false; signal_feed(0) }
    od
}

#define IS_UNTOLD(slot) (HAS(waiting & ~(halted >> 1), slot) && PHASE(words[slot]) == ENDED)
#define IS_UNINTERRUPTED(slot) (PHASE(words[slot]) == RUNNING && (words[slot] & INTERRUPT))

init {
    byte n;
    atomic {
#ifdef FEED
        has_feed[0] = true;
#endif
        ADD(alive, WORKER); run worker(WORKER);
        for (n : 1 .. CLIENTS) { ADD(alive, n); run client(n) };
#ifdef DISCARD
        ADD(alive, 2); run discarder(2);
#endif
        run supervisor();
        run fate()
    };
    timeout;
#ifndef BUG_AUDIT_DOES_NOT_MARK
    /* The supervisor hears nothing of a stopped client. The waiter's time slice ends: audit.c runs. */
    if
    :: HAS(halted, 2) && CLIENTS == 1 && PHASE(words[0]) == ENDED && HAS(waiting, 0) ->
       if
       :: has_feed[0] -> mark_feed(0)
       :: else -> waiter_woken[0] = true
       fi
    :: else
    fi;
#endif
    atomic {
        timeout;
        assert(!IS_UNTOLD(0) && !IS_UNTOLD(1));
        assert(halted || !IS_UNINTERRUPTED(0) && !IS_UNINTERRUPTED(1));
        halted = 0;
        tasks_end = true
    };
    timeout;
    assert(!waiting && (words[0] | words[1] | owner_of[0] | owner_of[1] | owner_of[2]) == 0)
}
