// Package freemem says how much memory the process may have, and how much of that is still free. It heeds
// the machine and the process's memory cgroup, of version 1 or 2, with all its ancestors. Any goroutine may call Read.
package freemem
