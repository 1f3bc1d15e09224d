/* What Cython cannot ask of the compiler. */
#include <time.h>

#ifdef __x86_64__
#define CPU_HAS(feature) __builtin_cpu_supports(#feature)
#else
#define CPU_HAS(feature) 0
#endif
#define CPU_HAS_AVX2 (CPU_HAS(avx2) && CPU_HAS(fma))
#define CPU_HAS_AVX512 (CPU_HAS(avx512f) && CPU_HAS(avx512dq) && CPU_HAS(avx512bw) && CPU_HAS(avx512vl))

#if defined(__FMA__) || defined(__aarch64__)
#define HAS_FMA 1
#else
#define HAS_FMA 0
#endif

#ifndef CLOCK_MONOTONIC_COARSE
#define CLOCK_MONOTONIC_COARSE CLOCK_MONOTONIC
#endif
