// Package rundir decides in which folder netd's socket and each stack's control socket live.
//
// [Own] and [Search] give netd's folder. A stack puts its control socket there with [Place] if it may,
// and otherwise in the subfolder [Programs] or in a private folder under /tmp. [Stacks] lists all of those
// folders for the commands that look for stacks. Any goroutine may call these functions.
package rundir
