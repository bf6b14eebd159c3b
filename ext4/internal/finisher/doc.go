// Package finisher makes a volume's changes outlive the program that made them.
//
// Open gives the volume a redo log in shared memory, and starts a finisher
// process that has the log too (standby_linux.go). The process sleeps until the
// program has ended, and then commits the log and closes the volume
// (process_linux.go). Where no such process can run, the volume commits each
// change before its call returns.
//
// A program that imports this package can be that process: it enters the finisher
// while this package is initialised, and never reaches main. Any goroutine may call Open.
package finisher
