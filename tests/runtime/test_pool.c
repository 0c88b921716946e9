// The pool's insides, with no real device.
#include "runtime/pool_suites.h"

int main(void)
{
    return run_pool_heap_tests() + run_pool_order_tests() > 0;
}
