//go:build linux

package suite

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"

	"github.com/duet/duet/bench/internal/cpu"
	"github.com/duet/duet/internal/testkit/testnet"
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

// useIPv6 moves the rig's traffic to IPv6.
func useIPv6(r *rig) error {
	err := r.devices[0].AddAddr(testnet.ClientAddr6)
	r.addr = testnet.DuetAddr6.Addr()
	if r.link == "kernel" {
		r.addr = testnet.KernelAddr6.Addr()
		err = errors.Join(err, r.devices[1].AddAddr(testnet.KernelAddr6))
	}
	return err
}

// loseFrames has the client of a veth rig drop 2% of what it receives, once the server's device has cut super-frames up.
func loseFrames(r *rig) error {
	const rules = "table inet loss { chain input { type filter hook input priority 0; meta length > 1000 numgen random mod 50 == 0 drop; }; }"
	handle := r.server.Netlink()
	device, err := handle.LinkByName(testnet.ServerDevice)
	if err != nil {
		return err
	}
	return errors.Join(handle.LinkSetGSOMaxSegs(device, 1), runIn(r.client, "nft", rules))
}

// steerToOwnCores has each end of a veth rig do its kernel's receive work on its own core, by RPS. Otherwise the sender's core does it.
func steerToOwnCores(r *rig) (err error) {
	// A namespace's devices show only in a sysfs that was mounted there.
	const script = `mount -t sysfs sysfs /sys && for mask in /sys/class/net/"$0"/queues/rx-*/rps_cpus; do echo "$1" > "$mask"; done`
	for i, cores := range []cpu.Cores{loadCore, serverCore} {
		device := r.devices[i]
		err = errors.Join(err, runIn(device.Namespace, "unshare", "--mount", "sh", "-c", script, device.Name, fmt.Sprintf("%x", 1<<cores[0])))
	}
	return err
}

func runIn(ns *testnet.Namespace, program string, args ...string) error {
	if output, err := ns.Run(exec.Command(program, args...)); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, output)
	}
	return nil
}
