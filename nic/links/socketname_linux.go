package links

import (
	"bufio"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"os"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/system/sysfs"
)

// Finishers listen on abstract sockets (unix(7)), which belong to a network namespace as interfaces
// do, and go with their process. Anyone may bind any such name, so each ends in a random part.
const socketKind = "unixpacket"

func randomPart() string { return rand.Text() }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

// argument returns the value of one of a DPDK device's arguments.
func (n Name) argument(key string) string {
	for argument := range strings.SplitSeq(n.Device, ",") {
		if value, found := strings.CutPrefix(argument, key+"="); found {
			return value
		}
	}
	return ""
}

// kernelInterface returns the name of the interface that the link uses, if it uses one.
func (n Name) kernelInterface() string {
	if n.Kind == "dpdk" {
		return n.argument("iface")
	}
	return n.Interface()
}

// socketPrefix is the same for all the names of one device.
func (n Name) socketPrefix() string {
	device := n.Device
	first, _, _ := strings.Cut(device, ",")
	if iface := n.kernelInterface(); iface != "" {
		device = iface
		if found, err := netlink.LinkByName(iface); err == nil {
			device = found.Attrs().Name // iface may be an alternative name
		}
	} else if address, err := sysfs.ParsePCIAddress(first); err == nil {
		device = string(address)
	}
	return "@duet/finisher/" + digest(device) + "/"
}

// finisherSockets lists the listeners of the calling thread's network namespace that are named for the link.
func (n Name) finisherSockets() (names []string) {
	const flagsField, pathField, listening = 3, 7, "00010000" // proc_net(5)
	table, err := os.Open("/proc/thread-self/net/unix")
	if err != nil {
		return nil
	}
	defer table.Close()
	prefix := n.socketPrefix()
	for lines := bufio.NewScanner(table); lines.Scan(); {
		if fields := strings.Fields(lines.Text()); len(fields) == pathField+1 && fields[flagsField] == listening && strings.HasPrefix(fields[pathField], prefix) {
			names = append(names, fields[pathField])
		}
	}
	return names
}
