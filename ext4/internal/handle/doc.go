// Package handle lets package nfs reach the volume behind an ext4.FS, which
// users cannot. The one type is Handle. It is immutable, so any goroutine may use it.
package handle
