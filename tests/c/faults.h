/* Fail the engine's file calls and allocations by their number. For one thread only. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { KILLED = 9 };

/* Start counting from 1. Fail `count` calls from the `first` on, or with `die` exit there with
 * KILLED. A write fails halfway through. */
void inject(int64_t first, int64_t count, bool die);
int64_t calls_made(void);
