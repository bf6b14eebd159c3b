// Package sockets gives the sockets of libos's default stack descriptor numbers, and answers Linux's system calls on them.
// It runs in programs that `duet go` has built, whose standard library calls it.
//
// This package is part of Duet's implementation. Its API may change in any release.
//
// [Open] decides whether a new socket of package net is Duet's or the kernel's. Duet's get numbers from 2^30
// upwards, and use no descriptor of the kernel's. [Syscall] serves the calls on those numbers, and never blocks.
// Package net waits through [Prepare] and [Wait], as it would through its poller. [Read] and [Write] are a shorter way for TCP.
//
// Any goroutine may call any function. The stack's fetch cache keeps a pointer to what it is reading, so bytes
// to be sent that lie on a goroutine's stack go through a scratch buffer; see package hooked.
package sockets
