// Prints types as test_abi.py spells them. That test writes the calls, into questions.inc.
#define OMPI_SKIP_MPICXX
#include <instep/cuda.h>
#include <instep/instep.h>
#include <instep/mpi.h>

#include <cstddef>
#include <cstdio>
#include <cstring>
#include <type_traits>

template <typename T> struct spelling {
    static void print()
    {
        if constexpr (std::is_pointer_v<T>) {
            printf("*");
            spelling<std::remove_cv_t<std::remove_pointer_t<T>>>::print();
        } else if constexpr (std::is_array_v<T>) {
            printf("[%zu]", std::extent_v<T>);
            spelling<std::remove_extent_t<T>>::print();
        } else if constexpr (std::is_enum_v<T>) {
            printf("int%zu", 8 * sizeof(T));
        } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, char>) {
            printf("%sint%zu", std::is_signed_v<T> ? "" : "u", 8 * sizeof(T));
        } else {
            const char *name = strstr(__PRETTY_FUNCTION__, "T = ") + strlen("T = ");
            printf("%.*s", (int)strcspn(name, ";]"), name);
        }
    }
};

template <typename Result, typename... Arguments> struct spelling<Result(Arguments...)> {
    static void print()
    {
        printf("(");
        ((spelling<Arguments>::print(), printf(",")), ...);
        printf(")");
        spelling<Result>::print();
    }
};

#define TYPE_OF(it) (printf(#it "\t"), spelling<decltype(it)>::print(), printf("\n"))
#define VALUE_OF(...) printf(#__VA_ARGS__ "\t%lld\n", (long long)(__VA_ARGS__))

int main()
{
#include "questions.inc"
}
