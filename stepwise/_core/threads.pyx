"""The only module that calls the OpenMP runtime library, which a build may lack."""

cdef extern from *:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define STEPWISE_OPENMP 1
    #else
    #define omp_get_max_threads() 1
    #define STEPWISE_OPENMP 0
    #endif

    /* LLVM's library hangs in a child unless it is paused hard, and that crashes the parent if
       another of its threads has run a parallel loop. */
    #if defined(_OPENMP) && !defined(KMP_VERSION_MAJOR)
    #define stepwise_release() omp_pause_resource_all(omp_pause_soft)
    #define STEPWISE_CAN_RELEASE 1
    #else
    #define stepwise_release() 0
    #define STEPWISE_CAN_RELEASE 0
    #endif
    """
    bint STEPWISE_OPENMP
    bint STEPWISE_CAN_RELEASE
    int omp_get_max_threads()
    int stepwise_release()

HAS_OPENMP = STEPWISE_OPENMP
CAN_RELEASE = STEPWISE_CAN_RELEASE


def get_max_threads():
    """The limit that OMP_NUM_THREADS or threadpoolctl has set."""
    return omp_get_max_threads()


def release_threads():
    """Terminate idle worker threads, if CAN_RELEASE. The next parallel loop starts new ones."""
    stepwise_release()
