// Package forwarder is the process of netd that moves frames between the link and the programs' rings.
//
// netd's keeper starts the process, whose main function must call [Run]. The keeper sends it the
// port map, each program's rings and finally the link. Until it gets the link it is a spare. This
// package handles those orders, and runs a loop for each of the link's queues, which sleeps
// while there is nothing to do. Package forward checks and copies the frames.
//
// With more than one loop, Run raises the process's GOMAXPROCS to one more than the number of
// loops, if it is lower. It also ignores SIGINT, SIGTERM and SIGHUP. So call it once, in a
// process that does nothing else.
//
// This package is part of Duet's implementation. Its API may change in any release.
package forwarder
