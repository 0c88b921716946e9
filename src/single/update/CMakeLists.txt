target_sources(instep_objects PRIVATE
    fused_step.c rules.c state.c step_kernels.c sum_rows.c work_list.c)

# Each rule file becomes one object, so that adding a rule needs no change here.
file(GLOB rule_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/rules/*.h)
set(generated ${PROJECT_BINARY_DIR}/rules)
set(declarations "")
foreach(file IN LISTS rule_files)
    get_filename_component(rule ${file} NAME_WE)
    file(CONFIGURE OUTPUT ${generated}/${rule}.c CONTENT [[
#define INSERT "rules/${rule}.h"
#define RULE_NAME ${rule}_rule
#include "single/update/rule_instance.h"
]])
    target_sources(instep_objects PRIVATE ${generated}/${rule}.c)
    string(APPEND declarations "extern const update_rule ${rule}_rule;\n")
endforeach()
file(CONFIGURE OUTPUT ${generated}/rule_files.h CONTENT "${declarations}")
target_include_directories(instep_objects PRIVATE ${generated})
