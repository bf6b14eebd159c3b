// Package guest runs a test inside a QEMU guest that has an IOMMU, so that it
// can hand emulated PCI devices to vfio-pci. The emulation is in software and
// needs no privilege. It shows that a PCI path is correct, never how fast it is.
//
// The test binary is the guest's init, and the same test runs on both sides:
//
//	func TestMain(m *testing.M) { guest.Main(m) }
//
//	func TestDrive(t *testing.T) {
//		if !guest.Inside() {
//			guest.Run(t, guest.Machine{Modules: ..., Devices: ...})
//			return
//		}
//		...
//	}
//
// It needs Debian on amd64, with qemu-system-x86, cpio and kmod. The first
// run unpacks Debian's kernel into the user's cache folder, and a newer QEMU too
// if the machine has an [IGB] and the installed one lacks it. Nothing is installed.
package guest
