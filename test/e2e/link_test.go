//go:build linux

package e2e

import (
	"sync"
	"testing"
)

const tapDevice = "tap0"

// A link is a way for Duet to reach Linux.
type link struct {
	name     string
	duetLink string
	// onTAP links put Duet in the client's namespace, behind a device that it makes. The others use a veth pair.
	onTAP bool
	dpdk  bool
}

var (
	tapLink      = link{name: "tap", duetLink: "tap:" + tapDevice, onTAP: true}
	xdpLink      = link{name: "xdp", duetLink: "xdp:server0"}
	afPacketLink = link{name: "dpdk-af_packet", duetLink: "dpdk:net_af_packet0,iface=server0", dpdk: true}
	dpdkTAPLink  = link{name: "dpdk-tap", duetLink: "dpdk:net_tap0,iface=" + tapDevice, onTAP: true, dpdk: true}

	allLinks = []link{tapLink, xdpLink, afPacketLink, dpdkTAPLink}
)

func runOn(t *testing.T, l link, test func(*testing.T, link)) {
	if withDPDK || !l.dpdk {
		t.Run(l.name, func(t *testing.T) { test(t, l) })
	}
}

// onEachLink runs test on one link after another, so that its figures mean something.
func onEachLink(t *testing.T, test func(*testing.T, link)) {
	for _, l := range allLinks {
		runOn(t, l, test)
	}
}

// onAllLinksAtOnce is for tests that mostly wait. With t.Parallel, only as many
// links as there are cores would wait at a time.
func onAllLinksAtOnce(t *testing.T, test func(*testing.T, link)) { atOnceOn(t, allLinks, test) }

func atOnceOn(t *testing.T, links []link, test func(*testing.T, link)) {
	var tests sync.WaitGroup
	for _, l := range links {
		tests.Go(func() { runOn(t, l, test) })
	}
	tests.Wait()
}
