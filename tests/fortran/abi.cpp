// It compiles if Fortran's declarations and C's are passed alike. abi.sh writes the two includes.
#include <instep/cuda.h>
#include <instep/instep.h>
#include <instep/mpi.h>

#include <csignal>
#include <cstddef>
#include <type_traits>

namespace fortran
{
#include "declarations.inc"
}

// What the calling convention tells apart.
template <class T> constexpr long passing()
{
    if constexpr (std::is_void_v<T>) {
        return 0;
    } else {
        return 8 * sizeof(T) + 4 * std::is_pointer_v<T> + 2 * std::is_floating_point_v<T> +
               std::is_class_v<T>;
    }
}

// Fortran's c_ptr and c_funptr say nothing of their targets. Its other pointers do.
template <class Ours, class Theirs> constexpr bool alike()
{
    using Target = std::remove_pointer_t<Ours>;
    if constexpr (std::is_pointer_v<Ours> && std::is_object_v<Target>) {
        return passing<Target>() == passing<std::remove_pointer_t<Theirs>>();
    } else {
        return passing<Ours>() == passing<Theirs>();
    }
}

template <class Ours, class... OurArguments, class Theirs, class... TheirArguments>
constexpr bool alike(Ours (*)(OurArguments...), Theirs (*)(TheirArguments...))
{
    return alike<Ours, Theirs>() && (alike<OurArguments, TheirArguments>() && ...);
}

#define STRUCT(type) static_assert(sizeof(fortran::type) == sizeof(type));
#define FIELD(type, name)                                                                          \
    static_assert(offsetof(fortran::type, name) == offsetof(type, name));                          \
    static_assert(alike<decltype(fortran::type::name), decltype(type::name)>());
#define FUNCTION(name) static_assert(alike(fortran::name, name));
#define CONSTANT(name, value) static_assert(name == value);

#include "checks.inc"
