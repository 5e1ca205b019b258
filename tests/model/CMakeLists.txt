tpool_add_suite(test_counterexamples)

# The models share no code with the build, so once is enough.
if(TPOOL_SANITIZE)
  return()
endif()

# Searches a model at the size that SIZE names, and then once for each planted bug, which it has to find.
function(tpool_add_search model name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SIZE;CATCHES")
  set(check bash ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml ${arg_SIZE})
  tpool_add_test(${model}/${name} ${check})
  tpool_mark_long(5 ${model}/${name})
  foreach(bug ${arg_CATCHES})
    tpool_add_test(${model}/${name}/${bug} ${check} BUG_${bug})
    tpool_mark_long(2 ${model}/${name}/${bug})
  endforeach()
endfunction()

tpool_add_search(ring two_clients SIZE CLIENTS=2 CATCHES CARRY_REVIVES_TENTATIVE)
tpool_add_search(ring first_hole SIZE CLIENTS=2 FRESH)
tpool_add_search(ring kill SIZE TASKS=2 KILLS=1 CATCHES NO_CARRY RECOVERY_IGNORES_CARRY HOLES_NOT_RECOUNTED)
tpool_add_search(ring two_workers SIZE WORKERS=2 TASKS=2 COLUMN=1 CATCHES LAPPED_READER_SKIPS_SURVEY)
tpool_add_search(ring batch SIZE TASKS=2 KILLS=1 BATCH)
tpool_add_search(ring close SIZE CLOSE)
tpool_add_search(ring two_carried SIZE CLOSE PAIR CATCHES TAKER_LEAVES_HOLE CARRIER_LEAVES_HOLE)

tpool_add_search(wakeups kill SIZE WORKERS=2 TASKS=2 CAPACITY=2 KILLS=1
                 CATCHES MARK_BEFORE_POST NO_EPOCH DUTY_NOT_PASSED_ON NO_WAKE_AFTER_DEATH)
tpool_add_search(wakeups batch SIZE WORKERS=2 TASKS=2 CAPACITY=2 KILLS=1 BATCH CATCHES DUTY_NOT_PASSED_ON)
tpool_add_search(wakeups stop SIZE WORKERS=2 CAPACITY=1 STOPS=1 CATCHES STOPS_ARE_IGNORED)
tpool_add_search(wakeups stopped_client SIZE CLIENTS=2 CAPACITY=1 STOPS=1 CATCHES NO_WAKE_WHEN_FULL)
tpool_add_search(wakeups debugger SIZE WORKERS=2 CAPACITY=1 STOPS=1 DEBUGGER CATCHES NO_PROGRESS_CHECK)
tpool_add_search(wakeups keep_alive SIZE WORKERS=2 CAPACITY=1 TIMEOUTS=3 CATCHES SUPERVISOR_NOT_WOKEN_WITHOUT_WORKERS)
tpool_add_search(wakeups block SIZE TASKS=3 CAPACITY=1 BLOCK CATCHES NO_WAKE_FOR_ROOM)
tpool_add_search(wakeups shutdown SIZE CAPACITY=1 CLOSE KILLS=1 TIMEOUTS=1 CATCHES NO_LOOK_BEFORE_SLEEP)

tpool_add_search(mailboxes kill SIZE KILLS=1 CATCHES FULL_MAILBOX_NOT_WOKEN)
tpool_add_search(mailboxes shutdown SIZE KILLS=1 CLOSE CATCHES NOT_SEALED HANDOFF_GETS_NO_WORKER SET_WITHOUT_CAS)
tpool_add_search(mailboxes stop SIZE STOPS=1 CATCHES HANDOFF_NOT_SHARED)
tpool_add_search(mailboxes cancel SIZE TASKS=2 CANCEL CATCHES TICKET_NOT_COMPARED)
tpool_add_search(mailboxes resize SIZE TIMEOUTS=1 PRESTART CATCHES OPEN_BEFORE_SPAN)

tpool_add_search(recovery kill SIZE TASKS=2 CANCEL KILLS=1
                 CATCHES WAITER_NOT_WOKEN_AFTER_DEATH RUNNING_TASK_NOT_DETACHED PIN_IS_IGNORED)
tpool_add_search(recovery feed SIZE FEED DISCARD KILLS=1
                 CATCHES NO_WAKE_AFTER_DISCARD FEED_MARKED_TOP_FIRST NO_LOOK_AFTER_ARMING)
tpool_add_search(recovery stop SIZE FEED DISCARD STOPS=1 CATCHES WAITER_NOT_WOKEN_AFTER_STOP AUDIT_DOES_NOT_MARK)
tpool_add_search(recovery extents SIZE CLIENTS=2 EXTENTS KILLS=1
                 CATCHES ACTIVITY_AFTER_CLAIM EXTENT_NAMED_LATE EXTENT_OWNER_NOT_CHECKED)
