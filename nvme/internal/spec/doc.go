// Package spec is the part of NVMe that PCIe and TCP share: queue entries,
// the controller's registers, admin and I/O commands, and parsers of what a
// controller reports. It does no I/O and keeps no state.
//
// Names in comments are those of the NVMe base specification and of the NVM
// command set. A transport fills in each command's ID and data pointer.
package spec
