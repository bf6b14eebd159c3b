// Package dyingwriter tests that a volume keeps what a program wrote before it died, on any transport.
//
// The program is the test's own executable, which becomes the writer while this
// package is initialised, and never reaches main. Call Run from the test's goroutine.
package dyingwriter
