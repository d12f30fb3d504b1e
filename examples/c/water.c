/* The energy and forces of a water molecule, with the engine's neighbour list and with the caller's. */
#include <dpaot.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(dpaot_status status) {
    if (status == DPAOT_OK) return;
    fprintf(stderr, "error %d: %s\n", (int)status, dpaot_last_error());
    exit(1);
}

static int32_t type_of(const dpaot_info* info, const char* element) {
    for (int32_t type = 0; type < info->n_types; ++type)
        if (strcmp(info->type_names[type], element) == 0) return type;
    fprintf(stderr, "the model has no %s\n", element);
    exit(1);
}

static void print_results(dpaot_model* model, const dpaot_atoms* atoms) {
    double forces[9];
    dpaot_results results = {.forces = forces};
    check(dpaot_compute(model, atoms, &results));
    for (const char* warning; (warning = dpaot_next_warning(model));)
        fprintf(stderr, "warning: %s\n", warning);
    printf("%.12f", results.energy);
    for (int k = 0; k < 9; ++k)
        printf(" %.12f", forces[k]);
    printf("\n");
}

int main(int argc, char** argv) {
    dpaot_model* model;
    check(dpaot_open(argc > 1 ? argv[1] : "model.dpaot", NULL, &model));
    const dpaot_info* info = dpaot_model_info(model);

    const double positions[] = {0, 0, 0, 0.96, 0, 0, -0.24, 0.93, 0};
    const int32_t types[] = {type_of(info, "O"), type_of(info, "H"), type_of(info, "H")};
    dpaot_atoms atoms = {.count = 3, .positions = positions, .types = types}; /* add .cell for a periodic system */
    print_results(model, &atoms);

    if (info->halo_width == 0) { /* a message-passing model would also need list.exchange */
        const int32_t centers[] = {0, 1, 2}, counts[] = {2, 2, 2}, others[3][2] = {{1, 2}, {0, 2}, {0, 1}};
        const int32_t* rows[] = {others[0], others[1], others[2]};
        const dpaot_neighbors list = {.n_centers = 3, .centers = centers, .counts = counts, .neighbors = rows};
        atoms.list = &list;
        print_results(model, &atoms);
    }
    dpaot_close(model);
    return 0;
}
