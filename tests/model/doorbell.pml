/* src/shm/doorbell.c and a worker's sleep, for wakeups.pml and mailboxes.pml. A worker's `me` is its seat. */

#define SEATS 2
#define SUPERVISOR 7

mtype = { ASLEEP, AWAKE, WOKEN };

byte idle, stopped; /* the header's bitmaps */
bool doorbell[SEATS], supervisor_woken;
mtype sleep_state[SEATS] = AWAKE;

/* Stands for the epoch: the processes that have read the present value of seat.sleep_state. */
byte wakers[SEATS];

inline set_sleep_state(seat, value)
{
    atomic { sleep_state[seat] = value; wakers[seat] = 0 }
}

inline mark_woken()
{
    if
#ifdef BUG_NO_EPOCH
    :: sleep_state[seat] == ASLEEP -> set_sleep_state(seat, WOKEN)
#else
    :: HAS(wakers[seat], me) -> set_sleep_state(seat, WOKEN)
#endif
    :: else
    fi
}

/* tp_wake_worker, for the caller's `seat`. */
inline wake_worker()
{
    if
    :: atomic { sleep_state[seat] == ASLEEP -> ADD(wakers[seat], me) };
#ifdef BUG_MARK_BEFORE_POST
       atomic { mark_woken() };
       atomic { doorbell[seat] = true; seat = 0 }
#else
       doorbell[seat] = true;
       atomic { mark_woken(); seat = 0 }
#endif
    :: atomic { sleep_state[seat] != ASLEEP -> seat = 0 }
    fi
}

inline wake_all_workers()
{
    atomic { doorbell[0] = true; doorbell[1] = true }
}

/* tp_idle_seats */
#ifdef BUG_STOPS_ARE_IGNORED
#define IDLE_SEATS idle
#else
#define IDLE_SEATS (idle & ~stopped)
#endif

/* sleep_for_work. If it ends without work or a wake-up, keep-alive has passed. */
inline sleep_for_work(has_work, may_time_out)
{
    doorbell[me] = false;
    set_sleep_state(me, ASLEEP);
    if
#ifndef BUG_NO_LOOK_BEFORE_SLEEP
    :: has_work
#endif
    :: else ->
       if
       :: atomic { doorbell[me] -> doorbell[me] = false }
       :: atomic { may_time_out -> timed_out = true }
       fi
    fi;
    set_sleep_state(me, AWAKE)
}

/* Workers whose stop or continuation waitpid has yet to report. Under a debugger it never does. */
#ifdef DEBUGGER
#define UNREPORTED 0
#else
#define UNREPORTED ((halted ^ stopped) & alive & (BIT(SEATS) - 1))
#endif

/* tp_note_worker_stop */
inline note_worker_stop()
{
    atomic { UNREPORTED -> seat = LOWEST(UNREPORTED); stopped = stopped ^ BIT(seat) };
    atomic { doorbell[seat] = true; seat = 0 }
}
