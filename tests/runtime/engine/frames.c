/* frames MODEL DEVICE COUNT: reads periodic frames of COUNT atoms from `given`, and writes `results`, all as doubles.
 * A frame is its cell, types and positions. A result is the energy, virial and forces. */
#include <dpaot.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char** argv) {
    dpaot_model* model;
    const dpaot_options options = {.device = argv[2]};
    if (dpaot_open(argv[1], &options, &model) != DPAOT_OK) return puts(dpaot_last_error());
    printf("%s on %s\n", dpaot_model_info(model)->backend, dpaot_model_info(model)->device);

    const size_t count = (size_t)atoi(argv[argc - 1]), n_given = 9 + 4 * count, n_found = 10 + 3 * count;
    double* given = malloc(n_given * sizeof(double));
    double* found = malloc(n_found * sizeof(double));
    int32_t* types = malloc(count * sizeof(int32_t));
    FILE* frames = fopen("given", "rb");
    FILE* out = fopen("results", "wb");
    while (fread(given, sizeof(double), n_given, frames) == n_given) {
        for (size_t k = 0; k < count; ++k)
            types[k] = (int32_t)given[9 + k];
        const dpaot_atoms atoms = {
            .count = (int32_t)count, .positions = given + 9 + count, .types = types, .cell = given};
        dpaot_results results = {.virial = found + 1, .forces = found + 10};
        if (dpaot_compute(model, &atoms, &results) != DPAOT_OK) return puts(dpaot_last_error());
        found[0] = results.energy;
        fwrite(found, sizeof(double), n_found, out);
    }
    dpaot_close(model);
    return fclose(out);
}
