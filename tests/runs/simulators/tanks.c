/* dx[i]/dt = u[i] - A[i][i] x[i], as an FMU of FMI 3 for model exchange. The structural parameter n sizes the arrays,
   and the FMU refuses n = 3. A tank that passes the level "full" is emptied. "shown" repeats the input "gear". */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { A = 1, U, X, DERIVATIVE, FULL };
enum { OK = 0, ERROR = 3 };
typedef struct { size_t n; bool configuring; int32_t gear; double v[FULL + 1][16]; } Tanks;

void *fmi3InstantiateModelExchange() {
    Tanks *t = malloc(sizeof(Tanks));
    *t = (Tanks){.n = 2, .v = {[A] = {1, 0, 0, 2}, [U] = {1, 1, 1, 1}, [FULL] = {1e9}}};
    return t;
}
void fmi3FreeInstance(Tanks *t) { free(t); }
int fmi3EnterConfigurationMode(Tanks *t) { t->configuring = true; return OK; }
int fmi3ExitConfigurationMode(Tanks *t) { t->configuring = false; return OK; }
int fmi3SetUInt64(Tanks *t, unsigned *r, size_t n, uint64_t *v) { t->n = *v; return t->configuring && *v != 3 ? OK : ERROR; }
int fmi3SetInt32(Tanks *t, unsigned *r, size_t n, int32_t *v) { t->gear = *v; return OK; }
int fmi3GetInt32(Tanks *t, unsigned *r, size_t n, int32_t *v) { *v = t->gear; return OK; }

static int copy(Tanks *t, unsigned *references, size_t n, double *values, size_t n_values, bool set) {
    for (size_t i = 0; i < n; i++) {
        size_t size = references[i] == A ? t->n * t->n : references[i] == FULL ? 1 : t->n;
        if (size > n_values) return ERROR;
        memcpy(set ? t->v[references[i]] : values, set ? values : t->v[references[i]], size * sizeof(double));
        values += size, n_values -= size;
    }
    return n_values ? ERROR : OK;
}
int fmi3GetFloat64(Tanks *t, unsigned *r, size_t n, double *v, size_t m) { return copy(t, r, n, v, m, false); }
int fmi3SetFloat64(Tanks *t, unsigned *r, size_t n, double *v, size_t m) { return copy(t, r, n, v, m, true); }
int fmi3GetContinuousStates(Tanks *t, double *x, size_t n) { return copy(t, &(unsigned){X}, 1, x, n, false); }
int fmi3SetContinuousStates(Tanks *t, double *x, size_t n) { return copy(t, &(unsigned){X}, 1, x, n, true); }
int fmi3GetNominalsOfContinuousStates(Tanks *t, double *x, size_t n) { while (n--) x[n] = 1; return OK; }
int fmi3GetContinuousStateDerivatives(Tanks *t, double *dx, size_t n) {
    while (n--) dx[n] = t->v[U][n] - t->v[A][n * t->n + n] * t->v[X][n];
    return OK;
}
int fmi3GetEventIndicators(Tanks *t, double *z, size_t n) { while (n--) z[n] = *t->v[FULL] - t->v[X][n]; return OK; }
int fmi3UpdateDiscreteStates(Tanks *t) {
    for (size_t i = 0; i < t->n; i++) if (t->v[X][i] >= *t->v[FULL]) t->v[X][i] = 0;
    return OK;
}
