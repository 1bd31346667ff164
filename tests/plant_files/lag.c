/* An FMI 2 lag, y' = (u - y) / T, that takes one Euler step for each call and prints as it starts. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { U, Y, T, GAP, TIME, TOLERANCE, CALLS, SIZE, OK = 0, ERROR = 3 };
enum { EULER, EXACT, WHOLE_SECONDS, PER_CALL }; /* the values of SOLVER */

int fmi2Reset(double *lag) {
    for (int at = 0; at < SIZE; at++) lag[at] = at == T;
    return OK;
}

void *fmi2Instantiate(void) {
    double *lag = malloc(SIZE * sizeof *lag);
    fmi2Reset(lag);
    return lag;
}

void fmi2FreeInstance(void *lag) { free(lag); }

int fmi2SetupExperiment(double *lag, int has_tolerance, double tolerance, double start) {
    lag[TOLERANCE] = has_tolerance ? tolerance : 0;
    lag[TIME] = start;
    return OK;
}

int fmi2EnterInitializationMode(double *lag) {
    puts(lag[T] > 0 ? "solver | starting" : "T must be positive");
    return lag[T] > 0 ? OK : ERROR;
}

int fmi2SetReal(double *lag, const unsigned *places, size_t count, const double *values) {
    while (count--) lag[places[count]] = values[count];
    return OK;
}

int fmi2GetReal(double *lag, const unsigned *places, size_t count, double *values) {
    lag[GAP] = lag[U] - lag[Y];
    while (count--) values[count] = lag[places[count]];
    return OK;
}

int fmi2DoStep(double *lag, double now, double step) {
    if (fabs(now - lag[TIME]) > 1e-9 || (SOLVER == WHOLE_SECONDS && step != floor(step))) return ERROR;
    double share = SOLVER == EULER ? step / lag[T] : 1 - exp(-step / lag[T]);
    lag[Y] += SOLVER == PER_CALL ? lag[U] : share * (lag[U] - lag[Y]);
    lag[TIME] += step;
    lag[CALLS]++;
    return OK;
}
