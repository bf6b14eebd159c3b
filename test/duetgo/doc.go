// Package duetgo tests the command `duet go` as a user runs it.
//
// By default it builds small programs for one variant of the standard library. The flag -all-modes
// adds the modes that each compile the library again, such as -race and other releases of Go. The
// flag -stdlib runs Go's own tests of its network packages on Duet.
package duetgo
