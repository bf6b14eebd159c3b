// Package devicelabel carries a device's name and description from package nvme
// to package ext4, which knows its device only by an interface. A volume needs
// them to let `duet disk` find it and describe it while it is open.
//
// The main type is Label. It is immutable, so any goroutine may use it.
package devicelabel
