// Advice on a launch. It depends on nothing but the facts that it is given.
#pragma once

#include <jansson.h>

// `ranks` has the facts of each rank, or of one process if the ranks could not meet. Gives an array
// of objects: `topic`, `ranks`, and the `finding` and `remedy` for the first of those.
json_t *advise(const json_t *ranks);

// ---- For the files that hold the rules

typedef struct review {
    const json_t *ranks;
    const json_t *hosts; // For each, its ranks.
    json_t *advice;      // By topic and subject.
} review;

typedef struct tip {
    const char *topic;
    const char *remedy;
    const char *subject; // Tells apart tips of one topic. May be null.
} tip;

// Says that the tip applies to `rank`.
__attribute__((format(printf, 4, 5))) void note(review *job, const json_t *rank, tip given,
                                                const char *finding, ...);

// Notes the ranks whose text differs from the commonest. `texts` has a string for each rank, or a
// null for one that is not compared; this takes it over. Letter case is no difference.
void note_odd_ones(review *job, json_t *texts, tip given, const char *what);

void review_launcher(review *job);
void review_devices(review *job);
void review_cores(review *job);
void review_settings(review *job);
