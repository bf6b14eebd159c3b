// Package kernelsocket marks the sockets that Duet itself opens with package net. In a program
// that `duet go` built, any other socket of that package may become one of Duet's.
package kernelsocket
