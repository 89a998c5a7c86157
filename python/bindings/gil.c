// In C, a cleanup handler runs before pthread_exit unwinds any frame above it, whichever C++ library the program has.
#ifdef _WIN32
// Windows ends a thread without unwinding it.
void tilewright_call_sleeping_at_exit(void (*function)(void*), void* argument) { function(argument); }
#else
#include <pthread.h>
#include <unistd.h>

static void sleep_for_ever(void* unused) {
  (void)unused;
  for (;;) pause();
}

void tilewright_call_sleeping_at_exit(void (*function)(void*), void* argument) {
  pthread_cleanup_push(sleep_for_ever, NULL);
  function(argument);
  pthread_cleanup_pop(0);
}
#endif
