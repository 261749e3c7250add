#include "net/this_process.h"

lockstep::ThreadContext& lockstep::thread_context() {
  thread_local ThreadContext context;
  return context;
}
