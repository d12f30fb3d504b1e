/* The C interface of the dpaot engine. Units are Angstrom and eV throughout.
 *
 * A model serves one call at a time; open it twice to use it from two threads.
 * Zero each struct before filling it: later releases may append members, for which zero will be the default. */
#ifndef DPAOT_H
#define DPAOT_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DPAOT_API __attribute__((visibility("default")))
#define DPAOT_ABI 1 /* rises whenever a program must be compiled again */

typedef struct dpaot_model dpaot_model;

typedef enum {
    DPAOT_OK = 0,
    DPAOT_BAD_INPUT = 1,   /* arguments, positions, types or the cell */
    DPAOT_BAD_FILE = 2,    /* a missing, damaged or foreign model file */
    DPAOT_UNAVAILABLE = 3, /* no program of the artefact runs here */
    DPAOT_FAILED = 4,      /* out of memory, or a fault inside a program */
    DPAOT_ELSEWHERE = 5    /* another domain failed; see dpaot_exchange */
} dpaot_status;

/* All zeros gives the defaults. */
typedef struct {
    const char* backend; /* a kind of program, such as "fused"; NULL for the fastest that can run */
    int32_t threads;     /* 0 means 1 */
    /* A Python that has dpaot, to convert models and locate libtorch. NULL means $DPAOT_PYTHON, or else python3. */
    const char* python;
    const char* device; /* "cpu", "cuda" or "cuda:N"; NULL or "auto" for the fastest */
    int32_t node_rank;  /* of this process on its node. Unless N is given, processes take the GPUs in turn */
} dpaot_options;

/* Valid until the model is closed. */
typedef struct {
    double cutoff;
    int32_t n_types;
    const char* const* type_names;
    int32_t n_fparam;
    int32_t n_aparam;
    int32_t has_default_fparam;
    int32_t halo_width;  /* above 0 for a message-passing model: the widest rows that it exchanges */
    int32_t tensor_size; /* 3 for a dipole model, 9 for a polarizability model, and else 0 */
    const char* backend;
    const char* precision; /* "float32" or "float64" */
    const char* target;    /* instruction set of the code in use */
    const char* device;    /* such as "cpu" or "cuda:0" */
    /* Above 0 for a spin model with virtual atoms. It reads the input "spin" of ghosts too, and a caller's ghosts and
     * list must reach beyond the cutoff by this times the longest magnetic moment. */
    double reach_per_moment;
} dpaot_info;

/* How a message-passing model reaches the owners of ghosts. All domains must compute together, empty ones too.
 * A DPAOT_FAILED may arise between exchanges and leave the other domains waiting: end them. */
typedef struct {
    void* context;
    /* Called before each model's exchanges. Returns whether `failed` was non-zero in any domain. */
    int32_t (*agree)(void* context, int32_t failed);
    /* `rows` is [count, width]. Copies the row of each owner to its ghosts.
     * If there is only one domain, this and `reverse` may be NULL, which is faster. The first atom with each of the
     * `ids` then owns the others, and gets their forces. */
    void (*forward)(void* context, double* rows, int32_t width);
    /* Adds the rows of ghosts to their owners. */
    void (*reverse)(void* context, double* rows, int32_t width);
} dpaot_exchange;

/* A full list. It may reach beyond the cutoff. If `counts` and `neighbors` are both NULL, the engine searches among the
 * atoms as they are given, on the GPU if the model runs there. It searches again when the revision changes, or when
 * an atom has moved too far. */
typedef struct {
    int32_t n_centers;
    const int32_t* centers;          /* [n_centers] atoms whose energy is wanted, each once */
    const int32_t* counts;           /* by atom index */
    const int32_t* const* neighbors; /* by atom index */
    int32_t flag_bits;               /* cleared from each entry before it is used as an index */
    const dpaot_exchange* exchange;  /* may be NULL if halo_width is 0 */
    int64_t revision;                /* while it keeps a value above 0, so does the list, and a GPU reuses its copy */
} dpaot_neighbors;

typedef struct {
    int32_t count;           /* of atoms, the caller's ghosts included */
    const double* positions; /* [count, 3] */
    const int32_t* types;    /* [count]; -1 hides an atom */
    const double* fparam;    /* [n_fparam], or NULL for the model's default */
    const double* aparam;    /* [count, n_aparam], read for centres only; NULL if n_aparam is 0 */
    const int32_t* ids;      /* [count] names atoms in messages; NULL means their index */
    /* Either a cell, and the engine keeps a neighbour list between calls... */
    const double* cell;      /* [3, 3] with vectors as rows, or NULL for an open system */
    const int32_t* periodic; /* [3], or NULL for all three */
    /* ...or the caller's list. The caller then adds the results of ghosts to their owners. */
    const dpaot_neighbors* list;
} dpaot_atoms;

/* Arrays are overwritten. An energy model needs `forces`, and a tensor model `atom_tensor`; others may be NULL. */
typedef struct {
    double energy;
    double* forces;      /* [count, 3] */
    double* virial;      /* [3, 3], -dE/d(strain) */
    double* atom_energy; /* [count] */
    double* atom_virial; /* [count, 3, 3], force index first */
    double* atom_tensor; /* [count, tensor_size] */
} dpaot_results;

/* An input or an output that a model declares. Its array is [count, width] if it is per atom, and else [width]. */
typedef struct {
    const char* name;
    int32_t width;
    int32_t per_atom;
    const char* derivative_of; /* the output of which it is minus a derivative, or NULL */
} dpaot_quantity;

typedef struct {
    const char* name;
    const double* values;
} dpaot_input;

typedef struct {
    const char* name;
    double* values;
} dpaot_output;

/* `path` is any model file. One that is no artefact is converted by `options.python`, once, and cached.
 * Call it through dpaot_open, which tells the library what header the caller was compiled with. */
DPAOT_API dpaot_status dpaot_open_abi(int32_t abi, const char* path, const dpaot_options* options, dpaot_model** model);
#define dpaot_open(...) dpaot_open_abi(DPAOT_ABI, __VA_ARGS__)
DPAOT_API void dpaot_close(dpaot_model* model);
DPAOT_API const dpaot_info* dpaot_model_info(const dpaot_model* model);

DPAOT_API dpaot_status dpaot_compute(dpaot_model* model, const dpaot_atoms* atoms, dpaot_results* results);

/* Several models of the same elements and parameters, for which the neighbours are found once. results is [count]. */
DPAOT_API dpaot_status dpaot_compute_committee(dpaot_model* const* models, int32_t count, const dpaot_atoms* atoms,
                                               dpaot_results* results);

/* What the model takes and gives, from index 0 on; NULL after the last. Valid until the model is closed. */
DPAOT_API const dpaot_quantity* dpaot_model_input(const dpaot_model* model, int32_t index);
DPAOT_API const dpaot_quantity* dpaot_model_output(const dpaot_model* model, int32_t index);

/* As dpaot_compute, for any inputs and outputs. Each list ends with an entry whose name is NULL.
 * `inputs` may be NULL, and `atoms` still gives fparam and aparam. Only the outputs that are listed are written.
 * A model with an extrapolation grade has the output "extrapolation", [count]: above 1, the surroundings of a centre
 * are unlike the training data. It takes a run of its own, and no forces are computed if it is the only output. */
DPAOT_API dpaot_status dpaot_compute_named(dpaot_model* model, const dpaot_atoms* atoms, const dpaot_input* inputs,
                                           const dpaot_output* outputs);

/* Why the last call on this thread failed. */
DPAOT_API const char* dpaot_last_error(void);

/* The oldest warning not yet fetched, or NULL. Valid until the next call on this model. */
DPAOT_API const char* dpaot_next_warning(dpaot_model* model);

#ifdef __cplusplus
}
#endif
#endif
