#include "common/options.h"

#include "common/job.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// With counts up to this, the product of two fits in 64 bits.
#define MAX_COUNT INT32_MAX

// Above every character, which is how getopt names a short option.
enum {
    DATA = 256,
    STEPS,
    BATCH,
    MICRO_BATCH,
    SEED,
    OPTIMIZER,
    LR,
    SCHEDULE,
    EMA,
    STAGE,
    DTYPE,
    MASTER,
    STATE,
    JSON,
    HELP
};

static const struct option flags[] = {
    {"data", required_argument, NULL, DATA},
    {"steps", required_argument, NULL, STEPS},
    {"batch", required_argument, NULL, BATCH},
    {"micro-batch", required_argument, NULL, MICRO_BATCH},
    {"seed", required_argument, NULL, SEED},
    {"optimizer", required_argument, NULL, OPTIMIZER},
    {"lr", required_argument, NULL, LR},
    {"schedule", required_argument, NULL, SCHEDULE},
    {"ema", required_argument, NULL, EMA},
    {"stage", required_argument, NULL, STAGE},
    {"dtype", required_argument, NULL, DTYPE},
    {"master", required_argument, NULL, MASTER},
    {"state", required_argument, NULL, STATE},
    {"json", no_argument, NULL, JSON},
    {"help", no_argument, NULL, HELP},
    {0},
};

// A list of them ends with a null name.
typedef struct choice {
    const char *name;
    const char *other_name;
    int value;
} choice;

static const choice dtypes[] = {
    {"fp64", "float64", INSTEP_FP64},
    {"fp32", "float32", INSTEP_FP32},
    {"bf16", "bfloat16", INSTEP_BF16},
    {"fp16", "float16", INSTEP_FP16},
    {0},
};

static const choice masters[] = {
    {"exact", "fp32", INSTEP_MASTER_EXACT},
    {"24-bit", "24bit", INSTEP_MASTER_24_BIT},
    {"none", "off", INSTEP_MASTER_NONE},
    {0},
};

static const choice state_formats[] = {
    {"full", "fp32", INSTEP_STATE_FULL},
    {"bf16", "bfloat16", INSTEP_STATE_BF16},
    {"8-bit", "8bit", INSTEP_STATE_8_BIT},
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
    job_say("  --optimizer RULE   sgd, adamw, lion, muon or another of instep's (%s)",
            defaults->optimizer);
    job_say("  --lr RATE          the learning rate at the start (one that suits the rule)");
    job_say(
        "  --schedule TEXT    of the rate, such as 'warmup(100) then cosine(900)' (a slow decay)");
    job_say("  --ema DECAY        test an average of the weights, such as with 0.99 (none)");
    job_say("  --stage N          what is sharded: 0 nothing, 1 state, 2 gradients too (%d)",
            stage_number(defaults->stage));
    job_say("  --dtype TYPE       of weights and gradients: fp64, fp32, bf16 or fp16 (%s)",
            instep_dtype_name(defaults->dtype));
    job_say("  --master FORMAT    behind 16-bit weights: exact, 24-bit or none (exact)");
    job_say("  --state FORMAT     of the moments: full, bf16 or 8-bit (full)");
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

static int read_choice(const char *flag, char *value, const choice *choices)
{
    const char *word = trim(value);
    char names[64] = "";
    for (const choice *each = choices; each->name; each++) {
        if (strcasecmp(word, each->name) == 0 || strcasecmp(word, each->other_name) == 0) {
            return each->value;
        }
        const char *joint = each == choices ? "" : each[1].name ? ", " : " or ";
        snprintf(strchr(names, '\0'), sizeof names - strlen(names), "%s%s", joint, each->name);
    }
    job_fail(INSTEP_ERROR_ARGUMENT, "--%s is \"%s\"; it accepts %s", flag, value, names);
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
    case SCHEDULE:
        options->schedule = *trim(value) ? value : NULL;
        break;
    case EMA:
        options->ema_decay = read_rate(flag->name, value);
        break;
    case STAGE:
        options->stage = read_stage(flag->name, value);
        break;
    case DTYPE:
        options->dtype = read_choice(flag->name, value, dtypes);
        break;
    case MASTER:
        options->master = read_choice(flag->name, value, masters);
        break;
    case STATE:
        options->state_format = read_choice(flag->name, value, state_formats);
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
