#include "single/runtime/tuner/contest.h"

#include "base/arithmetic.h"
#include "single/runtime/tuner/search.h"

#include <math.h>
#include <stdlib.h>

enum {
    TRIAL_SAMPLES = 3,
    FINALISTS = 3,
    PLAY_OFF_ROUNDS = 5,
    // A shape that is no faster wins so many by luck less than once in 250 duels.
    DUEL_ROUNDS = 15,
    WINS_NEEDED = 13,
    FINAL_SAMPLES = FINALISTS * PLAY_OFF_ROUNDS + 2 * DUEL_ROUNDS,
};

// A round is won by at least this share of the time. Less is not worth leaving the default for.
static const double least_gain = 0.005;

int contest_planned_trials(const contest_rules *rules)
{
    const int all = grid_size(&rules->shapes) + (rules->defaults_place == DEFAULT_SHAPE);
    const int64_t usual =
        rules->search == INSTEP_SEARCH_EXHAUSTIVE ? all : smaller(larger(all / 3, 8), 128);
    return (int)smaller(rules->most_trials > 0 ? rules->most_trials : usual, all);
}

static int rising(const void *left, const void *right)
{
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

// Of an odd count. It sorts them.
static double median(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, rising);
    return values[count / 2];
}

// ---- The search

// `sample_cost` gets what one sample takes by the clock.
static instep_status try_shape(const referee *judge, int shape, contest *held, double *sample_cost)
{
    trial *made = &held->trials[held->result.trial_count++];
    *made = (trial){.shape = shape, .reason = ""};
    TRY(judge->admit(judge->context, shape, &made->outcome));
    if (made->outcome != INSTEP_TRIAL_TIMED) {
        return pile_copy_text(&held->memory, instep_error_message(), &made->reason);
    }
    double samples[TRIAL_SAMPLES];
    const double start = judge->clock(judge->context);
    for (int i = 0; i < TRIAL_SAMPLES; i++) {
        TRY(judge->time(judge->context, shape, &samples[i]));
    }
    *sample_cost = (judge->clock(judge->context) - start) / TRIAL_SAMPLES;
    made->seconds = median(samples, TRIAL_SAMPLES);
    return INSTEP_OK;
}

static instep_status run_search(const contest_rules *rules, const referee *judge, search *guide,
                                contest *held)
{
    const double start = judge->clock(judge->context);
    double sample_cost = 0;
    TRY(try_shape(judge, DEFAULT_SHAPE, held, &sample_cost));
    if (rules->defaults_place != DEFAULT_SHAPE) {
        search_report(guide, rules->defaults_place, held->trials[0].seconds);
    }
    const double for_trials = rules->seconds - FINAL_SAMPLES * sample_cost;
    for (int done = 1; done < contest_planned_trials(rules); done++) {
        const double spent = judge->clock(judge->context) - start;
        if (spent + spent / done > for_trials) {
            held->result.budget_used_up = rules->seconds;
            break;
        }
        const int shape = search_next(guide);
        TRY(try_shape(judge, shape, held, &sample_cost));
        search_report(guide, shape, held->trials[done].seconds);
    }
    return INSTEP_OK;
}

// ---- The final

// The fastest few but for the default, whose own trial may have been a lucky one.
static int find_finalists(const contest *held, const trial **finalists)
{
    int count = 0;
    for (const trial *next = held->trials + 1; next < held->trials + held->result.trial_count;
         next++) {
        if (next->outcome != INSTEP_TRIAL_TIMED) {
            continue;
        }
        int place = count;
        for (; place > 0 && finalists[place - 1]->seconds > next->seconds; place--) {
            finalists[place] = finalists[place - 1];
        }
        finalists[place] = next;
        count = (int)smaller(count + 1, FINALISTS);
    }
    return count;
}

// The best of many trials is partly the luckiest, so the first few meet again.
static instep_status play_off(const referee *judge, const trial **finalists, int count, int *winner)
{
    double samples[FINALISTS][PLAY_OFF_ROUNDS];
    for (int round = 0; round < PLAY_OFF_ROUNDS; round++) {
        for (int turn = 0; turn < count; turn++) {
            const int i = (round + turn) % count;
            TRY(judge->time(judge->context, finalists[i]->shape, &samples[i][round]));
        }
    }
    double best = INFINITY;
    for (int i = 0; i < count; i++) {
        const double seconds = median(samples[i], PLAY_OFF_ROUNDS);
        *winner = seconds < best ? finalists[i]->shape : *winner;
        best = fmin(best, seconds);
    }
    return INSTEP_OK;
}

// With fresh samples, and with each going first in turn, so that a drift favours neither.
static instep_status duel(const referee *judge, int challenger, contest_result *result)
{
    const int shapes[] = {DEFAULT_SHAPE, challenger};
    double samples[2][DUEL_ROUNDS];
    int wins = 0;
    for (int round = 0; round < DUEL_ROUNDS; round++) {
        for (int turn = 0; turn < 2; turn++) {
            const int side = (round + turn) % 2;
            TRY(judge->time(judge->context, shapes[side], &samples[side][round]));
        }
        wins += samples[1][round] < (1 - least_gain) * samples[0][round];
    }
    const double defaults = median(samples[0], DUEL_ROUNDS);
    const double challengers = median(samples[1], DUEL_ROUNDS);
    const bool has_won = wins >= WINS_NEEDED && challengers < defaults;
    result->choice = shapes[has_won];
    result->seconds = has_won ? challengers : defaults;
    result->default_seconds = defaults;
    return INSTEP_OK;
}

instep_status contest_run(const contest_rules *rules, const referee *judge, contest *held)
{
    held->result = (contest_result){0};
    TRY(PILE_ARRAY(&held->memory, held->trials, contest_planned_trials(rules)));
    search *guide = NULL;
    TRY(search_create(&rules->shapes, rules->search, rules->seed, &guide));
    const instep_status status = run_search(rules, judge, guide, held);
    search_destroy(guide);
    TRY(status);

    contest_result *result = &held->result;
    result->choice = DEFAULT_SHAPE;
    result->seconds = result->default_seconds = held->trials[0].seconds;
    const trial *finalists[FINALISTS + 1];
    const int count = find_finalists(held, finalists);
    if (count == 0) {
        return INSTEP_OK;
    }
    int winner = finalists[0]->shape;
    TRY(play_off(judge, finalists, count, &winner));
    return duel(judge, winner, result);
}
