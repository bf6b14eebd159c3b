// Package interop holds only tests, which run Duet against targets that it did not write.
//
// With the build tag guest, they use Linux's nvmet-tcp in a QEMU guest. With
// the tag spdk, they use SPDK's nvmf_tgt and vhost, which must be on PATH.
package interop
