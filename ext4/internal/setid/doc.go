// Package setid has Linux's rule for the set-user-ID and set-group-ID bits of a
// file that changes. Any goroutine may call it.
package setid
