add_executable(own_rule main.c)
target_link_libraries(own_rule PRIVATE examples_common)
