/* Preloaded into tidegate to make the disk misbehave.
 *
 * DISK_KILL_AT=n   SIGKILL just before the nth sync, rename or unlink.
 * DISK_FULL=text   writes to any file whose path holds `text` fail with ENOSPC.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static void step(void) {
    static _Atomic int steps;
    const char *at = getenv("DISK_KILL_AT");
    if (at && steps++ == atoi(at)) kill(getpid(), SIGKILL);
}

static int is_full(int descriptor) {
    const char *part = getenv("DISK_FULL");
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (!part || readlink(link, path, sizeof path - 1) < 0 || !strstr(path, part)) return 0;
    errno = ENOSPC;
    return 1;
}

int fsync(int descriptor) { return step(), REAL(fsync)(descriptor); }
int fdatasync(int descriptor) { return step(), REAL(fdatasync)(descriptor); }
int rename(const char *from, const char *to) { return step(), REAL(rename)(from, to); }
int unlink(const char *path) { return step(), REAL(unlink)(path); }
ssize_t write(int to, const void *data, size_t size) { return is_full(to) ? -1 : REAL(write)(to, data, size); }
ssize_t pwrite64(int to, const void *data, size_t size, off64_t at) {
    return is_full(to) ? -1 : REAL(pwrite64)(to, data, size, at);
}
