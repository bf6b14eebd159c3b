package links

import "github.com/duet/duet/nic/dpdk"

// Warm makes a later Open in this process quicker. It leaves the device alone.
func (n Name) Warm() {
	if n.Kind == "dpdk" {
		dpdk.Warm(n.Device)
	}
}
