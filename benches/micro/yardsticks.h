/* The hook pairs that the library's is compared with. */
#ifndef YARDSTICKS_H
#define YARDSTICKS_H

#include <stdint.h>

/* Does nothing. */
void empty_begin(uint32_t event);
void empty_end(uint32_t event);

/* Only reads the cycle counter, which no exact timer can avoid. */
void floor_begin(uint32_t event);
void floor_end(uint32_t event);

/* The obvious collector: clock_gettime, then a count, total, maximum and histogram in private memory. */
void plain_begin(uint32_t event);
void plain_end(uint32_t event);

#endif
