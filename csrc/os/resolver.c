/* A plugin for librdkafka that keeps its address lookups apart from forks.
 *
 * glibc's getaddrinfo takes a lock that a fork does not reset. librdkafka's threads call it
 * whenever they connect, so a child that was forked just then could never reach a broker. */
#include <dlfcn.h>
#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "os/linux.h"

/* A fork does not wait for an older lookup, which is most likely waiting for a name server. */
#define PATIENCE_NS 1000000000

typedef int resolve_cb(const char *node, const char *service, const struct addrinfo *hints,
                       struct addrinfo **found, void *opaque);
typedef void set_resolve_cb(void *conf, resolve_cb *resolve);

static atomic_int lookups, forks;
static _Atomic int64_t latest_lookup_ns;

static void pause_briefly(void) {
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static void count_lookup(void) {
    latest_lookup_ns = pl_monotonic_ns();
    lookups++;
}

static int resolve(const char *node, const char *service, const struct addrinfo *hints,
                   struct addrinfo **found, void *opaque) {
    (void)opaque;
    if (!hints) { /* This is how librdkafka gives a result back. */
        freeaddrinfo(*found);
        return 0;
    }
    /* Each side counts itself before it looks at the other, so one of them always gives way. */
    for (count_lookup(); forks; count_lookup()) {
        lookups--;
        while (forks)
            pause_briefly();
    }
    int status = getaddrinfo(node, service, hints, found);
    lookups--;
    return status;
}

static void before_fork(void) {
    forks++;
    while (lookups && pl_monotonic_ns() - latest_lookup_ns < PATIENCE_NS)
        pause_briefly();
}

static void in_parent(void) {
    forks--;
}

static void in_child(void) {
    lookups = forks = 0;
}

static void watch_forks(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

/* librdkafka calls this for each client. Wheels bundle that library under a private name, so it is
 * found from the return address. */
__attribute__((visibility("default"))) int conf_init(void *conf, void **opaque, char *error,
                                                     size_t error_size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)opaque, (void)error, (void)error_size;
    Dl_info caller;
    void *library = dladdr(__builtin_return_address(0), &caller)
                        ? dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
                        : NULL;
    if (!library)
        return 0;
    set_resolve_cb *set = (set_resolve_cb *)dlsym(library, "rd_kafka_conf_set_resolve_cb");
    if (set) {
        pthread_once(&once, watch_forks);
        set(conf, resolve);
    }
    dlclose(library);
    return 0;
}
