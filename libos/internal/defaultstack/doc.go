// Package defaultstack gives package sockets the parts of libos's default stack that are no part of libos's API.
// Package libos sets [Access] as it is initialised. Any goroutine may call its methods.
package defaultstack
