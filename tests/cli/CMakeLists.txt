foreach(flaw NO_INIT INIT_FAILS INIT_CRASHES)
  string(TOLOWER ${flaw} name)
  tpool_add_module(${name} flawed_module.c)
  target_compile_definitions(${name} PRIVATE ${flaw})
endforeach()

tpool_add_scripts()
