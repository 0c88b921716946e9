#include "check/advice.h"

#include "check/job.h"
#include "report.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void note(review *job, const json_t *rank, tip given, const char *finding, ...)
{
    json_t *key = formatted("%s %s", given.topic, given.subject ? given.subject : "");
    json_t *entry = json_object_get(job->advice, json_string_value(key));
    if (!entry) {
        char text[2048];
        va_list values;
        va_start(values, finding);
        vsnprintf(text, sizeof text, finding, values);
        va_end(values);
        entry = json_pack("{ss s[] so so so}", "topic", given.topic, "ranks", "host",
                          text_or_null(text_at(rank, "host")), "finding", text_or_null(text),
                          "remedy", text_or_null(given.remedy));
        json_object_set_new(job->advice, json_string_value(key), entry);
    }
    json_array_append(json_object_get(entry, "ranks"), json_object_get(rank, "rank"));
    json_decref(key);
}

typedef struct folded {
    char text[2048];
} folded;

static folded fold_case(const json_t *text)
{
    folded result;
    snprintf(result.text, sizeof result.text, "%s", json_string_value(text));
    for (char *letter = result.text; *letter; letter++) {
        *letter = (char)tolower((unsigned char)*letter);
    }
    return result;
}

// The position of the first text of the commonest kind. A tie goes to the earlier kind.
static size_t find_commonest(const json_t *texts)
{
    json_t *counts = json_object();
    FOR_EACH(text, texts) {
        if (json_is_string(text)) {
            const folded key = fold_case(text);
            json_object_set_new(counts, key.text, json_integer(integer_at(counts, key.text) + 1));
        }
    }
    size_t best = 0;
    int most = 0;
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const json_t *text = json_array_get(texts, i);
        const folded key = json_is_string(text) ? fold_case(text) : (folded){""};
        if (integer_at(counts, key.text) > most) {
            best = i;
            most = integer_at(counts, key.text);
        }
    }
    json_decref(counts);
    return best;
}

void note_odd_ones(review *job, json_t *texts, tip given, const char *what)
{
    const size_t usual = find_commonest(texts);
    const json_t *example = json_array_get(job->ranks, usual);
    const char *expected = json_string_value(json_array_get(texts, usual));
    for (size_t i = 0; expected && i < json_array_size(texts); i++) {
        const char *found = json_string_value(json_array_get(texts, i));
        if (found && strcasecmp(found, expected) != 0) {
            note(job, json_array_get(job->ranks, i), given, "%s is %s, but %s for rank %d on %s.",
                 what, found, expected, integer_at(example, "rank"), text_at(example, "host"));
        }
    }
    json_decref(texts);
}

json_t *advise(const json_t *ranks)
{
    json_t *hosts = group_by_host(ranks);
    review job = {ranks, hosts, json_object()};
    review_launcher(&job);
    review_devices(&job);
    review_cores(&job);
    review_settings(&job);

    json_t *list = json_array();
    const char *key = NULL;
    json_t *entry = NULL;
    json_object_foreach(job.advice, key, entry) {
        json_array_append(list, entry);
    }
    json_decref(job.advice);
    json_decref(hosts);
    return list;
}
