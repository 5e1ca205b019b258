/* Who wakes whom: get_task.c, enqueue in admit.c, and the supervisor's tp_tend_workers and tp_tend_clients.
 * The queue is a count, since ring.pml shows that it acts as one. Core is 0 and max is 2. */
#include "faults.pml"
#include "doorbell.pml"

mtype = { SERVING, ASKS, DISMISSED, SHUT_DOWN };

byte queued;
bool closed, room_wanted;
byte counted, workers; /* the supervisor's set of seats, and its size as the ctl word has it */
mtype stage[SEATS] = SERVING;

byte awaits_room; /* clients whose TP_ASK_ROOM has not been answered */
byte expired;     /* the seats whose keep-alive may pass, once */
byte in_long_task, last_submitter;
bool long_tasks_end;

#define HAS_WORK (queued > 0 || closed)

inline wake_idle_worker()
{
    if
    :: atomic { IDLE_SEATS -> seat = LOWEST(IDLE_SEATS) }; wake_worker()
    :: else
    fi
}

inline stop_idling()
{
    REMOVE(idle, me);
#ifndef BUG_DUTY_NOT_PASSED_ON
    if
    :: HAS_WORK -> wake_idle_worker()
    :: else
    fi
#endif
}

inline run_task()
{
#if defined(BLOCK) && !defined(BUG_NO_WAKE_FOR_ROOM)
    if
    :: room_wanted -> supervisor_woken = true
    :: else
    fi;
#endif
    if
    :: HAS(idle, me) -> stop_idling()
    :: else
    fi;
    if
    :: atomic { !long_tasks_end -> ADD(in_long_task, me) }; atomic { long_tasks_end -> REMOVE(in_long_task, me) }
    :: skip
    fi
}

inline ask_to_leave()
{
    stop_idling();
    stage[me] = ASKS;
    supervisor_woken = true;
    do
    :: stage[me] != ASKS -> break
    :: stage[me] == ASKS -> atomic { doorbell[me] -> doorbell[me] = false }
    od
}

proctype worker(byte me) provided (CAN_RUN)
{
    byte seat;
    bool timed_out;
    do
    :: HAS(alive, me) ->
       {
           do
           :: atomic { queued > 0 -> queued-- }; run_task()
           :: queued == 0 && closed -> stop_idling(); atomic { stage[me] = SHUT_DOWN; supervisor_woken = true; ADD(doomed, me) }
           :: !HAS_WORK ->
              ADD(idle, me);
              sleep_for_work(HAS_WORK, HAS(expired, me));
#if TIMEOUTS
              if
              :: atomic { timed_out && !HAS_WORK -> timed_out = false; REMOVE(expired, me) };
                 ask_to_leave();
                 if
                 :: atomic { stage[me] == DISMISSED -> ADD(doomed, me) }
                 :: else
                 fi
              :: atomic { !timed_out || HAS_WORK -> timed_out = false }
              fi
#endif
           od
       } unless { atomic { DOOMED -> die(); seat = 0; timed_out = false; REMOVE(in_long_task, me) } }
    od
}

proctype client(byte me) provided (CAN_RUN)
{
    byte seat, tasks = TASKS;
    {
        do
        :: atomic { tasks == 0 || closed -> REMOVE(alive, me); tasks = 0; break }
        :: atomic { tasks > 0 && !closed && queued < CAPACITY -> queued++; tasks--; last_submitter = me };
           wake_idle_worker();
#if TIMEOUTS && !defined(BUG_SUPERVISOR_NOT_WOKEN_WITHOUT_WORKERS)
           if
           :: workers == 0 -> supervisor_woken = true
           :: else
           fi
#endif
#ifdef BATCH
        /* In a run, the wake-up follows the last push. */
        :: atomic { tasks > 1 && !closed && queued < CAPACITY -> queued++; tasks--; last_submitter = me }
#endif
        :: atomic { tasks > 0 && !closed && queued == CAPACITY -> last_submitter = me };
#ifndef BUG_NO_WAKE_WHEN_FULL
           wake_idle_worker();
#endif
#ifdef BLOCK
           atomic { ADD(awaits_room, me); supervisor_woken = true };
           !HAS(awaits_room, me)
#else
           tasks--
#endif
        od
    } unless { atomic { DOOMED -> die(); seat = 0; tasks = 0; REMOVE(awaits_room, me) } }
}

/* tp_promise_seat and fork_worker. */
inline start_worker(seat)
{
    atomic { doorbell[seat] = false; set_sleep_state(seat, AWAKE); stage[seat] = SERVING; ADD(alive, seat); ADD(counted, seat) }
}

#define COUNT(set) (((set) & 1) + ((set) >> 1))

inline process_worker_exit()
{
    atomic { REMOVE(idle, seat); REMOVE(counted, seat); REMOVE(stopped, seat); REMOVE(dead, seat) };
    if /* tp_needs_replacement */
    :: (stage[seat] == SERVING || stage[seat] == ASKS) && (!closed || queued > 0) || !counted && queued > 0 ->
       start_worker(seat)
    :: else
    fi;
    atomic { workers = COUNT(counted); seat = 0 }
}

inline answer_request_to_leave(asker)
{
    if
    :: HAS(counted, asker) && stage[asker] == ASKS ->
       if /* tp_may_retire */
       :: atomic { COUNT(counted) > 1 || queued == 0 -> REMOVE(counted, asker) };
          workers = COUNT(counted);
          stage[asker] = DISMISSED
       :: else -> stage[asker] = SERVING
       fi;
       doorbell[asker] = true
    :: else
    fi
}

inline ensure_exit(leaver)
{
    if
    :: atomic { HAS(stopped & halted & ~in_long_task, leaver) && (stage[leaver] == DISMISSED || stage[leaver] == SHUT_DOWN || closed && is_empty) -> kill(leaver) }
    :: else
    fi
}

inline do_due_work()
{
#ifdef BLOCK
    room_wanted = awaits_room != 0;
    if
    :: room_wanted && (queued < CAPACITY || closed) -> room_wanted = false; awaits_room = 0
    :: else
    fi;
#endif
#if TIMEOUTS
    answer_request_to_leave(0);
    answer_request_to_leave(1);
#endif
    is_empty = queued == 0;
#if TIMEOUTS
    if
    :: !is_empty && !counted && (~(alive | dead) & 3) ->
       atomic { seat = LOWEST(~(alive | dead)); start_worker(seat); seat = 0 };
       workers = COUNT(counted)
    :: else
    fi;
#endif
#if STOPS
    ensure_exit(0);
    ensure_exit(1);
#endif
    if
    :: atomic { is_empty && closed -> is_empty = false }; wake_all_workers()
#ifndef BUG_NO_WAKE_AFTER_DEATH
    :: !is_empty -> wake_idle_worker()
#endif
    :: else -> is_empty = false
    fi
}

proctype supervisor() provided (CAN_RUN)
{
    byte me = SUPERVISOR, seat;
    bool is_empty;
    do
    :: if
       :: atomic { supervisor_woken -> supervisor_woken = false }
       :: atomic { dead & 3 -> seat = LOWEST(dead) }; process_worker_exit()
       :: atomic { dead >> SEATS -> dead = dead & 3 }
       :: note_worker_stop()
#ifdef CLOSE
       :: atomic { !closed -> closed = true }; wake_all_workers()
#endif
       fi;
       do_due_work()
    od
}

init {
    byte n;
    atomic {
        for (n : 0 .. SEATS - 1) { run worker(n) };
        alive = BIT(WORKERS) - 1; counted = alive; workers = COUNT(counted);
        for (n : SEATS .. SEATS + CLIENTS - 1) { ADD(alive, n); run client(n) };
        run supervisor();
        expired = TIMEOUTS;
        run fate()
    };
#if defined(DEBUGGER) && !defined(BUG_NO_PROGRESS_CHECK)
    atomic { timeout -> wake_all_workers(); supervisor_woken = true }; /* a waiter's time slice ends: tp_check_progress */
#endif
    atomic {
        timeout;
        /* A task waits only because every worker is busy or stopped, or its submitter is not done with it. */
        assert(queued == 0 || HAS(halted, last_submitter) || workers > 0 && (alive & 3 & ~halted & ~in_long_task) == 0);
        assert(!awaits_room || queued == CAPACITY || (halted & 3));
        halted = 0;
        long_tasks_end = true
    };
    timeout;
    assert(queued == 0 && !awaits_room && (!closed || workers == 0))
}
