#include "sparse/reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

model_table model_make(int64_t rows, int64_t width, const double *weights)
{
    const model_table table = {
        .rows = rows,
        .width = width,
        .weights = host_array(rows * width, sizeof(double)),
        .mean = host_array(rows * width, sizeof(double)),
        .mean_square = host_array(rows * width, sizeof(double)),
        .gradient = host_array(rows * width, sizeof(double)),
        .is_touched = host_array(rows, sizeof(bool)),
    };
    memcpy(table.weights, weights, rows * width * sizeof *weights);
    return table;
}

void model_free(model_table *table)
{
    free(table->weights);
    free(table->mean);
    free(table->mean_square);
    free(table->gradient);
    free(table->is_touched);
}

void model_add(model_table *table, row_list gradient)
{
    table->has_gradient = true;
    for (int64_t i = 0; i < gradient.count * table->width; i++) {
        const int64_t row = gradient.indexes[i / table->width];
        table->gradient[row * table->width + i % table->width] += gradient.values[i];
        table->is_touched[row] = true;
    }
}

double model_squares(const model_table *table)
{
    double squares = 0;
    for (int64_t i = 0; i < table->rows * table->width; i++) {
        squares += table->gradient[i] * table->gradient[i];
    }
    return squares;
}

void model_step(model_table *table, model_options options, double scale, double limit)
{
    table->steps += table->has_gradient;
    const double mean_share = 1 - pow(options.beta1, (double)table->steps);
    const double square_share = 1 - pow(options.beta2, (double)table->steps);
    for (int64_t i = 0; i < table->rows * table->width; i++) {
        if (!table->is_touched[i / table->width]) {
            continue;
        }
        const double clipped = fmax(-limit, fmin(limit, scale * table->gradient[i]));
        const double slope = options.maximize ? -clipped : clipped;
        table->mean[i] = options.beta1 * table->mean[i] + (1 - options.beta1) * slope;
        table->mean_square[i] =
            options.beta2 * table->mean_square[i] + (1 - options.beta2) * slope * slope;
        table->weights[i] -= options.lr * (table->mean[i] / mean_share) /
                             ((sqrt(table->mean_square[i]) + options.eps) / sqrt(square_share));
        table->gradient[i] = 0;
    }
    memset(table->is_touched, 0, table->rows * sizeof(bool));
    table->has_gradient = false;
}
