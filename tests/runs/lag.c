/* A first-order lag, tau dy/dt = gain u - y, as an FMU of FMI 2 (co-simulation and model exchange) and FMI 3.
   It refuses tau <= 0 and y > 1000,
   crashes for gain > 100, and has a time event at 1 s. It reads y0 from the file y0.txt, if there is one, and adds 1
   to it there. Its steps are exact, or Euler's if euler is 1. */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum { GAIN, TAU, Y0, U, Y, DERIVATIVE, RATE, EULER, N_VARIABLES };
enum { OK = 0, ERROR = 3 };
typedef void (*Log2)(void *, const char *, int, const char *, const char *, ...);
typedef void (*Log3)(void *, int, const char *, const char *);
typedef struct { double v[N_VARIABLES], time; Log2 log2; Log3 log3; } Lag;
typedef struct { int again, terminate, nominals_changed, values_changed, has_next; double next; } Events;

static Lag *create(Log2 log2, Log3 log3) {
    Lag *lag = malloc(sizeof(Lag));
    *lag = (Lag){.v = {[GAIN] = 1, [TAU] = 1, [U] = 1}, .log2 = log2, .log3 = log3};
    return lag;
}

static int initialise(Lag *lag) {
    if (lag->v[GAIN] > 100) *(volatile int *)0 = 0;
    FILE *file = fopen("y0.txt", "r+");
    if (file && fscanf(file, "%lf", &lag->v[Y0])) rewind(file), fprintf(file, "%f", lag->v[Y0] + 1);
    if (file) fclose(file);
    lag->v[Y] = lag->v[Y0];
    if (lag->v[TAU] > 0) return OK;
    if (lag->log2) lag->log2(NULL, "lag", ERROR, "error", "tau must be positive");
    if (lag->log3) lag->log3(NULL, ERROR, "error", "tau must be positive");
    return ERROR;
}

static int get(Lag *lag, const unsigned *references, size_t n, double *values) {
    lag->v[RATE] = 1 / lag->v[TAU];
    lag->v[DERIVATIVE] = (lag->v[GAIN] * lag->v[U] - lag->v[Y]) * lag->v[RATE];
    for (size_t i = 0; i < n; i++) values[i] = lag->v[references[i]];
    return OK;
}

static int set(Lag *lag, const unsigned *references, size_t n, const double *values) {
    for (size_t i = 0; i < n; i++) lag->v[references[i]] = values[i];
    return OK;
}

static int advance(Lag *lag, double step) {
    double share = lag->v[EULER] ? step / lag->v[TAU] : -expm1(-step / lag->v[TAU]);
    lag->v[Y] += (lag->v[GAIN] * lag->v[U] - lag->v[Y]) * share;
    return OK;
}

void *fmi2Instantiate(char *name, int type, char *guid, char *resources, Log2 *callbacks) { return create(*callbacks, NULL); }
void fmi2FreeInstance(Lag *lag) { free(lag); }
int fmi2ExitInitializationMode(Lag *lag) { return initialise(lag); }
int fmi2GetReal(Lag *lag, unsigned *references, size_t n, double *values) { return get(lag, references, n, values); }
int fmi2SetReal(Lag *lag, unsigned *references, size_t n, double *values) { return set(lag, references, n, values); }
int fmi2DoStep(Lag *lag, double time, double step) { return advance(lag, step); }
int fmi2SetTime(Lag *lag, double time) { lag->time = time; return OK; }
int fmi2SetContinuousStates(Lag *lag, double *x) { lag->v[Y] = *x; return OK; }
int fmi2GetContinuousStates(Lag *lag, double *x) { *x = lag->v[Y]; return OK; }
int fmi2GetNominalsOfContinuousStates(Lag *lag, double *x) { *x = 1; return OK; }
int fmi2GetDerivatives(Lag *lag, double *x) { return lag->v[Y] > 1000 ? ERROR : get(lag, &(unsigned){DERIVATIVE}, 1, x); }
int fmi2NewDiscreteStates(Lag *lag, Events *events) { *events = (Events){.has_next = lag->time < 0.999, .next = 1}; return OK; }

void *fmi3InstantiateCoSimulation(char *name, char *token, char *resources, bool visible, bool logging, bool events,
                                  bool early, void *required, size_t n, void *environment, Log3 log) { return create(NULL, log); }
void fmi3FreeInstance(Lag *lag) { free(lag); }
int fmi3ExitInitializationMode(Lag *lag) { return initialise(lag); }
int fmi3GetFloat64(Lag *lag, unsigned *references, size_t n, double *values) { return get(lag, references, n, values); }
int fmi3SetFloat64(Lag *lag, unsigned *references, size_t n, double *values) { return set(lag, references, n, values); }
int fmi3DoStep(Lag *lag, double time, double step) { return advance(lag, step); }
