//go:build dpdk && linux && cgo

package standin

/*
#cgo CFLAGS: -I/usr/include/dpdk -include rte_config.h -D_GNU_SOURCE -DALLOW_EXPERIMENTAL_API
#cgo amd64 CFLAGS: -I/usr/include/x86_64-linux-gnu/dpdk -march=corei7
#cgo arm64 CFLAGS: -I/usr/include/aarch64-linux-gnu/dpdk -march=armv8-a+crc
#cgo LDFLAGS: -lrte_ethdev -lrte_timer -lrte_eal -ldl
#include "standin.h"
*/
import "C"

import "testing"

// ENA makes the ports that the test opens act as Amazon's. They state checksum and segmentation offload, and refuse
// both for IPv6. Only a watchdog on an rte_timer reports a reset, which it does after a call of hang.
func ENA(t *testing.T) (hang func()) {
	become(t, C.STANDIN_ENA, 0)
	return func() { C.standin_hang() }
}

// GVE makes them act as Google's on a network with the given MTU. Their longest frame has no room for an FCS.
func GVE(t *testing.T, mtu int) { become(t, C.STANDIN_GVE, mtu) }

func become(t *testing.T, driver C.enum_standin_driver, mtu int) {
	C.standin_become(driver, C.int(mtu))
	t.Cleanup(func() { C.standin_become(C.STANDIN_NONE, 0) })
}
