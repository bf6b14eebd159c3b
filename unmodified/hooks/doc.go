// Package hooks lists the changes that `duet go` makes to the standard library.
package hooks
