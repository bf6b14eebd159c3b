package netdev

import (
	"crypto/sha256"
	"fmt"
	"os"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// MAC returns the hardware address for a link that has none of its own. Without
// an IP address to derive it from, it follows from the link's name and from where
// that name holds: the machine, and the calling thread's network namespace.
func MAC(link string, o driver.Options) nic.MAC {
	if len(o.Addrs) > 0 {
		return o.StableMAC()
	}
	// Containers of one image may share any one of these, or lack it.
	machine, _ := os.ReadFile("/etc/machine-id")
	host, _ := os.Hostname()
	namespace, _ := os.Readlink("/proc/thread-self/ns/net")
	sum := sha256.Sum256(fmt.Appendf(nil, "duet mac %q %q %q %q", machine, host, namespace, link))
	sum[0] = 0x02 // locally administered
	return nic.MAC(sum[:6])
}
