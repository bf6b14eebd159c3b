//go:build !(dpdk && linux && cgo)

package dpdk

import (
	"fmt"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// Built says whether this binary has DPDK.
const Built = false

// Open fails, because this binary was built without DPDK.
func Open(device string, _ driver.Options) (nic.Link, error) {
	return nil, fmt.Errorf("open dpdk:%s: this binary was built without DPDK; "+
		"on Linux, install libdpdk-dev and build with CGO_ENABLED=1 go build -tags dpdk", device)
}

// Warm does nothing.
func Warm(string) {}
