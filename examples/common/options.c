#include "common/options.h"

#include "common/job.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// With counts up to this, the product of two fits in 64 bits.
#define MAX_COUNT INT32_MAX

// Above every character, which is how getopt names a short option.
enum { DATA = 256, STEPS, BATCH, MICRO_BATCH, SEED, OPTIMIZER, LR, STAGE, DTYPE, JSON, HELP };

static const struct option flags[] = {
    {"data", required_argument, NULL, DATA},
    {"steps", required_argument, NULL, STEPS},
    {"batch", required_argument, NULL, BATCH},
    {"micro-batch", required_argument, NULL, MICRO_BATCH},
    {"seed", required_argument, NULL, SEED},
    {"optimizer", required_argument, NULL, OPTIMIZER},
    {"lr", required_argument, NULL, LR},
    {"stage", required_argument, NULL, STAGE},
    {"dtype", required_argument, NULL, DTYPE},
    {"json", no_argument, NULL, JSON},
    {"help", no_argument, NULL, HELP},
    {0},
};

int stage_number(instep_stage stage)
{
    return stage == INSTEP_STAGE_0 ? 0 : (int)stage;
}

static void print_help(const char *purpose, const training_options *defaults)
{
    job_say("Usage: [mpirun -n RANKS] %s [options]\n\n%s\n", program_invocation_short_name,
            purpose);
    job_say("  --data PATH        where the data is (%s)", defaults->data);
    job_say("  --steps N          optimizer steps (%" PRId64 ")", defaults->steps);
    job_say("  --batch N          samples a step, on all ranks together (%" PRId64 ")",
            defaults->batch);
    job_say("  --micro-batch N    the most samples that a rank takes at once (its whole share)");
    job_say("  --seed N           of the first weights and the order of samples (%" PRId64 ")",
            defaults->seed);
    job_say("  --optimizer RULE   sgd, adam or adamw (%s)", defaults->optimizer);
    job_say("  --lr RATE          the learning rate at the start (%g)", defaults->learning_rate);
    job_say("  --stage N          what is sharded: 0 nothing, 1 state, 2 gradients too (%d)",
            stage_number(defaults->stage));
    job_say("  --dtype TYPE       of the weights: fp32 or bf16 (%s)",
            instep_dtype_name(defaults->dtype));
    job_say("  --json             end with the results as one line of JSON");
    job_say("  --help             print this");
}

static char *trim(char *text)
{
    while (isspace((unsigned char)*text)) {
        text++;
    }
    for (char *end = strchr(text, '\0'); end > text && isspace((unsigned char)end[-1]); end--) {
        end[-1] = '\0';
    }
    return text;
}

// NaN if the text is not a number. A long double holds every 64-bit integer.
static long double to_number(const char *text)
{
    char *end = NULL;
    const long double number = strtold(text, &end);
    return end != text && *end == '\0' ? number : NAN;
}

static int64_t read_integer(const char *flag, char *value, int64_t least, int64_t most)
{
    const long double number = to_number(trim(value));
    if (!(number >= least && number <= most && number == floorl(number))) {
        job_fail(INSTEP_ERROR_ARGUMENT,
                 "--%s is \"%s\"; it accepts a whole number from %" PRId64 " to %" PRId64, flag,
                 value, least, most);
    }
    return (int64_t)number;
}

static double read_rate(const char *flag, char *value)
{
    const double number = (double)to_number(trim(value));
    if (!isfinite(number) || number < 0) {
        job_fail(INSTEP_ERROR_ARGUMENT,
                 "--%s is \"%s\"; it accepts a number of 0 or more, such as 0.001 or 1e-3", flag,
                 value);
    }
    return number;
}

static instep_stage read_stage(const char *flag, char *value)
{
    static const instep_stage stages[] = {INSTEP_STAGE_0, INSTEP_STAGE_1, INSTEP_STAGE_2};
    return stages[read_integer(flag, value, 0, COUNT_OF(stages) - 1)];
}

static instep_dtype read_dtype(const char *flag, char *value)
{
    const char *word = trim(value);
    if (strcasecmp(word, "fp32") == 0 || strcasecmp(word, "float32") == 0) {
        return INSTEP_FP32;
    }
    if (strcasecmp(word, "bf16") == 0 || strcasecmp(word, "bfloat16") == 0) {
        return INSTEP_BF16;
    }
    job_fail(INSTEP_ERROR_ARGUMENT, "--%s is \"%s\"; it accepts fp32 or bf16", flag, value);
}

static void read_value(const struct option *flag, char *value, training_options *options)
{
    switch (flag->val) {
    case DATA:
        options->data = value;
        break;
    case STEPS:
        options->steps = read_integer(flag->name, value, 0, MAX_COUNT);
        break;
    case BATCH:
        options->batch = read_integer(flag->name, value, 1, MAX_COUNT);
        break;
    case MICRO_BATCH:
        options->micro_batch = read_integer(flag->name, value, 1, MAX_COUNT);
        break;
    case SEED:
        options->seed = read_integer(flag->name, value, 0, INT64_MAX);
        break;
    case OPTIMIZER:
        options->optimizer = trim(value); // The library knows its rules, and lists them.
        break;
    case LR:
        options->learning_rate = read_rate(flag->name, value);
        break;
    case STAGE:
        options->stage = read_stage(flag->name, value);
        break;
    case DTYPE:
        options->dtype = read_dtype(flag->name, value);
        break;
    }
}

training_options options_parse(int argc, char **argv, const char *purpose,
                               const training_options *defaults)
{
    training_options options = *defaults;
    while (optind < argc) {
        const char *typed = argv[optind];
        int index = -1;
        // "+" stops at a word that is no option, and ":" leaves the messages to us.
        const int found = getopt_long(argc, argv, "+:h", flags, &index);
        if (found == HELP || found == 'h') {
            print_help(purpose, defaults);
            exit(EXIT_SUCCESS);
        }
        if (found == JSON) {
            options.json = true;
        } else if (found < DATA && found != ':') {
            job_fail(INSTEP_ERROR_ARGUMENT, "\"%s\" is not an option; --help lists them", typed);
        } else if (found == ':' || strncmp(optarg, "--", 2) == 0) {
            job_fail(INSTEP_ERROR_ARGUMENT, "%s needs a value", typed);
        } else {
            read_value(&flags[index], optarg, &options);
        }
    }
    return options;
}
