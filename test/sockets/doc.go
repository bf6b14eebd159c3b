// Package sockets tests the sockets of a program that `duet go` has built. It builds the
// program in the folder calls both ways, and requires Duet to print what Linux prints.
package sockets
