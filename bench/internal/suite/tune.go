//go:build linux

package suite

import (
	"errors"
	"io/fs"
	"os"
)

const jumboMTU = 9000

func jumboFrames(r *rig) (err error) {
	for _, device := range r.devices {
		err = errors.Join(err, device.SetMTU(jumboMTU))
	}
	return err
}

// manyPorts keeps a client that connects without pause from running out of
// ports. These settings belong to its namespace. Servers keep their TIME-WAIT.
func manyPorts(r *rig) error {
	set := func(name, value string) error { return os.WriteFile("/proc/sys/net/ipv4/"+name, []byte(value), 0) }
	return r.client.Do(func() error {
		if err := set("tcp_tw_reuse_delay", "1"); err != nil && !errors.Is(err, fs.ErrNotExist) { // older kernels wait a second
			return err
		}
		return errors.Join(set("ip_local_port_range", "1024 65535"), set("tcp_tw_reuse", "1"))
	})
}
