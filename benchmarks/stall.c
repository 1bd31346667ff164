// Widens races between a constructor and the thread that it starts. A thread that has started another sleeps for 20 ms,
// as it may on a loaded machine, and what C++ allocates is filled with a pattern, as memory that was used before may be.
//     cc -shared -fPIC -o /tmp/stall.so benchmarks/stall.c && LD_PRELOAD=/tmp/stall.so python benchmarks/starts.py
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
  __typeof__(pthread_create) *create = dlsym(RTLD_NEXT, "pthread_create");
  int status = create(thread, attributes, start, argument);
  usleep(20000);
  return status;
}

void *_Znwm(size_t size) { return memset(malloc(size), 0xfd, size); }  // operator new
