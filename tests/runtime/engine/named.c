/* named MODEL DEVICE: prints what the toy potential declares, a refusal, and its own outputs for three atoms. */
#include <dpaot.h>
#include <stdio.h>

static void print_quantity(const char* role, const dpaot_quantity* quantity) {
    printf("%s %s %d %d", role, quantity->name, (int)quantity->width, (int)quantity->per_atom);
    if (quantity->derivative_of) printf(" %s", quantity->derivative_of);
    printf("\n");
}

int main(int argc, char** argv) {
    dpaot_model* model;
    const dpaot_options options = {.device = argv[argc - 1]};
    if (dpaot_open(argv[1], &options, &model) != DPAOT_OK) return puts(dpaot_last_error());
    for (int32_t k = 0; dpaot_model_input(model, k); ++k)
        print_quantity("input", dpaot_model_input(model, k));
    for (int32_t k = 0; dpaot_model_output(model, k); ++k)
        print_quantity("output", dpaot_model_output(model, k));

    const double positions[] = {0, 0, 0, 1.1, 0, 0, 0, 1.3, 0};
    const double moments[] = {1, 1, 1, 2.1, 1, 1, 1, 2.3, 1};
    const double voltage = 0.7;
    const int32_t types[] = {0, 1, 1};
    const dpaot_atoms atoms = {.count = 3, .positions = positions, .types = types};
    const dpaot_input inputs[] = {{"moment", moments}, {"voltage", &voltage}, {0}};

    double found[3 + 9];
    const dpaot_output unknown[] = {{"spin", found}, {0}};
    if (dpaot_compute_named(model, &atoms, inputs, unknown) != DPAOT_BAD_INPUT) return 1;
    puts(dpaot_last_error());

    const dpaot_output outputs[] = {{"torque", found + 3}, {"atom_charge", found}, {0}};
    if (dpaot_compute_named(model, &atoms, inputs, outputs) != DPAOT_OK) return puts(dpaot_last_error());
    for (int k = 0; k < 12; ++k)
        printf("%.17g ", found[k]);
    dpaot_close(model);
    return 0;
}
