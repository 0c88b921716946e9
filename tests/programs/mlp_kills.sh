#!/usr/bin/env bash
# mlp_kills.sh KILLS [SEED]
# train_mlp is killed again and again, whole or one rank of it, and goes on with another number of
# ranks and another stage each time. It ends with the weights of an unbroken run.
#
# The seed chooses the layouts, the victims and the delays. Each part of a run gets its share of the
# kills, as chance alone would spend most of them on MPI's start.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/background.sh"

kills=${1:?usage: mlp_kills.sh KILLS [SEED]}
RANDOM=${2:-1}
readonly keep=2
moments=(training saving start_up pruning saving loading)

# Waiting on a pipe that stays empty is finer than starting sleep(1).
mkfifo "$work/silence"
exec {silence}<>"$work/silence"

# nap MICROSECONDS: for a random part of them.
nap() {
    local length=$((1 + $1 * RANDOM / 32768))
    printf -v length %d.%06d $((length / 1000000)) $((length % 1000000))
    read -r -t "$length" -u "$silence" || true
}

now() {
    echo "${EPOCHREALTIME/./}"
}

# await_output TEXT: the run must not end first.
await_output() {
    local output deadline=$((SECONDS + 240))
    until read -r -d '' output <"$work/out" || [[ $output == *"$1"* ]]; do
        ! is_gone "$launcher" || fail "the run ended by itself"
        ((SECONDS < deadline)) || fail "the run hangs"
        nap 2000
    done
}

# ---- What the folder shows

is_saving() {
    local entries=("$folder"/save-*)
    ((${#entries[@]} > 0)) &&
        [[ ${entries[-1]} == *.partial && ${entries[-1]} != "$last_unfinished" ]]
}

is_pruning() {
    local entries=("$folder"/save-*)
    ((${#entries[@]} > keep)) && [[ ${entries[-1]} != *.partial ]]
}

# ---- The moments. Each returns when it is time to kill.

at_start_up() {
    nap "$start_up_time"
}

at_loading() {
    await_output ' images in batches'
    nap 10000
}

at_training() {
    local begun
    await_output ' images in batches'
    start_up_time=$(($(now) - started))
    await_output $'\nstep '
    ((newest_number == 0)) || has_line "^resumed at step $newest_step " ||
        fail "it did not resume at step $newest_step"
    begun=$(now)
    await_output $'\nsav'
    nap $((4 * ($(now) - begun) + 10000))
}

# freeze_when TEST: stops the ranks at random moments, until the test holds at one.
freeze_when() {
    local pids
    at_training
    mapfile -t pids < <(rank_pids)
    for _ in {1..200}; do
        kill -STOP "${pids[@]}"
        ! "$1" || return 0
        kill -CONT "${pids[@]}"
        nap 2000
    done
}

at_saving() {
    freeze_when is_saving
}

at_pruning() {
    freeze_when is_pruning
}

# ---- The rounds

kill_run() {
    local pids
    mapfile -t pids < <(rank_pids)
    ! is_gone "$launcher" || fail "the run ended by itself"
    # Until every rank is up, mpirun may miss the death of one.
    if ((RANDOM % 2 == 0)) && [[ $moment != start_up ]]; then
        victim=$((RANDOM % ranks))
        kill -KILL "${pids[victim]}"
        kill -CONT "${pids[@]}" 2>/dev/null || true
        victim="rank $victim"
    else
        kill -KILL "$launcher" "${pids[@]}" 2>/dev/null || true
        victim=all
    fi
    await_end
}

ranks=1 stage=0 start_up_time=0 last_unfinished=''
advanced=0 unfinished=0 unpruned=0
declare -A unfinished_by_manner=([blocking]=0 [asynchronous]=0)
find_newest
for ((round = 0; round < kills; round++)); do
    moment=${moments[round % ${#moments[@]}]}
    ranks=$(((ranks + RANDOM % 3) % 4 + 1))
    stage=$(((stage + 1 + RANDOM % 3) % 4))
    options=(--stage "$stage" --keep "$keep" --save-every $((1 + RANDOM % 2)))
    manner=blocking
    if (((round + round / ${#moments[@]}) % 2 == 1)); then
        manner=asynchronous options+=(--async-save)
    fi

    started=$(now)
    start "$ranks" "${options[@]}"
    "at_$moment"
    kill_run

    before=$newest_step
    find_newest
    ((newest_step >= before)) || fail "the checkpoint of step $before is lost"
    advanced=$((advanced + (newest_step > before)))
    left=''
    if is_saving; then
        entries=("$folder"/save-*)
        last_unfinished=${entries[-1]} left=', an unfinished save'
        unfinished=$((unfinished + 1))
        unfinished_by_manner[$manner]=$((unfinished_by_manner[$manner] + 1))
    elif ((newest_step > before)) && is_pruning; then
        unpruned=$((unpruned + 1)) left=', unfinished pruning'
    fi
    echo "$ranks ranks, stage $stage, $manner: killed $victim in $moment; step $newest_step$left"
done

expect_recovery $((ranks % 4 + 1))
echo "$kills kills: $advanced after progress, $unpruned while pruning, $unfinished within a save" \
    "(${unfinished_by_manner[asynchronous]} asynchronous)."
echo "Step $(field step) has the unbroken run's hash, $(field weights_hash)."
((advanced >= kills / 3)) || fail "too few runs made progress"
((unfinished >= kills / 6)) || fail "too few kills were within a save"
for manner in "${!unfinished_by_manner[@]}"; do
    ((kills < 12 || unfinished_by_manner[$manner] > 0)) || fail "no $manner save was interrupted"
done
