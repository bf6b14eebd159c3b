// Package e2e tests built programs from outside, with Linux as the other end:
// the examples and ./peer on every link, against curl, wrk, ping and the
// kernel's sockets. Each test makes network namespaces of its own.
//
// It needs Linux and root. The build tag dpdk adds the DPDK links, -short
// shrinks the transfers, and -v shows throughputs and times.
package e2e
