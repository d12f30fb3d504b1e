/* graded MODEL: prints the grades of three atoms, asked for alone and then with the energy; or why there are none. */
#include <dpaot.h>
#include <stdio.h>

int main(int argc, char** argv) {
    dpaot_model* model;
    if (dpaot_open(argv[argc - 1], NULL, &model) != DPAOT_OK) return puts(dpaot_last_error());
    for (int32_t k = 0; dpaot_model_output(model, k); ++k)
        printf("%s ", dpaot_model_output(model, k)->name);
    printf("\n");

    const double positions[] = {0, 0, 0, 1.5, 0, 0, 0, 1.7, 0};
    const int32_t types[] = {0, 1, 1};
    const dpaot_atoms atoms = {.count = 3, .positions = positions, .types = types};
    double found[3 + 3 + 1];
    const dpaot_output alone[] = {{"extrapolation", found}, {0}};
    const dpaot_output both[] = {{"extrapolation", found + 3}, {"energy", found + 6}, {0}};
    if (dpaot_compute_named(model, &atoms, NULL, alone) != DPAOT_OK) return puts(dpaot_last_error());
    if (dpaot_compute_named(model, &atoms, NULL, both) != DPAOT_OK) return puts(dpaot_last_error());
    for (int k = 0; k < 7; ++k)
        printf("%.17g ", found[k]);
    dpaot_close(model);
    return 0;
}
