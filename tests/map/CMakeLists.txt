tpool_add_scripts()
