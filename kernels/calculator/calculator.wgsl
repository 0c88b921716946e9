// Runs a program of arithmetic on doubles: see instructions.h. However much the program does, each
// operation is compiled once, and one shader serves every program.
//
// The kernel declares `program`, an array<vec4u> of instructions, as its memory PROGRAM. It sets
// `thread`, and fills the registers that the program is given.
#include "fp64.wgsl"
#include "layouts.wgsl"

// A private array would take Mesa's software driver a second longer to compile.
var<workgroup> registers: array<fp64, REGISTERS * THREADS>;
var<private> thread: u32;

fn held_in(place: u32) -> fp64 {
    return registers[place * THREADS + thread];
}

fn hold(place: u32, value: fp64) {
    registers[place * THREADS + thread] = value;
}

fn times_whole_power(base: fp64, whole: fp64, factor: fp64) -> fp64 {
    var product = factor;
    var square = base;
    // A turn takes the lowest bit into the product if it is set, and else moves on to the next.
    for (var bits = fp64_to_int64(whole); !int64_is_zero(bits);) {
        let is_odd = (bits.x & 1) != 0;
        let next = fp64_multiply(select(square, product, is_odd), square);
        product = select(product, next, is_odd);
        square = select(next, square, is_odd);
        bits = select(int64_shift_right(bits, 1), bits ^ int64_of(1), is_odd);
    }
    return product;
}

fn operate(operation: u32, left: fp64, right: fp64, result: u32) -> fp64 {
    switch operation {
        case DO_NEGATE { return fp64_negate(left); }
        case DO_OR { return fp64_of_bool(!fp64_is_zero(left) | !fp64_is_zero(right)); }
        case DO_AND { return fp64_of_bool(!fp64_is_zero(left) & !fp64_is_zero(right)); }
        case DO_EQUAL { return fp64_of_bool(fp64_equal(left, right)); }
        case DO_UNEQUAL { return fp64_of_bool(!fp64_equal(left, right)); }
        case DO_LESS { return fp64_of_bool(fp64_less(left, right)); }
        case DO_AT_MOST { return fp64_of_bool(fp64_at_most(left, right)); }
        case DO_ADD, DO_SUBTRACT {
            return fp64_add(left, select(right, fp64_opposite(right), operation == DO_SUBTRACT));
        }
        case DO_MULTIPLY { return fp64_multiply(left, right); }
        case DO_DIVIDE { return fp64_divide(left, right); }
        case DO_SQUARE_ROOT { return fp64_square_root(left); }
        case DO_TRUNCATE { return fp64_truncate(left); }
        case DO_TWO_TO_THE {
            let size = i32(fp64_to_int64(left).x);
            return fp64_two_to_the(select(size, -size, fp64_sign(left) != 0));
        }
        case DO_EXPONENT_OF { return fp64_of_i32(fp64_exponent(left)); }
        case DO_TIMES_WHOLE_POWER { return times_whole_power(left, right, held_in(result)); }
        default { return left; }
    }
}

fn operand(place: u32, number: fp64) -> fp64 {
    return select(held_in(place % REGISTERS), number, place == IMMEDIATE);
}

fn calculate() -> fp64 {
    var next = 0u;
    var answer: fp64;
    loop {
        let words = program[first_byte(PROGRAM) / 16 + next];
        let bytes = (vec4u(words.x) >> vec4u(0, 8, 16, 24)) & vec4u(0xff);
        let operation = bytes[instruction_operation_BYTE];
        let result = bytes[instruction_result_BYTE];
        let number = fp64(words[instruction_number], words[instruction_number + 1]);
        let left = operand(bytes[instruction_left_BYTE], number);
        let right = operand(bytes[instruction_right_BYTE], number);
        next++;
        if operation == DO_STOP {
            answer = left;
            break;
        } else if operation == DO_JUMP_UNLESS {
            next = select(next, words[instruction_jump], fp64_is_zero(left));
        } else {
            hold(result, operate(operation, left, right, result));
        }
    }
    return answer;
}
