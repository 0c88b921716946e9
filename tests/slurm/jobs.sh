#!/usr/bin/env bash
# jobs.sh [STORY...]
# The batch scripts, on real Slurm daemons. The stories run side by side, as they mostly wait: for a
# requeue, or for the controller, which looks at time limits every 30 s.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/cluster.sh"

scripts=$here/../../scripts/slurm
write_small_data
training=(--data "$small" --batch 8 --micro-batch 2 --reproducible --json)
readonly endless=1000000000
export INSTEP_THREADS=1

# submit SCRIPT [OPTIONS OF SBATCH] -- COMMAND...: sets $job, whose log is $work/out.
submit() {
    local script=$scripts/$1.sh options=()
    for (( ; ; )); do
        shift
        [[ $1 != -- ]] || break
        options+=("$1")
    done
    : >"$work/out"
    job=$(sbatch --parsable --output="$work/out" "${options[@]}" "$script" "${@:2}")
}

about_job() {
    squeue --noheader --states=all --jobs="$job" --Format="$1" | tr -d ' '
}

has_ended() {
    sleep 0.4
    [[ $(about_job State) =~ ^(COMPLETED|FAILED|CANCELLED)$ ]]
}

# expect_end STATE RESTARTS
expect_end() {
    await has_ended
    [[ $(about_job State,RestartCnt) == "$1$2" ]] ||
        fail "the job is $(about_job State) after $(about_job RestartCnt) restarts, not $1 after $2"
}

# since_start NUMBER PATTERN: whether the log has such a line, after that restart.
since_start() {
    [[ $(sed -n "/(restart $1 of/,\$p" "$work/out" | grep -c -E -e "$2") != 0 ]]
}

# expect_unbroken_hash: the log's last results are those of a run of as many steps.
expect_unbroken_hash() {
    local results hash
    results=$(grep '^{"step"' "$work/out" | tail -n 1)
    echo "$results" >"$work/out"
    hash=$(field weights_hash)
    INSTEP_SINGLE_GPU=1 run 1 "${training[@]}" --steps "$(field step)"
    expect_field weights_hash "$hash"
}

# ---- The stories

# trains SCRIPT RANKS NODES [OPTIONS OF SBATCH]
trains() {
    submit "$1" "${@:4}" -- "$PROGRAM" "${training[@]}" --steps 3
    expect_end COMPLETED 0
    expect_lines "$2" "^rank [0-9] of $2 on "
    [[ $(sed -n 's/^rank .* on \(n.\):.*/\1/p' "$work/out" | sort -u | wc -l) == "$3" ]] ||
        fail "the ranks are not on $3 nodes"
    expect_unbroken_hash
}

story_short_jobs() {
    trains single-gpu 1 1
    trains one-node 2 1 --gpus-per-node=2
    trains many-nodes-srun 4 2 --gpus-per-node=2
    trains many-nodes-mpirun 4 2 --gpus-per-node=2
}

# Every script, with its own defaults and with other ways to ask for ranks.
story_arguments() {
    local words=('two  words' "it's" '"quoted"' '*' '' --mca -n "\$HOME" "back\\" $'new\nline' é)
    local program="$work/a * 'program'" run script ranks options
    cat >"$program" <<'END'
#!/bin/bash
printf '%s\0' "$@" | cksum
END
    chmod +x "$program"
    for run in 'single-gpu 1' 'one-node 4' 'many-nodes-srun 8' 'many-nodes-mpirun 8' 'long-job 8' \
        'one-node 3 --ntasks=3' 'long-job 5 --ntasks=5' \
        many-nodes-{srun,mpirun}' 6 --ntasks-per-node=3' \
        {many-nodes-{srun,mpirun},long-job}' 4 --gres=gpu:2'; do
        read -r script ranks options <<<"$run"
        submit "$script" ${options:+"$options"} -- "$program" "${words[@]}"
        expect_end COMPLETED 0
        expect_lines "$ranks" "^$("$program" "${words[@]}")\$"
    done
}

# is_refused PATTERN [COMMAND...]
is_refused() {
    ! srun --mpi=none --nodes=2 "${@:2}" "$PROGRAM" "${training[@]}" >"$work/out" 2>&1 ||
        fail "it ran without PMIx"
    has_line "$1" || fail "nothing says $1"
    expect_lines 0 '^step'
}

# Open MPI refuses by itself if it sees Slurm. If not, it starts worlds of one, and instep refuses.
story_without_pmix() {
    is_refused 'PMIx|--mpi=pmix'
    is_refused '^train_mlp: .*--mpi=pmix' env -u SLURM_NODELIST -u SLURM_JOBID
}

# A warning, a killed rank and a dead node. It has no last step until its fourth start.
story_long_job() {
    cat >train <<END
#!/bin/bash
echo \$\$ >>"pids.\${SLURM_RESTART_COUNT:-0}.\$SLURMD_NODENAME"
steps=$endless
((SLURM_RESTART_COUNT < 3)) || steps=\$((\$(sed -n 's/^saved step //p' out | tail -n 1) + 12))
exec "\$PROGRAM" "\$@" --steps "\$steps"
END
    chmod +x train
    submit long-job --partition=frail --gpus-per-node=2 -- \
        ./train "${training[@]}" --checkpoint-dir "my run's [folder]" --save-every 5

    await since_start 0 '^saved step'
    scancel --batch --signal=USR1 "$job"
    await has_line 'has saved and wants to go on; requeueing'
    local stop pids
    stop=$(sed -n 's/^stopped on request at step \([0-9]*\).*/\1/p' "$work/out")

    await since_start 1 '^saved step'
    expect_lines 1 "^resumed at step $stop "
    kill -KILL "$(head -n 1 pids.1.n4)"
    await has_line 'failed with status .*; requeueing'
    expect_lines 1 '^long-job: .* on n4 failed with status'

    await since_start 2 '^saved step'
    mapfile -t pids <pids.2.n4
    kill -STOP "${pids[@]}"
    scontrol update NodeName=n4 State=down Reason='no power'
    kill -KILL "${pids[@]}" 2>/dev/null || true

    expect_end COMPLETED 3
    expect_lines 1 'node n4 is down.*: no power'
    expect_lines 3 '^rank 3 of 4 on n4'
    expect_lines 1 '^rank 1 of 2 on n3'
    expect_lines 3 '^resumed at step'
    expect_unbroken_hash
}

story_preemption() {
    submit long-job --partition=low --nodes=1 --gpus-per-node=2 -- \
        "$PROGRAM" "${training[@]}" --steps $endless --checkpoint-dir saves --save-every 0
    await has_line '^step'
    sbatch --quiet --partition=high --exclusive --output=/dev/null --wrap=true
    await since_start 1 '^step'
    expect_lines 1 '^stopped on request'
    expect_lines 1 '^resumed at step [1-9]'

    # It saves for a user's scancel too, and exits with the same status.
    scancel "$job"
    expect_end CANCELLED 1
    expect_lines 1 'requeueing'
}

story_usage_error() {
    submit long-job --gpus-per-node=1 -- "$PROGRAM" --colour
    expect_end FAILED 0
    submit long-job --gpus-per-node=1 -- "$PROGRAM" "${training[@]}" --optimizer guess
    expect_end FAILED 0
    expect_lines 1 'status 1, which a restart would not cure'
    submit long-job --gpus-per-node=1 -- ./absent
    expect_end FAILED 0
    INSTEP_MAX_RESTARTS=many submit long-job --gpus-per-node=1 -- true
    expect_end FAILED 0
    expect_lines 1 'INSTEP_MAX_RESTARTS is "many"'
}

story_cap() {
    INSTEP_MAX_RESTARTS=2 submit long-job --gpus-per-node=1 -- "$PROGRAM" --data nowhere
    await has_line 'giving up after 2 restarts'
    expect_end FAILED 2
    expect_lines 3 'starts on'
}

story_hang() {
    INSTEP_TIMEOUT=3 INSTEP_MAX_RESTARTS=0 submit long-job --gpus-per-node=1 -- \
        bash -c "echo \$\$ >pid.\$SLURMD_NODENAME && exec \"\$@\"" - \
        "$PROGRAM" "${training[@]}" --steps $endless
    await has_line '^step'
    kill -STOP "$(<pid.n2)"
    await has_line 'gave up waiting for a rank.*giving up after 0 restarts'
    expect_lines 1 '^train_mlp: .*missing: rank 1 on n2'
}

# Python's status for any exception is 1.
story_late_crash() {
    INSTEP_FINAL_SECONDS=1 submit long-job --gpus-per-node=1 -- \
        bash -c '((SLURM_RESTART_COUNT > 0)) || { sleep 1 && false; }'
    expect_end COMPLETED 1
}

story_failed_restart() {
    # shellcheck disable=SC2016
    submit long-job --gpus-per-node=1 -- \
        bash -c 'statuses=(75 1 0); exit "${statuses[${SLURM_RESTART_COUNT:-0}]}"'
    await has_line 'the program has finished'
    expect_end COMPLETED 2
}

# The cap holds for Slurm's own requeues too.
story_cap_from_outside() {
    INSTEP_MAX_RESTARTS=0 submit long-job --gpus-per-node=1 -- sh -c 'echo up; exec sleep 600'
    await has_line '^up'
    scontrol requeue "$job"
    expect_end FAILED 1
    expect_lines 1 'Slurm has requeued the job'
    expect_lines 1 'starts on'
}

# The warning comes before srun has started, and the program would not end without it.
story_early_warning() {
    mkdir bin
    cat >bin/srun <<END
#!/bin/bash
trap '' USR1
if ((SLURM_RESTART_COUNT == 0)); then
    scancel --batch --signal=USR1 "\$SLURM_JOB_ID"
    until grep -q 'asking the program' out; do sleep 0.1; done
fi
exec $(type -P srun) "\$@"
END
    chmod +x bin/srun
    PATH=$PWD/bin:$PATH submit long-job --gpus-per-node=1 -- \
        bash -c '((SLURM_RESTART_COUNT > 0)) || exec sleep 600'
    expect_end COMPLETED 1
}

# The script's own warning is due at once in a job of five minutes.
story_timed_warning() {
    INSTEP_MAX_RESTARTS=0 submit long-job --gpus-per-node=1 --time=5 -- \
        bash -c 'trap "exit 75" USR1; sleep 600 & wait'
    await has_line 'has saved and wants to go on'
}

# One rank takes a while to save, and the other is stuck until Slurm kills it.
story_time_limit() {
    cat >train <<'END'
#!/bin/bash
trap '' USR1 TERM
((SLURM_PROCID > 0)) || trap 'sleep 2; echo saved; exit 75' TERM
echo "up $SLURM_PROCID"
while :; do sleep 1; done
END
    chmod +x train
    submit long-job --gpus-per-node=1 -- ./train
    await has_line '^up 0'
    await has_line '^up 1'
    scontrol update JobId="$job" EndTime=now+1
    await has_line 'the time limit came.*requeueing'
    await since_start 1 '^up'
    expect_lines 1 '^saved'
    scancel "$job"
}

# The first request to requeue is lost, and a user cancels the job before the second.
story_cancel_while_requeueing() {
    mkdir bin
    cat >bin/scontrol <<END
#!/bin/bash
mkdir asked || exec $(type -P scontrol) "\$@"
scancel "\$SLURM_JOB_ID"
exit 1
END
    chmod +x bin/scontrol
    PATH=$PWD/bin:$PATH submit long-job --gpus-per-node=1 -- sh -c 'exit 75'
    await has_line 'the job was cancelled|restart 1 of'
    expect_end CANCELLED 0
}

# tell STORY, in the folder $work.
tell() {
    mkdir "$work"
    cd "$work"
    touch out err
    "story_$1"
    echo "$1: passed after $SECONDS s"
}

(($# > 0)) || set -- long_job time_limit timed_warning short_jobs arguments without_pmix \
    preemption usage_error hang late_crash failed_restart cap cap_from_outside early_warning \
    cancel_while_requeueing
pids=()
for story; do
    work=$work/$story tell "$story" &
    pids+=($!)
done
failed=()
for pid in "${pids[@]}"; do
    wait "$pid" || failed+=("$1")
    shift
done
((${#failed[@]} == 0)) || fail "${failed[*]}"
