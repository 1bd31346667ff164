/* An FMI 2 tank, level' = inflow - level, that cannot save its state or be reset. `fault` acts at the third step. */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { INFLOW, LEVEL, FAULT, OK = 0, ERROR = 3 };
static int instances;

void *fmi2Instantiate(void) { return instances++ && ALONE ? NULL : calloc(3, sizeof(double)); }
void fmi2FreeInstance(void *tank) { instances--, free(tank); }
int fmi2Reset(void) { return ERROR; }

int fmi2SetReal(double *tank, const unsigned *places, size_t count, const double *values) {
    while (count--) tank[places[count]] = values[count];
    return OK;
}

int fmi2GetReal(double *tank, const unsigned *places, size_t count, double *values) {
    while (count--) values[count] = tank[places[count]];
    return OK;
}

int fmi2DoStep(double *tank, double now, double step) {
    if (now > 1.5 && tank[FAULT] == 1) return ERROR;
    if (now > 1.5 && tank[FAULT] == 2) abort();
    if (now > 1.5 && tank[FAULT] == 3) sleep(600);
    tank[LEVEL] += (tank[INFLOW] - tank[LEVEL]) * (1 - exp(-step));
    return OK;
}
