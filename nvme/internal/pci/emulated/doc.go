// Package emulated tests the PCIe driver on QEMU's NVMe controller, behind an
// IOMMU in a guest. Its tests are slow, and so are behind the build tag guest.
package emulated
