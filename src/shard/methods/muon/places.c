#include "shard/methods/muon/places.h"

#include "base/array.h"
#include "base/fingerprint.h"
#include "shard/methods/muon/iteration.h"

#include <stdlib.h>

// The rank that has its middle.
static int32_t home_of(const instep_optimizer *optimizer, const parameter *owner)
{
    const plan_options *layout = &optimizer->layout;
    const plan_bucket *holder = &optimizer->buckets[owner->bucket].plan;
    const cut parts = plan_is_sharded(layout) ? plan_slices(layout, holder)
                                              : plan_slices_in_parts(layout, holder);
    return cut_part_at(&parts, owner->offset + owner->count / 2);
}

static instep_status find_matrices(const instep_optimizer *optimizer, const char *rule,
                                   update_tensor *tensors, places *made)
{
    TRY(NEW_ARRAY(made->matrices, optimizer->parameter_count));
    for (int32_t i = 0; i < optimizer->parameter_count; i++) {
        update_variant *variant = &tensors[i].variant;
        if (!variant->rule || strcmp(variant->rule->name, rule) != 0) {
            continue;
        }
        variant->formats[ARRAY_DIRECTION] = multiplier_type(optimizer->device);
        tensors[i].arrays[ARRAY_DIRECTION] = (instep_memory){0};
        const parameter *owner = optimizer->parameters[i];
        if (owner->count > 0) {
            made->matrices[made->count++] = (dealt_matrix){
                .rows = owner->shape[0],
                .columns = owner->shape[1],
                .tensor = i,
                .group = owner->group,
                .home = home_of(optimizer, owner),
            };
        }
    }
    return INSTEP_OK;
}

static plan_segment segment_of(const instep_optimizer *optimizer, const dealt_matrix *matrix,
                               int rank)
{
    return parameter_owned(optimizer, optimizer->parameters[matrix->tensor], rank);
}

// The elements that this rank keeps for the matrix.
static int64_t room_for(const instep_optimizer *optimizer, const dealt_matrix *matrix)
{
    const int rank = dealt_among(optimizer)->rank;
    return spacing_for(matrix->rank == rank ? matrix->rows * matrix->columns
                                            : segment_of(optimizer, matrix, rank).count);
}

static instep_status lay_out(const instep_optimizer *optimizer, holdings *held,
                             update_tensor *tensors, places *made)
{
    const instep_dtype type = multiplier_type(optimizer->device);
    int64_t elements = 0;
    for (int32_t i = 0; i < made->count; i++) {
        elements += room_for(optimizer, &made->matrices[i]);
    }
    instep_memory all = {0};
    TRY(holdings_allocate(held, FOR_SCRATCH, elements * instep_dtype_size(type), &all));
    TRY(NEW_ARRAY(made->shares, dealt_among(optimizer)->ranks));

    const int here = dealt_among(optimizer)->rank;
    const dealt_matrix *matrix = made->matrices;
    int64_t used = 0;
    for (int rank = 0; rank < dealt_among(optimizer)->ranks; rank++) {
        const dealt_matrix *first = matrix;
        const int64_t start = used;
        for (; matrix < made->matrices + made->count && matrix->rank == rank; matrix++) {
            const plan_segment part = segment_of(optimizer, matrix, here);
            const int64_t skipped = rank == here && part.count > 0 ? part.begin : 0;
            tensors[matrix->tensor].arrays[ARRAY_DIRECTION] =
                elements_of(all, type, used + skipped, part.count);
            used += room_for(optimizer, matrix);
        }
        made->shares[rank] = elements_of(all, type, start, used - start);
        if (rank == here) {
            made->own = first;
            made->own_count = (int32_t)(matrix - first);
        }
    }
    return INSTEP_OK;
}

static instep_status list_lent(const instep_optimizer *optimizer, const update_tensor *tensors,
                               places *made)
{
    piece_list *list = &made->lent;
    TRY(NEW_ARRAY(list->starts, dealt_among(optimizer)->ranks + 1));
    TRY(NEW_ARRAY(list->pieces, made->count));
    int64_t count = 0;
    for (int32_t rank = 0, i = 0; rank < dealt_among(optimizer)->ranks; rank++) {
        for (; i < made->count && made->matrices[i].rank == rank; i++) {
            const instep_memory piece = tensors[made->matrices[i].tensor].arrays[ARRAY_DIRECTION];
            if (rank != dealt_among(optimizer)->rank && piece.bytes > 0) {
                list->pieces[count++] = piece;
            }
        }
        list->starts[rank + 1] = count;
    }
    return INSTEP_OK;
}

static instep_status list_borrowed(const instep_optimizer *optimizer, places *made)
{
    const int here = dealt_among(optimizer)->rank;
    piece_list *list = &made->borrowed;
    TRY(NEW_ARRAY(list->starts, dealt_among(optimizer)->ranks + 1));
    TRY(NEW_ARRAY(list->pieces, 1));
    int64_t capacity = 1;
    int64_t count = 0;
    for (int rank = 0; rank < dealt_among(optimizer)->ranks; rank++) {
        int64_t start = 0;
        for (int32_t i = 0; rank != here && i < made->own_count; i++) {
            const plan_segment part = segment_of(optimizer, &made->own[i], rank);
            if (part.count > 0) {
                TRY(RESERVE(list->pieces, capacity, count + 1));
                list->pieces[count++] =
                    elements_of(made->shares[here], multiplier_type(optimizer->device),
                                start + part.begin, part.count);
            }
            start += room_for(optimizer, &made->own[i]);
        }
        list->starts[rank + 1] = count;
    }
    return INSTEP_OK;
}

instep_status places_make(const instep_optimizer *optimizer, const char *rule, holdings *held,
                          update_tensor *tensors, places *made)
{
    *made = (places){0};
    TRY(find_matrices(optimizer, rule, tensors, made));
    TRY(deal_matrices(made->matrices, made->count, dealt_among(optimizer)->ranks,
                      optimizer->layout.marks));
    made->fingerprint = fingerprint_bytes(0, made->matrices, made->count * sizeof *made->matrices);
    TRY(lay_out(optimizer, held, tensors, made));
    if (!plan_is_sharded(&optimizer->layout)) {
        return INSTEP_OK;
    }
    TRY(list_lent(optimizer, tensors, made));
    return list_borrowed(optimizer, made);
}

void places_free(places *made)
{
    free(made->matrices);
    free(made->shares);
    free(made->lent.starts);
    free(made->lent.pieces);
    free(made->borrowed.starts);
    free(made->borrowed.pieces);
}

instep_status places_collect(const instep_optimizer *optimizer, const places *where)
{
    if (!plan_is_sharded(&optimizer->layout)) {
        return INSTEP_OK;
    }
    return transport_swap(dealt_among(optimizer), where->fingerprint, where->lent, where->borrowed);
}

instep_status places_hand_back(const instep_optimizer *optimizer, const places *where)
{
    if (plan_is_sharded(&optimizer->layout)) {
        return transport_swap(dealt_among(optimizer), where->fingerprint, where->borrowed,
                              where->lent);
    }
    // At stage 0 every rank needs all of them. The shares differ too much for an all-gather.
    for (int rank = 0; dealt_among(optimizer)->ranks > 1 && rank < dealt_among(optimizer)->ranks;
         rank++) {
        TRY(transport_broadcast(dealt_among(optimizer), rank, where->shares[rank]));
    }
    return INSTEP_OK;
}
