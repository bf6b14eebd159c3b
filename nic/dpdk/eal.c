//go:build dpdk && linux

#include "glue.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_timer.h>

static struct {
	pthread_mutex_t lock;
	size_t len;
	char text[DUET_LOG_LEN];
} kept = {.lock = PTHREAD_MUTEX_INITIALIZER};

// The oldest lines are kept, because the first one names the cause.
static ssize_t keep(void *cookie, const char *text, size_t len)
{
	(void)cookie;
	pthread_mutex_lock(&kept.lock);
	size_t room = sizeof(kept.text) - kept.len;
	size_t n = len < room ? len : room;
	memcpy(kept.text + kept.len, text, n);
	kept.len += n;
	pthread_mutex_unlock(&kept.lock);
	return len;
}

size_t duet_log_take(char out[DUET_LOG_LEN])
{
	pthread_mutex_lock(&kept.lock);
	size_t n = kept.len;
	memcpy(out, kept.text, n);
	kept.len = 0;
	pthread_mutex_unlock(&kept.lock);
	return n;
}

// rte_openlog_stream moved to librte_log in 23.11. Looking it up at run time
// lets one list of libraries link against every version.
static void log_to(FILE *stream)
{
	int (*open_stream)(FILE *) = dlsym(RTLD_DEFAULT, "rte_openlog_stream");
	if (open_stream != NULL && stream != NULL)
		open_stream(stream);
}

struct launch {
	int argc, result;
	char **argv;
	sem_t done;
};

static sem_t timers_due;

void duet_eal_run_timers(void)
{
	sem_post(&timers_due);
}

// rte_eal_init pins its thread and makes it the main lcore, whose mempool
// caches no goroutine may come upon. So the thread is not one of Go's.
static void *main_lcore(void *arg)
{
	struct launch *launch = arg;
	if (rte_eal_init(launch->argc, launch->argv) < 0)
		launch->result = rte_errno > 0 ? -rte_errno : -EINVAL;
	sem_post(&launch->done);
	// Only an lcore can run timers. DPDK gives the first one those that other threads set.
	for (;;)
		if (sem_wait(&timers_due) == 0)
			rte_timer_manage();
	return NULL;
}

int duet_eal_start(int argc, char **argv, bool keep_log)
{
	static struct launch launch;
	launch.argc = argc;
	launch.argv = argv;
	sem_init(&launch.done, 0, 0);
	sem_init(&timers_due, 0, 0);
	log_to(keep_log ? fopencookie(NULL, "w", (cookie_io_functions_t){.write = keep}) : stderr);

	// DPDK's threads inherit this mask, which leaves the process's signals to
	// Go's threads. Faults stay open: DPDK catches SIGBUS on huge pages.
	sigset_t blocked, before;
	sigfillset(&blocked);
	sigdelset(&blocked, SIGBUS);
	sigdelset(&blocked, SIGSEGV);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	pthread_t thread;
	int err = pthread_create(&thread, NULL, main_lcore, &launch);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (err != 0)
		return -err;
	while (sem_wait(&launch.done) != 0)
		;
	return launch.result;
}

bool duet_eal_is_physical(void)
{
	return rte_eal_iova_mode() == RTE_IOVA_PA;
}

enum {
	REHEARSAL_SECONDS = 60,
	REHEARSAL_PASSED = 42, // not 0, with which --help exits
};

static _Noreturn void dry_run(int argc, char **argv, int log_fd)
{
	// Go's handlers cannot run in a child that has none of Go's threads.
	for (int sig = 1; sig < NSIG; sig++)
		signal(sig, SIG_DFL);
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	prctl(PR_SET_DUMPABLE, 0);
	alarm(REHEARSAL_SECONDS);
	dup2(log_fd, STDERR_FILENO);
	dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
	log_to(stderr);
	_exit(rte_eal_init(argc, argv) < 0 ? 1 : REHEARSAL_PASSED);
}

bool duet_eal_dry_run(int argc, char **argv, int log_fd)
{
	pid_t child = fork();
	if (child == 0)
		dry_run(argc, argv, log_fd);
	if (child < 0)
		return true; // nothing learnt: let the real start decide
	int status;
	while (waitpid(child, &status, 0) < 0)
		if (errno != EINTR)
			return true;
	return WIFEXITED(status) && WEXITSTATUS(status) == REHEARSAL_PASSED;
}
