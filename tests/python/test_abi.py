"""What instep/_abi.py says of the C API is what a compiler reads in the headers."""

import ctypes
import re
import shutil
from pathlib import Path

import jobs
import pytest
from instep import _abi, errors

HERE = Path(__file__).parent


def c_name(python_class):
    return "instep" + re.sub("[A-Z]", r"_\g<0>", python_class.__name__).lower()


def pattern_of(kind):
    """Matches the C types, as abi.cpp spells them, that this type of ctypes may stand for."""
    named = {
        None: "void",
        ctypes.c_char: "char",
        ctypes.c_char_p: r"\*char",
        ctypes.c_void_p: r"\*(\(.*\))?[^,()]+",
        ctypes.c_double: "double",
        ctypes.c_float: "float",
    }
    if kind in named:
        return named[kind]
    if issubclass(kind, ctypes.Structure):
        return c_name(kind)
    if issubclass(kind, ctypes.Array):
        return rf"\[{kind._length_}\]{pattern_of(kind._type_)}"
    if issubclass(kind, ctypes._Pointer):
        return rf"\*({pattern_of(kind._type_)}|void)"
    if issubclass(kind, ctypes._CFuncPtr):
        return r"\*" + pattern_of_function(kind._restype_, kind._argtypes_)
    return f"{'u' * (kind(-1).value > 0)}int{8 * ctypes.sizeof(kind)}"


def pattern_of_function(result, arguments):
    return rf"\({''.join(pattern_of(each) + ',' for each in arguments)}\){pattern_of(result)}"


# Each of these yields a macro of abi.cpp, its argument, and a pattern for the answer.


def constants():
    for name, value in vars(_abi).items():
        if name.isupper() and isinstance(value, int):
            yield "VALUE_OF", f"INSTEP_{name}", str(value)


def statuses():
    renamed = {"out_of_memory": "memory", "deadline": "timeout"}
    for status, exception in errors.BY_STATUS.items():
        word = c_name(exception).removeprefix("instep_").removesuffix("_error")
        yield "VALUE_OF", f"INSTEP_ERROR_{renamed.get(word, word).upper()}", str(status)


def structs():
    for struct in vars(_abi).values():
        if isinstance(struct, type) and hasattr(struct, "_fields_"):
            name = c_name(struct)
            yield "VALUE_OF", f"sizeof({name})", str(ctypes.sizeof(struct))
            for field, kind in struct._fields_:
                yield "VALUE_OF", f"offsetof({name}, {field})", str(getattr(struct, field).offset)
                yield "TYPE_OF", f"{name}::{field}", pattern_of(kind)


def functions():
    checked = {name: (_abi.c_enum, arguments) for name, arguments in _abi.CHECKED.items()}
    for name, prototype in (checked | _abi.UNCHECKED).items():
        yield "TYPE_OF", f"instep_{name}", pattern_of_function(*prototype)


TOPICS = [constants, statuses, structs, functions]


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    if not shutil.which("mpicxx"):
        pytest.skip("there is no mpicxx")
    folder = tmp_path_factory.mktemp("abi")
    lines = [f"{macro}({subject});\n" for topic in TOPICS for macro, subject, _ in topic()]
    (folder / "questions.inc").write_text("".join(lines))
    includes = f"-I{folder}", f"-I{HERE.parents[1] / 'include'}"
    built = jobs.run("mpicxx", "-std=c++17", *includes, HERE / "abi.cpp", "-o", folder / "abi")
    assert built.status == 0, built.output
    return dict(line.split("\t") for line in jobs.run(folder / "abi").stdout.splitlines())


@pytest.mark.parametrize("topic", TOPICS)
def test_python_agrees_with_the_headers(topic, answers):
    expected = {subject: pattern for _, subject, pattern in topic()}
    wrong = [
        f"{subject} is {answers[subject]}, and Python takes it for {pattern}"
        for subject, pattern in expected.items()
        if not re.fullmatch(pattern, answers[subject])
    ]
    assert expected and not wrong, "\n".join(wrong)
