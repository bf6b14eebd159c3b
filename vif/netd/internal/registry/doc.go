// Package registry decides who may have which port and address, and keeps the
// portmap in step. It does no I/O and has no lock.
package registry
