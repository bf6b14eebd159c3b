// Package guest tests the PCI paths on emulated devices, in a QEMU guest. Its
// tests are slow, and so are behind the build tag guest.
package guest
