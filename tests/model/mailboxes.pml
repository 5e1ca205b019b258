/* Direct hand-off and first tasks: mailbox.c, add_worker in admit.c, the worker's side in get_task.c, and the
 * supervisor's in workers.c, exits.c and recovery.c. Max is 2, and one worker is there at the start. */
#include "faults.pml"
#include "doorbell.pml"

/* Each client has one slot. A word is ticket:4 | phase:3. */
#define FREE 0
#define HELD 1
#define HANDED 2
#define ENDED 3
#define RUNNING(seat) (4 + (seat))
#define PHASE(word) ((word) & 7)
#define MY_SLOT (me - SEATS)

/* A mailbox is ticket:4 | slot:1 | sealed:1 | state:2. */
#define SHUT 0
#define OPEN 1
#define FULL 2
#define SEALED 4
#define STATE(box) ((box) & 3)
#define SLOT(box) ((box) >> 3 & 1)
#define WORD_FOR(box) ((box) >> 4 << 3 | HANDED)
#ifdef BUG_TICKET_NOT_COMPARED
#define NAMES_TASK(box) (STATE(box) == FULL && PHASE(words[SLOT(box)]) == HANDED)
#else
#define NAMES_TASK(box) (STATE(box) == FULL && words[SLOT(box)] == WORD_FOR(box)) /* tp_handoff_task */
#endif

mtype = { VACANT, PROMISED, TAKEN, LEAVING, SERVING, ASKS, DISMISSED, GRANTED, REFUSED };

byte words[2], mailbox[SEATS], handoffs, seat_span = 1;
mtype stage[SEATS] = SERVING;
bool shutting_down, closed;

byte request[2]; /* the sockets */
mtype answer[2];

mtype use[SEATS] = VACANT; /* the supervisor's own */
byte expired, accepted, has_run, offering;

#define IS_BUSY(seat) (PHASE(words[0]) == RUNNING(seat) || PHASE(words[1]) == RUNNING(seat))
#define HAS_WORK (closed || STATE(mailbox[me]) == FULL)

/* tp_mailbox_set, into `ok`. */
inline set_mailbox(whose, state)
{
    box = mailbox[whose];
    do
    :: atomic { NAMES_TASK(box) -> ok = false; box = 0; break }
    :: !NAMES_TASK(box) ->
       atomic {
           if
#ifndef BUG_SET_WITHOUT_CAS
           :: mailbox[whose] != box -> box = mailbox[whose]
#endif
           :: else -> mailbox[whose] = box & SEALED | state; ok = true; box = 0; break
           fi
       }
    od
}

/* tp_mailbox_holds, into `ok`. */
inline find_in_mailboxes(wanted)
{
    atomic { ok = false; seats = seat_span };
    do
    :: atomic { !ok && seat < seats -> box = mailbox[seat] };
       atomic { ok = NAMES_TASK(box) && words[SLOT(box)] == wanted; seat++; box = 0 }
    :: atomic { ok || seat == seats -> seat = 0; seats = 0; break }
    od
}

inline mark_idle()
{
    ADD(idle, me);
    if
    :: STATE(mailbox[me]) != OPEN -> set_mailbox(me, OPEN); ok = false
    :: else
    fi
}

inline claim_handoff()
{
    if
    :: NAMES_TASK(handoff) ->
       atomic {
           if
           :: NAMES_TASK(handoff) ->
              assert(HAS(accepted, SLOT(handoff)) && !HAS(has_run, SLOT(handoff)));
              ADD(has_run, SLOT(handoff));
              words[SLOT(handoff)] = RUNNING(me)
           :: else
           fi
       }
    :: else
    fi;
    set_mailbox(me, SHUT);
    if
    :: atomic { PHASE(words[SLOT(handoff)]) == RUNNING(me) -> REMOVE(idle, me); ok = false };
       mark_idle(); /* before the outcome shows */
       words[SLOT(handoff)] = ENDED
    :: else
    fi;
    atomic { handoff = 0; ok = false }
}

proctype worker(byte me) provided (CAN_RUN)
{
    byte box, handoff;
    bool ok, is_over, timed_out;
    do
    :: HAS(alive, me) ->
       {
           do
           :: is_over = closed; handoff = mailbox[me];
              if
              :: atomic { STATE(handoff) == FULL -> is_over = false }; claim_handoff()
              :: atomic { STATE(handoff) != FULL && is_over -> ADD(doomed, me) }
              :: atomic { STATE(handoff) != FULL && !is_over -> handoff = 0 };
                 mark_idle();
                 sleep_for_work(HAS_WORK, HAS(expired, me));
#if TIMEOUTS
                 if
                 :: atomic { timed_out -> timed_out = false; expired = 0 }; set_mailbox(me, SHUT)
                 :: else
                 fi;
                 if /* ask_to_leave */
                 :: atomic { ok -> ok = false; REMOVE(idle, me) };
                    atomic { stage[me] = ASKS; supervisor_woken = true };
                    if
                    :: atomic { stage[me] == DISMISSED -> ADD(doomed, me) }
                    :: stage[me] == SERVING
                    fi
                 :: else
                 fi
#endif
              fi
           od
       } unless { atomic { DOOMED -> die(); box = 0; handoff = 0; ok = false; is_over = false; timed_out = false } }
    od
}

inline make_handoff()
{
    atomic { handoffs++; handoff = handoffs << 4 | MY_SLOT << 3 | FULL; words[MY_SLOT] = WORD_FOR(handoff) }
}

/* deliver, into `ok`. */
inline deliver()
{
    seats = IDLE_SEATS;
    do
    :: atomic { ok || !seats -> seats = 0; break }
    :: atomic {
           !ok && seats ->
           seat = LOWEST(seats); REMOVE(seats, seat);
           if
           :: mailbox[seat] == OPEN ->
              assert(!closed);
              mailbox[seat] = handoff; ok = true; ADD(accepted, MY_SLOT); ADD(offering, MY_SLOT)
           :: else
           fi
       };
       wake_worker();
       REMOVE(offering, MY_SLOT)
    od
}

inline add_worker()
{
    make_handoff();
    request[MY_SLOT] = handoff;
    atomic { answer[MY_SLOT] -> ok = answer[MY_SLOT] == GRANTED; answer[MY_SLOT] = 0 };
    if
    :: atomic { !ok && NAMES_TASK(handoff) -> words[MY_SLOT] = HELD }
    :: else -> ok = true
    fi
}

/* is_on_its_way: a waiter ends the pool as damaged if this fails. */
inline check_pool()
{
    find_in_mailboxes(WORD_FOR(handoff));
    atomic { assert(ok || words[MY_SLOT] != WORD_FOR(handoff)); ok = true }
}

proctype client(byte me) provided (CAN_RUN)
{
    byte handoff, box, seat, seats, tasks = TASKS;
    bool ok;
    {
        do
        :: atomic { tasks == 0 || shutting_down -> REMOVE(alive, me); tasks = 0; break }
        :: atomic { tasks > 0 && !shutting_down -> tasks--; words[MY_SLOT] = HELD };
           make_handoff();
           deliver();
           if
           :: atomic { !ok -> words[MY_SLOT] = HELD }; add_worker()
           :: else
           fi;
           if
           :: ok ->
              if
#ifdef CANCEL
              :: atomic { NAMES_TASK(handoff) -> words[MY_SLOT] = ENDED }
#endif
#ifdef PRESTART
              :: check_pool()
#endif
              :: skip
              fi;
              words[MY_SLOT] == ENDED
           :: else -> assert(!HAS(accepted | has_run, MY_SLOT))
           fi;
           atomic { words[MY_SLOT] = FREE; REMOVE(accepted, MY_SLOT); REMOVE(has_run, MY_SLOT); handoff = 0; ok = false }
        od
    } unless { atomic { DOOMED -> die(); REMOVE(offering, MY_SLOT); handoff = 0; box = 0; seat = 0; seats = 0; tasks = 0; ok = false } }
}

inline promise_seat(place)
{
    use[place] = PROMISED;
#ifndef BUG_OPEN_BEFORE_SPAN
    seat_span = (place >= seat_span -> place + 1 : seat_span);
#endif
    if
    :: shutting_down -> mailbox[place] = mailbox[place] | SEALED
    :: else
    fi;
    set_mailbox(place, OPEN);
    if
    :: atomic { ok -> ADD(idle, place); ok = false }
    :: else
    fi
#ifdef BUG_OPEN_BEFORE_SPAN
    ; seat_span = (place >= seat_span -> place + 1 : seat_span)
#endif
}

#define HAS_VACANCY (!shutting_down && (use[0] == VACANT || use[1] == VACANT))
#define VACANCY (use[0] == VACANT -> 0 : 1)

inline add_worker_for(asker)
{
    if
    :: atomic { HAS_VACANCY -> index = VACANCY; mailbox[index] = request[asker]; ADD(accepted, asker) };
       promise_seat(index);
       atomic { answer[asker] = GRANTED; request[asker] = 0; index = 0 }
    :: atomic { !HAS_VACANCY -> answer[asker] = REFUSED; request[asker] = 0 }
    fi
}

#define IS_NEEDED (use[index] == TAKEN && !shutting_down)

inline process_worker_exit()
{
    set_mailbox(index, (IS_NEEDED -> OPEN : SHUT));
    atomic { idle = (IS_NEEDED && ok -> idle | BIT(index) : idle & ~BIT(index)); REMOVE(stopped, index); REMOVE(dead, index) };
    if
#ifdef BUG_HANDOFF_GETS_NO_WORKER
    :: IS_NEEDED -> promise_seat(index)
#else
    :: IS_NEEDED || !ok -> promise_seat(index)
#endif
    :: else -> use[index] = VACANT
    fi;
    d_step { /* end_crashed_task */
        words[0] = (PHASE(words[0]) == RUNNING(index) -> ENDED : words[0]);
        words[1] = (PHASE(words[1]) == RUNNING(index) -> ENDED : words[1]);
        index = 0; ok = false
    }
}

/* recover_pending, for a detached task: it stays if it was accepted. */
inline recover_client()
{
    do
    :: atomic { PHASE(words[index]) == HANDED -> handoff = words[index] };
       find_in_mailboxes(handoff);
       if
       :: ok -> break
       :: atomic { !ok && words[index] == handoff -> assert(!HAS(accepted, index)); words[index] = HELD }
       :: !ok && words[index] != handoff
       fi
    :: atomic { words[index] == HELD -> words[index] = FREE }
    :: else -> break
    od;
    atomic { REMOVE(dead, SEATS + index); index = 0; handoff = 0; ok = false }
}

inline share_handoff(helper)
{
    if
    :: atomic { use[helper] == TAKEN && !HAS(stopped, helper) && !IS_BUSY(helper) -> box = mailbox[helper] };
       if
       :: !NAMES_TASK(box) ->
          atomic {
              mailbox[helper] = (mailbox[helper] == box -> handoff & ~SEALED | box & SEALED : mailbox[helper]);
              seat = helper
          };
          wake_worker()
       :: else
       fi;
       box = 0
    :: else
    fi
}

inline tend_worker(tended)
{
#if TIMEOUTS
    if
    :: use[tended] == TAKEN && stage[tended] == ASKS -> /* answer_request_to_leave */
       box = mailbox[tended];
       atomic {
           use[tended] = (NAMES_TASK(box) -> TAKEN : LEAVING);
           stage[tended] = (NAMES_TASK(box) -> SERVING : DISMISSED);
           box = 0
       }
    :: else
    fi;
#endif
    if /* tend_mailbox */
    :: atomic { use[tended] != VACANT && STATE(mailbox[tended]) == FULL -> handoff = mailbox[tended]; seat = tended };
#ifndef BUG_FULL_MAILBOX_NOT_WOKEN
       wake_worker();
#endif
       atomic { handoff = (NAMES_TASK(handoff) -> handoff : 0); seat = 0 };
       if
#ifndef BUG_HANDOFF_NOT_SHARED
       :: handoff && HAS(stopped, tended) -> share_handoff(1 - tended)
#endif
       :: else
       fi
    :: else
    fi;
    d_step {
        if
        :: closed && !handoff && use[tended] == PROMISED -> use[tended] = VACANT; REMOVE(idle, tended)
        :: (closed && !handoff || use[tended] == LEAVING) && HAS(stopped & alive, tended) && !IS_BUSY(tended) -> kill(tended)
        :: (!closed || handoff) && use[tended] == PROMISED -> /* fork_worker */
           doorbell[tended] = false; sleep_state[tended] = AWAKE; wakers[tended] = 0; stage[tended] = SERVING;
           use[tended] = TAKEN; ADD(alive, tended)
        :: else
        fi;
        handoff = 0
    }
}

proctype supervisor() provided (CAN_RUN)
{
    byte me = SUPERVISOR, box, handoff, index, seat, seats;
    bool ok, may_prestart = true;
    do
    :: if
       :: atomic { supervisor_woken -> supervisor_woken = false }
       :: request[0] -> add_worker_for(0)
       :: request[1] -> add_worker_for(1)
       :: atomic { dead & 3 -> index = LOWEST(dead) }; process_worker_exit()
       :: atomic { dead >> SEATS && !request[LOWEST(dead >> SEATS)] -> index = LOWEST(dead >> SEATS) }; recover_client()
       :: note_worker_stop()
#ifdef PRESTART
       :: atomic { may_prestart && HAS_VACANCY -> may_prestart = false; index = VACANCY; mailbox[index] = SHUT };
          promise_seat(index);
          index = 0
#endif
#ifdef CLOSE
       :: atomic { !shutting_down -> shutting_down = true };
#ifndef BUG_NOT_SEALED
          mailbox[0] = mailbox[0] | SEALED;
          mailbox[1] = mailbox[1] | SEALED;
#endif
          closed = true
#endif
       fi;
       tend_worker(0);
       tend_worker(1);
#ifdef CLOSE
       if
       :: closed -> wake_all_workers()
       :: else
       fi
#endif
    od
}

#define IS_STRANDED(slot) (PHASE(words[slot]) == HANDED && HAS(accepted & ~offering, slot))

init {
    byte n;
    atomic {
        use[0] = TAKEN; ADD(alive, 0);
        expired = TIMEOUTS;
        for (n : 0 .. SEATS - 1) { run worker(n) };
        for (n : SEATS .. SEATS + CLIENTS - 1) { ADD(alive, n); run client(n) };
        run supervisor();
        run fate()
    };
    /* A task can reach a stopped worker after the supervisor has looked. tp_check_progress reports it. */
    atomic { timeout -> supervisor_woken = (halted & 3) != 0 };
    atomic {
        timeout;
        assert(!IS_STRANDED(0) && !IS_STRANDED(1) || (halted & 3) && (alive & 3 & ~halted) == 0);
        halted = 0
    };
    timeout;
    assert(alive >> SEATS == 0 && (words[0] == FREE || words[0] == ENDED) && (words[1] == FREE || words[1] == ENDED));
    assert(!closed || use[0] == VACANT && use[1] == VACANT)
}
