// Package faultdisk is a drive in memory for tests. It has a volatile write
// cache, and fails or loses power when told to. The main type is Disk, which any goroutine may call.
package faultdisk
